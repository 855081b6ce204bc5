"""FLOPs, gaps and changes, on invented traces whose answers are plain."""

import gzip
import json
import math
from datetime import datetime

import numpy as np
import polars as pl
import pytest

import rocprof_pipeline as rp
from tests.cli.running import run
from tests.frameworks.traces import event, launch, operator, real, text_of, written

pytestmark = pytest.mark.filterwarnings("ignore::rocprof_pipeline.ProfilerWarning")
BF16, FP8 = "c10::BFloat16", "c10::Float8_e4m3fnuz"
QKV = [[2, 4, 8, 16]] * 3


def one_call(tmp_path, name, dims, types, values=None, **options):
    types = types if isinstance(types, list) else [types] * len(dims)
    path = written(tmp_path / "t.json", operator(name, 0, 9, dims, types, values), launch(1, 20, 1))
    return rp.scan(path).operator_stats(**options).collect().row(0, named=True)


@pytest.mark.parametrize(
    ("name", "dims", "types", "values", "flops", "size"),
    [
        ("aten::baddbmm", [[2, 3, 5], [2, 3, 4], [2, 4, 5]], "float", None, 240, 4 * 124),
        ("aten::_scaled_mm", [[3, 4], [4, 5], [], [], [], [], []], FP8, [""] * 6 + ["15"], 120, 62),
        ("aten::_grouped_mm", [[6, 4], [2, 4, 5], [2]], [BF16, BF16, "int"], None, 240, 2 * 94),
        ("aten::_grouped_mm", [[3, 8], [8, 5], [2]], [BF16, BF16, "int"], None, 240, 2 * 94),
        (
            "aten::_scaled_dot_product_flash_attention",
            [*QKV, [], []],
            BF16,
            [""] * 4 + ["True"],
            16384,
            8192,
        ),
        ("aten::_scaled_dot_product_flash_attention", [*QKV, [], []], BF16, None, None, None),
        ("aten::native_layer_norm", [[2, 8], [], [8], [8]], "float", None, 112, 4 * 48),
        ("aten::add", [[4, 1], [3], []], BF16, None, 12, 2 * 19),
        ("aten::sum", [[2, 5], []], "float", ["", "[0]"], 10, 4 * 15),
        ("aten::mm", [[3, 4], [4, 5], []], BF16, ["", "", "6"], 120, 2 * 32 + 4 * 15),
        ("aten::mm", [[], []], "float", None, None, None),
    ],
)
def test_flops_and_bytes(tmp_path, name, dims, types, values, flops, size):
    row = one_call(tmp_path, name, dims, types, values)
    assert (row["flops"], row["bytes"]) == (flops, size)


@pytest.mark.parametrize("transposed", [False, True])
def test_convolutions_agree_with_pytorchs_own_count(tmp_path, transposed):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    x, weight = torch.ones(2, 4, 9, 9), torch.ones((4, 3, 3, 3) if transposed else (6, 2, 3, 3))
    rest = [[2, 2], [1, 1], [2, 2], transposed, [0, 0], 2]
    with FlopCounterMode(display=False) as counter:
        y = torch.ops.aten.convolution(x, weight, None, *rest)
    dims = [list(x.shape), list(weight.shape), *[[]] * 7]
    row = one_call(tmp_path, "aten::convolution", dims, "float", ["", "", "", *map(str, rest)])
    assert row["flops"] == counter.get_total_flops()
    assert row["bytes"] == 4 * (x.numel() + weight.numel() + y.numel())


def attention_call(torch, name, heads, **given):
    """Arguments in the places of PyTorch's own schema: grouped queries, and unequal sizes."""
    shapes = {"query": (8, 48, 32), "key": (2, 80, 32), "value": (2, 80, 16)}
    shapes |= dict.fromkeys(("out", "grad_out", "grad_out_"), (8, 48, 16))
    names = [its.name for its in getattr(torch.ops.aten, name).default._schema.arguments]
    dims = [[3, *shapes[its]] if its in shapes else [] for its in names]
    dims = [[its[i] for i in (0, heads, 3 - heads, 3)] if its else [] for its in dims]
    return f"aten::{name}", dims, BF16, [str(given.get(its, "")) for its in names]


