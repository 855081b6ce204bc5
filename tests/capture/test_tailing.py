import numpy as np

from rocprof_pipeline.assembly.from_files import FileCapture
from rocprof_pipeline.capture.tailing import Tail


def test_however_a_spool_grows_each_dispatch_comes_once_with_its_samples(
    rocm, start, spools, tmp_path
):
    with start(rocm, ["threads 3 10"], ["SQ_WAVES"]) as program:
        assert program.wait() == 0
    whole = next(spools.iterdir()).read_bytes()
    growing = tmp_path / "growing.spool"
    tail, seen = Tail(tmp_path), []
    for size in [0, 5, *range(24, len(whole), 1777), len(whole)]:
        growing.write_bytes(whole[:size])
        for process in tail.batches():
            batch = FileCapture("batch", [process])
            dispatches = batch.read("dispatches")
            counted = np.concatenate([[], *(block.dispatches for block in batch.read_blocks())])
            assert sorted(counted) == dispatches["dispatch_key"].to_list()
            assert (
                not dispatches["kernel_name", "architecture", "end_ns"]
                .null_count()
                .sum_horizontal()
                .item()
            )
            seen.extend(dispatches["dispatch_id"])
    assert sorted(seen) == list(range(1, 34))
    assert not list(tail.batches())
