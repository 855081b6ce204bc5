"""Kernels, dispatches, calls, ranges, copies and allocations of one process."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import chain
from operator import attrgetter

import polars as pl

from rocprof_pipeline.readers.formats.rocprofv3_json import structures
from rocprof_pipeline.readers.formats.rocprofv3_json.decoding import (
    COUNTER_RECORDS,
    Decoder,
    columns,
)
from rocprof_pipeline.readers.records import Item
from rocprof_pipeline.readers.sdk import rows

_TRACED = {
    "start_ns": "start_timestamp",
    "end_ns": "end_timestamp",
    "correlation_id": "correlation_id.internal",
    "thread_id": "thread_id",
    "stream_id": "stream_id.handle",
}
_OPERATION = {"kind": "kind", "operation": "operation"}
_DISPATCH_INFO = {
    "dispatch_id": "dispatch_id",
    "kernel_id": "kernel_id",
    "agent_id": "agent_id.handle",
    "queue_id": "queue_id.handle",
    **rows.SEGMENTS,
    **{f"{of}_{axis}": f"{of}_size.{axis}" for of in ("grid", "workgroup") for axis in "xyz"},
}
DISPATCH = {**_TRACED, **{name: f"dispatch_info.{path}" for name, path in _DISPATCH_INFO.items()}}
_COUNTED = {
    **{name: f"dispatch_data.{path}" for name, path in DISPATCH.items()},
    "thread_id": "thread_id",
    "stream_id": "stream_id.handle",
    "replay_pass": "replay_pass",
    "inner_replay_pass": "dispatch_data.replay_pass",
    "opens": "records.start",
    "closes": "records.stop",
}
_STATED_REPLAY = pl.coalesce("replay_pass", "inner_replay_pass", "replay")


def kernels(decoder: Decoder) -> Iterator[Item]:
    numbers = {"kernel_id": "kernel_id", **rows.RESOURCES}
    names = {"kernel_name": "formatted_kernel_name", "mangled_name": "kernel_name"}
    symbols = decoder.frame("kernel_symbols", structures.Symbol, numbers, **names)
    quiet = decoder.quiet()
    if symbols["sgpr_count"].has_nulls():
        paths = {"kernel_id": "dispatch_data.dispatch_info.kernel_id", **rows.REGISTERS}
        batches = quiet.batches(COUNTER_RECORDS, structures.Counted, paths)
        registers = pl.concat(batch.unique("kernel_id", keep="first") for batch in batches)
        symbols = symbols.update(registers.unique("kernel_id", keep="first"), on="kernel_id")
    yield rows.kernel_rows(symbols)
    if _new_names(decoder):
        yield from rows.renamed_kernels(symbols, chain(_traced(quiet), counted(quiet)))


def dispatches(decoder: Decoder) -> Iterator[Item]:
    return map(rows.dispatch_rows, _traced(decoder))


def life(decoder: Decoder) -> tuple[int | None, int | None]:
    timed = pl.concat(_traced(decoder)).filter(pl.col("start_ns") > 0)
    return timed.select(pl.min("start_ns"), pl.max("end_ns")).row(0)


def counted(decoder: Decoder) -> Iterator[pl.DataFrame]:
    """The dispatches of the counter records, with where their samples lie."""
    batches = _executions(decoder, COUNTER_RECORDS, structures.Counted, _COUNTED, "dispatch_data.")
    for batch in batches:
        is_stated = batch["replay_pass"].count() or batch["inner_replay_pass"].count()
        yield batch.with_columns(replay=_STATED_REPLAY) if is_stated else batch


def _traced(decoder: Decoder) -> Iterator[pl.DataFrame]:
    return _executions(decoder, "buffer_records/kernel_dispatch", structures.Dispatch, DISPATCH)


def _executions(
    decoder: Decoder, path: str, kind: type, numbers: dict[str, str], within: str = ""
) -> Iterator[pl.DataFrame]:
    if not (names := _new_names(decoder)):
        return rows.with_replays(decoder.batches(path, kind, numbers))
    batches = decoder.batches(path, kind, numbers, new_name=f"{within}correlation_id.external")
    name = pl.col("new_name").replace_strict(names, default=None, return_dtype=pl.String)
    return rows.with_replays(rows.with_new_names(batch.with_columns(name)) for batch in batches)


def _new_names(decoder: Decoder) -> dict[str, str]:
    """The keys are text, since early releases used hashes that exceed Int64."""
    stated = decoder.quiet().all("strings/correlation_id", structures.NewNames)
    return {str(name.key): name.value for names in stated for name in names.external}


def copies(decoder: Decoder) -> Iterator[Item]:
    names = cache(partial(_operations, decoder))
    agents = {
        "source_agent_id": "src_agent_id.handle",
        "destination_agent_id": "dst_agent_id.handle",
    }
    for piece in decoder.pieces("buffer_records/memory_copy"):
        if records := decoder.records(piece, structures.Copy):
            frame = columns(records, {**_TRACED, **_OPERATION, **agents, "bytes": "bytes"})
            yield rows.copy_rows(_named(frame, names()).rename({"function": "direction"}))


def allocations(decoder: Decoder) -> Iterator[Item]:
    numbers = {**_TRACED, **_OPERATION, "agent_id": "agent_id.handle", "bytes": "allocation_size"}
    for member in ("memory_allocation", "scratch_memory"):
        for piece in decoder.pieces(f"buffer_records/{member}"):
            if records := decoder.records(piece, structures.Allocation):
                frame = _named(columns(records, numbers, address="address"), _operations(decoder))
                yield rows.allocation_rows(
                    frame.with_columns(
                        rows.address(pl.col("address")), kind="domain", operation="function"
                    )
                )


def calls(decoder: Decoder) -> Iterator[Item]:
    names, messages = cache(partial(_operations, decoder)), cache(partial(_messages, decoder))
    paths = {**_TRACED, **_OPERATION, "parent_id": "correlation_id.ancestor"}
    for member, piece in decoder.members():
        group, _, name = member.partition("/")
        if group != "buffer_records" or not name.endswith(("_api", "ompt")):
            continue
        if records := decoder.records(piece, structures.Call):
            frame = _named(columns(records, paths), names()).with_columns(_arguments(records))
            said = messages() if name == "marker_api" else messages().clear()
            frame = frame.join(said, "correlation_id", "left", maintain_order="left")
            yield from rows.call_rows(frame)


def _messages(decoder: Decoder) -> pl.DataFrame:
    return decoder.frame(
        "strings/marker_api", structures.Message, {"correlation_id": "key"}, message="value"
    ).unique("correlation_id", keep="first")


def _operations(decoder: Decoder) -> pl.DataFrame:
    """Records give their domain and function as positions in the file's own lists."""
    kinds = decoder.all("strings/buffer_records", structures.Kind)
    listed = [
        (number, kind.kind, operation, function)
        for number, kind in enumerate(kinds)
        for operation, function in [(None, None), *enumerate(kind.operations)]
    ]
    schema = {"kind": pl.Int64, "domain": pl.String, "operation": pl.Int64, "function": pl.String}
    return pl.DataFrame(listed, schema, orient="row")


