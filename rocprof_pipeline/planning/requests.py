"""Request files, which tell rocprofv3 or rocprof what to collect: text, YAML and JSON."""

import json
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rocprof_pipeline.tables.errors import ProfilerError, SourceError

if TYPE_CHECKING:
    from rocprof_pipeline.metrics.documents import Entries

# The `stop` of a range that has no end.
NO_END = sys.maxsize

_TEXT_LINE = re.compile(r"(pmc|gpu|range|kernel)\s*:(.*)")
_COUNTER = re.compile(r"[A-Za-z_]\w*(\[\d+\])?", re.ASCII)
_NUMBER = r"([0-9]{1,18})"


@dataclass(frozen=True)
class Job:
    """Each of `groups` is a run of the program, unless they `rotate` every so many dispatches.

    The rest says which dispatches are counted, and is empty for all. `iterations` numbers the
    launches of each kernel from 1, `dispatches` those of a process from 1, `gpus` the GPUs from 0.
    """

    groups: tuple[tuple[str, ...], ...]
    rotate: int = 0
    include: str = ""
    exclude: str = ""
    iterations: tuple[range, ...] = ()
    dispatches: tuple[range, ...] = ()
    gpus: tuple[int, ...] = ()

    @property
    def is_filtered(self) -> bool:
        return any((self.include, self.exclude, self.iterations, self.dispatches, self.gpus))


def read_request(path: str | Path) -> list[Job]:
    from rocprof_pipeline.metrics.documents import read_bytes

    return parse_request(read_bytes(path), str(path))


def parse_request(data: bytes, source: str) -> list[Job]:
    """The format is told by the content."""
    from rocprof_pipeline.metrics.documents import parse_document

    text = data.decode("utf-8-sig", errors="replace")
    lines = [line.partition("#")[0].strip() for line in text.splitlines()]
    if _TEXT_LINE.match(next(filter(None, lines), "")):
        return [_text_job(lines, source)]
    try:
        document = parse_document(data, source)
    except SourceError as error:
        raise SourceError(source, f"{error.cause}; a request has 'pmc:' lines or 'jobs'") from error
    if jobs := document.list_of("jobs", type(document)):
        return [_listed_job(job) for job in jobs]
    raise document.error("'jobs' is empty")


def request_text(passes: Sequence[Sequence[str]], format: str) -> str:
    if format == "txt":
        return "".join(f"pmc: {' '.join(names)}\n" for names in passes)
    if format in ("yaml", "yml"):
        return "jobs:\n" + "".join(f"  - pmc: {json.dumps(names)}\n" for names in passes)
    if format == "json":
        return json.dumps({"jobs": [{"pmc": names} for names in passes]}, indent=2) + "\n"
    raise ProfilerError(f"rocprofv3 reads requests as txt, yaml or json, not as {format!r}.")


def _text_job(lines: list[str], source: str) -> Job:
    """Filters hold for the whole file, wherever they stand."""
    found: dict[str, list[Any]] = {key: [] for key in _TEXT_VALUES}
    for number, line in enumerate(lines, 1):
        try:
            if match := _TEXT_LINE.fullmatch(line):
                found[match[1]] += _TEXT_VALUES[match[1]](match[2].strip())
            elif line:
                raise ValueError(f"{line[:80]!r} does not start with pmc:, gpu:, range: or kernel:")
        except ValueError as error:
            raise SourceError(source, f"line {number}: {error}") from error
    return Job(
        tuple(filter(None, found["pmc"])),
        include="|".join(map(re.escape, found["kernel"])),
        dispatches=tuple(found["range"]),
        gpus=tuple(found["gpu"]),
    )


def _listed_job(job: "Entries") -> Job:
    if repeated := sorted(job.repeated):
        raise job.error(f"'{repeated[0]}' is given more than once; each pass is a job of its own")
    rotating = job.field("pmc_groups", list, [])
    if rotating and job.get("pmc"):
        raise job.error("a job has either 'pmc' or 'pmc_groups'")
    pmc = job.get("pmc") or []
    nested = isinstance(pmc, list) and all(isinstance(group, list) for group in pmc)
    try:
        return Job(
            tuple(filter(None, map(_counters, rotating or (pmc if nested else [pmc])))),
            rotate=max(1, _whole(str(job.get("pmc_group_interval") or 1))) if rotating else 0,
            include=job.field("kernel_include_regex", str, ""),
            exclude=job.field("kernel_exclude_regex", str, ""),
            iterations=tuple(_iterations(job.get("kernel_iteration_range"))),
        )
    except ValueError as error:
        raise job.error(str(error)) from error


def _words(text: str) -> list[str]:
    return text.replace(",", " ").split()


def _whole(word: str) -> int:
    if not re.fullmatch(_NUMBER, word):
        raise ValueError(f"{word[:80]!r} is not a whole number")
    return int(word)


def _counters(listed: object) -> tuple[str, ...]:
    names: list[str] = []
    for item in listed if isinstance(listed, list) else [listed]:
        if not isinstance(item, str):
            raise ValueError("counters must be given as a list of names")
        names += _words(item)
    for name in names:
        if not _COUNTER.fullmatch(name):
            raise ValueError(f"{name[:80]!r} is not the name of a counter")
    return tuple(dict.fromkeys(names))


def _dispatches(text: str) -> Iterator[range]:
    """rocprof's "3:9", "3:" and "3" count from 0 and leave the end out."""
    if match := re.fullmatch(rf"{_NUMBER}(?:\s*(:)\s*{_NUMBER}?)?", text):
        start = int(match[1]) + 1
        stop = int(match[3]) + 1 if match[3] else NO_END
        yield _filled(start, stop if match[2] else start + 1, text)
    elif text:
        raise ValueError(f"{text[:80]!r} is not a range such as 3:9, 3: or 3")


def _iterations(given: object) -> Iterator[range]:
    """rocprofv3's "[1, 3, [5-8]]", as text or as YAML, includes both ends."""
    text = re.sub(r"[\[\]',]", " ", "" if given is None else str(given))
    for word in "-".join(part.strip() for part in text.split("-")).split():
        match = re.fullmatch(rf"{_NUMBER}(?:-{_NUMBER})?", word)
        if not match:
            raise ValueError(f"{word[:80]!r} is not an iteration or a range such as 5-8")
        yield _filled(int(match[1]), int(match[2] or match[1]) + 1, word)


def _filled(start: int, stop: int, written: str) -> range:
    if start >= stop:
        raise ValueError(f"the range {written!r} is empty")
    return range(start, stop)


_TEXT_VALUES: dict[str, Any] = {
    "pmc": lambda text: [_counters(text)],
    "gpu": lambda text: map(_whole, _words(text)),
    "range": _dispatches,
    "kernel": _words,
}
