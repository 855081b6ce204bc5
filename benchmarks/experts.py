"""Ten metrics by kernel, beside the quickest code that only sums each counter by kernel."""

import io
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import polars as pl
from polars.testing import assert_frame_equal

import rocprof_pipeline as rp
from benchmarks.csv_files import write_csv
from benchmarks.harness import (
    Row,
    at_most,
    command,
    metric_flags,
    python,
    quickest,
    release_command,
    seconds,
)
from benchmarks.large_captures import write_json, write_rocpd

_POLARS_CSV = """
import sys, polars as pl
rows = pl.scan_csv(sys.argv[1]).group_by(kernel="Kernel_Name", counter="Counter_Name")
print(rows.agg(total=pl.sum("Counter_Value")).collect(engine="streaming").write_csv())
"""
_DUCKDB = """
import csv, sys, duckdb
duckdb.sql("SET enable_progress_bar = false")
rows = duckdb.sql(sys.argv[2], params=[sys.argv[1]]).fetchall()
csv.writer(sys.stdout).writerows([("kernel", "counter", "total"), *rows])
"""
_DUCKDB_CSV = "SELECT Kernel_Name, Counter_Name, sum(Counter_Value) FROM read_csv(?) GROUP BY ALL"
# Neither polars nor DuckDB can take the one large object a piece at a time, and msgspec is quicker.
_MSGSPEC_JSON = """
import sys, msgspec, polars as pl
def struct(**fields):
    return msgspec.defstruct("S", list(fields.items()), gc=False)
handle = struct(handle=int)
record = struct(
    dispatch_data=struct(dispatch_info=struct(kernel_id=int)),
    records=list[struct(counter_id=handle, value=float)],
)
process = struct(
    counters=list[struct(id=handle, name=str)],
    callback_records=struct(counter_collection=list[record]),
)
document = msgspec.json.decode(open(sys.argv[1], "rb").read(), type=dict[str, list[process]])
[[process]], sums = document.values(), {}
for record in process.callback_records.counter_collection:
    own = sums.setdefault(record.dispatch_data.dispatch_info.kernel_id, {})
    for sample in record.records:
        own[sample.counter_id.handle] = own.get(sample.counter_id.handle, 0) + sample.value
names = {counter.id.handle: counter.name for counter in process.counters}
rows = [(k, names[c], total) for k, own in sums.items() for c, total in own.items()]
print(pl.DataFrame(rows, ["kernel", "counter", "total"], orient="row").write_csv())
"""
_POLARS_ROCPD = """
import sys, adbc_driver_sqlite.dbapi as sqlite, polars as pl
cursor = sqlite.connect(sys.argv[1]).cursor()
def read(query):
    cursor.execute(query)
    return pl.DataFrame(cursor.fetch_arrow()).lazy()
samples = read("SELECT event_id, pmc_id, value FROM rocpd_pmc_event")
kernels = read("SELECT event_id, kernel_id AS kernel FROM rocpd_kernel_dispatch")
names = read("SELECT id AS pmc_id, name AS counter FROM rocpd_info_pmc")
sums = samples.join(kernels, "event_id").group_by("kernel", "pmc_id").agg(total=pl.sum("value"))
print(sums.join(names, "pmc_id").collect().write_csv())
"""
_FORMS = (
    ("CSV", write_csv, 200_000, {"polars": [_POLARS_CSV], "DuckDB": [_DUCKDB, _DUCKDB_CSV]}),
    ("JSON", write_json, 8000, {"msgspec": [_MSGSPEC_JSON]}),
    ("rocpd", write_rocpd, 8000, {"ADBC and polars": [_POLARS_ROCPD]}),
)


def run(scale: float, folder: Path) -> Iterator[Row]:
    for form, write, size, experts in _FORMS:
        path = write(folder / "source", dispatches := round(size * scale))
        arguments = "metrics", path.parent, *metric_flags(), "--by", "kernel_name"
        runs = [partial(each, *arguments) for each in (command, release_command)]
        runs += [partial(python, program, path, *more) for program, *more in experts.values()]
        ours, released, *others = quickest(runs, 7)
        for other in others:
            _check(path.parent, other.output)
        shutil.rmtree(path.parent)
        theirs, name = min(zip((other.seconds for other in others), experts, strict=True))
        work = f"Ten metrics by kernel from {form}, {dispatches:,} dispatches"
        yield at_most(work, ours.seconds, f"{name}, which only sums", theirs, 1.5, 1)
        yield Row("The same", seconds(ours.seconds), f"{seconds(released.seconds)}, the release")


def _check(source: Path, output: str) -> None:
    rows = pl.read_csv(io.StringIO(output.strip()))
    totals = dict(rows.group_by("counter").agg(pl.sum("total")).rows())
    sums = rp.scan(source).metrics(*totals, by=[]).collect()
    assert_frame_equal(sums, pl.DataFrame(totals), check_dtypes=False, rel_tol=1e-9)
