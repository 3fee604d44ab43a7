"""The base of every reward: input checks, episodes, normalisation, the weight, saving and mixing."""

from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch

from offtrail.core.arrays import as_array, check_shape
from offtrail.core.errors import InputError, RunError
from offtrail.core.seeds import derive_seed
from offtrail.core.settings import setting
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step
from offtrail.nets.devices import choose_device, to_array, to_tensor
from offtrail.nets.init import seeded
from offtrail.rewards import options as declarations
from offtrail.rewards import saving
from offtrail.rewards.batch import Batch
from offtrail.rewards.handwritten import WRAPPERS
from offtrail.rewards.reading.episodes import Episodes
from offtrail.rewards.reading.record import Record
from offtrail.rewards.reading.samples import Reader
from offtrail.rewards.scaling.normaliser import Normaliser
from offtrail.rewards.weight import Weight

Values = torch.Tensor | np.ndarray


class BaseReward:
    """An intrinsic reward. A method writes `bonus`, and `build` if it has state.

    Args:
        envs: A Gymnasium env or vector env, an SB3 `VecEnv`, or `Spaces`. Only its spaces are read.
        device: "cpu", "cuda", "cuda:N" or "auto".
        seed: Decides all that is random. By default it is the one last given to `torch.manual_seed`.
        options: The settings that the class and its bases declare.

    Attributes:
        episodic: Whether the bonus depends on the episode so far, which makes `score` impossible.
        metrics: Floats from the last `compute` and `update`.
        spaces: The spaces of one env.
        rng: The method's own random generator.
    """

    beta: float | Literal["auto"] = setting("auto", "The bonus's weight; 'auto' follows the task's rewards")
    kappa: float = setting(0.0, "The weight decays as (1 - kappa)^steps", most=1)
    gamma: float | None = setting(None, "Divide by the deviation of sums with this discount", most=1)
    rwd_norm_type: Literal["none", "rms", "minmax", "zscore"] = setting(
        "zscore", "How to normalise the bonus"
    )
    obs_norm_type: Literal["none", "rms"] = setting("none", "How to normalise what the networks read")

    episodic: bool = False
    seeks_novelty: ClassVar[bool] = True  # whether `check_reward` expects new states to pay most
    positional: ClassVar[tuple[str, ...]] = ()  # the settings that may follow the shared ones by position

    def __init_subclass__(cls) -> None:
        own = vars(cls)
        for name in WRAPPERS.keys() & own.keys():
            setattr(cls, name, WRAPPERS[name](own[name]))
        if "compute" in own and cls.score is BaseReward.score:  # nothing can give its bonus again
            cls.episodic = True
        inherited = cls.__init__ is BaseReward.__init__
        cls.__signature__ = declarations.signature(cls, cls.positional) if inherited else None  # type: ignore[attr-defined]

    def __init__(self, envs: Any, *args: Any, seed: int | None = None, **options: Any) -> None:
        options = declarations.by_name(type(self), self.positional, args, options)
        self.device = choose_device(options.pop("device", "cpu"))
        vars(self).update(declarations.checked(type(self), options))
        if seed is not None and not (isinstance(seed, int | np.integer) and seed >= 0):
            raise InputError(f"seed must be a whole number of at least 0, but is {seed!r}.")
        seed = torch.initial_seed() if seed is None else int(seed)
        self.name = type(self).__name__.lower()
        self.spaces = Spaces.of(envs)
        self.observation_space, self.action_space = self.spaces.observation_space, self.spaces.action_space
        self.reader = Reader(self.spaces)
        self.metrics: dict[str, float] = {}
        self._last = torch.zeros(0, 0)
        self._computing: Batch | None = None
        self._updates = 0
        self._has_formula = type(self).bonus is not BaseReward.bonus
        self._unsaved = {*vars(self), "_unsaved", "episodic"}
        self.rng = np.random.default_rng(derive_seed(seed, "reward"))
        self._episodes = Episodes()
        self._record = Record(self.reader, self._episodes)
        self._normaliser = Normaliser(self.rwd_norm_type, self.gamma)
        self._weight = Weight(self.beta, self.kappa)
        with seeded(derive_seed(seed, "networks")), torch.inference_mode(False):
            self._build()
        self.to(self.device)

    # What a method writes

    def build(self) -> None:
        """Make networks and memories, as attributes. They are seeded, saved and moved for you."""

    def bonus(self, batch: Batch) -> Values:
        """The raw bonus [n] of new experience. This is where memories advance."""
        raise NotImplementedError(f"{type(self).__name__} must define bonus(batch), or compute and update.")

    def rescore(self, batch: Batch) -> Values:
        """The raw bonus [n] of replayed experience. Write it if `bonus` changes a lifelong memory."""
        return self.bonus(batch)

    # What a training loop calls

    def watch(
        self, observations: Any, actions: Any, rewards: Any, terminateds: Any, truncateds: Any,
        next_observations: Any, valid: Any = None,
    ) -> None:  # fmt: skip
        """Record one vector step [env, ...], so that `compute` needs no argument."""
        fields = observations, actions, rewards, terminateds, truncateds, next_observations, valid
        self._record.add(dict(zip(Step._fields, fields, strict=True)))

    def compute(self, samples: Any = None, sync: bool = True) -> torch.Tensor:
        """The weighted bonus [time, env] of new experience, given in order and once. Trains if `sync`."""
        batch = self._accept(samples)
        if self._computing is not None and not self._has_formula:  # a handwritten `compute` called super()
            return self._tensor(batch.spread(np.zeros(len(batch))))
        self._episodes.mark(batch)
        self._last = bonus = self._pay(batch)
        if sync:
            self.update(batch)
        return bonus

    def update(self, samples: Any) -> dict[str, float]:
        """Train on experience in any order, and return the mean losses."""
        batch = self._read(samples)
        return self._log_losses(self._train(batch) if len(batch) else {})

    def score(self, samples: Any) -> torch.Tensor:
        """The weighted bonus [time, env] of replayed experience, in any order. Nothing changes."""
        if self.episodic:
            raise InputError(
                f"{self.name} is episodic: its bonus depends on the episode so far, so replayed steps cannot "
                "be scored. Store `earned` after compute(), and add refresh(samples) on replay."
            )
        return self.refresh(samples)

    @property
    def earned(self) -> torch.Tensor:
        """The share [time, env] of the last `compute` that `refresh` cannot give again."""
        return self._last if self.episodic else torch.zeros_like(self._last)

    def refresh(self, samples: Any) -> torch.Tensor:
        """The lifelong share [time, env] of the bonus of replayed experience. Nothing changes."""
        batch = self._read(samples)
        if self.episodic or not len(batch):
            return self._tensor(np.zeros(batch.packed.valid.shape))
        if type(self).score is not BaseReward.score and not self._has_formula:
            return self.score(batch)
        return self._tensor(batch.spread(self.weight * self._normaliser(self._raw(batch, replayed=True))))

    def end_episodes(self, mask: Any = None) -> None:
        """Say that the episodes of the envs in `mask` [env], or of all, were cut outside the data."""
        num_envs = len(self._record.steps[0].valid) if self._record.steps else len(self._episodes.open)
        if num_envs:
            mask = np.ones(num_envs, bool) if mask is None else as_array(mask, "mask").astype(bool)
            check_shape(mask, (num_envs,), "mask")
            mask = self._record.cut(mask)
            self._episodes.end(mask)
            self._weight.end_episodes(mask)

    def scale(self, raw: Values) -> torch.Tensor:
        """Normalise and weigh a raw bonus [time, env]. A handwritten `compute` calls it once."""
        if self._computing is None:
            raise InputError("scale() is for use inside your own compute().")
        return self._scale(to_array(raw).astype(np.float64)[self._computing.packed.valid], self._computing)

    @property
    def weight(self) -> float:
        """The weight that the next step would get."""
        return self._schedule.value

    @property
    def global_step(self) -> int:
        """The env steps seen so far, summed over envs."""
        return self._weight.steps

    # As in PyTorch

    def state_dict(self) -> dict[str, Any]:
        """A snapshot on the CPU, which `torch.load(weights_only=True)` opens."""
        return saving.save(self)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a snapshot of a reward with the same settings. If it does not fit, nothing changes."""
        saving.load(self, state)

    def to(self, device: str | torch.device) -> Self:
        """Move to `device`."""
        self.device = choose_device(device)
        with torch.inference_mode(False):
            vars(self).update({name: saving.moved(value, self.device) for name, value in vars(self).items()})
        return self

    # Mixes

    def __add__(self, other: "BaseReward") -> "BaseReward":
        from offtrail.rewards.fabric import Fabric

        return Fabric(self, other) if isinstance(other, BaseReward) else NotImplemented

    def __radd__(self, other: int) -> "BaseReward":
        return self if other == 0 else NotImplemented  # for sum()

    def __mul__(self, other: "BaseReward | float") -> "BaseReward":
        from offtrail.rewards.fabric import Fabric

        if isinstance(other, Real):
            return Fabric(self, weights=[float(other)])
        return Fabric(self, other, mode="product") if isinstance(other, BaseReward) else NotImplemented

    __rmul__ = __mul__

    # The steps of the calls above

    def _build(self) -> None:
        self.build()

    def _train(self, batch: Batch) -> dict[str, float]:
        return {}

    def _read(self, samples: Any) -> Batch:
        return samples if isinstance(samples, Batch) else Batch.of(self.reader.pack(samples))

    def _accept(self, samples: Any) -> Batch:
        """New experience, from `samples` or else from the record, with the last check made."""
        batch = Batch.of(self._record.stacked()) if samples is None else self._read(samples)
        self._episodes.check(batch.packed.valid.shape)
        self._record.clear()
        return batch

    def _pay(self, batch: Batch) -> torch.Tensor:
        return self._scale(self._raw(batch) if len(batch) else np.zeros(0), batch)

    def _raw(self, batch: Batch, replayed: bool = False) -> np.ndarray:
        with torch.no_grad():
            raw = to_array(self.rescore(batch) if replayed else self.bonus(batch)).astype(np.float64)
        if raw.shape != (len(batch),):
            raise InputError(
                f"{type(self).__name__}.bonus must return the shape {(len(batch),)}, but gave {raw.shape}."
            )
        if not replayed:
            self.metrics[f"bonus/{self.name}"] = float(raw.sum()) / len(raw)
        return raw

    def _scale(self, raw: np.ndarray, batch: Batch) -> torch.Tensor:
        if not np.isfinite(raw).all():
            raise RunError(f"The {self.name} bonus is not finite. Try obs_norm_type='rms' or a lower lr.")
        packed, normaliser, count = batch.packed, self._normaliser, max(len(raw), 1)
        normaliser.update(raw, batch)
        bonus = self._schedule.advance(
            batch.spread(normaliser(raw)), normaliser.worn, packed.rewards, packed.terminateds,
            packed.truncateds, packed.valid,
        )  # fmt: skip
        self.metrics[f"bonus/{self.name}"] = float(raw.sum()) / count
        self.metrics |= {"bonus/total": float(bonus.sum()) / count, "bonus/weight": self.weight}
        return self._tensor(bonus)

    @property
    def _schedule(self) -> Weight:
        self._weight.beta, self._weight.kappa = self.beta, self.kappa  # users may assign to them
        return self._weight

    def _tensor(self, values: np.ndarray) -> torch.Tensor:
        return to_tensor(values.astype(np.float32), self.device)

    def _log_losses(self, losses: dict[str, float]) -> dict[str, float]:
        self._updates += 1
        self.metrics |= {f"loss/{self.name}_{name}": loss for name, loss in losses.items()}
        return losses
