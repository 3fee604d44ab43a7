"""What `ablation.py` measures: rules, and the runs on which they are tried."""

from typing import Any, NamedTuple

from real_tasks import HELD_OUT, TUNING


class Trial(NamedTuple):
    kind: str  # "default", "bonus..." for the bonus with no other aid, "search..." or "coverage"
    env: str
    steps: int
    settings: dict[str, Any]
    seeds: int = 3

    @property
    def is_search(self) -> bool:
        return self.kind.startswith("search")


class Rule(NamedTuple):
    """Replacing `old` by `new` in a file of the package switches it off.

    Of trials with one kind and env, the last counts, so one of a shared list can be given more seeds.
    """

    what: str
    file: str
    old: str
    new: str
    trials: list[Trial]


def with_seeds(seeds: int, trials: list[Trial]) -> list[Trial]:
    return [trial._replace(seeds=seeds) for trial in trials]


def among(trials: list[Trial], words: str) -> list[Trial]:
    return [trial for trial in trials if any(word in trial.env for word in words.split())]


def grids(names: str, steps: int = 1_000_000, seeds: int = 3) -> list[Trial]:
    return [
        Trial("default", f"MiniGrid-{name}", steps, {"until_success": 0.9}, seeds) for name in names.split()
    ]


def traps(names: str, seeds: int = 3) -> list[Trial]:
    return [
        Trial("default", f"Trap{name}-v0", 100_000, {"until_success": 0.9}, seeds) for name in names.split()
    ]


def bonus_traps(names: str) -> list[Trial]:
    settings = {"until_success": 0.9, "bonus": "frontier"}
    return [Trial("bonus", f"Trap{name}-v0", 200_000, settings) for name in names.split()]


def third_party(words: str, seeds: int = 3, **settings: Any) -> list[Trial]:
    kind = "bonus" if "bonus" in settings else "default"
    tasks = [next(task for task in TUNING + HELD_OUT if word in task.env) for word in words.split()]
    return [
        Trial(
            kind,
            task.env,
            task.budget * (4 if settings else 1),
            {f"until_{task.metric}": task.target} | settings,
            seeds,
        )
        for task in tasks
    ]
