import pytest

import rocprof_pipeline as rp


@pytest.mark.parametrize(
    ("path", "kind"),
    [
        ("v1/gfx942-hsa-hip-trace/results.db", "rocprof v1 database"),
        ("v1/gfx942-hsa-hip-trace/results.json", "Chrome trace"),
        ("v1/gfx942-hsa-hip-trace/results.stats.csv", "table of statistics"),
        ("v1/gfx942-hsa-hip-trace/results.sysinfo.txt", "describes a machine"),
        ("v1/mi300x-per-channel/sysinfo.csv", "belongs to a workload"),
        ("v3-dat/rx9070xt-7.14-per-instance/.rocprofv3", "scratch file"),
        ("avail/mi250x", "counter listing"),
        ("avail/rx9070xt", "counter listing"),
        ("kfd/mi210", "driver topology"),
        ("requests/aorta", "counter request"),
        ("requests/hpctraining", "counter request"),
        ("requests/intellikit", "counter request"),
        ("requests/aiter-xcd-defs", "counter definitions"),
    ],
)
def test_real_files_are_named_for_what_they_are(shared, path, kind):
    with pytest.raises(rp.ProfilerError, match=kind):
        rp.scan(shared / "captures" / path)


@pytest.mark.parametrize(("name", "kind"), [("1_results.pftrace", "Perfetto"), ("a.otf2", "OTF2")])
def test_binary_traces_are_told_by_their_names(tmp_path, name, kind):
    (tmp_path / name).write_bytes(b"\n\x03\x01")
    with pytest.raises(rp.ProfilerError, match=kind):
        rp.scan(tmp_path)