@pytest.mark.parametrize("kind", ["flash", "efficient", "cudnn"])
@pytest.mark.parametrize("way", ["", "_backward"])
def test_attention_agrees_with_pytorchs_own_count(tmp_path, kind, way):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import sdpa_backward_flop_count, sdpa_flop_count

    q, k, v, out = (3, 8, 48, 32), (3, 2, 80, 32), (3, 2, 80, 16), (3, 8, 48, 16)
    flops = sdpa_backward_flop_count(out, q, k, v) if way else sdpa_flop_count(q, k, v)
    # Backward, each of the four is read, and has a gradient that is read or written.
    size = 2 * sum(map(math.prod, (q, k, v, out))) * (2 if way else 1)
    for is_causal in (False, True):
        name = f"_scaled_dot_product_{kind}_attention{way}"
        row = one_call(tmp_path, *attention_call(torch, name, 1, is_causal=is_causal))
        assert (row["flops"], row["bytes"]) == (flops // (1 + is_causal), size)


@pytest.mark.parametrize(("way", "depth"), [("forward", 32 + 16), ("backward", 3 * 32 + 2 * 16)])
@pytest.mark.parametrize(
    ("is_causal", "left", "right"),
    [(False, -1, -1), (True, -1, -1), (True, 20, 0), (False, 50, 9), (False, 999, 999)],
)
def test_flash_attention_counts_what_its_mask_leaves(tmp_path, way, depth, is_causal, left, right):
    torch = pytest.importorskip("torch")
    ahead = np.arange(80) - np.arange(80 - 48, 80)[:, None]
    mask = ((ahead >= -left) | (left < 0)) & (ahead <= (0 if is_causal else right % 1000))
    window = {"is_causal": is_causal, "window_size_left": left, "window_size_right": right}
    row = one_call(tmp_path, *attention_call(torch, f"_flash_attention_{way}", 2, **window))
    # The usual count takes half of the pairs on the mask's edge.
    assert row["flops"] / (2 * 3 * 8 * depth) == pytest.approx(mask.sum(), abs=48 / 2)


@pytest.mark.parametrize(
    ("name", "before"), [("flash_attn::_flash_attn_backward", 11), ("aiter::fmha_v3_bwd", 8)]
)
def test_a_backward_pass_is_two_and_a_half_forward_ones(tmp_path, name, before):
    """As in the paper on FlashAttention-2."""
    mask = ["True", "-1", "-1"]
    forward = one_call(tmp_path, "aiter::mha_fwd", QKV + [[]] * 5, BF16, [""] * 5 + mask)
    dims = [*QKV, *QKV[:2], *[[]] * (before - 2)]
    assert (
        one_call(tmp_path, name, dims, BF16, [""] * before + mask)["flops"]
        == 2.5 * forward["flops"]
    )


def test_the_share_of_the_roofline(tmp_path):
    peaks = {"matrix_bf16": 8000, "beyond_l2": 10**6}
    row = one_call(tmp_path, "aten::mm", [[100, 100]] * 2, BF16, peaks=peaks)
    assert (row["tflops_per_s"], row["roofline_percent"], row["bound"]) == (2, 25, "compute")


def test_a_users_model_counts_for_all_within_its_operator(tmp_path):
    dims, types = [[2, 3], [3, 4]], [BF16] * 2
    calls = operator("my::op", 0, 9, dims, types), operator("aten::mm", 1, 5, dims, types)
    profile = rp.scan(written(tmp_path / "t.json", *calls, launch(2, 20, 1)))
    stats = profile.operator_stats(models={"my::op": lambda inputs: 5 * inputs[0].elements})
    assert stats.select("operator", "flops").collect().rows() == [
        ("aten::mm", None),
        ("my::op", 30),
    ]
    with pytest.raises(rp.ProfilerError, match=r"my::op fails on \[\[2,3\]"):
        profile.operator_stats(models={"my::op": lambda inputs: inputs[5]}).collect()
    only = profile.filter(pl.col("operator") == "aten::mm").operator_stats().collect()
    assert only.select("operator", "flops").rows() == [("aten::mm", 48)]


def test_the_cause_of_each_gap(tmp_path):
    path = written(
        tmp_path / "t.json",
        event("user_annotation", "ProfilerStep#1", 0, 500),
        event("user_annotation", "ProfilerStep#2", 500, 500),
        launch(1, 10, 10),
        launch(2, 22, 10),
        operator("aten::slow", 30, 80),
        launch(100, 102, 50),
        operator("aten::item", 120, 40),
        event("cuda_runtime", "hipStreamSynchronize", 121, 35),
        launch(200, 202, 10),
        launch(201, 213, 30, "Memcpy HtoD", "gpu_memcpy"),
        launch(203, 245, 10),
        launch(205, 300, 10, "ncclDevKernel_Generic"),
        launch(600, 602, 10),
    )
    gaps = rp.scan(path).idle_gaps().sort("start_ns").select("cause", "operator").collect()
    assert gaps.rows() == [
        ("queued", None),
        ("host late", "aten::slow"),
        ("synchronization", "aten::item"),
        ("copy", None),
        ("collective", None),
        ("between steps", None),
    ]


def test_a_hole_that_a_filter_leaves_is_not_blamed_on_the_host(capsys):
    where, gaps = "operator == 'aten::convolution_backward'", rp.Profile.idle_gaps
    whole = rp.scan(real("ranks/rank0.json.gz"))
    narrowed = gaps(whole.filter(pl.sql_expr(where))).collect()
    true_gaps = gaps(whole).collect().join(narrowed, ["start_ns", "end_ns"], "semi")
    assert (
        narrowed.filter(pl.col("cause") != "filtered out")
        .sort("start_ns")
        .equals(true_gaps.sort("start_ns"))
    )
    summary = run(capsys, "summary", real("ranks/rank0.json.gz"), "--where", where)[1]
    assert "With this filter, gaps say nothing" in summary and "saves at most" not in summary


@pytest.mark.parametrize(
    ("inner", "step"),
    [("step", "ProfilerStep#1"), ("execute_new_0_cached_32", "decode bs=32")],
)
def test_the_step_within_a_profilers_step(tmp_path, inner, step):
    ranges = (event("user_annotation", name, 0, 9) for name in ("ProfilerStep#1", inner))
    profile = rp.scan(written(tmp_path / "t.json", *ranges, launch(1, 10, 1)))
    assert profile.kernel_stats(by="step").collect()["step"].item() == step


@pytest.fixture
def two_gpus(tmp_path):
    """A real trace, and the same with every kernel renamed and in halves, and GEMMs slowed."""
    name = "kineto/mi300x-hip6.4-bert.json.gz"
    trace = json.loads(text_of(name))
    for kernel in [its for its in trace["traceEvents"] if its.get("cat") == "kernel"]:
        kernel["dur"] *= 1 if "Cijk" in kernel["name"] else 0.5
        kernel["name"] = f"other_{len(kernel['name'])}"
        trace["traceEvents"].append({**kernel, "ts": kernel["ts"] + kernel["dur"]})
    (tmp_path / "after.json.gz").write_bytes(gzip.compress(json.dumps(trace).encode()))
    return real(name), tmp_path / "after.json.gz"


def test_diff_compares_calls_whatever_their_kernels(two_gpus):
    before, after = map(rp.scan, two_gpus)
    changes = before.diff(after, by="operator").filter(pl.col("verdict") == "slower").collect()
    assert changes["operator"].to_list() == ["aten::addmm"]
    assert changes["change_percent"].item() == pytest.approx(100)
    for by in ("module", ["operator", "input_dims"]):
        changes = before.diff(after, by=by).drop_nulls(by).collect()
        assert changes["calls_before"].equals(changes["calls_after"], check_names=False)
        assert changes["change_percent"].max() == pytest.approx(100)


def test_a_checkpoints_second_call_of_a_module_is_no_noise(tmp_path):
    trace = json.loads(text_of(name := "kineto/mi300x-hip6.4-resnet-ddp-rank0of8.json.gz"))
    for its in trace["traceEvents"]:
        if its.get("cat") == "kernel" and "batch_norm_backward" in its["name"]:
            its["dur"] *= 2
    (tmp_path / "after.json").write_text(json.dumps(trace))
    changes = rp.scan(real(name)).diff(rp.scan(tmp_path), by="module").collect()
    assert changes.filter(module="BatchNorm2d_1")["verdict"].item() == "slower"


def test_a_table_has_no_rate_for_a_row_that_is_hardly_modelled(capsys):
    table = run(capsys, "operators", real("graphs/vllm-piecewise.json.gz"), "--by", "step")[1]
    assert "156 ms" in table and "TFLOP" not in table


def calls_of(path, *kernels, dims=([8, 8],), grid=1):
    """Six calls of an operator, with these shapes in turn. Each launches the `kernels`."""
    events = []
    for call in range(6):
        at, shape = 1000 * call, dims[call % len(dims)]
        events.append(operator("aten::mm", at, 50, [shape, []], ["float", "Scalar"]))
        for turn, (name, dur) in enumerate(kernels, 1):
            geometry = {"grid": [grid, 1, 1], "block": [64, 1, 1]}
            events += launch(at + turn, at + 200 * turn, dur * shape[0] / 8, name, **geometry)
    return rp.scan(written(path, *events))


@pytest.mark.parametrize(
    ("kernels", "options", "evidence"),
    [
        (
            [("gemm", 10), ("fill", 2)],
            {},
            "other kernels: none to fill; it can explain all of the 2",
        ),
        ([("split", 15)], {}, "other kernels: gemm to split; it can explain all of the 5 us"),
        ([("gemm", 10)] * 2, {}, "launches of gemm: 1 to 2 a call; it can explain all of the 10"),
        ([("gemm", 30)], {}, "time of gemm: 10 us to 30 us; it can explain all of the 20 us"),
        ([("gemm", 20)], {"grid": 2}, "grid size of gemm: 64 to 128; it can explain all of the 10"),
        ([("gemm", 10)], {"dims": ([8, 8], [24, 8])}, "input shapes: [[8,8]] to [[24,8]]; it can"),
    ],
)
def test_an_operators_change_is_explained_by_its_shapes_and_kernels(
    tmp_path, kernels, options, evidence
):
    before = calls_of(tmp_path / "before.json", ("gemm", 10))
    after = calls_of(tmp_path / "after.json", *kernels, **options)
    assert before.causes(after, by="operator").collect()["evidence"][0].startswith(evidence)


def test_history_times_an_operator_by_its_calls(tmp_path):
    """A short kernel more makes the mean launch faster, and the operator slower."""
    for night in range(1, 9):
        kernels = [("gemm", 10 + night / 1000), *[("fill", 2)] * (night > 4)]
        (folder := tmp_path / str(night)).mkdir()
        trace = calls_of(folder / "trace.json", *kernels)
        trace.write(tmp_path / "lake", time=datetime(2026, 3, night))
    for by in ("operator", ["operator", "input_dims"]):
        history = rp.scan(tmp_path / "lake").history(by=by).collect()
        (found,) = history.drop_nulls("change").iter_rows(named=True)
        assert (found["change"], found["calls"], found["mean_ns"]) == ("slower", 6, 12_005)
        assert found["causes"][0].startswith("other kernels: none to fill")


def test_the_commands_know_operators(two_gpus, tmp_path, capsys):
    before, after = two_gpus
    assert "aten::addmm" in run(capsys, "operators", before, "--shapes")[1]
    changes = run(capsys, "diff", before, after)[1]
    assert changes.index("Operators that changed") < changes.index("Mean times")
    assert "Operators that changed" not in run(capsys, "diff", before, after, "--by", "operator")[1]
    assert "aten::addmm" in run(capsys, "summary", before, "--where", "step == 'ProfilerStep#6'")[1]
    profile = rp.scan(before)
    profile.write_trace(tmp_path / "trace.json")
    drawn = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum(its.get("cat") == "operator" for its in drawn) == 519
    profile.write_report(tmp_path / "report.html")
    assert "aten::addmm" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("name", "said", "unsaid"),
    [
        ("kineto/mi300x-hip6.4-qwen.json.gz", "forward 9% (at 8% of its roofline). 31% of", "Rank"),
        ("kineto/mi350x-hip7.0-sdk-train.json", "record_shapes", "compiles"),
        ("kineto/mi300x-hip6.4-bert.json.gz", "host-bound", "record_shapes"),
        ("graphs/sglang-decode.json.gz", "that the trace lacks", "compiles"),
        ("graphs/vllm-piecewise.json.gz", "96% of the kernel time is replayed", "no launch"),
        ("ranks", "Rank 3 holds the job up", "% longer"),
        ("fused", "only collectives", "host-bound"),
    ],
)
def test_the_answer_of_a_summary(capsys, name, said, unsaid):
    answer = " ".join(run(capsys, "summary", real(name))[1].partition("\n\n")[0].split())
    assert said in answer and unsaid not in answer


