"""Vector envs by name, and true transitions from any of them."""

from offtrail.envs.autoreset import Step, StepMaker
from offtrail.envs.collector import Collector
from offtrail.envs.registry import find_task, make

__all__ = ["Collector", "Step", "StepMaker", "find_task", "make"]
