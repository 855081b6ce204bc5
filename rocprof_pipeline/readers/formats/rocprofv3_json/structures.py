"""The parts of rocprofv3's records that are read. msgspec passes over the others."""

from typing import Any

import msgspec

from rocprof_pipeline.readers.sdk.rows import Number


class Structure(msgspec.Struct, frozen=True, gc=False):
    pass


class Handle(Structure, frozen=True):
    handle: Number


class OptionalHandle(Structure, frozen=True):
    handle: int | None = None


class Correlation(Structure, frozen=True):
    internal: int | None = None
    ancestor: int | None = None
    external: Any = None


class Shape(Structure, frozen=True):
    x: int | None = None
    y: int | None = None
    z: int | None = None


class Node(Structure, frozen=True):
    hostname: str | None = None


class Metadata(Structure, frozen=True):
    node: Node = Node()
    pid: Number | None = None
    init_time: Number | None = None
    fini_time: Number | None = None
    command: list[str] | str = []


class Dimension(Structure, frozen=True):
    name: str
    instance_size: int


class CounterInfo(Structure, frozen=True):
    """ROCm 7.0 has `dims`, later releases `dimensions`, and earlier ones no extents."""

    agent_id: Handle
    id: Handle
    name: str
    block: str = ""
    expression: str = ""
    description: str = ""
    is_constant: int | bool = 0
    dimensions: list[Dimension] | None = None
    dims: list[Dimension] | None = None


class Kind(Structure, frozen=True):
    kind: str
    operations: list[str] = []


class Message(Structure, frozen=True):
    key: int
    value: str


class NewNames(Structure, frozen=True):
    """Of `--kernel-rename`, by external correlation ID. Without that option there are none."""

    external: list[Message] = []


class Symbol(Structure, frozen=True):
    kernel_id: Number
    kernel_name: str
    formatted_kernel_name: str | None = None
    code_object_id: int | None = None
    arch_vgpr_count: int | None = None
    accum_vgpr_count: int | None = None
    sgpr_count: int | None = None
    group_segment_size: int | None = None
    private_segment_size: int | None = None


class DispatchInfo(Structure, frozen=True):
    agent_id: Handle
    kernel_id: Number
    dispatch_id: Number
    queue_id: OptionalHandle = OptionalHandle()
    group_segment_size: int | None = None
    private_segment_size: int | None = None
    workgroup_size: Shape = Shape()
    grid_size: Shape = Shape()


class Traced(Structure, frozen=True, kw_only=True):
    kind: int | None = None
    operation: int | None = None
    thread_id: int | None = None
    correlation_id: Correlation = Correlation()
    start_timestamp: int | None = None
    end_timestamp: int | None = None
    stream_id: OptionalHandle = OptionalHandle()


class Dispatch(Traced, frozen=True):
    dispatch_info: DispatchInfo


class CountedData(Dispatch, frozen=True):
    replay_pass: Number | None = None


class Extent(Structure, frozen=True, array_like=True):
    """Where in the file the samples lie, which the outline takes out."""

    start: Number
    stop: Number


class Counted(Structure, frozen=True):
    """Only SDK 0.5.0 and before have the register counts here."""

    dispatch_data: CountedData
    records: Extent
    thread_id: int | None = None
    stream_id: OptionalHandle = OptionalHandle()
    replay_pass: Number | None = None
    arch_vgpr_count: int | None = None
    sgpr_count: int | None = None


class Sample(Structure, frozen=True):
    counter_id: Handle
    value: float | None


class Argument(Structure, frozen=True):
    name: str | None = None
    value: Any = None


class Call(Traced, frozen=True):
    args: list[Argument] | None = None
    retval: Any = None


class Copy(Traced, frozen=True):
    src_agent_id: OptionalHandle = OptionalHandle()
    dst_agent_id: OptionalHandle = OptionalHandle()
    bytes: int | None = None


class Allocation(Traced, frozen=True):
    agent_id: OptionalHandle = OptionalHandle()
    allocation_size: int | None = None
    address: str | int | None = None
