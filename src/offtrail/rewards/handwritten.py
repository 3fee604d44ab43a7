"""Subclasses that override `compute` or `update` themselves get the same checks and one form of input."""

import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from offtrail.core.arrays import map_leaves
from offtrail.core.errors import InputError
from offtrail.nets.devices import to_tensor
from offtrail.rewards.batch import Batch

if TYPE_CHECKING:
    from offtrail.rewards.base import BaseReward


class Samples(dict[str, Any]):
    """The fields of `Transitions` as tensors of its own, by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


def as_samples(reward: "BaseReward", batch: Batch) -> Samples:
    packed, reader = batch.packed, reward.reader
    fields = packed._asdict() | {
        "observations": reader.observations.unpack(packed.observations),
        "actions": reader.actions.unpack(packed.actions),
        "rewards": packed.rewards.astype(np.float32),
        "next_observations": reader.observations.unpack(packed.next_observations),
    }
    return Samples(map_leaves(lambda leaf: to_tensor(np.array(leaf, order="C"), reward.device), fields))


def wrap_compute(method: Callable[..., Any]) -> Callable[..., torch.Tensor]:
    takes_sync = "sync" in (names := inspect.signature(method).parameters) or "kwargs" in names

    @functools.wraps(method)
    def compute(self: "BaseReward", samples: Any = None, sync: bool = True) -> torch.Tensor:
        options = {"sync": sync} if takes_sync else {}
        if self._computing is not None:  # reached through super()
            return method(self, samples, **options)
        batch = self._computing = self._accept(samples)
        try:
            if not self._has_formula:
                self._episodes.mark(batch)
            self.metrics.pop(f"bonus/{self.name}", None)
            updates = self._updates
            result = method(self, as_samples(self, batch), **options)
            if sync and not takes_sync and self._updates == updates:  # it leaves training to its caller
                self.update(batch)
        finally:
            self._computing = None
        shape = batch.packed.valid.shape
        if tuple(getattr(result, "shape", ())) != shape:
            given = getattr(result, "shape", type(result).__name__)
            raise InputError(
                f"{type(self).__name__}.compute must return the shape {shape}, but gave {given}."
            )
        bonus = torch.as_tensor(result).detach().to(self.device, torch.float32)
        self._last = bonus.where(torch.from_numpy(batch.packed.valid).to(self.device), 0)
        mean = float(self._last.sum()) / max(len(batch), 1)
        self.metrics.setdefault(f"bonus/{self.name}", mean)
        self.metrics |= {"bonus/total": mean, "bonus/weight": self.weight}
        return self._last

    return compute


def wrap_update(method: Callable[..., Any]) -> Callable[..., dict[str, float]]:
    @functools.wraps(method)
    def update(self: "BaseReward", samples: Any) -> dict[str, float]:
        samples = samples if isinstance(samples, Samples) else as_samples(self, self._read(samples))
        with torch.inference_mode(False), torch.enable_grad():
            losses = method(self, samples)
        if not isinstance(losses, dict):
            losses = {} if losses is None else {"total": losses}
        return self._log_losses({name: torch.as_tensor(loss).item() for name, loss in losses.items()})

    return update


def wrap_score(method: Callable[..., Any]) -> Callable[..., torch.Tensor]:
    @functools.wraps(method)
    def score(self: "BaseReward", samples: Any) -> torch.Tensor:
        samples = as_samples(self, self._read(samples))
        bonus = torch.as_tensor(method(self, samples)).detach().to(self.device, torch.float32)
        return bonus.where(samples.valid, 0)

    return score


WRAPPERS = {"compute": wrap_compute, "update": wrap_update, "score": wrap_score}
