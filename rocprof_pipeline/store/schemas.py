"""The tables of a lake, and where their files lie."""

import re
from functools import cache
from typing import NamedTuple

import pyarrow as pa

from rocprof_pipeline.readers.locations import MANIFESTS
from rocprof_pipeline.store.manifests import Manifest
from rocprof_pipeline.tables.declarations import (
    DIMENSIONS,
    INT,
    INTS,
    REAL,
    TABLES,
    TEXT,
    Table,
    column,
)

# Most metrics need no more of a counter than these, and so decode a hundredth of the values.
REDUCTIONS = ("sum", "min", "max")

_LAYOUT_ID = column("layout_id", INT, "With counter, the key into layouts")
_SAMPLES, _COUNTERS = TABLES["samples"].schema, TABLES["counters"].schema
_COUNTER = _SAMPLES.field("counter")
_READINGS = pa.large_list(pa.field("element", REAL, nullable=False))

_GROUP = (
    column("by", TEXT, "The column that launches are grouped by, such as kernel_name"),
    column("name", TEXT, "The group's value in that column"),
)

_ONLY_STORED = (
    Table(
        "samples",
        "The readings of one counter in one dispatch",
        "dispatch",
        [
            _COUNTER,
            _LAYOUT_ID,
            column("values", _READINGS, "A reading for each instance; NaN if it was not delivered"),
            *(
                column(name, REAL, f"The {name} of the values; NaN if any is")
                for name in REDUCTIONS
            ),
        ],
    ),
    Table(
        "layouts",
        "Where the readings of one counter lie, in the dispatches that share a layout",
        "capture",
        [
            _LAYOUT_ID,
            _COUNTER,
            column("position", INT, "The counter's place in the layout, from 0"),
            *map(_COUNTERS.field, ("dimensions", "extents", "instances", "summed")),
            *(
                column(name, INTS, f"Position in {name} of each reading; null if absent or unknown")
                for name in DIMENSIONS
            ),
        ],
    ),
    Table(
        "metrics",
        "One metric of one launch, under one formula",
        "capture",
        [
            *map(TABLES["dispatches"].schema.field, ("launch_key", "dispatch_id", "kernel_name")),
            column("metric", TEXT, "The metric's name"),
            column("value", REAL, "Its value; null where an input was not collected"),
            column("formula", TEXT, "Its formula, then `; NAME = formula` for each metric in that"),
            column("origin", TEXT, "Where the formula came from"),
            column(
                "doubts",
                TEXT,
                "Codes of the diagnostics that this metric has in this capture, if any",
            ),
            column("formula_id", TEXT, "Hash of the name and the formula; the manifest lists them"),
        ],
    ),
    Table(
        "summaries",
        "The time of one kernel, range or operator, in the timing pass",
        "capture",
        [
            *_GROUP,
            TABLES["kernels"].schema.field("short_name"),
            column("calls", INT, "Launches of a kernel, or calls of a range that launched any"),
            column("measured", INT, "Those of the calls that have a time"),
            column("total_ns", INT, "The time of their kernels", "ns"),
        ],
    ),
    Table(
        "metric_summaries",
        "One metric of one kernel, range or operator, under one formula",
        "capture",
        [
            *_GROUP,
            column("formula_id", TEXT, "As in metrics"),
            column("value", REAL, "Its value over the group's launches"),
        ],
    ),
)
STORED = {table.name: table.schema for table in (*TABLES.values(), *_ONLY_STORED)}

# These are worked out from the others.
DERIVED = ("metrics", "summaries", "metric_summaries")
CAPTURE_TABLES = tuple(name for name in STORED if name not in DERIVED)
PACKS = "_packs"


class Part(NamedTuple):
    """Rows that are written together: a table of a capture, or its metrics under one formula."""

    table: str
    name: str = "data"

    def __str__(self) -> str:
        return f"{self.table}/{self.name}"


def parts_of(manifest: Manifest) -> dict[Part, int]:
    """With the rows that each should have. A packed capture's row of `captures` is its manifest."""
    parts = {Part(table): rows for table, rows in manifest.rows.items() if table in STORED}
    for entry in manifest.metrics:
        parts[Part("metrics", entry.formula_id)] = entry.rows
        if entry.summary:
            parts[Part("metric_summaries", entry.summary.part)] = entry.summary.rows
    if manifest.packed:
        parts.pop(Part("captures"), None)
    return {part: rows for part, rows in parts.items() if rows}


def own_file(manifest: Manifest, part: Part) -> str:
    """Two writers of a capture use the same names, so neither can double the other's rows."""
    generation = f"-{manifest.generation}" if manifest.generation else ""
    return f"{part.table}/{manifest.capture_id}/{part.name}{generation}.parquet"


def generation_of(name: str) -> int:
    """Of one of a capture's own files."""
    found = re.search(r"-([0-9]{1,18})\.parquet\Z", name)
    return int(found[1]) if found else 0


def pack_file(pack: str, table: str) -> str:
    return f"{PACKS}/{pack}/{table}.parquet"


def place_of(manifest: Manifest, part: Part) -> tuple[str, int | None]:
    """The file that has a part and, if that is a pack's, the row at which the part starts."""
    if (packed := manifest.packed) and (start := packed.starts.get(str(part))) is not None:
        return pack_file(packed.pack, part.table), start
    return own_file(manifest, part), None


def files_of(manifest: Manifest) -> list[str]:
    return [place_of(manifest, part)[0] for part in parts_of(manifest)]


def empty_files(manifest: Manifest) -> list[str]:
    """Version 1 wrote a file for what has no rows too."""
    parts = [Part(table) for table, rows in manifest.rows.items() if not rows]
    parts += [Part("metrics", entry.formula_id) for entry in manifest.metrics if not entry.rows]
    return [own_file(manifest, part) for part in parts]


def spent_files(manifest: Manifest) -> list[str]:
    """Files that the capture may have had of its own, and will never need again."""
    parts = []
    if packed := manifest.packed:
        parts += [Part("captures"), *(p for p in parts_of(manifest) if str(p) in packed.starts)]
    if manifest.superseded:
        parts += [
            *(Part(table) for table, rows in manifest.rows.items() if rows),
            *parts_of(manifest),
        ]
    return [*(own_file(manifest, part) for part in dict.fromkeys(parts)), *empty_files(manifest)]


def manifest_name(capture_id: str) -> str:
    return f"{MANIFESTS}/{capture_id}.json"


@cache
def stored_columns(table: str) -> tuple[str, ...]:
    """All but `capture_id`."""
    return tuple(STORED[table].names[1:])
