import warnings

import pytest

import rocprof_pipeline as rp
from rocprof_pipeline.query.journal import MAX_WARNINGS, Journal
from rocprof_pipeline.tables.diagnostics import Diagnostic


def test_a_warning_comes_once_and_its_row_is_not_doubled(shared):
    profile = rp.scan(shared / "cases" / "summed-grbm" / "csv")
    with pytest.warns(rp.ProfilerWarning) as caught:
        for _ in range(2):
            profile.metrics("MfmaUtil").collect()
    assert len(caught) == 1
    rows = profile.diagnostics.filter(source="MfmaUtil").select("code", "severity", "count")
    assert rows.collect().rows() == [("estimated_from_sums", "warning", 1)]


def test_strict_refuses_every_time_but_only_what_is_doubtful(shared):
    profile = rp.scan(shared / "cases" / "summed-grbm" / "csv", strict=True)
    for _ in range(2):
        with pytest.raises(rp.ProfilerError, match=r"MfmaUtil: .*estimated_from_sums"):
            profile.metrics("MfmaUtil").collect()
    assert profile.metrics("GRBM_GUI_ACTIVE").collect()["GRBM_GUI_ACTIVE"].item() == 520_000


def test_diagnostics_find_a_wrong_stored_metric_unasked(shared):
    found = rp.scan(shared / "amd-written" / "sdk-0.6.0-same-pass").diagnostics.collect()
    differing = found.filter(code="stored_value_differs")
    assert dict(differing.select("source", "count").rows()) == dict.fromkeys(
        ["GPU_UTIL", "VALUBusy", "VALUUtilization"], 5
    )


def test_a_flood_of_warnings_is_cut_short_and_none_is_lost():
    journal = Journal(strict=False)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        journal.report(None, [Diagnostic("cut_file", "a.csv", f"cut at {n}") for n in range(100)])
    assert len(caught) == MAX_WARNINGS + 1
    assert len(journal.kept(None)) == 100


def test_metrics_with_the_same_doubt_share_a_warning(shared):
    profile = rp.scan(shared / "cases" / "summed-grbm" / "csv")
    with pytest.warns(rp.ProfilerWarning, match="^MfmaUtil, VALUBusy: ") as caught:
        profile.metrics("MfmaUtil", "VALUBusy").collect()
    assert len(caught) == 1
    assert profile.diagnostics.filter(code="estimated_from_sums").collect().height == 2
