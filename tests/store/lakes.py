"""Small archives, and ways to compare lakes."""

import json
import shutil
import warnings
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from rocprof_pipeline.tables.declarations import TABLES

VERSION_1 = Path(__file__).with_name("version_1")
RUNS = {
    "csv": "cases/ratio-of-totals/csv",
    "json": "cases/tcc-channels/json",
    "rocpd": "cases/summed-grbm/rocpd",
}


def archive_of(shared, folder, runs=RUNS):
    for name, source in runs.items():
        shutil.copytree(shared / source, folder / name, copy_function=shutil.copyfile)
    return folder


def write_run(folder, dispatches=3, *, pid=7, start=1000):
    """A kernel trace as rocprofv3 writes it."""
    folder.mkdir(parents=True, exist_ok=True)
    header = "Kind,Agent_Id,Queue_Id,Dispatch_Id,Kernel_Id,Kernel_Name,Correlation_Id"
    lines = [f"{header},Start_Timestamp,End_Timestamp"]
    for number in range(1, dispatches + 1):
        begin = start + 10 * number
        lines.append(f"KERNEL_DISPATCH,2,1,{number},5,scale,{number},{begin},{begin + number}")
    (folder / f"{pid}_kernel_trace.csv").write_text("\n".join(lines) + "\n")
    return folder


def contents(lake):
    """Every file's bytes, by its path in the lake."""
    files = (path for path in lake.rglob("*") if path.is_file())
    return {str(path.relative_to(lake)): path.read_bytes() for path in files}


def stamps(lake):
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in lake.rglob("*")}


def edit_manifest(lake, **changes):
    (path,) = (lake / "_manifests").iterdir()
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def dispatch_counts(lake):
    """Of each capture, sorted."""
    with warnings.catch_warnings(action="ignore"):
        return sorted(rp.scan(lake).dispatches.group_by("capture_id").len().collect()["len"])


def assert_same_tables(one, other, tables=TABLES):
    for table in tables:
        frames = (getattr(profile, table).collect() for profile in (one, other))
        assert_frame_equal(*(in_order(frame) for frame in frames), check_exact=True)


def in_order(frame):
    return frame.sort(pl.all())


def write_night(lake, folder, night, times, *, tags=None, grid=256, **options):
    """One run, on the day `night` of 2026, with two launches of each kernel of `times`."""
    folder = folder / f"night{night}"
    folder.mkdir(parents=True, exist_ok=True)
    header = "Kind,Agent_Id,Queue_Id,Dispatch_Id,Kernel_Id,Kernel_Name,Correlation_Id"
    lines = [f"{header},Start_Timestamp,End_Timestamp,Grid_Size_X,Grid_Size_Y,Grid_Size_Z"]
    for number, (name, time) in enumerate([*times.items()] * 2, 1):
        begin, kernel = (night * 100 + number) * 10**9, list(times).index(name)
        launch = f"KERNEL_DISPATCH,2,1,{number},{kernel},{name},{number}"
        lines.append(f"{launch},{begin},{begin + int(time)},{grid},1,1")
    (folder / f"{night + 1}_kernel_trace.csv").write_text("\n".join(lines) + "\n")
    tags = {"commit": f"c{night}"} | (tags or {})
    with warnings.catch_warnings(action="ignore"):
        written = rp.scan(folder).write(lake, tags=tags, time=day(night), **options)
    return written["capture_id"].item()


def day(night):
    return datetime(2026, 1, 1, tzinfo=UTC) + timedelta(night)
