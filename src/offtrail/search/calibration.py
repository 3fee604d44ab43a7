"""A search's first steps: checking that the env can be restored, and playing samples for the cells."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from offtrail.cells.base import Cells, Sample
from offtrail.envs.restoring.faults import EnvCrash, NotCopyable, not_repeatable
from offtrail.envs.restoring.restorers import Reached, Restorer
from offtrail.envs.task import Task
from offtrail.search.walks import FIRST, Walk

SAMPLE_STEPS, OTHER_SEED_STEPS, CHECK_STEPS, COMPARED_STEPS = 80, 12, 40, 12
RESET_EVERY = 4
FEWEST_SAMPLES, MOST_SAMPLES, OTHER_SEEDS, ENOUGH_STEPS = 5, 24, 5, 300


class Played(NamedTuple):
    sample: Sample
    reached: list[Reached]
    ended: bool


class Calibration:
    """Plays short random episodes in the first env of a restorer."""

    def __init__(self, task: Task, restorer: Restorer, seed: int, rng: np.random.Generator) -> None:
        self._task, self._restorer, self._seed, self._rng = task, restorer, seed, rng
        self._first = self._play(seed, SAMPLE_STEPS, 0.0)

    def check_replay(self) -> None:
        """Raise `NotRepeatable` unless the first episode comes out the same again."""
        actions = self._first.sample.actions[:CHECK_STEPS]
        walk, difference = Walk(self._restorer, self._seed), "the first observation differed"
        if np.array_equal(walk.last.rows[0], self._first.sample.rows[0]):
            difference = self._follow(walk, len(actions))
        if difference:
            raise not_repeatable(difference, self._restorer.find_cause(self._seed, actions))

    def check_copies(self) -> None:
        """Raise `NotCopyable` unless the env's copies of its state seem to work."""
        self._restorer.prepare_copies(self._seed, self._first.sample.actions)
        actions = self._first.sample.actions[:CHECK_STEPS]
        path = actions[: len(actions) // 2]
        Walk(self._restorer, self._seed, path)
        check_copy(self._restorer, self._seed, path, self._restorer.copy(FIRST), self._rng)

    def starts_vary(self) -> bool:
        """Whether the first observation depends on the seed."""
        others = (Walk(self._restorer, self._seed + 1 + i).last.rows[0] for i in range(OTHER_SEEDS))
        return any(not np.array_equal(row, self._first.sample.rows[0]) for row in others)

    def steps_per_cell(self, cells: Cells) -> float:
        """Of the steps that change the observation, how many it takes to change the cell."""
        steps = [step for _ in range(3) for step in self._play(self._seed, SAMPLE_STEPS, 0.85).reached]
        keys = np.concatenate([cells.keys(step.rows, step.info) for step in steps])
        moves = sum(not np.array_equal(a.rows, b.rows) for a, b in pairwise(steps))
        return float(np.clip(moves / max(1, int((keys[1:] != keys[:-1]).sum())), 1, 8).round(1))

    def samples(self) -> list[Sample]:
        """Episodes under the search's seed, some with repeated actions, and short ones under others."""
        samples = [self._first.sample]
        while len(samples) < FEWEST_SAMPLES or (
            sum(len(sample.actions) for sample in samples) < ENOUGH_STEPS and len(samples) < MOST_SAMPLES
        ):
            samples.append(self._play(self._seed, SAMPLE_STEPS, (0.0, 0.85, 0.7)[len(samples) % 3]).sample)
        others = self._rng.integers(2**30, size=OTHER_SEEDS).tolist()
        return samples + [self._play(seed, OTHER_SEED_STEPS, 0.0).sample for seed in others]

    def _follow(self, walk: Walk, stop: int) -> str:
        """Take the first episode's actions again, and describe the first difference, if there is one."""
        (rows, actions, *_), reached, ended = self._first
        last = FIRST + self._restorer.num_envs - 1
        for t in range(stop):
            if last[0] and t % RESET_EVERY == 0:  # which shows whether the envs disturb each other
                self._restorer.replay(last, self._seed, [actions[:0]])
            step = walk.step(actions[t : t + 1])
            same = {
                "observation": np.array_equal(step.rows[0], rows[t + 1]),
                "reward": step.rewards[0] == reached[t + 1].rewards[0],
                "ending": walk.ended == (ended and t + 1 == len(actions)),
            }
            for name in (name for name in same if not same[name]):
                return f"the {name} of step {t + 1} differed"
        return ""

    def _play(self, seed: int, steps: int, repeat: float) -> Played:
        walk, codec = Walk(self._restorer, seed), self._restorer.action_codec
        reached, actions, died = [walk.last], walk.taken, False
        while len(actions) < steps and not (walk.ended or died):
            held = actions and self._rng.random() < repeat and walk.allows(actions[-1])
            reached.append(step := walk.step(actions[-1] if held else codec.sample(1, self._rng, walk.masks)))
            died = self._task.died(*step[1:])[0]
        info = {"ram": np.concatenate([step.info["ram"] for step in reached])} if "ram" in step.info else {}
        sample = Sample(np.concatenate([step.rows for step in reached]), np.concatenate(actions), seed, info)
        return Played(sample, reached, walk.ended)


def hides_luck(restorer: Restorer, seed: int) -> bool:
    """Whether the seed decides outcomes in a way that new random draws after each copy do not undo.

    It is for envs whose first observation is always the same, as one that tosses its coins in `reset`.
    """
    rng, actions, played = np.random.default_rng(seed), list[np.ndarray](), set()
    for other in range(OTHER_SEEDS):
        walk, outcomes = Walk(restorer, seed + other), []
        for t in range(len(actions) if other else CHECK_STEPS):
            if walk.ended or (other and not walk.allows(actions[t])):
                break
            actions += [] if other else [restorer.action_codec.sample(1, rng, walk.masks)]
            step = walk.step(actions[t], reseed=int(restorer.copies and not t))
            outcomes.append((step.rows.tobytes(), step.rewards[0]))
        played.add(tuple(outcomes))
    return len(played) > 1


def check_copy(
    restorer: Restorer,
    seed: int,
    path: np.ndarray,
    state: np.ndarray,
    rng: np.random.Generator,
    reseeds: np.ndarray | None = None,
) -> None:
    """Take the same steps after a replay and after loading its copy. Raises `NotCopyable` if they differ.

    The copy is loaded into the last env and the first, each in the episode of another seed. Only the first
    loses its state.
    """

    def outcome(step: Reached) -> tuple[Any, ...]:
        return step.rows.tobytes(), step.rewards[0], step.terminateds[0] or step.truncateds[0]

    walk, outcomes = Walk(restorer, seed, path, reseeds), list[Any]()
    while len(outcomes) < COMPARED_STEPS and not walk.ended:
        outcomes.append(outcome(walk.step(restorer.action_codec.sample(1, rng, walk.masks))))
    last = FIRST + restorer.num_envs - 1
    interrupted = restorer.copy(last)
    for which in (last, FIRST):
        restorer.replay(which, seed + 1, [path[:0]])
        restorer.set(which, state)
        again = (outcome(restorer.step(which, action)) for action in walk.taken)
        try:
            same = outcomes and all(a == b for a, b in zip(again, outcomes, strict=True))
        except EnvCrash:
            same = False
        if not same:
            raise NotCopyable(
                "The copy of its attributes or its state_dict leaves something out: once loaded, it differs "
                "from a replay."
            )
    restorer.set(last, interrupted)
