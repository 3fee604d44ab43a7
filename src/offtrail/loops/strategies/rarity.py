"""When a learner needs help: the tests that forced actions and self-imitation share."""

from offtrail.core.transitions import Step
from offtrail.envs.collector import Collector

RARE = 0.1


def rarely_rewarded(collector: Collector) -> bool:
    """Whether under a tenth of recent episodes had a positive reward."""
    return collector.rewarded < RARE


def ends_in_penalty(steps: Step) -> bool:
    return bool((steps.terminateds & (steps.rewards < 0)).any())
