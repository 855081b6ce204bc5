"""The instructions of a trace with their sums, from `code.json` or from a statistics CSV."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec
import polars as pl

from rocprof_pipeline.readers.delimited import Columns, CsvTable, find_table
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.sdk.pc_samples import STALL_REASONS
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError

T = TypeVar("T")

MAX_BYTES = 1 << 28
SUMS = ("hits", "latency", "stall", "idle")
_CSV = {
    "CodeObj": "code_object",
    "Vaddr": "address",
    "Instruction": "instruction",
    "Source": "source",
    **dict(zip(("Hitcount", "Latency", "Stall", "Idle"), SUMS, strict=True)),
}
_NEEDED = ("CodeObj", "Vaddr", "Instruction", "Hitcount", "Latency")
_SCHEMA = pl.Schema(
    {
        "instruction": pl.String(),
        "row": pl.Int64(),
        "source": pl.String(),
        **dict.fromkeys(("code_object", "address", *SUMS, "issued", "stalled"), pl.Int64()),
        "reasons": pl.List(pl.Int64),
    }
)


class _Row(msgspec.Struct, array_like=True, gc=False):
    instruction: str | None
    unused: Any
    row: int
    source: str | None
    code_object: int
    address: int
    hits: int
    latency: int
    stall: int | None = None
    idle: int | None = None
    issued: int | None = None
    stalled: int | None = None
    reasons: list[int] | None = None


class _Code(msgspec.Struct):
    code: list[_Row] | None


def decoded(file: SourceFile, kind: type[T]) -> T:
    """One of the trace's JSON files, other than a wave's."""
    if file.local().stat().st_size > MAX_BYTES:
        raise SourceError(file.name, f"it is over {MAX_BYTES:,} bytes long, which is the limit")
    text = file.local().read_text("utf-8-sig", errors="replace")
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise SourceError(file.name, f"it is cut or damaged ({error})") from error


def is_json(file: SourceFile) -> bool:
    return file.head.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")


def statistics_table(file: SourceFile) -> CsvTable | None:
    return find_table(file, *_NEEDED)


@dataclass
class Listing:
    """`rows` has the instructions. Waves refer to them by `row`, which CSV does not state."""

    rows: pl.DataFrame
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @classmethod
    def of(cls, file: SourceFile) -> "Listing":
        if file.basename == "code.json" or is_json(file):
            rows = decoded(file, _Code).code or []
            columns = {name: [getattr(row, name) for row in rows] for name in _SCHEMA}
            return cls(_with_functions(pl.DataFrame(columns, _SCHEMA, strict=False)))
        if not (table := statistics_table(file)):
            raise SourceError(file.name, f"its header lacks one of {', '.join(_NEEDED)}")
        types = {name: _SCHEMA[ours] for name, ours in _CSV.items()}
        frame, found = table.read(Columns(types, ("Vaddr", "Hitcount", "Latency"), "Source"))
        frame = pl.concat([_SCHEMA.to_frame(), frame.rename(_CSV, strict=False)], how="diagonal")
        return cls(_with_functions(frame), found)

    @property
    def is_sampled(self) -> bool:
        return bool(self.rows["stalled"].sum() or self.rows["issued"].sum())

    @property
    def totals(self) -> tuple[Any, ...]:
        """The same in every form of one trace."""
        return self.rows.select(pl.len(), pl.sum("address", "hits", "latency", "stalled")).row(0)

    def kernel(self) -> dict[str, Any]:
        """The first that was entered. A function that returns is no kernel."""
        ends = pl.col("instruction").str.starts_with("s_endpgm").any().over("mangled_name")
        rows = self.rows.sort(~ends, pl.col("hits") == 0, maintain_order=True).head(1)
        named = rows.select("mangled_name", "code_object", kernel_name="function")
        return next(named.iter_rows(named=True), {})

    def counts(self) -> Iterator[pl.DataFrame]:
        """The viewer's form of PC samples, as rows of `pc_counts`. Host trap has no reasons."""
        rows, reasons = self.rows.drop("issued"), pl.col("reasons")
        stochastic = bool(rows.select(reasons.list.sum().sum()).item())
        issued, stalled = self.rows["issued"].fill_null(0), pl.col("stalled").fill_null(0)
        if not stochastic:
            yield rows.with_columns(samples=stalled + issued)
            return
        yield rows.with_columns(issued=True, samples=issued)
        parts = {
            name: reasons.list.get(at, null_on_oob=True) for at, name in enumerate(STALL_REASONS)
        }
        for name, samples in [*parts.items(), (None, stalled - pl.sum_horizontal(parts.values()))]:
            reason = pl.lit(name, pl.String)
            counted = rows.with_columns(issued=False, stall_reason=reason, samples=samples)
            yield counted.filter(pl.col("samples") > 0)


def _with_functions(rows: pl.DataFrame) -> pl.DataFrame:
    """A row that begins with a semicolon is no instruction, and names the function that follows."""
    text = pl.col("instruction")
    is_label = text.str.starts_with(";").fill_null(False)
    symbol = pl.when(is_label).then(text.str.slice(1).str.strip_chars())
    return (
        rows.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
        .with_columns(
            mangled_name=symbol.forward_fill(),
            function=pl.when(is_label).then(pl.coalesce("source", symbol)).forward_fill(),
        )
        .filter(~is_label)
    )
