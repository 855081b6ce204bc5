"""From files, lakes and Arrow batches to a profile."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from rocprof_pipeline.assembly.agents import AgentSource
from rocprof_pipeline.assembly.capture import Capture
from rocprof_pipeline.discovery.find import find
from rocprof_pipeline.discovery.runs import Group
from rocprof_pipeline.kernels.threads import refuse_fork
from rocprof_pipeline.metrics.definitions import DefinitionSource, load
from rocprof_pipeline.profile.profile import Profile
from rocprof_pipeline.query.journal import Journal
from rocprof_pipeline.query.scope import Options, tag_columns
from rocprof_pipeline.query.selection import Selection
from rocprof_pipeline.readers.locations import Source
from rocprof_pipeline.tables.errors import ProfilerError

UserDefinitions = DefinitionSource | Sequence[DefinitionSource] | None
OverZero = Literal["zero", "null"]


def scan(
    source: Source | Iterable[Source],
    *,
    definitions: UserDefinitions = None,
    agent: AgentSource = None,
    group: Group = None,
    strict: bool = False,
    divide_by_zero: OverZero = "null",
) -> Profile:
    """Open a file, folder, glob, URL or lake, or a list of them. Formats are told by content.

    `definitions` is a file such as AMD's `counter_defs.yaml`, a dict of formulas, or a list of
    these in which the first wins. `agent` describes a GPU that the files do not, and `group`
    overrules which processes make one run. With `strict`, a warning or a loss is an error.
    `divide_by_zero="zero"` makes x/0 give 0, as in AMD's tools.

    >>> import tempfile, rocprof_pipeline as rp
    >>> lake = tempfile.mkdtemp()
    >>> _ = rp.simulate().write(lake)
    >>> profile = rp.scan(lake, definitions={"idle": "100 - GPU_UTIL"})
    >>> profile.metrics("idle", by=[]).collect().shape
    (1, 1)
    """
    options = options_of(definitions, strict, divide_by_zero)
    return Profile(opened(source, options, agent, group, keep=True))


def opened(
    source: Source | Iterable[Source],
    options: Options,
    agent: AgentSource,
    group: Group,
    keep: bool,
) -> Selection:
    found = find(source, group=group, agent=agent, keep=keep)
    captures: list[Capture] = list(found.captures)
    if found.lakes:
        from rocprof_pipeline.store.stored import open_lake

        lakes = [open_lake(lake, options.journal.report) for lake in found.lakes]
        stored = {each.read_id(): each for lake in lakes for each in lake}
        # A run that was converted beside its source counts once.
        captures = [each for each in captures if each.read_id() not in stored]
        captures += stored.values()
        scans = (lake[0].scan for lake in lakes if lake)
        keys = {key for scan in scans if scan for key in scan.tag_keys}
        options = replace(options, tags=tag_columns(keys))
    options.journal.report(None, found.diagnostics)
    for capture in found.captures:
        options.journal.announce(capture.diagnostics())
    return Selection(captures, options)


def from_samples(
    batches: Any,
    *,
    agent: Mapping[str, Any],
    counters: Mapping[int, str],
    definitions: UserDefinitions = None,
    strict: bool = False,
    divide_by_zero: OverZero = "null",
) -> Profile:
    """A profile of raw samples: `dispatch_id`, `instance_id` and `value`, in any order.

    `batches` is an Arrow table, a polars frame or an iterable of record batches. `agent` holds
    the driver's properties, and `counters` names the counter IDs. The rest is as for `scan`.

    >>> import pyarrow as pa, rocprof_pipeline as rp
    >>> ids = pa.array([7 << 48 | xcc for xcc in (0, 1)], pa.uint64())
    >>> table = pa.table({"dispatch_id": [1, 1], "instance_id": ids, "value": [30.0, 50.0]})
    >>> agent = {"name": "gfx942", "num_xcc": 2}
    >>> profile = rp.from_samples(table, agent=agent, counters={7: "GRBM_COUNT"})
    >>> profile.metrics("GRBM_COUNT_max").collect()["GRBM_COUNT_max"].item()
    50.0
    """
    from rocprof_pipeline.assembly.from_arrow import SamplesCapture

    options = options_of(definitions, strict, divide_by_zero)
    return Profile(Selection([SamplesCapture(batches, agent, counters)], options))


def options_of(
    definitions: UserDefinitions, strict: bool = False, divide_by_zero: str = "null"
) -> Options:
    refuse_fork()
    if divide_by_zero not in ("zero", "null"):
        raise ProfilerError(f'divide_by_zero is "zero" or "null", not {divide_by_zero!r}.')
    is_one = isinstance(definitions, str | Mapping) or not isinstance(definitions, Iterable)
    sources: Any = () if definitions is None else [definitions] if is_one else definitions
    over_zero = math.nan if divide_by_zero == "null" else 0.0
    return Options(Journal(strict), tuple(map(load, sources)), over_zero)
