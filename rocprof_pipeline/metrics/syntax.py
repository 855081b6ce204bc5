"""Parsing the counter language. Nothing here knows what a name means."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

import lark

from rocprof_pipeline.kernels.opcodes import Op
from rocprof_pipeline.metrics.refusals import require_within_limits, syntax_error
from rocprof_pipeline.tables.declarations import DIMENSIONS
from rocprof_pipeline.tables.errors import nearest

MAX_INDEX = 1_023

REDUCTIONS = {"sum": Op.SUM, "avr": Op.AVR, "min": Op.MIN, "max": Op.MAX}
_DIMENSIONS = {f"DIMENSION_{name.upper()}": name for name in (*DIMENSIONS, "agent")}
_RESOLUTIONS = ("HIGH_RES", "LOW_RES", "NONE")


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """By `kind`, `detail` is a number, a name, an `Op`, (reduction, dimensions) or a selection."""

    kind: str
    detail: Any
    operands: tuple["Expression", ...] = ()

    def names(self) -> Iterator[str]:
        stack = [self]
        while stack:
            expression = stack.pop()
            stack.extend(reversed(expression.operands))
            if expression.kind == "name":
                yield expression.detail


@lru_cache(maxsize=4096)
def parse(formula: str) -> Expression:
    require_within_limits(formula)
    try:
        return _parser().parse(formula)
    except lark.UnexpectedCharacters as error:
        raise syntax_error(
            formula, error.pos_in_stream or 0, f"unexpected {error.char!r}"
        ) from None
    except lark.UnexpectedToken as error:
        if error.token.type == "$END":
            raise syntax_error(formula, len(formula), "the formula ends too early") from None
        fault = _Misplaced(error.token, f"unexpected {error.token.value[:40]!r}")
    except _Misplaced as error:
        fault = error
    raise syntax_error(formula, fault.args[0].start_pos, fault.args[1])


def accumulated(name: str) -> str | None:
    """The plain counter behind an input such as `accumulate(SQ_LEVEL_WAVES,HIGH_RES)`."""
    return name[len("accumulate(") :].partition(",")[0] if name.startswith("accumulate(") else None


class _Misplaced(Exception):
    """A token that the grammar lets through but the language does not have, and why."""


def _one_of(word: lark.Token, known: Collection[str]) -> str:
    if word not in known:
        advice = nearest(word, known) or f" Use one of {', '.join(known)}."
        raise _Misplaced(word, f"{word[:40]} cannot stand here.{advice}")
    return str(word)


@lark.v_args(inline=True)
class _Builder(lark.Transformer[lark.Token, Expression]):
    def number(self, text: lark.Token) -> Expression:
        if math.isinf(float(text)):
            raise _Misplaced(text, "the number is too large")
        return Expression("number", float(text))

    def name(self, text: lark.Token) -> Expression:
        return Expression("name", str(text))

    def add(self, *operands: Expression) -> Expression:
        return Expression("apply", Op.ADD, operands)

    def subtract(self, *operands: Expression) -> Expression:
        return Expression("apply", Op.SUBTRACT, operands)

    def multiply(self, *operands: Expression) -> Expression:
        return Expression("apply", Op.MULTIPLY, operands)

    def divide(self, *operands: Expression) -> Expression:
        return Expression("apply", Op.DIVIDE, operands)

    def negate(self, operand: Expression) -> Expression:
        return self.subtract(Expression("number", 0.0), operand)

    def reduce(self, operand: Expression, how: lark.Token, *words: lark.Token) -> Expression:
        removed = frozenset(_DIMENSIONS[_one_of(word, _DIMENSIONS)] for word in words)
        return Expression("reduce", (_one_of(how, REDUCTIONS), removed or None), (operand,))

    def select(self, operand: Expression, *choices: tuple[lark.Token, set[int]]) -> Expression:
        chosen: dict[str, tuple[int, ...]] = {}
        for word, indexes in choices:
            dimension = _DIMENSIONS[_one_of(word, _DIMENSIONS)]
            if dimension in chosen:
                raise _Misplaced(word, f"{word} is selected twice")
            chosen[dimension] = tuple(sorted(indexes))
        return Expression("select", chosen, (operand,))

    def choice(self, word: lark.Token, *ranges: range) -> tuple[lark.Token, set[int]]:
        return word, set().union(*ranges)

    def indexes(self, *ends: lark.Token) -> range:
        first, last = int(ends[0]), int(ends[-1])
        if not first <= last <= MAX_INDEX:
            raise _Misplaced(ends[-1], f"indexes go upwards from 0 to {MAX_INDEX} at most")
        return range(first, last + 1)

    def accumulate(self, counter: lark.Token, resolution: lark.Token) -> Expression:
        if _one_of(resolution, _RESOLUTIONS) == "NONE":
            return self.name(counter)
        if not counter.startswith("SQ"):
            raise _Misplaced(counter, "only a counter of the SQ block can be accumulated")
        return Expression("name", f"accumulate({counter},{resolution})")


@cache
def _parser() -> Any:
    return lark.Lark.open("grammar.lark", rel_to=__file__, parser="lalr", transformer=_Builder())
