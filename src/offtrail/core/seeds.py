"""Independent seeds from one."""

import zlib

import numpy as np


def derive_seed(seed: int, *purpose: str | int) -> int:
    """A seed below 2^30 for one purpose. Neighbouring seeds give unrelated ones, as env i adds i to it."""
    words = [zlib.crc32(word.encode()) if isinstance(word, str) else word for word in purpose]
    return int(np.random.SeedSequence([seed, len(words), *words]).generate_state(1)[0] >> 2)
