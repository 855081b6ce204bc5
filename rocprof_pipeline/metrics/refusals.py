"""How the text of a formula is refused, in the counter language and in that of panels."""

import re
from itertools import accumulate, chain

from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

MAX_LENGTH = 100_000
MAX_NESTING = 1_000


def require_within_limits(formula: str) -> None:
    if len(formula) <= MAX_NESTING:
        return
    if len(formula) > MAX_LENGTH:
        raise _refusal(f"the formula is longer than the limit of {MAX_LENGTH:,} characters")
    depths = accumulate(1 if bracket == "(" else -1 for bracket in re.findall("[()]", formula))
    signs = (len("".join(run.split())) for run in re.findall(r"[-+][-+\s]+", formula))
    if max(chain(depths, signs), default=0) > MAX_NESTING:
        raise _refusal(f"the formula is nested deeper than the limit of {MAX_NESTING:,}")


def syntax_error(formula: str, position: int, cause: str) -> ProfilerError:
    """It points at the place, and leaves it to the caller to name the metric."""
    start = max(0, position - 60)
    excerpt = re.sub(r"\s", " ", formula[start : position + 30])
    place = f"syntax error at character {position + 1}"
    return _refusal(f"{place}: {cause}\n    {excerpt}\n    {' ' * (position - start)}^")


def _refusal(message: str) -> ProfilerError:
    return ProfilerError(message, Status.AST_GENERATION_FAILED)
