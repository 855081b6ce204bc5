"""Where in the model a thread was at each moment: in which operator, module and step.

A trace states operators and modules. Elsewhere they are in the messages of ROCTx ranges.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl

from rocprof_pipeline.assembly.keys import Rows
from rocprof_pipeline.assembly.ranges import NO_RANGE, Tree, or_null
from rocprof_pipeline.readers.frameworks.messages import IS_OPERATOR, operators_in
from rocprof_pipeline.readers.frameworks.steps import steps_among
from rocprof_pipeline.tables.declarations import PROCESS_COLUMNS
from rocprof_pipeline.tables.frames import conform, durations, frame_schema, mapped

Read = Callable[[str, Sequence[str]], Iterable[pl.DataFrame]]

_SPAN = ["process_key", "thread_id", "start_ns", "end_ns"]
_OPERATOR = ["operator", "input_dims", "input_types", "input_values", "sequence_number", *_SPAN]
_PROCESS = [column.name for column in PROCESS_COLUMNS]
_BACKWARD = r"^autograd::engine::evaluate_function: |Backward\d*$"
_BATCH_ROWS = 1 << 17


class Model:
    """Each call of an operator, a module or a step is a row of its tree."""

    def __init__(self, read: Read) -> None:
        def whole(table: str, columns: Sequence[str]) -> pl.DataFrame:
            empty = conform(pl.DataFrame(), frame_schema(table), columns)
            return pl.concat([empty, *read(table, columns)])

        operators = whole("operators", _OPERATOR)
        modules = whole("modules", ["module", *_SPAN])
        ranges = whole("ranges", ["name", "kind", *_SPAN]).filter(kind="range")
        names = ranges["name"].unique()
        marked = ranges.filter(
            pl.col("name").is_in(names.filter(names.str.contains(IS_OPERATOR)).implode()),
            ~pl.col("process_key").is_in(operators["process_key"].unique().implode()),
        )
        if marked.height:
            marked = operators_in(marked).filter(
                ~pl.col("operator").str.starts_with("ProfilerStep#")
            )
            operators = pl.concat([operators, conform(marked, operators.schema)])
            modules = pl.concat([modules, marked.drop_nulls("module").select(modules.columns)])
        known = {name: step.label for name, step in steps_among(names).items()}
        steps = ranges.filter(pl.col("name").is_in(list(known)))
        labels = mapped(steps["name"], known.get, pl.String())
        # A step is the whole process's: autograd works for it on other threads.
        steps = steps.with_columns(name=labels, thread_id=pl.lit(0, pl.Int64))
        self.operators = _tree(operators.rename({"operator": "name"}))
        self.modules = _tree(modules.rename({"module": "name"}))
        self.steps = _tree(steps)
        self._processes = whole("processes", _PROCESS)

    @property
    def is_empty(self) -> bool:
        return not any(tree.ranges.height for tree in (self.operators, self.modules, self.steps))

    def step_at(self, moments: pl.DataFrame) -> Rows:
        return self.steps.innermost(moments.with_columns(thread_id=pl.lit(0, pl.Int64)))

    def module_at(self, moments: pl.DataFrame, operators: Rows) -> Rows:
        """That which is open or else, within `operators` of a backward pass, the forward call's."""
        own = self.modules.innermost(moments)
        return np.where(own == NO_RANGE, np.append(self._forward_modules, NO_RANGE)[operators], own)

    def described(self, name: str, operators: Rows, modules: Rows, steps: Rows) -> pl.Series:
        """One of OPERATOR_COLUMNS for some rows of the three trees."""
        if name == "module_path":
            paths, places = self.modules.paths if self.modules.ranges.height else (None, modules)
            if paths is not None:
                return paths.gather(or_null(np.append(places, NO_RANGE)[modules])).alias(name)
        if name == "backward":
            return pl.Series(name, np.append(self._is_backward, False)[operators])
        others = {"module": (self.modules, modules), "step": (self.steps, steps)}
        tree, rows = others.get(name.removesuffix("_path"), (self.operators, operators))
        column = tree.ranges[name if name in tree.ranges.columns else "name"]
        return column.gather(or_null(rows)).alias(name)

    def of_calls(self, name: str, rows: Rows) -> pl.Series:
        """A column of `operators`, but for those of the process."""
        tree = self.operators
        match name:
            case "operator_key":
                return pl.Series(name, rows)
            case "parent_key":
                return or_null(tree.parents[rows]).alias(name)
            case "depth":
                return pl.Series(name, tree.depths[rows])
            case "duration_ns":
                return durations(tree.ranges["start_ns", "end_ns"][rows]).alias(name)
        modules = self._call_modules[rows] if name.startswith("module") else rows
        return self.described(
            name, rows, modules, self._call_steps[rows] if name == "step" else rows
        )

    def batches(self, table: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
        """Of `operators` or `modules`."""
        tree = self.operators if table == "operators" else self.modules
        for first in range(0, tree.ranges.height, _BATCH_ROWS):
            calls = tree.ranges.slice(first, _BATCH_ROWS)
            made = calls.select("process_key").join(
                self._processes, "process_key", "left", maintain_order="left"
            )
            if table == "operators":
                rows = np.arange(first, first + calls.height)
                own = [self.of_calls(name, rows) for name in columns if name not in _PROCESS]
            else:
                own = [calls["name"].alias("module"), durations(calls).alias("duration_ns")]
                own += calls.select(_SPAN[1:]).get_columns()
            yield made.hstack(own).select(columns)

    @cached_property
    def _starts(self) -> pl.DataFrame:
        return self.operators.ranges.select("process_key", "thread_id", at="start_ns")

    @cached_property
    def _call_modules(self) -> Rows:
        return self.module_at(self._starts, np.arange(self._starts.height))

    @cached_property
    def _call_steps(self) -> Rows:
        return self.step_at(self._starts)

    @cached_property
    def _backward_roots(self) -> Rows:
        """For each operator, the outermost call of autograd's that it lies in, or is."""
        tree = self.operators
        names = tree.ranges["name"].unique()
        is_root = tree.ranges["name"].is_in(names.filter(names.str.contains(_BACKWARD)).implode())
        roots = np.where(is_root.fill_null(False), np.arange(tree.ranges.height), NO_RANGE)
        for rows in list(tree.levels())[1:] if is_root.any() else ():
            outer = roots[tree.parents[rows]]
            roots[rows] = np.where(outer == NO_RANGE, roots[rows], outer)
        return roots

    @cached_property
    def _is_backward(self) -> np.ndarray:
        return self._backward_roots != NO_RANGE

    @cached_property
    def _forward_modules(self) -> Rows:
        """For each operator of a backward pass, the module of the call that it differentiates.

        Several forward calls can bear one number, and the last of them made autograd's node.
        """
        tree = self.operators
        found = np.full(tree.ranges.height, NO_RANGE)
        if not (self.modules.ranges.height and self._is_backward.any()):
            return found
        rows, roots = np.arange(tree.ranges.height), self._backward_roots
        is_outermost = (roots == rows) | (roots == tree.parents)
        # A checkpoint runs its forward calls again inside the backward pass, with numbers of their
        # own. Only a backward pass inside that pass refers to those.
        keys = ["process_key", "sequence_number", "is_inner"]
        calls = tree.ranges.select(*keys[:2], "thread_id", "name", at="start_ns").with_columns(
            row=rows, is_inner=self._is_backward & ~is_outermost
        )
        calls = calls.drop_nulls([*keys, "at"]).sort("at")
        is_node = pl.col("name").str.contains(_BACKWARD)
        forward = calls.filter(~is_node)
        forward = forward.select(*keys, "at", module=self.modules.innermost(forward))
        paired = calls.filter(is_node).join_asof(forward, on="at", by=keys, check_sortedness=False)
        nodes, modules = paired["row"].to_numpy(), paired["module"].fill_null(NO_RANGE).to_numpy()
        # Some tracers number only the node, and not autograd's call around it.
        found[roots[nodes][is_outermost[nodes]]] = modules[is_outermost[nodes]]
        found[nodes] = modules
        for rows in list(tree.levels())[1:]:
            found[rows] = np.where(found[rows] == NO_RANGE, found[tree.parents[rows]], found[rows])
        return found


def _tree(calls: pl.DataFrame) -> Tree:
    nothing = pl.lit(None, pl.Int64)
    return Tree(calls.with_columns(correlation_id=nothing, parent_id=nothing))
