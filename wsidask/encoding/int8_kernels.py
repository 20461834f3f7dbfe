"""Rounding rows to bytes, and their product with a matrix of signed bytes on processors with AVX2.

AVX2 multiplies 32 pairs of bytes at once, into sums of 16 bits. Libraries widen each such sum before they
add it. `round_weights` keeps the four weights that meet in two sums small enough to add those first, which
saves a quarter of the multiplications and is still exact.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic
from numpy.typing import NDArray

from wsidask.encoding.compilers import compiled

type Floats = NDArray[np.float32]
type Bytes = NDArray[np.uint8]
type Weights = NDArray[np.int8]

ROWS, COLUMNS, DEPTH = 4, 16, 8
"""The block of the product that stays in registers, and how many terms of its sums one step adds."""
_LARGEST_SUM = 126
"""Of four weights of one sign, before rounding adds at most 2. Times 255, that fits in 16 bits."""


def round_weights(weights: Floats) -> tuple[Weights, Floats]:
    """Whole numbers and a step for each row, whose products are near the weights."""
    fours = weights.reshape(len(weights), -1, 2, 2, 2)  # Of eight, 0, 1, 4 and 5 meet, and so do the others.
    positive, negative = (np.einsum("nkhpi->nkp", np.maximum(sign * fours, 0)) for sign in (1, -1))
    largest = np.maximum(positive, negative).max((1, 2))
    steps = np.maximum(largest, np.float32(1e-20)) / np.float32(_LARGEST_SUM)
    return np.rint(weights / steps[:, None]).astype(np.int8), steps


def pack(weights: Weights) -> Weights:
    """The weights in the order in which `multiply` reads them."""
    blocks = weights.reshape(-1, COLUMNS // 8, 8, weights.shape[1] // DEPTH, 2, 4).transpose(0, 3, 1, 4, 2, 5)
    return np.ascontiguousarray(blocks).reshape(len(weights) // COLUMNS, -1, COLUMNS * DEPTH)


@compiled
def round_rows(values: Floats, centre: Floats, factors: Floats) -> tuple[Bytes, Floats, Floats]:
    """Bytes q, and each row's step and zero, such that `(values - centre) * factors ≈ (q - zero) * step`."""
    count, length = values.shape
    rounded, row = np.empty((count, length), np.uint8), np.empty(length, np.float32)
    steps, zeros = np.empty(count, np.float32), np.empty(count, np.float32)
    signed, unsigned = row.view(np.int32), row.view(np.uint32)
    for number in range(count):
        given, result = values[number], rounded[number]
        for i in range(length):
            row[i] = (given[i] - centre[i]) * factors[i]
        # Compared as integers, which vectorises: the largest positive float, and the largest negative one.
        highest, lowest = np.int32(0), np.uint32(1 << 31)
        for i in range(length):
            highest, lowest = max(highest, signed[i]), max(lowest, unsigned[i])
        high, low = np.int32(highest).view(np.float32), np.uint32(lowest).view(np.float32)
        step = max(high - low, np.float32(1e-20)) / np.float32(254)
        zero, inverse = np.ceil(-low / step), np.float32(1) / step
        for i in range(length):
            result[i] = min(np.int32(row[i] * inverse + (zero + np.float32(0.5))), np.int32(255))
        steps[number], zeros[number] = step, zero
    return rounded, steps, zeros


@compiled
def multiply(rows: Bytes, steps: Floats, zeros: Floats, packed: Weights, terms: Floats) -> Floats:
    """`(rows @ weights.T - zeros * sums) * steps * weight_steps + bias`, for at least `ROWS` rows.

    `terms` holds each output's sum of weights, step of weights, and bias.
    """
    result = np.empty((len(rows), terms.shape[1]), np.float32)
    for start in range(0, len(rows), 64):  # So many rows stay in the cache while the weights pass.
        for block in range(len(packed)):
            for first in range(start, min(start + 64, len(rows)), ROWS):
                _block(rows, steps, zeros, packed, terms, result, min(first, len(rows) - ROWS), block)
    return result


