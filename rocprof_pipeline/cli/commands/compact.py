from rocprof_pipeline.cli import lake_options, options
from rocprof_pipeline.cli.output import progress, say


def run(
    lake: lake_options.LakeArgument, format: options.FormatOption = options.Format.table
) -> None:
    """Pack a lake's small captures into large files, while others read and write."""
    from rocprof_pipeline.batch.compacting import compact

    with progress("Compacting") as advance:
        results = compact(lake, progress=advance)
    if format == options.Format.table and "failed" not in results["status"]:
        say(f"{results.height:,} packed")
    else:
        lake_options.conclude(results, format)
