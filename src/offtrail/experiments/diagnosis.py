"""What the numbers of an unsolved run show, and what to try next, in plain sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from offtrail.experiments.config import Config

FEWEST_ROWS = 4
STALLED = 0.02  # coverage has stopped once less than this share of the final cells is still to be found
NOISY = 0.5  # new cells a step, in the last quarter of a run
RISING = 0.1  # the share of a curve's range that it must gain in the last quarter
LONGER = "Train for longer, with `offtrail resume FOLDER --steps N`."

Row = Mapping[str, Any]


def diagnose(config: Config, summary: Row, rows: Sequence[Row]) -> list[str]:
    """Findings and then advice for a finished run, from its summary and its rows of metrics.

    It is empty if the run was solved, or if nothing defines success and the task's rewards are dense.
    """
    if not summary.get("coverage") or _is_solved(summary):
        return []
    first = summary["steps_to_first_reward"]
    returns, successes = _curve(rows, "mean_return")[1], _curve(rows, "success_rate")[1]
    findings, advice = _exploration(config, summary, rows)
    if not config.task.reward_weight:
        return findings
    succeeded = len(successes) and (successes.any() or summary.get("success_rate"))
    if first is None and not succeeded:
        if not summary.get("target") and len(returns) and returns[-1] > returns[0]:
            return []  # a task of costs alone, which have fallen
        if "mean_return" in (summary.get("target") or {}) and _is_rising(returns):
            return ["The return was still improving at the end.", LONGER]
        return [f"The task gave no positive reward in {summary['steps']:,} steps.", *findings, advice]

    curve = successes if successes.any() else returns
    rewarded = summary["rewarded_share"]
    if not summary.get("target") and rewarded >= 0.5:
        return []
    found = "Some episodes succeeded" if first is None else f"The first reward came at step {first:,}"
    if _is_rising(curve):
        return [f"{found}, and the results were still improving at the end.", LONGER]
    if successes.any() and successes[len(successes) // 4 :].max() >= max(0.5, 2 * successes[-1]):
        peak = successes[len(successes) // 4 :].max()
        return [
            f"{found}. Training reached {peak:.0%} success, then fell to {successes[-1]:.0%}.",
            f"Lower {config.run.agent}.lr, or stop at the target with --until-success.",
        ]
    if rewarded >= 0.5 and not succeeded:
        return [
            f"{found}, and {rewarded:.0%} of recent episodes earn one, but the return has stopped rising "
            "short of the target. The agent may have settled for an easy reward.",
            *findings,
            advice,
        ]
    if successes.any() and successes[-1] >= 0.5:
        return [
            f"{found}, and {successes[-1]:.0%} of recent training episodes succeed, and that is flat.",
            f"Check that the target is possible. Then lower {config.run.agent}.lr or train for longer.",
        ]
    outcome = (
        f"{successes[-1]:.0%} of recent training episodes succeed"
        if succeeded
        else f"{rewarded:.0%} of recent episodes earn one"
    )
    return [
        f"{found}, but that was not learned: {outcome}.",
        _to_learn_rare_rewards(config, summary),
    ]


def _is_solved(summary: Row) -> bool:
    """Whether a check during training or the final evaluation met the target."""
    targets = (summary.get("target") or {}).items()
    reached = any(summary.get(key) is not None and summary[key] >= value for key, value in targets)
    return reached or summary.get("steps_to_success") is not None


def _exploration(config: Config, summary: Row, rows: Sequence[Row]) -> tuple[list[str], str]:
    """What the coverage shows, and what would help the run to find more."""
    steps, cells = _curve(rows, "coverage")
    if len(steps) < FEWEST_ROWS:
        return [f"It reached {summary['coverage']:,} cells, but is too short to show a trend."], LONGER
    late = 0.75 * steps[-1]
    new_per_step = (cells[-1] - np.interp(late, steps, cells)) / (steps[-1] - late)
    stalled_at = int(steps[np.argmax(cells >= (1 - STALLED) * cells[-1])])
    has_bonus = config.run.bonus != "none"
    observe = "Give the bonus only the entries that the agent controls, with --set reward.observe=[...]"
    if new_per_step >= NOISY:
        finding = (
            f"Nearly every state looks new: {new_per_step:.0%} of the last steps reached a new cell. "
            "Noise or a clock in the observation does that, as does a very large world."
        )
        return [
            finding
        ], f"{observe}, and count coverage on them with log.cell." if has_bonus else _to_explore(
            config, summary
        )
    if stalled_at > steps[-1] / 2 and new_per_step * steps[-1] / 4 > STALLED * cells[-1]:
        findings = [f"Coverage was still growing at the end, at {cells[-1]:,.0f} cells."]
        advice = LONGER if has_bonus else _to_explore(config, summary)
    else:
        findings = [f"Coverage stopped growing at step {stalled_at:,}, and ended at {cells[-1]:,.0f} cells."]
        advice = _to_explore(config, summary)
    if (noise := summary["noisy_entries"]) and has_bonus and not config.reward.get("observe"):
        listed = ", ".join(noise[:4]) + (f" and {len(noise) - 4} more" if len(noise) > 4 else "")
        findings.append(
            f"The observation holds noise ({listed}), which can make every state look new to a bonus."
        )
        advice = f"{observe}."
    return findings, advice


def _to_explore(config: Config, summary: Row) -> str:
    if summary.get("search"):
        return "Search did not get further either. Give it more steps, or your own cells with search.cell."
    if config.run.bonus == "none":
        return "Leave out --bonus none to explore with the default bonus, or try --search."
    return "Try --search, which returns to the frontier on purpose, or compare bonuses with `offtrail sweep`."


def _to_learn_rare_rewards(config: Config, summary: Row) -> str:
    if config.run.agent in ("ppo", "a2c") and not config.run.sil:
        return "Add --sil to imitate the rare rewarded episodes" + (
            "." if summary.get("search") else ", or try --search."
        )
    return LONGER


def _curve(rows: Sequence[Row], key: str) -> tuple[np.ndarray, np.ndarray]:
    points = [(row["steps"], row[key]) for row in rows if row.get(key) is not None]
    steps, values = np.array(points, float).reshape(-1, 2).T
    return steps, values


def _is_rising(values: np.ndarray) -> bool:
    """Whether the last quarter of a curve lies clearly above the three before it."""
    if len(values) < FEWEST_ROWS:
        return False
    *earlier, last = (part.mean() for part in np.array_split(values, 4))
    return bool(last - max(earlier) > RISING * np.ptp(values))
