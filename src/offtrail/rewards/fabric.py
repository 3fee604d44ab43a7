"""Mixes of rewards: weighted sums and products, which nest."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, TypeGuard

import torch

from offtrail.core.errors import InputError, choose
from offtrail.core.numeric import Array, Scalar, cast
from offtrail.core.state import state_keys
from offtrail.rewards.arguments import SCALING, defaults
from offtrail.rewards.base import BaseReward
from offtrail.rewards.batch import Batch
from offtrail.rewards.isolation import isolated
from offtrail.rewards.metrics import unread
from offtrail.rewards.saving import moved


class Fabric(BaseReward):
    """A weighted sum of rewards; with mode="product", their product.

    A sum adds terms that are each normalised and weighted by their own settings. A product multiplies
    the raw terms, then normalises and weighs once, and `weights` multiply the result. It takes `beta`,
    `kappa`, `gamma` and `rwd_norm_type` from `options`, or else from the terms that set them.
    """

    unsaved = ("mode", "weights")
    _stored = BaseReward._stored | state_keys("terms")

    def __init__(
        self, *terms: BaseReward, weights: Sequence[float] | None = None, mode: str = "sum", **options: Any
    ) -> None:
        weights = [1.0] * len(terms) if weights is None else list(weights)
        _check_terms(terms, weights)
        self.terms, self.weights = list(terms), [float(weight) for weight in weights]
        self.mode = choose("mode", mode, ("sum", "product"))
        device = options.pop("device", terms[0].device)
        if own := [name for name in options if self.mode == "sum" or name == "observe"]:
            raise InputError(f"Each term of a mix has its own settings: give {', '.join(own)} to the terms.")
        if self.mode == "product":
            options = shared_scaling([vars(leaf) for _, leaf in self._labelled()], options)
        super().__init__(terms[0].spaces, device=device, **options)
        self.name, self._has_formula = "fabric", True
        self.episodic = self.episodic or any(term.episodic for term in terms)

    @isolated
    def end_episodes(self, mask: Any = None) -> None:
        super().end_episodes(mask)
        episodes = self._stream.episodes
        for term in self.terms:
            some = episodes.longest and len(term._stream.episodes.open)
            term.end_episodes(episodes.open < 0 if some else None)

    @property
    def earned(self) -> torch.Tensor:
        return self._total([term.earned for term in self.terms]) if self._by_terms else super().earned

    @isolated
    def refresh(self, samples: Any) -> torch.Tensor:
        if not self._by_terms:
            return super().refresh(samples)
        batch = self._stream.read(samples)
        return self._total([term.refresh(batch) for term in self.terms])

    @property
    def global_step(self) -> int:
        return max(super().global_step, *(term.global_step for term in self.terms))

    @property
    def _by_terms(self) -> bool:
        """Whether the bonus is the sum of the terms' own. A handwritten `compute` may have changed it."""
        return self.mode == "sum" and not self._overrides("compute")

    @property
    def _present_weight(self) -> Scalar:
        if self.mode == "sum":
            return self._total([term._present_weight for term in self.terms])
        return self._factor() * super()._present_weight

    def _parts(self) -> list[BaseReward]:
        return [self, *(part for term in self.terms for part in term._parts())]

    def _move(self) -> None:
        """The terms stay on the path that the mix is on."""
        for term in self.terms:
            term.device = self.device
            term._move()
        self._stream.inner = [term._stream for term in self.terms]
        others = {name: value for name, value in vars(self).items() if name != "terms"}
        vars(self).update({name: moved(value, self.device) for name, value in others.items()})

    def _pay(self, batch: Batch) -> torch.Tensor:
        if self.mode == "sum":
            bonus = self._total([term.compute(batch, sync=False) for term in self.terms])
        else:
            bonus = self._factor() * super()._pay(batch)
        self._log(bonus.double(), batch.count)
        return bonus

    def _raw(self, batch: Batch, replayed: bool = False) -> Array:
        raws = [_raw_of(_bare(term), batch, replayed) for term in self.terms]
        if self.mode == "product":
            return math.prod(raws)
        return self._total([_factor_of(term) * raw for term, raw in zip(self.terms, raws, strict=True)])

    def _train(self, batch: Batch) -> dict[str, Scalar]:
        losses = {label: unread(leaf.update(batch)) for label, leaf in self._labelled()}
        return {f"{label}_{name}": loss for label in losses for name, loss in losses[label].items()}

    def _log_raw(self, raw: Array, count: Scalar) -> None:
        """A mix shows the raw bonus of each term instead."""

    def _log(self, bonus: Array, count: Scalar) -> None:
        for label, leaf in self._labelled():
            raw = leaf._metrics.get(f"bonus/{leaf.name}")
            self._metrics.pending[f"bonus/{label}"] = 0.0 if raw is None else raw
        super()._log(bonus, count)

    def _log_losses(self, losses: dict[str, Scalar], prefix: str | None = None) -> Mapping[str, float]:
        return super()._log_losses(losses, "")

    def _total(self, values: Sequence[Any]) -> Any:
        return sum(weight * value for weight, value in zip(self.weights, values, strict=True))

    def _factor(self) -> float:
        """The numbers that multiply a product. They apply last, as normalising would cancel them."""
        return math.prod(self.weights) * math.prod(map(_factor_of, self.terms))

    def _labelled(self) -> Iterator[tuple[str, BaseReward]]:
        """The methods in the mix. A second one of a kind is called, say, rnd_2."""
        seen: Counter[str] = Counter()
        for leaf in (part for term in self.terms for part in term._parts() if not isinstance(part, Fabric)):
            seen[leaf.name] += 1
            yield leaf.name + (f"_{seen[leaf.name]}" if seen[leaf.name] > 1 else ""), leaf


