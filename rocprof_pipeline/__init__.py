"""AMD GPU profiles as dataframes. The names in `__init__.pyi` are public, and all else is private.

Each is imported when it is first used, so that the command starts quickly.
"""

import importlib

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# These functions have the names of packages, whose first import would take their place here.
for _package in ("batch", "capture"):
    importlib.import_module(f"{__name__}.{_package}")
    globals().pop(_package, None)
