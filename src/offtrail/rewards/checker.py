"""Running the checks on a built-in reward or on a user's."""

import copy
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from offtrail.core.errors import InputError
from offtrail.core.spaces import Spaces
from offtrail.nets.init import seeded
from offtrail.rewards.base import BaseReward
from offtrail.rewards.checking.checks import CHECKS, applies
from offtrail.rewards.checking.probes import Probes
from offtrail.rewards.registry import make
from offtrail.rewards.scaling.normaliser import Normaliser

Subject = str | BaseReward | Callable[..., BaseReward]


class Outcome(NamedTuple):
    """The result of one check. `error` is None if it passed."""

    name: str
    title: str
    error: Exception | None


def check_reward(
    reward: Subject, envs: Any = None, *, samples: Any = None, seed: int = 0, **options: Any
) -> list[str]:
    """Run every check on a reward, and return their names.

    Args:
        reward: A class, a function from `envs` to a reward, an expression such as "e3b*rnd", or a reward
            that has not been used yet, which is copied.
        envs: Whose spaces to use; it is never reset or stepped. By default, four floats and three actions.
        samples: Transitions [time, env] from the env. By default states are drawn from its space.
        seed: Decides the made-up experience.
        options: Keywords for the reward.

    Raises:
        AssertionError: Names each check that failed, and how to mend it.
    """
    outcomes = list(run_checks(reward, envs, samples=samples, seed=seed, **options))
    if failed := [outcome for outcome in outcomes if outcome.error is not None]:
        lines = [f"- {outcome.name}: {explain(outcome.error)}" for outcome in failed]
        raise AssertionError(
            "\n".join([f"{len(failed)} of {len(outcomes)} checks failed:", *lines])
        ) from failed[0].error
    return [outcome.name for outcome in outcomes]


def explain(error: Exception | None) -> str:
    return str(error) if type(error) is AssertionError else f"It raised {type(error).__name__}: {error}"


def run_checks(
    subject: Subject, envs: Any = None, *, samples: Any = None, seed: int = 0, **options: Any
) -> Iterator[Outcome]:
    """`check_reward`, one outcome at a time."""
    if envs is None:
        default = Spaces(gym.spaces.Box(-1, 1, (4,), np.float32), gym.spaces.Discrete(3))
        envs = subject.spaces if isinstance(subject, BaseReward) else default

    def build(reward_seed: int) -> BaseReward:
        reward = _new(subject, envs, reward_seed, options)
        if not isinstance(reward, BaseReward):
            raise InputError(f"There is no reward to check: {subject!r} gives {reward!r}, not a BaseReward.")
        for part in reward._parts():  # the checks are of the raw bonus
            part.beta, part.kappa, part._normaliser = 1.0, 0.0, Normaliser("none", None)
        return reward

    example = build(0)
    for check in CHECKS:
        if applies(check, example):
            probes, error = Probes(Spaces.of(envs), samples, seed), None
            try:
                check(build, probes)
            except Exception as caught:  # whatever the user's code raises is that check's failure
                error = caught
            yield Outcome(check.__name__, check.__doc__ or "", error)


def _new(subject: Subject, envs: Any, seed: int, options: dict[str, Any]) -> Any:
    if isinstance(subject, str):
        return make(subject, envs, seed=seed, **options)
    if isinstance(subject, BaseReward):
        return copy.deepcopy(subject)
    if not callable(subject):
        return subject
    with seeded(seed):  # which also decides a reward that is given no seed
        return subject(
            envs, **options, **({"seed": seed} if "seed" in inspect.signature(subject).parameters else {})
        )
