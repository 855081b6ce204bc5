"""The trace files: kernels, API calls, ROCTx markers, copies and allocations."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl

from rocprof_pipeline.readers.formats.rocprofv3_csv.agents import Labels
from rocprof_pipeline.readers.formats.rocprofv3_csv.dispatches import (
    Repeats,
    described,
    dispatch_rows,
    renamed,
    stated,
)
from rocprof_pipeline.readers.formats.rocprofv3_csv.kinds import Part
from rocprof_pipeline.readers.records import Item, Section
from rocprof_pipeline.readers.sdk import rows
from rocprof_pipeline.tables.diagnostics import Diagnostic


def _converted(part: Part, convert: Callable[[pl.DataFrame], Iterable[Item]]) -> Iterator[Item]:
    for item in part.batches():
        yield from [item] if isinstance(item, Diagnostic) else convert(renamed(item))


def kernel_section(part: Part, labels: Labels) -> Section:
    def read() -> Iterator[Item]:
        repeats, counted = Repeats(part), 0

        def convert(records: pl.DataFrame) -> Iterable[Item]:
            nonlocal counted
            if "dispatch_id" not in records:  # Early builds of ROCm 6.2 wrote none.
                records = records.with_columns(dispatch_id=counted + 1 + np.arange(records.height))
                counted += records.height
            if "start_ns" in records and records["dispatch_id"].n_unique() < records.height:
                records = records.sort("start_ns", maintain_order=True)
            return dispatch_rows(described(repeats.numbered(records), labels), part.file.name)

        yield from _converted(part, convert)
        yield from repeats.diagnostics()

    return Section(frozenset({"kernels", "dispatches"}), read)


def call_section(part: Part) -> Section:
    # rocprofv3 gives markers a file of their own; `rocpd convert` puts all regions into one.
    mixed = part.table.has("Guid")
    marked = mixed or has_ranges(part)

    def read() -> Iterator[Item]:
        domains: set[str] = set()
        unnamed = 0

        def convert(records: pl.DataFrame) -> Iterable[Item]:
            nonlocal unnamed
            function, domain = pl.col("function"), pl.col("domain")
            records = records.with_columns(domain.str.strip_chars())
            if mixed:
                domains.update(records["domain"].unique())
                yield rows.driver_rows(records)
                records = rows.only_calls(records)
            is_marker = records["domain"].str.contains(rows.RANGE_KINDS) & marked
            if not is_marker.all():
                calls = records.filter(~is_marker) if is_marker.any() else records
                yield stated("api_calls", calls.with_columns(function.str.strip_chars()))
            if is_marker.any():
                markers = records.filter(is_marker)
                lost = markers["function"].is_in(rows.NO_MESSAGE)
                unnamed += int(lost.sum())
                instant = pl.col("start_ns") == pl.col("end_ns")
                yield from rows.call_rows(
                    markers.with_columns(
                        message=pl.when(~lost).then(function),
                        function=pl.when(instant).then(pl.lit(rows.MARK)).otherwise(function),
                    )
                )

        yield from _converted(part, convert)
        yield from rows.not_read(part.file.name, domains)
        if unnamed:
            message = "its ROCTx ranges have lost their names; read the rocpd database instead"
            yield Diagnostic("range_names_lost", part.file.name, message, unnamed)

    return Section(frozenset(["api_calls", *["ranges"] * marked, *["driver_events"] * mixed]), read)


def has_ranges(part: Part) -> bool:
    return bool(part.ends["Domain"].str.contains("(?i)MARKER").any())


def copy_section(part: Part, labels: Labels) -> Section:
    def convert(records: pl.DataFrame) -> Iterable[Item]:
        agents = [labels.ids(column) for column in records if column.name.endswith("_agent_id")]
        yield rows.copy_rows(records.with_columns(pl.col("direction").str.strip_chars(), *agents))

    return Section(frozenset({"memory_copies"}), lambda: _converted(part, convert))


def allocation_section(part: Part, labels: Labels) -> Section:
    def convert(records: pl.DataFrame) -> Iterable[Item]:
        agents = [labels.ids(column) for column in records if column.name == "agent_id"]
        yield rows.allocation_rows(records.with_columns(rows.address(pl.col("^address$")), *agents))

    return Section(frozenset({"allocations"}), lambda: _converted(part, convert))
