"""Vector envs by name, and true transitions from any of them."""

from offtrail.core.transitions import Step
from offtrail.envs.autoreset import StepMaker
from offtrail.envs.collector import Collector
from offtrail.envs.registry import find_task, make

__all__ = ["Collector", "Step", "StepMaker", "find_task", "make"]
