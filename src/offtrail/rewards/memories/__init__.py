"""What rewards remember. Each memory takes a whole batch at once, in compiled loops on the host."""

from offtrail.rewards.memories.bank import Bank
from offtrail.rewards.memories.counts import Counts
from offtrail.rewards.memories.ellipsoid import Ellipsoid

__all__ = ["Bank", "Counts", "Ellipsoid"]
