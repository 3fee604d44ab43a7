"""What the wrappers share: computing a bonus one vector step at a time, and training it at intervals."""

import dataclasses
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from offtrail.core.arrays import leaves_of, map_leaves
from offtrail.core.errors import InputError
from offtrail.core.memory import check_fits
from offtrail.core.numeric import is_tensor
from offtrail.core.observations import ObservationCodec
from offtrail.core.spaces import Spaces
from offtrail.core.state import snapshot
from offtrail.core.transitions import Step
from offtrail.integrations.exploration import Exploration
from offtrail.integrations.steps import Steps, as_samples, stack, tensor_device
from offtrail.rewards import BaseReward
from offtrail.rewards.methods.frontier_step import bonus_of_one_step

# By default an update waits for this many env steps, and with many envs for this many vector steps.
UPDATE_STEPS, UPDATE_VECTOR_STEPS = 1024, 8

_last_streams: "weakref.WeakKeyDictionary[BaseReward, int]" = weakref.WeakKeyDictionary()


class BonusStream:
    """Feeds a reward with what a vector env returns, as arrays or as tensors. It never calls the env.

    Args:
        spaces: Those of one env.
        remote: Whether the envs step in other processes.

    Attributes:
        frozen: If true, steps earn 0 and the reward is left alone.
        exploration: As of the last update. `explored()` brings it up to date.
    """

    def __init__(
        self,
        spaces: Spaces,
        num_envs: int,
        bonus: BaseReward,
        update_every: int | None,
        frozen: bool,
        remote: bool = False,
    ) -> None:
        check_is_reward(bonus)
        if update_every is None:
            update_every = max(UPDATE_STEPS, UPDATE_VECTOR_STEPS * num_envs)
        if not np.issubdtype(type(update_every), np.integer) or update_every < 1:
            raise InputError(f"update_every must be a whole number of at least 1, but is {update_every!r}.")
        self.bonus, self.frozen = bonus, frozen
        self._env_spaces, self._num_envs, self._remote = spaces, num_envs, remote
        _check_spaces(bonus, spaces)
        size = 5 * update_every * ObservationCodec.of(self._spaces()).width
        check_fits(size, "The steps kept for an update of the bonus", "Lower update_every.")
        self._period = -(-update_every // num_envs)
        self._steps: Any = None  # `Steps`, once the first reset has shown where the env's arrays are
        self._read_as = bonus.spaces
        self._pending: list[Step] = []  # not yet trained on
        self.exploration, self._counted = Exploration(self._spaces()), 0  # it has seen so many of those
        # The envs whose episodes ended without the reward seeing it: False for none, True for all, or a mask.
        self._interrupted: Any = True

    def reset(self, observations: Any, mode: AutoresetMode, mask: Any = None) -> None:
        """Take in what `reset` returned, for all envs or those in `mask`."""
        if self._steps is None:
            device = tensor_device(self._env_spaces.observation_space, observations)
            self._steps = Steps(self._spaces(), self._num_envs, mode, device, self._remote)
            self._drop_foreign_steps()
        mask = None if mask is None else self._steps.copy(mask, "bool")
        self._steps.reset(observations, mask)
        self._interrupted = mask is None or self._interrupted is True or mask | self._interrupted

    def copy_actions(self, actions: Any) -> Any:
        """Call this before the env steps, so that a refusal leaves the env where it was."""
        if self._steps is None:
            raise InputError(
                "Call reset() on the wrapped env before step(): the bonus needs its observation."
            )
        continues = not self.frozen and self._interrupted is not True
        if continues and _last_streams.get(self.bonus, id(self)) != id(self):
            raise InputError(
                f"Two wrappers take turns with one {self.bonus.name} reward, which mixes up their episodes. "
                "Give frozen=True to the wrapper of an evaluation env. For parallel envs, wrap the vector "
                "env once and not each env in it."
            )
        self._follow_bonus()
        return self._steps.copy_actions(actions)

    def step(self, actions: Any, *results: Any, **options: Any) -> Any:
        """The bonus [env] for the result of `copy_actions` and the five of a Gymnasium vector step."""
        steps, bonus = self._steps, self.bonus
        step, missing = steps.step(actions, *results, **options)
        if self.frozen:
            self._interrupted = True
            return steps.zeros()
        if self._interrupted is not False:
            bonus.end_episodes(None if self._interrupted is True else self._interrupted)
            self._interrupted = False
            _last_streams[bonus] = id(self)
        if (values := bonus_of_one_step(bonus, step)) is None:
            # On a GPU, bad values are reported by the next update, so that a step never waits for the device.
            values = steps.copy(bonus.compute(as_samples(stack([step])), sync=False, check=False))[0]
        if missing is not None:  # a made-up successor must not make ending an episode worthwhile
            values *= ~(missing & (values > 0))
        self._pending.append(step)
        if len(self._pending) >= self._period:
            stacked, self._pending = stack(self._pending), []
            counted, self._counted = self._counted, 0
            bonus.update(as_samples(stacked))
            self.exploration.add(Step(*map_leaves(lambda leaf: leaf[counted:], stacked)))
        return values

    def to(self, device: torch.device) -> None:
        """Follow a tensor env to `device`, with the reward. The episodes go on."""
        self.explored()
        self.bonus.to(device)
        if self._steps is not None:
            self._steps.to(device)
        if not isinstance(self._interrupted, bool):
            self._interrupted = self._steps.copy(self._interrupted)

    def explored(self) -> Exploration:
        if self._counted < len(self._pending):
            self.exploration.add(stack(self._pending[self._counted :]))
            self._counted = len(self._pending)
        return self.exploration

    def zeros(self) -> Any:
        """A bonus of 0 for each env, as an array or a tensor."""
        return self._steps.zeros()

    def state_dict(self) -> dict[str, Any]:
        return {
            "bonus": self.bonus.state_dict(),
            "num_envs": self._num_envs,
            "pending": snapshot(stack(self._pending)._asdict()) if self._pending else None,
            "exploration": self.explored().state_dict(),
            "observations": snapshot(self._steps and self._steps.observations),
            "interrupted": snapshot(self._interrupted),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The saved episodes go on only if the envs stand where they stood. Otherwise they are over."""
        pending = _unstack(Step(**state["pending"])) if state["pending"] else []
        self.bonus.load_state_dict(state["bonus"])
        self._follow_bonus()
        self._pending = pending if state["num_envs"] == self._num_envs else []
        self.exploration, self._counted = Exploration(self._spaces()), len(self._pending)
        if state["exploration"]:
            self.exploration.load_state_dict(state["exploration"])
        self._interrupted = True
        if not self.frozen:
            _last_streams[self.bonus] = id(self)
        if self._steps is not None:
            self._drop_foreign_steps()
            if _equal(state["observations"], snapshot(self._steps.observations)):
                saved = state["interrupted"]
                self._interrupted = saved if isinstance(saved, bool) else self._steps.copy(saved)

    def _spaces(self) -> Spaces:
        """The env's spaces, read as the bonus reads its own."""
        return dataclasses.replace(self.bonus.spaces, observation_space=self._env_spaces.observation_space)

    def _follow_bonus(self) -> None:
        """A state that the bonus has loaded brings its own way to read observations."""
        if self._read_as is not self.bonus.spaces:
            self._read_as, self._pending = self.bonus.spaces, []
            self.exploration, self._counted = Exploration(self._spaces()), 0
            if self._steps is not None:
                self._steps.read_as(self._spaces())

    def _drop_foreign_steps(self) -> None:
        """Steps that were saved from a NumPy env do not stack with a tensor env's, nor the reverse."""
        if self._pending and is_tensor(self._pending[0].valid) == (self._steps.device is None):
            self._pending, self._counted = [], 0


def check_is_reward(bonus: Any) -> None:
    if not isinstance(bonus, BaseReward):
        raise InputError(f"bonus must be a reward such as offtrail.rewards.Frontier(envs), but is {bonus!r}.")


def _check_spaces(bonus: BaseReward, spaces: Spaces) -> None:
    """The spaces must be equal, except for how pictures and grids are laid out."""
    built = bonus.spaces
    ours, theirs = (ObservationCodec(each.observation_space, built.symbolic) for each in (spaces, built))
    same = ours.matches(theirs) and all(
        a.kind in ("picture", "grid") or a.space == b.space
        for a, b in zip(ours.parts, theirs.parts, strict=True)
    )
    for name, fits, wanted, found in (
        ("observation", same, built.observation_space, spaces.observation_space),
        ("action", built.action_space == spaces.action_space, built.action_space, spaces.action_space),
    ):
        if not fits:
            raise InputError(
                f"The {bonus.name} reward was built for the {name} space {wanted}, but the env has {found}. "
                "Build the reward from the very env that you wrap, after wrappers such as frame stacking."
            )


def _unstack(stacked: Step) -> list[Step]:
    return [Step(*map_leaves(lambda leaf, t=t: leaf[t], stacked)) for t in range(len(stacked.valid))]


def _equal(first: Any, second: Any) -> bool:
    ours, theirs = leaves_of(first), leaves_of(second)
    return len(ours) == len(theirs) and all(map(np.array_equal, ours, theirs))
