"""Eight floats at a time, for Numba kernels whose loops LLVM does not vectorise well. It compiles these for any CPU.

Arrays are contiguous, an index counts their elements flat, and nothing is checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

LANES = 8
FLOATS, WHOLE = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)


class Lanes(types.Type):
    pass


lanes = Lanes("lanes")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def _place(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), LANES).as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """From uint8 or float32."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = builder.load(_place(context, builder, array, *arguments), align=1)
        return builder.uitofp(values, FLOATS) if array.dtype == types.uint8 else values

    return lanes(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _place(context, builder, array, *arguments[:2]), align=1)

    return types.void(array, types.intp, lanes), emit


@intrinsic
def spread(typing: Any, array: Any, index: Any) -> Any:
    """One float32 in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        one = builder.insert_element(FLOATS(ir.Undefined), builder.load(builder.gep(data, arguments[1:])), WHOLE(0))
        return builder.shuffle_vector(one, one, ir.VectorType(WHOLE, LANES)(None))

    return lanes(array, types.intp), emit


@intrinsic
def zeros(typing: Any) -> Any:
    return lanes(), lambda *_: FLOATS(None)


@intrinsic
def add_product(typing: Any, total: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(arguments[0], builder.fmul(*arguments[1:], flags=["fast"]), flags=["fast"])

    return lanes(lanes, lanes, lanes), emit
