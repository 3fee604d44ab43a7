"""A reward's state: what offtrail's classes keep under fixed keys, and a user's own attributes by name."""

import dataclasses
import enum
import functools
import inspect
import logging
import operator
import os
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from offtrail.core.actions import ActionCodec
from offtrail.core.arrays import on_host
from offtrail.core.errors import InputError
from offtrail.core.migration import STATE_FORMAT, rewards
from offtrail.core.observations import ObservationCodec
from offtrail.core.state import decode, encode, restore, snapshot

# What a constructor makes again, and so is no state.
_FIXED = (
    type, functools.partial, enum.Enum, range, slice, os.PathLike, logging.Logger, np.dtype, np.ufunc,
    torch.device, torch.dtype, gym.Space, ObservationCodec, ActionCodec,
)  # fmt: skip


def save(reward: Any) -> dict[str, Any]:
    """The state of `reward`, under a header that says what it is the state of."""
    owner = type(reward).__name__
    base = {key: snapshot(getattr(reward, name), f"{owner}.{name}") for key, name in reward._stored.items()}
    try:
        key_of = {name: key for key, name in declared(reward).items()}
        own = _attributes(reward).items()
        state = {key_of.get(name, name): snapshot(value, f"{owner}.{name}") for name, value in own}
    except InputError as error:
        raise InputError(f"{error} If it is no state, name it in the class's `unsaved`.") from error
    return encode(_header(reward) | {"readings": _readings(reward), "base": base, "state": state})


def load(reward: Any, state: Any) -> None:
    """Put `state` into `reward`; if it does not fit, leave the reward as it was and raise."""
    attributes, backup = dict(vars(reward)), decode(save(reward))
    state = decode(on_host(state)) if isinstance(state, Mapping) else {}
    try:
        _load(reward, rewards.upgrade(state, reward.spaces, backup), backup["state"].keys())
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        vars(reward).clear()
        vars(reward).update(attributes)
        _load(reward, backup)
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"The state does not fit this {reward.name} reward. Build it with the settings that it was "
            f"saved with. ({type(error).__name__}: {error})"
        ) from error


def moved(value: Any, device: torch.device) -> Any:
    """`value` on `device`: tensors, modules, optimisers, rewards, and containers of those."""
    if isinstance(value, torch.nn.Parameter) and device.type == "meta":
        return torch.nn.Parameter(value.to(device), value.requires_grad)
    if isinstance(value, torch.nn.Parameter):
        value.data = value.data.to(device)
    elif isinstance(value, torch.optim.Optimizer):
        value.load_state_dict(value.state_dict())  # which puts the state where its parameters now are
    elif hasattr(value, "to") and not isinstance(value, type):
        return value.to(device)
    elif isinstance(value, dict | list | deque):
        for key, child in list(value.items() if isinstance(value, dict) else enumerate(value)):
            if (there := moved(child, device)) is not child:
                value[key] = there
    elif isinstance(value, tuple):
        children = [moved(child, device) for child in value]
        if any(map(operator.is_not, children, value)):
            return getattr(value, "_make", type(value))(children)
    return value


def declared(reward: Any) -> dict[str, str]:
    """The attribute of each key that a method's classes name in `_saved`."""
    return {key: name for cls in type(reward).__mro__ for key, name in vars(cls).get("_saved", {}).items()}


def _attributes(reward: Any) -> dict[str, Any]:
    left_out = {*reward._not_state, *reward._stored.values()}
    left_out.update(*(vars(cls).get("unsaved", ()) for cls in type(reward).__mro__))
    return {name: value for name, value in vars(reward).items() if name not in left_out and not _fixed(value)}


def _fixed(value: Any) -> bool:
    if isinstance(value, _FIXED) or inspect.isroutine(value) or inspect.ismodule(value):
        return True
    if isinstance(value, Mapping | list | tuple):
        return bool(value) and all(map(_fixed, value.values() if isinstance(value, Mapping) else value))
    frozen = dataclasses.is_dataclass(value) and value.__dataclass_params__.frozen  # type: ignore[union-attr]
    return not hasattr(value, "state_dict") and (
        frozen or (hasattr(value, "reset") and hasattr(value, "action_space"))
    )


def _header(reward: Any) -> dict[str, Any]:
    widths = [reward.reader.observations.width, reward.reader.actions.features]
    of_spaces = {"widths": widths, "observe": reward._stream.observes, "choices": reward.reader.actions.sizes}
    return {"format": STATE_FORMAT, "method": reward.name} | of_spaces


def _check_header(reward: Any, state: Mapping[str, Any]) -> None:
    for key, expected in _header(reward).items():
        if (found := state.get(key)) != expected:
            raise InputError(
                f"This is not the state of a {reward.name} reward on these spaces: its {key} should be "
                f"{expected!r}, but is {found!r}."
            )


def _readings(reward: Any) -> list[dict[str, Any]]:
    return reward._stream.source.observations.readings


def _essential(readings: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Rewards have a setting of their own for what is normalised."""
    return [reading | {"normalise": None} for reading in readings]


def _load(reward: Any, state: Mapping[str, Any], required: Iterable[str] = ()) -> None:
    ours = (state.get("format"), state.get("method")) == (STATE_FORMAT, reward.name)
    if ours and _essential(state["readings"]) != _essential(_readings(reward)):
        reward._read_as(state["readings"])
    _check_header(reward, state)
    if missing := set(required) - state["state"].keys():
        raise KeyError(min(missing))
    for key, name in reward._stored.items():
        setattr(reward, name, restore(getattr(reward, name), state["base"][key]))
    for key, saved in state["state"].items():
        name = declared(reward).get(key, key)
        if name.startswith("__") or name in reward._not_state or callable(getattr(type(reward), name, None)):
            raise KeyError(name)
        setattr(reward, name, restore(getattr(reward, name, None), saved))
    reward._move()
