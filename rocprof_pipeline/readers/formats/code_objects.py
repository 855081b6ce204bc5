"""Code objects: those that rocprofv3 saves beside a trace, or any that the user puts there."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import polars as pl

from rocprof_pipeline.readers.code_objects import CodeObject, is_code_object
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.records import STATED, Format, Process, Rows, Section

_NAME = "code-object"
_SAVED = re.compile(r"(?:(.*)_)?gfx\w+?_code_object_id_(\d{1,18})\.out")


def processes(files: list[SourceFile]) -> Iterator[Process]:
    groups: dict[str, dict[SourceFile, int | None]] = defaultdict(dict)
    for file in files:
        saved = _SAVED.fullmatch(file.basename)
        groups[saved[1] or "" if saved else _NAME][file] = int(saved[2]) if saved else None
    for prefix, own in groups.items():
        objects = [CodeObject(its.name, own[its], partial(_content, its)) for its in own]
        listing = Section(frozenset({"kernels"}), partial(_kernels, objects))
        pid = int(prefix) if prefix.isdecimal() and len(prefix) < 10 else None
        yield Process(list(own), _NAME, prefix, [listing], pid=pid, adds=True, code_objects=objects)


def _content(file: SourceFile) -> bytes:
    return file.local().read_bytes()


def _kernels(objects: list[CodeObject]) -> Iterator[Rows]:
    rows = [
        {"kernel_name": symbol, "mangled_name": symbol, **its.kernel(symbol)}
        for its in objects
        for symbol in its.noted
    ]
    frame = pl.DataFrame(rows, STATED["kernels"])
    yield Rows("kernels", frame.with_columns(kernel_id=pl.int_range(frame.height)))


FORMAT = Format(_NAME, lambda file: is_code_object(file.head), processes, precedence=5)
