"""The SDK's YAML of counter definitions, in both of its layouts."""

import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.metrics.documents import Entries, parse_document
from rocprof_pipeline.tables.errors import ProfilerWarning

_ROOT = "rocprofiler-sdk"
# The SDK numbers counters in file order across all architectures, and gives this many numbers to
# the agent's properties whenever it meets a new one.
_CONSTANTS = 59
# A name, the entry that describes it, and one definition with its architectures.
_Entry = tuple[str, Entries, Entries, list[str]]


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
