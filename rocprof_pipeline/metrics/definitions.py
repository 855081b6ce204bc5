"""Sets of definitions: the user's, the library's and an installed ROCm's, in any of its layouts."""

import importlib.util
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from pathlib import Path

from rocprof_pipeline.counters.gpus import family_of
from rocprof_pipeline.metrics import library
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.tables.errors import ProfilerError

DefinitionSource = str | os.PathLike[str] | Mapping[str, str]

_FOLDERS = "ROCPROFILER_METRICS_PATH"
_SHARED = "share/rocprofiler-sdk"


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
    from rocprof_pipeline.metrics.definition_files import parse_definitions

    return Definitions(parse_definitions(data, source))


def _given(name: str, formula: str) -> Definition:
    if not (isinstance(name, str) and isinstance(formula, str)):
        raise ProfilerError(f"A name and its formula must be text, unlike {name!r}: {formula!r}.")
    return Definition(name, "your definitions", formula)
