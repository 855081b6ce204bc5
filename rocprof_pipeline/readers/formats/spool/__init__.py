"""The spool that live capture writes."""

from collections.abc import Iterator

from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.formats.spool.frames import MAGIC
from rocprof_pipeline.readers.formats.spool.process import NAME, process_of
from rocprof_pipeline.readers.records import Format, Process
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import SourceError


def _processes(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    for file in files:
        try:
            yield process_of(file.so_far())
        except SourceError as error:
            yield Diagnostic("unreadable_file", file.name, error.cause)


FORMAT = Format(NAME, lambda file: file.head.startswith(MAGIC), _processes, precedence=50)
