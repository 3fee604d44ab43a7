"""Stepping any env, and getting true transitions back."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from offtrail.core.errors import InputError, RunError
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step
from offtrail.envs.autoreset import StepMaker, autoreset_mode
from offtrail.envs.episodes import EpisodeTally, Outcome
from offtrail.envs.task import Task, vectorise

RECENT_EPISODES = 100


class Collector:
    """Resets an env or a vector env, steps it with packed actions, and counts steps and episodes.

    Attributes:
        maker: Holds the current packed observations and the codecs.
        steps: The real env steps so far, summed over envs.
        finished: The episodes that the last step ended.
        recent: The last 100 episodes.
        info: The info of the last step, as the env gave it.
    """

    def __init__(
        self, envs: VectorEnv | gym.Env[Any, Any], seed: int | None = None, task: Task | None = None
    ):
        self.envs = envs if isinstance(envs, VectorEnv) else vectorise(lambda: envs, 1)
        self.num_envs = self.envs.num_envs
        self.spaces = Spaces.of(self.envs)
        self.maker = StepMaker(self.spaces, self.num_envs, autoreset_mode(self.envs))
        self.steps = self.episodes = 0
        self.finished: list[Outcome] = []
        self.recent: list[Outcome] = []
        self.tally = EpisodeTally(self.num_envs, task)
        self._seed = seed
        self.info: dict[str, Any] = {}
        self._reset(seed)

    @property
    def solved(self) -> float:
        """The share of recent episodes that succeeded."""
        return self._share("success")

    @property
    def paid(self) -> float:
        """The share of recent episodes with a positive reward in them."""
        return self._share("paid")

    def _share(self, key: str) -> float:
        """Successes tend to end first, so an open episode that has outlasted all recent ones has failed."""
        if not self.recent:
            return 0.0
        overdue = self.tally.count_older(max(outcome["length"] for outcome in self.recent))
        return sum(bool(outcome.get(key)) for outcome in self.recent) / (len(self.recent) + overdue)

    def step(self, actions: np.ndarray) -> Step:
        """One vector step. A fault in what the env returns is a `RunError` that names the step and env."""
        *result, self.info = self.envs.step(self.maker.action_codec.unpack(actions))
        try:
            step = self.maker.step(actions, *result, info=self.info)  # type: ignore[misc, call-arg]
        except InputError as error:
            raise RunError(f"The env went wrong after step {self.steps:,}: {error}") from error
        self.steps += int(np.count_nonzero(step.valid))
        self.finished = self.tally.add(step, self.info)
        if self.finished:
            self.episodes += len(self.finished)
            self.recent = (self.recent + self.finished)[-RECENT_EPISODES:]
            if self.maker.mode is AutoresetMode.DISABLED:
                self._reset(None, step.ends)
        return step

    def _reset(self, seed: int | None, mask: np.ndarray | None = None) -> None:
        observations, _ = self.envs.reset(seed=seed, options=None if mask is None else {"reset_mask": mask})
        try:
            self.maker.reset(observations, mask)
        except InputError as error:
            raise RunError(f"The env went wrong in a reset after step {self.steps:,}: {error}") from error

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"steps": self.steps, "episodes": self.episodes, "recent": list(self.recent)}
        if (envs := getattr(self.envs, "state_dict", lambda: None)()) is not None:
            state |= {"envs": envs, "maker": self.maker.state_dict(), "tally": self.tally.state_dict()}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Restore the counts and, if they could be saved, the envs. Returns whether episodes go on."""
        self.steps, self.episodes, self.recent = state["steps"], state["episodes"], list(state["recent"])
        # A wrapper that has state of its own answers False if the envs inside it had none.
        going_on = "envs" in state and self.envs.load_state_dict(state["envs"]) is not False  # type: ignore[attr-defined]
        if going_on:
            self.maker.load_state_dict(state["maker"])
            self.tally.load_state_dict(state["tally"])
        elif self.steps:
            self._reset(None if self._seed is None else derive_seed(self._seed, self.steps))
        return going_on or not self.steps
