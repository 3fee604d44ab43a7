"""`observe=`: the part of the observation that a reward reads, or a function of it."""

import copy
import re
import warnings
from collections.abc import Callable, Mapping
from numbers import Integral
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from offtrail.core.arrays import as_array, leaves_of, map_leaves
from offtrail.core.errors import InputError, unknown
from offtrail.core.imports import FROM_PYTHON, import_object
from offtrail.core.numeric import Array, is_tensor, namespace
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Part
from offtrail.core.spaces import Spaces
from offtrail.core.transitions import Step
from offtrail.rewards.faults import Fault
from offtrail.rewards.reading.tensors import TensorPacker, unpack_observations

_ENTRIES = re.compile(r"(?:(?P<path>.+)\.)?(?P<entries>-?\d+|(-?\d+)?:(-?\d+)?(:-?[1-9]\d*)?)")
_FUNCTION = re.compile(r"[\w.-]+:[^\W\d][\w.]*")


def check_observe(value: Any, name: str) -> Any:
    """The setting as None, a function, text, a whole number, or a list of those two. Nothing is imported."""
    if value is None or (isinstance(value, str) and value.lower() == "none"):
        return None
    if callable(value):
        return value
    many = isinstance(value, list | tuple | range) or np.ndim(value) == 1
    choices: list[Any] = []
    for choice in value if many else [value]:
        if isinstance(choice, slice):
            choice = f"{choice.start or 0}:{'' if choice.stop is None else choice.stop}:{choice.step or 1}"
        if isinstance(choice, bool) or not isinstance(choice, str | Integral):
            raise InputError(
                f"{name} must be keys, entries such as [0, 1] or '0:2', or a function, but is {value!r}."
            )
        choices.append(choice if isinstance(choice, str) else int(choice))
    if not choices:
        raise InputError(f"{name} is empty. Name at least one key or entry.")
    return choices if many else choices[0]


def make_observer(observe: Any, spaces: Spaces) -> "Selection | Function | None":
    """What applies the setting `observe` to packed steps of `spaces`."""
    if (observe := check_observe(observe, "observe")) is None:
        return None
    is_key = observe in [".".join(map(str, part.path)) for part in ObservationCodec.of(spaces).parts]
    if (
        isinstance(observe, str)
        and not is_key
        and (_FUNCTION.fullmatch(observe) or observe.startswith(FROM_PYTHON))
    ):
        observe = import_object(observe, "observe")
    return (Function if callable(observe) else Selection)(observe, spaces)


class Selection:
    """Keys of a Dict, places in a Tuple, or entries of a vector. It takes their bytes out of the rows.

    A choice is a key, an entry or a slice of entries, or a path to one with dots, such as "arm.joints.0:3".
    """

    takes_tensors = True

    def __init__(self, choices: Any, spaces: Spaces) -> None:
        codec = ObservationCodec.of(spaces)
        names = [".".join(map(str, part.path)) for part in codec.parts]
        if isinstance(choices, str) and choices not in names:
            choices = [choice.strip() for choice in choices.split(",")]
        chosen: dict[int, list[int] | None] = {}  # for each part, its entries, or None for all of it
        for choice in map(str, choices if isinstance(choices, list) else [choices]):
            match = _ENTRIES.fullmatch(choice)
            if whole := [i for i, name in enumerate(names) if f"{name}.".startswith(f"{choice}.")]:
                chosen |= dict.fromkeys(whole)
            elif match and (match["path"] or "") in names:
                i = names.index(match["path"] or "")
                if (earlier := chosen.get(i, [])) is not None:
                    chosen[i] = earlier + _entries(codec.parts[i], match["entries"])
            elif names == [""]:
                raise InputError(
                    f"observe names {choice!r}, but the observation has no keys. Give entries, as in [0, 1]."
                )
            else:
                raise unknown("key for observe:", choice, names)
        self._runs: list[slice] = []
        leaves, readings = [], []
        for i, entries in chosen.items():
            part, start = codec.parts[i], codec.slices[i].start
            size = np.dtype(part.dtype).itemsize
            for run in (
                [codec.slices[i]]
                if entries is None
                else [slice(start + size * j, start + size * (j + 1)) for j in entries]
            ):
                if self._runs and self._runs[-1].stop == run.start:
                    run = slice(self._runs.pop().start, run.stop)
                self._runs.append(run)
            leaves.append((names[i], part.space if entries is None else _narrowed(part.space, entries)))
            changes = {} if entries is None else {"shape": [len(entries)], "planar": False}
            readings.append(part.reading | changes | {"path": [names[i]] if len(chosen) > 1 else []})
        self.description = [[run.start, run.stop] for run in self._runs]
        space = gym.spaces.Dict(leaves) if len(leaves) > 1 else leaves[0][1]
        self.spaces = Spaces(space, spaces.action_space, spaces.symbolic, readings)

    def __call__(self, steps: Step) -> tuple[Step, list[Fault]]:
        before, after = (
            namespace(rows).concatenate([rows[..., run] for run in self._runs], -1)
            for rows in (steps.observations, steps.next_observations)
        )
        return steps._replace(observations=before, next_observations=after), []


def _entries(part: Part, text: str) -> list[int]:
    if part.kind not in ("vector", "categories"):
        raise InputError(f"observe cannot take entries of a {part.kind}. Give a function that crops it.")
    every = range(part.shape[0])
    numbers = [int(word) if word else None for word in text.split(":")]
    if len(numbers) > 1 and every[slice(*numbers)]:
        return list(every[slice(*numbers)])
    if len(numbers) > 1 or not -len(every) <= int(text) < len(every):
        raise InputError(
            f"observe names {text}, but the observation{part.label} has the entries 0 to {every[-1]}."
        )
    return [every[int(text)]]


