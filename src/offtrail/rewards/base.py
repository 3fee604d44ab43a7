"""The base of every reward. New experience takes one path: read, check, number, score, scale, train."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch

from offtrail.core.arrays import as_array
from offtrail.core.errors import InputError, RunError
from offtrail.core.numeric import Array, Scalar, cast, is_tensor
from offtrail.core.seeds import derive_seed
from offtrail.core.settings import build, class_settings, setting
from offtrail.core.spaces import Spaces
from offtrail.core.state import state_keys
from offtrail.core.transitions import Step
from offtrail.nets.devices import choose_device, to_tensor
from offtrail.rewards import arguments, saving
from offtrail.rewards.batch import Batch
from offtrail.rewards.faults import Fault
from offtrail.rewards.handwritten import ADAPTED, Adapter
from offtrail.rewards.isolation import choose_seed, isolated, own_randomness
from offtrail.rewards.metrics import LazyFloats, Metrics, mean
from offtrail.rewards.reading.observe import check_observe
from offtrail.rewards.reading.stream import Stream
from offtrail.rewards.scaling.normaliser import Normaliser
from offtrail.rewards.scaling.weight import Weight

ADVICE = "Try obs_norm_type='rms' or a lower lr."


class BaseReward:
    """An intrinsic reward. A method writes `bonus`, and `build` if it has state.

    Args:
        envs: A Gymnasium env or vector env, an SB3 `VecEnv`, or `Spaces`. Only its spaces are read.
        seed: Decides all that is random. By default it is the one last given to `torch.manual_seed`, or 0.
        options: `device` ("cpu", "cuda", "cuda:N", "auto" or "meta"), and the settings that the class and
            its bases declare.

    Attributes:
        episodic: Whether the bonus depends on the episode so far, which makes `score` impossible.
        takes_tensors: Set it in a subclass whose hooks also work on batches of tensors.
        unsaved: The attributes of a subclass that are no part of its state.
        spaces: The spaces of one env.
        observation_space: The space of what the reward reads, after `observe`.
        rng: The method's own random generator.
    """

    beta: float | Literal["auto"] = setting("auto", "The bonus's weight; 'auto' follows the task's rewards")
    kappa: float = setting(0.0, "The weight decays as (1 - kappa)^steps", below=1)
    gamma: float | None = setting(None, "Divide by the deviation of sums with this discount", below=1)
    rwd_norm_type: Literal["none", "rms", "minmax", "zscore"] = setting(
        "zscore", "How to normalise the bonus"
    )
    obs_norm_type: Literal["none", "rms"] = setting("none", "How to normalise what the networks read")
    observe: Any = setting(None, "The keys or entries that it reads, or a function", check=check_observe)

    episodic: bool = False
    seeks_novelty: ClassVar[bool] = True  # whether `check_reward` expects new states to pay most
    takes_tensors: ClassVar[bool] = True
    unsaved: ClassVar[tuple[str, ...]] = ()
    positional: ClassVar[tuple[str, ...]] = ()  # the settings that may follow the shared ones by position

    __signature__ = arguments.Signature()
    _stored = state_keys("rng", stream="_stream", normaliser="_normaliser", weight="_weight")
    _mix: ClassVar[Callable[..., "BaseReward"]]  # `Fabric`, which is a subclass and so sets this itself

    @isolated
    def __init__(self, envs: Any, *args: Any, seed: int | None = None, **options: Any) -> None:
        cls, own = type(self), set(vars(self))
        options = arguments.by_name(cls, args, options)
        self.device = choose_device(options.pop("device", "cpu"))
        vars(self).update(settings := vars(build(class_settings(cls), options)))
        self.name = cls.__name__.lower()
        self._seed = choose_seed(seed)
        self._metrics = Metrics()
        self._last = torch.zeros(0, 0)
        self._updates = 0
        self._adapter = Adapter(self, names) if (names := list(filter(self._overrides, ADAPTED))) else None
        self._has_formula = cls.bonus is not BaseReward.bonus
        if self._overrides("compute") and not self._overrides("score"):  # nothing can give its bonus again
            self.episodic = True
        self._stream = Stream(Spaces.of(envs), self.observe)
        self._show_spaces()
        self._not_state = {*(vars(self).keys() - own), *settings, "_not_state", "episodic"}
        self._create()
        self.to(self.device)

    # What a method writes

    def build(self) -> None:
        """Make networks and memories, as attributes. They are seeded, saved and moved for you."""

    def bonus(self, batch: Batch) -> Array:
        """The raw bonus [n] of new experience. This is where memories advance."""
        raise NotImplementedError(f"{type(self).__name__} must define bonus(batch), or compute and update.")

    def rescore(self, batch: Batch) -> Array:
        """The raw bonus [n] of replayed experience. Write it if `bonus` changes a lifelong memory."""
        return self.bonus(batch)

    # What a training loop calls

    @isolated
    def watch(
        self, observations: Any, actions: Any, rewards: Any, terminateds: Any, truncateds: Any,
        next_observations: Any, valid: Any = None,
    ) -> None:  # fmt: skip
        """Record one vector step [env, ...], so that `compute` needs no argument."""
        fields = observations, actions, rewards, terminateds, truncateds, next_observations, valid
        self._stream.watch(dict(zip(Step._fields, fields, strict=True)))

    @isolated
    def compute(self, samples: Any = None, sync: bool = True, check: bool = True) -> torch.Tensor:
        """The weighted bonus [time, env] of new experience, given in order and once. Trains if `sync`.

        It waits for a GPU once, to report bad values. With `check=False` it does not: steps with bad
        values earn 0 and touch nothing. The next call that waits reports them, and moves beta="auto".
        """
        batch = self._stream.accept(samples, check)
        if not self._has_formula and self._overrides("compute"):  # a handwritten `compute` called super()
            return self._tensor(np.zeros(batch.packed.valid.shape))
        self._stream.mark(batch)
        self._last = bonus = self._pay(batch)
        if sync:
            self.update(batch)
        return bonus

    @isolated
    def update(self, samples: Any) -> Mapping[str, float]:
        """Train on experience in any order, and return the mean losses."""
        batch = self._stream.read(samples)
        return self._log_losses(self._train(batch) if batch.most else {})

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

    @isolated
    def refresh(self, samples: Any) -> torch.Tensor:
        """The lifelong share [time, env] of the bonus of replayed experience. Nothing changes."""
        batch = self._stream.read(samples)
        if self.episodic or not batch.most:
            return self._tensor(np.zeros(batch.packed.valid.shape))
        if self._overrides("score") and not self._has_formula:
            return self.score(batch)
        normalised = self._normaliser(self._raw(batch, replayed=True), batch.valid)
        return self._tensor(batch.spread(self._present_weight * normalised))

    @isolated
    def end_episodes(self, mask: Any = None) -> None:
        """Say that the episodes of the envs in `mask` [env], or of all, were cut outside the data."""
        self._stream.end_episodes(mask)

    def set_solved(self, solved: bool) -> None:
        """Say whether most episodes succeed. While they do, beta="auto" stays at its floor."""
        for part in self._parts():
            part._weight.automatic.solved = bool(solved)

    @isolated
    def scale(self, raw: Array) -> torch.Tensor:
        """Normalise and weigh a raw bonus [time, env]. A handwritten `compute` calls it once."""
        if self._adapter is None or (batch := self._adapter.batch) is None:
            raise InputError("scale() is for use inside your own compute().")
        return self._scale(
            batch.gather(self._checked(raw, batch, batch.packed.valid.shape, "scale takes")), batch
        )

    @property
    def weight(self) -> float:
        """The weight that the next step would get."""
        return float(self._present_weight)

    @property
    def global_step(self) -> int:
        """The env steps seen so far, summed over envs."""
        return int(self._weight.steps)

    @property
    def metrics(self) -> dict[str, float]:
        """Floats from the last `compute` and `update`. They stay on a GPU until this is read."""
        return self._metrics.read()

    @metrics.setter
    def metrics(self, metrics: dict[str, float]) -> None:
        self._metrics.floats, self._metrics.pending = metrics, {}

    # As in PyTorch

    @isolated
    def state_dict(self) -> dict[str, Any]:
        """A snapshot on the CPU, which `torch.load(weights_only=True)` opens."""
        self._stream.wait()
        return saving.save(self)

    @isolated
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore a snapshot of a reward with the same settings. If it does not fit, nothing changes."""
        self._stream.wait()
        saving.load(self, state)

    @isolated
    def to(self, device: str | torch.device, tensor_path: bool | None = None) -> Self:
        """Move to `device`. With `tensor_path=True`, a CPU runs the code that a GPU would."""
        self.device = choose_device(device)
        self._stream.wait()
        self._move()
        wanted = self.device.type != "cpu" if tensor_path is None else tensor_path
        able = all(part._runs_on_tensors() for part in self._parts())
        for part in self._parts():
            part._stream.device = self.device if wanted and able else None
        return self

    # Mixes

    def __add__(self, other: "BaseReward") -> "BaseReward":
        return BaseReward._mix(self, other) if isinstance(other, BaseReward) else NotImplemented

    def __radd__(self, other: int) -> "BaseReward":
        return self if other == 0 else NotImplemented  # for sum()

    def __mul__(self, other: "BaseReward | float") -> "BaseReward":
        if isinstance(other, Real):
            return BaseReward._mix(self, weights=[float(other)])
        return (
            BaseReward._mix(self, other, mode="product") if isinstance(other, BaseReward) else NotImplemented
        )

    __rmul__ = __mul__

    def _parts(self) -> list["BaseReward"]:
        """This reward and all that are mixed in it."""
        return [self]

    # Building

    def _show_spaces(self) -> None:
        self.spaces, self.reader = self._stream.spaces, self._stream.reader
        self.observation_space, self.action_space = self.reader.observations.space, self.spaces.action_space
        self.obs_shape = _shape_of(self.observation_space)

    def _create(self) -> None:
        self.rng = np.random.default_rng(derive_seed(self._seed, "reward"))
        self._normaliser = Normaliser(self.rwd_norm_type, self.gamma)
        self._weight = Weight(self.beta, self.kappa)
        with own_randomness(derive_seed(self._seed, "networks"), self.device):
            self._build()

    def _build(self) -> None:
        self.build()

    def _read_as(self, readings: list[dict[str, Any]]) -> None:
        """Start afresh, reading observations as a stored state did."""
        self._stream = self._stream.on(replace(self.spaces, readings=readings))
        self._show_spaces()
        self._create()

    def _move(self) -> None:
        vars(self).update({name: saving.moved(value, self.device) for name, value in vars(self).items()})

    def _overrides(self, name: str) -> bool:
        return getattr(type(self), name) is not getattr(BaseReward, name)

    def _runs_on_tensors(self) -> bool:
        """False if a user's class replaces a method that is given batches, and does not take tensors."""
        classes = type(self).__mro__
        ours = [cls for cls in classes if cls.__module__.startswith("offtrail.")]
        hooks = {name for cls in ours for name, value in vars(cls).items() if inspect.isfunction(value)}
        hooks -= {*ADAPTED, "__init__", "watch", "end_episodes", "state_dict", "load_state_dict", "to"}
        hooks = hooks if self._has_formula else set()
        able = (
            vars(cls).get("takes_tensors", cls in ours or not hooks & vars(cls).keys()) for cls in classes
        )
        return all(able) and self._stream.takes_tensors

    # The steps of `compute` and `update`

    def _pay(self, batch: Batch) -> torch.Tensor:
        return self._scale(self._raw(batch) if batch.most else batch.rewards * 0, batch)

    def _raw(self, batch: Batch, replayed: bool = False) -> Array:
        with torch.no_grad():
            raw = self.rescore(batch) if replayed else self.bonus(batch)
        return self._checked(raw, batch, (len(batch),), "bonus must return")

    def _checked(self, raw: Array, batch: Batch, shape: tuple[int, ...], rule: str) -> Array:
        if not is_tensor(raw):
            raw = as_array(raw, "the bonus")
        elif raw.requires_grad or raw.dtype == torch.bfloat16:
            raw = raw.detach().double()
        raw = cast(batch.array(raw), "float64")
        if raw.shape != shape:
            raise InputError(
                f"{type(self).__name__}.{rule} the shape {tuple(shape)}, not {tuple(raw.shape)}."
            )
        return raw

    def _scale(self, raw: Array, batch: Batch) -> torch.Tensor:
        raw, packed = self._finite(raw, "bonus", batch.valid), batch.packed
        self._normaliser.update(raw, batch)
        if self.beta == "auto" and batch.most:
            automatic, later = self._weight.automatic, self._stream.deferred.call
            later(automatic.update, *batch.outcomes)
            if automatic.needs_cells:
                later(automatic.visit, self._cell_keys(batch), packed.valid)
        bonus, zero = batch.spread(self._normaliser(raw, batch.valid)), self._normaliser.zero_bonus
        bonus = self._schedule.advance(bonus, zero, packed.terminateds, packed.valid)
        self._log_raw(raw, count := batch.count)
        self._log(bonus, count)
        return self._tensor(bonus)

    def _cell_keys(self, batch: Batch) -> Array:
        """Keys [time, env] of the states reached, for the weight."""
        return batch.spread(batch.next_observations.keys)

    def _train(self, batch: Batch) -> dict[str, Scalar]:
        return {}

    def _finite(self, values: Array, what: str, valid: Array | None = None) -> Array:
        """Raise if a value is not finite. On a device it becomes 0, and the next check raises."""
        message = f"The {self.name} {what} is not finite. {ADVICE}"
        if not is_tensor(values):
            if np.count_nonzero(np.isfinite(values)) < values.size:
                raise RunError(message)
            return values
        values = values if valid is None else values.where(valid, 0)
        self._stream.deferred.add(Fault("", message, ~values.isfinite().all()))
        return values.nan_to_num(0, 0, 0)

    @property
    def _schedule(self) -> Weight:
        self._weight.beta, self._weight.kappa = self.beta, self.kappa  # users may assign to them
        return self._weight

    @property
    def _present_weight(self) -> Scalar:
        return self._schedule.value

    def _tensor(self, values: Array) -> torch.Tensor:
        return to_tensor(cast(values, "float32"), self.device)

    def _log_raw(self, raw: Array, count: Scalar) -> None:
        self._metrics.pending[f"bonus/{self.name}"] = partial(mean, raw, count)

    def _log(self, bonus: Array, count: Scalar) -> None:
        """`bonus` must not be what the caller gets, who may write to that."""
        self._metrics.pending["bonus/total"] = partial(mean, bonus, count)
        self._metrics.pending["bonus/weight"] = partial(getattr, self, "_present_weight")

    def _log_losses(self, losses: dict[str, Scalar], prefix: str | None = None) -> Mapping[str, float]:
        self._updates += 1
        prefix = f"{self.name}_" if prefix is None else prefix
        self._metrics.pending.update({f"loss/{prefix}{name}": loss for name, loss in losses.items()})
        return LazyFloats(losses) if self._stream.device else losses


def _shape_of(space: Any) -> Any:
    """RLeXplore's `obs_shape`."""
    if isinstance(space, Mapping):
        return {key: _shape_of(child) for key, child in space.items()}
    return space.shape or (1,)
