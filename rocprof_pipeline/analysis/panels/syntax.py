"""Parsing the panels' formula language. Nothing here knows what a name means.

It is Python's expressions, as far as panel files use them, and $variables. One GPU's files have
some 50,000 tokens, on which a generated parser spends longer than their evaluation takes.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from rocprof_pipeline.metrics.refusals import require_within_limits, syntax_error

# In an entry that is repeated for each L2 channel, this stands for the channel's number.
PLACEHOLDER = "::_1"

_NUMBER = rf"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|{PLACEHOLDER}"
_TOKEN = re.compile(
    rf"""(?P<number>{_NUMBER})
    |\$(?P<variable>[A-Za-z_][A-Za-z0-9_]*)
    |(?P<sign>(?:if|else|and|or)\b|\*\*|//|[<>=!]=|[-+*/%<>|&(),])
    |(?P<name>[A-Za-z_](?:[A-Za-z0-9_]+|{PLACEHOLDER})*+)
        (?:\s*(?P<call>\()|\s*\[\s*(?P<index>{_NUMBER})\s*\])?
    |\S""",
    re.VERBOSE,
)
_LEVELS = ("if else", "or", "and", "< <= > >= == !=", "|", "&", "+ -", "* / // %", "", "**")
_BINDING = {sign: level for level, signs in enumerate(_LEVELS, 1) for sign in signs.split()}
_BRACKET, _CHOICE, _COMPARISON, _PREFIX = 0, _BINDING["if"], _BINDING["<"], _BINDING["**"] - 1


class Part(NamedTuple):
    """By `kind`, `detail` is a number, a column, a variable, an operator or a function."""

    kind: str
    detail: str
    operands: int = 0


_SPAN = [Part("column", "End_Timestamp"), Part("column", "Start_Timestamp")]


@lru_cache(maxsize=4096)
def postfix(formula: str) -> tuple[Part, ...]:
    """The parts of a formula, each after its operands. `a if b else c` is "else" of a, b and c.

    Raises `ProfilerError` with the place of a syntax error.
    """
    require_within_limits(formula)
    parser = _Parser()
    for token in _TOKEN.finditer(formula):
        if not (parser.operand(token) if parser.wants_operand else parser.operator(token[0])):
            raise syntax_error(formula, token.start(), f"unexpected {token[0][:40]!r}")
    if parser.wants_operand or not parser.close(_CHOICE) or parser.waiting:
        raise syntax_error(formula, len(formula), "the formula ends too early")
    return tuple(parser.parts)


class _Parser:
    """Brackets and operators wait, with how tightly they bind. A method says if its token fits."""

    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.waiting: list[tuple[int, Part]] = []
        self.wants_operand = True

    def operand(self, token: re.Match[str]) -> bool:
        kind, name = token.lastgroup, token["name"]
        if kind == "call" or token[0] == "(":
            self.waiting.append((_BRACKET, Part("call", name, 1)))
        elif token[0] in ("+", "-"):
            self.parts.append(Part("number", "0"))
            self.waiting.append((_PREFIX, Part("operator", token[0], 2)))
        elif kind in (None, "sign"):
            return False
        else:
            self.wants_operand = False
            if name is None:
                self.parts.append(Part(str(kind), token[str(kind)]))
            elif kind == "index":
                self.parts.append(Part("column", f"{name}[{token['index']}]"))
            else:
                self.parts.append(Part("number", "nan") if name == "None" else Part("column", name))
        return True

    def operator(self, sign: str) -> bool:
        if sign in (",", ")"):
            if not (self.close(_CHOICE) and self.waiting):
                return False
            _, call = self.waiting.pop()
            if sign == ",":
                self.waiting.append((_BRACKET, call._replace(operands=call.operands + 1)))
                self.wants_operand = True
                return bool(call.detail)
            self.parts += [call] if call.detail else []
            return True
        if (level := _BINDING.get(sign)) is None:
            return False
        self.close(level + 1)
        before = self.waiting[-1] if self.waiting else (_BRACKET, Part("", ""))
        if level == _CHOICE:
            if (before[1].detail == "if") != (sign == "else"):
                return False
            del self.waiting[len(self.waiting) - (sign == "else") :]
        elif before[0] == level == _COMPARISON:
            return False
        elif sign != "**":
            self.close(level)
        self.waiting.append((level, Part("operator", sign, 3 if level == _CHOICE else 2)))
        self.wants_operand = True
        return True

    def close(self, level: int) -> bool:
        """Apply the operators that bind at least so tightly. False if an `if` lacks its `else`."""
        while self.waiting and self.waiting[-1][0] >= level:
            _, part = self.waiting.pop()
            if part.detail == "if":
                return False
            # Times can be too large for doubles, and their difference is not.
            if part.detail == "-" and self.parts[-2:] == _SPAN:
                self.parts[-2:] = [Part("column", "duration_ns")]
            else:
                self.parts.append(part)
        return True
