"""Short ways to ask the tool library for counters, and to look at what it spooled."""

import polars as pl

from rocprof_pipeline.capture.request import Request
from rocprof_pipeline.planning.requests import Job

WAVES = ["SQ_WAVES"]


def raw(*groups):
    """A request that has not been through the planner."""
    return Request(Job(()), {"gfx*": groups})


def column(frame, name):
    return frame.select(name).collect().to_series().to_list()


def diagnostics(profile):
    profile.captures.collect()
    rows = profile.diagnostics.filter(pl.col("severity") != "info").collect()
    return dict(rows["code", "message"].rows())


def counters_by_dispatch(profile):
    rows = profile.samples.group_by("dispatch_id").agg(pl.col("counter").unique().sort())
    return dict(rows.collect().rows())
