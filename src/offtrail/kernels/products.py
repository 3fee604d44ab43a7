"""The product of small float32 matrices on one core, for compiled code. Its plain version is `a @ b`.

A layer of 128 units on 256 rows takes 40 microseconds. PyTorch's and NumPy's libraries need twice that on
some processors, and a call from Python adds as much again.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from offtrail.kernels.compiling import callee

# A tile of the result stays in registers: 24 of AVX-512's 32, or 12 of AVX2's 16.
ROWS, NARROW = 6, 16
WIDE = 64 if binding.get_host_cpu_features().get("avx512f") else NARROW


def _tile_function(width: int) -> Any:
    """A function that writes a[first : first + ROWS] @ panel to `tile`. Rows past a's end repeat its last."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, panel, tile = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments, strict=False)
        )
        first, real, index = arguments[3], ir.FloatType(), arguments[3].type
        vector = ir.VectorType(real, width)
        (rows, depth), (down, across) = (cgutils.unpack_tuple(builder, each) for each in (a.shape, a.strides))
        last, starts = builder.sub(rows, index(1)), []
        for offset in range(ROWS):
            row = builder.add(first, index(offset))
            row = builder.select(builder.icmp_signed("<", row, last), row, last)
            starts.append(cgutils.pointer_add(builder, a.data, builder.mul(row, down)))

        def vector_at(array: Any, row: Any) -> Any:
            return builder.bitcast(
                builder.gep(array.data, [builder.mul(row, index(width))]), vector.as_pointer()
            )

        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in starts]
        everywhere = ir.VectorType(ir.IntType(32), width)(None)
        with cgutils.for_range(builder, depth) as loop:
            right, column = (
                builder.load(vector_at(panel, loop.index), align=4),
                builder.mul(loop.index, across),
            )
            for start, total in zip(starts, sums, strict=True):
                left = builder.load(cgutils.pointer_add(builder, start, column))
                left = builder.insert_element(vector(None), left, ir.IntType(32)(0))
                term = builder.fmul(builder.shuffle_vector(left, left, everywhere), right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for row, total in enumerate(sums):
            builder.store(builder.load(total), vector_at(tile, index(row)), align=4)

    return intrinsic(lambda _, a, panel, tile, first: (types.none(a, panel, tile, types.intp), generate))


_wide_tile, _narrow_tile = _tile_function(WIDE), _tile_function(NARROW)


@callee
def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """a [n, k] @ b [k, m], each stored by rows or by columns."""
    (rows, depth), columns = a.shape, b.shape[1]
    width = WIDE if columns > WIDE // 2 else NARROW
    result = np.empty((rows, columns), np.float32)
    panel, tile = np.zeros((depth, width), np.float32), np.empty((ROWS, width), np.float32)
    for left in range(0, columns, width):
        # Unsigned indices spare the test for negative ones, which keeps these copies from being vectorised.
        start, count = np.uintp(left), np.uintp(min(width, columns - left))
        for k in range(depth):
            for j in range(count):
                panel[k, j] = b[k, start + j]
        for first in range(0, rows, ROWS):
            if width == WIDE:
                _wide_tile(a, panel, tile, first)
            else:
                _narrow_tile(a, panel, tile, first)
            for i in range(min(ROWS, rows - first)):
                for j in range(count):
                    result[first + i, start + j] = tile[i, j]
    return result
