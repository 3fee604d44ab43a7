"""Mixes of rewards: weighted sums and products, which nest."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch

from offtrail.core.errors import InputError, choose
from offtrail.nets.devices import to_array
from offtrail.rewards.base import BaseReward
from offtrail.rewards.batch import Batch
from offtrail.rewards.options import SCALING, declared


class Fabric(BaseReward):
    """A weighted sum of rewards; with mode="product", their product.

    A sum adds terms that are each normalised and weighted by their own settings. A product multiplies
    the raw terms, then normalises and weighs once, and `weights` multiply the result. It takes `beta`,
    `kappa`, `gamma` and `rwd_norm_type` from `options`, or else from the terms that set them.
    """

    def __new__(cls, *terms: BaseReward, mode: str = "sum", **_: Any) -> "Fabric":
        if cls is Fabric:
            cls = _Sum if choose("mode", mode, ("sum", "product")) == "sum" else _Product
        return super().__new__(cls)

    def __init__(
        self, *terms: BaseReward, weights: Sequence[float] | None = None, mode: str = "sum", **options: Any
    ) -> None:
        weights = [1.0] * len(terms) if weights is None else list(weights)
        if not terms or not all(isinstance(term, BaseReward) for term in terms):
            raise InputError("Fabric takes one or more rewards, as in Fabric(E3B(envs), RND(envs)).")
        if len(weights) != len(terms) or not all(isinstance(w, Real) and math.isfinite(w) for w in weights):
            raise InputError(
                f"weights must be {len(terms)} finite numbers, one for each term, but is {weights}."
            )
        leaves = [leaf for term in terms for leaf in _leaves(term)]
        if len(set(leaves)) < len(leaves):
            raise InputError(
                "A reward can be in a mix only once, as it would see each step twice. Build another."
            )
        first = terms[0].reader
        for term in terms:
            if (
                not term.reader.observations.matches(first.observations)
                or term.action_space != first.actions.space
            ):
                raise InputError(
                    f"The terms of a mix need the same spaces, not {terms[0].spaces} and {term.spaces}."
                )
        device = options.pop("device", terms[0].device)
        super().__init__(terms[0].spaces, device=device, **self._settings(leaves, options))
        self.name = "fabric"
        self.terms, self.weights = list(terms), [float(weight) for weight in weights]
        self.episodic = any(term.episodic for term in terms)
        self._unsaved.add("weights")
        self.to(device)

    def _settings(self, leaves: list[BaseReward], options: dict[str, Any]) -> dict[str, Any]:
        raise NotImplementedError

    def end_episodes(self, mask: Any = None) -> None:
        super().end_episodes(mask)
        for term in self.terms:
            term.end_episodes(self._episodes.open < 0 if len(term._episodes.open) else None)

    def _accept(self, samples: Any) -> Batch:
        samples = None if samples is None else self._read(samples)
        if samples is not None:
            for leaf in _leaves(self):
                leaf._episodes.check(samples.packed.valid.shape)
        return super()._accept(samples)

    def _train(self, batch: Batch) -> dict[str, float]:
        return {
            f"{label}_{name}": loss
            for label, leaf in self._labelled()
            for name, loss in leaf.update(batch).items()
        }

    def _log_losses(self, losses: dict[str, float]) -> dict[str, float]:
        self.metrics |= {f"loss/{name}": loss for name, loss in losses.items()}
        return losses

    def _log(self, bonus: torch.Tensor, batch: Batch) -> torch.Tensor:
        self.metrics.pop("bonus/fabric", None)
        for label, leaf in self._labelled():
            self.metrics[f"bonus/{label}"] = leaf.metrics.get(f"bonus/{leaf.name}", 0.0)
        self.metrics |= {"bonus/total": float(bonus.sum()) / max(len(batch), 1), "bonus/weight": self.weight}
        return bonus

    def _labelled(self) -> Iterator[tuple[str, BaseReward]]:
        """The methods in the mix. A second one of a kind is called, say, rnd_2."""
        seen: Counter[str] = Counter()
        for leaf in _leaves(self):
            seen[leaf.name] += 1
            yield leaf.name + (f"_{seen[leaf.name]}" if seen[leaf.name] > 1 else ""), leaf


class _Sum(Fabric):
    def _settings(self, leaves: list[BaseReward], options: dict[str, Any]) -> dict[str, Any]:
        if options:
            raise InputError(
                f"Each term of a sum has its own settings: give {', '.join(options)} to the terms."
            )
        return {}

    def _total(self, values: Sequence[Any]) -> Any:
        return sum(weight * value for weight, value in zip(self.weights, values, strict=True))

    def _pay(self, batch: Batch) -> torch.Tensor:
        self._weight.steps += len(batch)
        return self._log(self._total([term.compute(batch, sync=False) for term in self.terms]), batch)

    @property
    def earned(self) -> torch.Tensor:
        return self._total([term.earned for term in self.terms])

    def refresh(self, samples: Any) -> torch.Tensor:
        batch = self._read(samples)
        return self._total([term.refresh(batch) for term in self.terms])

    @property
    def weight(self) -> float:
        return self._total([term.weight for term in self.terms])


class _Product(Fabric):
    def _settings(self, leaves: list[BaseReward], options: dict[str, Any]) -> dict[str, Any]:
        return shared_scaling([vars(leaf) for leaf in leaves], options)

    def _pay(self, batch: Batch) -> torch.Tensor:
        return self._log(_factor(self) * super()._pay(batch), batch)

    def _raw(self, batch: Batch, replayed: bool = False) -> np.ndarray:
        return math.prod(_raw_of(_bare(term), batch, replayed) for term in self.terms)  # type: ignore[return-value]

    @property
    def weight(self) -> float:
        return _factor(self) * super().weight


def shared_scaling(terms: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a product: `options`, and what its terms agree on where they leave the default."""
    settings, defaults = dict(options), declared(BaseReward)
    for name in SCALING:
        default = defaults[name][1].default
        chosen = {term.get(name, default) for term in terms} - {default}
        if name not in options and len(chosen) > 1:
            raise InputError(
                f"A product is normalised and weighted once, but its terms have {name} = "
                f"{' and '.join(sorted(map(repr, chosen)))}. Give them the same value."
            )
        settings.setdefault(name, chosen.pop() if chosen else default)
    return settings


def _leaves(reward: BaseReward) -> list[BaseReward]:
    return (
        [leaf for term in reward.terms for leaf in _leaves(term)] if isinstance(reward, Fabric) else [reward]
    )


def _factor(reward: BaseReward) -> float:
    """The numbers that multiply a product. They apply last, as normalising would cancel them."""
    if isinstance(reward, _Product) or (isinstance(reward, _Sum) and len(reward.terms) == 1):
        return math.prod(reward.weights) * math.prod(map(_factor, reward.terms))
    return 1.0


def _bare(reward: BaseReward) -> BaseReward:
    return _bare(reward.terms[0]) if isinstance(reward, _Sum) and len(reward.terms) == 1 else reward


def _raw_of(term: BaseReward, batch: Batch, replayed: bool) -> np.ndarray:
    if type(term).compute is not BaseReward.compute:  # a handwritten reward gives nothing rawer
        return to_array(term.score(batch) if replayed else term.compute(batch, sync=False))[
            batch.packed.valid
        ]
    if isinstance(term, _Sum):
        return term._total([_factor(child) * _raw_of(_bare(child), batch, replayed) for child in term.terms])
    return term._raw(batch, replayed)
