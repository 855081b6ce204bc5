"""A process's kernels and addresses, completed from its code objects."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import polars as pl

from rocprof_pipeline.assembly.dispatches import Kernel, short_name
from rocprof_pipeline.readers.code_objects import CodeObject
from rocprof_pipeline.readers.records import STATED
from rocprof_pipeline.tables.diagnostics import Diagnostic

_PLACE = ["code_object", "address"]
_FOUND = ("function", "source")


class Code:
    def __init__(self, objects: Sequence[CodeObject]) -> None:
        self._objects = objects
        self._numbered = {its.number: its for its in objects if its.number is not None}

    def diagnostics(self) -> Iterator[Diagnostic]:
        return (found for its in self._objects for found in its.diagnostics)

    def completed(self, kernel: Kernel) -> Kernel:
        """What the kernel's code object says. Of several that may be its own, all must agree."""
        name = (kernel.get("mangled_name") or kernel.get("kernel_name") or "").removesuffix(".kd")
        if not (name and self._objects):
            return {}
        own = self._numbered.get(kernel.get("code_object", -1))
        if own and name in own.noted:
            return own.kernel(name)
        found = [its.kernel(name) for its in self._objects if name in its.noted]
        if not found and not kernel.get("mangled_name"):  # CSV has only the demangled name.
            found = [its.kernel(symbol) for its, symbol in self._by_short_name[short_name(name)]]
        found = [its for its in found if _may_be(kernel, its)]
        return found[0] if found and all(its == found[0] for its in found) else {}

    @cached_property
    def _by_short_name(self) -> dict[str | None, list[tuple[CodeObject, str]]]:
        found = defaultdict(list)
        for its in self._objects:
            for symbol in its.noted:
                found[short_name(symbol)].append((its, symbol))
        return found

    def places(self, table: str, columns: Collection[str]) -> bool:
        """Whether there is anything to fill in among these columns."""
        wanted = any(name in columns and name in STATED[table] for name in _FOUND)
        return bool(self._numbered) and wanted and "address" in STATED[table]

    def placed(self, rows: pl.DataFrame) -> pl.DataFrame:
        """`rows` with the functions and the source lines that the profiler left out."""
        if not set(_PLACE) <= set(rows.columns):
            return rows
        rows = rows.with_columns(pl.lit(None, pl.String).alias(n) for n in _FOUND if n not in rows)
        lacking = rows.filter(pl.any_horizontal(pl.col(_FOUND).is_null())).select(_PLACE)
        found = [
            self._numbered[number]
            .places(own["address"])
            .with_columns(code_object=pl.lit(number, pl.Int64))
            for (number,), own in lacking.partition_by("code_object", as_dict=True).items()
            if number in self._numbered
        ]
        if not found:
            return rows
        joined = rows.join(pl.concat(found), _PLACE, "left", maintain_order="left")
        return joined.with_columns(pl.coalesce(name, f"{name}_right") for name in _FOUND)


def _may_be(kernel: Kernel, found: Kernel) -> bool:
    """The profiler's total of vector registers is right or half, or another build was launched."""
    if not kernel.get("vgpr_count") or "vgpr_count" not in found:
        return True
    stated, true = (
        its["vgpr_count"] + (its.get("accum_vgpr_count") or 0) for its in (kernel, found)
    )
    return true in (stated, 2 * stated)
