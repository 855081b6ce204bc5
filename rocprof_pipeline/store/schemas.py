"""The tables of format version 1, and where their files lie."""

from functools import cache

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
)
STORED = {table.name: table.schema for table in (*TABLES.values(), *_ONLY_STORED)}

# A capture has a file for each of these that has rows. Its stored metrics have a file a formula.
CAPTURE_TABLES = tuple(name for name in STORED if name != "metrics")


def file_name(table: str, capture_id: str, part: str = "data") -> str:
    """Two writers of a capture use the same names, so neither can double the other's rows."""
    return f"{table}/{capture_id}/{part}.parquet"


def files_of(manifest: Manifest) -> dict[str, int]:
    """The files of a capture, with the rows that each should have."""
    capture_id = manifest.capture_id
    tables = {file_name(table, capture_id): manifest.count(table) for table in CAPTURE_TABLES}
    metrics = {file_name("metrics", capture_id, m.formula_id): m.rows for m in manifest.metrics}
    return {name: rows for name, rows in (tables | metrics).items() if rows}


def manifest_name(capture_id: str) -> str:
    return f"{MANIFESTS}/{capture_id}.json"


@cache
def stored_columns(table: str) -> tuple[str, ...]:
    """All but `capture_id`."""
    return tuple(STORED[table].names[1:])
