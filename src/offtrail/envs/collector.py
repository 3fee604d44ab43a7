"""Stepping any env, and getting true transitions back."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from offtrail.core.errors import InputError, RunError
from offtrail.core.parts import Reading
from offtrail.core.seeds import derive_seed
from offtrail.core.spaces import Spaces
from offtrail.core.state import snapshot
from offtrail.core.transitions import Step
from offtrail.envs.autoreset import StepMaker, autoreset_mode
from offtrail.envs.episodes import EpisodeTally, Outcome
from offtrail.envs.masks import KEY, MaskReader, ask_for_masks
from offtrail.envs.simulators import SimulatorVectorEnv
from offtrail.envs.task import Task

RECENT_EPISODES = 100


class Collector:
    """Resets an env or a vector env, steps it with packed actions, and counts steps and episodes.

    `readings` are those of a stored run, which goes on reading its observations as it did.

    Attributes:
        maker: Holds the current packed observations and the codecs.
        masks: The legal actions for those observations, Boolean [env, action features]; None until the
            env has given a mask.
        next_masks: The same for the last step's true successors. They allow everything after a termination.
        steps: The real env steps so far, summed over envs.
        finished: The episodes that the last step ended. Each says whether it is "counted".
        recent: The last 100 counted episodes.
        info: The info of the last step, as the env gave it.
    """

    def __init__(
        self,
        envs: VectorEnv | gym.Env[Any, Any],
        seed: int | None = None,
        task: Task | None = None,
        readings: Sequence[Reading] | None = None,
    ) -> None:
        self.envs = envs if isinstance(envs, VectorEnv) else SimulatorVectorEnv(lambda: envs, 1)
        self.num_envs = self.envs.num_envs
        self.spaces = replace(Spaces.of(self.envs), readings=readings)
        self.maker = StepMaker(self.spaces, self.num_envs, autoreset_mode(self.envs))
        self.steps = self.episodes = 0
        self.finished: list[Outcome] = []
        self.recent: list[Outcome] = []
        self.tally = EpisodeTally(self.num_envs, task)
        self.info: dict[str, Any] = {}
        self.masks: np.ndarray | None = None
        self.next_masks: np.ndarray | None = None
        self._mask_reader = MaskReader(self.maker.observation_codec, self.maker.action_codec)
        self._ask_for_masks = ask_for_masks(self.envs)
        self._masks_optional = False  # whether the env has asked for an action without giving a mask
        self._seed = seed
        self._counted = np.ones(self.num_envs, bool)
        self.restart(seeds=seed)

    @property
    def solved(self) -> float:
        """The share of recent episodes that succeeded."""
        return self._share("success")

    @property
    def rewarded(self) -> float:
        """The share of recent episodes with a positive reward in them."""
        return self._share("rewarded")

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
            acting = ~step.ends | (self.maker.mode is AutoresetMode.SAME_STEP)
            if (masks := self._read_masks(self.info, acting)) is not None:
                self._step_masks(masks, step)
        except InputError as error:
            raise RunError(f"The env went wrong after step {self.steps:,}: {error}") from error
        self.steps += int(np.count_nonzero(step.valid))
        self.finish(self.tally.add(step, self.info))
        if self.finished and self.maker.mode is AutoresetMode.DISABLED:
            self.restart(step.ends)
        return step

    def finish(self, outcomes: list[dict[str, Any]]) -> None:
        """Count the episodes that the latest steps have ended."""
        self.finished = outcomes
        if outcomes:
            for outcome in outcomes:
                outcome["counted"] = bool(self._counted[outcome["env"]])
                self._counted[outcome["env"]] = True
            counted = [outcome for outcome in outcomes if outcome["counted"]]
            self.episodes += len(counted)
            self.recent = (self.recent + counted)[-RECENT_EPISODES:]

    def count(self, steps: int) -> None:
        """Count env steps that were taken elsewhere for this run."""
        self.steps += steps

    def restart(
        self,
        mask: np.ndarray | None = None,
        seeds: int | Sequence[int | None] | None = None,
        *,
        counted: bool = True,
    ) -> None:
        """Reset all envs, or those in the Boolean `mask`. Their open episodes are dropped.

        `seeds` is what the vector env's `reset` takes: one number, or a list with one for each env.
        Unless `counted`, the new episodes stay out of `episodes`, `recent`, `solved` and `rewarded`.
        """
        options = None if mask is None else {"reset_mask": mask}
        self.adopt(*self.envs.reset(seed=seeds, options=options), mask, counted=counted)  # type: ignore[arg-type]

    def adopt(
        self,
        observations: Any,
        info: Mapping[str, Any] | None = None,
        mask: np.ndarray | None = None,
        *,
        counted: bool = True,
    ) -> None:
        """Start new episodes from envs that the caller has reset or restored: all, or those in `mask`.

        `observations` and `info` cover every env, as those of `reset` do.
        """
        mask = np.ones(self.num_envs, bool) if mask is None else mask
        try:
            self.maker.reset(observations, mask)
            self._begin(mask, self._read_masks(info or {}, mask & counted), counted)
        except InputError as error:
            raise RunError(f"The env went wrong in a reset after step {self.steps:,}: {error}") from error

    def go_on_from(self, env: int, row: np.ndarray, mask: np.ndarray | None) -> None:
        """Start an episode that is not counted, in an env that the caller has put into a copied state.

        `row` is that state's packed observation, and `mask` its legal actions.
        """
        alone = np.arange(self.num_envs) == env
        self.maker.start(row, alone)
        self._begin(alone, mask, counted=False)

    def leave_out(self, mask: np.ndarray) -> None:
        """The open episodes of these envs will not be counted."""
        self._counted &= ~mask

    def _begin(self, envs: np.ndarray, masks: np.ndarray | None, counted: bool) -> None:
        if masks is not None or self.masks is not None:
            new, old = (True if each is None else each for each in (masks, self.masks))
            self.masks = np.where(envs[:, None], new, old)
            self.maker.action_codec.check_masks(self.masks)
        self.tally.clear(envs)
        self._counted[envs] = counted

    def _read_masks(self, info: Mapping[str, Any], acting: np.ndarray) -> np.ndarray | None:
        """The masks of the current observations. Once there have been any, a missing one allows all.

        `acting` are the envs whose mask was due in this info.
        """
        if self._ask_for_masks is not None and KEY not in info:
            info = {KEY: self._ask_for_masks()}
        self._masks_optional = self._masks_optional or self._mask_reader.is_missing(info, acting)
        masks = self._mask_reader.read(self.maker.observations, info)
        return np.ones_like(self.masks) if masks is None and self.masks is not None else masks

    def _step_masks(self, masks: np.ndarray, step: Step) -> None:
        codec, ends = self.maker.action_codec, step.ends
        successors = masks
        if ends.any():
            if self.maker.mode is AutoresetMode.SAME_STEP:
                last = self._mask_reader.read(step.next_observations, self.info.get("final_info", {}))
                successors = np.where(ends[:, None], True if last is None else last, masks)
            else:
                masks = masks | ends[:, None]  # the reset is still to come
            successors = successors | (step.terminateds | ~codec.playable(successors))[:, None]
        codec.check_masks(masks)
        self.masks, self.next_masks = masks, successors

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {"steps": self.steps, "episodes": self.episodes, "recent": list(self.recent)}
        state |= {"masked": self.masks is not None, "masks_optional": self._masks_optional}
        if (envs := getattr(self.envs, "state_dict", lambda: None)()) is not None:
            state |= {"envs": envs, "maker": self.maker.state_dict(), "tally": self.tally.state_dict()}
            state |= snapshot({"masks": self.masks, "counted": self._counted})
        return state

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Restore the counts and, if they could be saved, the envs. Returns whether episodes go on."""
        self.steps, self.episodes, self.recent = state["steps"], state["episodes"], list(state["recent"])
        # A wrapper that has state of its own answers False if the envs inside it had none.
        going_on = "envs" in state and self.envs.load_state_dict(state["envs"]) is not False  # type: ignore[attr-defined]
        if going_on:
            self.maker.load_state_dict(state["maker"])
            self.tally.load_state_dict(state["tally"])
            self.masks = snapshot(state["masks"])
            self._counted[:] = state["counted"]
        elif self.steps:
            self.restart(seeds=None if self._seed is None else derive_seed(self._seed, self.steps))
        if state["masked"] and self.masks is None:  # the env has given none since this start
            self.masks = np.ones((self.num_envs, self.maker.action_codec.features), bool)
            self._masks_optional = True
        self._masks_optional |= state["masks_optional"]
        return going_on or not self.steps
