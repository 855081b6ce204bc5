"""Capturing a block of this process."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from types import TracebackType
from typing import Self

import polars as pl

from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.assembly.from_files import FileCapture
from rocprof_pipeline.capture import arming, driver, library
from rocprof_pipeline.capture.operators import NONE_SEEN, has_ranges, observed
from rocprof_pipeline.capture.request import REQUEST_VARIABLE, Extras, Request, requests
from rocprof_pipeline.capture.rocm import Rocm
from rocprof_pipeline.capture.sdk_counters import SdkCounters
from rocprof_pipeline.capture.spools import Destination, Spools
from rocprof_pipeline.capture.tailing import Tail
from rocprof_pipeline.planning.configs import CounterConfig
from rocprof_pipeline.planning.requests import Job
from rocprof_pipeline.profile.opening import UserDefinitions, options_of
from rocprof_pipeline.profile.profile import Profile
from rocprof_pipeline.query.journal import Journal
from rocprof_pipeline.query.scope import Options
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.tables.errors import ProfilerError, ProfilerWarning
from rocprof_pipeline.tables.status import Status

Names = str | Sequence[str]

_POLL_SECONDS = 0.1
_REFUSALS = {
    Status.CONTEXT_CONFLICT: "Another capture or profiler is at work in this process.",
    Status.CONFIGURATION_LOCKED: "A forked child cannot capture. Start workers with spawn.",
    Status.OUT_OF_RESOURCES: "The spool cannot be written.",
}


def capture(
    metrics: Names | CounterConfig = (),
    *,
    rotate: bool = False,
    device_metrics: Names = (),
    interval: float = 0.01,
    calls: Names = (),
    operators: bool = False,
    code_objects: bool = False,
    pc_sampling: bool = False,
    kernels: str = "",
    exclude_kernels: str = "",
    dispatches: range | None = None,
    gpus: Sequence[int] = (),
    definitions: UserDefinitions = None,
    on_batch: Callable[[Profile], object] | None = None,
    destination: Destination | None = None,
) -> "Run":
    """Capture the kernels, copies and ROCTx ranges of a `with` block, in a process that `arm` has
    prepared.

    The counters behind `metrics`, or behind a goal such as "verdict", are read for each dispatch.
    If they need several passes, those take turns across each kernel's dispatches; `Run.repeat` runs
    the work once for each instead, unless they are to `rotate`. Or else the counters behind
    `device_metrics` are read for the whole GPU, every `interval` seconds.

    `calls` names the API functions to trace: "hsa", "hip", domains,
    functions or globs, with "!" before those to leave out. `operators` adds PyTorch's, with their
    shapes, for the thread that enters the block. `code_objects` adds the kernels' true registers
    and spills. `pc_sampling` adds those and `pc_samples`, and cannot go with any counters.

    Only some dispatches are kept if `kernels` or `exclude_kernels` (regular expressions),
    `dispatches` (counted from 1) or `gpus` (from 0) say so. `on_batch` gets a `Profile` of what is
    new, on a thread of its own. With a `destination`, the capture is added to that lake.

    >>> import rocprof_pipeline as rp
    >>> try:
    ...     with rp.capture(["FETCH_SIZE", "VALUBusy"]) as run:
    ...         pass  # Launch kernels here.
    ... except rp.ProfilerError as error:
    ...     print(str(error).partition(":")[0])
    ROCm was not found
    """
    names = metrics.counters if isinstance(metrics, CounterConfig) else _listed(metrics)
    device = _listed(device_metrics)
    if REQUEST_VARIABLE in os.environ:
        raise ProfilerError("`record` is already capturing this process.", Status.CONTEXT_CONFLICT)
    options = options_of(definitions, False, "null")
    arming.arm_for(
        options.definitions,
        None,
        counters=bool(names),
        device_sampling=bool(device),
        code_objects=code_objects,
        pc_sampling=pc_sampling,
    )
    if isinstance(metrics, CounterConfig):
        _require_its_gpu(metrics, gpus)
    spans = () if dispatches is None else (dispatches,)
    job = Job((names,) if names else (), 0, kernels, exclude_kernels, (), spans, tuple(gpus))
    (request,) = requests(
        [job],
        SdkCounters(Rocm.of_this_process(), options.definitions),
        Extras(_listed(calls), operators, code_objects, pc_sampling),
        device=device,
        interval=interval,
        rotate=True,
    )
    if isinstance(metrics, CounterConfig):
        request = replace(request, groups={str(metrics._agent.architecture): (names,)})
    return Run(request, rotate or bool(device), options, on_batch, destination)


def _require_its_gpu(config: CounterConfig, indexes: Sequence[int]) -> None:
    """A config counts on the GPUs of its architecture. Any that are named must be such."""
    architecture = config._agent.architecture
    chosen = [gpu for gpu in driver.gpus() if not indexes or gpu.index in indexes]
    others = [gpu for gpu in chosen if gpu.agent.architecture != architecture]
    if others and (indexes or others == chosen):
        message = f"The config belongs to a {architecture}, not to {others[0]}."
        raise ProfilerError(message, Status.AGENT_MISMATCH)


def _listed(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


class Run:
    """One captured block, which `capture` gives.

    >>> import rocprof_pipeline as rp
    >>> def slowest(run: rp.Run):
    ...     return run.profile.kernel_stats().head(3).collect()
    """

    def __init__(
        self,
        request: Request,
        rotate: bool,
        options: Options,
        on_batch: Callable[[Profile], object] | None,
        destination: Destination | None,
    ) -> None:
        self._options, self._on_batch = options, on_batch
        self._request, self._rotate, self._destination = request, rotate, destination
        self._ended, self._observing = threading.Event(), ExitStack()
        self._pid: int | None = None
        self._profile: Profile | None = None
        self._delivery: Future[None] | None = None

    def __enter__(self) -> Self:
        if self._pid is not None:
            raise ProfilerError("A run is one block. Call rp.capture() again for the next.")
        self._spools = Spools(self._destination)
        try:
            if self._request.extras.operators:
                self._observing.enter_context(observed())
            self._begin(self._request, 1)
        except BaseException:
            self._observing.close()
            self._spools.remove()
            raise
        self._pid, self._tail = os.getpid(), Tail(self._spools.folder)
        arming.spare_children()
        if self._on_batch:
            thread = ThreadPoolExecutor(1, thread_name_prefix="rocprof_pipeline-batches")
            self._delivery = thread.submit(self._deliver, self._on_batch)
            thread.shutdown(wait=False)
        return self

    def repeat(self, work: Callable[[], object]) -> Profile:
        """In place of a `with` block: call `work` once for each pass, and give one profile in which
        every launch has all the counters. It must launch the same kernels each time.

        >>> import rocprof_pipeline as rp
        >>> def traffic(step):
        ...     profile = rp.capture(["FETCH_SIZE", "WRITE_SIZE"]).repeat(step)
        ...     return profile.metrics("FETCH_SIZE", "WRITE_SIZE").collect()
        """
        self._request, *others = [self._request] if self._rotate else self._request.passes()
        with self:
            work()
            for pass_id, request in enumerate(others, 2):
                library.tool().rocprof_pipeline_end()
                if self._spools.calls_for(request):
                    self._begin(request, pass_id)
                    work()
        return self.profile

    def _begin(self, request: Request, pass_id: int) -> None:
        text = request.text(self._spools.folder, self._spools.run, pass_id)
        if number := library.tool().rocprof_pipeline_begin(os.fsencode(text)):
            status = Status(number) if number in set(Status) else Status.ERROR
            diagnostics = self._spools.capture().read_diagnostics()
            causes = [f"{each.message}." for each in diagnostics if each.severity == "data_loss"]
            raise ProfilerError(" ".join(causes) or _REFUSALS.get(status, status.name), status)

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._pid != os.getpid():
            return
        with self._observing:
            self._observing.callback(self._ended.set)
            library.tool().rocprof_pipeline_end()
        arming.spare_children()
        failure = self._delivery and self._delivery.exception()
        captured = self._spools.finish()
        self._profile = self._profile_of(captured)
        if error is None and failure:
            raise failure
        if error is None:
            _check(captured)
            if self._request.extras.operators and not has_ranges(captured):
                warnings.warn(NONE_SEEN, ProfilerWarning, stacklevel=2)
            if not self._rotate:
                _check_turns(self._profile, self._request)
            self._profile._selection.options.journal.announce(captured.diagnostics())

    @property
    def profile(self) -> Profile:
        """The whole block, once it has ended.

        >>> import rocprof_pipeline as rp
        >>> def bandwidth(run: rp.Run):
        ...     return run.profile.metrics(gb_per_s="FETCH_SIZE*1024/duration_ns").collect()
        """
        if self._profile is None:
            raise ProfilerError("The profile is there after the block. Within it, use batches().")
        return self._profile

    def batches(self) -> Iterator[Profile]:
        """What has arrived since the last call, as small profiles of whole dispatches. It never
        waits. After the block it gives the rest, unless that went to a destination.

        >>> import rocprof_pipeline as rp
        >>> def watch(run: rp.Run):
        ...     for batch in run.batches():
        ...         print(batch.metrics("VALUBusy", by="kernel_name").collect())
        """
        if self._pid is None:
            raise ProfilerError("The block has not begun: use the run in a `with` statement.")
        return self._batches_of(self._tail)

    def _batches_of(self, tail: Tail) -> Iterator[Profile]:
        for process in tail.batches():
            yield self._profile_of(FileCapture(process.prefix, [process]))

    def _deliver(self, on_batch: Callable[[Profile], object]) -> None:
        tail, ended = Tail(self._spools.folder), False
        while not ended:
            ended = self._ended.wait(_POLL_SECONDS)
            for batch in self._batches_of(tail):
                on_batch(batch)

    def _profile_of(self, captured: Capture) -> Profile:
        # A journal holds on to its captures, so each batch has its own.
        return Profile(Selection([captured], replace(self._options, journal=Journal(False))))


def _check(captured: Capture) -> None:
    if not arming.is_configured() and arming.runtime_has_started():
        raise arming.too_late()
    if not any(frame.height for frame in captured.read_batches("dispatches", ["dispatch_id"])):
        message = "The block saw no kernel: none was launched, or a filter or a pause left none."
        warnings.warn(message, ProfilerWarning, stacklevel=3)


def _check_turns(profile: Profile, request: Request) -> None:
    """The user did not ask for rotation, and so may not know what it leaves out."""
    passes = {key: len(groups) for key, groups in request.groups.items() if len(groups) > 1}
    if not passes:
        return
    needed = pl.col("architecture").replace_strict(passes, default=1).alias("passes")
    launches = profile.dispatches.group_by("agent_id", "kernel_name", needed).len()
    few = launches.filter(pl.col("len") < pl.col("passes")).collect()
    if few.height:
        message = (
            f"These metrics need {few['passes'].max()!s} passes, which took turns. Kernels that "
            f"ran fewer times than that lack some counters: {few.height:,} of them. To get all, "
            "use rp.capture(...).repeat(function)."
        )
        warnings.warn(message, ProfilerWarning, stacklevel=3)
