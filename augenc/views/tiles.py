"""Tiles of ROWS × LANES floats in registers, for Numba kernels whose loops LLVM does not vectorise well.

It compiles these for any CPU. Arrays are contiguous, an index counts their elements flat, and nothing is checked. A
tile's rows lie `pitch` elements apart; with a pitch of 0 they are all the same.
"""

from collections.abc import Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

ROWS, LANES = 8, 8  # so many rows are summed side by side, while each waits for its last product
FLOATS, INT32 = ir.VectorType(ir.FloatType(), LANES), ir.IntType(32)
TILE = ir.ArrayType(FLOATS, ROWS)


class Tile(types.Type):
    pass


tile = Tile("tile")


@register_model(Tile)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, TILE)


def _tile_of(builder: Any, rows: Iterable[Any]) -> Any:
    whole = TILE(ir.Undefined)
    for number, row in enumerate(rows):
        whole = builder.insert_value(whole, row, number)
    return whole


def _starts(context: Any, builder: Any, kind: Any, array: Any, index: Any, pitch: Any) -> list[Any]:
    data = context.make_array(kind)(context, builder, array).data
    return [builder.gep(data, [builder.add(index, builder.mul(pitch, pitch.type(row)))]) for row in range(ROWS)]


def _in_all_lanes(builder: Any, value: Any) -> Any:
    first = builder.insert_element(FLOATS(ir.Undefined), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, LANES)(None))


def _row(builder: Any, kind: Any, start: Any) -> Any:
    """From uint8 or float32."""
    if kind.dtype != types.uint8:
        return builder.load(builder.bitcast(start, FLOATS.as_pointer()), align=1)
    place = builder.bitcast(start, ir.VectorType(ir.IntType(8), LANES).as_pointer())
    return builder.uitofp(builder.load(place, align=1), FLOATS)


@intrinsic
def load(typing: Any, array: Any, index: Any, pitch: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts = _starts(context, builder, array, *arguments)
        return _tile_of(builder, (_row(builder, array, start) for start in starts))

    return tile(array, types.intp, types.intp), emit


@intrinsic
def gather(typing: Any, array: Any, index: Any, offsets: Any, first: Any) -> Any:
    """Row r starts at index + offsets[first + r]."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        origin = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        places = _starts(context, builder, offsets, arguments[2], arguments[3], arguments[3].type(1))
        return _tile_of(builder, (_row(builder, array, builder.gep(origin, [builder.load(each)])) for each in places))

    return tile(array, types.intp, offsets, types.intp), emit


@intrinsic
def spread(typing: Any, array: Any, index: Any, pitch: Any) -> Any:
    """Each row has one float32 in all its lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        starts = _starts(context, builder, array, *arguments)
        return _tile_of(builder, (_in_all_lanes(builder, builder.load(start)) for start in starts))

    return tile(array, types.intp, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, pitch: Any, values: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        for row, start in enumerate(_starts(context, builder, array, *arguments[:3])):
            builder.store(
                builder.extract_value(arguments[3], row), builder.bitcast(start, FLOATS.as_pointer()), align=1
            )

    return types.void(array, types.intp, types.intp, tile), emit


@intrinsic
def zeros(typing: Any) -> Any:
    return tile(), lambda *_: TILE(None)


@intrinsic
def add_product(typing: Any, total: Any, first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows = ([builder.extract_value(each, row) for each in arguments] for row in range(ROWS))
        return _tile_of(
            builder, (builder.fadd(t, builder.fmul(a, b, flags=["fast"]), flags=["fast"]) for t, a, b in rows)
        )

    return tile(tile, tile, tile), emit


@intrinsic
def capped(typing: Any, values: Any, top: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        tops = _in_all_lanes(builder, arguments[1])
        rows = (builder.extract_value(arguments[0], row) for row in range(ROWS))
        return _tile_of(builder, (builder.select(builder.fcmp_ordered("<", row, tops), row, tops) for row in rows))

    return tile(tile, types.float32), emit
