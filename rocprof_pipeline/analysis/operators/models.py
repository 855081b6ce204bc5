"""The FLOPs and bytes of an operator's call, from the shapes and types of its arguments.

Bytes are the least that must move: each input read once, and each output written once.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from math import prod
from typing import Any

from rocprof_pipeline.tables.data_types import bytes_of, precision_of
from rocprof_pipeline.tables.errors import ProfilerError

# PyTorch's numbers for the types that a GEMM is asked to give.
_OUTPUT_BYTES = {5: 2.0, 6: 4.0, 15: 2.0}
_UNKNOWN = float("nan")


@dataclass(frozen=True)
class Input:
    """An argument. Only a tensor has a `shape`, and only a number or a list of them a `value`."""

    shape: tuple[Any, ...] = ()
    type: str | None = None
    value: Any = None

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def element_bytes(self) -> float:
        """NaN where the type is not known."""
        return bytes_of(self.type) or _UNKNOWN

    @property
    def bytes(self) -> float:
        return self.elements * self.element_bytes if self.shape else 0


Inputs = Sequence[Input]
# It gives the FLOPs, or the FLOPs and the bytes, or None if it cannot tell.
UserModel = Callable[[Inputs], Any]
Models = Mapping[str, UserModel] | None


@dataclass(frozen=True)
class Cost:
    """The FLOPs are done on the `unit` matrix or vector, in the `type` of an input.

    One that `wraps` counts only if no operator within it does such work.
    """

    flops: int
    bytes: float
    type: str | None
    unit: str = "matrix"
    bias_flops: int = 0
    wraps: bool = False

    @property
    def peaks(self) -> list[str]:
        """The names of the peaks that can bound it, of which the first that a GPU has does."""
        precision = precision_of(self.type)
        if self.unit == "vector":  # PyTorch computes narrower types as floats.
            return ["vector_fp64" if precision == "fp64" else "vector_fp32"]
        return [f"matrix_{precision}", f"vector_{precision}"]


def _read(inputs: Inputs) -> float:
    return sum(each.bytes for each in inputs)


# Matrix products


def _product(first: int, inputs: Inputs) -> Cost:
    """[..., M, K] by [..., K, N], or by a vector. Any arguments before the `first` are added."""
    a, b = inputs[first : first + 2]
    outputs = prod(a.shape[:-1]) * (b.shape[-1] if len(b.shape) > 1 else 1)
    each = 4 if precision_of(a.type) == "int8" else a.element_bytes
    written = outputs * (each if first else _asked_bytes(inputs[2:]) or each)
    moved = _read(inputs[: first + 2]) + written
    return Cost(2 * outputs * a.shape[-1], moved, a.type, bias_flops=outputs * bool(first))


def _asked_bytes(rest: Inputs) -> float | None:
    asked = (_OUTPUT_BYTES.get(its.value) for its in rest if type(its.value) is int)
    return next(filter(None, asked), None)


def _scaled(inputs: Inputs) -> Cost:
    """Also in groups. A matrix of two dimensions holds all groups, one after another."""
    a, b, *rest = inputs
    (m, k), n = a.shape[-2:], b.shape[-1]
    batch = a.shape[0] if len(a.shape) == len(b.shape) == 3 else 1
    offsets = next((its for its in rest if its.type in ("int", "int32") and its.shape), None)
    groups = offsets.elements if offsets and len(a.shape) == len(b.shape) == 2 else batch
    each = _asked_bytes(rest) or a.element_bytes
    pairs = 2 if precision_of(a.type) == "f6f4" else 1
    has_bias = not offsets and any(its.shape == (n,) for its in rest[2:])
    moved = a.bytes + b.bytes + groups * m * n * each
    return Cost(2 * batch * m * n * k * pairs, moved, a.type, bias_flops=m * n * has_bias)


def _linear(inputs: Inputs) -> Cost | None:
    """[..., K] by a weight of [N, K]. Eight-bit inputs give outputs of sixteen bits."""
    x, weight = inputs[:2]
    if len(weight.shape) != 2 or x.shape[-1] != weight.shape[1]:
        return None
    outputs = prod(x.shape[:-1]) * weight.shape[0]
    moved = x.bytes + weight.bytes + outputs * max(x.element_bytes, 2)
    has_bias = any(its.shape == weight.shape[:1] for its in inputs[2:3])
    return Cost(2 * outputs * x.shape[-1], moved, x.type, "matrix", outputs * has_bias, wraps=True)


# Attention


def _attention(
    heads: int, causal: int, inputs: Inputs, *, backward: bool = False, window: int | None = None
) -> Cost | None:
    """The heads are dimension `heads` of four, and `causal` and `window` are places of arguments.

    Backward, the scores are computed again, which makes five products of the forward two.
    """
    q, k, v = inputs[backward : backward + 3]
    if len(q.shape) != 4 or (is_causal := inputs[causal].value) is None:
        return None
    queries, keys = q.shape[3 - heads], k.shape[3 - heads]
    pairs = queries * keys / (2 if is_causal else 1)
    if window is not None:
        reach = [its.value for its in inputs[window : window + 2]]
        left, right = (its if type(its) is int and its >= 0 else None for its in reach or (-1, -1))
        pairs = _pairs(queries, keys, left, right, is_causal)
    qk, vv = q.shape[3], v.shape[3]
    flops = (
        int(2 * pairs) * q.shape[0] * q.shape[heads] * (3 * qk + 2 * vv if backward else qk + vv)
    )
    moved = _read([q, k, v]) + prod(q.shape[:3]) * vv * q.element_bytes
    return Cost(flops, moved * (1 + backward), q.type)


def _pairs(queries: int, keys: int, left: int | None, right: int | None, is_causal: bool) -> float:
    """Those that FlashAttention's mask leaves. It lines the last query up with the last key."""

    def corner(side: float, width: int) -> float:
        """A triangle that stands on `side`, less what lies beyond the rectangle's `width`."""
        return (max(side, 0) ** 2 - max(side - width, 0) ** 2) / 2

    right = 0 if is_causal else right
    later = 0 if right is None else corner(queries - right, keys)
    earlier = 0 if left is None else corner(keys - left - 1, queries)
    return queries * keys - later - earlier


