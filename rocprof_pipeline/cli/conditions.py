"""`--where`: an SQL condition, which may also be written as in Python or C.

polars reads `100_000` as 100 with an alias, `a > 3 & b` as `a > (3 & b)`, and `2 < a < 5` as
`true < 5`, and drops what follows an expression. So the text is cut into single tests here, and
polars is given only what it reads one way.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import TypeAlias

import polars as pl

from rocprof_pipeline.query.scope import DISPATCH_SCHEMA
from rocprof_pipeline.query.selection import require_columns
from rocprof_pipeline.tables.errors import ProfilerError

# A list is what stands in brackets, with the brackets.
Part: TypeAlias = "str | list[Part]"

MAX_BRACKETS = 32

# Without quotes, it would be a subtraction.
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:T[\d:.+Z-]+)?\b")
_TOKEN = re.compile(
    _DATE.pattern
    + r""" | '(?:[^']|'')*' | "(?:[^"]|"")*" | `[^`]*` | \.?\d(?:[eE][-+]\d|[\w.])* | \w+
    | <=> | [<>!=]= | <> | && | \|\| | !?~~?\*? | :: | // | \^@ | \S""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"((?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)([^\W\d_]*)")
# The ending of the columns that a unit goes with, and its size in theirs.
_UNITS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9}
_ENDINGS = dict.fromkeys(_UNITS, "_ns") | {"KiB": "_bytes", "MiB": "_bytes"}
_UNITS |= {"KiB": 1 << 10, "MiB": 1 << 20}
_CLOSING = {"(": ")", "[": "]", "CASE": "END"}
_JOINING = (("OR", "|", "||"), ("AND", "&", "&&"))
_COMPARING = ("<", "<=", ">", ">=", "=", "==", "!=", "<>")
_LISTING = (",", "WHEN", "THEN", "ELSE")


def condition_of(text: str, schema: pl.Schema = DISPATCH_SCHEMA) -> pl.Expr:
    try:
        tokens = [f"'{its}'" if _DATE.match(its) else its for its in _TOKEN.findall(text)]
        return pl.sql_expr(_Translator(schema).condition(_grouped(iter(tokens))))
    except (ProfilerError, pl.exceptions.PolarsError) as error:
        cause = str(error).partition("\n")[0]
        raise ProfilerError(f"Cannot filter by --where {text}: {cause}") from None


def _grouped(tokens: Iterator[str], closing: str | None = None, depth: int = 0) -> list[Part]:
    if depth > MAX_BRACKETS:
        raise ProfilerError(f"it has brackets more than {MAX_BRACKETS} deep.")
    parts: list[Part] = []
    for token in tokens:
        if (word := token.upper()) == closing:
            return parts
        if word in _CLOSING:
            parts.append([word, *_grouped(tokens, _CLOSING[word], depth + 1), _CLOSING[word]])
        elif token in (")", "]", "'", '"', "`"):
            raise ProfilerError(f"a {token} has no partner.")
        elif token in _UNITS and parts and _is_number(parts[-1]):
            parts[-1] = f"{parts[-1]}{token}"
        else:
            parts.append(token)
    if closing:
        raise ProfilerError(f"a {closing} is missing.")
    return parts


