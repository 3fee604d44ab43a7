"""The adapter for subclasses that write `compute`, `update` or `score` themselves."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from offtrail.core.arrays import map_leaves
from offtrail.core.errors import InputError
from offtrail.core.numeric import placed
from offtrail.rewards.batch import Batch
from offtrail.rewards.isolation import able_to_train, isolated
from offtrail.rewards.metrics import read, unread

ADAPTED = ("compute", "update", "score")


class Samples(dict[str, Any]):
    """The fields of `Transitions` as tensors of its own, by key or by attribute."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Adapter:
    """Stands in front of a reward's handwritten methods, as attributes of the instance.

    They get checked `Samples`, and their results get the form that every reward's have. The class is left
    as it was written, so `super()` reaches its bases directly.

    Attributes:
        batch: What `compute` is working on, for `scale`.
    """

    def __init__(self, reward: Any, names: Iterable[str]) -> None:
        self._reward = reward
        self.batch: Batch | None = None
        vars(reward).update({name: getattr(self, name) for name in names})
        takes = inspect.signature(type(reward).compute).parameters
        self._takes_sync = "sync" in takes or any(each.kind is each.VAR_KEYWORD for each in takes.values())

    def compute(self, samples: Any = None, sync: bool = True, check: bool = True) -> torch.Tensor:
        reward, stream = self._reward, self._reward._stream
        batch = self.batch = isolated(stream.accept)(samples, check)
        marked, updates = stream.marked, reward._updates
        reward._metrics.drop(f"bonus/{reward.name}")
        try:
            result = self.call("compute", self.samples(batch), **{"sync": sync} if self._takes_sync else {})
            if sync and not self._takes_sync and reward._updates == updates:  # left to its caller
                reward.update(batch)
        finally:
            self.batch = None
        if stream.marked == marked:
            isolated(stream.mark)(batch)
        reward._last = bonus = self._bonus(result, batch, "compute")
        if reward._metrics.get(f"bonus/{reward.name}") is None:
            reward._log_raw(bonus.double(), batch.count)
        reward._log(bonus.double(), batch.count)
        return bonus

    def update(self, samples: Any) -> Mapping[str, float]:
        reward = self._reward
        if not (isinstance(samples, Samples) and reward._stream.observed):
            samples = self.samples(isolated(reward._stream.read)(samples))
        losses = self.call("update", samples)
        if not isinstance(losses, Mapping):
            losses = {} if losses is None else {"total": losses}
        losses = {name: torch.as_tensor(loss).detach() for name, loss in unread(losses).items()}
        return reward._log_losses(losses if reward._stream.device else read(losses))

    def score(self, samples: Any) -> torch.Tensor:
        batch = isolated(self._reward._stream.read)(samples)
        return self._bonus(self.call("score", self.samples(batch)), batch, "score")

    def samples(self, batch: Batch) -> Samples:
        """Copies on the reward's device, with floats in PyTorch's default dtype."""
        floats = torch.get_default_dtype()

        def own(leaf: Any) -> torch.Tensor:
            tensor = placed(leaf, self._reward.device)
            dtype = floats if tensor.is_floating_point() else tensor.dtype
            return tensor.to(dtype, copy=True, memory_format=torch.contiguous_format)

        with torch.inference_mode(False):
            return Samples(map_leaves(own, vars(self._reward.reader.unpack(batch.packed))))

    def call(self, name: str, samples: Samples, **options: Any) -> Any:
        """The class's own method. It may train, so it has gradients whatever the caller's mode."""
        stream = self._reward._stream
        observed, stream.observed = stream.observed, True
        try:
            with able_to_train():
                return getattr(type(self._reward), name)(self._reward, samples, **options)
        finally:
            stream.observed = observed

    def _bonus(self, result: Any, batch: Batch, method: str) -> torch.Tensor:
        shape, device = tuple(batch.packed.valid.shape), self._reward.device
        if tuple(getattr(result, "shape", ())) != shape:
            given = getattr(result, "shape", type(result).__name__)
            raise InputError(
                f"{type(self._reward).__name__}.{method} must return the shape {shape}, but gave {given}."
            )
        return placed(result, device).detach().float().where(placed(batch.packed.valid, device), 0)
