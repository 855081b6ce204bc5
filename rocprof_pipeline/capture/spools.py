"""The folder in which a run's spools lie, and their way from there into a lake."""

import os
import shutil
import tempfile
import uuid
import weakref
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.assembly.from_files import FileCapture
from rocprof_pipeline.capture.request import Request
from rocprof_pipeline.readers.files import SourceFile, scratch_folder
from rocprof_pipeline.readers.formats.spool import FORMAT
from rocprof_pipeline.readers.locations import SPOOLS, resolve
from rocprof_pipeline.readers.records import Process
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, SourceError

Destination = str | os.PathLike[str]


class Spools:
    """They lie within a destination on disk, where they outlast us and other hosts reach them."""

    def __init__(self, destination: Destination | None) -> None:
        self.destination, self.run = destination, uuid.uuid4().hex[:16]
        filesystem, path = (None, None) if destination is None else resolve(destination)
        self.is_in_lake = path is not None and filesystem is None
        try:
            if path is None or filesystem is not None:
                kept = scratch_folder() if path is None else None
                self.folder = Path(tempfile.mkdtemp(prefix="spools-", dir=kept))
            else:
                self.folder = Path(path, SPOOLS, self.run).absolute()
                self.folder.mkdir(parents=True)
        except OSError as error:
            raise SourceError(path or tempfile.gettempdir(), str(error.strerror)) from error
        if destination is None:
            weakref.finalize(self, _discard, self.folder, os.getpid())

    @property
    def definitions(self) -> Path:
        """A folder for what the SDK is to read, which every host reaches."""
        return self.folder / "definitions"

    def paths(self) -> list[Path]:
        return sorted(self.folder.glob("*.spool"))

    def capture(self, *, keep: bool = True) -> FileCapture:
        """All that has been spooled, which may be nothing."""
        # Neither the files nor the capture are named by a path, which will soon be gone.
        files = [replace(SourceFile.at(path), name=path.name) for path in self.paths()]
        found = list(FORMAT.processes(files))
        processes = [each for each in found if isinstance(each, Process)]
        nothing = Process([], FORMAT.name, "", run=self.run)
        diagnostics = [each for each in found if isinstance(each, Diagnostic)]
        capture = FileCapture(f"live-{self.run}", processes or [nothing], diagnostics, keep=keep)
        weakref.finalize(capture, lambda: self)  # The files are read lazily, so they must stay.
        return capture

    def calls_for(self, request: Request) -> bool:
        """Whether a further pass counts on any GPU that the earlier ones have found."""
        seen = self.capture().read("captures", ["architectures"]).item()
        return any(map(request.serves, seen))

    def finish(self) -> Capture:
        """The capture, from the destination if there is one. The spools go once it is there."""
        if self.destination is None:
            return self.capture()
        from rocprof_pipeline.profile.storing import Conversion
        from rocprof_pipeline.store.lake import Lake
        from rocprof_pipeline.store.stored import StoredCapture

        lake, capture = Lake(self.destination), self.capture(keep=False)
        try:
            Conversion(lake).run(capture, ())
        except ProfilerError as error:
            message = f"{error}. Nothing is lost: `convert` or `scan` the spools in {self.folder}."
            raise ProfilerError(message, error.status) from error
        self.remove()
        return StoredCapture(lake, capture.read_id())

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        if self.folder.parent.name == SPOOLS:
            with suppress(OSError):  # Another run is using it.
                self.folder.parent.rmdir()


def _discard(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
