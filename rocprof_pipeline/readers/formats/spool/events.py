"""From a window of frames to rows and diagnostics."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from rocprof_pipeline.readers.formats.spool.frames import WORDS, Kind, Window, Words
from rocprof_pipeline.readers.records import Item, Rows
from rocprof_pipeline.readers.sdk.rows import MARK, call_rows, copy_rows, dispatch_rows, kernel_rows
from rocprof_pipeline.tables import hsa
from rocprof_pipeline.tables.diagnostics import Diagnostic, codes

_DIRECTIONS = {1: "HOST_TO_HOST", 2: "HOST_TO_DEVICE", 3: "DEVICE_TO_HOST", 4: "DEVICE_TO_DEVICE"}
_DISPATCH = WORDS[Kind.DISPATCH]
_ID, _COUNTED = map(_DISPATCH.index, ("dispatch_id", "counted"))
_FIELDS = pl.col("fields").list
_HIP_WITHOUT_STATUS = (
    "^hip(ApiName|CreateChannelDesc|GetCmdName|GetErrorName|GetErrorString|GetStreamDeviceId"
    "|KernelNameRef)"
)
_TEXT_FACTS = {"host", "job_id", "run", "command", "type", "name", "product_name", "hive_id"}


def _field(index: int) -> pl.Expr:
    return _FIELDS.get(index, null_on_oob=True)


def facts(window: Window, kind: Kind) -> list[dict[str, Any]]:
    """What each PROCESS or AGENT frame states."""
    return [
        {
            name: text if name in _TEXT_FACTS else int(text)
            for name, text in zip(fields[::2], fields[1::2], strict=False)
            if name in _TEXT_FACTS or (text.isdecimal() and len(text) < 20 and int(text) < 1 << 63)
        }
        for fields in window.texts(kind)["fields"].to_list()
    ]


def kernels(window: Window) -> Rows:
    named = window.texts(Kind.KERNEL).with_columns(
        kernel_name=_field(0),
        mangled_name=_field(1),
        code_object=_field(2).cast(pl.Int64, strict=False),
    )
    return kernel_rows(named)


class Dispatches:
    """Gives a counted dispatch with its samples, which may be windows behind its completion."""

    def __init__(self) -> None:
        self._waiting = np.empty((0, len(_DISPATCH)), np.int64)

    def whole_in(self, window: Window) -> Rows:
        sampled = window.heads(Kind.SAMPLES)[:, : len(_DISPATCH)]
        completed = np.concatenate([self._waiting, window.heads(Kind.DISPATCH)])
        unsampled = completed[~np.isin(completed[:, _ID], sampled[:, _ID])]
        waits = unsampled[:, _COUNTED] != 0
        self._waiting = unsampled[waits]
        return _dispatches(np.concatenate([unsampled[~waits], sampled]))

    def rest(self) -> Rows:
        """Those whose samples never came."""
        return _dispatches(self._waiting)


def _dispatches(heads: Words) -> Rows:
    """A time of 0 is one that the SDK could not get. An interval has no kernel to describe."""
    columns = dict(zip(_DISPATCH, heads.T.copy(), strict=True))
    is_interval = columns.pop("device_sample") != 0
    absent = dict.fromkeys(columns.keys() - {"dispatch_id", "agent_id"}, is_interval)
    absent |= {name: columns[name] <= 0 for name in ("start_ns", "end_ns")}
    frame = pl.DataFrame({**columns, "device_sample": is_interval})
    nulled = [
        frame[name].set(pl.Series(where), None) for name, where in absent.items() if where.any()
    ]
    return dispatch_rows(frame.with_columns(nulled) if nulled else frame)


def traces(window: Window) -> Iterator[Item]:
    """Calls, copies and ranges, and then the diagnostics of the window."""
    if window.has(Kind.CALL):
        yield from call_rows(_calls(window))
    if window.has(Kind.COPY):
        direction = pl.col("operation").replace_strict(_DIRECTIONS, default=None)
        yield copy_rows(window.frames(Kind.COPY).with_columns(direction=direction))
    if window.has(Kind.RANGE):
        function = pl.when(pl.col("is_mark") != 0).then(pl.lit(MARK)).otherwise(pl.lit("range"))
        named = {"domain": pl.lit("MARKER_CORE_API"), "function": function, "message": _field(0)}
        yield from call_rows(window.texts(Kind.RANGE).with_columns(**named))
    if window.has(Kind.DIAGNOSTIC):
        yield from _diagnostics(window)
    yield from window.diagnostics


def _diagnostics(window: Window) -> Iterator[Diagnostic]:
    """What the tool library reported."""
    stated = window.texts(Kind.DIAGNOSTIC).select(
        pl.col("count").clip(1, 1 << 32), code=_field(0), message=_field(1).fill_null("")
    )
    known = stated.filter(pl.col("code").is_in(list(codes())))
    window.damaged("a diagnostic has an unknown code", stated.height - known.height)
    for count, code, message in known.iter_rows():
        yield Diagnostic(code, window.source, message, count)


def _calls(window: Window) -> pl.DataFrame:
    is_whole = _field(0).str.starts_with("HSA_") | (window.version > 1)
    arguments = pl.when(is_whole).then(_FIELDS.slice(2)).list
    named = window.texts(Kind.CALL).with_columns(
        message=pl.lit(None, pl.String),
        domain=_field(0),
        function=_field(1),
        argument_names=arguments.gather_every(2),
        arguments=arguments.gather_every(2, 1),
    )
    return named.with_columns(return_value=pl.when(is_whole).then(_return_value()))


def _return_value() -> pl.Expr:
    """The SDK's union of return values is a word wide, with stale bytes above a narrower one."""
    known, word = hsa.functions(), pl.col("returned")
    returns = pl.col("function").replace_strict(known["function"], known["returns"], default=None)
    name = pl.col("function").str
    is_hip_status = name.starts_with("hip") & ~name.contains(_HIP_WITHOUT_STATUS)
    return (
        pl.when(returns.is_in(["hsa_status_t", "uint32_t"]) | is_hip_status)
        .then((word & 0xFFFFFFFF).cast(pl.String))
        .when(returns == "uint64_t")
        .then(word.reinterpret(signed=False).cast(pl.String))
        .when(returns == "hsa_signal_value_t")
        .then(word.cast(pl.String))
    )
