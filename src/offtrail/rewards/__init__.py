"""Intrinsic rewards for any training loop."""

from offtrail.rewards.base import BaseReward
from offtrail.rewards.count import Count
from offtrail.rewards.fabric import Fabric
from offtrail.rewards.noveld import NovelD
from offtrail.rewards.registry import METHODS, make, resolve_options, user_modules
from offtrail.rewards.rnd import RND

__all__ = [
    "METHODS",
    "RND",
    "BaseReward",
    "Count",
    "Fabric",
    "NovelD",
    "make",
    "resolve_options",
    "user_modules",
]
