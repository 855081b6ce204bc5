"""rocprofiler-sdk's 64-bit instance IDs, as every release from ROCm 6.2 on lays them out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rocprof_pipeline.counters.layouts import Dimensions
from rocprof_pipeline.kernels.bit_fields import pack, unpack
from rocprof_pipeline.kernels.inputs import as_kernel_input
from rocprof_pipeline.tables.errors import ProfilerError

# First bit and width. The instance has 6 bits before ROCm 7.13 and zeros above them, so 10 suit
# all. Bits 18 to 23 name the agent in some releases, which is the same throughout a dispatch.
FIELDS = {
    "counter_id": (48, 16),
    "xcc": (0, 6),
    "aid": (6, 6),
    "shader_engine": (12, 6),
    "shader_array": (24, 6),
    "wgp": (30, 6),
    "instance": (36, 10),
}
_SHIFTS = np.array([shift for shift, _ in FIELDS.values()], np.uint64)
_MASKS = np.array([(1 << width) - 1 for _, width in FIELDS.values()], np.uint64)


def decode(ids: ArrayLike) -> dict[str, NDArray[np.int64]]:
    """`counter_id` and the position in each dimension, which is 0 in one that a counter lacks."""
    packed = as_kernel_input(np.asarray(ids, np.uint64), np.uint64)
    fields = np.empty((len(FIELDS), len(packed)), np.int64)
    unpack(packed, _SHIFTS, _MASKS, fields)
    return dict(zip(FIELDS, fields, strict=True))


def encode(counter_ids: ArrayLike, positions: Mapping[str, ArrayLike]) -> NDArray[np.uint64]:
    given: dict[str, Any] = {**positions, "counter_id": counter_ids}
    columns = np.broadcast_arrays(*(np.atleast_1d(given.get(name, 0)) for name in FIELDS))
    for (name, (_, width)), values in zip(FIELDS.items(), columns, strict=True):
        if len(values) and not 0 <= values.min() <= values.max() < 1 << width:
            raise ProfilerError(f"An instance ID holds a {name} from 0 to {(1 << width) - 1}.")
    ids = np.zeros(len(columns[0]), np.uint64)
    pack(ids, _SHIFTS, np.array(columns, np.int64))
    return ids


def coordinates(dimensions: Dimensions) -> dict[str, NDArray[np.int64]]:
    """The position of each sample of a counter along each of its dimensions."""
    grids = np.indices([extent for _, extent in dimensions])
    return {name: grid.ravel() for (name, _), grid in zip(dimensions, grids, strict=True)}


def instance_ids(counter_id: int, dimensions: Dimensions) -> NDArray[np.uint64]:
    """The IDs of one counter's samples, in their order of arrival."""
    return encode(counter_id, coordinates(dimensions))
