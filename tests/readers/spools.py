"""Spools written in Python from the description of the format, to be damaged at will."""

import struct

import numpy as np

from rocprof_pipeline.readers.formats.spool.frames import HEADER, MAGIC, VERSION, WORDS, Kind


def frame(kind, payload):
    payload += bytes(-len(payload) % 8)
    start = struct.pack("<IH", 8 + len(payload), kind)
    total = int(np.frombuffer(start + b"\0\0" + payload, np.uint64).sum())
    return start + struct.pack("<H", total % 65521) + payload


def text(*fields):
    return b"".join(
        field if isinstance(field, bytes) else str(field).encode()
        for each in fields
        for field in (each, b"\x1f")
    )


def words(kind, **stated):
    return np.array([stated.get(name, 0) for name in WORDS[kind]], np.int64).tobytes()


def payloads(dispatches=3, kernel="saxpy"):
    """Kinds and payloads of a sound run. SQ_WAVES of engine E reads 10 * dispatch + E,
    in 32 bits for every second dispatch."""
    gpu = ("type", "GPU", "name", "gfx90a", "node_id", 1, "simd_count", 416, "simd_per_cu", 4)
    engines = np.zeros((8, 8), np.int64)
    engines[:, 4] = range(8)
    yield (
        Kind.PROCESS,
        text("pid", 7, "host", "node", "start_ns", 1, "counted", 1, "sdk_version", 600),
    )
    yield Kind.AGENT, text(*gpu, "array_count", 8, "simd_arrays_per_engine", 1)
    yield Kind.KERNEL, words(Kind.KERNEL, kernel_id=1) + text(kernel, "saxpy.kd")
    yield (
        Kind.LAYOUT,
        words(Kind.LAYOUT, layout_id=1, count=8) + engines.tobytes() + text("SQ_WAVES"),
    )
    for n in range(1, dispatches + 1):
        stated = {"dispatch_id": n, "agent_id": 1, "kernel_id": 1, "counted": 1, "layout_id": 1}
        stated |= {"start_ns": 100 * n, "end_ns": 100 * n + 50}
        yield Kind.DISPATCH, words(Kind.DISPATCH, **stated)
        values = (10 * n + np.arange(8)).astype(np.float64 if n % 2 else np.uint32)
        head = words(Kind.SAMPLES, count=8, value_bytes=values.itemsize, **stated)
        yield Kind.SAMPLES, head + values.tobytes()
    times = {"start_ns": 5, "end_ns": 9, "correlation_id": 1}
    yield Kind.CALL, words(Kind.CALL, **times) + text("HSA_CORE_API", "hsa_memory_free", "ptr", 1)
    yield Kind.COPY, words(Kind.COPY, operation=2, **times)
    yield Kind.RANGE, words(Kind.RANGE, **times) + text("step")
    yield (
        Kind.DIAGNOSTIC,
        words(Kind.DIAGNOSTIC, count=1) + text("serialized_kernels", "one at a time"),
    )
    yield Kind.END, words(Kind.END, end_ns=1000)


def spool(parts, version=VERSION):
    return HEADER.pack(MAGIC, version, 0) + b"".join(frame(*part) for part in parts)
