"""The weighted Hamming distance of many codes to one, by table look-ups in vector registers.

Half a byte of a code selects one of 16 entries of a table, and one instruction does that for a whole vector
of codes. It is all generic LLVM, which compiles to `pshufb` on x86 and to `tbl` on ARM.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from wsidask.compiling import for_kernels
from wsidask.search.bits import prefetch
from wsidask.search.blocks import Codes

BATCH = 32
"""How many codes one step of the kernel takes."""

type Tables = NDArray[np.uint8]
"""[half byte's place, its value] -> the summed weights of the bits in which it differs from the ideal."""
type Distances = NDArray[np.int16]

_AHEAD = 256
_BYTES, _WORDS = ir.VectorType(ir.IntType(8), BATCH), ir.VectorType(ir.IntType(16), BATCH // 2)
_TABLE = ir.VectorType(ir.IntType(8), 16)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _interleave(builder: Any, first: Any, second: Any) -> list[Any]:
    """Two vectors' bytes in turn, within each half: those of the low quarters, then those of the high."""
    lanes = [half + byte + source for half in (0, 16) for byte in range(8) for source in (0, 32)]
    return [_shuffle(builder, first, second, [lane + quarter for lane in lanes]) for quarter in (0, 8)]


def _transpose(builder: Any, vectors: list[Any]) -> list[Any]:
    """From eight vectors of four codes to eight vectors that each hold one byte of all 32 codes."""
    for _ in range(4):
        pairs = zip(vectors[:4], vectors[4:], strict=True)
        vectors = [mixed for pair in pairs for mixed in _interleave(builder, *pair)]
    return vectors


def _look_up(builder: Any, table: Any, indices: Any) -> Any:
    """table[index] for each of 32 indices below 16."""
    halves = []
    for start in (0, 16):
        half, found = _shuffle(builder, indices, indices, list(range(start, start + 16))), _TABLE(None)
        for lane in map(ir.IntType(32), range(16)):
            entry = builder.extract_element(table, builder.extract_element(half, lane))
            found = builder.insert_element(found, entry, lane)
        halves.append(found)
    return _shuffle(builder, halves[0], halves[1], list(range(BATCH)))


@intrinsic  # type: ignore[untyped-decorator]
def _weigh_batch(_: Any, tables: Any, codes: Any, start: Any, distances: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def address(argument: int, offset: Any, kind: Any) -> Any:
            data = context.make_array(signature.args[argument])(context, builder, values[argument]).data
            return builder.bitcast(builder.gep(data, [offset]), kind.as_pointer())

        def read(argument: int, offset: Any, kind: Any) -> Any:
            return builder.load(address(argument, offset, kind), align=1, typ=kind)

        index, join = values[2].type, list(range(BATCH))
        pairs = [read(1, builder.add(values[2], index(first)), _TABLE) for first in range(0, BATCH, 2)]
        vectors = [_shuffle(builder, pairs[row], pairs[row + 8], join) for row in range(8)]
        both = odd = _WORDS(None)
        for place, vector in enumerate(_transpose(builder, vectors)):
            nibbles = builder.and_(vector, _BYTES([15] * BATCH)), builder.lshr(vector, _BYTES([4] * BATCH))
            for half, nibble in enumerate(nibbles):
                table = read(0, index(16 * (2 * place + half)), _TABLE)
                # Two codes share a 16-bit sum. The odd one's is also kept apart, and taken out at the end.
                found = builder.bitcast(_look_up(builder, table, nibble), _WORDS)
                both = builder.add(both, found)
                odd = builder.add(odd, builder.lshr(found, _WORDS([8] * 16)))
        even = builder.sub(both, builder.shl(odd, _WORDS([8] * 16)))
        sums = _shuffle(builder, even, odd, [lane + source for lane in range(16) for source in (0, 16)])
        builder.store(sums, address(3, values[2], sums.type), align=1)

    return types.none(tables, codes, types.int64, distances), build


@for_kernels()
def weigh(tables: Tables, codes: Codes, distances: Distances) -> None:
    """distances[n] = the sum over the 16 half bytes h of tables[h, half byte h of codes[n]]."""
    if len(codes) < BATCH:
        for tile in range(len(codes)):
            distances[tile] = 0
            for place in range(16):
                distances[tile] += tables[place, codes[tile] >> np.uint64(4 * place) & np.uint64(15)]
        return
    for start in range(0, len(codes), BATCH):
        for line in range(0, BATCH, 8):
            prefetch(codes, start + _AHEAD + line)
        _weigh_batch(tables, codes, min(start, len(codes) - BATCH), distances)
