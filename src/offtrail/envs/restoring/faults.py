"""What can keep an env from being returned to a state."""

from collections.abc import Callable

import numpy as np

from offtrail.core.errors import InputError, RunError


class NotRepeatable(InputError):
    """The same seed and actions gave another episode, so the env cannot be returned to a state.

    Attributes:
        avoidable: Whether it still might repeat itself in a new env that runs alone.
    """

    avoidable = False


class NotCopyable(InputError):
    """The env's state cannot be copied, or its copies are wrong. It may still be replayed."""


class EnvCrash(RunError):
    """The env raised an exception, or ended its process.

    Attributes:
        traceback: That of the exception, or "" if the process ended.
        paths: By env, packed actions since `reset(seed=seed)`. Of a process's envs, any may have ended it.
    """

    def __init__(self, message: str, traceback: str, paths: dict[int, np.ndarray]) -> None:
        super().__init__(message)
        self.traceback, self.paths, self.seed = traceback, paths, 0

    def after(self, seed: int, earlier: Callable[[int], np.ndarray] | None = None) -> "EnvCrash":
        """Complete it with the seed, and with the actions that each env had taken before."""
        self.seed = seed
        if earlier is not None:
            self.paths = {i: np.concatenate([earlier(i), last]) for i, last in self.paths.items()}
        return self
