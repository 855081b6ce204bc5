import os

import pytest
from hypothesis import settings
from hypothesis.internal.conjecture import providers

from tests.needs import ROOT, SHARED, need

# numba's cache does not tell checked code from unchecked, so tests keep their own.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["NUMBA_CACHE_DIR"] = str(ROOT / ".pytest_cache" / "numba")
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
# Hypothesis also draws the constants of imported modules, which vary with the order of tests.
providers.is_local_module_file = lambda _: False


@pytest.fixture(scope="session")
def shared():
    """The folder of real captures and AMD's answers, beside the checkout."""
    need(SHARED.is_dir(), "the reference data, ../shared, is not there")
    return SHARED


@pytest.fixture(scope="session")
def seaweed(tmp_path_factory):
    from tests.store.seaweed import Seaweed

    server = Seaweed(tmp_path_factory.mktemp("seaweed"))
    server.start()
    yield server
    server.stop()


@pytest.fixture
def s3(seaweed, monkeypatch):
    """A real S3 server with a bucket `bucket`, which `s3://` URLs now lead to."""
    from botocore.retries.standard import ExponentialBackoff

    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(ExponentialBackoff, "delay_amount", lambda *_: 0)
    return seaweed


@pytest.fixture
def proxy(s3, monkeypatch):
    """Stands between `s3://` URLs and the server."""
    from tests.store.proxy import Proxy

    with Proxy(s3.ports["s3.port"]) as between:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", between.url)
        yield between
        between.shutdown()


@pytest.fixture
def direct(s3):
    """A URL's way past the proxy."""
    return lambda url: f"{url}?endpoint_override={s3.environment['AWS_ENDPOINT_URL']}"


@pytest.fixture(scope="module", params=["NumPy", "numba"])
def each_way(request):
    """Small jobs never reach the kernels, unless they are all taken for large."""
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "numba":
            patch.setattr("rocprof_pipeline.kernels.inputs.LARGE_VALUES", 0)
            patch.setattr("rocprof_pipeline.counters.regrouping.FEW_SAMPLES", 0)
        yield
