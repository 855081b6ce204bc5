"""History and writes in lakes of 1,000 and 10,000 simulated nights, on SeaweedFS behind a proxy."""

import os
import shutil
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from unittest.mock import patch

import msgspec
import numpy as np
import polars as pl
import pyarrow as pa
from msgspec.structs import replace

import rocprof_pipeline as rp
from benchmarks.harness import Row, at_most, python, quickest
from rocprof_pipeline.analysis.steps import steps
from rocprof_pipeline.store import packs
from rocprof_pipeline.store.lake import Lake
from rocprof_pipeline.store.schemas import manifest_name
from tests.store.proxy import Proxy
from tests.store.seaweed import Seaweed

METRIC, SLOWED = "FETCH_SIZE", "gemm_fp16"
FIRST_NIGHT = datetime(2000, 1, 1, tzinfo=UTC)

_HISTORY = """
import sys, rocprof_pipeline as rp
rows = rp.scan(sys.argv[1]).history(*sys.argv[2:]).collect()
print(rows.height, *rows.filter(change="slower")["night"])
"""
# It is given the files on a local disk, and looks for no change.
_IN_DUCKDB = """
import sys, duckdb
names = "manifests", "summaries", "metric_summaries"
runs, times, metric = (duckdb.read_parquet(f"{sys.argv[1]}/{name}") for name in names)
value = ", value" if sys.argv[2:] else ""
join = value and 'LEFT JOIN metric USING (digest, "by", name)'
rows = duckdb.sql(f'''
    SELECT run_time, tags, name, total_ns / measured AS mean_ns {value}
    FROM runs JOIN times USING (digest) {join} WHERE "by" = 'kernel_name' ORDER BY run_time''')
print(rows.to_arrow_table().num_rows)
"""


def run(scale: float, folder: Path) -> Iterable[Row]:
    yield from _detection(scale)
    server = Seaweed(folder)
    server.start()
    try:
        with Proxy(server.ports["s3.port"]) as proxy, patch.dict(os.environ, server.environment):
            yield from _lakes(
                folder, proxy, [max(20, int(size * scale)) for size in (1000, 10_000)]
            )
            proxy.shutdown()
    finally:
        server.stop()


def _noise(
    random: np.random.Generator, shape: tuple[int, ...], deviation: float, drift: float = 0.2
) -> np.ndarray:
    """Factors with heavy tails, and 2 % of nights 5 to 50 % slow.

    `drift` is the share of a night's deviation that carries over to the next.
    """
    logs = random.standard_t(5, shape) * np.sqrt(3 / 5) * deviation
    for night in range(1, len(logs)):
        logs[night] = drift * logs[night - 1] + np.sqrt(1 - drift**2) * logs[night]
    return np.exp(logs) * (1 + (random.random(shape) < 0.02) * random.uniform(0.05, 0.5, shape))


