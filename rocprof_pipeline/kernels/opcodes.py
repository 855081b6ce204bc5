"""The instruction set that `metrics.plan` writes and `kernels.steps` runs. No numba here."""

from enum import IntEnum


class Op(IntEnum):
    # Moves: `outer` groups of `inner` values each become one value.
    COPY = 0
    SUM = 1
    AVR = 2
    MIN = 3
    MAX = 4
    # Between a register and the outside.
    NUMBER = 5
    COLUMN = 6
    RESULT = 7
    # Value by value. DIVIDE gives a chosen value for x/0.
    ADD = 8
    SUBTRACT = 9
    MULTIPLY = 10
    DIVIDE = 11
    # Only for panels, and so only in `metrics.arrays`. QUOTIENT divides as IEEE 754 says.
    QUOTIENT = 12
    MINIMUM = 13
    MAXIMUM = 14
    LESS = 15
    LESS_EQUAL = 16
    EQUAL = 17
    NOT_EQUAL = 18
    WHERE = 19
    ROUND = 20
    MODULO = 21
    POWER = 22


# A step is (op, target, size, a, b, c). A register is named by its offset in a row of scratch. In
# a move, `a` is where the source starts, `b` where its index list starts, or ADJACENT, and `c` is
# `inner`; a seventh field is the size of the source, or 0 where that is the samples.
STEP_FIELDS = 7
ADJACENT = -1
