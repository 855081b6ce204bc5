"""The tool library, and the few of its functions that Python calls."""

import ctypes
import os
from functools import cache
from pathlib import Path

from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

_BUILT = Path(__file__).with_name("tool") / "librocprof_pipeline.abi3.so"


def tool_path() -> Path:
    return Path(os.environ.get("ROCPROF_PIPELINE_TOOL") or _BUILT).absolute()


def ranges_path() -> Path:
    """The library that takes PyTorch's ROCTx ranges, which is built beside the tool."""
    return tool_path().with_name("librocprof_pipeline_roctx.abi3.so")


def tool() -> ctypes.CDLL:
    """Loading it here proves that the SDK can, which aborts the program if it cannot."""
    return _loaded(tool_path())


@cache
def _loaded(path: Path) -> ctypes.CDLL:
    try:
        if ":" in str(path):
            raise OSError("the SDK would split its path at the colon")
        library = ctypes.CDLL(str(path))
        library.rocprof_pipeline_accepts.restype = ctypes.c_bool
        library.rocprof_pipeline_obstacle.restype = ctypes.c_char_p
    except (OSError, AttributeError) as error:
        raise ProfilerError(
            f"The tool library cannot be loaded ({error}). It is built when the package is "
            "installed on Linux with a C compiler: install gcc, then the package again.",
            Status.NOT_AVAILABLE,
        ) from error
    return library
