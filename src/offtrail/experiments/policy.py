"""A trained agent, loaded from its run folder."""

import copy
from collections.abc import Mapping
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import numpy as np

from offtrail.agents.base import Agent
from offtrail.core.errors import InputError
from offtrail.core.imports import restricted_imports
from offtrail.core.observations import ObservationCodec
from offtrail.core.threads import computing
from offtrail.envs.masks import MaskReader
from offtrail.experiments.building import build_agent
from offtrail.experiments.checkpoint import read_checkpoint, restoring, saved_spaces
from offtrail.experiments.config import Config
from offtrail.experiments.config.sources import saved_config
from offtrail.experiments.folder import RunFolder
from offtrail.experiments.guidance import StageKeeper, saved_goals
from offtrail.nets.devices import choose_device


class Policy:
    """Acts in one env or in a batch of them, as the agent does when it is evaluated."""

    _hidden: np.ndarray
    _keepers: list[StageKeeper]

    def __init__(self, agent: Agent, seed: int | None, stages: StageKeeper | None = None) -> None:
        self.agent, self._stages = agent, stages
        self._codec = stages.codec if stages else agent.observation_codec
        self._masks = MaskReader(agent.observation_codec, agent.action_codec)
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self, mask: Any = None) -> None:
        """Forget the last episode. Call it at the start of each one.

        For a batch, the Boolean `mask` chooses the envs whose next observation starts an episode.
        """
        if mask is None:
            self._start(0)
        elif len(self._hidden):
            mask = np.asarray(mask, bool)
            if mask.shape != (len(self._hidden),):
                raise InputError(f"mask must have the shape ({len(self._hidden)},), but has {mask.shape}.")
            self._hidden[mask] = 0
            for i in np.flatnonzero(mask) if self._stages else ():
                self._keepers[i].reset()

    def act(
        self, observation: Any, info: Mapping[str, Any] | None = None, deterministic: bool = False
    ) -> Any:
        """The action for one observation, or an array of actions for a batch from a vector env.

        Args:
            observation: A policy trained on MiniGrid also takes `minigrid`'s own dict.
            info: The env's or the vector env's. It is needed if it holds an `action_mask`, or a PotER
                policy's cells.
            deterministic: Take the most likely action, where PPO and A2C would sample a discrete one.
        """
        if isinstance(observation, Mapping) and "image" in observation and not self._codec.parts[0].path:
            observation = observation["image"]
        lead = _batch_shape(self._codec, observation)
        rows = self._codec.pack(observation, lead, "observation").reshape(-1, self._codec.width).copy()
        if len(rows) != len(self._hidden):
            if self._hidden.size or self._keepers:
                raise InputError(
                    f"The policy remembers {len(self._hidden)} envs. Call reset() to change that."
                )
            self._start(len(rows))
        if self._stages is not None:
            rows = self._with_stages(rows, info or {}, bool(lead))
        masks = self._masks.read(rows, info or {}) if lead else self._masks.read_one(rows, info)
        if lead and masks is not None:
            masks = masks | ~self.agent.action_codec.playable(masks)[:, None]  # an env that awaits its reset
        actions, self._hidden = self.agent.exploit(rows, self._hidden, self._rng, masks, deterministic)
        actions = self.agent.action_codec.unpack(actions)
        if lead:
            return actions
        return (
            actions[0].item() if actions.ndim == 1 and not self.agent.action_codec.continuous else actions[0]
        )

    def _start(self, count: int) -> None:
        self._hidden = self.agent.first_states(count)
        self._keepers = [copy.copy(self._stages) for _ in range(count)] if self._stages else []

    def _with_stages(self, rows: np.ndarray, info: Mapping[str, Any], batched: bool) -> np.ndarray:
        """The rows as the agent of a PotER run reads them, with each env's stage."""
        staged = []
        for i, (keeper, row) in enumerate(zip(self._keepers, rows, strict=True)):
            own = {k: v[i] for k, v in info.items() if isinstance(v, np.ndarray)} if batched else info
            staged.append(self.agent.observation_codec.pack(keeper.staged(self._codec.unpack(row), own), ()))
        return np.array(staged)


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
        return Policy(agent, seed, goals and StageKeeper(config, agent.observation_codec.space, goals))  # type: ignore[arg-type]


def load_agent(folder: RunFolder, config: Config, state: Mapping[str, Any], device: str) -> Agent:
    with restoring(folder.checkpoint):
        agent = build_agent(config, saved_spaces(state), choose_device(device))
        agent.load_state_dict(state["loop"]["agent"])
    return agent