def test_a_table_has_the_rate_beside_the_kernels_of_the_product(tmp_path, capsys):
    dims, values = [[1, 1000, 10, 10], [1000, 1000, 1, 1], *[[]] * 7], ["[1]", "[0]", "[1]"]
    values = ["", "", "", *values, "False", "[0]", "1"]
    path = written(
        tmp_path / "t.json",
        operator("aten::convolution", 0, 9, dims, [BF16] * 9, values),
        operator("aten::miopen_convolution", 1, 3),
        operator("aten::add_", 5, 3),
        launch(2, 20, 4),
        launch(6, 30, 6),
    )
    rows = [line.split() for line in run(capsys, "operators", path)[1].splitlines()[2:]]
    assert [(row[0], row[5:6]) for row in rows] == [
        ("aten::add_", []),
        ("aten::miopen_convolution", ["20.0"]),
    ]


def test_counters_by_operator_in_a_real_workload(shared):
    profile = rp.scan(shared / "recent/captures/mi300a-triton-markers")
    by = {
        key: dict(profile.metrics("SQ_WAVES", by=key).collect().rows())
        for key in ("operator", "kernel_name")
    }
    assert by["operator"]["triton.JITFunction.matmul_kernel"] == by["kernel_name"]["matmul_kernel"]


FIELDS = "|seqNr=7|tid=1|ftid=n/a|ltid=n/a|scope=FUNCTION|args="


