"""Kernels kept as machine code, and called without numba.

Loading a kernel from numba's own cache takes the whole compiler along, and longer than most
kernels run. Here numba is needed once for each kernel, type of arguments and processor.
"""

import ctypes
import os
import threading
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.ctypeslib import as_ctypes_type
from xxhash import xxh3_128

# The statuses of a function that returned a value, and None.
_RETURNED = 0, -2
_DIGEST_BYTES = 16
_loading = threading.Lock()
# Sources are read as they are imported. By a kernel's first call, an upgrade may have changed them.
_SOURCES = xxh3_128(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))


class _Compiled(NamedTuple):
    """The types that a kernel returns, and its object file."""

    results: list[str]
    code: bytes


class Kernel:
    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        self.function, self.options = function, options
        self._source = xxh3_128(Path(function.__code__.co_filename).read_bytes()).digest()
        self._loaded: dict[tuple[Any, ...], _Entry] = {}

    def __call__(self, *arguments: Any) -> Any:
        kinds = tuple(map(_kind, arguments))
        if (entry := self._loaded.get(kinds)) is None:
            with _loading:
                if (entry := self._loaded.get(kinds)) is None:
                    entry = self._loaded[kinds] = _Entry(
                        self._compiled(kinds, arguments), arguments
                    )
        return entry(self.function.__name__, arguments)

    @cached_property
    def _dispatcher(self) -> Any:
        from rocprof_pipeline.kernels.compiler import njit

        return njit(self.function, **self.options)

    @property
    def _numba_type_(self) -> Any:
        """What numba asks of an object that it meets in another kernel."""
        return self._dispatcher._numba_type_

    def _compiled(self, kinds: tuple[Any, ...], arguments: Sequence[Any]) -> _Compiled:
        key = xxh3_128(_circumstances() + self._source + repr(kinds).encode()).hexdigest()
        paths = [folder / f"{self.function.__name__}-{key}.kernel" for folder in _folders()]
        if not (found := next(filter(None, map(_read, paths)), None)):
            from rocprof_pipeline.kernels.compiler import object_file

            _keep(found := _Compiled(*object_file(self._dispatcher, arguments, _host())), paths)
        return found


def _kind(argument: Any) -> Any:
    """All that numba compiles a function anew for."""
    if not isinstance(argument, np.ndarray):
        return type(argument)
    flags = argument.flags
    layout = "C" if flags.c_contiguous else flags.f_contiguous
    return argument.dtype, argument.ndim, layout, flags.writeable, flags.aligned


class _Entry:
    """A function in this process's memory. ctypes lets go of the GIL while it runs."""

    def __init__(self, compiled: _Compiled, arguments: Sequence[Any]) -> None:
        import llvmlite.binding as llvm

        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly("", llvm.create_context()), _host()
        )
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(compiled.code))
        self._engine.finalize_object()
        kinds = [
            ctypes.py_object if isinstance(its, np.ndarray) else as_ctypes_type(np.dtype(type(its)))
            for its in arguments
        ]
        prototype = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_void_p, *kinds)
        self._function = prototype(self._engine.get_function_address("entry"))
        self._results = np.dtype([("", kind) for kind in compiled.results], align=True)

    def __call__(self, name: str, arguments: Sequence[Any]) -> Any:
        room, error = ctypes.create_string_buffer(self._results.itemsize + 8), ctypes.c_void_p()
        if self._function(room, ctypes.byref(error), *arguments) not in _RETURNED:
            raise RuntimeError(f"the kernel {name} raised an exception")
        if not self._results.itemsize:
            return None
        results = np.frombuffer(room.raw, self._results, 1).item()
        return results if len(results) > 1 else results[0]


def _host() -> Any:
    """This processor, as LLVM's target."""
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    cpu, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(cpu, features, opt=3, jit=True)


@cache
def _circumstances() -> bytes:
    """What else the code depends on. Machines that share a folder may differ in all of it."""
    import llvmlite.binding as llvm
    from llvmlite import __version__

    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    facts = __version__, llvm.get_process_triple(), processor, os.environ.get("NUMBA_BOUNDSCHECK")
    return repr(facts).encode() + _SOURCES.digest()


def _folders() -> list[Path]:
    """The places of numba's own cache."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen)]
    own = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    folders = Path(__file__).with_name("__pycache__"), Path(own, "numba")
    return [folder for folder in folders if folder.is_absolute()]


def _read(path: Path) -> _Compiled | None:
    with suppress(OSError):
        content = path.read_bytes()
        if xxh3_128(body := content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return msgspec.msgpack.decode(body, type=_Compiled)
    return None


def _keep(compiled: _Compiled, paths: list[Path]) -> None:
    """At the first of the paths that can be written, if any."""
    body = msgspec.msgpack.encode(compiled)
    for path in paths:
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(xxh3_128(body).digest() + body)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            return
