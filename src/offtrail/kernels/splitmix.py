"""SplitMix64, the random number generator of compiled code. Its whole state is one 64-bit integer."""

import numpy as np

from offtrail.kernels.compiling import inlined

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""2^64 divided by the golden ratio: the generator's increment, and a good multiplier for hashing."""


@inlined
def next_bits(state: np.ndarray) -> np.uint64:
    """The next 64 random bits of the stream whose state is `state[0]`, an int64 or uint64."""
    z = np.uint64(state[0]) + GOLDEN
    state[0] = z
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


@inlined
def uniform(state: np.ndarray) -> float:
    """The stream's next number in [0, 1)."""
    return (next_bits(state) >> np.uint64(11)) / 2.0**53
