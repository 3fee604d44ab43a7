"""Intrinsic rewards for any training loop."""

from offtrail.core.settings import setting
from offtrail.rewards.base import BaseReward
from offtrail.rewards.batch import Batch
from offtrail.rewards.cfn import CFN
from offtrail.rewards.checker import check_reward
from offtrail.rewards.count import Count
from offtrail.rewards.deir import DEIR
from offtrail.rewards.disagreement import Disagreement
from offtrail.rewards.drnd import DRND
from offtrail.rewards.e3b import E3B
from offtrail.rewards.etd import ETD
from offtrail.rewards.fabric import Fabric
from offtrail.rewards.icm import ICM
from offtrail.rewards.learned import EncodedReward, LearnedReward
from offtrail.rewards.ngu import NGU
from offtrail.rewards.noveld import NovelD
from offtrail.rewards.pseudo_counts import PseudoCounts
from offtrail.rewards.re3 import RE3
from offtrail.rewards.registry import METHODS, make, resolve_options, user_modules
from offtrail.rewards.ride import RIDE
from offtrail.rewards.rnd import RND

__all__ = [
    "CFN",
    "DEIR",
    "DRND",
    "E3B",
    "ETD",
    "ICM",
    "METHODS",
    "NGU",
    "RE3",
    "RIDE",
    "RND",
    "BaseReward",
    "Batch",
    "Count",
    "Disagreement",
    "EncodedReward",
    "Fabric",
    "LearnedReward",
    "NovelD",
    "PseudoCounts",
    "check_reward",
    "make",
    "resolve_options",
    "setting",
    "user_modules",
]
