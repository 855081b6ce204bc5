"""Builds the tool library that rocprofiler-sdk loads. All else is in pyproject.toml."""

import sys
from pathlib import Path

from setuptools import Extension, setup

SOURCES = Path("rocprof_pipeline/capture/tool")

# A plain shared library, which never calls Python. Without it everything but capture still works.
TOOL = Extension(
    "rocprof_pipeline.capture.tool.librocprof_pipeline",
    sources=sorted(map(str, SOURCES.glob("*.c"))),
    depends=sorted(map(str, SOURCES.glob("*.h"))),
    define_macros=[("_GNU_SOURCE", None)],
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden", "-pthread"],
    extra_link_args=["-pthread", "-Wl,-z,nodelete"],
    libraries=["dl"],
    py_limited_api=True,
    optional=True,
)

RANGES = Extension(
    "rocprof_pipeline.capture.tool.librocprof_pipeline_roctx",
    sources=[str(SOURCES / "roctx" / "ranges.c")],
    extra_compile_args=["-std=gnu11", "-O2"],
    py_limited_api=True,
    optional=True,
)

setup(ext_modules=[TOOL, RANGES] if sys.platform == "linux" else [])
