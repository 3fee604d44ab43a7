"""The product of small float32 matrices on one core, for compiled code. Its plain version is `a @ b`.

A layer of 128 units on 256 rows takes 35 microseconds. PyTorch's and NumPy's libraries need twice that on
some processors, and a call from Python adds as much again.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from offtrail.kernels.compiling import callee

_FEATURES = binding.get_host_cpu_features()
HAS_BFLOAT16 = bool(_FEATURES.get("avx512bf16"))
# A tile of the result stays in registers: 24 of AVX-512's 32, or 12 of AVX2's 16.
ROWS, LANES = 6, 16
WIDE = 4 * LANES if _FEATURES.get("avx512f") else LANES
_VECTOR = ir.VectorType(ir.FloatType(), LANES)


def _add_product(builder: Any, total: Any, left: Any, right: Any) -> Any:
    return builder.fadd(total, builder.fmul(left, right, flags=["contract"]), flags=["contract"])


def _add_two_products(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Each lane of `left` and `right` holds two bfloat16."""
    binding.initialize_native_asmparser()  # llvmlite has no type with which to call the intrinsic
    signature = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    return builder.asm(signature, "vdpbf16ps $3, $2, $0", "=v,0,v,v", [total, left, right], False)


def _tile_function(width: int, add: Any) -> Any:
    """A function that writes a[first : first + ROWS] @ panel to `tile`. Rows past a's end repeat its last."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, panel, tile = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:3], arguments, strict=False)
        )
        first, index = arguments[3], arguments[3].type
        (rows, depth), (down, across) = (cgutils.unpack_tuple(builder, each) for each in (a.shape, a.strides))
        last, starts = builder.sub(rows, index(1)), []
        for offset in range(ROWS):
            row = builder.add(first, index(offset))
            row = builder.select(builder.icmp_signed("<", row, last), row, last)
            starts.append(cgutils.pointer_add(builder, a.data, builder.mul(row, down)))

        def vectors(array: Any, row: Any) -> list[Any]:
            start = builder.gep(array.data, [builder.mul(row, index(width))])
            places = (builder.gep(start, [index(lane)]) for lane in range(0, width, LANES))
            return [builder.bitcast(place, _VECTOR.as_pointer()) for place in places]

        sums = [
            [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in range(width // LANES)] for _ in starts
        ]
        everywhere = ir.VectorType(ir.IntType(32), LANES)(None)
        with cgutils.for_range(builder, depth) as loop:
            rights = [builder.load(place, align=4) for place in vectors(panel, loop.index)]
            for start, totals in zip(starts, sums, strict=True):
                left = builder.load(cgutils.pointer_add(builder, start, builder.mul(loop.index, across)))
                left = builder.insert_element(_VECTOR(None), left, ir.IntType(32)(0))
                left = builder.shuffle_vector(left, left, everywhere)
                for total, right in zip(totals, rights, strict=True):
                    builder.store(add(builder, builder.load(total), left, right), total)
        for row, totals in enumerate(sums):
            for total, place in zip(totals, vectors(tile, index(row)), strict=True):
                builder.store(builder.load(total), place, align=4)

    return intrinsic(lambda _, a, panel, tile, first: (types.none(a, panel, tile, types.intp), generate))


_wide_tile, _narrow_tile = _tile_function(WIDE, _add_product), _tile_function(LANES, _add_product)
_paired_tile = _tile_function(WIDE, _add_two_products if HAS_BFLOAT16 else _add_product)


@callee
def product(a: np.ndarray, b: np.ndarray, paired: bool) -> np.ndarray:
    """a [n, k] @ b [k, m], each stored by rows or by columns. If `paired`, both have been along k."""
    (rows, depth), columns = a.shape, b.shape[1]
    width = WIDE if paired or columns > WIDE // 2 else LANES
    result = np.empty((rows, columns), np.float32)
    panel, tile = np.zeros((depth, width), np.float32), np.empty((ROWS, width), np.float32)
    for left in range(0, columns, width):
        # Unsigned indices spare the test for negative ones, which keeps these copies from being vectorised.
        start, count = np.uintp(left), np.uintp(min(width, columns - left))
        for k in range(depth):
            for j in range(count):
                panel[k, j] = b[k, start + j]
        for first in range(0, rows, ROWS):
            if paired:
                _paired_tile(a, panel, tile, first)
            elif width == WIDE:
                _wide_tile(a, panel, tile, first)
            else:
                _narrow_tile(a, panel, tile, first)
            for i in range(min(ROWS, rows - first)):
                for j in range(count):
                    result[first + i, start + j] = tile[i, j]
    return result


@callee
def pays_to_pair(x: np.ndarray, y: np.ndarray) -> bool:
    """Whether a product of these is quicker in bfloat16. Their sides must be even."""
    (a, b), (c, d) = x.shape, y.shape
    return HAS_BFLOAT16 and min(a, b, c, d) >= WIDE and (a | b | c | d) % 2 == 0


@callee
def paired_columns(x: np.ndarray) -> np.ndarray:
    """[n, 2k] -> [n, k]: each two neighbours as bfloat16, in the bits of one float32."""
    bits = x.reshape(-1).view(np.uint32)
    pairs = np.empty(len(bits) // 2, np.uint32)
    for i in range(len(pairs)):
        pairs[i] = _pair(bits[2 * i], bits[2 * i + 1])
    return pairs.view(np.float32).reshape(len(x), x.shape[1] // 2)


@callee
def paired_rows(x: np.ndarray) -> np.ndarray:
    """[2k, m] -> [k, m], as `paired_columns`."""
    bits, pairs = x.view(np.uint32), np.empty((len(x) // 2, x.shape[1]), np.uint32)
    for i in range(len(pairs)):
        for j in range(x.shape[1]):
            pairs[i, j] = _pair(bits[2 * i, j], bits[2 * i + 1, j])
    return pairs.view(np.float32)


@callee
def _pair(low: Any, high: Any) -> Any:
    half = np.uint32(0x8000)  # rounds to the nearest
    return np.uint32(low + half) >> np.uint32(16) | np.uint32(high + half) & np.uint32(0xFFFF0000)
