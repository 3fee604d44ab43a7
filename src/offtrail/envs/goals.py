"""Tasks with goals: where an observation holds them, and what a step would have paid for another."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, NamedTuple, NoReturn

import gymnasium as gym
import numpy as np
from gymnasium.vector import VectorEnv

from offtrail.core.arrays import own_info
from offtrail.core.errors import RunError
from offtrail.core.observations import ObservationCodec
from offtrail.core.parts import Path

NO_GOALS = (
    "--her needs an env with goals: a Dict observation whose achieved_goal and desired_goal are arrays of "
    "one shape, and a method compute_reward(achieved_goal, desired_goal, info)."
)
TRIAL_SIZE = 67  # of the batch on which compute_reward is tried; unlikely to be the length of a goal


class Place(NamedTuple):
    """A leaf of the observation, or some entries of one that is a vector."""

    path: Path
    entries: slice | None = None

    @property
    def name(self) -> str:
        """As a reward's `observe` takes it."""
        entries = [f"{self.entries.start}:{self.entries.stop}"] if self.entries else []
        return ".".join(map(str, [*self.path, *entries]))


class GoalPlaces(NamedTuple):
    achieved: Place = Place(("achieved_goal",))
    desired: Place = Place(("desired_goal",))


def has_goal_keys(space: gym.Space[Any]) -> bool:
    """Whether a space has the two goals of Gymnasium-Robotics' convention, as arrays of one shape."""
    if not isinstance(space, gym.spaces.Dict):
        return False
    achieved, desired = (getattr(space.spaces.get(place.path[0]), "shape", None) for place in GoalPlaces())  # type: ignore[arg-type]
    return achieved is not None and achieved == desired


@contextmanager
def compute_reward_of(envs: VectorEnv) -> Iterator[Callable[..., Any] | None]:
    """The `compute_reward` of a vector env or of its envs, or None.

    Where the envs are in other processes, one more is kept open in this one.
    """
    inner: Any = envs.unwrapped
    with ExitStack() as stack:
        if hasattr(inner, "compute_reward"):
            env = inner
        elif hasattr(inner, "envs") or not hasattr(inner, "env_fns"):
            env = next(iter(getattr(inner, "envs", ())), None)
        else:
            env = stack.enter_context(closing(inner.env_fns[0]()))
        if isinstance(env, gym.Wrapper) and env.has_wrapper_attr("compute_reward"):
            yield env.get_wrapper_attr("compute_reward")
        else:
            yield getattr(env, "compute_reward", None)


class Goals:
    """Reads and writes the goals in packed observations."""

    def __init__(self, codec: ObservationCodec, places: GoalPlaces) -> None:
        self._codec, self._places = codec, places
        paths = [part.path for part in codec.parts]
        self._achieved, self._desired = (paths.index(place.path) for place in places)

    def achieved(self, rows: np.ndarray) -> np.ndarray:
        return self._read(rows, self._achieved, self._places.achieved.entries)

    def desired(self, rows: np.ndarray) -> np.ndarray:
        return self._read(rows, self._desired, self._places.desired.entries)

    def write(self, rows: np.ndarray, chosen: np.ndarray, goals: np.ndarray) -> None:
        """Give the rows in the mask `chosen` the desired `goals`, of which there is one for every row."""
        leaf = self._codec.leaf(rows, self._desired).copy()
        entries = self._places.desired.entries
        (leaf if entries is None else leaf[:, entries])[chosen] = goals[chosen]
        standard = self._codec.parts[self._desired].standardise(leaf, (len(rows),), "an achieved goal")
        rows[:, self._codec.slices[self._desired]] = standard.reshape(len(rows), -1).view(np.uint8)

    def _read(self, rows: np.ndarray, part: int, entries: slice | None) -> np.ndarray:
        leaf = self._codec.leaf(rows, part)
        return leaf if entries is None else leaf[..., entries]


class GoalRewards:
    """Calls `compute_reward` for many steps: at once if that gives the same as one by one.

    Attributes:
        reads_info: Whether it has been seen to read its third argument. Until then infos need not be kept.
    """

    def __init__(self, compute_reward: Callable[..., Any]) -> None:
        self._function, self.reads_info = compute_reward, False
        self._way: Callable[..., np.ndarray] | None = None

    def __call__(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        """The rewards [n]. `infos` holds each step's dict, or None. They are NaN where one is missed."""
        if not self.reads_info:
            try:
                return self._rewards(achieved, desired, _UNKEPT.repeat(len(infos)))
            except _InfoRead:
                self.reads_info, self._way = True, None
        rewards, kept = np.full(len(infos), np.nan), np.not_equal(infos, None)  # type: ignore[call-overload]
        rewards[kept] = self._rewards(achieved[kept], desired[kept], infos[kept])
        return rewards

    def _rewards(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        if not len(infos):
            return np.zeros(0)
        self._way = self._way or self._choose_way(achieved, desired, infos)
        rewards = self._way(achieved, desired, infos)
        if not np.isfinite(rewards).all():
            raise RunError("The env's compute_reward gave a NaN or infinite value. Mend it, or use --no-her.")
        return rewards

    def _choose_way(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> Callable[..., Any]:
        steps = np.arange(TRIAL_SIZE) % len(infos)
        trial = achieved[steps], np.concatenate([achieved[steps[:9]], desired[steps[9:]]]), infos[steps]
        together = None
        with suppress(Exception):
            together = self._together(*trial)
        try:
            each = self._each(*trial)
        except Exception as error:
            if together is None:
                raise RunError(
                    f"The env's compute_reward(achieved_goal, desired_goal, info) failed ({error!r}). "
                    "Mend it, or use --no-her."
                ) from error
            return self._together
        return self._together if together is not None and np.allclose(together, each) else self._each

    def _together(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        return np.asarray(self._function(achieved.copy(), desired.copy(), infos), float).reshape(len(infos))

    def _each(self, achieved: np.ndarray, desired: np.ndarray, infos: np.ndarray) -> np.ndarray:
        rewards = list(map(self._function, achieved.copy(), desired.copy(), infos))
        return np.asarray(rewards, float).reshape(len(infos))


def own_infos(info: Mapping[str, Any], ends: np.ndarray) -> np.ndarray:
    """Each env's info for the state that a vector step reached, as an array of dicts."""
    final = info.get("final_info", info)
    return np.array([own_info(final if ended else info, i) for i, ended in enumerate(ends)])


class _InfoRead(BaseException):
    """It passes through the env's own `except Exception`."""


class _Unkept(dict[str, Any]):
    """Stands in for a step's info, and says if it is read."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise _InfoRead

    __getitem__ = __contains__ = __iter__ = __len__ = get = items = keys = values = copy = _refuse


_UNKEPT = np.empty(1, object)
_UNKEPT[0] = _Unkept()
