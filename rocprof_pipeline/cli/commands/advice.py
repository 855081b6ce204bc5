"""`rocprof-pipeline advice`."""

from rocprof_pipeline.cli import options
from rocprof_pipeline.cli.output import printable, progress, say_if_simulated, show


def run(
    sources: options.Sources,
    where: options.Where = None,
    definitions: options.DefinitionFiles = None,
    agent: options.AgentFile = None,
    group: options.GroupOption = None,
    strict: options.Strict = False,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Say what to change, ranked by the most time that it could save."""
    from rocprof_pipeline.profile.profile import Profile
    from rocprof_pipeline.report.overview import Overview
    from rocprof_pipeline.report.sections import as_text

    with progress("Analysing"):
        selection = options.open_selection(sources, definitions, agent, strict, where, True, group)
        if format == options.Format.table:
            sections = [each for part in selection.parts() for each in Overview(part).in_full()]
        else:
            findings = Profile(selection).advice().collect()
    if format == options.Format.table:
        print(printable(as_text(sections)))
    else:
        say_if_simulated(Profile(selection))
        show(findings, format)
