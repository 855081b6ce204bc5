"""AMD GPU profiles as dataframes. The names below are public, and all else is private.

Each is imported when it is first used, so that the command starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rocprof_pipeline.batch.checking import check as check
    from rocprof_pipeline.batch.converting import batch as batch
    from rocprof_pipeline.batch.recomputing import recompute as recompute
    from rocprof_pipeline.capture.arming import arm as arm
    from rocprof_pipeline.capture.arming import sdk_version as sdk_version
    from rocprof_pipeline.capture.arming import stamp as stamp
    from rocprof_pipeline.capture.hsa import call_text as call_text
    from rocprof_pipeline.capture.hsa import hsa_functions as hsa_functions
    from rocprof_pipeline.capture.session import Run as Run
    from rocprof_pipeline.capture.session import capture as capture
    from rocprof_pipeline.capture.simulated import simulate as simulate
    from rocprof_pipeline.capture.timestamps import fit_timestamps as fit_timestamps
    from rocprof_pipeline.planning.configs import CounterConfig as CounterConfig
    from rocprof_pipeline.planning.passes import Plan as Plan
    from rocprof_pipeline.profile.gpu_catalog import CounterCatalog as CounterCatalog
    from rocprof_pipeline.profile.gpu_catalog import catalog as catalog
    from rocprof_pipeline.profile.opening import from_samples as from_samples
    from rocprof_pipeline.profile.opening import scan as scan
    from rocprof_pipeline.profile.profile import Profile as Profile
    from rocprof_pipeline.store.warehouse import export as export
    from rocprof_pipeline.tables.errors import ProfilerError as ProfilerError
    from rocprof_pipeline.tables.errors import ProfilerWarning as ProfilerWarning
    from rocprof_pipeline.tables.status import Status as Status

__version__ = "0.1.0"

_HOMES = {
    "CounterCatalog": "profile.gpu_catalog",
    "CounterConfig": "planning.configs",
    "Plan": "planning.passes",
    "Profile": "profile.profile",
    "ProfilerError": "tables.errors",
    "ProfilerWarning": "tables.errors",
    "Run": "capture.session",
    "Status": "tables.status",
    "arm": "capture.arming",
    "batch": "batch.converting",
    "call_text": "capture.hsa",
    "capture": "capture.session",
    "catalog": "profile.gpu_catalog",
    "check": "batch.checking",
    "export": "store.warehouse",
    "fit_timestamps": "capture.timestamps",
    "from_samples": "profile.opening",
    "hsa_functions": "capture.hsa",
    "recompute": "batch.recomputing",
    "scan": "profile.opening",
    "sdk_version": "capture.arming",
    "simulate": "capture.simulated",
    "stamp": "capture.arming",
}
__all__ = sorted(_HOMES)

# These functions have the names of packages, whose first import would take their place here.
for _package in ("batch", "capture"):
    importlib.import_module(f"{__name__}.{_package}")
    globals().pop(_package, None)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
