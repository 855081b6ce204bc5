"""Sets of definitions: the user's, the library's and an installed ROCm's, in any of its layouts."""

import importlib.util
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path

from rocprof_pipeline.counters.gpus import family_of
from rocprof_pipeline.metrics import library
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.metrics.documents import Entries, parse_document
from rocprof_pipeline.tables.errors import ProfilerError, ProfilerWarning

DefinitionSource = str | os.PathLike[str] | Mapping[str, str]

_FOLDERS = "ROCPROFILER_METRICS_PATH"
_SHARED = "share/rocprofiler-sdk"
_ROOT = "rocprofiler-sdk"
# The SDK numbers counters in file order across all architectures, and gives this many numbers to
# the agent's properties whenever it meets a new one.
_CONSTANTS = 59
# A name, the entry that describes it, and one definition with its architectures.
_Entry = tuple[str, Entries, Entries, list[str]]


@dataclass(frozen=True, eq=False)
class Definitions:
    """What names mean. `by_family` says that `specific` is keyed by family, not architecture."""

    specific: Mapping[str, Mapping[str, Definition]] = field(default_factory=dict)
    general: Mapping[str, Definition] = field(default_factory=dict)
    by_family: bool = False

    def on(self, architecture: str | None) -> Mapping[str, Definition]:
        """With no architecture, the names that mean the same wherever they are defined."""
        if architecture is None:
            return self._unambiguous
        family = family_of(architecture) if self.by_family else None
        return self.specific.get(family.name if family else architecture, self.general)

    def architectures_with(self, name: str) -> list[str]:
        return [architecture for architecture, known in self.specific.items() if name in known]

    @cached_property
    def _unambiguous(self) -> dict[str, Definition]:
        first, differing = dict(self.general), set()
        for known in self.specific.values():
            for name, definition in known.items():
                if first.setdefault(name, definition).formula != definition.formula:
                    differing.add(name)
        return {
            name: replace(definition, counter_id=None) if definition.counter_id else definition
            for name, definition in first.items()
            if name not in differing
        }


def load(source: DefinitionSource) -> Definitions:
    """A definitions file, or a mapping from name to formula that holds on every architecture."""
    if isinstance(source, Mapping):
        return Definitions(general={name: _given(name, text) for name, text in source.items()})
    if not isinstance(source, str | os.PathLike):
        raise ProfilerError(f"Definitions are a file or a dict of formulas, not {source!r}.")
    from rocprof_pipeline.metrics.documents import read_bytes

    return _parsed(read_bytes(Path(source)), os.fspath(source))


@cache
def builtin() -> Definitions:
    return Definitions(library.Families(), library.of_family(None), by_family=True)


def installed() -> Definitions:
    """What this machine's rocprofiler-sdk defines, if it has one."""
    return _installed_in(installed_folder())


def installed_folder() -> str:
    """The folders in which to look, with colons between."""
    root = os.environ.get("ROCM_PATH") or "/opt/rocm"
    return f"{os.environ.get(_FOLDERS, '')}:{root}/{_SHARED}"


def _files(folders: Iterable[str | Path]) -> Iterator[Path]:
    # SDK 1.2.1 renamed the file, and an upgrade can leave the older one behind.
    names = ("config.yaml", "counter_defs.yaml")
    paths = (Path(folder, name) for folder in filter(None, folders) for name in names)
    return (path for path in paths if os.access(path, os.R_OK) and path.is_file())


@cache
def _installed_in(folders: str) -> Definitions:
    wheel = importlib.util.find_spec("_rocm_sdk_core")
    wheels = [Path(place, _SHARED) for place in (wheel and wheel.submodule_search_locations) or ()]
    for path in _files([*folders.split(":"), *wheels]):
        # Nobody asked for this file, so a fault in it must not stop the reading of a capture.
        with suppress(ProfilerError):
            return load(path)
    return Definitions()


@lru_cache(maxsize=16)
def _parsed(data: bytes, source: str) -> Definitions:

    return Definitions(parse_definitions(data, source))


def _given(name: str, formula: str) -> Definition:
    if not (isinstance(name, str) and isinstance(formula, str)):
        raise ProfilerError(f"A name and its formula must be text, unlike {name!r}: {formula!r}.")
    return Definition(name, "your definitions", formula)


def parse_definitions(data: bytes, source: str) -> dict[str, dict[str, Definition]]:
    """The definitions by architecture and name."""
    document = parse_document(data, source)
    found: dict[str, dict[str, Definition]] = {}
    next_id = 0
    for name, counter, meaning, architectures in (
        _listed(document) if _ROOT in document else _keyed(document)
    ):
        definition = _definition(name, counter, meaning)
        for architecture in map(str.strip, architectures):
            next_id += 0 if architecture in found else _CONSTANTS
            known = found.setdefault(architecture, {})
            first = known.setdefault(name, replace(definition, counter_id=next_id))
            if (first.formula, first.block) != (definition.formula, definition.block):
                # The SDK loads such a file, so it is not refused.
                cause = f"{name} is defined again for {architecture}; the first definition holds"
                warnings.warn(str(meaning.error(cause)), ProfilerWarning, stacklevel=2)
            next_id += 1
    return found


def _listed(document: Entries) -> Iterator[_Entry]:
    for counter in document.field(_ROOT, Entries).list_of("counters", Entries):
        name = counter.field("name", str)
        for meaning in counter.list_of("definitions", Entries):
            yield name, counter, meaning, meaning.list_of("architectures", str)


def _keyed(document: Entries) -> Iterator[_Entry]:
    for name, counter in document.items():
        if name == "schema-version":
            continue
        if not (isinstance(counter, Entries) and "architectures" in counter):
            raise document.error(
                f"these are not counter definitions: there is no '{_ROOT}' key, "
                f"and '{name}' is not a counter with 'architectures'"
            )
        meanings = counter.field("architectures", Entries)
        for architectures in meanings:
            meaning = meanings.field(architectures, Entries)
            yield str(name), counter, meaning, str(architectures).split("/")


def _definition(name: str, counter: Entries, meaning: Entries) -> Definition:
    expression = meaning.get("expression")
    is_number = type(expression) in (int, float)
    formula = str(expression) if is_number else meaning.field("expression", str, "").strip()
    block = meaning.field("block", str, "")
    if not (formula or block):
        raise meaning.error(f"{name} has neither an 'expression' nor a 'block'")
    event = str(meaning.get("event"))
    return Definition(
        name,
        origin=Path(counter.source).name,
        formula=formula or None,
        block=None if formula else block,
        event=int(event) if re.fullmatch("[0-9]{1,19}", event) and not formula else None,
        description=str(counter.get("description") or "").strip(),
        unit=counter.field("unit", str, ""),
        adds_up=counter.field("adds_up", bool) if "adds_up" in counter else None,
    )
