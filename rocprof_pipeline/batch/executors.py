"""Where a batch's work runs: on local processes, or on a Dask cluster."""

import gc
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, TypeVar

import loky

from rocprof_pipeline.kernels.threads import thread_count
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.extras import optional
from rocprof_pipeline.tables.status import Status

Task = TypeVar("Task")
Result = TypeVar("Result")

Progress = Callable[[int, int], object] | None

CONNECT_TIMEOUT_S = 10
# A worker ends after this long without work, and so does one whose parent was killed.
_IDLE_S = 30


@dataclass(frozen=True)
class Work:
    executor: Executor
    progress: Progress = None

    def outcomes(
        self, work: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Result | ProfilerError]]:
        """Each task as it ends, with its result or with what went wrong."""
        futures = {self.executor.submit(work, task): task for task in tasks}
        for done, future in enumerate(as_completed(futures), 1):
            try:
                outcome: Result | ProfilerError = future.result()
            except Exception as error:  # Whatever it was costs only this task.
                outcome = _explained(error)
            if self.progress:
                self.progress(done, len(futures))
            yield futures[future], outcome


@contextmanager
def working(workers: int | None, scheduler: str | None, progress: Progress) -> Iterator[Work]:
    if workers is not None and (not isinstance(workers, int) or workers < 1 or scheduler):
        raise ProfilerError("Give a number of workers, 1 or more, or a scheduler, but not both.")
    if scheduler is None:
        executor = Processes(workers or thread_count())
        try:
            yield Work(executor, progress)
        finally:
            executor.shutdown(cancel_futures=True)
        return
    try:
        client = optional("distributed").Client(
            scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False
        )
    except (OSError, ValueError) as error:
        message = f"No Dask scheduler answers at {scheduler}: {error}"
        raise ProfilerError(message, Status.NOT_AVAILABLE) from error
    with client:
        yield Work(client.get_executor(pure=False), progress)


def _explained(error: BaseException) -> ProfilerError:
    if isinstance(error, ProfilerError):
        return error
    return ProfilerError(f"{type(error).__name__}: {error}", Status.ERROR)


def _in_worker(work: Callable[..., Result], *arguments: Any) -> Result:
    _freeze_modules()
    return work(*arguments)


@cache
def _freeze_modules() -> None:
    """They are imported by now, and stay. Without psutil, loky collects garbage every second."""
    gc.freeze()


class Processes(ThreadPoolExecutor):
    """Each thread hands its calls to a pool of one process, since a worker that dies fails all
    calls of its pool. loky's workers neither fork nor run the user's script again."""

    def __init__(self, workers: int) -> None:
        super().__init__(workers)
        threads = str(max(1, thread_count() // workers))
        self._environment = {
            "POLARS_MAX_THREADS": os.environ.get("POLARS_MAX_THREADS", threads),
            "ROCPROF_PIPELINE_THREADS": threads,
        }
        self._pools: dict[int, Any] = {}
        self._starting = threading.Lock()
        self._closed = False

    def submit(self, work: Callable[..., Any], /, *arguments: Any) -> Any:  # type: ignore[override]
        return super().submit(self._call, work, arguments)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Work under way is cut off, which a lake is made to bear."""
        super().shutdown(wait=False, cancel_futures=cancel_futures)
        with self._starting:
            self._closed, pools = True, list(self._pools.values())
        for pool in pools:
            pool.shutdown(kill_workers=sys.exception() is not None)
        super().shutdown(wait)

    def _call(self, work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        thread = threading.get_ident()
        with self._starting:
            if self._closed:
                raise CancelledError
            if thread not in self._pools:
                self._pools[thread] = loky.ProcessPoolExecutor(
                    1,
                    timeout=_IDLE_S,
                    # The parent answers Ctrl-C.
                    initializer=partial(signal.signal, signal.SIGINT, signal.SIG_IGN),
                    env=self._environment,
                )
            future = self._pools[thread].submit(_in_worker, work, *arguments)
        try:
            return future.result()
        except loky.BrokenProcessPool as error:
            del self._pools[thread]
            end = "".join(re.findall(r"\{(.+)\}", str(error))[:1])
            raise ProfilerError(f"its worker died: {end or error}", Status.ERROR) from error