@pytest.mark.parametrize(
    ("message", "name", "dims", "flops"),
    [
        (
            "aten::mm, seq = 3, op_id = 9, sizes = [[2, 3], [3, 4]], input_op_ids = [(1,0)]",
            "aten::mm",
            "[[2,3],[3,4]]",
            48,
        ),
        ("nn.Module.Net.forward/a%2Fb:#1@net.py:7/#2@aten:0|torch", "a/b", None, None),
        (
            f"aten::mm:n/a{FIELDS}(self=float32[2x3], mat2=float32[3x4])|torch",
            "aten::mm",
            "[[2,3],[3,4]]",
            48,
        ),
        (
            f"aten::cat:x.py:4{FIELDS}(tensors=[int64[2], int64[]], dim=Int)",
            "aten::cat",
            "[[[2],[]],[]]",
            None,
        ),
        ("my range", None, None, None),
    ],
)
def test_operators_in_roctx_messages(shared, tmp_path, message, name, dims, flops):
    for file in (shared / "recent/captures/mi300a-triton-markers").iterdir():
        first = "triton.JITFunction.rmsnorm_kernel:#1@triton_ffn.py:109"
        (tmp_path / file.name).write_text(file.read_text().replace(first, f'"{message}"'))
    stats = rp.scan(tmp_path).filter(pl.col("correlation_id") == 6)
    stats = stats.operator_stats(by=["operator", "input_dims"]).collect()
    assert stats.select("operator", "input_dims", "flops").rows() == [(name, dims, flops)]


def test_collectives_are_not_called_exposed_in_a_trace_of_nothing_else():
    assert "exposed_communication" in rp.scan(real("ranks")).advice().collect()["rule"]
    assert rp.scan(real("fused")).advice().collect().is_empty()
