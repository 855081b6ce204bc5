"""All that needs numba itself, which takes half a second to load."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from rocprof_pipeline.kernels.prefetch import prefetch
from rocprof_pipeline.tables.errors import ProfilerError
from rocprof_pipeline.tables.status import Status

# Where an array's object has its data, its shape and its strides. This is part of NumPy's ABI.
_ARRAY_FIELDS = [object.__basicsize__ + offset for offset in (0, 16, 24)]
_READ, _INTO_L2, _DATA = 0, 2, 1


def njit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return numba.njit(**options)(function)


def object_file(dispatcher: Any, arguments: Sequence[Any], target: Any) -> tuple[list[str], bytes]:
    """The types that a function returns, and its code with all that it calls.

    It is called as `entry`, with places for the result and an exception, and then the arguments.
    """
    if numba.config.DISABLE_JIT:
        message = "A job of this size needs numba's compiler. Unset NUMBA_DISABLE_JIT."
        raise ProfilerError(message, Status.NOT_AVAILABLE)
    signature = tuple(map(numba.typeof, arguments))
    dispatcher.compile(signature)
    result, text = dispatcher.overloads[signature], dispatcher.inspect_llvm(signature)
    symbol, returned = result.fndesc.mangled_name, result.signature.return_type
    entry, passed = _entry(symbol, arguments)
    module = llvm.parse_assembly(text + entry, llvm.create_context())
    if [str(each.type) for each in module.get_function(symbol).arguments] != passed:
        raise RuntimeError(f"numba {numba.__version__} passes arguments in a way that is not known")
    if isinstance(returned, types.BaseTuple):
        results = [str(types.unliteral(each)) for each in returned]
    else:
        results = [] if returned == types.none else [str(types.unliteral(returned))]
    return results, target.emit_object(module)


def _entry(symbol: str, arguments: Sequence[Any]) -> tuple[str, list[str]]:
    """A function that takes arrays as NumPy's objects, and the types that it passes on."""
    taken = ["ptr %result", "ptr %error"]
    passed, body = taken.copy(), list[str]()

    def computed(instruction: str) -> str:
        body.append(f"%v{len(body)} = {instruction}")
        return f"%v{len(body) - 1}"

    def loaded(kind: str, place: str, offset: int) -> str:
        address = computed(f"getelementptr i8, ptr {place}, i64 {offset}")
        return computed(f"load {kind}, ptr {address}")

    for number, each in enumerate(arguments):
        if not isinstance(each, np.ndarray):
            dtype = np.dtype(type(each))
            kind = {"f8": "double", "f4": "float"}.get(dtype.str[1:], f"i{8 * dtype.itemsize}")
            taken.append(f"{kind} %a{number}")
            passed.append(taken[-1])
            continue
        taken.append(f"ptr %a{number}")
        data, *lists = (loaded("ptr", f"%a{number}", offset) for offset in _ARRAY_FIELDS)
        numbers = [loaded("i64", its, 8 * axis) for its in lists for axis in range(each.ndim)]
        size = reduce(lambda a, b: computed(f"mul i64 {a}, {b}"), numbers[: each.ndim], "1")
        # numba's array starts with two owners, which nothing here looks at.
        passed += "ptr null", "ptr null", f"i64 {size}", f"i64 {each.itemsize}", f"ptr {data}"
        passed += (f"i64 {its}" for its in numbers)
    status = computed(f'call i32 @"{symbol}"({", ".join(passed)})')
    lines = "", f"define i32 @entry({', '.join(taken)}) {{", *body, f"ret i32 {status}", "}"
    return "\n".join(lines), [operand.split()[0] for operand in passed]


@intrinsic
def _prefetch(typing: Any, array: Any, index: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(array)(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(8).as_pointer())
        operands = [address, *map(ir.IntType(32), (_READ, _INTO_L2, _DATA))]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind), operands)

    return types.void(array, types.intp), lower


@overload(prefetch, inline="always", strict=False)
def _prefetch_in_kernels(array: Any, index: Any) -> Callable[..., Any]:
    return lambda array, index: _prefetch(array, index)