def _detection(scale: float) -> Iterator[Row]:
    random = np.random.default_rng(2026)
    for runs in (8, 12, 20, 30, 200):
        kernels, at = max(20, int(1000 * scale)), runs * 6 // 10
        for deviation in (0.005, 0.01, 0.02):
            histories = _noise(random, (runs, kernels), deviation).T
            histories[:, at:] *= 1.05
            off = [min((abs(s.at - at) for s in steps(times)), default=99) for times in histories]
            exact, near = np.mean(np.equal(off, 0)), np.mean(np.less_equal(off, 2))
            work = f"A change of 5 % in {runs} simulated runs with {deviation:.1%} noise"
            yield Row(work, f"{exact:.1%} at the right run, {near:.1%} within two")
        for drift in (0.2, 0.5):
            shape, alarms = (runs, max(20_000, int(100_000 * scale)) // runs), []
            for deviation in (0.005, 0.01, 0.02, 0.03, 0.05):
                histories = _noise(random, shape, deviation, drift).T
                alarms.append(1000 * sum(len(steps(times)) for times in histories) / histories.size)
            work = f"False alarms in 1,000 kernel-runs, {runs} runs with a drift of {drift}"
            figures = f"{', '.join(f'{its:.2f}' for its in alarms)} at 0.5, 1, 2, 3 and 5 % noise"
            yield Row(work, figures, target="under 1", met=max(alarms) < 1)


def _lakes(folder: Path, proxy: Proxy, sizes: list[int]) -> Iterator[Row]:
    url, alone, template = "s3://bucket/nightly", "s3://bucket/one", Lake(folder / "template")
    for place in (template.folder.address, alone):
        written = _night(0).write(place, tags={"night": 0}, metrics=METRIC, time=FIRST_NIGHT)
    rp.compact(alone)
    loaded = packs._load(template, template.manifest(written["capture_id"].item()))

    def counted(work: partial) -> int:
        proxy.follow(lambda request: None)
        with patch.dict(os.environ, AWS_ENDPOINT_URL_S3=proxy.url):
            work()
        return len(proxy.requests)

    slowed_from, added = sizes[0] * 7 // 10, 0
    for start, size in zip([0, *sizes], sizes, strict=False):
        _fill(Lake(url), loaded, range(start, size), slowed_from)
        rp.compact(url)
        shutil.rmtree(copy := folder / "copy", ignore_errors=True)
        copy.mkdir()
        for name in ("manifests", "summaries", "metric_summaries"):
            (copy / name).write_bytes(Lake(url).folder.read(f"_catalog/{name}.parquet")[0])
        for what, metrics in (("time", []), ("a stored metric", [METRIC])):
            work = f"History of {what}, {size:,} captures"
            requests = counted(partial(python, _HISTORY, url, *metrics))
            yield Row(work, f"{requests} requests", target="at most 50", met=requests <= 50)
            programs = (_HISTORY, url), (_HISTORY, alone), (_IN_DUCKDB, copy)
            ours, start_up, theirs = quickest([partial(python, *p, *metrics) for p in programs], 5)
            rows, *changes = ours.output.split()
            assert rows == theirs.output.strip() and str(slowed_from) in changes, ours.output
            baseline = f"DuckDB ({theirs.seconds:.2f} s) and our history of one capture"
            yield at_most(work, ours.seconds, baseline, theirs.seconds + start_up.seconds, 1)
        # Every few writes, one also renews the catalog.
        writes = (
            partial(_night(added + n).write, url, metrics=METRIC, time=FIRST_NIGHT)
            for n in range(1, 11)
        )
        requests, added = [*map(counted, writes)], added + 10
        figures = f"{min(requests)} to {max(requests)} requests"
        work = f"Adding a capture with a metric, ten times, {size:,} captures"
        yield Row(work, figures, target="at most 60", met=max(requests) <= 60)


def _night(seed: int) -> rp.Profile:
    return rp.simulate(
        dispatches=5, seed=seed, counters=[METRIC], gpu="mi250x" if seed else "mi300x"
    )


def _fill(lake: Lake, loaded: packs._Loaded, nights: range, slowed_from: int) -> None:
    """Copies of one capture with other times, put straight into packs: writing each takes long."""
    factors = _noise(np.random.default_rng(nights.start), (len(nights), 5), 0.005)
    names = pl.DataFrame(loaded.tables[packs.Part("summaries")])["name"]
    factors[np.array(nights) >= slowed_from, names.str.contains(SLOWED).arg_max()] *= 1.05

    def copy(night: int) -> packs._Loaded:
        capture_id, tables = f"{night + 1:032x}", {}
        for part, table in loaded.tables.items():
            table = table.set_column(
                0, table.field(0), pa.repeat(pa.scalar(capture_id, pa.large_string()), len(table))
            )
            if name := {"summaries": "total_ns", "dispatches": "duration_ns"}.get(part.table):
                times, place = table[name].to_numpy().copy(), table.schema.get_field_index(name)
                times[:5] = times[:5] * factors[night - nights.start]
                table = table.set_column(place, table.field(place), pa.array(times))
            tables[part] = table
        manifest = replace(loaded.manifest, capture_id=capture_id).tagged([f"night={night}"])
        return packs._Loaded(
            manifest.timed(FIRST_NIGHT + timedelta(night), "given"), tables, loaded.index
        )

    for start in nights[:: packs.PACK_CAPTURES]:
        pack, own = (
            os.urandom(16).hex(),
            range(start, min(start + packs.PACK_CAPTURES, nights.stop)),
        )
        with lake.drafts(pack) as drafts:
            moves, files = packs._draft(pack, map(copy, own), drafts)
            drafts.publish_to(lake.folder, files)
        manifests = (replace(manifest, packed=packed) for manifest, packed in moves)
        assert all(
            lake.folder.each(
                lambda its: lake.folder.swap(
                    manifest_name(its.capture_id), msgspec.json.encode(its), None
                ),
                manifests,
            )
        )
