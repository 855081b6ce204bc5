import os
import shutil
import subprocess
import sys
from functools import cache, partial

import pytest

from rocprof_pipeline.capture import rocm as capture_rocm
from rocprof_pipeline.capture.request import REQUEST_VARIABLE, Extras, requests
from rocprof_pipeline.capture.sdk_counters import SdkCounters
from rocprof_pipeline.planning.requests import Job
from tests.capture.standin.rocm import RELEASES, Rocm, build_rocm, build_tool
from tests.cli import running
from tests.needs import ROOT, need


@pytest.fixture(scope="session")
def installation(shared, tmp_path_factory):
    """Builds each simulated ROCm once."""
    need(sys.platform == "linux" and shutil.which("gcc"), "capture needs Linux and gcc")

    @cache
    def tool(*flags):
        return build_tool(tmp_path_factory.mktemp("tool"), *flags)

    @cache
    def built(version, *flags):
        return build_rocm(tmp_path_factory.mktemp("rocm"), version, tool(*flags), *flags)

    return built


@pytest.fixture
def use(monkeypatch):
    """Makes a simulated ROCm this machine's."""

    def chosen(rocm):
        for name in [
            name for name in os.environ if name.startswith(("ROCP", "ROCM", "ROCR", "HSA_"))
        ]:
            monkeypatch.delenv(name)
        for name, text in {**rocm.variables, "PYTHONPATH": str(ROOT)}.items():
            monkeypatch.setenv(name, text)
        return rocm

    return chosen


@pytest.fixture
def rocm(installation, use):
    return use(installation("1.0.0"))


@pytest.fixture(params=RELEASES)
def each_rocm(request, installation, use):
    return use(installation(request.param))


@pytest.fixture
def copy_of(installation, use, tmp_path):
    """A copy of a release, from which a test may remove files."""

    def copied(version, place="rocm"):
        rocm = installation(version)
        return use(Rocm(shutil.copytree(rocm.root, tmp_path / place, symlinks=True), rocm.tool))

    return copied


@pytest.fixture
def own_rocm(copy_of):
    return copy_of("1.0.0")


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture
def cli(capfd):
    return partial(running.run, capfd)


@pytest.fixture
def record(cli, lake):
    return lambda command, *options: cli("record", *options, "-o", lake, "--", *command)


@pytest.fixture
def spools(tmp_path):
    folder = tmp_path / "spools"
    folder.mkdir()
    return folder


@pytest.fixture
def start(spools):
    """Starts the stand-in's program with the tool library and no `record` in between."""

    def started(
        rocm, steps, counters=(), *, job=None, request=None, popen=None, load=True, **options
    ):
        job = job or Job((tuple(counters),) if counters else ())
        sdk = SdkCounters(capture_rocm.Rocm.of_this_process(), ())
        extras = Extras(tuple(options.pop("calls", ())))
        request = request or requests([job], sdk, extras, **options)[0]
        variables = {
            "ROCP_TOOL_LIBRARIES": f"{rocm.tool}:",
            REQUEST_VARIABLE: request.text(spools, "a-run", 1),
        }
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            rocm.command(*steps, load=load), env=os.environ | variables, **pipes, **(popen or {})
        )

    return started


@pytest.fixture
def spooled(start, spools):
    """The profile of the stand-in's program, which must end as expected."""
    import rocprof_pipeline as rp

    def profile(*arguments, exit_code=0, complaint="", **options):
        with start(*arguments, **options) as program:
            errors = program.communicate(timeout=60)[1]
        assert program.returncode == exit_code, errors
        assert complaint in errors if complaint else not errors
        return rp.scan(spools)

    return profile
