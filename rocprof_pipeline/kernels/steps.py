"""The interpreter of plans. It is compiled once, so no formula ever waits for the compiler.

Rows are taken a tile at a time. A register holds one intermediate result for all rows of the tile,
so that the cost of choosing a step is spread over them and its loop runs on vector registers.
NaN is an absent value, and arithmetic passes it on. So does a reduction of samples, which is
incomplete without it. A reduction of results, such as of quotients by idle units, passes over it.
"""

import numpy as np
from numpy.typing import NDArray

from rocprof_pipeline.kernels.compiling import scanning_kernel, summing_kernel
from rocprof_pipeline.kernels.opcodes import ADJACENT, Op
from rocprof_pipeline.kernels.prefetch import AHEAD, LINE, STRIDE, prefetch

Reals = NDArray[np.float64]
Integers = NDArray[np.int64]
Words = NDArray[np.uint64]


@scanning_kernel
def _checksum(values: Reals, factors: Words) -> np.uint64:
    """A sum in which any bit of a value, and the value's own factor, count. It is never 0."""
    total = np.uint64(0)
    for at in range(0, len(factors), STRIDE):
        these, own = values[at:], factors[at : at + STRIDE]
        for i in range(0, len(own), LINE):
            prefetch(these, AHEAD + i)
        for i in range(len(own)):
            word = np.float64(these[i]).view(np.uint64)
            keyed = word ^ own[i]
            total += word + (keyed & np.uint64(0xFFFFFFFF)) * (keyed >> np.uint64(32))
    return total if total else np.uint64(1)


@summing_kernel
def _sum(values: Reals) -> float:
    total = 0.0
    for i in range(len(values)):
        total += values[i]
    return total


@scanning_kernel
def _in_order(bits: np.int64) -> np.int64:
    """The bits of a real as an integer that sorts as the real does, and back."""
    return bits ^ (bits >> 63 & 0x7FFF_FFFF_FFFF_FFFF)


@scanning_kernel
def _greatest(values: Reals, sign: float) -> float:
    """Of values without NaN. LLVM compares integers on vector registers, and reals one by one."""
    most = np.int64(-(1 << 63))
    for i in range(len(values)):
        most = max(most, _in_order(np.float64(sign * values[i]).view(np.int64)))
    return np.int64(_in_order(most)).view(np.float64)


@scanning_kernel
def _reduce(op: int, values: Reals, whole: bool) -> float:
    total = _sum(values)
    if total != total and whole:
        return np.nan
    if total == total and op <= Op.AVR:
        return total if op == Op.SUM else total / len(values)
    if total == total:
        sign = 1.0 if op == Op.MAX else -1.0
        return sign * _greatest(values, sign)
    total, least, most, present = 0.0, np.inf, -np.inf, 0
    for value in values:
        if value == value:
            total += value
            least = value if value < least else least
            most = value if value > most else most
            present += 1
    if present == 0:
        return np.nan
    if op <= Op.AVR:
        return total if op == Op.SUM else total / present
    return least if op == Op.MIN else most


@scanning_kernel
def _move(step: Integers, indexes: Integers, source: Reals, target: Reals, spare: Reals) -> None:
    """One row: pick values of `source`, and reduce them in groups."""
    op, size, listed, inner = step[0], step[2], step[4], step[5]
    picked = target if op == Op.COPY else spare
    if listed != ADJACENT:
        chosen = indexes[listed : listed + size * inner]
        for i in range(len(chosen)):
            picked[i] = source[np.uint64(chosen[i])]
        source = picked
    elif op == Op.COPY:
        for i in range(len(target)):
            target[i] = source[i]
    if op != Op.COPY:
        for i in range(size):
            target[i] = _reduce(op, source[i * inner : (i + 1) * inner], step[6] == 0)


@scanning_kernel
def _arithmetic(op: int, out: Reals, a: Reals, b: Reals, over_zero: float) -> int:
    """Returns how often it divided by zero."""
    zeros = 0
    if op == Op.ADD:
        for i in range(len(out)):
            out[i] = a[i] + b[i]
    elif op == Op.SUBTRACT:
        for i in range(len(out)):
            out[i] = a[i] - b[i]
    elif op == Op.MULTIPLY:
        for i in range(len(out)):
            out[i] = a[i] * b[i]
    else:
        for i in range(len(out)):
            by_zero = (b[i] == 0) & (a[i] == a[i])
            out[i] = over_zero if by_zero else a[i] / b[i]
            zeros += by_zero
    return zeros


@scanning_kernel
def run_steps(
    loads: Integers,
    steps: Integers,
    indexes: Integers,
    numbers: Reals,
    over_zero: float,
    samples: Reals,
    columns: Reals,
    results: Reals,
    start: int,
    tile: int,
    scratch: Reals,
    readable: Reals,
    spare: Reals,
    zeros: Integers,
    factors: Words,
    checksums: Words,
) -> None:
    """Fill `results`, and add to `zeros` each step's divisions by zero.

    If there are `factors`, also fill the `checksums` that are 0, which spares a pass over memory.
    The first row of `samples` is dispatch `start` of `columns`, `results` and `checksums`.
    `loads` are the moves out of `samples`. They run row by row, so memory is read in order.
    `readable` is `scratch`, read-only as `samples` are, so reductions compile once for both.
    """
    for done in range(0, len(samples), tile):
        first, rows = start + done, min(tile, len(samples) - done)
        for row in range(rows):
            if len(factors) and not checksums[first + row]:
                checksums[first + row] = _checksum(samples[done + row], factors)
            for load in loads:
                at = load[1] * tile + row * load[2]
                source, target = samples[done + row, load[3] :], scratch[at : at + load[2]]
                _move(load, indexes, source, target, spare)
        for number in range(len(steps)):
            step = steps[number]
            op, size, a = step[0], step[2], step[3]
            out = scratch[step[1] * tile : step[1] * tile + rows * size]
            if op <= Op.MAX:
                for row in range(rows):
                    register = readable[a * tile + row * step[6] :]
                    _move(step, indexes, register, out[row * size : (row + 1) * size], spare)
            elif op == Op.NUMBER:
                for i in range(len(out)):
                    out[i] = numbers[a]
            elif op == Op.COLUMN:
                for row in range(rows):
                    out[row] = columns[a, first + row]
            elif op == Op.RESULT:
                for i in range(size):
                    for row in range(rows):
                        results[a + i, first + row] = out[row * size + i]
            else:
                left, right = scratch[a * tile :], scratch[step[4] * tile :]
                zeros[number] += _arithmetic(op, out, left, right, over_zero)
