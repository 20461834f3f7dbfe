"""What the kernels are made of: a population count, and vectors of 32 bytes that stay in registers.

All of it is generic LLVM, so it compiles for any processor.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from wsidask.compiling import for_kernels, for_python

LANES = 32
"""The bytes of a vector, which hold one tile's distances to a chunk of 32 query codes."""
_CACHE_LINE_BYTES = 64

# In a kernel this widens a number, and keeps a literal from compiling its own copy of the callee.
integer = cast(Callable[[Any], int], np.int64)

_VECTOR = ir.VectorType(ir.IntType(8), LANES)

kernel = for_python(nogil=True)
"""For a function that Python calls."""
brief = for_python()
"""For a function that is over in microseconds. It keeps the GIL, which costs more to hand over."""
step = for_kernels()
"""For a function that only kernels call."""


class _Lanes(types.Type):
    pass


_lanes = _Lanes("lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _instruction(typer: Callable[..., Any]) -> Any:
    return intrinsic(typer)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [index])


def _in_every_lane(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_VECTOR(None), builder.trunc(value, _VECTOR.element), ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


@_instruction
def popcount(_: Any, code: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, values: builder.ctpop(values[0])


@_instruction
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to load the cache line of an element. The index may lie outside the array."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
        read, keep, data = map(ir.IntType(32), (0, 3, 1))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, keep, data)

    return types.none(array, types.int64), build


@_instruction
def load(_: Any, array: Any, index: Any) -> Any:
    """The index-th vector of a contiguous array of bytes."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=1, typ=_VECTOR)

    return _lanes(array, types.int64), build


@_instruction
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=1)

    return types.none(array, types.int64, _lanes), build


@_instruction
def highest(_: Any) -> Any:
    """255 in every lane."""
    return _lanes(), lambda context, builder, signature, values: _VECTOR([255] * LANES)


@_instruction
def minimum(_: Any, first: Any, second: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, f"llvm.umin.v{LANES}i8", _VECTOR, *values)

    return _lanes(_lanes, _lanes), build


@_instruction
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = builder.zext(values[0], ir.VectorType(ir.IntType(64), LANES))
        return _call(builder, f"llvm.vector.reduce.add.v{LANES}i64", ir.IntType(64), wide)

    return types.int64(_lanes), build


@_instruction
def least(_: Any, vector: Any) -> Any:
    """The smallest lane."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lane = _call(builder, f"llvm.vector.reduce.umin.v{LANES}i8", ir.IntType(8), values[0])
        return builder.zext(lane, ir.IntType(64))

    return types.int64(_lanes), build


@_instruction
def lanes_within(_: Any, vector: Any, value: Any) -> Any:
    """A bit for each lane, set where it holds at most the value."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        within = builder.icmp_unsigned("<=", values[0], _in_every_lane(builder, values[1]))
        return builder.zext(builder.bitcast(within, ir.IntType(LANES)), ir.IntType(64))

    return types.uint64(_lanes, types.int64), build


@_instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set, or 64."""
    return types.int64(types.uint64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(0))


@_instruction
def _differing_bits(_: Any, vector: Any, value: Any) -> Any:
    """In each lane, the population count of the lane xor a byte."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        differing = builder.xor(values[0], _in_every_lane(builder, values[1]))
        return _call(builder, f"llvm.ctpop.v{LANES}i8", _VECTOR, differing)

    return _lanes(_lanes, types.int64), build


@_instruction
def hamming_of_chunk(_: Any, table: Any, code: Any, chunk: Any, chunks: Any) -> Any:
    """The distances from a code to a chunk of a table's: the sum of table[byte's place, byte's value]."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = values[1].type
        vectors = []
        for place in range(8):
            value = builder.and_(builder.lshr(values[1], word(8 * place)), word(255))
            index = builder.add(builder.mul(builder.add(value, word(256 * place)), values[3]), values[2])
            vectors.append(
                builder.load(_address(context, builder, table, values[0], index), align=1, typ=_VECTOR)
            )
        while len(vectors) > 1:
            vectors = [*vectors[2:], builder.add(*vectors[:2])]
        return vectors[0]

    return _lanes(table, types.uint64, types.int64, types.int64), build


@for_kernels(forceinline=True)
def hamming(table: NDArray[np.uint8], code: np.uint64) -> Any:
    """The same for a table of one chunk."""
    return hamming_of_chunk(table, code, 0, 1)


def hamming_tables(codes: NDArray[np.uint64], chunks: int = 1) -> NDArray[np.uint8]:
    """[table, byte's place, byte's value, code] -> the bits that differ in that byte.

    A table holds `chunks` times 32 codes. Repeats fill the last.
    """
    width = chunks * LANES
    codes = codes.take(np.arange(-(-len(codes) // width) * width), mode="wrap")
    octets = codes.astype("<u8").view(np.uint8).reshape(-1, width, 8).transpose(0, 2, 1).copy()
    # A vector that straddles two cache lines takes twice as long to load.
    room = np.empty(256 * octets.size + _CACHE_LINE_BYTES, np.uint8)
    tables = room[-room.ctypes.data % _CACHE_LINE_BYTES :][: 256 * octets.size].reshape(-1, 8, 256, width)
    _fill_tables(tables, octets, chunks)
    return tables


@brief
def _fill_tables(tables: NDArray[np.uint8], octets: NDArray[np.uint8], chunks: int) -> None:
    for row in range(8 * len(tables)):
        for value in range(256):
            for chunk in range(chunks):
                bits = _differing_bits(load(octets, row * chunks + chunk), value)
                store(tables, (256 * row + value) * chunks + chunk, bits)
