import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rocprof_pipeline as rp
from rocprof_pipeline.analysis.labels import LABEL_LENGTH, labels
from tests.analysis.traces import write_run
from tests.cli.running import run


def elementwise(functor):
    arguments = f"at::native::{functor}, std::array<char*, 3ul>"
    return f"void at::native::vectorized_elementwise_kernel<4, {arguments} >(int, {arguments})"


def multiply(kind):
    inner = "at::native::binary_internal::MulFunctor<float>"
    return elementwise(f"BinaryFunctor<{kind}, {kind}, {kind}, {inner} >")


def tensile(tile, setting="GSU1"):
    settings = f"{'AFC0_' * 30}{setting}_{'SS1_' * 30}WS64"
    return f"Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_{tile}_{settings}"


LABELS = {
    elementwise("CUDAFunctor_add<float>"): "vectorized_elementwise_kernel<CUDAFunctor_add, float>",
    multiply("float"): "vectorized_elementwise_kernel<MulFunctor, float>",
    multiply("c10::BFloat16"): "vectorized_elementwise_kernel<MulFunctor, BFloat16>",
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_11FillFunctorIlEESt5arrayIPcLm1EEEEviT0_T1_.kd": (  # noqa: E501
        "vectorized_elementwise_kernel<FillFunctor, long>"
    ),
    tensile("MT64x64x32"): "Cijk_Alik_Bljk_BBS_MT64x64x32",
    tensile("MT256x16x64"): "Cijk_Alik_Bljk_BBS_MT256x16x64<GSU1>",
    tensile("MT256x16x64", "GSU4"): "Cijk_Alik_Bljk_BBS_MT256x16x64<GSU4>",
}


@pytest.mark.parametrize(
    "command", [["summary"], ["metrics", "-m", "t=duration_ns", "--by", "kernel_name"], ["diff"]]
)
def test_tables_show_what_tells_kernels_apart(capsys, tmp_path, command):
    write_run(tmp_path, kernels=[(name, 10 * n, 10 * n + 5) for n, name in enumerate(LABELS, 1)])
    out = run(capsys, *command, *[tmp_path] * (1 + (command == ["diff"])))[1]
    assert [label for label in LABELS.values() if f"{label}  " not in out] == []


def test_real_kernels_need_no_numbers(shared):
    profile = rp.scan(shared / "captures/v3-json/mi350x-kernel-trace")
    shown = profile.plot.kernels(top=100).data["label"]
    assert (
        shown.n_unique()
        == profile.kernels.select(pl.col("kernel_name").n_unique()).collect().item()
    )
    assert not shown.str.contains("#").any()


PIECES = [
    "void at::native::",
    "reduce_kernel",
    "_Z",
    "9",
    "<",
    ">",
    "(",
    ")",
    "f",
    "x" * 70,
    "_",
    " ",
]


@given(st.sets(st.lists(st.sampled_from(PIECES), max_size=8).map("".join)))
def test_labels_are_short_and_distinct(names):
    found = labels(names)
    assert len(set(found.values())) == len(names)
    assert all(len(label) <= LABEL_LENGTH for label in found.values())
