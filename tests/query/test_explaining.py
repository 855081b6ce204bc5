import pytest

import rocprof_pipeline as rp


def test_it_shows_definitions_inputs_and_constants(shared):
    text = rp.scan(shared / "cases" / "summed-grbm" / "rocpd").explain("MfmaUtil")
    for part in ("MfmaUtil = ", "= 60,800,000", "max) = 100,000", "simd_count = 1,216", "= 50\n"):
        assert part in text
    assert text.endswith("No diagnostics.")
    assert repr(text) == text


def test_it_shows_diagnostics_and_origins(shared):
    case = shared / "cases" / "cross-pass-noise"
    with pytest.warns(rp.ProfilerWarning):
        text = rp.scan(case / "split", definitions=case / "metrics.yaml").explain("X_WRITES_32B")
    for part in ("metrics.yaml", "result = null", "cross_pass", "negative from the passes 1, 2"):
        assert part in text


def test_a_metric_that_was_not_collected_is_explained_and_an_unknown_one_is_not():
    profile = rp.simulate(counters=["GPU_UTIL"])
    text = profile.explain("VALUBusy")
    assert "VALUBusy = " in text
    assert "SQ_ACTIVE_INST_VALU, which VALUBusy needs, was not collected" in text
    with pytest.raises(rp.ProfilerError, match="Did you mean VALUBusy"):
        profile.explain("VALUBussy")


def test_it_shows_the_diagnostics_of_groups(shared):
    profile = rp.scan(shared / "cases" / "rotating-counter-groups" / "rocpd")
    assert "it is estimated" in profile.explain("L2CacheHit")
    with pytest.warns(rp.ProfilerWarning):
        profile.metrics("L2CacheHit", by="kernel_name").collect()
    assert "estimated_from_some" in profile.explain("L2CacheHit")