# Convolutions


def _convolution(inputs: Inputs) -> Cost:
    x, weight, bias = inputs[:3]
    stride, padding, dilation, transposed, extra = (its.value for its in inputs[3:8])
    sizes = []
    for axis, (size, kernel) in enumerate(zip(x.shape[2:], weight.shape[2:], strict=True)):
        s, p, d, e = (each[axis % len(each)] for each in (stride, padding, dilation, extra))
        reach = d * (kernel - 1) + 1
        sizes.append(
            (size - 1) * s - 2 * p + reach + e if transposed else (size + 2 * p - reach) // s + 1
        )
    channels = weight.shape[1] * inputs[8].value if transposed else weight.shape[0]
    outputs = x.shape[0] * channels * prod(sizes)
    flops = 2 * (x.elements if transposed else outputs) * prod(weight.shape[1:])
    moved = _read(inputs[:3]) + outputs * x.element_bytes
    return Cost(flops, moved, x.type, bias_flops=outputs * bool(bias.shape))


def _convolution_backward(inputs: Inputs) -> Cost:
    gradient, x, weight = inputs[:3]
    of_input, of_weight, of_bias = inputs[10].value
    each = 2 * (x if inputs[7].value else gradient).elements * prod(weight.shape[1:])
    asked = of_input + of_weight
    moved = gradient.bytes + asked * (x.bytes + weight.bytes)
    return Cost(asked * each, moved, x.type, bias_flops=gradient.elements * of_bias)


# Operators that memory bounds


