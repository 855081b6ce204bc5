"""One decoded trace, as sections that each read only their own files."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.thread_trace import waves
from rocprof_pipeline.readers.formats.thread_trace.listing import SUMS, Listing, decoded
from rocprof_pipeline.readers.records import STATED, Item, Rows, Section
from rocprof_pipeline.readers.sdk import pc_samples
from rocprof_pipeline.readers.sdk.rows import kernel_ids
from rocprof_pipeline.readers.trace_names import COUNTERS, SNAPSHOT, WAVE
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError
from rocprof_pipeline.tables.frames import conform

MAX_SOURCE_BYTES = 1 << 22
# The SDK counts dispatches from 1.
UNKNOWN_DISPATCH = 0
_EVENT = ("cycle", "cu", "simd", "slot", "starts", "kernel")
# In May 2025 an event was one integer. These are the shift and the mask of each field.
_PACKED = {
    "kernel": (0, 4095),
    "simd": (12, 3),
    "slot": (14, 15),
    "starts": (18, 1),
    "cu": (19, 15),
}
_BANK = 4


class _Index(msgspec.Struct):
    wave_filenames: dict[int, dict[int, dict[int, dict[int, list[Any]]]]] | None = None
    counter_names: list[str] | None = None
    pc_sampling: bool = False


class _Counters(msgspec.Struct):
    data: list[list[int]] | None = None


@dataclass(eq=False)
class Trace:
    """`files` are those of its folder by name, and `tables` its statistics CSV."""

    name: str
    files: dict[str, SourceFile] = field(default_factory=dict)
    tables: list[SourceFile] = field(default_factory=list)
    handle: int | None = None
    dispatch_id: int = UNKNOWN_DISPATCH

    @property
    def listings(self) -> list[SourceFile]:
        """The files that list its instructions, the best first."""
        return [*self._named("code.json"), *self.tables, *self._named("att_output.csv")]

    @property
    def used(self) -> list[SourceFile]:
        small = self._named("filenames.json", "occupancy.json", "realtime.json", "snapshots.json")
        kinds = (WAVE, COUNTERS, SNAPSHOT)
        many = [file for name, file in self.files.items() if any(k.fullmatch(name) for k in kinds)]
        return [*self.listings, *small, *many]

    def _named(self, *names: str) -> list[SourceFile]:
        return [self.files[name] for name in names if name in self.files]

    def listing(self) -> Listing:
        """Not kept, since a run can have thousands."""
        losses: list[SourceError] = []
        for file in self.listings:
            try:
                listing = Listing.of(file)
            except SourceError as error:
                losses.append(error)
                continue
            for loss in losses:
                message = f"{loss.cause}; {file.basename} is read in its place"
                listing.diagnostics.append(Diagnostic("damaged_form", loss.source, message))
            return listing
        raise losses[0]

    @cached_property
    def _index(self) -> _Index | Diagnostic:
        try:
            return next((decoded(its, _Index) for its in self._named("filenames.json")), _Index())
        except SourceError as error:
            return Diagnostic("unreadable_file", error.source, error.cause)

    @cached_property
    def _waves(self) -> list[waves.Wave]:
        lives: dict[tuple[int, ...], tuple[int, int] | None] = {}
        for engine, simds in (getattr(self._index, "wave_filenames", None) or {}).items():
            for simd, slots in simds.items():
                for slot, turns in slots.items():
                    for turn, entry in turns.items():
                        timed = len(entry) > 2 and all(isinstance(its, int) for its in entry[1:3])
                        lives[engine, simd, slot, turn] = (entry[1], entry[2]) if timed else None
        named = filter(None, map(WAVE.fullmatch, self.files))
        there = {tuple(map(int, name.groups())): self.files[name[0]] for name in named}
        places = enumerate(sorted({*lives, *there}))
        return [waves.Wave(at, place, there.get(place), lives.get(place)) for at, place in places]

    def diagnostics(self) -> Iterator[Diagnostic]:
        if isinstance(self._index, Diagnostic):
            yield self._index
        if missing := [wave.place for wave in self._waves if not wave.file]:
            message = "it lists a wave whose file is not there: se{}_sm{}_sl{}_wv{}.json"
            source = self.files["filenames.json"].name
            yield Diagnostic("wave_file_lost", source, message.format(*missing[0]), len(missing))

    def sections(self) -> list[Section]:
        def section(
            read: Callable[[], Iterator[Item]], gives: str, files: list[SourceFile]
        ) -> Section:
            return Section(frozenset(gives.split()), read, None, files, self.dispatch_id)

        listings = self.listings
        found = [section(self._dispatch, "dispatches kernels", listings)]
        if "snapshots.json" in self.files:
            found.append(section(self._sources, "source_files", self._named("snapshots.json")))
        if self._is_sampled():
            return [*found, section(self._samples, "pc_counts pc_samples", listings)]
        found.append(section(self._instructions, "traced_instructions", listings))
        found.append(section(self._description, "thread_traces", listings))
        if self._waves:
            files = [wave.file for wave in self._waves if wave.file]
            found.append(section(self._wave_rows, "waves waits", [*listings, *files]))
            found.append(replace(section(self._states, "wave_states", files), rereads=True))
        if events := self._named("occupancy.json"):
            found.append(section(self._occupancy, "occupancy", events))
        for name, file in self.files.items():
            if engine := COUNTERS.fullmatch(name):
                read = partial(self._counters, int(engine[1]), file)
                found.append(section(read, "trace_counters", [file]))
        return found

    def _is_sampled(self) -> bool:
        index = self._index if "filenames.json" in self.files else None
        if self._waves or (isinstance(index, _Index) and not index.pc_sampling):
            return False
        with suppress(SourceError):  # That is reported when it is read.
            return "code.json" in self.files and self.listing().is_sampled
        return False

    def _rows(self, table: str, frame: pl.DataFrame) -> Rows:
        frame = frame.with_columns(dispatch_id=pl.lit(self.dispatch_id, pl.Int64))
        return Rows(table, conform(frame, STATED[table], [n for n in STATED[table] if n in frame]))

    def _dispatch(self) -> Iterator[Item]:
        """For a run whose other files do not list it."""
        kernel: dict[str, Any] = {}
        with suppress(SourceError):
            kernel = self.listing().kernel() or self._kernel_of_events()
        frame = pl.DataFrame([{"mangled_name": None, **kernel}], STATED["kernels"])
        frame = frame.with_columns(kernel_ids(frame), agent_id=pl.lit(self.handle or 0, pl.Int64))
        yield self._rows("kernels", frame)
        yield self._rows("dispatches", frame.select("kernel_id", "agent_id"))

    def _kernel_of_events(self) -> dict[str, Any]:
        """Where no wave was traced, those of other compute units tell the kernel."""
        if "occupancy.json" not in self.files:
            return {}
        events, names = self._events()
        name = names.get(str(events["kernel"].mode().min()))
        is_name = isinstance(name, str) and " / 0x" not in name
        return {"kernel_name": name, "mangled_name": name} if is_name else {}

    def _samples(self) -> Iterator[Item]:
        listing = self.listing()
        counts = pl.concat(listing.counts(), how="diagonal").sort("row", maintain_order=True)
        rows = self._rows("pc_counts", counts)
        samples = pc_samples.one_by_one(rows.frame, self.listings[0].name)
        yield rows
        yield from listing.diagnostics
        yield from samples

    def _instructions(self) -> Iterator[Item]:
        listing = self.listing()
        rows = listing.rows
        if self._waves and rows.height and not rows["stall"].count() and rows["row"].count():
            # The layout of May 2025 has stall and idle only in the waves' records.
            summary = self._summary
            if np.array_equal(summary.sums[:-1, 0], rows["hits"]):
                rows = rows.with_columns(
                    **dict(zip(SUMS[2:], summary.sums[:-1, 2:].T, strict=True))
                )
            else:
                message = "its waves' files do not add up to its hits, so stall and idle are null"
                yield Diagnostic("wave_file_lost", self.listings[0].name, message)
        yield self._rows("traced_instructions", rows)
        yield from listing.diagnostics

    @cached_property
    def _summary(self) -> waves.Summary:
        rows = self.listing().rows
        return waves.summarised(self._waves, rows)

    def _wave_rows(self) -> Iterator[Item]:
        rows, summary = self.listing().rows, self._summary
        frame = summary.wave_rows()
        if not rows["row"].count():  # Records cannot be matched to the rows of a CSV.
            frame = frame.drop("stores", "finished")
        elif unknown := int(summary.sums[-1, 0]):
            message = "a wave's record is of an instruction that is not listed"
            yield Diagnostic("unknown_code", self.listings[0].name, message, unknown)
        yield self._rows("waves", frame)
        places = rows.select("code_object", "address").with_row_index("at").cast({"at": pl.Int64})
        pair, size = pl.col("pair"), rows.height + 1
        waits = (
            summary.waits[0]
            .with_columns(at=pair // size, load=pair % size)
            .join(places, "at", maintain_order="left")
            .join(places.select(load="at", waited_for="address"), "load", maintain_order="left")
        )
        yield self._rows("waits", waits)
        yield from summary.diagnostics

    def _states(self) -> Iterator[Item]:
        for item in waves.states(self._waves):
            yield item if isinstance(item, Diagnostic) else self._rows("wave_states", item)

    def _description(self) -> Iterator[Item]:
        listed = len(self._waves) if self._waves or "filenames.json" in self.files else None
        row: dict[str, Any] = {"listed_waves": listed}
        for file in self._named("realtime.json"):
            try:
                row["shader_mhz"] = _shader_mhz(decoded(file, dict[str, Any]))
            except (SourceError, LookupError, TypeError):
                yield Diagnostic("unreadable_file", file.name, "it is cut or damaged")
        yield self._rows("thread_traces", pl.DataFrame([row]))

    def _events(self) -> tuple[pl.DataFrame, dict[str, Any]]:
        stated = decoded(self.files["occupancy.json"], dict[str, Any])
        frames = [pl.DataFrame(schema=dict.fromkeys((*_EVENT, "shader_engine"), pl.Int64))]
        for engine, events in stated.items():
            if engine.isdecimal() and events:
                if isinstance(events[0], int):
                    packed = np.array(events, np.int64)
                    fields = {name: packed >> at & mask for name, (at, mask) in _PACKED.items()}
                    fields["cycle"] = (packed >> 23) * 8
                else:
                    fields = dict(zip(_EVENT, np.array(events, np.int64).T, strict=False))
                frames.append(pl.DataFrame({**fields, "shader_engine": np.int64(engine)}))
        return pl.concat(frames, how="diagonal_relaxed"), stated.get("dispatches") or {}

    def _occupancy(self) -> Iterator[Item]:
        running = (2 * pl.col("starts") - 1).cum_sum()
        # Waves that were there before the trace began show only by their ends.
        resident = running - running.min().clip(upper_bound=0)
        events = self._events()[0].sort("shader_engine", "cycle", maintain_order=True)
        counted = events.with_columns(
            cu_waves=resident.over("shader_engine", "cu"),
            engine_waves=resident.over("shader_engine"),
        )
        yield self._rows("occupancy", counted)

    def _counters(self, engine: int, file: SourceFile) -> Iterator[Item]:
        """A row has a time, four counts, the unit, and which four of the counters those are."""
        if not (data := decoded(file, _Counters).data):
            return
        if not (names := getattr(self._index, "counter_names", None)):
            raise SourceError(file.name, "filenames.json does not name its counters")
        rows = np.array(data, np.int64)
        number = (_BANK * rows[:, 6:7] + np.arange(_BANK)).ravel()
        frame = pl.DataFrame(
            {
                "cycle": rows[:, 0].repeat(_BANK),
                "shader_engine": engine,
                "cu": rows[:, 5].repeat(_BANK),
                "counter": pl.Series([*names, None]).gather(number.clip(0, len(names))),
                "value": rows[:, 1:5].ravel(),
            }
        )
        yield self._rows("trace_counters", frame.drop_nulls("counter"))

    def _sources(self) -> Iterator[Item]:
        """Only copies that lie in the folder itself, whatever a name or a link points at."""
        pending, rows = [("", decoded(self.files["snapshots.json"], dict[str, Any]))], []
        while pending:
            folder, entries = pending.pop()
            for name, entry in entries.items():
                path = f"{folder.rstrip('/')}/{name}" if folder else name
                if isinstance(entry, dict):
                    pending.append((path, entry))
                elif SNAPSHOT.fullmatch(str(entry)) and (file := self.files.get(entry)):
                    linked = file.filesystem is None and Path(file.path).is_symlink()
                    if not linked and file.local().stat().st_size <= MAX_SOURCE_BYTES:
                        rows.append((path, file.local().read_text("utf-8", errors="replace")))
        yield Rows("source_files", pl.DataFrame(sorted(rows), STATED["source_files"], orient="row"))


def _shader_mhz(stated: dict[str, Any]) -> float | None:
    """Each engine has pairs of its own clock and one of a fixed frequency. The first's count."""
    pairs = next((its for name, its in stated.items() if name != "metadata" and its), [[0, 0]])
    cycles, ticks = (pairs[-1][at] - pairs[0][at] for at in (0, 1))
    return (cycles / ticks * stated["metadata"]["frequency"] / 1e6 or None) if ticks > 0 else None
