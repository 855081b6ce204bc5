"""Finding the parts of ROCm that capture needs, without loading any into this process."""

import importlib.util
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rocprof_pipeline.capture import linking

SDK = "librocprofiler-sdk.so"
REGISTER = "librocprofiler-register.so"
HSA = "libhsa-runtime64.so"
HIP = "libamdhip64.so"
AQLPROFILE = "libhsa-amd-aqlprofile64.so"
SDK_VARIABLE = "ROCPROFILER_REGISTER_LIBRARY"
DEFINITIONS_VARIABLE = "ROCPROFILER_METRICS_PATH"

# This release renamed the definitions file, and made a list of the variable.
_RENAMING_SDK = (1, 2, 1)
# Python packages that bring a ROCm of their own, in their folder `lib`.
_BUNDLES = ("torch", "_rocm_sdk_core")


@dataclass(frozen=True)
class Rocm:
    """`folders` are those that a program's libraries may come from, the likeliest first."""

    folders: tuple[Path, ...]

    @classmethod
    def of_this_process(cls) -> "Rocm":
        return cls._of(linking.loaded(), _own_bundles())

    @classmethod
    def of_command(cls, command: Sequence[str]) -> "Rocm":
        """A program in a Python environment, such as `python` or `torchrun`, uses its bundles."""
        program = shutil.which(command[0]) if command else None
        if program is None:
            return cls.of_this_process()
        path = Path(program).absolute()
        patterns = (f"lib/python*/*-packages/{name}/lib" for name in _BUNDLES)
        bundles = [lib for pattern in patterns for lib in path.parent.parent.glob(pattern)]
        return cls._of(linking.linked(path), bundles)

    @classmethod
    def _of(cls, libraries: list[Path], bundles: list[Path]) -> "Rocm":
        root = Path(os.environ.get("ROCM_PATH") or "/opt/rocm").absolute()
        folders = [
            *(path.parent for path in named(libraries, SDK)),
            *bundles,
            *linking.library_path(),
            *(path.parent for path in named(libraries, REGISTER, HSA)),
            *(root / "lib", root / "lib64"),
            *(path.parent for path in named(linking.cached(), SDK, HSA, AQLPROFILE)),
            *_own_bundles(),  # A shell or a launcher may well start our own Python.
        ]
        return cls(tuple(dict.fromkeys(folders)))

    @cached_property
    def copies(self) -> list[Path]:
        """Each distinct SDK, starting with the one that will be used."""
        chosen = os.environ.get(SDK_VARIABLE) or SDK
        first = Path(chosen).absolute() if "/" in chosen else next(self._files(chosen), None)
        if first is None or not first.is_file():
            return []
        distinct: dict[Path, Path] = {}
        for path in [first, *self._files(SDK)]:
            distinct.setdefault(path.resolve(), path)
        return list(distinct.values())

    @property
    def sdk(self) -> Path | None:
        return next(iter(self.copies), None)

    @property
    def finds_sdk_itself(self) -> bool:
        """The runtime looks for the SDK by its bare name, beside the library that registers it."""
        register = next(self._files(REGISTER), None)
        beside = register is not None and register.with_name(SDK) == self.sdk
        return beside and SDK_VARIABLE not in os.environ

    @property
    def aqlprofile(self) -> Path | None:
        """The HSA runtime asks for its bare name. The tool gives that to a file beside the SDK."""
        names = (AQLPROFILE, f"{AQLPROFILE}.1")
        beside = [sdk.with_name(name) for sdk in self.copies[:1] for name in names]
        elsewhere = [folder / AQLPROFILE for folder in self.folders]
        return next(filter(Path.is_file, [*beside, *elsewhere]), None)

    @property
    def definitions_name(self) -> str:
        is_renamed = (self.probe.version or ()) >= _RENAMING_SDK
        return "config.yaml" if is_renamed else "counter_defs.yaml"

    @property
    def definitions_folders(self) -> list[Path]:
        """Where the SDK looks, in its order."""
        own = [sdk.resolve().parent.parent / "share/rocprofiler-sdk" for sdk in self.copies[:1]]
        listed = os.environ.get(DEFINITIONS_VARIABLE)
        if (self.probe.version or ()) < _RENAMING_SDK:
            return own if listed is None else [Path(listed)]
        return [*map(Path, filter(None, (listed or "").split(":"))), *own]

    @cached_property
    def definitions(self) -> Path | None:
        files = (folder / self.definitions_name for folder in self.definitions_folders)
        return next((file for file in files if os.access(file, os.R_OK) and file.is_file()), None)

    @property
    def probe(self) -> linking.Probe:
        return linking.probe(self.sdk, *self._first(REGISTER, HSA)) if self.sdk else linking.Probe()

    def probe_tool(self, name: str) -> linking.Probe:
        found = [] if "/" in name else self._first(name)
        earlier = [*self._first(REGISTER, HSA), *self.copies[:1]]
        return linking.probe(found[0] if found else name, *earlier)

    def _first(self, *names: str) -> list[Path]:
        return [path for name in names if (path := next(self._files(name), None))]

    def _files(self, name: str) -> Iterator[Path]:
        for folder in self.folders:
            yield from sorted(filter(Path.is_file, folder.glob(f"{name}*")))[:1]


def named(libraries: Iterable[Path], *names: str) -> list[Path]:
    """Those with one of `names`, with or without a version after it."""
    return [path for path in libraries if path.name.startswith(names)]


def _own_bundles() -> list[Path]:
    specs = filter(None, map(importlib.util.find_spec, _BUNDLES))
    return [Path(place, "lib") for spec in specs for place in spec.submodule_search_locations or ()]
