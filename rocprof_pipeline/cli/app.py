"""The entry point, and the one place where an error becomes a message and an exit code."""

import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
import threading
import warnings
from typing import Annotated, Any

import typer

from rocprof_pipeline import __version__
from rocprof_pipeline.cli import commands
from rocprof_pipeline.cli.output import say
from rocprof_pipeline.readers import scratch
from rocprof_pipeline.tables.errors import ProfilerError, ProfilerWarning

FAILED = 1


def _version(asked: bool) -> None:
    if asked:
        print(f"rocprof-pipeline {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """AMD GPU profiles as dataframes."""


def build(wanted: str | None = None) -> typer.Typer:
    """With just the `wanted` command if there is one of that name, which starts sooner."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    names = [found.name for found in pkgutil.iter_modules(commands.__path__)]
    for name in [wanted] if wanted in names else names:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        settings, summary = getattr(module, "SETTINGS", None), module.run.__doc__.partition("\n")[0]
        app.command(name, context_settings=settings, short_help=summary)(module.run)
    return app


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    say(f"warning: {message}")


def main(arguments: list[str] | None = None) -> None:
    """typer exits with 2 on wrong usage, with 130 on Ctrl-C, and quietly in a closed pipe."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        warnings.simplefilter("always", ProfilerWarning)
        try:
            first = next(iter(sys.argv[1:] if arguments is None else arguments), None)
            build(first)(arguments, prog_name="rocprof-pipeline")
        except ProfilerError as error:
            say(f"error: {error}")
            sys.exit(FAILED)
        except OSError as error:
            place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
            say(f"error: {place}{error.strerror or error}")
            sys.exit(FAILED)


def _clean_up_on_sigterm() -> None:
    """On a thread, since Python runs no handler while the main one waits for polars."""

    def noted(*_: object) -> None:
        pass

    def wait() -> None:
        # `record` puts a handler of its own in place, to pass the signal on to its program.
        while os.read(signals, 1)[0] != signal.SIGTERM or signal.getsignal(signal.SIGTERM) != noted:
            pass
        scratch.remove_own_folders()
        os._exit(128 + signal.SIGTERM)

    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        signal.signal(signal.SIGTERM, noted)
        threading.Thread(target=wait, daemon=True).start()


def start() -> None:
    """`main`, in a process of its own."""
    # Importing polars and numba makes many objects that all stay, and searching them for garbage
    # while starting and ending takes a fifth of a short command.
    gc.set_threshold(500_000)
    _clean_up_on_sigterm()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        main()
    finally:
        gc.freeze()
