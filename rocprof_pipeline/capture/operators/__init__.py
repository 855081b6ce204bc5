"""PyTorch's operators as ROCTx ranges, in this process or in the Pythons that a command starts."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.capture import library
from rocprof_pipeline.capture.operators import observer
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

NONE_SEEN = (
    "No operator was seen. PyTorch must be imported after rp.arm() or, under `record`, by a Python "
    "that heeds PYTHONPATH, and be called from the thread that imported it or entered the block."
)


def has_ranges(capture: Capture) -> bool:
    return any(frame.height for frame in capture.read_batches("ranges", ["name"]))


def hear_ranges() -> None:
    """It works only before torch is imported, and only operators depend on it."""
    if library.ranges_path().exists():
        observer.hear_ranges(str(library.tool_path()), str(library.ranges_path()))


@contextmanager
def observed() -> Iterator[None]:
    with ExitStack() as stack:
        try:
            stack.enter_context(observer.emitting())
        except (ImportError, RuntimeError) as error:
            message = f"PyTorch's operators cannot be captured: {error}"
            raise ProfilerError(message, Status.NOT_AVAILABLE) from error
        yield


def variables() -> dict[str, str]:
    """What makes any Python run our `sitecustomize` as it starts."""
    folders = filter(None, (str(Path(__file__).parent), os.environ.get("PYTHONPATH")))
    libraries = f"{library.tool_path()}:{library.ranges_path()}"
    return {"PYTHONPATH": ":".join(folders), observer.LIBRARIES_VARIABLE: libraries}
