"""What the numbers of an unsolved run show, and what to try next, in plain sentences.

A finding states what was measured and guesses no cause. Advice names only what this run can take.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offtrail.core.imports import FROM_PYTHON
from offtrail.core.tables import flatten
from offtrail.envs.goals import GoalPlaces
from offtrail.experiments.config import Config
from offtrail.experiments.progress import format_return
from offtrail.loops.progress import RARE

FEWEST_ROWS = 4
FEWEST_EPISODES = 20  # behind a row that counts as a peak
LATE = 0.75  # progress after this share of a run counts as still going on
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
    if summary["mean_return"] is None:  # no episode has ended
        return [] if summary["steps_to_first_reward"] else _unrewarded(config, summary, rows)
    target = summary.get("target") or {}
    if "success_rate" in target:
        return _short_of_success(config, summary, rows, target["success_rate"])
    returns = np.append(_curve(rows, "mean_return")[1], summary["mean_return"])
    if not _was_rewarded(summary) and (not np.ptp(returns) or not returns[-1]):
        return _unrewarded(config, summary, rows)
    if target:
        return _short_of_return(config, summary, rows, target["mean_return"])
    if _was_rewarded(summary) and (share := summary["rewarded_share"]) < RARE:
        finding = f"{_percent(share)} of {_episodes(summary)} earned a positive reward."
        return [*_first_reward(summary), finding, _to_learn_rare_rewards(config, summary)]
    return []  # nothing says that a better return is possible


def _short_of_success(config: Config, summary: Row, rows: Sequence[Row], goal: float) -> list[str]:
    rate, successes = summary["success_rate"] or 0.0, _curve(rows, "success_rate")[1]
    finding = f"{_percent(rate)} of {_episodes(summary)} succeeded, and the target is {_percent(goal)}."
    if successes[-1:].any() and _is_late(summary, "last_record_step"):
        return [finding, "Training was still improving at the end.", _longer(config)]
    settled = [row for row in rows[len(rows) // 4 :] if row["episodes"] >= FEWEST_EPISODES]
    peak = _curve(settled, "success_rate")[1].max(initial=0)
    if peak >= 0.5 and peak >= 2 * max(successes[-1], rate):
        fall = f"Training reached {_percent(peak)} success, then fell to {_percent(successes[-1])}."
        return [fall, f"Try a lower {config.run.agent}.{'q_lr' if config.run.agent == 'sac' else 'lr'}."]
    if rate >= RARE:
        return [finding, _longer(config)]
    if rate or successes.any():
        return [*_first_reward(summary), finding, _to_learn_rare_rewards(config, summary)]
    if _is_late(summary, "last_record_step"):
        return [finding, "Training's return was still improving at the end.", _longer(config)]
    if not _was_rewarded(summary) and not summary["mean_return"]:
        return _unrewarded(config, summary, rows)
    if (share := summary["rewarded_share"]) >= 0.5:
        finding = f"{_percent(share)} of {_episodes(summary)} earned a positive reward, but none succeeded."
    return [finding, *_exploration(config, summary, rows)]


def _short_of_return(config: Config, summary: Row, rows: Sequence[Row], goal: float) -> list[str]:
    mean, wanted = summary["mean_return"], format_return(goal)
    shown = format_return(mean) if format_return(mean) != wanted else f"just under {wanted}"
    finding = f"The mean return of {_episodes(summary)} is {shown}, and the target is {wanted}."
    if _is_late(summary, "last_record_step"):
        return [finding, "Training's return was still improving at the end.", _longer(config)]
    if _was_rewarded(summary) and summary["rewarded_share"] < RARE:
        return [*_first_reward(summary), finding, _to_learn_rare_rewards(config, summary)]
    return [finding, _longer(config)]


def _unrewarded(config: Config, summary: Row, rows: Sequence[Row]) -> list[str]:
    finding = f"The task gave no positive reward in {summary['steps']:,} steps."
    return [finding, *_exploration(config, summary, rows)]


def _may_be_solved(summary: Row) -> bool:
    """Whether a check met the target, or the final evaluation does not rule it out."""
    for metric, goal in (summary.get("target") or {}).items():
        interval = summary.get("success_interval" if metric == "success_rate" else "return_interval")
        if (highest := interval[1] if interval else summary.get(metric)) is not None and highest >= goal:
            return True
    return summary.get("steps_to_success") is not None


def _was_rewarded(summary: Row) -> bool:
    return bool(summary["steps_to_first_reward"] or summary["rewarded_share"])


def _first_reward(summary: Row) -> list[str]:
    first = summary["steps_to_first_reward"]
    return [f"The first positive reward came at step {first:,}."] if first else []


def _exploration(config: Config, summary: Row, rows: Sequence[Row]) -> list[str]:
    """What the coverage shows, and last what would help the run to find more."""
    steps, cells = _curve(rows, "coverage")
    if len(steps) < FEWEST_ROWS:
        return [
            f"It reached {summary['coverage']:,} cells, but is too short to show a trend.",
            _longer(config),
        ]
    ending = f"and ended at {summary['coverage']:,} cells."
    if _is_late(summary, "last_new_cells_step"):
        finding = f"Coverage was still growing in the last quarter, {ending}"
        advice = _to_explore(config, summary) if config.run.bonus == "none" else _longer(config)
    else:
        stalled = summary["last_new_cells_step"]
        how = "stopped" if cells[steps.searchsorted(stalled)] == cells[-1] else "nearly stopped"
        finding = f"Coverage {how} growing at step {stalled:,}, {ending}"
        advice = _to_explore(config, summary)
    sees_noise = config.run.bonus not in ("none", "frontier") and not config.reward.get("observe")
    if (noise := summary["noisy_entries"]) and sees_noise and not config.run.bonus.startswith(FROM_PYTHON):
        listed = ", ".join(noise[:4]) + (f" and {len(noise) - 4} more" if len(noise) > 4 else "")
        return [
            finding,
            f"In the first steps, each value of {listed} said little about the next.",
            "If that is noise, try --bonus frontier, which leaves noisy entries out.",
        ]
    return [finding, advice]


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
    paths = {tuple(reading["path"]) for reading in summary.get("observations", ())}
    return not (config.run.her or config.run.poter) and {place.path for place in GoalPlaces()} <= paths


def _longer(config: Config) -> str:
    if any(str(value).startswith(FROM_PYTHON) for value in flatten(config.to_table()).values()):
        return "Train for longer, with `offtrail.resume` and the Python objects that this run was given."
    return "Train for longer, with `offtrail resume FOLDER --steps N`."


def _episodes(summary: Row) -> str:
    return "the fresh episodes" if summary.get("evaluation_episodes") else "the last training episodes"


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def _curve(rows: Sequence[Row], key: str) -> tuple[np.ndarray, np.ndarray]:
    points = [(row["steps"], row[key]) for row in rows if row.get(key) is not None]
    steps, values = np.array(points, float).reshape(-1, 2).T
    return steps, values


def _is_late(summary: Row, progress: str) -> bool:
    """Whether a step that the run's tracker of progress noted lies in its last quarter."""
    return bool(summary[progress] > LATE * summary["steps"])
