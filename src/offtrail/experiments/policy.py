"""A trained agent, loaded from its run folder."""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from offtrail.agents.base import Agent
from offtrail.core.arrays import as_array
from offtrail.core.errors import InputError
from offtrail.core.imports import restricted_imports
from offtrail.core.observations import ObservationCodec
from offtrail.core.threads import computing
from offtrail.envs.masks import KEY, MaskReader
from offtrail.experiments.building import build_agent
from offtrail.experiments.checkpoint import read_checkpoint, restoring, saved_policy, saved_spaces
from offtrail.experiments.config import Config
from offtrail.experiments.config.sources import saved_config
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.guidance import StageKeeper, saved_goals
from offtrail.nets.devices import choose_device


class Policy:
    """Acts in one env or in a batch of them, as the agent does when it is evaluated.

    Args:
        masked: Whether it was trained with action masks, and so has not learned which actions are illegal.
        masks_optional: Whether its env gave masks at some steps only.
    """

    _hidden: np.ndarray
    _reached: np.ndarray

    def __init__(
        self,
        agent: Agent,
        seed: int | None,
        stages: StageKeeper | None = None,
        masked: bool = False,
        masks_optional: bool = False,
    ) -> None:
        self.agent, self.stages, self.masked, self._masks_optional = agent, stages, masked, masks_optional
        self.codec = stages.codec if stages else agent.observation_codec
        self._masks = MaskReader(self.codec, agent.action_codec)
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self, mask: Any = None) -> None:
        """Forget the last episode. Call it at the start of each one.

        For a batch, the Boolean `mask` chooses the envs whose next observation starts an episode.
        """
        if mask is None:
            self._start(0)
        elif len(self._hidden):
            mask = as_array(mask, "mask").astype(bool)
            if mask.shape != (len(self._hidden),):
                raise InputError(f"mask must have the shape ({len(self._hidden)},), but has {mask.shape}.")
            self._hidden[mask], self._reached[mask] = 0, -1

    def act(
        self,
        observation: Any,
        info: Mapping[str, Any] | None = None,
        deterministic: bool = False,
        *,
        action_masks: Any = None,
    ) -> Any:
        """The action for one observation, or an array of actions for a batch from a vector env.

        Args:
            observation: A policy trained on MiniGrid also takes `minigrid`'s own dict.
            info: The env's or the vector env's. It is needed if it holds an `action_mask`, or a PotER
                policy's cells.
            deterministic: Take the most likely action, where PPO and A2C would sample a discrete one.
            action_masks: What the env's `action_masks()` gives, or for a batch one such mask for each env.
                It takes the place of a mask in the observation or in `info`.

        Raises:
            InputError: If the policy was trained with masks, and gets none.
        """
        if isinstance(observation, Mapping) and "image" in observation and not self.codec.parts[0].path:
            observation = observation["image"]
        lead = _batch_shape(self.codec, observation)
        rows = self.codec.pack(observation, lead, "observation").reshape(-1, self.codec.width).copy()
        masks = self._read_masks(rows, info, action_masks, bool(lead))
        if len(rows) != len(self._hidden):
            if self._hidden.size or (self.stages and len(self._reached)):
                raise InputError(
                    f"The policy remembers {len(self._hidden)} envs. Call reset() to change that."
                )
            self._start(len(rows))
        if self.stages is not None:
            self._reached = self.stages.advance(
                self._reached, rows, (info or {}) if lead else _of_one(info or {})
            )
            staged = {"observation": self.codec.unpack(rows), "stage": self._reached}
            rows = self.agent.observation_codec.pack(staged, (len(rows),))
        actions, self._hidden = self.agent.exploit(rows, self._hidden, self._rng, masks, deterministic)
        actions = self.agent.action_codec.unpack(actions)
        if lead:
            return actions
        return (
            actions[0].item() if actions.ndim == 1 and not self.agent.action_codec.continuous else actions[0]
        )

    def _read_masks(
        self, rows: np.ndarray, info: Mapping[str, Any] | None, given: Any, batched: bool
    ) -> np.ndarray | None:
        codec, masks = self.agent.action_codec, None
        if given is not None:
            if codec.continuous:
                raise InputError(f"action_masks is for discrete actions, not for {codec.space}.")
            if callable(given):
                raise InputError("action_masks takes the masks, not a function: pass env.action_masks().")
            masks = codec.pack_masks(given if batched else [given], "action_masks", len(rows))
        elif batched or not info:
            masks = self._masks.read(rows, info or {})
        else:
            masks = self._masks.read(rows, {KEY: [info[KEY]]} if KEY in info else {})
        if masks is None:
            if self.masked and (info is None or not self._masks_optional):
                raise InputError(
                    "This policy was trained with action masks, and would take illegal actions without "
                    'one. Pass action_masks=env.action_masks(), or the info that holds "action_mask". '
                    f"Where every action is legal, pass a mask of {codec.features} ones."
                )
            return None
        if batched:
            return masks | ~codec.playable(masks)[:, None]  # an env that awaits its reset
        codec.check_masks(masks)
        return masks

    def _start(self, count: int) -> None:
        self._hidden = self.agent.first_states(count)
        self._reached = np.full(count, -1)


def _of_one(info: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """The numbers and arrays of a single env's info, as those of a batch of one."""
    plain = (
        key
        for key, value in info.items()
        if not isinstance(value, tuple | list) or all(map(np.isscalar, value))
    )
    return {key: np.asarray(info[key])[None] for key in plain}


def _batch_shape(codec: ObservationCodec, observation: Any) -> tuple[int, ...]:
    """(n,) for n observations, and () for one. Whatever is neither is left for the codec to refuse."""
    part = codec.parts[0]
    try:
        shape = tuple(np.shape(reduce(getitem, part.path, observation)))
    except (LookupError, TypeError, ValueError):
        return ()
    return shape[:1] if len(shape) > len(part.given_shape) else ()


def load(
    folder: str | Path,
    seed: int | None = 0,
    *,
    device: str = "cpu",
    trust: bool = False,
    **functions: Mapping[str, Any],
) -> Policy:
    """The policy in a run folder. No env is built.

    Args:
        folder: The run's folder.
        seed: For the policy's random actions.
        device: Where the network runs.
        trust: Whether to import the run's own encoder or cell function.
        functions: Functions that the run was given as settings, as in `ppo={"encoder": make_encoder}`.
    """
    found = RunFolder(folder)
    config = saved_config(found, functions=functions, learning=False)
    state = read_checkpoint(found.checkpoint)
    with restricted_imports(not trust), computing(1):
        agent, goals = load_agent(found, config, state, device), saved_goals(config, state)
        stages = StageKeeper(config, agent.observation_codec.space, goals) if goals else None
    return Policy(agent, seed, stages, *saved_masking(state))


def saved_masking(state: Mapping[str, Any]) -> tuple[bool, bool]:
    """Whether a checkpoint's env gave action masks, and whether it gave them at some steps only."""
    collector = state["loop"]["collector"]
    return collector["masked"], collector["masks_optional"]


def load_agent(folder: RunFolder, config: Config, state: Mapping[str, Any], device: str) -> Agent:
    with restoring(folder.checkpoint):
        agent = build_agent(config, saved_spaces(state), choose_device(device))
        agent.load_state_dict({**state["loop"]["agent"], **saved_policy(state)})
    return agent