@compiled
def finish(products: Floats, steps: Floats, zeros: Floats, terms: Floats) -> None:
    """Turn `(rows @ weights.T) * weight_steps`, as a library gives it, into what `multiply` gives."""
    sums, weight_steps, bias = terms[0], terms[1], terms[2]
    for number in range(len(products)):
        row, step, zero = products[number], steps[number], zeros[number]
        for i in range(len(row)):
            row[i] = (row[i] - zero * sums[i] * weight_steps[i]) * step + bias[i]


def _block_typer(
    _: Any, rows: Any, steps: Any, zeros: Any, packed: Any, terms: Any, result: Any, row: Any, block: Any
) -> Any:
    return types.none(rows, steps, zeros, packed, terms, result, row, block), _build_block


_block: Any = intrinsic(_block_typer)


def _build_block(context: Any, builder: Any, signature: Any, values: Any) -> None:
    """Emit the code for one block of `multiply`, from a first row and a block of columns."""
    arrays = zip(signature.args[:6], values[:6], strict=True)
    rows, steps, zeros, packed, terms, result = (
        context.make_array(t)(context, builder, v) for t, v in arrays
    )
    first, block = values[6:]
    whole, word = first.type, ir.IntType(32)
    octets, shorts, words = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
    floats = ir.VectorType(ir.FloatType(), 8)
    length, outputs = builder.extract_value(rows.shape, 1), builder.extract_value(terms.shape, 1)

    def place(index: Any, stride: Any, offset: Any) -> Any:
        index, stride, offset = (whole(v) if isinstance(v, int) else v for v in (index, stride, offset))
        return builder.add(builder.mul(index, stride), offset)

    def load(array: Any, index: Any, kind: Any) -> Any:
        return builder.load(builder.gep(array.data, [index]), typ=kind, align=1)

    def spread(value: Any) -> Any:
        empty = ir.VectorType(value.type, 8)(None)
        return builder.shuffle_vector(builder.insert_element(empty, value, word(0)), empty, words(None))

    def multiply_pairs(name: str, kind: Any, left: Any, right: Any) -> Any:
        signature = ir.FunctionType(kind, [left.type] * 2)
        function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.x86.avx2.pmadd.{name}")
        return builder.call(function, [left, right])

    numbers, vectors = [place(first, 1, r) for r in range(ROWS)], range(COLUMNS // 8)
    sums = [[cgutils.alloca_once_value(builder, words(None)) for _ in vectors] for _ in numbers]
    depth = builder.extract_value(packed.shape, 1)
    with cgutils.for_range(builder, depth) as loop:
        step = place(block, depth, loop.index)
        weights = [
            load(packed, place(step, COLUMNS * DEPTH, 32 * n), octets) for n in range(2 * len(vectors))
        ]
        for number, row_sums in zip(numbers, sums, strict=True):
            fours = [load(rows, place(number, length, place(loop.index, DEPTH, h)), word) for h in (0, 4)]
            fours = [builder.bitcast(spread(four), octets) for four in fours]
            for vector, total in zip(vectors, row_sums, strict=True):
                halves = [multiply_pairs("ub.sw", shorts, fours[h], weights[2 * vector + h]) for h in (0, 1)]
                widened = multiply_pairs("wd", words, builder.add(*halves), shorts([1] * 16))
                builder.store(builder.add(builder.load(total), widened), total)
    for number, row_sums in zip(numbers, sums, strict=True):
        row_step, zero = (spread(load(array, number, ir.FloatType())) for array in (steps, zeros))
        for vector, total in zip(vectors, row_sums, strict=True):
            column = place(block, COLUMNS, 8 * vector)
            weight_sum, weight_step, bias = (load(terms, place(n, outputs, column), floats) for n in range(3))
            exact = builder.fsub(builder.sitofp(builder.load(total), floats), builder.fmul(zero, weight_sum))
            value = builder.fadd(builder.fmul(exact, builder.fmul(row_step, weight_step)), bias)
            target = builder.gep(result.data, [place(number, outputs, column)])
            builder.store(value, builder.bitcast(target, floats.as_pointer()), align=1)
