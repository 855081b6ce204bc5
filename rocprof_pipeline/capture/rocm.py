"""Finding the parts of ROCm that capture needs, without loading any into this process."""

import importlib.util
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rocprof_pipeline.capture import linking
from rocprof_pipeline.metrics.definitions import definitions_file

SDK = "librocprofiler-sdk.so"
REGISTER = "librocprofiler-register.so"
HSA = "libhsa-runtime64.so"
HIP = "libamdhip64.so"
AQLPROFILE = "libhsa-amd-aqlprofile64.so"
SDK_VARIABLE = "ROCPROFILER_REGISTER_LIBRARY"
DEFINITIONS_VARIABLE = "ROCPROFILER_METRICS_PATH"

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
        """The HSA runtime asks for it by its bare name, which a versioned file does not serve."""
        folders = [*(copy.parent for copy in self.copies[:1]), *self.folders]
        return next(filter(Path.is_file, (folder / AQLPROFILE for folder in folders)), None)

    @property
    def definitions_folder(self) -> Path | None:
        """The SDK's own, which it tries after those of its variable."""
        return self.sdk and self.sdk.resolve().parent.parent / "share" / "rocprofiler-sdk"

    @property
    def definitions(self) -> Path | None:
        return definitions_file(*filter(None, [self.definitions_folder]))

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
