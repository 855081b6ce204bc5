"""`rocprof-pipeline kernel`."""

from typing import Annotated

import typer

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import printable, progress, say, say_if_simulated
from rocprof_pipeline.tables.errors import ProfilerError, nearest


def run(
    source: Annotated[str, typer.Argument(metavar="SRC", help="A capture.")],
    name: Annotated[
        str, typer.Argument(metavar="[NAME]", help="Part of its name. By default, the costliest.")
    ] = "",
    where: options.Where = None,
    definitions: options.DefinitionFiles = None,
    agent: options.AgentFile = None,
    group: options.GroupOption = None,
    strict: options.Strict = False,
) -> None:
    """Show one kernel: its launch, the load of each unit, stalls, occupancy and advice."""
    from rocprof_pipeline.profile.profile import Profile
    from rocprof_pipeline.report.kernel_page import kernel_sections
    from rocprof_pipeline.report.overview import Overview
    from rocprof_pipeline.report.sections import Section, as_text

    with progress("Analysing"):
        selection = options.open_selection(source, definitions, agent, strict, where, True, group)
        found = [
            (overview.labels.label(kernel["kernel_name"]), overview, kernel)
            for overview in map(Overview, selection.parts())
            for kernel in overview.kernels
        ]
        names = [(label, kernel["kernel_name"] or "") for label, _, kernel in found]
        matches = [its for its, both in zip(found, names, strict=True) if name in both] or [
            its
            for its, both in zip(found, names, strict=True)
            if any(name.lower() in text.lower() for text in both)
        ]
        if not matches:
            wanted = f" with {name!r} in its name" * bool(name)
            raise ProfilerError(f"{source} has no kernel{wanted}.{nearest(name, dict(names))}")
        # Of two captures with equal times, the one with counters has more to show.
        _, overview, kernel = max(
            matches, key=lambda its: (its[2]["total_ns"] or 0, len(its[2].loads))
        )
        sections = kernel_sections(overview, kernel)
        sections.append(Section("Next", notes=list(filter(None, [overview.advice.next_step]))))
    say_if_simulated(Profile(selection))
    if name and len(matches) > 1:
        say(f"note: {len(matches):,} kernels match, and this one takes the most time")
    print(printable(as_text(sections)))
