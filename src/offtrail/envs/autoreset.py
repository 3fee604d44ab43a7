"""True transitions from a vector env in any autoreset mode. Nothing after this knows the mode."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode

from offtrail.core.actions import ActionCodec
from offtrail.core.arrays import as_array, check_all, check_shape
from offtrail.core.errors import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.core.spaces import Spaces
from offtrail.core.state import Stateful, state_keys
from offtrail.core.transitions import Step, Transitions


def autoreset_mode(envs: Any, default: AutoresetMode = AutoresetMode.NEXT_STEP) -> AutoresetMode:
    """Attributes are asked first, because some simulators change the metadata that all envs share."""
    layer = envs
    while layer is not None:
        if (mode := getattr(layer, "autoreset_mode", None)) is not None:
            return AutoresetMode(mode)
        if getattr(layer, "auto_reset", None) is False:  # as ManiSkill's vector env says it
            return AutoresetMode.DISABLED
        layer = getattr(layer, "env", None)
    return AutoresetMode((getattr(envs, "metadata", None) or {}).get("autoreset_mode", default))


def successor_info(info: Mapping[str, Any], key: str, ends: np.ndarray) -> np.ndarray:
    """info[key] for the states that a step reached, also where the env has already been reset."""
    values = np.asarray(info[key])
    final = info.get("final_info", {})
    if key in final:
        values = values.copy()
        values[ends] = np.asarray(final[key])[ends]
    return values


class StepMaker(Stateful):
    """Turns what a vector env returns into `Step`s. It never calls the env.

    Attributes:
        observations: The packed observations [env, width] that the next actions answer.
        filler: The envs whose next step is the filler of next-step autoreset.
    """

    saved = state_keys("observations", "filler")

    def __init__(self, spaces: Spaces, num_envs: int, mode: AutoresetMode) -> None:
        self.observation_codec = ObservationCodec.of(spaces)
        self.action_codec = ActionCodec(spaces.action_space)
        self.mode = mode
        self._lead = (num_envs,)
        self.observations = np.zeros((num_envs, self.observation_codec.width), np.uint8)
        self.filler = np.zeros(num_envs, bool)

    def reset(self, observations: Any, mask: np.ndarray | None = None) -> None:
        """Take in what `reset` returned, for all envs or those in `mask`."""
        mask = np.ones(self._lead, bool) if mask is None else mask
        self.start(self.observation_codec.pack(observations, self._lead), mask)

    def start(self, rows: np.ndarray, mask: np.ndarray) -> None:
        """As `reset`, for packed observations."""
        self.observations = np.where(mask[:, None], rows, self.observations)
        self.filler = self.filler & ~mask

    def step(
        self,
        actions: np.ndarray,
        observations: Any,
        rewards: Any,
        terminateds: Any,
        truncateds: Any,
        info: Mapping[str, Any],
    ) -> Step:
        """The transition for packed `actions` and what the env returned. It shares no memory with the env."""
        valid = ~self.filler
        rewards = as_array(rewards, "rewards").astype(np.float64)
        check_shape(rewards, self._lead, "rewards")
        check_all(np.isfinite(rewards), self._lead, "rewards", "a NaN or infinite value")
        terminateds = np.logical_and(terminateds, valid)
        truncateds = np.logical_and(truncateds, valid)
        ends = terminateds | truncateds
        successors = current = self.observation_codec.pack(observations, self._lead).copy()
        if self.mode is AutoresetMode.NEXT_STEP:
            rewards[self.filler] = 0
            self.filler = ends
        elif self.mode is AutoresetMode.SAME_STEP and np.count_nonzero(ends):
            successors = self._with_final_observations(current, ends, info)
        step = Step(self.observations, actions, rewards, terminateds, truncateds, successors, valid)
        self.observations = current
        return step

    def transitions(self, steps: Step) -> Transitions:
        """Stacked steps in the env's own spaces, as rewards take them."""
        unpack = self.observation_codec.unpack
        return Transitions(
            unpack(steps.observations),
            self.action_codec.unpack(steps.actions),
            steps.rewards,
            steps.terminateds,
            steps.truncateds,
            unpack(steps.next_observations),
            steps.valid,
        )

    def _with_final_observations(
        self, rows: np.ndarray, ends: np.ndarray, info: Mapping[str, Any]
    ) -> np.ndarray:
        if "final_obs" not in info:
            raise InputError("The env resets in the same step, but its info has no 'final_obs'.")
        final, rows = info["final_obs"], rows.copy()
        if isinstance(final, np.ndarray) and final.dtype == np.uint8:  # one array for all envs, free of NaN
            rows[ends] = self.observation_codec.pack(final[ends], (int(ends.sum()),))
        else:
            for i in np.flatnonzero(ends):
                rows[i] = self.observation_codec.pack(final[i], (), f"the last observation of env {i}")
        return rows
