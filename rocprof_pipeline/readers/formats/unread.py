"""Formats that we know and do not read, so that a message can name them."""

import re
from collections.abc import Callable, Iterator

from rocprof_pipeline.readers.delimited.table import find_table
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.records import Format
from rocprof_pipeline.readers.topology import kfd, listing
from rocprof_pipeline.tables.diagnostics import Diagnostic

Test = Callable[[SourceFile], bool]

_SQLITE = rb"\ASQLite format 3\0.*"
_FOR_AGENT = "which holds no run but can be given as `agent`"


def _content(pattern: bytes) -> Test:
    return lambda file: re.search(pattern, file.head, re.DOTALL | re.MULTILINE) is not None


def _name(pattern: str) -> Test:
    return lambda file: re.search(pattern, file.basename) is not None


def _header(*names: str) -> Test:
    return lambda file: find_table(file, *names) is not None


is_package = _content(rb"^ +rocpd_package_version *:|^rocprofiler-sdk:\s+rocpd:")

# Binary formats with no signature are told by their names.
_KNOWN: dict[str, Test] = {
    "a rocprof v1 database, whose kernels are also in the run's results.csv": _content(
        _SQLITE + rb"CREATE TABLE (?:KERN|HIP|HSA|OPS|COPY) "
    ),
    "a Chrome trace that PyTorch's profiler did not write": _content(
        rb'"traceEvents"|"ph" ?: ?"[XMBE]"'
    ),
    "a Perfetto trace": _name(r"\.(?:pftrace|perfetto-trace|proto)$"),
    "an OTF2 trace": _name(r"\.otf2$"),
    "an offload bundle, from which clang-offload-bundler takes the code object": _content(
        rb"\A(?:__CLANG_OFFLOAD_BUNDLE__|CCOB)"
    ),
    "a table of statistics, which `kernel_stats` works out from the trace": _header(
        "Name", "Calls", "TotalDurationNs"
    ),
    "a scratch file of rocprofv3, which names no counter or kernel": _name(r"^\d+-\d+-\w+\.dat$"),
    f"a counter listing, {_FOR_AGENT}": listing.recognise,
    f"a node of a driver topology, {_FOR_AGENT}": kfd.recognise,
    "the index of a rocpd package, whose databases are read": is_package,
    "a file of counter definitions, which can be given as `definitions`": _content(
        rb"^ *counters-schema-version:|^ +architectures:"
    ),
    "a counter request": _content(
        rb'^[ \t]*(?:- +)?pmc(?:_groups)? *:|"pmc(?:_groups)?" *:|^jobs:'
    ),
}


def _kind(file: SourceFile) -> str | None:
    return next((kind for kind, test in _KNOWN.items() if test(file)), None)


def _diagnostics(files: list[SourceFile]) -> Iterator[Diagnostic]:
    for file in files:
        yield Diagnostic("file_not_read", file.name, f"it is not read, being {_kind(file)}")


FORMAT = Format("a format that is not read", lambda file: _kind(file) is not None, _diagnostics)
