"""The files of PC samples and of streamed counters."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial

import polars as pl

from rocprof_pipeline.readers.delimited.counted import counted_batches
from rocprof_pipeline.readers.formats.rocprofv3_csv.agents import Labels
from rocprof_pipeline.readers.formats.rocprofv3_csv.dispatches import (
    described,
    dispatch_rows,
    renamed,
)
from rocprof_pipeline.readers.formats.rocprofv3_csv.kinds import Part
from rocprof_pipeline.readers.records import Item, Section
from rocprof_pipeline.readers.sdk import pc_samples
from rocprof_pipeline.readers.sdk.streamed import streamed_rows
from rocprof_pipeline.tables.diagnostics import Diagnostic

_COUNTED = {
    "Dispatch_Id": "dispatch_id",
    "Instruction": "instruction",
    "Instruction_Comment": "source",
    "Wave_Issued_Instruction": "issued",
    "Stall_Reason": "stall_reason",
}
_WHOLE = {
    **_COUNTED,
    "Sample_Timestamp": "time_ns",
    "Exec_Mask": "exec_mask",
    "Correlation_Id": "correlation_id",
    "Instruction_Type": "instruction_type",
    "Wave_Count": "wave_count",
}
_ROUNDED_FULL_MASK = 18446744073709500000
# How a counter's name spells each dimension, as in SQ_WAVES[XCC: 1, SE: 0, Instance: 0].
_LABELS = {
    "xcc": "XCC",
    "aid": "AID",
    "shader_engine": "SE",
    "shader_array": "SA",
    "wgp": "WGP",
    "instance": "Instance",
}


def pc_sections(part: Part, *, with_dispatches: bool) -> list[Section]:
    read = partial(_samples, part)
    return pc_samples.sections(read, part.file.name, with_dispatches=with_dispatches)


def _samples(part: Part, whole: bool) -> pc_samples.Batches:
    for item in part.batches() if whole else _counted(part):
        if isinstance(item, pl.DataFrame):
            item = item.rename(_WHOLE, strict=False)
            if "exec_mask" in item:
                item = yield from _with_plain_masks(item, part.file.name)
        yield item


def _counted(part: Part) -> pc_samples.Batches:
    """Texts come as categories, which are counted twice as fast."""
    columns = part.kind.columns
    assert columns
    kinds = {name: columns.types[name] for name in _COUNTED}
    types = {name: pl.Categorical() if kind == pl.String else kind for name, kind in kinds.items()}
    return counted_batches(part.table, replace(columns, types=types), "Dispatch_Id", "samples")


def _with_plain_masks(
    samples: pl.DataFrame, source: str
) -> Generator[Diagnostic, None, pl.DataFrame]:
    """A mask can exceed Int64, so it is read as text, with any thousands separators in it."""
    stated = samples["exec_mask"]
    masks = stated.cast(pl.UInt64, strict=False)
    if masks.null_count() > stated.null_count():
        digits = stated.str.strip_chars().str.replace(r"[.,]0{1,2}$", "")
        masks = digits.str.replace_all(r"[\s,.']", "").cast(pl.UInt64, strict=False)
    # A spreadsheet keeps 15 digits, and makes this of all ones.
    masks = masks.set(masks.eq_missing(_ROUNDED_FULL_MASK), None)
    if lost := masks.null_count() - stated.null_count():
        message = "Exec_Mask was rounded, as a spreadsheet does, and is read as null"
        yield Diagnostic("digits_lost", source, message, lost)
    return samples.with_columns(masks)


def streamed_section(part: Part, labels: Labels) -> Section:
    def read() -> Iterator[Item]:
        seen = pl.Series(dtype=pl.Int64)
        for item in part.batches():
            if isinstance(item, Diagnostic):
                yield item
                continue
            records = renamed(item)
            ids = records["dispatch_id"]
            new = records.filter(ids.is_first_distinct() & ~ids.is_in(seen.implode()))
            if new.height and "kernel_name" in new:
                seen.append(new["dispatch_id"])
                # Its times are zeros, which stand for nothing.
                new = new.drop("start_ns", "end_ns", strict=False).with_columns(replay=0)
                yield from dispatch_rows(described(new, labels), part.file.name)
            yield streamed_rows(
                records.join(_places(records), "counter_name", maintain_order="left").rename(
                    {"counter_value": "value"}
                )
            )

    return Section(frozenset({"kernels", "dispatches", "streamed_samples"}), read)


def _places(records: pl.DataFrame) -> pl.DataFrame:
    name = pl.col("counter_name")
    return records.select(name.unique()).with_columns(
        counter=name.str.extract(r"^([^\[]*)").str.strip_chars(),
        **{
            ours: name.str.extract(rf"(?i)[\[, ]{label}: *(\d{{1,9}})").cast(pl.Int64)
            for ours, label in _LABELS.items()
        },
    )
