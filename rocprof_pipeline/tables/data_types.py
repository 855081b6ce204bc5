"""The types of tensors' elements, under the names that PyTorch's several tracers give them."""

import re
from functools import cache

# The first pattern that fits decides: bytes of an element, and the word for it in a peak's name.
_TYPES = {
    r"float4_e2m1": (1.0, "f6f4"),  # PyTorch's element is a pair.
    r"float8|fp8": (1.0, "fp8"),
    r"complex(?:<double>|double|128)": (16.0, None),
    r"complex(?:<(?:c10::)?half>|half|32)": (4.0, None),
    r"complex": (8.0, None),
    r"bfloat16": (2.0, "bf16"),
    r"half|float16": (2.0, "fp16"),
    r"double|float64": (8.0, "fp64"),
    r"float(?:32)?$": (4.0, "fp32"),
    r"(?:(?:un)?signed )?char$|byte$|q?u?int8$": (1.0, "int8"),
    r"bool$": (1.0, None),
    r"short|u?int16$": (2.0, None),
    r"long|u?int64$": (8.0, None),
    r"(?:unsigned )?int$|u?int32$": (4.0, None),
}


@cache
def _known(name: str | None) -> tuple[float | None, str | None]:
    plain = (name or "").lower().removeprefix("c10::").removeprefix("torch.")
    return next((its for pattern, its in _TYPES.items() if re.match(pattern, plain)), (None, None))


def bytes_of(name: str | None) -> float | None:
    return _known(name)[0]


def precision_of(name: str | None) -> str | None:
    return _known(name)[1]
