"""Spreading serial kernels over the cores that this process may use."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import cache
from itertools import pairwise
from typing import Any, TypeVar

from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

Task = TypeVar("Task")
Result = TypeVar("Result")

# Below this many values, handing work to a thread costs more than it saves.
_WORTH_A_THREAD = 1 << 17
# Each thread that reads ahead holds tens of megabytes.
_MOST_AHEAD = 8


def is_exiting() -> bool:
    """Pools take no more work once the main thread has ended, as in a user's `atexit` handler."""
    return not threading.main_thread().is_alive()


class _OnThisThread(Executor):
    def submit(self, work: Callable[..., Result], /, *its: Any, **named: Any) -> Future[Result]:
        done = Future[Result]()
        try:
            done.set_result(work(*its, **named))
        except Exception as error:
            done.set_exception(error)
        return done


def pool_of(threads: int) -> Executor:
    """One that also works while Python exits."""
    return _OnThisThread() if is_exiting() else ThreadPoolExecutor(threads)


def thread_count() -> int:
    """ROCPROF_PIPELINE_THREADS, or else polars' count (the CPU mask and quota), capped by Slurm."""
    if is_exiting():
        return 1
    chosen = os.environ.get("ROCPROF_PIPELINE_THREADS")
    if not chosen:
        from polars import thread_pool_size

        slurm, granted = os.environ.get("SLURM_CPUS_PER_TASK", ""), thread_pool_size()
        return max(1, min(granted, int(slurm))) if slurm.isdecimal() else granted
    if not chosen.isdecimal() or int(chosen) < 1:
        raise ProfilerError(f"ROCPROF_PIPELINE_THREADS is {chosen!r}; it must be 1 or more.")
    return int(chosen)


@cache
def _pool(threads: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(threads, thread_name_prefix="rocprof_pipeline")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@cache
def _first_user() -> int:
    return os.getpid()


def refuse_fork() -> None:
    """Call before polars is used. Its threads are not copied to a child, which would hang."""
    if _first_user() != os.getpid():
        raise ProfilerError(
            "This process was forked from one that had used rocprof_pipeline, and polars cannot "
            'run in it. Start workers with spawn: multiprocessing.get_context("spawn").',
            Status.NOT_AVAILABLE,
        )


def in_threads(work: Callable[[Task], Result], tasks: Iterable[Task]) -> list[Result]:
    """`work` on each task, in order. `work` must not itself call this."""
    tasks = list(tasks)
    threads = thread_count()
    if threads == 1 or len(tasks) < 2:
        return [work(task) for task in tasks]
    return list(_pool(threads).map(work, tasks))


def over_rows(work: Callable[[int, int], Result], rows: int, width: int = 1) -> list[Result]:
    """`work(start, stop)` on one share of the rows for each thread."""
    shares = max(1, min(thread_count(), rows * width // _WORTH_A_THREAD, rows))
    bounds = [rows * share // shares for share in range(shares + 1)]
    return in_threads(lambda share: work(*share), pairwise(bounds))


def read_ahead(
    work: Callable[[Task], Result], tasks: Iterable[Task], threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, while threads of its own, by default one a core, work on the next few tasks."""
    threads = threads or min(thread_count(), _MOST_AHEAD)
    if threads == 1:
        yield from map(work, tasks)
        return
    started: deque[Future[Result]] = deque()
    with pool_of(threads) as pool:
        for task in tasks:
            started.append(pool.submit(work, task))
            if len(started) > threads:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
