"""A bonus in the rewards of a TorchRL env, as a transform. Nothing leaves the env's device."""

import copy
import io
import weakref
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
import torch
from gymnasium.vector import AutoresetMode

from offtrail.core.errors import InputError, require, unknown
from offtrail.core.spaces import Spaces
from offtrail.integrations.controls import Controls
from offtrail.integrations.stream import BonusStream, check_is_reward
from offtrail.rewards import BaseReward

require("torchrl", "torchrl")

from torchrl import data, envs  # noqa: E402

PARTS = ("extrinsic_reward", "intrinsic_reward")
# Clones that hold their original's stream until either is used. By then it is known which env they are on.
_new_clones: "weakref.WeakSet[IntrinsicRewardTransform]" = weakref.WeakSet()


def spaces_of(env: envs.EnvBase, keys: Iterable[str] | str = "observation") -> Spaces:
    """The spaces to build a reward from: a Dict of the chosen entries of the observation."""
    if not isinstance(env, envs.EnvBase):
        raise InputError(f"Expected a TorchRL env, but got a {type(env).__name__}.")
    if (
        len(env.action_keys) != 1
        or len(env.reward_keys) != 1
        or env.reward_spec.shape != (*env.batch_size, 1)
    ):
        raise InputError("A bonus needs an env with one action and one reward for each env in its batch.")
    found, lead = dict(env.observation_spec.items()), len(env.batch_size)
    chosen = [keys] if isinstance(keys, str) else list(keys)
    for key in chosen:
        if key not in found:
            raise unknown("observation key", key, found)
    observations = gym.spaces.Dict({key: _space_of(found[key], lead) for key in chosen})
    if isinstance(env.action_spec, data.OneHot) and not isinstance(env.action_spec, data.MultiOneHot):
        return Spaces(observations, gym.spaces.Discrete(env.action_spec.shape[-1]))
    return Spaces(observations, _space_of(env.action_spec, lead))


