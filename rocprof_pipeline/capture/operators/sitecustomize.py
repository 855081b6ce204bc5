"""Run by each Python under `record --operators`, which puts this folder on PYTHONPATH."""

import importlib
import importlib.util
import sys
from pathlib import Path

if __name__ == "sitecustomize":
    observer = importlib.import_module("observer")
    # The program finds its own modules of these names, and its own sitecustomize still runs.
    sys.path.remove(str(Path(__file__).parent))
    ours = sys.modules.pop("sitecustomize")
    del sys.modules["observer"]
    try:
        observer.watch_for_torch()
    finally:
        if importlib.util.find_spec("sitecustomize"):
            importlib.import_module("sitecustomize")
        sys.modules.setdefault("sitecustomize", ours)
