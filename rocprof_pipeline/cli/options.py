"""The arguments that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from rocprof_pipeline.tables.errors import ProfilerError

if TYPE_CHECKING:
    from rocprof_pipeline.profile.profile import Profile
    from rocprof_pipeline.query.selection import Selection


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"


Sources = Annotated[
    list[str], typer.Argument(metavar="SRC...", help="Files, folders, globs, URLs or lakes.")
]
FormatOption = Annotated[Format, typer.Option("--format", help="How to print the result.")]
Metrics = Annotated[
    list[str] | None,
    typer.Option("--metric", "-m", metavar="NAME[=FORMULA]", help="A metric. Can be repeated."),
]
By = Annotated[
    list[str] | None,
    typer.Option("--by", metavar="COLUMN", help="Group launches by it. Can be repeated."),
]
Where = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        metavar="SQL",
        help="Keep only these launches: 'duration_ns > 10us'. Can be repeated.",
    ),
]
DefinitionFiles = Annotated[
    list[Path] | None,
    typer.Option("--definitions", help="A file of metric definitions. Can be repeated."),
]
AgentFile = Annotated[
    Path | None, typer.Option("--agent", help="A file that describes a GPU that SRC does not.")
]
GpuName = Annotated[
    str, typer.Option("--gpu", help="A product, an architecture, a capture or its agent_info.csv.")
]
GroupOption = Annotated[
    Literal["one", "passes", "folder", "file"] | None,
    typer.Option("--group", help="Overrule which processes make one capture."),
]
Strict = Annotated[bool, typer.Option("--strict", help="Make every warning an error.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite what is there.")]


def open_profile(*arguments: Any, **keywords: Any) -> "Profile":
    """With the arguments of `open_selection`."""
    from rocprof_pipeline.profile.profile import Profile

    return Profile(open_selection(*arguments, **keywords))


def open_selection(
    sources: str | list[str],
    definitions: list[Path] | None = None,
    agent: Path | None = None,
    strict: bool = False,
    where: Where = None,
    keep: bool = False,
    group: GroupOption = None,
    divide_by_zero: str = "null",
) -> "Selection":
    """`keep` is for a command that reads the same samples, calls or ranges more than once."""
    from rocprof_pipeline.cli.conditions import condition_of
    from rocprof_pipeline.profile.opening import opened, options_of

    selection = opened(sources, options_of(definitions, strict, divide_by_zero), agent, group, keep)
    return selection.filtered([condition_of(text, selection.schema) for text in where or ()])


def formulas_in(metrics: list[str] | None) -> dict[str, str]:
    """`-m NAME` and `-m NAME=FORMULA`, in their order, as a formula for each column."""
    formulas: dict[str, str] = {}
    for metric in metrics or ():
        name, equals, formula = (part.strip() for part in metric.partition("="))
        is_named = equals and "(" not in name  # A selection has an equals sign too.
        title, text = (name, formula) if is_named else (metric, metric)
        if formulas.setdefault(title, text) != text or title in ("", "by"):
            raise ProfilerError(f"-m {metric}: each formula needs a name of its own.")
    return formulas
