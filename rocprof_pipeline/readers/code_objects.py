"""What an AMDGPU code object says of its kernels, and of the source line of each address."""

import io
import posixpath
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
import polars as pl

from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import Unavailable

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile

T = TypeVar("T")

_NOTED = {
    "used_vgprs": ".vgpr_count",
    "used_accum_vgprs": ".agpr_count",
    "used_sgprs": ".sgpr_count",
    "vgpr_spills": ".vgpr_spill_count",
    "sgpr_spills": ".sgpr_spill_count",
    "lds_bytes": ".group_segment_fixed_size",
    "scratch_bytes": ".private_segment_fixed_size",
    "wave_size": ".wavefront_size",
}
_METADATA = 32
_ACCUM_OFFSET, _GRANULES = 44, 48
# These have one file for vector and accumulation registers.
_ONE_FILE = ("gfx90a", "gfx94", "gfx95", "gfx9-4")
_INLINED = " -> "
_SPANS = {"start": pl.Int64, "end": pl.Int64}


def is_code_object(head: bytes) -> bool:
    return head.startswith(b"\x7fELF") and head[18:20] == b"\xe0\0"


class CodeObject:
    """`number` is the SDK's ID of it, if known. `content` is called for only what is asked.

    What is damaged gives nothing, and a diagnostic.
    """

    def __init__(self, source: str, number: int | None, content: Callable[[], bytes]) -> None:
        self.source, self.number, self._content = source, number, content
        self.diagnostics: list[Diagnostic] = []

    @cached_property
    def noted(self) -> dict[str, dict[str, Any]]:
        """Columns of `kernels` for each symbol, less those that take a search of all symbols."""
        return self._read(_noted, {})

    def kernel(self, symbol: str) -> dict[str, Any]:
        """With the registers that are allocated, which can be more than those in use."""
        noted = dict(self.noted[symbol])
        target, descriptor = noted.pop("target"), self._descriptors.get(f"{symbol}.kd", b"")
        if len(descriptor) <= _GRANULES:
            return noted
        one_file = target.startswith(_ONE_FILE)
        granule = 8 if one_file or noted["wave_size"] == 32 else 4
        if target.startswith("gfx125"):
            granule = 16
        total = granule * (1 + (descriptor[_GRANULES] & 63))
        if one_file:
            vector = min(total, 4 * (1 + (descriptor[_ACCUM_OFFSET] & 63)))
            return noted | {"vgpr_count": vector, "accum_vgpr_count": total - vector}
        return noted | {"vgpr_count": total, "accum_vgpr_count": total * (target == "gfx908")}

    def places(self, addresses: pl.Series) -> pl.DataFrame:
        """The `function` and the `source` of each `address`, in ascending order."""
        frame = addresses.drop_nulls().unique().sort().to_frame("address")
        for name, spans in (("function", self._functions), ("source", self._lines)):
            frame = frame.join_asof(spans, left_on="address", right_on="start")
            frame = frame.with_columns(pl.when(pl.col("address") < pl.col("end")).then(name))
            frame = frame.drop(_SPANS)
        # A line table runs on over the padding after a function.
        return frame.with_columns(pl.when(pl.col("function").is_not_null()).then("source"))

    @cached_property
    def _descriptors(self) -> dict[str, bytes]:
        return self._read(_descriptors, {})

    @cached_property
    def _functions(self) -> pl.DataFrame:
        return self._spans("function", _functions)

    @cached_property
    def _lines(self) -> pl.DataFrame:
        return self._spans("source", _lines)

    def _spans(self, name: str, rows: Callable[["ELFFile"], Iterator[Any]]) -> pl.DataFrame:
        schema = {**_SPANS, name: pl.String}
        found = self._read(
            lambda elf: pl.DataFrame(list(rows(elf)), schema, orient="row"),
            pl.DataFrame(schema=schema),
        )
        return found.sort("start", maintain_order=True)

    def _read(self, part: Callable[["ELFFile"], T], otherwise: T) -> T:
        from elftools.elf.elffile import ELFFile

        try:
            return part(ELFFile(io.BytesIO(self._content())))
        except (Unavailable, MemoryError):
            raise
        except Exception as error:  # pyelftools meets damage with errors of any class.
            if not self.diagnostics:
                message = f"the code object is cut or damaged ({error!s:.200})"
                self.diagnostics.append(Diagnostic("unreadable_code_object", self.source, message))
            return otherwise


