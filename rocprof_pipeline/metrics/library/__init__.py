"""The built-in library, kept in the TOML files beside this one.

The files name architectures by the families of `counters.blocks.FAMILIES`: one, a run such as
`gfx90a-gfx950`, several of those with spaces between, or `any`. Metrics are written over
`X_sum` and `X_max` rather than `reduce`, so that they also work where only those were stored.
"""

import tomllib
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from rocprof_pipeline.counters.blocks import FAMILIES, block_of
from rocprof_pipeline.metrics.definition import Definition

ORIGIN = "the built-in library"
_ANY = "any"


def read() -> tuple[dict[str, dict[str, Definition]], dict[str, Definition]]:
    """The definitions of each family, and those that hold on any architecture."""
    found: dict[str, dict[str, Definition]] = {family: {} for family in (*FAMILIES, _ANY)}
    for where, definition in _entries():
        for family in _families(where):
            found[family][definition.name] = definition
    general = found.pop(_ANY)
    return found, general


def _entries() -> Iterator[tuple[str, Definition]]:
    for path in sorted(Path(__file__).parent.glob("*.toml")):
        tables = tomllib.loads(path.read_text(encoding="utf-8"))
        yield from (_counters if path.stem == "counters" else _metrics)(tables)


def _counters(tables: dict[str, Any]) -> Iterator[tuple[str, Definition]]:
    for where, described in tables.items():
        others = dict.fromkeys(described.pop("others", "").split(), "")
        for name, description in (described | others).items():
            yield where, Definition(name, ORIGIN, None, block_of(name), description, adds_up=True)


def _metrics(tables: dict[str, Any]) -> Iterator[tuple[str, Definition]]:
    for name, entry in tables.items():
        outdated = entry.pop("outdated", {})
        for where, formulas in entry.pop("on").items():
            first, *others = (
                Definition(name, ORIGIN, **entry, outdated=tuple(outdated.get(where, ())), **way)
                for each in (formulas if isinstance(formulas, list) else [formulas])
                for way in [each if isinstance(each, dict) else {"formula": each}]
            )
            yield where, replace(first, alternatives=tuple(others))


@cache
def _families(where: str) -> list[str]:
    names = list(FAMILIES)
    if where == _ANY:
        return [*names, _ANY]
    runs = (run.split("-") for run in where.split())
    return [name for run in runs for name in names[names.index(run[0]) : names.index(run[-1]) + 1]]
