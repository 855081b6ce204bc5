"""The captures of a profile with its filters, and their tables as lazy frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import polars as pl

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.assembly.counters import counters_table
from rocprof_pipeline.kernels.threads import refuse_fork
from rocprof_pipeline.query.lazy import Request, about, columns_of, conjuncts, lazy_frame
from rocprof_pipeline.query.samples import sample_frames
from rocprof_pipeline.query.scope import CAPTURE_COLUMNS, DISPATCH_SCHEMA, Options, Scope
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, nearest
from rocprof_pipeline.tables.frames import frame_schema

if TYPE_CHECKING:
    from rocprof_pipeline.query.evaluation import Evaluation
    from rocprof_pipeline.query.formulas import Formula

_PRUNING = (*CAPTURE_COLUMNS, "architecture")
# What is traced apart, so that each sort of record can come from a pass of its own.
_TRACED_BY = {"api_calls": "domain", "ranges": "kind", "memory_copies": None}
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

    def filtered(self, predicates: Iterable[pl.Expr]) -> "Selection":
        refuse_fork()
        conditions: list[pl.Expr] = []
        for predicate in predicates:
            if not isinstance(predicate, pl.Expr):
                raise ProfilerError(f"A filter is a polars expression, unlike {predicate!r}.")
            require_columns(columns_of([predicate]))
            try:
                pl.DataFrame(schema=DISPATCH_SCHEMA).filter(predicate)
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
                    self.options.journal.announce(self._of_source(capture, audit=True))
                yield scope

    def _by_id(self, conditions: Sequence[pl.Expr]) -> Sequence[Capture]:
        """Judges all IDs at once, which keeps a query of one capture quick in a large lake."""
        if not (on_id := about(conditions, ["capture_id"])):
            return self.captures
        ids = pl.Series("capture_id", [each.capture_id() for each in self.captures], pl.String)
        rows = ids.to_frame().with_row_index().filter(on_id)["index"]
        return [self.captures[row] for row in rows]

    def table(self, table: str, *added: str) -> pl.LazyFrame:
        """`added` are further columns of DISPATCH_SCHEMA, for `dispatches`."""

        def produce(request: Request) -> Iterator[pl.DataFrame]:
            journal = self.options.journal
            for scope in self.scopes(about(request.conditions, _PRUNING)):
                for frame in _frames(scope, table, request):
                    if request.limit is not None:  # The query may end with this frame.
                        journal.announce(scope.capture.diagnostics())
                    yield frame
                journal.announce(scope.capture.diagnostics())

        return lazy_frame(
            {**frame_schema(table), **{n: DISPATCH_SCHEMA[n] for n in added}}, produce
        )

    def diagnostics(self, audit: bool = True) -> pl.LazyFrame:
        """Without `audit`, stored metrics are not recomputed, and so numba is not loaded."""
        schema = frame_schema("diagnostics")

        def frame_of(found: Iterable[Diagnostic]) -> pl.DataFrame:
            rows = [(None, d.code, d.severity, d.source, d.count, d.message) for d in found]
            return pl.DataFrame(rows, schema, orient="row")

        def produce(request: Request) -> Iterator[pl.DataFrame]:
            yield frame_of(self.options.journal.noted(None))
            for scope in self.scopes(about(request.conditions, _PRUNING)):
                noted = self.options.journal.noted(scope.capture)
                both = [*noted, *self._of_source(scope.capture, audit)]
                if found := {each.subject: each for each in both}.values():
                    yield scope.labelled(frame_of(found).drop("capture_id"), request.columns)

        return lazy_frame(schema, produce)

    def _of_source(self, capture: Capture, audit: bool) -> list[Diagnostic]:
        found = capture.diagnostics(complete=True)
        if audit and capture not in self.options.audits:
            self.options.audits[capture] = _audit(Scope(capture, self.options))
        return [*found, *self.options.audits.get(capture, ())]

    def confirm(self, evaluation: "Evaluation") -> None:
        """After a capture is evaluated: refuse what cannot be had, and report the doubts."""
        self._computable.update(evaluation.computed)
        self.require(evaluation.formulas)
        evaluation.report()

    def require(self, formulas: Iterable["Formula"]) -> None:
        from rocprof_pipeline.query.formulas import require

        for formula in formulas:
            if formula not in self._computable:
                chosen = [scope.capture for scope in self._scopes.values() if scope]
                captures = dict.fromkeys([*chosen, *self.captures, *self.everything])
                require(formula, [Scope(capture, self.options) for capture in captures])
                self._computable.add(formula)


def require_columns(names: Iterable[str]) -> None:
    for name in names:
        if not isinstance(name, str):
            raise ProfilerError(f"A column is given by its name, as text, unlike {name!s:.80}.")
        if name not in DISPATCH_SCHEMA:
            advice = nearest(name, DISPATCH_SCHEMA)
            raise ProfilerError(f"Dispatches have no column {name}.{advice}")


def _frames(scope: Scope, table: str, request: Request) -> Iterable[pl.DataFrame]:
    if table == "samples":
        return sample_frames(scope, request)
    if table == "counters":
        return [scope.labelled(counters_table(scope.capture), request.columns)]
    if table in _TRACED_BY and "timed" in request.columns:
        return _traced_frames(scope, table, request.columns)
    return scope.batches(table, request.columns)


def _traced_frames(scope: Scope, table: str, columns: Sequence[str]) -> Iterable[pl.DataFrame]:
    """Records that the timing pass lacks are `timed` in the first pass that has them."""
    if scope.capture.table("processes", ["timed"])["timed"].all():
        return scope.batches(table, columns)
    keys = list(filter(None, [_TRACED_BY[table], "pass_id"]))
    seen = [frame.unique() for frame in scope.capture.batches(table, [*keys, "timed"])]
    if not seen:
        return ()
    in_order = pl.concat(seen).sort(~pl.col("timed"), "pass_id")
    chosen = in_order.unique(keys[0], keep="first") if len(keys) > 1 else in_order.head(1)
    return (
        frame.drop("timed")
        .join(
            chosen.select(*keys, timed=True), keys, "left", nulls_equal=True, maintain_order="left"
        )
        .with_columns(pl.col("timed").fill_null(False))
        for frame in scope.batches(table, list(dict.fromkeys([*columns, *keys])))
    )


def _audit(scope: Scope) -> list[Diagnostic]:
    """What is wrong with the metrics that the profiler stored."""
    stored = {
        span.counter
        for each in scope.capture.layouts()
        for span in each.layout.spans
        if scope.catalog(each.agent_id).text_of(span.counter)
    }
    if not stored:
        return []
    from rocprof_pipeline.metrics.syntax import Expression
    from rocprof_pipeline.query.evaluation import Evaluation
    from rocprof_pipeline.query.formulas import Formula

    formulas = tuple(Formula(name, name, Expression("name", name)) for name in sorted(stored))
    evaluation = Evaluation(scope, formulas, [])
    for _ in evaluation.totals():
        pass
    return [found for found in evaluation.diagnostics() if found.code in _AUDITED]
