"""What the wrappers share: paying a bonus one vector step at a time, and training it now and then."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from offtrail.core.errors import InputError
from offtrail.core.memory import check_fits
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step
from offtrail.envs.autoreset import StepMaker
from offtrail.rewards import BaseReward, Batch

UPDATE_EVERY = 1024

_last_payers: "weakref.WeakKeyDictionary[BaseReward, int]" = weakref.WeakKeyDictionary()


class Payer:
    """Feeds a reward with what an env returns. It never calls the env.

    Attributes:
        frozen: If true, steps earn 0 and the reward is left alone.
    """

    def __init__(
        self,
        envs: Any,
        num_envs: int,
        mode: AutoresetMode,
        bonus: BaseReward,
        update_every: int,
        frozen: bool,
    ) -> None:
        if not isinstance(bonus, BaseReward):
            raise InputError(f"bonus must be a reward such as offtrail.rewards.E3B(envs), but is {bonus!r}.")
        if (
            isinstance(update_every, bool)
            or not isinstance(update_every, int | np.integer)
            or update_every < 1
        ):
            raise InputError(f"update_every must be a whole number of at least 1, but is {update_every!r}.")
        given = Spaces.of(envs)
        spaces = Spaces(given.observation_space, given.action_space, bonus.spaces.symbolic)
        self._maker = StepMaker(spaces, num_envs, mode)
        _check_spaces(bonus, self._maker)
        size = 5 * update_every * self._maker.observation_codec.width
        check_fits(size, "The steps kept for an update of the bonus", "Lower update_every.")
        self.bonus, self.frozen = bonus, frozen
        self._period = -(-update_every // num_envs)
        self._waiting: list[Step] = []  # paid, and not yet trained on
        self._cut = np.ones(num_envs, bool)  # the envs whose episodes ended without the reward seeing it
        self._started = False

    def reset(self, observations: Any, mask: np.ndarray | None = None) -> None:
        """Take in what `reset` returned, for all envs or those in `mask`."""
        self._maker.reset(observations, mask)
        self._cut |= True if mask is None else mask
        self._started = True

    def pack(self, actions: Any) -> np.ndarray:
        """A checked copy of the actions. Call it before the env steps, so that a refusal moves nothing."""
        if not self._started:
            raise InputError(
                "Call reset() on the wrapped env before step(): the bonus needs its observation."
            )
        if not self.frozen and not self._cut.all() and _last_payers.get(self.bonus, id(self)) != id(self):
            raise InputError(
                f"Two wrappers take turns with one {self.bonus.name} reward, which mixes up their episodes. "
                "Give frozen=True to the wrapper of an evaluation env. For parallel envs, wrap the vector "
                "env once and not each env in it."
            )
        return self._maker.action_codec.pack(actions, self._cut.shape)

    def pay(self, actions: np.ndarray, *results: Any) -> np.ndarray:
        """The bonus [env] for packed `actions` and the five results of a Gymnasium vector step."""
        step = self._maker.step(actions, *results)
        if self.frozen:
            self._cut[:] = True
            return np.zeros(len(actions), np.float32)
        if self._cut.any():
            self.bonus.end_episodes(None if self._cut.all() else self._cut.copy())
            self._cut[:] = False
        _last_payers[self.bonus] = id(self)
        paid = np.zeros(len(actions), np.float32)
        if step.valid.any():
            paid[:] = self.bonus.compute(_batch([step]), sync=False).numpy(force=True)[0]
        self._waiting.append(step)
        if len(self._waiting) >= self._period:
            steps, self._waiting = self._waiting, []
            self.bonus.update(_batch(steps))
        return paid

    def state_dict(self) -> dict[str, Any]:
        waiting = Step.stack(self._waiting) if self._waiting else ()
        return {
            "bonus": self.bonus.state_dict(),
            "waiting": [torch.tensor(field) for field in waiting],
            "observations": torch.tensor(self._maker.observations),
            "cut": torch.tensor(self._cut),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The saved episodes go on only if the envs stand where they stood. Otherwise they are over."""
        observations, cut = state["observations"].numpy(), state["cut"].numpy()
        waiting = [Step(*row) for row in zip(*(field.numpy() for field in state["waiting"]), strict=True)]
        self.bonus.load_state_dict(state["bonus"])
        self._waiting = waiting if cut.shape == self._cut.shape else []
        self._cut[:] = cut if np.array_equal(observations, self._maker.observations) else True


def _batch(steps: list[Step]) -> Batch:
    """The steps are packed and checked already, so the reward need not read them again."""
    return Batch.of(Step.stack(steps))


def _check_spaces(bonus: BaseReward, maker: StepMaker) -> None:
    """The spaces must be equal, except for how pictures and grids are laid out."""
    ours, theirs = maker.observation_codec, bonus.reader.observations
    same = ours.matches(theirs) and all(
        a.kind in ("picture", "grid") or a.space == b.space
        for a, b in zip(ours.parts, theirs.parts, strict=True)
    )
    for name, fits, built, found in (
        ("observation", same, theirs.space, ours.space),
        (
            "action",
            bonus.action_space == maker.action_codec.space,
            bonus.action_space,
            maker.action_codec.space,
        ),
    ):
        if not fits:
            raise InputError(
                f"The {bonus.name} reward was built for the {name} space {built}, but the env has {found}. "
                "Build the reward from the very env that you wrap, after wrappers such as frame stacking."
            )
