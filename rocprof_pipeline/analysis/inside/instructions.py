"""Traced and sampled instructions as one frame, with their classes, lines, loops and blame."""

from collections.abc import Callable, Collection, Iterator, Sequence

import polars as pl

from rocprof_pipeline.analysis.inside.loops import innermost_loops
from rocprof_pipeline.query.lazy import Request, about, lazy_frame
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.frames import conform
from rocprof_pipeline.tables.opcodes import CLASSES, WAIT

SUMS = ("hits", "latency", "stall", "idle")
PLACE = ("code_object", "address", "instruction", "source", "function")
SCHEMA = pl.Schema(
    {
        "kernel_name": pl.String(),
        **dict.fromkeys(("code_object", "address"), pl.Int64()),
        **dict.fromkeys(("instruction", "source"), pl.String()),
        **dict.fromkeys(SUMS, pl.Int64()),
        "waits_for": pl.List(pl.Int64),
        "blamed": pl.Float64(),
        **dict.fromkeys(("samples", "issued_samples", "stalled_samples"), pl.Int64()),
        **dict.fromkeys(("instruction_class", "loop", "inner_source", "user_source"), pl.String()),
        "function": pl.String(),
        **dict.fromkeys(("dispatch_id", "dispatch_key"), pl.Int64()),
        "capture_id": pl.String(),
    }
)
# Code that came with the toolchain or a package, and is not the user's to change.
_LIBRARY = r"^/(?:opt/rocm|usr/(?:local/)?(?:include|lib))|/include/(?:hip|c\+\+)/|/lib/clang/"
_LIBRARY += r"|/(?:site-|dist-|python_)packages/|/triton/language/"
_ADDRESS = ["dispatch_key", "code_object", "address"]
_NOTHING = (
    "The capture has no thread trace and no PC samples. Profile again with --att or "
    "--pc-sampling-beta-enabled."
)


def total(name: str) -> pl.Expr:
    """Null where the source gives none."""
    return pl.when(pl.col(name).count() > 0).then(pl.sum(name))


def of_each_capture(
    selection: Selection,
    name: str,
    schema: pl.Schema,
    analyse: Callable[[Selection, Request], pl.DataFrame],
) -> pl.LazyFrame:
    def produce(request: Request) -> Iterator[pl.DataFrame]:
        parts, found = list(selection.parts()), False
        for part in parts:
            frame = analyse(part, request)
            found |= bool(frame.height)
            own = [column for column in request.columns if column != "capture_id"]
            yield part.scope.labelled(
                conform(frame, schema, own or schema.names()[:1]), request.columns
            )
        if not (found or any(is_recorded(part.unfiltered()) for part in parts)):
            selection.report(Diagnostic("not_recorded", name, _NOTHING))

    return lazy_frame(schema, produce)


def has_rows(capture: Selection, table: str) -> bool:
    return bool(capture.table(table).select("dispatch_id").head(1).collect().height)


def is_recorded(capture: Selection) -> bool:
    return has_rows(capture, "thread_traces") or has_rows(capture, "pc_counts")


def instructions(selection: Selection) -> pl.LazyFrame:
    return of_each_capture(selection, "instructions", SCHEMA, _instructions)


def _instructions(capture: Selection, request: Request) -> pl.DataFrame:
    # So that the wave files of other dispatches stay shut.
    if chosen := about(request.conditions, ["dispatch_id"]):
        capture = capture.filtered(chosen)
    keys = ["dispatch_key", "dispatch_id", "kernel_name"]
    blame = not {"waits_for", "blamed"}.isdisjoint(request.columns)
    parts = [traced(capture, blame=blame), sampled(capture, keys)]
    rows = pl.concat(parts, how="diagonal")
    if all(part.height for part in parts):
        text = pl.when(pl.col("address").is_null()).then(pl.struct("instruction", "source"))
        rows = rows.group_by(*_ADDRESS, text.alias("text"), maintain_order=True).first(
            ignore_nulls=True
        )
    return described(rows, ["dispatch_key"], request.columns)


def _kernel_names(capture: Selection) -> pl.LazyFrame:
    return capture.table("dispatches").select("dispatch_key", "kernel_name")


def traced(capture: Selection, *, blame: bool) -> pl.DataFrame:
    """Only with `blame` are the waves' files read."""
    rows = capture.table("traced_instructions").drop("capture_id").collect()
    if rows.is_empty():
        return rows.with_columns(kernel_name=pl.lit(None, pl.String))
    # A trace can span several kernels, and then their own names tell them apart.
    ends = pl.col("instruction").str.starts_with("s_endpgm")
    several = pl.col("function").filter(ends).n_unique().over("dispatch_key") > 1
    own = pl.when(several & ends.any().over("dispatch_key", "function")).then("function")
    names = _kernel_names(capture).collect()
    rows = rows.join(names, "dispatch_key", "left", maintain_order="left")
    rows = rows.with_columns(kernel_name=pl.coalesce(own, "kernel_name", "function"))
    return _with_blame(capture, rows) if blame else rows


