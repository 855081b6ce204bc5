"""The SDK's names for counters, and the definitions that it must be given before it starts."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from rocprof_pipeline.capture.rocm import DEFINITIONS_VARIABLE, Rocm
from rocprof_pipeline.counters.gpus import family_of
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.metrics.definitions import Definitions, load
from rocprof_pipeline.metrics.syntax import accumulated
from rocprof_pipeline.tables.errors import ProfilerError, SourceError

ADDED_VARIABLE = "ROCPROF_PIPELINE_DEFINITIONS"
_ADDED = "rocprof-pipeline"
_FIRMWARE = {
    "affected_architectures": ["gfx940", "gfx941", "gfx942"],
    "firmware_type": "CP",
    "min_version": 186,
    "reason": "With older firmware, collecting counters can reset the GPU.",
}

# Names of counters, or definitions, for each architecture.
Wanted = Mapping[str, Iterable[str]]
_Defined = Iterable[tuple[str, Definition]]


class SdkCounters:
    """The counters of one ROCm, with the hardware counters of the `user`'s definitions."""

    def __init__(self, rocm: Rocm, user: Sequence[Definitions]) -> None:
        self._rocm, self.user = rocm, user

    @cached_property
    def _own(self) -> Definitions | None:
        with suppress(ProfilerError):  # The SDK's parser takes some files that ours refuses.
            if self._rocm.definitions and (own := load(self._rocm.definitions)).specific:
                return own
        return None

    @cached_property
    def _known(self) -> Definitions:
        return self._own or known_events(self._version)

    @property
    def _version(self) -> tuple[int, ...]:
        return self._rocm.probe.version or (1, 0)

    def lacks(self, architecture: str) -> bool:
        is_sure = self._own or not self._rocm.definitions
        return bool(is_sure) and architecture not in self._known.specific

    def words(self, architecture: str, counters: Iterable[str]) -> list[str]:
        """A group as the tool takes it: `SDK_NAME=NAME=NAME`. Asked for one event under two names,
        the SDK aborts the program, so it is asked once."""
        by_event: dict[object, list[str]] = {}
        for counter in counters:
            source = self._sources(architecture, counter)[-1]
            event = source.name if source.event is None else (source.block, source.event)
            by_event.setdefault(event, [source.name]).append(counter)
        return ["=".join(names) for names in by_event.values()]

    def everything(self, architectures: Iterable[str]) -> Wanted:
        """What any later block may ask for."""
        return {each: list(self._possible(each)) for each in architectures or self._known.specific}

    def _possible(self, architecture: str) -> Iterator[str]:
        own = {name: its for user in self.user for name, its in user.on(architecture).items()}
        formulas = " ".join(its.formula or "" for its in own.values())
        family = family_of(architecture)
        for name, its in {**self._known.on(architecture), **own}.items():
            if its.event is None:
                continue
            yield name
            is_level = "LEVEL" in name or name in own or name in formulas
            if is_level and family and family.accumulates:
                yield from (f"accumulate({name},{each})" for each in ("HIGH_RES", "LOW_RES"))

    def variables(self, wanted: Wanted, folder: Path) -> dict[str, str]:
        """Writes into `folder` what the SDK lacks for `wanted`, and says how it finds that."""
        sources = dict.fromkeys(
            (architecture, source)
            for architecture, counters in wanted.items()
            for counter in counters
            for source in self._sources(architecture, counter)
            if source.formula or source.event is not None
        )
        added = [each for each in sources if each[1].origin == _ADDED]
        variables = {}
        if self._rocm.definitions is None:
            base = _document(each for each in sources if each[1].origin != _ADDED)
            _write(folder / self._rocm.definitions_name, base)
            variables[DEFINITIONS_VARIABLE] = str(folder)
        if added:
            text = _document(added) if self._version >= (1,) else _older_document(added)
            variables[ADDED_VARIABLE] = str(_write(folder / "added.yaml", text))
        return variables

    def _sources(self, architecture: str, counter: str) -> list[Definition]:
        """What the SDK must know to read a counter, ending with what it is asked for.

        A definition that the SDK cannot resolve aborts the program. So those that we add name only
        each other, and only blocks that it has. Any other counter is left for it to refuse.
        """
        plain = accumulated(counter)
        if plain is None:
            return [self._hardware(architecture, counter)]
        for its in self._known.on(architecture).values():
            if "".join((its.formula or "").split()) == counter:
                return [its]
        level = self._hardware(architecture, plain)
        if level.block != "SQ" or level.event is None:
            return [Definition(counter, "")]
        level = _added(level)
        formula = counter.replace(plain, level.name, 1)
        name = f"{level.name}_{re.sub(r'.*,|[)]', '', counter)}"
        return [level, Definition(name, _ADDED, formula)]

    def _hardware(self, architecture: str, counter: str) -> Definition:
        known = self._known.on(architecture)
        stated = (user.on(architecture).get(counter) for user in self.user)
        own = next((its for its in stated if its and its.event is not None), None)
        if own is None:
            return known.get(counter, Definition(counter, ""))
        in_block = [its for its in known.values() if its.block == own.block]
        same = (its for its in in_block if its.event == own.event)
        return next(same, _added(own) if in_block else replace(_added(own), origin="", event=None))


def _added(counter: Definition) -> Definition:
    """It is named by its event, so that a name that is defined anew never reads the old one."""
    name = re.sub(r"\W", "_", f"RP_{counter.block}_{counter.event}")
    return Definition(name, _ADDED, block=counter.block, event=counter.event)


@cache
def known_events(version: tuple[int, ...]) -> Definitions:
    """Hardware counters for an SDK that came without definitions, as PyTorch's wheels have it.

    A block that the SDK does not know aborts it, so later ones are left out.
    """
    found: dict[str, dict[str, Definition]] = {}
    for row in csv.DictReader(Path(__file__).with_name("events.csv").read_text().splitlines()):
        if tuple(map(int, row["block_since_sdk"].split("."))) <= max(version, (1, 0)):
            counter = Definition(row["counter"], "", block=row["block"], event=int(row["event"]))
            for architecture in row["architectures"].split():
                found.setdefault(architecture, {})[counter.name] = counter
    return Definitions(found)


def _meanings(defined: _Defined) -> dict[str, dict[str, dict[str, object]]]:
    """By name and architecture."""
    found: dict[str, dict[str, dict[str, object]]] = {}
    for architecture, its in defined:
        found.setdefault(its.name, {})[architecture] = (
            {"expression": its.formula} if its.formula else {"block": its.block, "event": its.event}
        )
    return found


def _document(defined: _Defined) -> str:
    counters = [
        {"name": name, "description": name}
        | {"definitions": [{"architectures": [each], **its} for each, its in meanings.items()]}
        for name, meanings in _meanings(defined).items()
    ]
    firmware = {"fw-restriction-schema-version": 1, "firmware_restrictions": [_FIRMWARE]}
    root = {"counters-schema-version": 1, "counters": counters, **firmware}
    return json.dumps({"rocprofiler-sdk": root})


def _older_document(defined: _Defined) -> str:
    """SDK 0.6 appends this to the text of its own file."""
    return "".join(
        f"\n{name}: {json.dumps({'architectures': meanings, 'description': name})}\n"
        for name, meanings in _meanings(defined).items()
    )


def _write(path: Path, text: str) -> Path:
    try:
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    except OSError as error:
        raise SourceError(path, str(error.strerror)) from error
    return path
