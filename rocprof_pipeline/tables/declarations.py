"""The tables. Each is declared here and nowhere else.

Reading, filters, the cache, the lake, `check`, `export`, schemas/ and the reference follow from it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pyarrow as pa

from rocprof_pipeline.tables.agents import PROPERTIES

DIMENSIONS = ("xcc", "aid", "shader_engine", "shader_array", "wgp", "instance")

INT, REAL, TEXT, FLAG = pa.int64(), pa.float64(), pa.large_string(), pa.bool_()
INTS, TEXTS = pa.large_list(INT), pa.large_list(TEXT)
MOMENT = pa.timestamp("us", "UTC")


def column(name: str, kind: pa.DataType, description: str, unit: str = "") -> pa.Field:
    return pa.field(name, kind, metadata={"unit": unit, "description": description})


@dataclass(frozen=True)
class Table:
    """`row` says what one row is, and `owner` what it belongs to.

    The owner's keys come before `columns`. A filter keeps a dispatch's rows with their dispatch,
    narrows a process's by those columns that the table has, and keeps a capture's whole.

    A table of records has the words for them, and the profiler's option that they are
    `recorded_by`. Readers state its columns, but for those that are `computed`. With `traced_by`,
    each value of those columns can come from a pass of its own.
    """

    name: str
    row: str
    owner: Literal["capture", "process", "dispatch"]
    columns: list[pa.Field]
    records: str = ""
    recorded_by: str = ""
    computed: tuple[str, ...] = ()
    traced_by: tuple[str, ...] = ()

    @cached_property
    def schema(self) -> pa.Schema:
        capture_id = column("capture_id", TEXT, "Hash of the bytes of the capture's sources")
        keys = {"capture": (), "process": PROCESS_COLUMNS, "dispatch": (_DISPATCH_KEY,)}[self.owner]
        return pa.schema([capture_id, *keys, *self.columns], metadata={"description": self.row})

    @property
    def how_to_record(self) -> str:
        return f"The capture has no {self.records}. Profile again with {self.recorded_by}."


_PROCESS_KEY = column("process_key", INT, "Key into processes")
_HOST = column("host", TEXT, "Host name; clocks of different hosts cannot be compared")
_PID = column("pid", INT, "Process ID")
_RANK = column("rank", INT, "MPI or Slurm rank, where the source tells it")
_PASS = column("pass_id", INT, "Which execution of the program or of a replayed kernel")
_TIMED = column(
    "timed", FLAG, "Whether this is of the pass that time statistics of its table come from"
)
PROCESS_COLUMNS = (_PROCESS_KEY, _HOST, _PID, _RANK, _PASS, _TIMED)
_AGENT = column("agent_id", INT, "Key into agents")
_ARCHITECTURE = column("architecture", TEXT, "Such as gfx942; null for a CPU or if not stated")
_THREAD = column("thread_id", INT, "The host thread that made the call")
_CORRELATION = column("correlation_id", INT, "Links work to its call or range, within a process")
_STREAM = column("stream_id", INT, "HIP stream")
_INTERVAL = (
    column("start_ns", INT, "Start, on the host's clock", "ns"),
    column("end_ns", INT, "End, on the host's clock", "ns"),
    column("duration_ns", INT, "End less start; null if either is missing or reversed", "ns"),
)
_KERNEL_KEY = column("kernel_key", INT, "Key into kernels")
_KERNEL_NAME = column("kernel_name", TEXT, "The kernel's name, as the source gave it")
_DISPATCH_KEY = column("dispatch_key", INT, "One execution of a launch")
_DISPATCH_ID = column("dispatch_id", INT, "The source's number of the dispatch")
_COUNTER = column("counter", TEXT, "Name of a hardware counter or of a stored metric")
_DEFINITION = (
    _COUNTER,
    column("block", TEXT, "Hardware block; null for a metric"),
    column("formula", TEXT, "The formula that the capture states for a metric"),
    column("description", TEXT, "The description that the capture states"),
)
_PLACE = (
    column("code_object", INT, "The process's number of the code object; null if not stated"),
    column("address", INT, "ELF address in that code object; absolute for unknown code"),
    column("function", TEXT, "The function that the address lies in, where known"),
    column("instruction", TEXT, "Assembly text; null for unknown code"),
    column("source", TEXT, "file:line, or a chain of inlined places joined by ->, innermost first"),
)
_STALL = (
    column("issued", FLAG, "Whether the wave issued an instruction; null for host trap"),
    column("stall_reason", TEXT, "Why it did not, such as WAITCNT; null if it issued"),
)
_ENGINE = column("shader_engine", INT, "Shader engine")
_CU = column("cu", INT, "Compute unit, or on RDNA the workgroup processor")
_SLOT = (_ENGINE, _CU, column("simd", INT, "SIMD"), column("slot", INT, "Wave slot of the SIMD"))
_WAVE = column("wave", INT, "The wave's number among those traced in its dispatch")
_CYCLE = column("cycle", INT, "Time on the shader engine's own clock", "cycles")
_START_CYCLE = column("start_cycle", INT, "Start, on the shader engine's own clock", "cycles")
WAVE_STATES = ("idle", "executing", "waiting", "stalled")
_PC_SAMPLING = "--pc-sampling-beta-enabled"

_MODULE = column(
    "module", TEXT, "The innermost module; in a backward pass, that of the forward call"
)
_MODULE_PATH = column("module_path", TEXT, "Modules from the outermost down to it, joined by /")
_STEP = column("step", TEXT, "A step of training, or a server's kind of step, as in decode bs=32")
# Where in the model a call is. Dispatches can be filtered and grouped by those of their operator.
OPERATOR_COLUMNS = (
    column("operator", TEXT, "Its name, such as aten::mm"),
    column("input_dims", TEXT, "The shape of each argument, as JSON, where recorded"),
    column("input_types", TEXT, "The type of each argument, as JSON, where recorded"),
    _MODULE,
    _MODULE_PATH,
    column("backward", FLAG, "Whether it is part of a backward pass"),
    _STEP,
)
_WITH_PYTORCH = "torch.profiler, or with rocprof-pipeline record --operators"

_DECLARED = (
    Table(
        "captures",
        "One run of a program, with all its processes, hosts and passes",
        "capture",
        [
            column("name", TEXT, "The path or URL that the run was read from"),
            column("sources", TEXTS, "The files that were read"),
            column("format", TEXT, "Format of the sources"),
            column("tool_version", TEXT, "Release of the profiler, where the source tells it"),
            column("command", TEXT, "The profiled command"),
            column("hosts", TEXTS, "Host names"),
            column("architectures", TEXTS, "Architectures of its GPUs"),
            column("processes", INT, "Processes over all passes"),
            column("passes", INT, "Executions of the program or of its kernels"),
            column("timing_pass", INT, "The pass_id that time statistics come from"),
            column("run_time", MOMENT, "When it ran"),
            column("run_time_source", TEXT, "given, capture, or file for a file's modification"),
            column("date", TEXT, "UTC day of run_time, as YYYY-MM-DD"),
            column("tags", TEXTS, "The user's tags, each as key=value"),
            column("partial", FLAG, "Whether records were lost; see diagnostics"),
            column("merged", FLAG, "Whether one dispatch holds readings of several executions"),
            column("simulated", FLAG, "Whether the data is from the simulated GPU"),
        ],
    ),
    Table(
        "processes",
        "One profiled process in one pass",
        "process",
        [
            column("job_id", TEXT, "The scheduler's job, where the source tells it"),
            column("command", TEXT, "Its command line"),
            column("source", TEXT, "Its main file"),
            column("format", TEXT, "Format of that file"),
            *_INTERVAL[:2],
        ],
    ),
    Table(
        "agents",
        "One GPU or CPU of one host",
        "capture",
        [
            _AGENT,
            _HOST,
            column("type", TEXT, "GPU or CPU"),
            _ARCHITECTURE,
            column("name", TEXT, "The driver's name"),
            column("product_name", TEXT, "Marketing name; often vague or unknown"),
            column("node_id", INT, "The driver's node number"),
            column("logical_node_id", INT, "Position among the nodes that the process could see"),
            column("gpu_index", INT, "Position among the GPUs"),
            column("hive_id", TEXT, "The set of linked GPUs; text, since it can exceed Int64"),
            *(column(name, INT, about, unit) for name, (unit, about) in PROPERTIES.items()),
            column("details", TEXT, "Further facts that the source states, as a JSON object"),
        ],
        computed=("architecture",),
    ),
    Table(
        "kernels",
        "One kernel that was launched",
        "capture",
        [
            _KERNEL_KEY,
            _KERNEL_NAME,
            column("short_name", TEXT, "The name without namespaces, templates and arguments"),
            column("mangled_name", TEXT, "The symbol, where the source has it"),
            column("vgpr_count", INT, "Vector registers of a work-item", "registers"),
            column("accum_vgpr_count", INT, "Accumulation registers of a work-item", "registers"),
            column("sgpr_count", INT, "Scalar registers of a wave", "registers"),
            column("lds_bytes", INT, "Static LDS of a workgroup", "bytes"),
            column("scratch_bytes", INT, "Scratch of a work-item", "bytes"),
            column(
                "used_vgprs",
                INT,
                "Vector and accumulation registers in use; this and the next from its code object",
                "registers",
            ),
            column("used_accum_vgprs", INT, "Accumulation registers in use", "registers"),
            column("used_sgprs", INT, "Scalar registers in use", "registers"),
            column("vgpr_spills", INT, "Vector registers that the compiler spilled", "registers"),
            column("sgpr_spills", INT, "Scalar registers that the compiler spilled", "registers"),
            column("wave_size", INT, "Lanes of a wave", "work-items"),
        ],
        computed=("short_name",),
    ),
    Table(
        "dispatches",
        "One execution of a kernel",
        "dispatch",
        [
            column("launch_key", INT, "The same in every pass that executed this launch"),
            *PROCESS_COLUMNS,
            _DISPATCH_ID,
            _AGENT,
            _ARCHITECTURE,
            _KERNEL_KEY,
            _KERNEL_NAME,
            *_INTERVAL,
            column("grid_size", INT, "Size of the grid", "work-items"),
            *(column(f"grid_{axis}", INT, f"Grid along {axis}", "work-items") for axis in "xyz"),
            column("workgroup_size", INT, "Size of a workgroup", "work-items"),
            *(
                column(f"workgroup_{axis}", INT, f"Workgroup along {axis}", "work-items")
                for axis in "xyz"
            ),
            column("lds_bytes", INT, "LDS of a workgroup", "bytes"),
            column("scratch_bytes", INT, "Scratch of a work-item", "bytes"),
            column("queue_id", INT, "HSA queue"),
            _STREAM,
            _THREAD,
            _CORRELATION,
            column("stored_duration_ns", REAL, "The duration that a workload folder stores", "ns"),
            column("device_sample", FLAG, "Whether this is an interval of whole-device sampling"),
        ],
        records="kernel times",
        recorded_by="--kernel-trace",
        computed=("launch_key", "architecture", "kernel_name"),
    ),
    Table(
        "counters",
        "One counter or metric that was collected on one agent",
        "capture",
        [
            _AGENT,
            *_DEFINITION,
            column("dimensions", TEXTS, "Dimensions longer than 1, slowest first; null if unknown"),
            column("extents", INTS, "The length of each"),
            column("instances", INT, "Values that the source holds for one dispatch"),
            column("summed", FLAG, "Whether the source holds only the sum over instances"),
        ],
    ),
    Table(
        "definitions",
        "One counter or metric that the capture describes, collected or not",
        "capture",
        [
            _AGENT,
            *_DEFINITION,
        ],
    ),
    Table(
        "samples",
        "One reading of one hardware instance",
        "dispatch",
        [
            _DISPATCH_ID,
            _COUNTER,
            *(
                column(name, INT, f"Position in {name}; null if absent or unknown")
                for name in DIMENSIONS
            ),
            column("value", REAL, "The reading, in the counter's own unit"),
        ],
        records="counters",
        recorded_by="--pmc",
    ),
    Table(
        "api_calls",
        "One call of a runtime's function",
        "process",
        [
            column("domain", TEXT, "The API, such as HIP_RUNTIME_API"),
            column("function", TEXT, "The function's name"),
            _THREAD,
            _CORRELATION,
            column("parent_id", INT, "correlation_id of the enclosing call or range, if stated"),
            *_INTERVAL,
            column("argument_names", TEXTS, "Names of the arguments, where recorded"),
            column("arguments", TEXTS, "Their values, as text"),
            column("return_value", TEXT, "What it returned, where recorded"),
        ],
        records="API calls",
        recorded_by="--hip-trace or --hsa-trace",
        traced_by=("domain",),
    ),
    Table(
        "memory_copies",
        "One copy between agents",
        "process",
        [
            column("direction", TEXT, "Such as HOST_TO_DEVICE"),
            column("bytes", INT, "Its size; CSV does not state it", "bytes"),
            column("source_agent_id", INT, "Key into agents"),
            column("destination_agent_id", INT, "Key into agents"),
            _STREAM,
            _THREAD,
            _CORRELATION,
            *_INTERVAL,
        ],
        records="memory copies",
        recorded_by="--memory-copy-trace",
    ),
    Table(
        "memory_fills",
        "One fill of a GPU's memory that is not recorded as a kernel",
        "process",
        [
            column("bytes", INT, "Its size, where stated", "bytes"),
            *(_AGENT, _STREAM, _THREAD, _CORRELATION, *_INTERVAL),
        ],
    ),
    Table(
        "operators",
        "One call of a framework's operator",
        "process",
        [
            *OPERATOR_COLUMNS,
            _THREAD,
            *_INTERVAL,
            column("operator_key", INT, "This call"),
            column("parent_key", INT, "operator_key of the enclosing call"),
            column("depth", INT, "How many operators enclose it"),
            column("input_values", TEXT, "The arguments that are not tensors, as JSON"),
            column("sequence_number", INT, "Autograd's link from a backward call to the forward"),
        ],
        records="operators",
        recorded_by=_WITH_PYTORCH,
        computed=(
            *("module", "module_path", "backward", "step", "operator_key", "parent_key", "depth"),
        ),
    ),
    Table(
        "modules",
        "One call of a module of the model",
        "process",
        [column("module", TEXT, "Its class and, in a trace, its number"), _THREAD, *_INTERVAL],
        records="modules",
        recorded_by="torch.profiler and with_stack=True",
    ),
    Table(
        "graph_kernels",
        "One kernel of a HIP graph whose recorded launch is known",
        "dispatch",
        [
            column("thread_id", INT, "The host thread that recorded the launch"),
            column("recorded_ns", INT, "When it did", "ns"),
        ],
    ),
    Table(
        "collective_kernels",
        "One rank's kernel of a collective that the framework describes",
        "dispatch",
        [
            column("collective", TEXT, "Such as allreduce"),
            column("data_type", TEXT, "The type of its elements"),
            column("elements", INT, "Elements of its input or its output, whichever is larger"),
            column("bytes", INT, "Their size", "bytes"),
            column("group_size", INT, "Ranks that take part"),
            column("process_group", TEXT, "The name of their group"),
            column("group_ranks", TEXT, "Which they are, as the framework lists them"),
        ],
    ),
    Table(
        "ranges",
        "One ROCTx range or mark",
        "process",
        [
            column("name", TEXT, "Its message; null where the source has lost it"),
            column("kind", TEXT, "range or mark"),
            column(
                "path", TEXT, "Names from the outermost range down, joined by /; %2F is a name's /"
            ),
            column("depth", INT, "How many ranges enclose it"),
            _THREAD,
            _CORRELATION,
            column("parent_id", INT, "correlation_id of the enclosing range"),
            *_INTERVAL,
        ],
        records="ROCTx ranges",
        recorded_by="--marker-trace, around roctxRangePush and Pop",
        computed=("path", "depth"),
        traced_by=("kind",),
    ),
    Table(
        "allocations",
        "One allocation or release of memory by the HSA runtime",
        "process",
        [
            column("operation", TEXT, "allocate or free"),
            column("kind", TEXT, "real, virtual or scratch"),
            column("agent_id", INT, "Whose memory it is; of a release, stated only for scratch"),
            column("bytes", INT, "Its size; a release seldom states it", "bytes"),
            column("address", INT, "Where it begins; null for scratch"),
            _THREAD,
            _CORRELATION,
            *_INTERVAL,
        ],
        records="allocations",
        recorded_by="--memory-allocation-trace or --scratch-memory-trace",
    ),
    Table(
        "driver_events",
        "One page migration, page fault, queue eviction or other event of the kernel driver",
        "process",
        [
            column("kind", TEXT, "Such as PAGE_MIGRATE; with EVENT_ it is only a start or an end"),
            column("operation", TEXT, "Its trigger or outcome, such as PAGE_MIGRATE_PAGEFAULT_GPU"),
            column("agent_id", INT, "The GPU concerned, or where pages moved to"),
            column("source_agent_id", INT, "Where pages moved from"),
            column("bytes", INT, "Size of what was migrated or unmapped", "bytes"),
            column("address", INT, "Where that begins, or the address that faulted"),
            *_INTERVAL,
        ],
        records="driver events",
        recorded_by="--kfd-trace --output-format rocpd",
    ),
    Table(
        "device_readings",
        "One reading of a GPU's power, temperature, load or memory use",
        "process",
        [
            _AGENT,
            column("name", TEXT, "Such as power, temperature, busy_gfx or memory_usage"),
            column("time_ns", INT, "When it was read, on the host's clock", "ns"),
            column("value", REAL, "The reading; null where the GPU has no such sensor"),
            column("unit", TEXT, "Its unit, where the source tells it"),
        ],
        records="device readings",
        recorded_by="rocprofiler-systems, with ROCPROFSYS_USE_ROCPD=ON",
    ),
    Table(
        "pc_samples",
        "One sample of the place of a wave",
        "dispatch",
        [
            _DISPATCH_ID,
            column("time_ns", INT, "When it was taken, on the clock of the dispatches", "ns"),
            *_PLACE,
            column("active_lanes", INT, "Lanes that were active"),
            column("exec_mask", TEXT, "A bit for each; decimal text, since it can exceed Int64"),
            *_STALL,
            column("instruction_type", TEXT, "What it issued, such as VALU, or NO_INST"),
            column("wave_count", INT, "Waves on the compute unit"),
            column("xcc", INT, "Chiplet"),
            column("shader_array", INT, "Shader array"),
            *_SLOT,
            *(column(f"workgroup_id_{axis}", INT, f"Workgroup along {axis}") for axis in "xyz"),
            column("wave_in_group", INT, "The wave's number in its workgroup"),
            _CORRELATION,
        ],
        records="PC samples",
        recorded_by=_PC_SAMPLING,
    ),
    Table(
        "pc_counts",
        "Some PC samples with one place and outcome, which further rows may share",
        "dispatch",
        [_DISPATCH_ID, *_PLACE, *_STALL, column("samples", INT, "How many")],
        records="PC samples",
        recorded_by=_PC_SAMPLING,
    ),
    Table(
        "thread_traces",
        "The thread trace of one dispatch",
        "dispatch",
        [
            _DISPATCH_ID,
            column("listed_waves", INT, "Waves that were traced; null without the decoded folder"),
            column("shader_mhz", REAL, "The shader clock during the trace", "MHz"),
        ],
        records="thread traces",
        recorded_by="--att",
    ),
    Table(
        "traced_instructions",
        "One instruction of a traced kernel, with its sums over the traced waves",
        "dispatch",
        [
            _DISPATCH_ID,
            *_PLACE,
            column("hits", INT, "How often it was executed"),
            column("latency", INT, "Cycles from its turn to its end, stall included", "cycles"),
            column("stall", INT, "Cycles in which it could not issue, or waited", "cycles"),
            column("idle", INT, "Cycles between the instruction before and its turn", "cycles"),
        ],
        records="thread traces",
        recorded_by="--att",
    ),
    Table(
        "waits",
        "One traced wait and one memory instruction that it waited for",
        "dispatch",
        [
            _DISPATCH_ID,
            _PLACE[0],
            column("address", INT, "Address of the wait"),
            column("waited_for", INT, "Address of the memory instruction"),
            column("times", INT, "Executions of the wait in which that was outstanding"),
            column("cycles", REAL, "Its part of the cycles of those executions", "cycles"),
        ],
        records="thread traces",
        recorded_by="--att",
    ),
    Table(
        "waves",
        "One wave whose instructions were traced",
        "dispatch",
        [
            _DISPATCH_ID,
            _WAVE,
            *_SLOT,
            _START_CYCLE,
            column("cycles", INT, "Its lifetime", "cycles"),
            column("hits", INT, "Instructions that it executed; null if its file is lost"),
            column("stores", INT, "Those of them that write to memory or LDS"),
            column("finished", FLAG, "Whether the trace follows it to the end of its program"),
            *(column(f"{its}_cycles", INT, f"Time {its}", "cycles") for its in WAVE_STATES),
        ],
        records="thread traces",
        recorded_by="--att",
    ),
    Table(
        "wave_states",
        "One stretch that a traced wave spent in one state",
        "dispatch",
        [
            _DISPATCH_ID,
            _WAVE,
            column("state", TEXT, "idle, executing, waiting or stalled"),
            _START_CYCLE,
            column("cycles", INT, "Its length", "cycles"),
        ],
        records="thread traces",
        recorded_by="--att",
    ),
    Table(
        "occupancy",
        "The start or the end of a wave, on any compute unit of a traced shader engine",
        "dispatch",
        [
            _DISPATCH_ID,
            _CYCLE,
            *_SLOT,
            column("starts", FLAG, "Whether the wave starts"),
            column("cu_waves", INT, "Waves on the compute unit from then on"),
            column("engine_waves", INT, "Waves in the shader engine from then on"),
        ],
        records="thread traces",
        recorded_by="--att",
    ),
    Table(
        "trace_counters",
        "One reading of a counter of one compute unit within a thread trace",
        "dispatch",
        [
            _DISPATCH_ID,
            _CYCLE,
            _ENGINE,
            _CU,
            _COUNTER,
            column("value", INT, "The count since the reading before"),
        ],
        records="counters within thread traces",
        recorded_by="--att --att-perfcounters",
    ),
    Table(
        "source_files",
        "One source file of which a thread trace has kept a copy",
        "capture",
        [column("path", TEXT, "Where it was"), column("text", TEXT, "Its content")],
    ),
    Table(
        "streamed_samples",
        "One streamed (SPM) reading of one hardware instance",
        "dispatch",
        [
            _DISPATCH_ID,
            column("timestamp", INT, "When it was read, in the GPU's own ticks"),
            _COUNTER,
            *(column(name, INT, f"Position in {name}; null if not stated") for name in DIMENSIONS),
            column("value", REAL, "The count since the reading before; null if marked invalid"),
        ],
        records="streamed counters",
        recorded_by="--spm",
    ),
    Table(
        "diagnostics",
        "One problem of a source or a result",
        "capture",
        [
            column("code", TEXT, "Its kind; the manual lists them"),
            column("severity", TEXT, "info, warning or data_loss"),
            column("source", TEXT, "The file or the metric concerned"),
            column("count", INT, "How often it occurred"),
            column("message", TEXT, "What was seen"),
        ],
    ),
)

TABLES = {table.name: table for table in _DECLARED}
