"""The cells of vectors in nested tilings."""

import numpy as np

from offtrail.core.numeric import Array, cast, namespace, where
from offtrail.kernels.compiling import compiled

MOST_CELLS = 1e9  # on either side of the origin, so that they fit an int32


def plain_cells(x: Array, origin: Array, used: Array, widths: Array, sizes: Array, offsets: Array) -> Array:
    """The cell of each entry of x [n, entries] in each tiling, [levels, n, entries]."""
    xp, x, known = namespace(x), (x - origin) * used, widths > 0
    steps = where(known, x / where(known, widths, 1), xp.sign(x)).clip(-MOST_CELLS, MOST_CELLS)
    return cast(xp.floor(steps / sizes + offsets), "int32")


@compiled
def find_cells(x: Array, origin: Array, used: Array, widths: Array, sizes: Array, offsets: Array) -> Array:
    cells, most = np.empty((len(sizes), len(x), len(used)), np.int32), np.float32(MOST_CELLS)
    for i in range(len(x)):
        for j in range(len(used)):
            step = (x[i, j] - origin[0, j]) * np.float32(used[j])
            step = min(max(step / widths[j] if widths[j] > 0 else np.sign(step), -most), most)
            for level in range(len(sizes)):
                cells[level, i, j] = np.floor(step / sizes[level, 0, 0] + offsets[level, 0, j])
    return cells
