"""Intrinsic rewards for any training loop."""

from offtrail.core.settings import setting
from offtrail.rewards.base import BaseReward
from offtrail.rewards.batch import Batch
from offtrail.rewards.checker import check_reward
from offtrail.rewards.fabric import Fabric
from offtrail.rewards.learned import EncodedReward, LearnedReward
from offtrail.rewards.methods.cfn import CFN
from offtrail.rewards.methods.count import Count
from offtrail.rewards.methods.deir import DEIR
from offtrail.rewards.methods.disagreement import Disagreement
from offtrail.rewards.methods.drnd import DRND
from offtrail.rewards.methods.e3b import E3B
from offtrail.rewards.methods.etd import ETD
from offtrail.rewards.methods.frontier import Frontier
from offtrail.rewards.methods.icm import ICM
from offtrail.rewards.methods.ngu import NGU
from offtrail.rewards.methods.noveld import NovelD
from offtrail.rewards.methods.pseudo_counts import PseudoCounts
from offtrail.rewards.methods.re3 import RE3
from offtrail.rewards.methods.ride import RIDE
from offtrail.rewards.methods.rnd import RND
from offtrail.rewards.registry import METHODS, make, resolve_options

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
    "Frontier",
    "LearnedReward",
    "NovelD",
    "PseudoCounts",
    "check_reward",
    "make",
    "resolve_options",
    "setting",
]