def _with_blame(capture: Selection, rows: pl.DataFrame) -> pl.DataFrame:
    """A wait's whole latency is shared out as the cycles of its listed executions are."""
    waits = capture.table("waits").select(*_ADDRESS, "waited_for", "cycles").collect()
    read = capture.table("waves").filter(pl.col("stores").is_not_null()).select("dispatch_key")
    known = pl.col("dispatch_key").is_in(read.collect().to_series().implode())
    share = (pl.col("cycles") / pl.sum("cycles").over(_ADDRESS)).fill_nan(0)
    laid = waits.join(rows.select(*_ADDRESS, "latency"), _ADDRESS).with_columns(
        blamed=share * pl.col("latency")
    )
    on_loads = laid.group_by(*_ADDRESS[:2], address="waited_for").agg(pl.sum("blamed"))
    of_waits = laid.group_by(_ADDRESS).agg(
        waits_for=pl.col("waited_for").sort(), passed_on=pl.sum("blamed")
    )
    for found in (on_loads, of_waits):
        rows = rows.join(found, _ADDRESS, "left", maintain_order="left")
    is_wait = pl.col("instruction").str.contains(WAIT)
    return rows.with_columns(
        pl.when(known & is_wait).then(pl.col("waits_for").fill_null([])),
        pl.when(known).then(pl.col("blamed", "passed_on").fill_null(0)),
    )


def sampled(capture: Selection, keys: Sequence[str]) -> pl.DataFrame:
    """The samples of each place, for each value of `keys`."""
    issued, samples = pl.col("issued"), pl.col("samples")
    counts = capture.table("pc_counts").drop("capture_id")
    if not has_rows(capture, "pc_counts"):
        counts = counts.clear().with_columns(kernel_name=pl.lit(None, pl.String))
    else:
        counts = counts.join(_kernel_names(capture).collect().lazy(), "dispatch_key", "left")
    return (
        counts.with_columns(
            kernel_name=pl.coalesce("kernel_name", "function"),
            issued_samples=samples * issued,
            stalled_samples=samples * ~issued,
        )
        .group_by(*keys, *PLACE)
        .agg(map(total, ("samples", "issued_samples", "stalled_samples")))
        .sort(*keys, *PLACE, nulls_last=True)
        .collect(engine="streaming")
    )


def described(rows: pl.DataFrame, keys: Sequence[str], columns: Collection[str]) -> pl.DataFrame:
    """With those of class, lines and loop that are among `columns`. `keys` tell a listing."""
    if "instruction_class" in columns:
        text = pl.col("instruction")
        fits = (
            pl.when(text.str.contains(sign)).then(pl.lit(name)) for name, sign in CLASSES.items()
        )
        rows = rows.with_columns(instruction_class=pl.coalesce(fits))
    if "inner_source" in columns or "user_source" in columns:
        rows = rows.join(_lines(rows["source"]), "source", "left", maintain_order="left")
    if "loop" in columns:
        listing = [*keys, "code_object", "function"]
        placed = rows.select(*listing, "address", "instruction").drop_nulls(
            ["code_object", "address"]
        )
        ordered = placed.unique([*listing, "address"], keep="first").sort("address")
        loops = [
            own.with_columns(
                pl.Series(
                    "loop",
                    innermost_loops(own["address"].to_list(), own["instruction"].to_list()),
                    pl.String,
                )
            ).drop("instruction")
            for own in ordered.partition_by(listing) or [ordered]
        ]
        rows = rows.join(
            pl.concat(loops), [*listing, "address"], "left", nulls_equal=True, maintain_order="left"
        )
    return rows


def short_places(places: pl.Series) -> pl.Series:
    """Source places without their folders, but for files that would then look alike."""
    paths = places.str.split(" -> ").explode().drop_nulls().str.replace(r":[^:/]*$", "").unique()
    names = paths.str.replace(r"^.*/", "")
    plain = names.is_unique() & (paths != names)
    short = dict(zip(paths.filter(plain) + ":", names.filter(plain) + ":", strict=True))
    return places.str.replace_many(short, leftmost=True) if short else places


def _lines(sources: pl.Series) -> pl.DataFrame:
    """The innermost place that has a line, and the innermost such place in the user's own files."""
    chain, place = pl.col("source").str.split(" -> "), pl.element()
    lined = chain.list.filter(~place.str.contains(r":[?0]$"))
    own = lined.list.filter(~place.str.contains(_LIBRARY))
    return (
        sources.unique()
        .drop_nulls()
        .to_frame()
        .with_columns(
            inner_source=pl.coalesce(lined.list.first(), chain.list.first()),
            user_source=pl.coalesce(own.list.first(), lined.list.last(), chain.list.last()),
        )
    )