def _noted(elf: "ELFFile") -> dict[str, dict[str, Any]]:
    kernels = {}
    sections: Any = elf.iter_sections("SHT_NOTE")
    for note in (note for section in sections for note in section.iter_notes()):
        if note["n_name"] == "AMDGPU" and note["n_type"] == _METADATA:
            stated = msgspec.msgpack.decode(note["n_descdata"])
            target = str(stated.get("amdhsa.target")).partition(":")[0].rpartition("--")[2]
            for kernel in stated["amdhsa.kernels"]:
                numbers = {name: kernel.get(key) for name, key in _NOTED.items()}
                numbers = msgspec.convert(numbers, dict[str, int | None])
                kernels[str(kernel[".name"])] = {**numbers, "target": target}
    return kernels


def _symbols(elf: "ELFFile") -> Iterator[Any]:
    table: Any = elf.get_section_by_name(".symtab") or elf.get_section_by_name(".dynsym")
    return table.iter_symbols() if table else iter(())


def _descriptors(elf: "ELFFile") -> dict[str, bytes]:
    found = {}
    for symbol in _symbols(elf):
        if symbol.name.endswith(".kd"):
            elf.stream.seek(next(elf.address_offsets(symbol["st_value"])))
            found[symbol.name] = elf.stream.read(64)
    return found


def _functions(elf: "ELFFile") -> Iterator[tuple[int, int, str]]:
    for symbol in _symbols(elf):
        if symbol["st_info"]["type"] == "STT_FUNC" and symbol["st_size"]:
            yield symbol["st_value"], symbol["st_value"] + symbol["st_size"], symbol.name


def _lines(elf: "ELFFile") -> Iterator[tuple[int, int, str]]:
    """Each stretch of addresses with its line, and the lines that it was inlined at."""
    if not elf.get_section_by_name(".debug_line"):
        return
    dwarf: Any = elf.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
    for unit in dwarf.iter_CUs():
        if not (program := dwarf.line_program_for_CU(unit)):
            continue
        paths = _paths(program.header, unit.get_top_DIE().attributes.get("DW_AT_comp_dir"))
        states = [entry.state for entry in program.get_entries() if entry.state]
        # The last to be taken comes first, and an outer call before those within it.
        calls = sorted(_calls(dwarf, unit, paths), key=lambda its: (its[0], its[2]), reverse=True)
        spans = sorted(
            (state.address, after.address, state.file, state.line)
            for state, after in pairwise(states)
            if not state.end_sequence and state.address < after.address
        )
        around: list[tuple[int, int, int, str]] = []
        for start, end, file, line in spans:
            while calls and calls[-1][0] <= start:
                around.append(calls.pop())
            around = sorted((its for its in around if start < its[1]), key=lambda its: -its[2])
            if line or around:
                chain = [f"{paths[file]}:{line or '?'}", *(its[3] for its in around)]
                yield start, end, _INLINED.join(chain)


def _paths(header: Any, compiled_in: Any) -> dict[int, str]:
    """Before DWARF 5, files count from 1, and folder 0 is not listed."""
    first, base = int(header.version < 5), compiled_in.value if compiled_in else b""
    folders = [b""] * first + list(header.include_directory)
    return {
        number: posixpath.join(base, folders[file.dir_index], file.name).decode(errors="replace")
        for number, file in enumerate(header.file_entry, first)
    }


def _calls(dwarf: Any, unit: Any, paths: dict[int, str]) -> Iterator[tuple[int, int, int, str]]:
    """The start, end, depth and calling line of each stretch of inlined code."""
    depth, lowest = 0, unit.get_top_DIE().attributes.get("DW_AT_low_pc")
    for entry in unit.iter_DIEs():
        depth += -1 if entry.is_null() else bool(entry.has_children)
        stated = {name: attribute.value for name, attribute in entry.attributes.items()}
        if entry.tag != "DW_TAG_inlined_subroutine" or "DW_AT_call_file" not in stated:
            continue
        place = f"{paths[stated['DW_AT_call_file']]}:{stated.get('DW_AT_call_line') or '?'}"
        own = depth - bool(entry.has_children)
        if "DW_AT_high_pc" in stated:
            yield (
                stated["DW_AT_low_pc"],
                stated["DW_AT_low_pc"] + stated["DW_AT_high_pc"],
                own,
                place,
            )
        elif "DW_AT_ranges" in stated:
            base = lowest.value if lowest else 0
            for span in dwarf.range_lists().get_range_list_at_offset(stated["DW_AT_ranges"], unit):
                if hasattr(span, "base_address"):
                    base = span.base_address
                else:
                    shift = 0 if span.is_absolute else base
                    yield span.begin_offset + shift, span.end_offset + shift, own, place
