"""The built-in library: the TOML files here, and the `[library]` table of each GPU family's file.

The files here name no family. `counters/` describes counters, and the rest are metrics. A family
lists its counters, and has every metric with a formula that needs no others. docs/counters.md
has the fields. Metrics are written over `X_sum` and `X_max` rather than `reduce`, so that they
also work where only those were stored.
"""

import re
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rocprof_pipeline.counters import gpus
from rocprof_pipeline.counters.blocks import block_of
from rocprof_pipeline.metrics.definition import Definition
from rocprof_pipeline.tables.agents import PROPERTIES

ORIGIN = "the built-in library"

# All that a GPU of no known family is taken to count.
_EVERYWHERE = {"counters": "GRBM_COUNT GRBM_GUI_ACTIVE"}
# The names in a formula. The words of the language and the dispatch's columns are none.
_NAME = re.compile(
    r"\b(?!(?:reduce|accumulate|sum|avr|min|max|\w+_RES|DIMENSION_\w+|\w+_ns)\b)[^\W\d]\w*"
)
_REDUCTION = re.compile("_(sum|avr|min|max)$")


class Families(Mapping[str, Mapping[str, Definition]]):
    """The definitions of each family, which are worked out when it is first asked for."""

    def __getitem__(self, name: str) -> Mapping[str, Definition]:
        return of_family(gpus.families()[name])

    def __iter__(self) -> Iterator[str]:
        return iter(gpus.families())

    def __len__(self) -> int:
        return len(gpus.families())


@cache
def of_family(family: gpus.Family | None) -> dict[str, Definition]:
    counters: dict[str, str] = {}
    metrics = dict(_read("."))
    for table in _lineage(family):
        listed = table.get("counters", "").split()
        counters |= {name: _read("counters").get(name, "") for name in listed}
        counters |= table.get("descriptions", {})
        for name in table.get("without", "").split():
            counters.pop(name, None)
            metrics.pop(name, None)
        for name, entry in table.get("metrics", {}).items():
            metrics[name] = _read(".").get(name, {}) | metrics.get(name, {}) | entry
    architecture = family.architectures[0] if family else None
    found = {
        name: Definition(name, ORIGIN, None, block_of(name, architecture), text, adds_up=True)
        for name, text in counters.items()
    }

    def has(name: str) -> bool:
        entry = metrics.pop(name, None)
        if entry and (ways := [w for w in _ways(name, entry) if is_possible(w.formula or "")]):
            found[name] = replace(ways[0], alternatives=tuple(ways[1:]))
            if other_name := found.get(ways[0].formula or ""):
                found[name] = replace(found[name], outdated=other_name.outdated)
        return name in found or name in PROPERTIES or counter_of(name) in counters

    def is_possible(formula: str) -> bool:
        may_accumulate = "accumulate" not in formula or bool(family and family.accumulates)
        return may_accumulate and all(map(has, _NAME.findall(formula)))

    for name in list(metrics):
        has(name)
    return found


def counter_of(name: str) -> str:
    """`TCC_HIT` for `TCC_HIT_sum`. Other names stay as they are."""
    return _REDUCTION.sub("", name)


def _lineage(family: gpus.Family | None) -> list[Mapping[str, Any]]:
    """The family's table, after those of the families that it is like."""
    if family is None:
        return [_EVERYWHERE]
    like = family.library.get("like")
    return [*_lineage(gpus.families()[like] if like else None), family.library]


def _ways(name: str, entry: Mapping[str, Any]) -> Iterator[Definition]:
    formulas = entry.get("formula", [])
    shared = {**entry, "outdated": tuple(entry.get("outdated", ()))}
    for way in formulas if isinstance(formulas, list) else [formulas]:
        yield Definition(
            name, ORIGIN, **shared | (way if isinstance(way, dict) else {"formula": way})
        )


@cache
def _read(folder: str) -> dict[str, Any]:
    paths = sorted((Path(__file__).parent / folder).glob("*.toml"))
    tables = (tomllib.loads(path.read_text(encoding="utf-8")) for path in paths)
    return {name: entry for table in tables for name, entry in table.items()}
