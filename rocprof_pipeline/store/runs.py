"""Where a capture came from, as its manifest records it."""

from collections.abc import Iterable

from msgspec import UNSET

from rocprof_pipeline.assembly.assembled import FileCapture
from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.locations import printable
from rocprof_pipeline.store.manifests import Run, RunProcess, Source
from rocprof_pipeline.store.stored import StoredCapture


def run_of(capture: Capture) -> Run | None:
    """None for a capture that was made in memory, which supersedes nothing."""
    if isinstance(capture, StoredCapture):
        return capture.manifest.run
    if not isinstance(capture, FileCapture) or not capture.files:
        return None
    processes = [
        RunProcess(printable(str(p.pid or p.prefix)), p.host, p.format, p.start_ns, p.end_ns)
        for p in capture.processes
    ]
    return Run(origin_of(capture.root, capture.files[0]), sources_of(capture.files), processes)


def sources_of(files: Iterable[SourceFile]) -> list[Source]:
    return [
        Source(origin_of(f.path, f), f.size, f.mtime_ns, f.version if f.filesystem else UNSET)
        for f in files
    ]


def origin_of(path: str, file: SourceFile) -> str:
    """A `path` in the file system of `file`, as it reads from anywhere."""
    return printable(path) if file.filesystem is None else f"s3://{path}"
