"""The public surface, as the code has it now."""

import inspect
from collections.abc import Iterator
from typing import Any

import typer.main

import rocprof_pipeline as rp
from rocprof_pipeline.cli.app import build
from rocprof_pipeline.report.plots import Plots


def public_objects() -> Iterator[tuple[str, Any]]:
    """Each public function and class, and after a class its methods and properties."""
    for name in sorted(rp.__all__, key=str.lower):
        found = getattr(rp, name)
        yield f"rp.{name}", found
        if inspect.isclass(found):
            yield from _members(name, found)
    yield from _members("Profile.plot", Plots)


def _members(prefix: str, owner: type) -> Iterator[tuple[str, Any]]:
    for name, member in inspect.getmembers(owner):
        function = getattr(member, "fget", None) or getattr(member, "func", member)
        is_ours = inspect.isfunction(function) and function.__module__.startswith(rp.__name__)
        if is_ours and not name.startswith("_"):
            yield f"{prefix}.{name}", member


def parameters_of(found: Any) -> list[inspect.Parameter] | None:
    """Without annotations. None for a property or a class, which users do not call."""
    if not inspect.isfunction(found):
        return None
    parameters = inspect.signature(found).parameters.values()
    return [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]


def commands() -> dict[str, Any]:
    return dict(typer.main.get_command(build()).commands)
