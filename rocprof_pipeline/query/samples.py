"""Matrices of samples as long frames, with a row a value."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import polars as pl
from numpy.typing import NDArray

from rocprof_pipeline.assembly.keys import among
from rocprof_pipeline.counters.layouts import Span
from rocprof_pipeline.metrics.tree import samples
from rocprof_pipeline.query.lazy import Request, about, columns_of
from rocprof_pipeline.query.scope import Scope
from rocprof_pipeline.tables.declarations import DIMENSIONS

VALUE_SCHEMA: dict[str, pl.DataType] = {
    **dict.fromkeys(DIMENSIONS, pl.Int64()),
    "value": pl.Float64(),
}
_FRAME_ROWS = 1 << 18

# A counter or a metric, and its indexes along each of its dimensions.
Part = tuple[str, tuple[tuple[str, Sequence[int]], ...]]


def sample_frames(scope: Scope, request: Request) -> Iterator[pl.DataFrame]:
    keys = ("capture_id", "dispatch_key", "dispatch_id")
    conditions = about(request.conditions, keys)
    wanted = [name for name in keys if name in (*request.columns, *columns_of(conditions))]
    dispatches = scope.read_dispatches(list(dict.fromkeys(["dispatch_key", *wanted])))
    dispatches = dispatches.filter(conditions) if conditions else dispatches
    chosen = dispatches["dispatch_key"].to_numpy()
    counters = None
    if about(request.conditions, ["counter"]):
        collected = {
            span.counter for each in scope.capture.read_layouts() for span in each.layout.spans
        }
        counters = frozenset(names_passing("counter", list(collected), request.conditions))
    for block in scope.capture.read_blocks(
        chosen if conditions or scope.filters else None, counters
    ):
        block, rows = among(block if counters is None else block.only(counters), chosen)
        parts = [_part(span) for span in block.layout.spans]
        if parts and len(rows):
            yield from long_frames(
                dispatches[rows], "counter", parts, block.values, request.columns
            )


def names_passing(column: str, names: list[str], conditions: Sequence[pl.Expr]) -> list[str]:
    frame = pl.DataFrame({column: names}, {column: pl.String})
    return frame.filter(True, *about(conditions, [column]))[column].to_list()


def long_frames(
    rows: pl.DataFrame,
    label: str,
    parts: Sequence[Part],
    values: NDArray[np.float64],
    columns: Sequence[str],
    keep_nulls: bool = False,
) -> Iterator[pl.DataFrame]:
    """`values` has a row for each of `rows` and a column for each instance of `parts`."""
    width = values.shape[1]
    step = max(1, _FRAME_ROWS // width)
    times = min(step, 1 << rows.height.bit_length())
    tiled = _labels(label, tuple(parts), frozenset(columns), times)
    for start in range(0, rows.height, step):
        value = pl.Series("value", values[start : start + step].ravel(), nan_to_null=True)
        found = [_repeated(s[start : start + step], width) for s in rows if s.name in columns]
        frame = pl.DataFrame([*found, *(series[: len(value)] for series in tiled), value])
        yield frame if keep_nulls or not value.has_nulls() else frame.drop_nulls("value")


@lru_cache(maxsize=2)
def _labels(
    label: str, parts: tuple[Part, ...], columns: frozenset[str], times: int
) -> list[pl.Series]:
    """Frames of one layout have the same names and positions, and so share them."""
    return [_tiled(series, times) for series in _slots(label, parts) if series.name in columns]


def _tiled(series: pl.Series, times: int) -> pl.Series:
    """By doubling, which copies whole buffers and is several times as fast as a gather."""
    length = len(series) * times
    while len(series) < length:
        series = pl.concat([series, series[: length - len(series)]], rechunk=True)
    return series


def _repeated(series: pl.Series, times: int) -> pl.Series:
    if series.dtype.is_integer() and not series.has_nulls():  # Four times as fast as a gather.
        return pl.Series(series.name, series.to_numpy().repeat(times))
    return series.gather(np.arange(len(series), dtype=np.uint32).repeat(times))


def _slots(label: str, parts: Sequence[Part]) -> pl.DataFrame:
    sizes = [math.prod(len(at) for _, at in axes) for _, axes in parts]
    grid = np.full((len(DIMENSIONS), sum(sizes)), -1)
    for (_, axes), end, size in zip(parts, np.cumsum(sizes), sizes, strict=True):
        meshed = np.meshgrid(*(at for _, at in axes), indexing="ij")
        for (name, _), indexes in zip(axes, meshed, strict=True):
            if name in DIMENSIONS:
                grid[DIMENSIONS.index(name), end - size : end] = indexes.ravel()
    names = pl.Series(label, [name for name, _ in parts])
    places = pl.DataFrame(dict(zip(DIMENSIONS, grid, strict=True)))
    return pl.DataFrame(
        [names.gather(np.repeat(range(len(parts)), sizes)), *(c.replace(-1, None) for c in places)]
    )


def _part(span: Span) -> Part:
    return span.counter, tuple((name, range(extent)) for name, extent in samples(span).dimensions)
