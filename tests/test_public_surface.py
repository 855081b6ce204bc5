"""`public_surface.txt` lists what users rely on. A line that goes needs a step in CHANGELOG.md."""

import inspect

import rocprof_pipeline as rp
from rocprof_pipeline.tables.diagnostics import codes
from tests.needs import ROOT
from tools.reference import EXIT_CODES, published_schemas
from tools.surface import commands, parameters_of, public_objects


def frames(panel_folder):
    """Each method that gives a frame, called with no more than it needs."""
    profile = rp.simulate(dispatches=5)
    yield "metrics()", profile.metrics("GPU_UTIL").drop("GPU_UTIL")
    yield "metric_samples()", profile.metric_samples("GPU_UTIL")
    yield "diff()", profile.diff(profile)
    yield "catalog().search()", rp.catalog("mi300x").search()
    yield "panels()", profile.panels(panel_folder)
    for name, method in inspect.getmembers(rp.Profile, inspect.isfunction):
        needed = [each for each in parameters_of(method) if each.default is each.empty]
        if not (name.startswith("_") or needed or name == "panels"):
            yield f"{name}()", getattr(profile, name)()


def surface(panel_folder):
    for name, found in public_objects():
        yield f"name {name}"
        for place, each in enumerate(parameters_of(found) or ()):
            kind = "keyword" if each.kind == each.KEYWORD_ONLY else f"position {place}"
            yield f"argument {name} {each} ({kind})"
    for name, command in commands().items():
        yield f"command {name}"
        yield from (f"flag {name} {o}" for each in command.params for o in each.opts if o[0] == "-")
    yield from (f"exit code {code}: {meaning}" for code, meaning in EXIT_CODES.items())
    yield from (f"diagnostic {code}" for code in codes())
    for table, columns in published_schemas().items():
        yield from (f"column {table} {each['name']} {each['type']}" for each in columns)
    for name, frame in frames(panel_folder):
        yield from (f"column {name} {each} {kind}" for each, kind in frame.collect_schema().items())


def test_the_surface_is_the_listed_one(shared):
    listed = set((ROOT / "tests" / "public_surface.txt").read_text(encoding="utf-8").splitlines())
    present = set(surface(shared / "compute" / "analysis_configs"))
    assert sorted(listed - present) == [], "users rely on these"
    assert sorted(present - listed) == [], "list these, or make them private"


def test_functions_keep_their_names_when_packages_of_the_same_name_are_imported():
    import rocprof_pipeline.capture.simulated  # noqa: F401

    assert all(inspect.isfunction(each) for each in (rp.batch, rp.capture))
