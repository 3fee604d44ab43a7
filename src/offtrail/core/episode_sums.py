"""Undiscounted sums over each episode so far, with no loop over time, for arrays and tensors."""

import numpy as np

from offtrail.core.numeric import Array, arange, cast, is_tensor, namespace


def episode_sums(values: Array, start: Array, ends: Array) -> tuple[Array, Array]:
    """S_t = S_(t-1) + x_t for values [time, env], from `start` [env] and cleared after `ends`.

    Also gives the next `start`.
    """
    if len(values) == 1:
        sums = start + values
    else:
        values = cast(values, "float64")
        sums = start + values.cumsum(0)
        ended = ends[:-1] * (arange(len(values) - 1, values)[:, None] + 1)  # 1 + the time of each end
        last = ended.cummax(0).values if is_tensor(ended) else np.maximum.accumulate(ended)
        earlier = namespace(sums).take_along_axis(sums, last - 1, axis=0)
        sums[1:] -= earlier * (last > 0)
    return sums, sums[-1] * ~ends[-1]
