"""Small tables for the analyses, from just the columns that a test cares about."""

import polars as pl

import rocprof_pipeline as rp
from rocprof_pipeline.assembly.capture import Capture, Description
from rocprof_pipeline.query.scope import Options
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.frames import conform, frame_schema

DEFAULTS = {"process_key": 0, "thread_id": 1, "agent_id": 0, "queue_id": 1, "pass_id": 1}
DEFAULTS |= {"timed": True, "kind": "range", "kernel_name": "k"}


def table(of, *rows):
    """Rows are dicts, in which `at` stands for (start_ns, end_ns)."""
    filled = []
    for number, row in enumerate(rows):
        start, end = row.get("at", (None, None))
        duration = end - start if end is not None and end >= start else None
        times = {"start_ns": start, "end_ns": end, "duration_ns": duration}
        filled.append({**DEFAULTS, "dispatch_key": number, **times, **row, "at": None})
    return conform(pl.DataFrame(filled, infer_schema_length=None), frame_schema(of)).lazy()


def ranges(*spans):
    """Ranges of one thread from (name, start, end), each in the latest that encloses it."""
    rows = []
    for number, (name, start, end) in enumerate(sorted(spans, key=lambda s: (s[1], -s[2]))):
        parent = next((row for row in reversed(rows) if row["at"][1] >= end), None)
        rows.append(
            {
                "name": name,
                "at": (start, end),
                "correlation_id": 1000 + number,
                "parent_id": parent and parent["correlation_id"],
                "depth": parent["depth"] + 1 if parent else 0,
                "path": f"{parent['path']}/{name}" if parent else name,
            }
        )
    return table("ranges", *rows)


def launched_at(*moments, **columns):
    """Dispatches of 10 ns, and the calls that launched them at these moments."""
    numbered = list(enumerate(moments))
    calls = [{"correlation_id": n, "at": (at, at + 1), **columns} for n, at in numbered]
    runs = [{"correlation_id": n, "at": (at + 500, at + 510)} for n, at in numbered]
    return table("dispatches", *runs), table("api_calls", *calls)


class _Made(Capture):
    description = Description("made", "made")

    def __init__(self, tables):
        self._tables = {name: frame.collect() for name, frame in tables.items()}

    def _read_stated(self, table, columns):
        return [self._tables[table].select(columns)] if table in self._tables else []

    def read_id(self):
        return "0" * 32

    def read_blocks(self, *_):
        return []

    diagnostics = read_layouts = read_blocks


def profile(**tables):
    """A profile of one capture that has just these tables."""
    return rp.Profile(Selection([_Made(tables)], Options()))
