from typing import Annotated

import typer

from rocprof_pipeline.cli import lake_options, options
from rocprof_pipeline.cli.output import progress


def run(
    lake: lake_options.LakeArgument,
    clean: Annotated[bool, typer.Option("--clean", help="Remove what dead writers left.")] = False,
    format: options.FormatOption = options.Format.table,
) -> None:
    """Check a lake against its manifests."""
    from rocprof_pipeline.batch.checking import check

    with progress("Checking"):
        findings = check(lake, clean=clean)
    lake_options.conclude(findings, format, bad=("damaged", "unreachable"))