class IntrinsicRewardTransform(Controls, envs.Transform):
    """Adds a bonus to every reward, and trains it. Append it to the env that it was given.

    The entries `("next", "extrinsic_reward")` and `("next", "intrinsic_reward")` hold the two parts. Later
    transforms see their sum, so `RewardSum` belongs before this one.

    The bonus is part of the env's `state_dict` and follows its `to`. A clone has a copy of the bonus, unless
    it goes straight onto the same base env, as those do that TorchRL makes whenever it wraps an env again.

    Args:
        env: The env, with the transforms that come before this one.
        bonus: A reward built from `spaces_of(env)`.
        update_every: As for `IntrinsicReward`.
        frozen: Start as after `freeze()`.
    """

    def __init__(
        self, env: envs.EnvBase, bonus: BaseReward, *, update_every: int | None = None, frozen: bool = False
    ) -> None:
        super().__init__(in_keys=[], out_keys=[])
        check_is_reward(bonus)
        self._update_every = update_every
        self._bind(env, bonus, frozen)

    @property
    def _stream(self) -> BonusStream:  # type: ignore[override]
        """That of the env which the transform is on now."""
        for clone in [each for each in _new_clones if each._binding.stream is self._binding.stream]:
            _new_clones.discard(clone)
            if clone.parent is None or _base(clone.parent) is not clone._binding.base:
                clone._binding = _Binding(copy.deepcopy(clone._binding.stream), None)
        env, (stream, base) = self.parent, self._binding
        if env is not None and _base(env) is not base:
            self._bind(env, stream.bonus, stream.frozen)
            self._binding.stream.load_state_dict(stream.state_dict())
        return self._binding.stream

    def _bind(self, env: envs.EnvBase, bonus: BaseReward, frozen: bool) -> None:
        if not isinstance(space := bonus.spaces.observation_space, gym.spaces.Dict):
            raise InputError("Build the reward from offtrail.integrations.torchrl.spaces_of(env).")
        spaces = spaces_of(env, space.keys())
        if PARTS[1] in env.observation_spec.keys():  # noqa: SIM118
            raise InputError("The env has a bonus already. Add one transform, with a mix of rewards.")
        stream = BonusStream(spaces, env.batch_size.numel(), bonus, self._update_every, frozen)
        self._binding = _Binding(stream, _base(env))
        self._keys, self._lead = list(space), env.batch_size
        self._action_key, self._reward_key = env.action_key, env.reward_key
        self._one_hot = isinstance(env.action_spec, data.OneHot) and not spaces.action_space.shape
        # Such envs give a placeholder or the next episode's first observation in place of the last.
        resets_itself = isinstance(env, envs.AutoResetEnv) or vars(env).get("_torchrl_native_autoreset")
        self._mode = AutoresetMode.SAME_STEP if resets_itself else AutoresetMode.DISABLED

    # What TorchRL and PyTorch ask of a transform

    def clone(self) -> Self:
        _ = self._stream  # so that the clone starts from this transform's own
        _new_clones.add(clone := super().clone())
        return clone

    def get_extra_state(self) -> torch.Tensor:
        """The bytes that `save_bonus` writes. Collectors pass on only tensors unchanged."""
        self._write(file := io.BytesIO())
        return torch.frombuffer(file.getbuffer(), dtype=torch.uint8).clone()

    def set_extra_state(self, state: torch.Tensor) -> None:
        self._read(io.BytesIO(state.numpy(force=True).data), "The bonus in this state_dict is damaged.")

    def _apply(self, convert: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        """`to`, `cuda` and `cpu` all come here."""
        device = self._binding.stream.bonus.device
        if (target := convert(torch.empty(0, device=device)).device) != device:
            self._stream.to(target)
        return super()._apply(convert, recurse)

    def transform_observation_spec(self, observation_spec: Any) -> Any:
        self._check_later_transforms()  # TorchRL asks for the spec again whenever one is added
        for key in PARTS:
            shape, device = (*observation_spec.shape, 1), observation_spec.device
            observation_spec[key] = data.Unbounded(shape, device=device, dtype=torch.float32)
        return observation_spec

    def _reset(self, tensordict: Any, tensordict_reset: Any) -> Any:
        stream, mask = self._stream, tensordict.get("_reset", None)
        mask = None if mask is None else mask.reshape(-1)
        stream.reset(self._observations(tensordict_reset), self._mode, mask)
        return tensordict_reset.update({key: stream.zeros().view(*self._lead, 1) for key in PARTS})

    def _step(self, tensordict: Any, next_tensordict: Any) -> Any:
        stream, observations = self._stream, self._observations(next_tensordict)
        actions, stepped = tensordict.get(self._action_key), tensordict.get("_step", None)
        actions = actions.long().argmax(-1) if self._one_hot else actions
        actions = stream.copy_actions(actions.reshape(-1, *actions.shape[len(self._lead) :]))
        rewards, terminateds = next_tensordict.get(self._reward_key), next_tensordict.get("terminated")
        flat = (
            value.reshape(-1) for value in (rewards, terminateds, next_tensordict.get("done") & ~terminateds)
        )
        stepped = None if stepped is None else stepped.reshape(-1)
        bonus = stream.step(actions, observations, *flat, None, stepped=stepped).view_as(rewards)
        next_tensordict.update({PARTS[0]: rewards.to(torch.float32, copy=True), PARTS[1]: bonus})
        return next_tensordict.set(self._reward_key, rewards + bonus)

    def _observations(self, tensordict: Any) -> Any:
        if tensordict.batch_size != self._lead:
            raise InputError(
                f"The bonus follows the episodes of a batch of {tuple(self._lead)} envs, but got one of "
                f"{tuple(tensordict.batch_size)}. Put it on an env with a locked batch, such as a SerialEnv."
            )
        return tensordict.select(*self._keys).reshape(-1)

    def _check_later_transforms(self) -> None:
        transforms = [] if self.parent is None else list(self.container.transform.modules())
        for later in transforms[transforms.index(self) :] if self in transforms else ():
            if isinstance(later, envs.MultiAction) or getattr(later, "frame_skip", 1) > 1:
                raise InputError(
                    f"{type(later).__name__} takes several steps for one, so the two parts of the reward "
                    "would not add up to it. Put it before IntrinsicRewardTransform."
                )


class _Binding(NamedTuple):
    """A stream, and the base env whose episodes it follows."""

    stream: BonusStream
    base: envs.EnvBase | None


def _base(env: envs.EnvBase | None) -> envs.EnvBase | None:
    return _base(env.base_env) if isinstance(env, envs.TransformedEnv) else env


def _space_of(spec: Any, lead: int) -> gym.Space[Any]:
    """The space of one env, from a spec with `lead` batch dimensions."""
    if isinstance(spec, data.Composite):
        return gym.spaces.Dict({key: _space_of(child, lead) for key, child in spec.items()})
    shape = tuple(spec.shape[lead:])

    def first(values: torch.Tensor) -> np.ndarray:
        return np.array(values.expand(spec.shape)[(0,) * lead].numpy(force=True))

    if isinstance(spec, data.Binary | data.OneHot):
        return gym.spaces.MultiBinary(shape)
    if isinstance(spec, data.MultiCategorical):
        return gym.spaces.MultiDiscrete(first(spec.nvec))
    if isinstance(spec, data.Categorical):
        return gym.spaces.MultiDiscrete(np.full(shape, spec.n)) if shape else gym.spaces.Discrete(spec.n)
    if isinstance(spec, data.Bounded):
        low, high = first(spec.low), first(spec.high)
        return gym.spaces.Box(low, high, shape, low.dtype.type)
    if spec.dtype == torch.uint8:
        return gym.spaces.Box(0, 255, shape, np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, shape, np.float32)
