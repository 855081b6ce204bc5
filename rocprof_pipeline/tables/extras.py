"""Optional dependencies, and the extra that installs each."""

import importlib
from types import ModuleType

from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

_EXTRAS = {"altair": "charts", "vl_convert": "charts", "distributed": "dask", "deltalake": "delta"}


def optional(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra = _EXTRAS[module]
        raise ProfilerError(
            f"This feature needs {module}, from the extra '{extra}'. "
            f'Run pip install ".[{extra}]" in a clone of rocprof_pipeline.',
            Status.NOT_AVAILABLE,
        ) from error