def _over_first(each: int, inputs: Inputs, *, outputs: int = 1) -> Cost:
    """`each` FLOPs for an element of the first input, and so many `outputs` of its size."""
    x = inputs[0]
    moved = _read(inputs) + outputs * x.bytes
    return Cost(each * x.elements, moved, x.type, "vector")


def _reduction(inputs: Inputs) -> Cost:
    """Without a list of dimensions, what it writes is next to nothing."""
    x, axes = inputs[0], next((its.value for its in inputs[1:] if type(its.value) is list), ())
    kept = x.elements // prod(x.shape[axis] for axis in axes) if axes else 0
    return Cost(x.elements, x.bytes + kept * x.element_bytes, x.type, "vector")


def _elementwise(inputs: Inputs, *, output_bytes: int | None = None) -> Cost:
    """One FLOP for an element of the output, whatever the function."""
    tensors = [its for its in inputs if its.shape] or inputs[:1]
    along = zip_longest(*(its.shape[::-1] for its in tensors), fillvalue=1)
    outputs = prod(max(sizes) * all(sizes) for sizes in along)
    widest = max(tensors, key=lambda its: its.element_bytes)
    moved = _read(tensors) + outputs * (output_bytes or widest.element_bytes)
    return Cost(outputs, moved, widest.type, "vector")


def _aten(names: str) -> str:
    return " ".join(f"aten::{name} aten::{name}_" for name in names.split())


_SDPA = "aten::_scaled_dot_product"
_Listed = dict[str, Callable[[Inputs], Cost | None]]
_PRODUCTS: _Listed = {
    _aten("mm bmm mv dot _int_mm"): partial(_product, 0),
    _aten("addmm baddbmm addmv _addmm_activation"): partial(_product, 1),
    _aten("_scaled_mm _scaled_mm_v2 _grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2"): _scaled,
    """vllm::rocm_unquantized_gemm vllm::rocm_unquantized_gemm_impl _rocm_C::wvSplitK _rocm_C::LLMM1
    aiter::gemm_a16w16 aiter::gemm_a8w8 aiter::gemm_a8w8_ck aiter::gemm_a8w8_blockscale
    aiter::gemm_a8w8_blockscale_ck aiter::gemm_a8w8_bpreshuffle
    aiter::gemm_a8w8_bpreshuffle_ck""": _linear,
    f"{_SDPA}_flash_attention": partial(_attention, 1, 4),
    f"{_SDPA}_efficient_attention {_SDPA}_cudnn_attention": partial(_attention, 1, 6),
    f"{_SDPA}_flash_attention_backward {_SDPA}_efficient_attention_backward": partial(
        _attention, 1, 11, backward=True
    ),
    f"{_SDPA}_cudnn_attention_backward": partial(_attention, 1, 14, backward=True),
    "aten::_flash_attention_forward": partial(_attention, 2, 8, window=11),
    "aten::_flash_attention_backward": partial(_attention, 2, 11, backward=True, window=15),
    "flash_attn::_flash_attn_forward aiter::mha_fwd aiter::fmha_v3_fwd": partial(
        _attention, 2, 5, window=6
    ),
    "flash_attn::_flash_attn_backward": partial(_attention, 2, 11, backward=True, window=12),
    "aiter::mha_bwd aiter::fmha_v3_bwd": partial(_attention, 2, 8, backward=True, window=9),
    "aten::convolution": _convolution,
    "aten::convolution_backward": _convolution_backward,
}
_OTHERS: _Listed = {
    # The mean takes 1 and the variance 3; normalizing, scaling and shifting take 1 each.
    _aten("""native_layer_norm native_group_norm native_batch_norm miopen_batch_norm
    cudnn_batch_norm _native_batch_norm_legit"""): partial(_over_first, 7),
    "aten::_fused_rms_norm aiter::rms_norm": partial(_over_first, 4),
    # These are handed their outputs.
    "_C::rms_norm aiter::rmsnorm": partial(_over_first, 4, outputs=0),
    "aiter::add_rmsnorm aiter::rmsnorm2d_fwd_with_add_ck": partial(_over_first, 5, outputs=0),
    """_C::silu_and_mul _C::gelu_and_mul _C::gelu_tanh_and_mul sgl_kernel::silu_and_mul
    sgl_kernel::gelu_and_mul aiter::silu_and_mul""": partial(_over_first, 2, outputs=0),
    "_C::fused_add_rms_norm": partial(_over_first, 5, outputs=2),
    _aten("""native_layer_norm_backward native_group_norm_backward native_batch_norm_backward
    miopen_batch_norm_backward cudnn_batch_norm_backward"""): partial(_over_first, 12),
    "aten::_fused_rms_norm_backward": partial(_over_first, 9),
    _aten("_softmax _log_softmax"): partial(_over_first, 5),
    _aten("_softmax_backward_data _log_softmax_backward_data"): partial(_over_first, 4),
    _aten("sum mean amax amin argmax argmin linalg_vector_norm"): _reduction,
    _aten("copy fill"): partial(_over_first, 0, outputs=0),
    _aten("""add sub mul div pow neg abs exp log sqrt rsqrt reciprocal sin cos tanh sigmoid erf relu
    gelu silu elu leaky_relu clamp clamp_min clamp_max minimum maximum where masked_fill addcmul
    addcdiv lerp threshold_backward gelu_backward silu_backward sigmoid_backward
    tanh_backward rsub log1p hardtanh hardswish hardsigmoid mish softplus leaky_relu_backward
    hardtanh_backward hardswish_backward native_dropout_backward"""): _elementwise,
    _aten("eq ne lt le gt ge"): partial(_elementwise, output_bytes=1),
}
MODELS = {name: model for names, model in (_PRODUCTS | _OTHERS).items() for name in names.split()}
BY_ELEMENT = " ".join(_OTHERS).split()


