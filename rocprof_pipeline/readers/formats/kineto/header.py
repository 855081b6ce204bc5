"""What a trace says of itself, from the two ends of its file."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from rocprof_pipeline.counters import gpus
from rocprof_pipeline.readers.files import SourceFile
from rocprof_pipeline.readers.large_json import MAX_RECORD_BYTES
from rocprof_pipeline.tables.errors import SourceError

OPENS_EVENTS = re.compile(rb'"traceEvents"\s*:\s*\[|\A(?:\xef\xbb\xbf)?\s*\[(?=\s*\{)')
_CLOSES_EVENTS = re.compile(rb'\]\s*(?:,\s*"[^"]*"\s*:|\}\s*\Z)')
_END_BYTES = 1 << 18
_TIME = re.compile(rb'"ts"\s*:\s*"?([0-9]{1,16})\b')
_HOST_CATEGORY = rb'"cat"\s*:\s*"(?:cpu_op|user_annotation|python_function|cuda_runtime|Operator)"'
_HOST_PID = re.compile(_HOST_CATEGORY + rb'[^{}]*?"pid"\s*:\s*"?([0-9]{1,18})\b')
_STATED_KEY = re.compile(
    r'"(baseTimeNanoseconds|distributedInfo|deviceProperties|\w+_version)"\s*:\s*'
)
_OTHER_VENDOR = re.compile(r"(?i)nvidia|tesla|geforce|quadro|intel")


@dataclass(frozen=True)
class Header:
    """`members` are all but the events, which begin at byte `events_at`. Times lack the base."""

    members: dict[str, Any]
    events_at: int
    size: int
    ends_in_bracket: bool
    pid: int | None
    first_ns: int | None
    last_ns: int | None
    is_fused: bool

    def integer(self, *path: str) -> int | None:
        value: Any = self.members
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, float):  # Some tools that write JSON again know only floats.
            value = f"{Decimal(repr(value)):.0f}"
        return int(value) if re.fullmatch(r"[0-9]{1,19}", str(value)) else None

    @property
    def devices(self) -> list[dict[str, Any]]:
        listed = self.members.get("deviceProperties")
        return [its for its in listed if isinstance(its, dict)] if isinstance(listed, list) else []

    @property
    def is_amd(self) -> bool:
        is_named = any(_OTHER_VENDOR.search(str(its.get("name"))) for its in self.devices)
        return not (is_named or self.members.keys() & {"cuda_runtime_version", "cupti_version"})

    @property
    def hip_version(self) -> str | None:
        number = self.integer("hip_runtime_version")
        return f"{number // 10**7}.{number // 10**5 % 100}.{number % 10**5}" if number else None

    def gpu(self) -> dict[str, Any] | None:
        """The kind of GPU, if all are of one. An event's device is no index into their list."""
        kinds = [_described(device, self.is_amd) for device in self.devices]
        return kinds[0] if kinds and all(kind == kinds[0] for kind in kinds) else None


@dataclass(frozen=True)
class Trace:
    """One process's part of a file, which is all of it unless it is fused from several ranks'."""

    file: SourceFile
    header: Header
    base_ns: int
    rank: int | None
    side_by_side: bool = False


def header_of(file: SourceFile) -> Header:
    size, tail = file.tail(_END_BYTES)
    with file.stream() as stream:
        head = stream.read(_END_BYTES)
        while not (opening := OPENS_EVENTS.search(head)):
            if len(head) >= MAX_RECORD_BYTES or not (more := stream.read(3 * len(head))):
                raise SourceError(file.name, "it is cut or damaged before its list of traceEvents")
            head += more
    tail = tail[max(0, opening.end() - (size - len(tail))) :]
    members = _members(head[: opening.end()] + b"]}") | _members_after(tail)
    events = head[opening.end() :] + tail
    times = [1000 * int(time) for time in _TIME.findall(events) if int(time)]
    pid = _HOST_PID.search(events)
    return Header(
        members,
        opening.end(),
        size,
        tail.rstrip().endswith((b"}", b"]")),
        int(pid[1]) if pid else None,
        min(times, default=None),
        max(times, default=None),
        b'"pid_raw"' in events,
    )


def _members_after(tail: bytes) -> dict[str, Any]:
    """After any earlier bracket, the rest of the file is not the rest of one object."""
    text, decoder = tail.decode("latin-1"), json.JSONDecoder(strict=False)
    for closing in _CLOSES_EVENTS.finditer(tail):
        with suppress(ValueError, RecursionError):
            return dict(decoder.decode('{"":[' + text[closing.start() :]))
    return _salvaged(text)


def _members(head: bytes) -> dict[str, Any]:
    text = head.decode("utf-8-sig", errors="replace")
    with suppress(ValueError, RecursionError):
        return dict(json.loads(text, strict=False))
    return _salvaged(text)


def _salvaged(text: str) -> dict[str, Any]:
    """Kineto writes the user's metadata unchecked, and a file may be cut among its last keys."""
    members, decoder = {}, json.JSONDecoder(strict=False)
    for key in _STATED_KEY.finditer(text):
        with suppress(ValueError, RecursionError):
            value, end = decoder.raw_decode(text, key.end())
            if end < len(text):
                members[key[1]] = value
    return members


def _described(device: dict[str, Any], is_amd: bool) -> dict[str, Any]:
    """The driver's properties, as far as all the products that it can be agree on them."""
    name, cus, memory = (device.get(key) for key in ("name", "numSms", "totalGlobalMem"))
    cus, memory = (its if type(its) is int and 0 < its < 1 << 62 else None for its in (cus, memory))
    stated = {"product_name": str(name) if name else None, "cu_count": cus}
    version = device.get("computeMajor"), device.get("computeMinor")
    fitting = [
        product
        for family in (gpus.families().values() if is_amd else ())
        for product in family.products
        if divmod(gpus.target_version(product.architecture) // 100, 100) == version
    ]
    words = set(re.findall(r"\w+", str(name).lower()))
    whole = [product for product in fitting if product.topology["cus"] == cus]
    named = [product for product in whole if product.name in words]
    sized = [its for its in whole if memory and its.memory_gib == round(memory / (1 << 30))]
    if not (chosen := named or sized or whole):
        # A partition, or a product that is not listed.
        architectures = {its.architecture for its in fitting if its.name in words}
        architectures = architectures or {its.architecture for its in fitting}
        return stated | {"name": architectures.pop() if len(architectures) == 1 else None}
    first, *others = (gpus.properties_of(product.name) for product in chosen)
    return {k: v for k, v in first.items() if all(its[k] == v for its in others)} | stated
