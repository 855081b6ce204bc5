"""Making PyTorch push a range for each operator. This also runs in the user's own Python, which may
be older than ours and lack this package."""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

LIBRARIES_VARIABLE = "ROCPROF_PIPELINE_OPERATORS"


def hear_ranges(tool_path: str, ranges_path: str) -> None:
    tool, ranges = ctypes.CDLL(tool_path), ctypes.CDLL(ranges_path, os.RTLD_GLOBAL)
    ranges.rocprof_pipeline_connect(tool.rocprof_pipeline_push, tool.rocprof_pipeline_pop)


@contextmanager
def emitting() -> Iterator[None]:
    """For this thread, and for the threads in which autograd works on its behalf."""
    ranges = _new_ranges()
    _without_the_gpu(ranges.__enter__)
    try:
        yield
    finally:
        _without_the_gpu(ranges.__exit__, None, None, None)


def _new_ranges() -> Any:
    return importlib.import_module("torch.autograd.profiler").emit_nvtx(record_shapes=True)


def _without_the_gpu(call: Callable[..., object], *arguments: None) -> None:
    """emit_nvtx waits for the GPU, which would start it before the program has chosen one."""
    cuda: Any = importlib.import_module("torch.cuda")
    synchronize, cuda.synchronize = cuda.synchronize, lambda *_: None
    try:
        call(*arguments)
    finally:
        cuda.synchronize = synchronize


def emit_from_now_on() -> None:
    """A thread has room for one profiler, so ours gives way while the program runs its own."""
    _without_the_gpu(_new_ranges().__enter__)
    profiler: Any = importlib.import_module("torch.autograd.profiler")
    enable, disable = profiler._enable_profiler, profiler._disable_profiler
    thread, ours = threading.get_ident(), [True]

    def enable_theirs(*arguments: object) -> None:
        if ours and threading.get_ident() == thread:
            ours.clear()
            disable()
        enable(*arguments)

    def disable_theirs() -> object:
        result = disable()
        if threading.get_ident() == thread:
            _without_the_gpu(_new_ranges().__enter__)
            ours.append(True)
        return result

    profiler._enable_profiler, profiler._disable_profiler = enable_theirs, disable_theirs


class TorchFinder:
    """An entry of `sys.meta_path` that starts the ranges once the program has imported torch."""

    def __init__(self) -> None:
        self._is_asking = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        loader: Any = spec and spec.loader
        if loader is None:
            return spec
        execute = loader.exec_module

        def execute_and_emit(module: ModuleType) -> None:
            execute(module)
            try:
                emit_from_now_on()
            except Exception as error:  # Whatever this PyTorch lacks, the program runs on.
                sys.stderr.write(f"rocprof-pipeline: operators are not captured: {error}\n")

        loader.exec_module = execute_and_emit
        return spec


def watch_for_torch() -> None:
    hear_ranges(*os.environ[LIBRARIES_VARIABLE].split(":"))
    sys.meta_path.insert(0, TorchFinder())
