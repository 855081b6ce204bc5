"""PC samples, from any form of the SDK's records to `pc_samples` and `pc_counts`."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import polars as pl

from rocprof_pipeline.readers.records import STATED, Item, Rows, Section
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError
from rocprof_pipeline.tables.frames import conform

# Both by the SDK's numbers.
_REASONS = """NONE NO_INSTRUCTION_AVAILABLE ALU_DEPENDENCY WAITCNT INTERNAL_INSTRUCTION BARRIER_WAIT
    ARBITER_NOT_WIN ARBITER_WIN_EX_STALL OTHER_WAIT SLEEP_WAIT"""
_TYPES = """NONE VALU MATRIX SCALAR TEX LDS LDS_DIRECT FLAT EXPORT MESSAGE BARRIER BRANCH_NOT_TAKEN
    BRANCH_TAKEN JUMP OTHER NO_INST DUAL_VALU"""
STALL_REASONS, INSTRUCTION_TYPES = tuple(_REASONS.split()), tuple(_TYPES.split())
# The SDK's names of the fields of `hw_id`.
HARDWARE = {
    "xcc": "chiplet",
    "shader_engine": "shader_engine_id",
    "shader_array": "shader_array_id",
    "cu": "cu_or_wgp_id",
    "simd": "simd_id",
    "slot": "wave_id",
}
COUNTED_BY = [name for name in STATED["pc_counts"] if name not in ("samples", "replay")]
FUNCTIONS = pl.Schema(
    {"code_object": pl.Int64, "start": pl.Int64, "function": pl.String, "kernel_id": pl.Int64}
)
MAX_COUNTED = 1 << 30
_ROWS_AT_ONCE = 1 << 18
_PREFIX = "^ROCPROFILER_PC_SAMPLING_INSTRUCTION_(?:TYPE|NOT_ISSUED_REASON)_"

Batches = Iterable[pl.DataFrame | Diagnostic]


def sections(
    read: Callable[[bool], Batches], source: str, *, with_dispatches: bool = False
) -> list[Section]:
    """`read(whole)` gives samples under our names, and may give just `COUNTED_BY` unless `whole`.

    Values are as the SDK has them: `issued` is 0 or 1, `exec_mask` unsigned or text, a reason or a
    type its number or its name. `with_dispatches` is for a run that lists none by itself.
    Unless `whole`, a batch may have been counted already, in a column `samples`.
    """
    counted = {"pc_counts", *["dispatches"] * with_dispatches}
    return [
        Section(frozenset({"pc_samples"}), partial(_samples, read), rereads=True),
        Section(frozenset(counted), partial(_counts, read, source, with_dispatches)),
    ]


def with_functions(samples: pl.DataFrame, functions: pl.DataFrame) -> pl.DataFrame:
    """An address is taken to lie in the last of `functions` that starts at or before it."""
    keys = ["code_object", "address"]
    places = samples.select(keys).drop_nulls().unique().sort("address")
    found = places.join_asof(
        functions.sort("start"),
        left_on="address",
        right_on="start",
        by="code_object",
        check_sortedness=False,
    )
    return samples.join(found.drop("start"), keys, "left", maintain_order="left")


def _samples(read: Callable[[bool], Batches]) -> Iterator[Item]:
    for item in read(True):
        yield item if isinstance(item, Diagnostic) else _rows("pc_samples", item)


def _counts(read: Callable[[bool], Batches], source: str, with_dispatches: bool) -> Iterator[Item]:
    unknown = 0
    launched = pl.DataFrame(schema=dict.fromkeys(("dispatch_id", "kernel_id"), pl.Int64))
    for frame in _counted(read(False)):
        if isinstance(frame, Diagnostic):
            yield frame
            continue
        rows = _rows("pc_counts", frame)
        if "code_object" in rows.frame or "instruction" in rows.frame:
            place = "code_object" if "code_object" in frame else "instruction"
            unknown += int(rows.frame.filter(pl.col(place).is_null())["samples"].sum())
        if with_dispatches:
            launched = pl.concat([launched, conform(frame, launched.schema)]).unique()
        yield rows
    if with_dispatches:
        kernel = pl.col("kernel_id").drop_nulls()
        only = pl.when(kernel.n_unique() == 1).then(kernel.first())
        yield Rows(
            "dispatches",
            launched.filter(pl.col("dispatch_id") > 0).group_by("dispatch_id").agg(only),
        )
    if unknown:
        yield Diagnostic("unknown_code", source, "a PC sample lies in unknown code", unknown)


def _counted(batches: Batches) -> Batches:
    """Counted before all else, so that each distinct text is worked on once."""

    def added(frames: list[pl.DataFrame]) -> pl.DataFrame:
        rows = pl.concat(frames, how="diagonal")
        keys = [name for name in (*COUNTED_BY, "kernel_id") if name in rows]
        counts = rows.group_by(keys, maintain_order=True).agg(samples=pl.len())
        return counts.with_columns(pl.col(pl.Categorical).cast(pl.String))

    waiting: list[pl.DataFrame] = []
    for item in batches:
        if isinstance(item, Diagnostic):
            yield item
        elif "samples" in item:
            yield item.with_columns(pl.col(pl.Categorical).cast(pl.String))
        elif item.height:
            waiting.append(item)
        if sum(frame.height for frame in waiting) >= _ROWS_AT_ONCE:
            yield added(waiting)
            waiting = []
    if waiting:
        yield added(waiting)


def _rows(table: str, frame: pl.DataFrame) -> Rows:
    for name in (name for name in ("instruction", "source") if name in frame):
        text = pl.col(name).str.strip_chars()
        frame = frame.with_columns(pl.when(text != "").then(text))
    changed = [pl.col("^(dispatch_id|code_object)$").replace(0, None)]
    if "instruction" in frame and "source" in frame:
        # In place of the source of unknown code, the profiler writes a message and its address.
        known = pl.col("instruction").is_not_null()
        changed.append(pl.when(known).then("source"))
        if "address" not in frame:
            digits = pl.when(~known).then(pl.col("source").str.extract(r":\s*(\d+)$"))
            changed.append(digits.cast(pl.Int64, strict=False).alias("address"))
    if "exec_mask" in frame:
        mask = pl.col("exec_mask").cast(pl.UInt64, strict=False)
        changed += [mask.cast(pl.String), mask.bitwise_count_ones().alias("active_lanes")]
    if "instruction_type" in frame:
        changed.append(_named(frame["instruction_type"], INSTRUCTION_TYPES))
    if "stall_reason" in frame and "issued" in frame:
        # A wave that issued has a reason too, which means nothing.
        reason = _named(frame["stall_reason"], STALL_REASONS)
        changed.append(pl.when(pl.col("issued").cast(pl.Int64) == 0).then(reason))
    frame, stated = frame.with_columns(changed), STATED[table]
    return Rows(table, conform(frame, stated, [name for name in stated if name in frame]))


def _named(stated: pl.Series, names: tuple[str, ...]) -> pl.Expr:
    distinct = stated.drop_nulls().unique()
    numbered = {str(number): name for number, name in enumerate(names)}
    short = distinct.cast(pl.String).str.strip_chars().str.replace(_PREFIX, "")
    short = short.replace({**numbered, "": None})
    return pl.col(stated.name).replace_strict(distinct, short, default=None, return_dtype=pl.String)


def one_by_one(counts: pl.DataFrame, source: str) -> Iterator[Rows]:
    """Rows of `pc_samples` for a source that has only `pc_counts`."""
    if counts["samples"].cast(pl.Float64).sum() > MAX_COUNTED:
        raise SourceError(source, f"it counts over {MAX_COUNTED:,} samples, which is the limit")
    ends = counts["samples"].clip(0).cum_sum().to_numpy()
    for start in range(0, ends[-1] if len(ends) else 0, _ROWS_AT_ONCE):
        rows = ends.searchsorted(np.arange(start, min(start + _ROWS_AT_ONCE, ends[-1])), "right")
        yield Rows("pc_samples", counts.drop("samples")[rows])