@dataclass(frozen=True)
class _Translator:
    schema: pl.Schema

    def condition(self, parts: list[Part]) -> str:
        """As SQL in brackets."""
        for words in _JOINING:
            if len(sides := self._split(parts, words)) > 1:
                return f"({f' {words[0]} '.join(map(self.condition, sides))})"
        negations = next(
            (n for n, part in enumerate(parts) if _word(part) not in ("NOT", "!", "~")), 0
        )
        if negations:
            return f"({'NOT' * (negations % 2)} {self.condition(parts[negations:])})"
        if len(parts) == 1 and isinstance(parts[0], list) and parts[0][0] == "(":
            return self.condition(parts[0][1:-1])
        signs = [n for n, part in enumerate(parts) if part in _COMPARING]
        if len(signs) > 1:
            starts, ends = [0, *(n + 1 for n in signs[:-1])], [*signs[1:], len(parts)]
            tests = (self._test(parts[start:end]) for start, end in zip(starts, ends, strict=True))
            return f"({' AND '.join(tests)})"
        return self._test(parts)

    def _split(self, parts: list[Part], words: tuple[str, ...]) -> list[list[Part]]:
        """After a mere value, as in `dispatch_id & 1 = 0`, a sign keeps its meaning in SQL."""
        sides: list[list[Part]] = [[]]
        last: list[Part] = []  # Since the last word or sign that joined conditions.
        for part in parts:
            word, before = _word(part), list(map(_word, last))
            if word == "AND":
                joins = "BETWEEN" not in before or "AND" in before
            else:
                joins = word == "OR" or (
                    word in ("&", "&&", "|", "||") and not self._is_value(last)
                )
            last = [] if joins else [*last, part]
            if joins and word in words:
                sides.append([])
            else:
                sides[-1].append(part)
        return sides

    def _is_value(self, parts: list[Part]) -> bool:
        if any(token in _COMPARING for token in _flat(parts)):
            return False
        try:
            return self._type_of(self._expression(self._sql(parts, parts))) != pl.Boolean
        except (ProfilerError, pl.exceptions.PolarsError):
            return False

    def _test(self, parts: list[Part]) -> str:
        if not parts:
            raise ProfilerError("a condition is missing.")
        if any(part in _COMPARING for part in parts) and "NULL" in map(_word, parts):
            raise ProfilerError("nothing compares with NULL. Write IS NULL or IS NOT NULL.")
        sql = self._sql(parts, parts)
        test = self._expression(sql)
        if self._type_of(test) != pl.Boolean:
            raise ProfilerError(f"{sql} is not true or false.")
        if not test.meta.root_names() and any(token[0] in "'\"" for token in _flat(parts)):
            require_columns((t[1:-1] for t in _flat(parts) if t[0] == '"'), self.schema)
            raise ProfilerError(f"{sql} names no column. Leave out the quotes around one.")
        return f"({sql})"

    def _expression(self, sql: str) -> pl.Expr:
        """In brackets, nothing can pass for an alias or be left over."""
        expression = pl.sql_expr(f"({sql})")
        require_columns(expression.meta.root_names(), self.schema)
        return expression

    def _type_of(self, expression: pl.Expr) -> pl.DataType:
        return pl.DataFrame(schema=self.schema).select(expression).dtypes[0]

    def _sql(self, parts: list[Part], test: list[Part]) -> str:
        """`parts` of `test`, whose columns tell which units make sense."""
        return " ".join(
            self._bracketed(p, test) if isinstance(p, list) else self._token(p, test) for p in parts
        )

    def _bracketed(self, parts: list[Part], test: list[Part]) -> str:
        """Conditions can stand within values too, as an argument or after `WHEN`."""
        cuts = [0, *(n for n, part in enumerate(parts) if _word(part) in _LISTING), len(parts) - 1]
        items = []
        for start, end in pairwise(cuts):
            item = parts[start + 1 : end]
            compares = any(part in _COMPARING for part in item)
            items += [
                str(parts[start]),
                self.condition(item) if compares else self._sql(item, test),
            ]
        return " ".join([*items, str(parts[-1])])

    def _token(self, token: str, test: list[Part]) -> str:
        if token[0] == '"' and token[1:-1] not in self.schema:
            return "'{}'".format(token[1:-1].replace('""', '"').replace("'", "''"))
        if not _is_number(token):
            return _of_moments(token) if {"run_time", '"run_time"'} & {*_flat(test)} else token
        number = _NUMBER.fullmatch(token)
        if not number or (number[2] and number[2] not in _UNITS):
            raise ProfilerError(f"{token} is no number. The units are ns, us, ms, s, KiB and MiB.")
        digits, unit = number.groups()
        if not unit:
            return digits.replace("_", "")
        if not any(name.strip('"`').endswith(_ENDINGS[unit]) for name in _flat(test)):
            raise ProfilerError(f"{token} needs a column whose name ends in {_ENDINGS[unit]}.")
        return f"{(Decimal(digits) * _UNITS[unit]).normalize():f}"


def _of_moments(token: str) -> str:
    """polars compares no text with a time that has a zone. So both sides lose theirs, in UTC."""
    if token.strip('"') == "run_time":
        return "CAST(run_time AS TIMESTAMP)"
    with suppress(ValueError):
        if token[0] == "'" and ":" in token:
            moment = datetime.fromisoformat(token[1:-1])
            return f"'{moment.replace(tzinfo=None) - (moment.utcoffset() or timedelta())}'"
    return token


def _flat(parts: list[Part]) -> Iterator[str]:
    for part in parts:
        yield from _flat(part) if isinstance(part, list) else [part]


def _word(part: Part) -> str:
    return part.upper() if isinstance(part, str) else ""


def _is_number(part: Part) -> bool:
    return bool(re.match(r"\.?\d", _word(part)))