BaseReward._mix = Fabric


def shared_scaling(terms: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a product: `options`, and what its terms agree on where they leave the default."""
    settings = dict(options)
    for name in SCALING:
        default = defaults(BaseReward)[name]
        chosen = {term.get(name, default) for term in terms} - {default}
        if name not in options and len(chosen) > 1:
            raise InputError(
                f"A product is normalised and weighted once, but its terms have {name} = "
                f"{' and '.join(sorted(map(repr, chosen)))}. Give them the same value."
            )
        settings.setdefault(name, chosen.pop() if chosen else default)
    return settings


def _check_terms(terms: Sequence[BaseReward], weights: Sequence[float]) -> None:
    if not terms or not all(isinstance(term, BaseReward) for term in terms):
        raise InputError("Fabric takes one or more rewards, as in Fabric(E3B(envs), RND(envs)).")
    if len(weights) != len(terms) or not all(isinstance(w, Real) and math.isfinite(w) for w in weights):
        raise InputError(f"weights must be {len(terms)} finite numbers, one for each term, but is {weights}.")
    parts = [part for term in terms for part in term._parts()]
    if len(set(parts)) < len(parts):
        raise InputError(
            "A reward can be in a mix only once, as it would see each step twice. Build another."
        )
    first = terms[0]._stream.source
    for term in terms:
        if (
            not term._stream.source.observations.matches(first.observations)
            or term.action_space != first.actions.space
        ):
            raise InputError(
                f"The terms of a mix need the same spaces, not {terms[0].spaces} and {term.spaces}."
            )


def _is_mix(reward: BaseReward) -> TypeGuard[Fabric]:
    """Whether a product can look inside it."""
    return isinstance(reward, Fabric) and not reward._overrides("compute")


def _factor_of(reward: BaseReward) -> float:
    return (
        reward._factor() if _is_mix(reward) and (reward.mode == "product" or len(reward.terms) == 1) else 1.0
    )


def _bare(reward: BaseReward) -> BaseReward:
    """Without the number that multiplies it."""
    return _bare(reward.terms[0]) if _is_mix(reward) and len(reward.terms) == 1 else reward


def _raw_of(term: BaseReward, batch: Batch, replayed: bool) -> Array:
    if term._overrides("compute"):  # a handwritten reward gives nothing rawer
        bonus = term.score(batch) if replayed else term.compute(batch, sync=False)
        return cast(batch.gather(batch.array(bonus)), "float64")
    raw = term._raw(term._stream.read(batch), replayed)
    if not replayed:
        term._log_raw(raw if batch.valid is None else raw.where(batch.valid, 0), batch.count)
    return raw
