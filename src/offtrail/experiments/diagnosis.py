"""What the numbers of an unsolved run show, and what to try next, in plain sentences.

A finding states what was measured and guesses no cause. Advice names only what this run can take.
Whether the return or the coverage is stuck is judged by the run's tracker of progress and `is_stuck`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offtrail.core.imports import FROM_PYTHON
from offtrail.core.progress import is_stuck
from offtrail.core.tables import flatten
from offtrail.envs.goals import GoalPlaces
from offtrail.experiments.config import Config
from offtrail.experiments.progress import format_return
from offtrail.loops.progress import RARE

FEWEST_ROWS = 4  # that show a trend
FEWEST_EPISODES = 20  # behind a row that counts as a peak
HINDSIGHT = "The observation has goals. If the env has compute_reward too, try --her, and name no agent."

Row = Mapping[str, Any]


def diagnose(config: Config, summary: Row, rows: Sequence[Row]) -> list[str]:
    """Findings and then advice for a finished run, from its summary and its rows of metrics.

    It is empty unless the run is clearly short of its target or, without one, its rewards are rare or absent.
    """
    if not summary.get("coverage") or _may_be_solved(summary):
        return []
    if not config.task.reward_weight:
        return _exploration(config, summary, rows)[:-1]
    first, share, mean = (summary[key] for key in ("steps_to_first_reward", "rewarded_share", "mean_return"))
    target, improving = summary["target"] or {}, _is_rising(summary, "last_record_step")
    episodes = "the fresh episodes" if summary["evaluation_episodes"] else "the last training episodes"
    earned = f"{_percent(share)} of {episodes} earned a positive reward"
    if mean is None:  # no episode has ended
        unrewarded, target, rare = not first, {}, False
    elif "success_rate" in target:
        rate, ever = summary["success_rate"] or 0.0, _curve(rows, "success_rate")[1].any()
        if fall := _fall(config, rate, rows):
            return fall
        finding = (
            f"{_percent(rate)} of {episodes} succeeded, and the target is {_percent(target['success_rate'])}."
        )
        unrewarded, rare = not (rate or ever or improving or first or share or mean), rate < RARE
        if not (rate or ever or improving or unrewarded):
            finding = f"{earned}, but none succeeded." if share >= 0.5 else finding
            return [finding, *_exploration(config, summary, rows)]
    else:
        varied = mean and np.ptp([*_curve(rows, "mean_return")[1], mean])
        unrewarded, rare = not (first or share or varied), bool(first or share) and share < RARE
        finding = f"The mean return of {episodes} is {_beside(mean, target)}." if target else f"{earned}."

    if unrewarded:
        finding = f"The task gave no positive reward in {summary['steps']:,} steps."
        return [finding, *_exploration(config, summary, rows)]
    if target and improving:
        rise = f"Training's return was still improving at step {summary['last_record_step']:,}."
        return [finding, rise, _longer(config)]
    if rare:
        found = [f"The first positive reward came at step {first:,}."] if first else []
        return [*found, finding, _to_learn_rare_rewards(config, summary)]
    return [finding, _longer(config)] if target else []


def _fall(config: Config, rate: float, rows: Sequence[Row]) -> list[str]:
    """What to say if the success rate reached a half, and then halved in training and in evaluation."""
    settled = [row for row in rows[len(rows) // 4 :] if row["episodes"] >= FEWEST_EPISODES]
    rates = _curve(settled, "success_rate")[1]
    if not len(rates) or rates.max() < max(0.5, 2 * rates[-1], 2 * rate):
        return []
    fall = f"Training reached {_percent(rates.max())} success, then fell to {_percent(rates[-1])}."
    return [fall, f"Try a lower {config.run.agent}.{'q_lr' if config.run.agent == 'sac' else 'lr'}."]


def _beside(mean: float, target: Row) -> str:
    shown, wanted = format_return(mean), format_return(target["mean_return"])
    return f"{'just under ' * (shown == wanted)}{shown}, and the target is {wanted}"


def _may_be_solved(summary: Row) -> bool:
    """Whether a check met the target, or the final evaluation does not rule it out."""
    for metric, goal in (summary["target"] or {}).items():
        interval = summary["success_interval" if metric == "success_rate" else "return_interval"]
        if (highest := interval[1] if interval else summary[metric]) is not None and highest >= goal:
            return True
    return summary["steps_to_success"] is not None


def _exploration(config: Config, summary: Row, rows: Sequence[Row]) -> list[str]:
    """What the coverage shows, and last what would help the run to find more."""
    (steps, cells), total, last = (
        _curve(rows, "coverage"),
        summary["coverage"],
        summary["last_new_cells_step"],
    )
    if len(steps) < FEWEST_ROWS:
        return [f"It reached {total:,} cells, but is too short to show a trend.", _longer(config)]
    growing = _is_rising(summary, "last_new_cells_step")
    how = (
        "was still"
        if growing
        else "stopped"
        if cells[steps.searchsorted(last)] == total
        else "nearly stopped"
    )
    finding = f"Coverage {how} growing at step {last:,}, and ended at {total:,} cells."
    sees_noise = config.run.bonus not in ("none", "frontier") and not config.reward.get("observe")
    if (noise := summary["noisy_entries"]) and sees_noise and not config.run.bonus.startswith(FROM_PYTHON):
        listed = ", ".join(noise[:4]) + (f" and {len(noise) - 4} more" if len(noise) > 4 else "")
        return [
            finding,
            f"In the first steps, each value of {listed} said little about the next.",
            "If that is noise, try --bonus frontier, which leaves noisy entries out.",
        ]
    return [
        finding,
        _longer(config) if growing and config.run.bonus != "none" else _to_explore(config, summary),
    ]


def _to_explore(config: Config, summary: Row) -> str:
    """It never names --search, as only trying shows whether an env can be searched."""
    run, search = config.run, summary.get("search")
    if run.her:  # naming another bonus would turn hindsight off
        return _longer(config)
    if _lacks_hindsight(config, summary):
        return HINDSIGHT
    if search and config.searches and not search["paths"] and config.sections["search"].cell == "auto":
        return "Search kept no path either. Give it more steps, or your own cells with search.cell."
    if run.bonus == "none":
        by_default = run.agent == "q" or run.poter or run.preset or config.searches == "auto"
        return (
            "Try --bonus frontier."
            if by_default
            else "Leave out --bonus none to explore with the default bonus."
        )
    if config.searches == "auto" and summary["steps"] <= config.sections["search"].after:
        return _longer(config)
    return f"Try another bonus, such as --bonus {'noveld' if run.bonus == 'frontier' else 'frontier'}."


def _to_learn_rare_rewards(config: Config, summary: Row) -> str:
    """Self-imitation would take the place of an automatic search, and cannot see what only a search found."""
    if _lacks_hindsight(config, summary):
        return HINDSIGHT
    imitates = config.run.sil or summary.get("imitation")
    if config.run.agent in ("ppo", "a2c") and not imitates and not summary.get("search"):
        return "Add --sil to imitate the rare good episodes."
    return _longer(config)


def _lacks_hindsight(config: Config, summary: Row) -> bool:
    paths = {tuple(reading["path"]) for reading in summary["observations"]}
    return not (config.run.her or config.run.poter) and {place.path for place in GoalPlaces()} <= paths


def _longer(config: Config) -> str:
    if any(str(value).startswith(FROM_PYTHON) for value in flatten(config.to_table()).values()):
        return "Train for longer, with `offtrail.resume` and the Python objects that this run was given."
    return "Train for longer, with `offtrail resume FOLDER --steps N`."


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _curve(rows: Sequence[Row], key: str) -> tuple[np.ndarray, np.ndarray]:
    points = [(row["steps"], row[key]) for row in rows if row.get(key) is not None]
    steps, values = np.array(points, float).reshape(-1, 2).T
    return steps, values


def _is_rising(summary: Row, progress: str) -> bool:
    return not is_stuck(summary["steps"], summary[progress], after=0)
