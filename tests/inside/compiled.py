"""Code objects of our own kernels, compiled with clang. That takes no GPU."""

import shutil
import subprocess

from tests.needs import need

HEADER = """\
static inline __attribute__((device, always_inline)) float scaled(const float *in, int at) {
    return in[at] * 3.0f;
}
"""
SOURCE = """\
#include "scale.h"
extern "C" __attribute__((global)) void copy(const float *in, float *out) {
    __attribute__((shared)) float tile[256];
    int at = __builtin_amdgcn_workitem_id_x();
    tile[at] = scaled(in, at);
    __builtin_amdgcn_s_barrier();
    out[at] = tile[255 - at];
}
__attribute__((global, amdgpu_num_vgpr(24))) void spill(volatile float *data) {
    float kept[64];
    _Pragma("unroll") for (int n = 0; n < 64; n++) kept[n] = data[n];
    _Pragma("unroll") for (int n = 0; n < 64; n++) data[n] = kept[63 - n];
}
"""


def code_object(folder, architecture="gfx942", *options):
    """The path of one with the kernels `copy` and `_Z5spillPVf`, whose source is in `folder`."""
    need(shutil.which("clang-19") and shutil.which("ld.lld-19"), "clang-19 and lld-19 are needed")
    (folder / "scale.h").write_text(HEADER)
    (folder / "kernels.hip").write_text(SOURCE)
    flags = "-x hip --cuda-device-only --no-gpu-bundle-output -nogpuinc -nogpulib -O2 -g"
    path = folder / f"{architecture}.hsaco"
    command = ["clang-19", *flags.split(), f"--offload-arch={architecture}", *options]
    subprocess.run([*command, "kernels.hip", "-o", path], cwd=folder, check=True)
    return path
