"""The formats, and which of them each file of a folder is."""

import importlib
import pkgutil
import re
from collections.abc import Iterator
from functools import cache

from rocprof_pipeline.readers import formats as format_modules
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.records import Format, Process
from rocprof_pipeline.tables.diagnostics import Diagnostic
from rocprof_pipeline.tables.errors import ProfilerError, SourceError, Unavailable
from rocprof_pipeline.tables.status import Status

# What rocprofv3 and rocprofiler-compute call the files that hold records. Content tells the
# format; the name only tells a ruined capture from a file that never was one.
PROFILER_NAME = re.compile(
    r"(?:(?P<prefix>.*)_)?"
    r"(?P<kind>results\.(?:db|json)|(?:agent_info|counter_collection|kernel_trace|pmc_perf\w*"
    r"|memory_copy_trace|[a-z]+_api_trace)\.csv)"
)


@cache
def formats() -> list[Format]:
    """The `FORMAT` of each module under `formats/`, by their precedence."""
    modules = pkgutil.iter_modules(format_modules.__path__, f"{format_modules.__name__}.")
    found = [importlib.import_module(module.name).FORMAT for module in modules]
    return sorted(found, key=lambda format: -format.precedence)


def processes_in(files: list[SourceFile]) -> Iterator[Process | Diagnostic]:
    """The processes of one folder, and why files gave none."""
    recognised = {format: format.claims(files) for format in formats()}
    claimed = {file for its_files in recognised.values() for file in its_files}
    for file in (file for file in files if file not in claimed):
        try:
            recognised[_format_of(file)].append(file)
        except Exception as error:
            lost = PROFILER_NAME.fullmatch(file.basename) or isinstance(error, Unavailable)
            code = "unreadable_file" if lost else "unknown_file"
            yield Diagnostic(code, file.name, cause_of(error))
    for format, its_files in recognised.items():
        yield from _look(format, its_files) if its_files else ()


def cause_of(error: Exception) -> str:
    """Why a reader failed. Damaged input can trip it in ways that it does not foresee.

    What is no fault of the file, such as an outage, is raised again: its records are not lost.
    """
    if isinstance(error, SourceError) or (isinstance(error, Unavailable) and error.denied):
        return error.cause
    if isinstance(error, ProfilerError) and error.status is Status.NOT_AVAILABLE:
        raise error
    return f"it cannot be read, and may be damaged ({type(error).__name__}: {error!s:.300})"


def _format_of(file: SourceFile) -> Format:
    if not file.head:
        broken = file.compressed and file.damage
        raise SourceError(file.name, broken or "the file is empty")
    for format in formats():
        if format.recognise(file):
            return format
    raise SourceError(file.name, "its content is of no known profiler format")


def _look(format: Format, files: list[SourceFile]) -> list[Process | Diagnostic]:
    try:
        return list(format.processes(files))
    except Exception as error:
        culprits = [file for file in files if file.name == getattr(error, "source", None)] or files
        lost = [Diagnostic("unreadable_file", file.name, cause_of(error)) for file in culprits]
        others = [file for file in files if file not in culprits]
        return [*lost, *(_look(format, others) if others else ())]
