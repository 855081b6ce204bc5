"""A simulated ROCm installation: the stand-in SDK, a program that uses it, and the real tool."""

import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.capture.standin import generate
from tests.needs import ROOT

HERE = Path(__file__).parent
TOOL_SOURCES = ROOT / "rocprof_pipeline" / "capture" / "tool"
BESIDE = "-Wl,-rpath,$ORIGIN"
RELEASES = {"0.5.0": "6.3", "0.6.0": "6.4", "1.0.0": "7.0", "1.3.2": "2026"}


@dataclass(frozen=True)
class Rocm:
    root: Path
    tool: Path

    @property
    def sdk(self):
        return self.root / "lib" / "librocprofiler-sdk.so"

    def remove(self, pattern):
        for path in list(self.root.rglob(pattern)):
            path.unlink()

    @property
    def variables(self):
        return {
            "ROCM_PATH": str(self.root),
            "HSA_MODEL_TOPOLOGY": str(self.root / "topology"),
            "ROCPROF_PIPELINE_TOOL": str(self.tool),
        }

    def command(self, *steps, load=True):
        """A program that starts the runtime, loads its kernels and then takes `steps`."""
        return [str(self.root / "program"), *(["init", "load"] if load else []), *steps]


def compile_c(target, *arguments):
    command = ["gcc", "-std=gnu11", "-D_GNU_SOURCE", "-pthread", "-o", target, *arguments]
    subprocess.run(command, check=True)
    return target


def build_tool(folder, *flags):
    warnings = ["-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror"]
    shared = ["-shared", "-fPIC", "-fvisibility=hidden"]
    ranges = TOOL_SOURCES / "roctx" / "ranges.c"
    compile_c(folder / "librocprof_pipeline_roctx.abi3.so", *warnings, "-shared", "-fPIC", ranges)
    return compile_c(folder / "tool.so", *warnings, *shared, *flags, *TOOL_SOURCES.glob("*.c"))


def build_rocm(root, version, tool, *flags):
    rocm = Rocm(root, tool)
    _write(root / "facts.h", generate.facts(RELEASES[version]))
    name = "config.yaml" if version >= "1.2.1" else "counter_defs.yaml"
    _write(root / "share" / "rocprofiler-sdk" / name, generate.definitions(version))
    _write(root / "aqlprofile.c", "int hsa_ven_amd_aqlprofile_version_major(void) { return 2; }")
    (root / "lib").mkdir()
    _library(root / "lib" / "libhsa-amd-aqlprofile64.so", root / "aqlprofile.c")
    for node, architecture in enumerate(generate.GPUS, 1):
        stated = generate.properties(architecture).items()
        text = "".join(f"{name} {value}\n" for name, value in stated if isinstance(value, int))
        _write(root / "topology" / "nodes" / str(node) / "properties", text)
    sources = [
        HERE / f"{name}.c" for name in ("services", "counters", "pc_sampling", "runtime", "steps")
    ]
    # The real SDK links the C++ runtime, whose demangler the tool borrows.
    cpp = ["-Wl,--no-as-needed", "-l:libstdc++.so.6"]
    _library(rocm.sdk, f"-I{root}", *flags, *sources, *cpp, BESIDE)
    linked = [f"-L{rocm.sdk.parent}", "-lrocprofiler-sdk", "-Wl,-rpath,$ORIGIN/lib"]
    compile_c(root / "program", *flags, HERE / "program.c", *linked)
    return rocm


def _library(path, *arguments):
    """A file under its soname, and a link to it under the bare name."""
    soname = f"{path.name}.1"
    compile_c(path.with_name(soname), "-shared", "-fPIC", f"-Wl,-soname,{soname}", *arguments)
    path.symlink_to(soname)


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
