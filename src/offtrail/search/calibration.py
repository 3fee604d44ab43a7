"""A search's first steps: checking that the env can be restored, and playing samples for the cells."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from offtrail.cells.base import Cells, Sample
from offtrail.envs.restoring.faults import EnvCrash, NotCopyable
from offtrail.envs.restoring.restorers import Reached, Restorer
from offtrail.envs.task import Task
from offtrail.search.paths import Path
from offtrail.search.walks import FIRST, Walk

SAMPLE_STEPS, CHECK_STEPS, SHORT_STEPS = 80, 40, 12
RESET_EVERY = 4
FEWEST_SAMPLES, MOST_SAMPLES, OTHER_SEEDS, ENOUGH_STEPS = 5, 24, 5, 300


class Played(NamedTuple):
    """Packed actions [steps, width], and what the env had come to before the first and after each."""

    actions: np.ndarray
    reached: list[Reached]

    def sample(self, seed: int, info_keys: tuple[str, ...]) -> Sample:
        known = (key for key in info_keys if key in self.reached[-1].info)
        info = {key: np.concatenate([step.info[key] for step in self.reached]) for key in known}
        return Sample(np.concatenate([step.rows for step in self.reached]), self.actions, seed, info)


def play(
    walk: Walk, rng: np.random.Generator, steps: int, repeat: float = 0.0, task: Task | None = None
) -> Played:
    """Random actions, each repeated with a probability, until the episode ends or a task's agent dies."""
    codec, reached, died = walk.restorer.action_codec, [walk.last], False
    actions: list[np.ndarray] = [np.zeros((0, codec.width), codec.dtype)]
    while len(reached) <= steps and not (walk.ended or died):
        held = len(reached) > 1 and rng.random() < repeat and walk.allows(actions[-1])
        actions.append(actions[-1] if held else codec.sample(1, rng, walk.masks))
        reached.append(walk.step(actions[-1]))
        died = task is not None and task.died(*walk.last[1:])[0]
    return Played(np.concatenate(actions), reached)


def differences(walk: Walk, played: Played) -> Iterator[str]:
    """Take the actions again, and name for each what came out differently, or give ""."""
    for action, before in zip(played.actions[:, None], played.reached[1:], strict=False):
        if not walk.allows(action):
            yield "action mask"
        step = walk.step(action)
        same = {
            "observation": np.array_equal(step.rows, before.rows),
            "reward": step.rewards[0] == before.rewards[0],
            "ending": walk.ended == (before.terminateds[0] or before.truncateds[0]),
        }
        yield next((name for name in same if not same[name]), "")


class Calibration:
    """Plays short random episodes in the first env of a restorer."""

    def __init__(self, task: Task, restorer: Restorer, seed: int, rng: np.random.Generator) -> None:
        self._task, self._restorer, self._seed, self._rng = task, restorer, seed, rng
        self._first = self._play(seed, SAMPLE_STEPS)

    def check_replay(self) -> None:
        """Raise `NotRepeatable` unless the first episode comes out the same again."""
        restorer, seed, actions = self._restorer, self._seed, self._first.actions[:CHECK_STEPS]
        if not self._starts_alike(walk := Walk(restorer, seed)):
            raise restorer.not_repeatable("the first observation differed", seed, actions)
        steps = differences(walk, self._first)
        for t in range(len(actions)):
            if restorer.num_envs > 1 and t % RESET_EVERY == 0:  # shows whether the envs disturb each other
                Walk(restorer, seed, which=FIRST + restorer.num_envs - 1)
            if name := next(steps):
                raise restorer.not_repeatable(f"the {name} of step {t + 1} differed", seed, actions)

    def check_copies(self) -> None:
        """Raise `NotCopyable` unless the env's copies of its state seem to work."""
        self._restorer.prepare_copies(self._seed, self._first.actions)
        actions = self._first.actions[: min(len(self._first.actions), CHECK_STEPS) // 2]
        Walk(self._restorer, self._seed, actions)
        path = Path(self._seed, actions, np.zeros(len(actions)))
        check_copy(self._restorer, path, self._restorer.copy(FIRST), self._rng)

    def starts_vary(self) -> bool:
        """Whether the first observation depends on the seed."""
        walks = (Walk(self._restorer, self._seed + 1 + i) for i in range(OTHER_SEEDS))
        return not all(map(self._starts_alike, walks))

    def steps_per_cell(self, cells: Cells) -> float:
        """Of the steps that change the observation, how many it takes to change the cell."""
        steps = [step for _ in range(3) for step in self._play(self._seed, SAMPLE_STEPS, 0.85).reached]
        keys = np.concatenate([cells.keys(step.rows, step.info) for step in steps])
        moves = sum(not np.array_equal(a.rows, b.rows) for a, b in pairwise(steps))
        return float(np.clip(moves / max(1, int((keys[1:] != keys[:-1]).sum())), 1, 8).round(1))

    def samples(self, info_keys: tuple[str, ...]) -> list[Sample]:
        """Episodes under the search's seed, some with repeated actions, and short ones under others."""
        own = [self._first]
        while len(own) < FEWEST_SAMPLES or (
            sum(len(played.actions) for played in own) < ENOUGH_STEPS and len(own) < MOST_SAMPLES
        ):
            own.append(self._play(self._seed, SAMPLE_STEPS, (0.0, 0.85, 0.7)[len(own) % 3]))
        others = self._rng.integers(2**30, size=OTHER_SEEDS).tolist()
        samples = [played.sample(self._seed, info_keys) for played in own]
        return samples + [self._play(seed, SHORT_STEPS).sample(seed, info_keys) for seed in others]

    def _starts_alike(self, walk: Walk) -> bool:
        return np.array_equal(walk.last.rows, self._first.reached[0].rows)

    def _play(self, seed: int, steps: int, repeat: float = 0.0) -> Played:
        return play(Walk(self._restorer, seed), self._rng, steps, repeat, self._task)


def hides_luck(restorer: Restorer, seed: int) -> bool:
    """Whether the seed decides outcomes in a way that new random draws after each copy do not undo.

    It is for envs whose first observation is always the same, as one that tosses its coins in `reset`.
    """

    def begin(other: int) -> Walk:
        walk = Walk(restorer, seed + other)
        if restorer.copies:
            restorer.reseed(FIRST, [1])
        return walk

    played = play(begin(0), np.random.default_rng(seed), CHECK_STEPS)
    return any(any(differences(begin(other), played)) for other in range(1, OTHER_SEEDS))


def check_copy(restorer: Restorer, path: Path, state: np.ndarray, rng: np.random.Generator) -> None:
    """Take the same steps after a path and after loading its copy. Raises `NotCopyable` if they differ.

    The copy is loaded into the last env and the first, each in the episode of another seed. Only the first
    loses its state.
    """
    played = play(Walk(restorer, path.seed, path.actions, path.reseeds), rng, SHORT_STEPS)
    last = FIRST + restorer.num_envs - 1
    interrupted = restorer.copy(last)
    for which in (last, FIRST):
        walk = Walk(restorer, path.seed + 1, which=which)
        restorer.set(which, state)
        with suppress(EnvCrash):
            if len(played.actions) and not any(differences(walk, played)):
                continue
        raise NotCopyable(
            "The copy of its attributes or its state_dict leaves something out: once loaded, it differs "
            "from a replay."
        )
    restorer.set(last, interrupted)
