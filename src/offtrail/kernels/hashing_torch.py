"""`hashing` in plain PyTorch, for any device. Shapes are fixed, and no value is read back to the host."""

import torch

from offtrail.kernels.hashing import MIX
from offtrail.kernels.splitmix import GOLDEN

_GOLDEN, _MIX = int(GOLDEN) - 2**64, int(MIX) - 2**64  # the same bits as int64, whose products wrap alike


def hash_rows(rows: torch.Tensor) -> torch.Tensor:
    """The int64 key of each row of uint8 [..., width]. It dispatches nine operations for every 8 bytes."""
    tail = rows.shape[-1] % 8
    body, last = rows.split([rows.shape[-1] - tail, tail], -1)
    padded = torch.cat([body, last.flip(-1), rows.new_zeros(*rows.shape[:-1], 8 - tail)], -1)
    return hash_words(padded.contiguous().view(torch.int64))


def hash_words(words: torch.Tensor) -> torch.Tensor:
    """The key of each row of int64 [..., n]."""
    keys = torch.full_like(words[..., 0], _GOLDEN)
    for word in words.unbind(-1):
        keys = (keys ^ word) * _GOLDEN
        keys = (keys ^ _shift_right(keys, 32)) * _MIX
        keys = keys ^ _shift_right(keys, 29)
    return keys


def _shift_right(bits: torch.Tensor, places: int) -> torch.Tensor:
    """A shift that fills with zeros, as on unsigned numbers."""
    return (bits >> places) & (2 ** (64 - places) - 1)
