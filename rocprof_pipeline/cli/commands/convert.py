from rocprof_pipeline.cli import lake_options, options
from rocprof_pipeline.cli.output import progress, say_if_simulated


def run(
    sources: options.Sources,
    output: lake_options.Destination,
    tag: lake_options.Tags = None,
    time: lake_options.Time = None,
    metric: options.Metrics = None,
    definitions: options.DefinitionFiles = None,
    agent: options.AgentFile = None,
    group: options.GroupOption = None,
    strict: options.Strict = False,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Add captures to a Parquet lake, without loss."""
    tags, metrics = lake_options.tags_in(tag), options.formulas_in(metric)
    run_time = lake_options.time_in(time)
    with progress("Converting"):
        profile = options.open_profile(sources, definitions, agent, strict, group=group)
        results = profile.write(output, tags=tags, metrics=metrics, time=run_time)
    say_if_simulated(profile)
    lake_options.conclude(results, format)
