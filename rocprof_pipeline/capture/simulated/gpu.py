"""The simulated GPU as a process, which is what a live capture or a reader gives too."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import polars as pl

from rocprof_pipeline.capture.simulated import timeline
from rocprof_pipeline.capture.simulated.program import KERNELS, WORKGROUP_SIZE
from rocprof_pipeline.capture.simulated.readings import Readings
from rocprof_pipeline.counters.regrouping import Regrouper
from rocprof_pipeline.readers.records import STATED, Item, Process, Rows, Section
from rocprof_pipeline.tables.agents import PROPERTIES, Agent
from rocprof_pipeline.tables.frames import conform

LABEL = "simulated"
_CPU, _GPU, _PID = 0, 1, 1000
_SAMPLES_A_BATCH = 1 << 20


@dataclass(frozen=True)
class SimulatedRun:
    """Nothing is generated until a section is read, and then only a batch at a time."""

    properties: Mapping[str, Any]
    counters: Sequence[str]
    dispatches: int
    seed: int
    slowdown: Sequence[float]

    @property
    def _agent(self) -> Agent:
        return Agent.of(self.properties)

    def process(self) -> Process:
        thread = {"thread_id": _PID}
        copies: dict[str, int | str] = {
            "direction": "HOST_TO_DEVICE",
            "bytes": timeline.COPY_BYTES,
            "stream_id": 0,
        }
        agents = {"source_agent_id": _CPU, "destination_agent_id": _GPU}
        sections = [
            Section(frozenset({"kernels", "dispatches"}), self._dispatches),
            self._events("api_calls", timeline.Steps.api_calls, domain="HIP_RUNTIME_API", **thread),
            self._events(
                "memory_copies", timeline.Steps.memory_copies, **copies, **agents, **thread
            ),
            self._events("ranges", timeline.Steps.ranges, kind="range", **thread),
        ]
        if self.counters:
            readings = Readings(self._agent, self.counters, self.seed)
            sections.append(Section(frozenset({"samples"}), partial(self._samples, readings)))
        return Process(
            files=[],
            format=LABEL,
            prefix=LABEL,
            sections=sections,
            agents=self._agents(),
            counted=bool(self.counters),
            pid=_PID,
            host=LABEL,
            command=f"{LABEL} program",
            start_ns=timeline.START_NS,
            # With no files to hash, this is what makes the capture's ID.
            run=json.dumps({**vars(self), "properties": repr(self._agent)}),
            simulated=True,
        )

    def _steps(self) -> Iterator[timeline.Steps]:
        mhz = self._agent["max_engine_clk_fcompute"]
        return timeline.steps(self.dispatches, self.seed, self.slowdown, mhz)

    def _agents(self) -> pl.DataFrame:
        agent = self._agent
        product = self.properties.get("product_name") or agent.architecture
        cpu = {"type": "CPU", "name": f"{LABEL} CPU", "cpu_cores_count": 1}
        gpu = {
            **{name: int(n) for name, n in agent.numbers if name in PROPERTIES and abs(n) < 2**63},
            "max_waves_per_cu": int(agent["max_waves_per_simd"] * agent["simd_per_cu"]),
            "type": "GPU",
            "name": agent.architecture,
            "product_name": f"{product} ({LABEL})",
            "gpu_index": 0,
        }
        rows = [
            {**row, **dict.fromkeys(("agent_id", "node_id", "logical_node_id"), node)}
            for node, row in ((_CPU, cpu), (_GPU, gpu))
        ]
        return conform(pl.DataFrame(rows), STATED["agents"])

    def _dispatches(self) -> Iterator[Item]:
        kernels = pl.DataFrame(
            {
                "kernel_id": number,
                "kernel_name": f"{kernel.name}({kernel.arguments})",
                "vgpr_count": kernel.vgprs,
                "accum_vgpr_count": 0,
                "sgpr_count": 32,
                "lds_bytes": kernel.lds_bytes,
                "scratch_bytes": 0,
            }
            for number, kernel in enumerate(KERNELS)
        )
        yield Rows("kernels", kernels.head(self.dispatches))
        work_items = int(self._agent["cu_count"]) * WORKGROUP_SIZE
        grid = pl.Series([kernel.workgroups_per_cu * work_items for kernel in KERNELS])
        shapes = kernels.select(
            "lds_bytes",
            "scratch_bytes",
            **dict.fromkeys(("grid_size", "grid_x"), grid),
            **_constants(
                **dict.fromkeys(("workgroup_size", "workgroup_x"), WORKGROUP_SIZE),
                **dict.fromkeys(("grid_y", "grid_z", "workgroup_y", "workgroup_z"), 1),
                agent_id=_GPU,
                queue_id=1,
                stream_id=0,
                thread_id=_PID,
            ),
        )
        for steps in self._steps():
            launched = steps.dispatches()
            yield Rows("dispatches", launched.hstack(shapes[launched["kernel_id"]]))

    def _events(
        self, table: str, make: Callable[[timeline.Steps], pl.DataFrame], **constants: int | str
    ) -> Section:
        def read() -> Iterator[Item]:
            for steps in self._steps():
                yield Rows(table, make(steps).with_columns(**_constants(**constants)))

        return Section(frozenset({table}), read)

    def _samples(self, readings: Readings) -> Iterator[Item]:
        regrouper = Regrouper(readings.names, _GPU, self._agent)
        rows = max(1, _SAMPLES_A_BATCH // readings.width)
        for steps in self._steps():
            dispatches = steps.cycles()
            for start in range(0, len(dispatches.dispatch_ids), rows):
                yield from regrouper.blocks(*readings.samples(dispatches.part(start, start + rows)))


def _constants(**values: int | str) -> dict[str, pl.Expr]:
    return {
        name: pl.lit(value, pl.String if isinstance(value, str) else pl.Int64)
        for name, value in values.items()
    }
