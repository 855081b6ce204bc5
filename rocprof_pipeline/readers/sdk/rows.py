"""Agents, dispatches and calls, from the SDK's form of them to ours."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import Annotated, Any

import msgspec
import numpy as np
import polars as pl
from xxhash import xxh3_64_intdigest

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.records import STATED, Rows
from rocprof_pipeline.tables.agents import PROPERTIES
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import ROWS_A_QUERY, conform, numbers, with_series

# The SDK splits these numbers into bit fields, of which one is the driver's property.
_BIT_FIELDS = {"fw_version": "uCode", "sdma_fw_version": "uCodeSDMA"}
_NUMBERS = (*PROPERTIES, "node_id", "logical_node_id", "gpu_index")
_NO_DETAILS = ("size", "id", "type", "name", "product_name", "hive_id", "caches")
_NOT_RANGES = ("roctxRangePop", "roctxRangeStop", "roctxGetThreadId")
_GPU = 2
_LONGEST_FROM_ZERO_NS = 10**9
MARK = "roctxMarkA"
# What stands in place of a range's name where its message is absent.
NO_MESSAGE = (
    MARK,
    "roctxThreadRangeA",
    "roctxProcessRangeA",
    "roctxRangePushA",
    "roctxRangeStartA",
)
Number = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]

# Our columns, and the SDK's names for them.
SEGMENTS = {"lds_bytes": "group_segment_size", "scratch_bytes": "private_segment_size"}
REGISTERS = {"vgpr_count": "arch_vgpr_count", "sgpr_count": "sgpr_count"}
RESOURCES = {
    **REGISTERS,
    "accum_vgpr_count": "accum_vgpr_count",
    "code_object": "code_object_id",
    **SEGMENTS,
}
# What tells kernels apart where they have no ID. Triton gives all its builds of one the same name.
KERNEL_TRAITS = ("kernel_name", *REGISTERS, "accum_vgpr_count")

_IS_NAMED, _IS_VARIABLE = pl.col("mangled_name").ne_missing(""), pl.col("constant").ne_missing(1)
_BEST_NAME = pl.coalesce(pl.col("kernel_name").replace("", None), "mangled_name")
_UNLESS_BLANK = pl.col("block", "formula").replace("", None)

# Kinds of record, in rocprofv3's capitals or in rocprofiler-systems' small letters.
RANGE_KINDS = "(?i)^MARKER_CORE|^rocm_marker_api$"
_CALL_KINDS = "(?i)_API|OMPT$"
DRIVER_KINDS = "^KFD_"
DEVICE_KINDS = "^amd_smi|^device_"
_ALLOCATION_KINDS = "MEMORY_ALLOCAT(E|ION)$|SCRATCH_MEMORY$"
_READ_KINDS = "|".join(
    [
        _CALL_KINDS,
        "KERNEL_DISPATCH$|MEMORY_COPY$|PC_SAMPL|SPM",
        _ALLOCATION_KINDS,
        DRIVER_KINDS,
        DEVICE_KINDS,
    ]
)
_UNREAD_KINDS = {
    "kfd|page_migrat|unified_memory": "driver events (page migrations, faults, queue evictions)",
    "graph": "graph launches",
    "hip_event": "HIP events",
    "counter": "counter readings over time",
    "^ainic": "readings of network cards",
    "^cpu_|^process_|^thread_|sampling": "samples of the CPU",
}


def not_read(source: str, kinds: Iterable[str]) -> Iterator[Diagnostic]:
    """Names those kinds of record that have no table. A kind that is unknown keeps its name."""
    names = {
        next(
            (name for sign, name in _UNREAD_KINDS.items() if re.search(sign, kind.lower())),
            f"records of the kind {kind[:80]!r}",
        )
        for kind in kinds
        if kind and not re.search(_READ_KINDS, kind)
    }
    for name in sorted(names):
        yield Diagnostic("records_not_read", source, f"its {name} are not read")


def _rows(table: str, frame: pl.DataFrame) -> Rows:
    """Those columns of `frame` that a reader may state."""
    stated, present = STATED[table], set(frame.columns)
    return Rows(table, conform(frame, stated, [name for name in stated if name in present]))


def agents(described: Iterable[tuple[int, Mapping[str, Any]]]) -> pl.DataFrame:
    """The table of agents, from each one's ID and its `rocprofiler_agent_t` as JSON has it."""
    by_id = {agent_id: _agent(agent_id, stated) for agent_id, stated in described}
    return pl.DataFrame(list(by_id.values()), schema=STATED["agents"], strict=False)


