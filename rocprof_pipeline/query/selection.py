"""The captures of a profile with its filters, and their tables as lazy frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import polars as pl

from rocprof_pipeline.assembly.capture import Capture, diagnostics_frame
from rocprof_pipeline.kernels.threads import refuse_fork
from rocprof_pipeline.query.lazy import Request, about, columns_of, conjuncts, lazy_frame
from rocprof_pipeline.query.samples import sample_frames
from rocprof_pipeline.query.scope import DISPATCH_SCHEMA, Options, Scope
from rocprof_pipeline.tables.declarations import TABLES
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, nearest
from rocprof_pipeline.tables.frames import frame_schema

if TYPE_CHECKING:
    from rocprof_pipeline.query.evaluation import Evaluation, Formula

By = str | Sequence[str]

_AUDITED = ("stored_value_differs", "over_100_percent", "negative_amount")


@dataclass(frozen=True, eq=False)
class Selection:
    """`everything` is all that was scanned: an input that it has somewhere is no error."""

    captures: Sequence[Capture]
    options: Options
    filters: tuple[pl.Expr, ...] = ()
    everything: Sequence[Capture] = ()
    _scopes: dict[Capture, Scope | None] = field(default_factory=dict, init=False)
    _computable: set["Formula"] = field(default_factory=set, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Selection, (self.captures, self.options, self.filters, self.everything)

    @property
    def schema(self) -> pl.Schema:
        return self.options.schema

    @property
    def pruning(self) -> tuple[str, ...]:
        """The columns by which a condition can rule out a capture unread."""
        return (*self.options.capture_columns, "architecture")

    def keys(self, by: By, *, allow_none: bool = False) -> list[str]:
        """`by` as a list of columns of `schema`."""
        return keys_of(by, allow_none=allow_none, schema=self.schema)

    def unfiltered(self) -> "Selection":
        return replace(self, filters=())

    def filtered(self, predicates: Iterable[pl.Expr]) -> "Selection":
        refuse_fork()
        conditions: list[pl.Expr] = []
        for predicate in predicates:
            if not isinstance(predicate, pl.Expr):
                raise ProfilerError(f"A filter is a polars expression, unlike {predicate!r}.")
            require_columns(columns_of([predicate]), self.schema)
            try:
                pl.DataFrame(schema=self.schema).filter(predicate)
            except pl.exceptions.PolarsError as error:
                cause = str(error).partition("\n")[0]
                raise ProfilerError(f"Cannot filter by {predicate}: {cause}") from None
            conditions += conjuncts(predicate)
        return replace(self, filters=(*self.filters, *conditions))

    def parts(self) -> Iterator["Selection"]:
        """One selection for each capture that the filters leave."""
        for scope in self.scopes():
            part = replace(
                self, captures=[scope.capture], everything=self.everything or self.captures
            )
            part._scopes[scope.capture] = scope
            yield part

    def scopes(self, conditions: Sequence[pl.Expr] = ()) -> Iterator[Scope]:
        refuse_fork()
        for capture in self._by_id([*self.filters, *conditions]):
            if capture not in self._scopes:
                self._scopes[capture] = Scope(capture, self.options).narrowed(self.filters)
            scope = self._scopes[capture]
            if scope and scope.narrowed(conditions):
                capture.verify()
                if self.options.journal.strict:
                    self.options.journal.announce(self._read_diagnostics(capture, audit=True))
                yield scope

    @property
    def scope(self) -> Scope:
        """Of a selection of one capture, such as `parts` gives."""
        return next(self.scopes())

    def _by_id(self, conditions: Sequence[pl.Expr]) -> Sequence[Capture]:
        """Judges all IDs at once, which keeps a query of one capture quick in a large lake."""
        if not (on_id := about(conditions, ["capture_id"])):
            return self.captures
        ids = pl.Series("capture_id", [each.read_id() for each in self.captures], pl.String)
        rows = ids.to_frame().with_row_index().filter(on_id)["index"]
        return [self.captures[row] for row in rows]

    def table(self, table: str, *added: str) -> pl.LazyFrame:
        """`added` are further columns of `schema`, for `dispatches`."""

        def produce(request: Request) -> Iterator[pl.DataFrame]:
            journal = self.options.journal
            for scope in self.scopes(about(request.conditions, self.pruning)):
                for frame in _frames(scope, table, request):
                    if request.limit is not None:  # The query may end with this frame.
                        journal.announce(scope.capture.diagnostics())
                    yield frame
                journal.announce(scope.capture.diagnostics())

        return lazy_frame({**frame_schema(table), **{n: self.schema[n] for n in added}}, produce)

    def diagnostics(self, audit: bool = True) -> pl.LazyFrame:
        """Without `audit`, stored metrics are not recomputed, and so numba is not loaded."""
        schema, journal = frame_schema("diagnostics"), self.options.journal

        def produce(request: Request) -> Iterator[pl.DataFrame]:
            yield diagnostics_frame(journal.kept(None), schema.names())
            for scope in self.scopes(about(request.conditions, self.pruning)):
                own = self._read_diagnostics(scope.capture, audit)
                both = {each.subject: each for each in (*journal.kept(scope.capture), *own)}
                if both:
                    frame = diagnostics_frame(both.values(), schema.names()[1:])
                    yield scope.labelled(frame, request.columns)

        return lazy_frame(schema, produce)

    def _read_diagnostics(self, capture: Capture, audit: bool) -> list[Diagnostic]:
        journal, found = self.options.journal, capture.read_diagnostics()
        if audit and capture not in journal.audited:
            journal.keep(capture, _audit(Scope(capture, self.options)))
            journal.audited.add(capture)
        return [*found, *(each for each in journal.kept(capture) if each.code in _AUDITED)]

    def report(self, diagnostic: Diagnostic) -> None:
        owner = self.captures[0] if len(self.captures) == 1 else None
        self.options.journal.report(owner, [diagnostic])

    def confirm(self, evaluation: "Evaluation") -> None:
        """After a capture is evaluated: refuse what cannot be had, and report the rest."""
        self._computable.update(evaluation.computed)
        self.require(evaluation.formulas)
        evaluation.report()

    def require(self, formulas: Iterable["Formula"]) -> None:
        from rocprof_pipeline.query.evaluation import require

        for formula in formulas:
            if formula not in self._computable:
                chosen = [scope.capture for scope in self._scopes.values() if scope]
                captures = dict.fromkeys([*chosen, *self.captures, *self.everything])
                require(formula, [Scope(capture, self.options) for capture in captures])
                self._computable.add(formula)


def require_columns(names: Iterable[str], schema: pl.Schema) -> None:
    for name in names:
        if not isinstance(name, str):
            raise ProfilerError(f"A column is given by its name, as text, unlike {name!s:.80}.")
        if name not in schema:
            advice = nearest(name, schema)
            raise ProfilerError(f"Dispatches have no column {name}.{advice}")


def keys_of(
    by: By,
    table: str | None = None,
    *,
    allow_none: bool = False,
    schema: pl.Schema = DISPATCH_SCHEMA,
) -> list[str]:
    """`by` as a list of columns of `table`, or of what dispatches can be grouped by."""
    keys: list[Any] = list(by) if isinstance(by, Iterable) and not isinstance(by, str) else [by]
    if not allow_none and (by is None or not keys):
        raise ProfilerError("by= needs at least one column.")
    if table is None:
        require_columns(keys, schema)
    for key in keys if table else ():
        if key not in (known := frame_schema(str(table)).names()):
            raise ProfilerError(f"{table} has no column {key}.{nearest(str(key), known)}")
    return list(dict.fromkeys(keys))


def _frames(scope: Scope, table: str, request: Request) -> Iterable[pl.DataFrame]:
    if table == "samples":
        return sample_frames(scope, request)
    if (
        TABLES[table].owner == "process"
        and TABLES[table].recorded_by
        and "timed" in request.columns
    ):
        return _traced_frames(scope, table, request.columns)
    return scope.read_batches(table, request.columns)


def _traced_frames(scope: Scope, table: str, columns: Sequence[str]) -> Iterable[pl.DataFrame]:
    """Records that the timing pass lacks are `timed` in the first pass that has them."""
    if scope.capture.read("processes", ["timed"])["timed"].all():
        return scope.read_batches(table, columns)
    keys = [*TABLES[table].traced_by, "pass_id"]
    seen = [frame.unique() for frame in scope.capture.read_batches(table, [*keys, "timed"])]
    if not seen:
        return ()
    in_order = pl.concat(seen).sort(~pl.col("timed"), "pass_id")
    chosen = in_order.unique(keys[:-1], keep="first") if len(keys) > 1 else in_order.head(1)
    return (
        frame.drop("timed")
        .join(
            chosen.select(*keys, timed=True), keys, "left", nulls_equal=True, maintain_order="left"
        )
        .with_columns(pl.col("timed").fill_null(False))
        for frame in scope.read_batches(table, list(dict.fromkeys([*columns, *keys])))
    )


def _audit(scope: Scope) -> list[Diagnostic]:
    """What is wrong with the metrics that the profiler stored."""
    stored = {
        span.counter
        for each in scope.capture.read_layouts()
        for span in each.layout.spans
        if scope.read_catalog(each.agent_id, choosing=False).text_of(span.counter)
    }
    if not stored:
        return []
    from rocprof_pipeline.metrics.syntax import Expression
    from rocprof_pipeline.query.evaluation import Evaluation, Formula

    formulas = tuple(Formula(name, name, Expression("name", name)) for name in sorted(stored))
    evaluation = Evaluation(scope, formulas, [])
    for _ in evaluation.totals():
        pass
    return [found for found in evaluation.diagnostics() if found.code in _AUDITED]