def checked_models(own: Models) -> Mapping[str, UserModel]:
    is_sound = isinstance(own, Mapping) and all(map(callable, own.values()))
    if own is not None and not is_sound:
        raise ProfilerError("models= takes a dict of functions, by the name of their operator.")
    return own or {}


def cost_of(
    own: Mapping[str, UserModel], operator: str, dims: str, types: str | None, values: str | None
) -> Cost | None:
    """The last three are as in `operators`. None if what was recorded is not enough."""
    try:
        inputs = _inputs(dims, types, values)
        if operator not in own:
            return _sound(MODELS[operator](inputs))
    except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError):
        return None
    try:
        return _users_cost(own[operator](inputs), inputs)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise ProfilerError(f"The model of {operator} fails on {dims:.200} ({cause}).") from error


def _sound(cost: Cost | None) -> Cost | None:
    is_sound = cost and all(0 <= each < 1 << 63 for each in (cost.flops, cost.bias_flops))
    return cost if cost and is_sound and not cost.bytes >= 1 << 62 else None


def _users_cost(given: Any, inputs: Inputs) -> Cost | None:
    if given is None:
        return None
    tensors = [its for its in inputs if its.shape and isinstance(its.shape[0], int)]
    flops, moved = given if isinstance(given, tuple | list) else (given, _read(tensors))
    if not (cost := _sound(Cost(int(flops), float(moved), tensors[0].type if tensors else None))):
        raise ValueError(f"it gives {given}")
    return cost


def _inputs(dims: str, types: str | None, values: str | None) -> Inputs:
    shapes = json.loads(dims)
    kinds, texts = (json.loads(each or "[]")[: len(shapes)] for each in (types, values))
    return [
        Input(tuple(shape), kind, _value(text))
        for shape, kind, text in zip_longest(shapes, kinds, texts)
    ]


def _value(text: Any) -> Any:
    """PyTorch writes such as `True`, `[1, 1]` and `0.`."""
    for parse in (json.loads, float):
        try:
            return parse(str(text).lower())
        except ValueError:
            continue
    return None
