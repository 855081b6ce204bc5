"""Problems of sources and results. Each kind is declared once, in a file under `codes/`."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

Severity = Literal["info", "warning", "data_loss"]


@dataclass(frozen=True)
class Code:
    severity: Severity
    cause: str
    remedy: str


@cache
def codes() -> dict[str, Code]:
    return {
        name: Code(**fields)
        for path in sorted(Path(__file__).with_name("codes").glob("*.toml"))
        for name, fields in tomllib.loads(path.read_text(encoding="utf-8")).items()
    }


@dataclass(frozen=True)
class Diagnostic:
    """`count` occurrences of one problem in `source`, which is a file or a metric."""

    code: str
    source: str
    message: str
    count: int = 1

    @property
    def severity(self) -> Severity:
        return codes()[self.code].severity

    @property
    def subject(self) -> tuple[str, str, str]:
        """What makes two diagnostics the same one, whatever their counts."""
        return self.code, self.source, self.message

    def __str__(self) -> str:
        times = f", {self.count:,} times" if self.count > 1 else ""
        return f"{self.source}: {self.message} [{self.code}{times}]"


def tallied(diagnostics: Iterable[Diagnostic]) -> list[Diagnostic]:
    """One diagnostic for each subject, with the counts added up. One of no count is left out."""
    seen: dict[tuple[str, str, str], Diagnostic] = {}
    for new in (each for each in diagnostics if each.count):
        old = seen.get(new.subject)
        seen[new.subject] = replace(new, count=new.count + old.count) if old else new
    return list(seen.values())


def is_lossy(diagnostics: Iterable[Diagnostic]) -> bool:
    return any(diagnostic.severity == "data_loss" for diagnostic in diagnostics)
