"""Putting an env back into a state that it has been in: by replay from a seed, or from a copy."""

from offtrail.envs.restoring.faults import EnvCrash, NotRepeatable
from offtrail.envs.restoring.restorers import Restorer, make_restorer
from offtrail.envs.restoring.starts import Starts

__all__ = ["EnvCrash", "NotRepeatable", "Restorer", "Starts", "make_restorer"]