def _agent(agent_id: int, stated: Mapping[str, Any]) -> dict[str, Any]:
    flat = {"gpu_index": stated.get("logical_node_type_id"), **stated}
    for name, part in _BIT_FIELDS.items():
        if isinstance(flat.get(name), dict):
            flat[name] = flat[name].get(part)
    counts = {name: n for name in _NUMBERS if (n := whole_number(flat.get(name))) is not None}
    texts = {
        name: str(flat[name])
        for name in ("name", "product_name", "hive_id")
        if isinstance(flat.get(name), str | int)
    }
    is_gpu = flat.get("type") == "GPU" or whole_number(flat.get("type")) == _GPU
    details = {key: flat[key] for key in stated if key not in counts and key not in _NO_DETAILS}
    return {
        **counts,
        **texts,
        "agent_id": agent_id,
        "type": "GPU" if is_gpu else "CPU",
        "gpu_index": counts.get("gpu_index") if is_gpu else None,
        "details": msgspec.json.encode(details, order="sorted").decode(),
    }


def identified(listed: list[dict[str, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each agent that states its handle, with that."""
    for agent in listed:
        match agent:
            case {"id": {"handle": stated}} if (handle := whole_number(stated)) is not None:
                yield handle, agent


def whole_number(value: object) -> int | None:
    """The value as a number that fits Int64 and is not negative, if it is one."""
    if value is None or type(value) is int:
        return value if value is not None and 0 <= value < 1 << 63 else None
    with suppress(msgspec.ValidationError):
        return msgspec.convert(value, Number, strict=False)
    return None


def with_replays(batches: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Number the executions of each dispatch from 0, in the order of the rows."""
    earlier: list[np.ndarray] = []
    for batch in batches:
        turns = count_earlier(numbers(batch["dispatch_id"], -1), earlier)
        yield with_series(batch, replay=pl.Series(turns))


def count_earlier(ids: np.ndarray, earlier: list[np.ndarray]) -> np.ndarray:
    """How often each of `ids` came before, here or in `earlier`, to which they are then added."""
    order = np.argsort(ids, kind="stable")
    ids, counts = ids[order], np.empty_like(ids)
    counts[order] = np.arange(ids.size) - ids.searchsorted(ids)
    if ids.size:
        for seen in earlier:
            if seen[0] <= ids[-1] and ids[0] <= seen[-1]:
                counts[order] += seen.searchsorted(ids, "right") - seen.searchsorted(ids)
        earlier.append(ids)
    return counts


def kernel_rows(symbols: pl.DataFrame) -> Rows:
    """The SDK's list starts with a blank symbol, which is no kernel."""
    return _rows("kernels", symbols.filter(_IS_NAMED).with_columns(_BEST_NAME))


def kernel_ids(kernels: pl.DataFrame) -> pl.Series:
    """A negative number for each distinct row, the same in every batch and file."""
    which = np.arange(kernels.height)
    if kernels.height > ROWS_A_QUERY:
        _, firsts, which = np.unique(kernels.hash_rows(), return_index=True, return_inverse=True)
        kernels = kernels[firsts]
    ids = [-2 - (xxh3_64_intdigest(repr(kernel).encode()) >> 2) for kernel in kernels.rows()]
    return pl.Series("kernel_id", np.array(ids, np.int64)[which])


def with_new_names(dispatches: pl.DataFrame) -> pl.DataFrame:
    """A symbol under a `new_name` is a kernel of its own. `symbol_id` keeps the symbol's ID."""
    named = dispatches.with_columns(pl.col("new_name").replace("", None), symbol_id="kernel_id")
    own = kernel_ids(named.select("kernel_id", "new_name"))
    return named.with_columns(own.zip_with(named["new_name"].is_not_null(), named["kernel_id"]))


def renamed_kernels(symbols: pl.DataFrame, dispatches: Iterable[pl.DataFrame]) -> Iterator[Rows]:
    """The kernels that `with_new_names` made of `symbols`."""
    described = symbols.drop("kernel_name").rename({"kernel_id": "symbol_id"})
    for batch in dispatches:
        named = batch.select("kernel_id", "symbol_id", kernel_name="new_name").drop_nulls()
        distinct = named.unique(maintain_order=True)
        yield kernel_rows(distinct.join(described, "symbol_id", "left", maintain_order="left"))


def definition_rows(counters: pl.DataFrame) -> Rows:
    """The SDK lists an agent's properties as counters too."""
    return _rows("definitions", counters.filter(_IS_VARIABLE).with_columns(_UNLESS_BLANK))


def dispatch_rows(dispatches: pl.DataFrame) -> Rows:
    return _rows("dispatches", dispatches)


def without_zero_times(work: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """Work of the GPU with null for the times that the runtime distrusted, and how many had such.

    It writes 0 for them. A user's own times may also begin at 0, but then the end is near.
    """
    if not {"start_ns", "end_ns"} <= set(work.columns) or work["start_ns"].min() != 0:
        return work, 0
    unknown = (work["start_ns"] == 0) & ~work["end_ns"].is_between(1, _LONGEST_FROM_ZERO_NS)
    times = pl.selectors.by_name("start_ns", "end_ns", "stored_duration_ns", require_all=False)
    unknown = unknown.fill_null(False)
    return work.with_columns(pl.when(~unknown).then(times)), int(unknown.sum())


def copy_rows(copies: pl.DataFrame) -> Rows:
    direction = pl.col("direction").str.strip_prefix("MEMORY_COPY_")
    return _rows("memory_copies", without_zero_times(copies)[0].with_columns(direction))


def allocation_rows(records: pl.DataFrame) -> Rows:
    """Each format spreads the SDK's words over `kind` and `operation` in its own way."""
    records = conform(records, STATED["allocations"])
    words = pl.concat_str("kind", "operation", separator=" ", ignore_nulls=True).str.to_uppercase()
    freed, scratch = words.str.contains("FREE|RECLAIM"), words.str.contains("SCRATCH")
    virtual = words.str.contains("VMEM|VIRTUAL")
    stated = records.with_columns(
        pl.col("bytes", "address", "correlation_id").replace(0, None),
        # The SDK does not know whose memory is freed, and rocpd names some agent all the same.
        pl.when(scratch | ~freed).then("agent_id"),
        operation=pl.when(freed).then(pl.lit("free")).otherwise(pl.lit("allocate")),
        kind=pl.when(scratch)
        .then(pl.lit("scratch"))
        .when(virtual)
        .then(pl.lit("virtual"))
        .otherwise(pl.lit("real")),
    )
    return Rows("allocations", stated)


def address(text: pl.Expr) -> pl.Expr:
    """rocprofv3 writes it in hexadecimal, and `rocpd convert` as a number."""
    digits = text.str.strip_chars().str.to_lowercase()
    hexadecimal = digits.str.extract("^0x(.+)").str.to_integer(base=16, strict=False)
    return hexadecimal.fill_null(digits.str.to_integer(strict=False))


def driver_rows(regions: pl.DataFrame) -> Rows:
    """The driver's events among regions."""
    events = regions.filter(pl.col("domain").str.contains(DRIVER_KINDS))
    names = {"kind": pl.col("domain"), "operation": pl.col("function")}
    bare = {column: name.str.replace(DRIVER_KINDS, "") for column, name in names.items()}
    return _rows("driver_events", events.with_columns(**bare))


def only_calls(regions: pl.DataFrame) -> pl.DataFrame:
    """rocpd keeps driver events and functions of the host among the calls and the ranges."""
    return regions.filter(pl.col("domain").str.contains(_CALL_KINDS).fill_null(True))


def call_rows(calls: pl.DataFrame) -> Iterator[Rows]:
    """The SDK records a range or a mark as a call of ROCTx, with a `message`."""
    function = pl.col("function")
    is_range = pl.col("domain").str.contains(RANGE_KINDS) & ~function.is_in(_NOT_RANGES)
    calls = calls.with_columns(
        pl.col("^(parent|correlation)_id$").replace(0, None),
        name=pl.coalesce("message", pl.when(~function.is_in(NO_MESSAGE)).then(function)),
        kind=pl.when(function == MARK).then(pl.lit("mark")).otherwise(pl.lit("range")),
        is_range=is_range.fill_null(False),
    )
    for (ranges,), part in calls.partition_by("is_range", as_dict=True).items():
        yield _rows("ranges" if ranges else "api_calls", part)


def mended(texts: Iterable[bytes], source: str) -> tuple[list[str], list[Diagnostic]]:
    """`texts` decoded, and a diagnostic that counts the bytes that were not UTF-8."""
    decoded, replaced = [], 0
    for text in texts:
        decoded.append(text.decode(errors="replace"))
        replaced += decoded[-1].count("\ufffd") - text.count("\ufffd".encode())
    message = "bytes that are not UTF-8 were replaced"
    return decoded, [Diagnostic("invalid_text", source, message, replaced)] if replaced else []


def among(dispatches: pl.DataFrame, ids: Sequence[int] | np.ndarray | None) -> pl.DataFrame:
    """The rows with those dispatch IDs, where None means all."""
    if ids is None:
        return dispatches
    return dispatches.filter(pl.col("dispatch_id").is_in(pl.Series(ids, dtype=pl.Int64).implode()))


def prefix_of(file: SourceFile) -> str:
    """`4100` of `4100_results.db`: the output name that the run's other files share."""
    return re.sub(r"(^|_)results$", "", PurePath(file.basename).stem)
