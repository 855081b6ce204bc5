import shutil

import polars as pl
import pytest


@pytest.fixture(scope="session")
def inside(shared):
    return shared / "inside"


@pytest.fixture(scope="session")
def expected(inside):
    return lambda name: pl.read_csv(
        inside / f"expected/{name}.tsv", separator="\t", quote_char=None, infer_schema_length=None
    )


@pytest.fixture
def copied(inside, tmp_path):
    """A run's folder that can be changed."""

    def copy(name, to="run"):
        shutil.copytree(
            inside / "thread-trace" / name, tmp_path / to, copy_function=shutil.copyfile
        )
        for folder in (tmp_path / to, *(tmp_path / to).glob("*/")):
            folder.chmod(0o755)
        return tmp_path / to

    return copy