def _narrowed(space: Any, entries: list[int]) -> gym.Space[Any]:
    if isinstance(space, gym.spaces.Box):
        return gym.spaces.Box(space.low.ravel()[entries], space.high.ravel()[entries], dtype=space.dtype.type)  # type: ignore[union-attr]
    if isinstance(space, gym.spaces.MultiBinary):
        return gym.spaces.MultiBinary(len(entries))
    sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec)
    return gym.spaces.MultiDiscrete(sizes[entries], start=np.ravel(space.start)[entries])


class Function:
    """A function from one observation to an array, or to a dict or tuple of arrays.

    It is tried on a few samples of the space. If a whole batch at once gives the same results, it gets
    batches. If tensors do, it runs on a device.
    """

    TRIALS = 7
    description = "a function"

    def __init__(self, function: Callable[[Any], Any], spaces: Spaces) -> None:
        self._function, self._source = function, ObservationCodec.of(spaces)
        space = copy.deepcopy(spaces.observation_space)  # seeding the env's own would change its draws
        space.seed(0)
        rows = np.stack([self._source.pack(space.sample(), ()) for _ in range(self.TRIALS)])
        try:
            with np.errstate(all="ignore"):
                results = self._each(rows)
        except Exception as error:
            raise InputError(
                f"observe failed on an observation from {space} ({type(error).__name__}: {error}). "
                "It gets one observation, as NumPy arrays without any text, and must return numbers."
            ) from error
        self.spaces = Spaces(_space_of(results), spaces.action_space, spaces.symbolic)
        self._codec = ObservationCodec.of(self.spaces)
        expected = leaves_of(results)

        def agrees(way: Callable[[Any], Any], rows: Array) -> bool:
            try:
                with warnings.catch_warnings(action="ignore"):
                    found = [as_array(leaf, "") for leaf in leaves_of(way(rows))]
                    if is_tensor(rows):
                        way(rows.to("meta"))  # fails if it reads a value
            except Exception:  # it was not written for this kind of input
                return False
            alike = [leaf.shape for leaf in found] == [leaf.shape for leaf in expected]
            return alike and all(
                np.allclose(a, b, 1e-4, 1e-6, True) for a, b in zip(found, expected, strict=True)
            )

        self._on_host = self._together if agrees(self._together, rows) else self._each
        ways = (way for way in (self._together, self._mapped) if agrees(way, torch.from_numpy(rows)))
        self._on_device = next(ways, None)
        self.takes_tensors = self._on_device is not None

    def __call__(self, steps: Step) -> tuple[Step, list[Fault]]:
        packed: dict[str, Array] = {}
        valid, faults = steps.valid, []
        for field in ("observations", "next_observations"):
            rows, name = getattr(steps, field), f"observe({field})"
            if is_tensor(rows) and self._on_device:
                packer = TensorPacker(tuple(valid.shape), rows.device)
                results = map_leaves(
                    lambda x: x.unflatten(0, valid.shape), self._on_device(rows.flatten(0, 1))
                )
                packed[field] = packer.observations(self._codec, results, name)
                for fault in packer.faults:
                    packed[field] = packed[field].masked_fill(fault.bad[..., None], 0)
                    faults.append(fault._replace(bad=fault.bad & valid))
            elif valid.any():  # filler rows may hold anything, so they repeat the first real one
                places = np.maximum(valid.cumsum() - 1, 0).reshape(valid.shape)
                results = map_leaves(
                    lambda x, places=places: np.asarray(x)[places], self._on_host(rows[valid])
                )
                packed[field] = self._codec.pack(results, valid.shape, name)
            else:
                packed[field] = np.zeros((*valid.shape, self._codec.width), np.uint8)
        return steps._replace(**packed), faults

    def _observations(self, rows: Array) -> Any:
        """Copies, as the function may write to them."""
        return unpack_observations(self._source, rows + 0)

    def _each(self, rows: np.ndarray) -> Any:
        batch = self._observations(rows)
        results = [self._function(map_leaves(lambda x, i=i: x[i], batch)) for i in range(len(rows))]
        if results[0] is None:
            raise InputError("it returned None")
        return map_leaves(
            lambda *leaves: np.stack([as_array(leaf, "its result") for leaf in leaves]), *results
        )

    def _together(self, rows: Array) -> Any:
        return self._function(self._observations(rows))

    def _mapped(self, rows: torch.Tensor) -> Any:
        return torch.vmap(self._function)(self._observations(rows))


def _space_of(results: Any) -> gym.Space[Any]:
    """The space of a function's results [n, ...], whose bounds are those of their type."""
    if isinstance(results, Mapping):
        return gym.spaces.Dict([(key, _space_of(child)) for key, child in results.items()])
    if isinstance(results, tuple):
        return gym.spaces.Tuple(map(_space_of, results))
    if results.dtype in (bool, np.uint8):
        return gym.spaces.Box(0, 1 if results.dtype == bool else 255, results.shape[1:], np.uint8)
    if results.dtype.kind == "f":
        return gym.spaces.Box(-np.inf, np.inf, results.shape[1:], np.float32)
    return gym.spaces.Box(-(2**53), 2**53, results.shape[1:], np.int64)
