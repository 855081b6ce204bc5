"""All that needs numba itself, which takes half a second to load."""

from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from rocprof_pipeline.kernels.prefetch import prefetch

_READ, _INTO_L2, _DATA = 0, 2, 1


def njit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return numba.njit(**options)(function)


def object_file(
    dispatcher: Any, arguments: Sequence[Any], parameters: int, target: Any
) -> tuple[str, list[str], bytes]:
    """The function's symbol, the types that it returns, and its code with all that it calls."""
    signature = tuple(map(numba.typeof, arguments))
    dispatcher.compile(signature)
    result = dispatcher.overloads[signature]
    module = llvm.parse_assembly(dispatcher.inspect_llvm(signature), llvm.create_context())
    symbol, returned = result.fndesc.mangled_name, result.signature.return_type
    # Before the arguments come the places for the result and for an exception.
    if len(list(module.get_function(symbol).arguments)) != 2 + parameters:
        raise RuntimeError(f"numba {numba.__version__} passes arguments in a way that is not known")
    if isinstance(returned, types.BaseTuple):
        results = [str(types.unliteral(each)) for each in returned]
    else:
        results = [] if returned == types.none else [str(types.unliteral(returned))]
    return symbol, results, target.emit_object(module)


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
