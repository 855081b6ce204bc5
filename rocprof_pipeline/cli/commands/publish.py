from rocprof_pipeline.cli import lake_options, options
from rocprof_pipeline.cli.output import progress


def run(
    lake: lake_options.LakeArgument,
    output: lake_options.Destination,
    force: options.Force = False,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Keep Delta tables in step with a lake, for DuckDB, polars, Spark and warehouses."""
    from rocprof_pipeline.batch.publishing import publish

    with progress("Publishing") as advance:
        results = publish(lake, output, force=force, progress=advance)
    lake_options.conclude(results, format)