def _named(frame: pl.DataFrame, names: pl.DataFrame) -> pl.DataFrame:
    domains = names.filter(pl.col("operation").is_null()).select("kind", "domain")
    frame = frame.join(domains, "kind", "left", maintain_order="left")
    return frame.join(names.drop("domain"), ["kind", "operation"], "left", maintain_order="left")


def _arguments(calls: list[structures.Call]) -> list[pl.Series]:
    lists = list(map(attrgetter("args"), calls))
    if not any(lists) and not any(map(attrgetter("retval"), calls)):
        return []
    counts = pl.Series([len(listed or ()) for listed in lists], dtype=pl.Int64)
    flat = list(chain.from_iterable(filter(None, lists)))
    grouped = (
        pl.DataFrame(
            {
                "call": pl.int_range(len(calls), eager=True)
                .repeat_by(counts)
                .explode()
                .drop_nulls(),
                "argument_names": pl.Series(list(map(attrgetter("name"), flat)), dtype=pl.String),
                "arguments": pl.Series(
                    list(map(str, map(attrgetter("value"), flat))), dtype=pl.String
                ),
            }
        )
        .group_by("call")
        .all()
    )
    every = pl.int_range(len(calls), eager=True).to_frame("call")
    returned = pl.Series("return_value", list(map(_returned, calls)), pl.String)
    return [*every.join(grouped, "call", "left", maintain_order="left").drop("call"), returned]


def _returned(call: structures.Call) -> str | None:
    """The SDK writes a union of return types by its first member."""
    value = next(iter(call.retval.values()), None) if isinstance(call.retval, dict) else call.retval
    return None if value is None else str(value)
