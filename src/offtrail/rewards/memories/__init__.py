"""What rewards remember. A memory takes a whole batch, and lives where it is: on the host or on a device."""

from offtrail.rewards.memories.bank import Bank
from offtrail.rewards.memories.counts import Counts
from offtrail.rewards.memories.ellipsoid import Ellipsoid

__all__ = ["Bank", "Counts", "Ellipsoid"]
