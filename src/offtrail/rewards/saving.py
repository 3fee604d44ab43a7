"""Saving a reward's attributes as tensors and plain data, so that a new method need not list them."""

import copy
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from offtrail.core.errors import InputError

FORMAT = 1


class _NotDataError(Exception):
    """The value is no state, such as a space or a function."""


def snapshot(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of those attributes that are data or have a `state_dict`, on the CPU."""
    state = {}
    for name, value in attributes.items():
        with suppress(_NotDataError):
            state[name] = _plain(value)
    return state


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str | bytes):
        return value
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return torch.from_numpy(value.copy())
    if isinstance(value, np.random.Generator):
        return _plain(value.bit_generator.state)
    if isinstance(value, torch.Generator):
        return value.get_state()
    if hasattr(value, "state_dict") and not isinstance(value, type):
        return _plain(value.state_dict())
    if isinstance(value, Mapping):
        return {_plain(key): _plain(child) for key, child in value.items()}
    if isinstance(value, list | tuple | set | deque):
        return (tuple if isinstance(value, tuple) else list)(_plain(child) for child in value)
    raise _NotDataError


def restore(current: Any, saved: Any, device: torch.device) -> Any:
    """What an attribute becomes: `current` loaded in place where it can be, else `saved` in its type."""
    if isinstance(current, np.random.Generator):
        current.bit_generator.state = saved
    elif isinstance(current, torch.Generator):
        current.set_state(saved.cpu())
    elif hasattr(current, "load_state_dict"):
        current.load_state_dict(saved if isinstance(current, torch.nn.Module) else copy.deepcopy(saved))
    elif isinstance(current, torch.nn.Parameter):
        current.data.copy_(saved)
    elif isinstance(saved, torch.Tensor):
        return saved.cpu().numpy().copy() if isinstance(current, np.ndarray) else saved.to(device, copy=True)
    elif isinstance(current, dict):
        loaded = {key: restore(current.get(key), child, device) for key, child in saved.items()}
        current.clear()
        dict.update(current, loaded)
    elif isinstance(current, set | deque):
        current.clear()
        (current.update if isinstance(current, set) else current.extend)(copy.deepcopy(saved))
    elif isinstance(current, list | tuple) and len(current) == len(saved):
        return type(saved)(restore(*pair, device) for pair in zip(current, saved, strict=True))
    else:
        return copy.deepcopy(saved)
    return current


def moved(value: Any, device: torch.device) -> Any:
    """`value` on `device`: tensors, modules, rewards, and lists of those."""
    if isinstance(value, torch.nn.Parameter):
        value.data = value.data.to(device)
        return value
    if isinstance(value, list):
        return [moved(child, device) for child in value]
    return value.to(device) if hasattr(value, "to") else value


def save(reward: Any) -> dict[str, Any]:
    """The state of `reward`, under a header that says what it is the state of."""
    state = snapshot({name: value for name, value in vars(reward).items() if name not in reward._unsaved})
    widths = [reward.reader.observations.width, reward.reader.actions.features]
    return {"format": FORMAT, "method": reward.name, "widths": widths, "state": state}


def load(reward: Any, state: Any) -> None:
    """Put `state` into `reward`; if it does not fit, leave the reward as it was and raise."""
    backup = save(reward)
    for key in ("format", "method", "widths"):
        found = state.get(key) if isinstance(state, Mapping) else None
        if found != backup[key]:
            raise InputError(
                f"This is not the state of a {reward.name} reward on these spaces: its {key} should be "
                f"{backup[key]!r}, but is {found!r}."
            )
    try:
        if missing := backup["state"].keys() - state["state"].keys():
            raise KeyError(min(missing))
        _load(reward, state)
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        _load(reward, backup)
        raise InputError(
            f"The state does not fit this {reward.name} reward. Build it with the settings that it was "
            f"saved with. ({type(error).__name__}: {error})"
        ) from error


def _load(reward: Any, state: Mapping[str, Any]) -> None:
    for name, saved in state["state"].items():
        if name.startswith("__") or name in reward._unsaved or callable(getattr(type(reward), name, None)):
            raise KeyError(name)
        setattr(reward, name, restore(getattr(reward, name, None), saved, reward.device))
