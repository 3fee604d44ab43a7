"""What a reader must know before trusting a comparison."""

from collections import defaultdict
from collections.abc import Iterator

from offtrail.reports.comparison import Comparison
from offtrail.reports.formatting import show, some
from offtrail.reports.runs import STOPPING_RULES, RunRecord

ENOUGH_SEEDS = 10


def cautions(comparison: Comparison) -> Iterator[str]:
    """One sentence or two for each way in which the runs are not like for like."""
    by_env: dict[str, list[RunRecord]] = defaultdict(list)
    for group in comparison.groups.values():
        by_env[group.env] += group.finished
    for env, runs in by_env.items():
        if len(budgets := sorted({run.budget for run in runs})) > 1:
            listed = some([f"{budget:,}" for budget in budgets])
            yield f"Unequal budgets on {env} ({listed} steps). Each has its own row."
        for rule in STOPPING_RULES:
            if len(targets := sorted({show(run.settings.get(rule)) for run in runs})) > 1:
                yield f"{rule} differs on {env} ({some(targets)}), so the runs stop by different rules."
    if early := [env for env, runs in by_env.items() if any(run.stopped_early for run in runs)]:
        yield (
            f"Runs on {some(early)} stopped when they succeeded, so their returns were measured at different "
            "steps. Compare their steps to success."
        )
    for env, runs in by_env.items():
        if len({run.settings["searched"] for run in runs if run.settings["search"] == "auto"}) > 1:
            yield (
                f"On {env}, some runs with search=auto searched and others did not, and they have separate "
                "rows. Runs search when they stall, so neither row is a fair sample of the seeds."
            )
    if partial := [method.name for method in comparison.scores.keys() - set(comparison.complete)]:
        yield f"Left out of the scores over all envs, for lack of a run on some env: {some(sorted(partial))}."
    if unchecked := [str(run.folder) for runs in by_env.values() for run in runs if not run.evaluated]:
        yield f"These runs had no evaluation, so their returns come from training: {some(unchecked)}."
    versions = {run.version for runs in by_env.values() for run in runs}
    if len(versions) > 1:
        yield f"The runs come from different versions of offtrail: {some(sorted(versions))}."
    seeds = [len(group.finished) for group in comparison.groups.values() if group.finished]
    if 1 in seeds:
        yield "A result from one seed has no interval."
    if few := [count for count in seeds if 1 < count < ENOUGH_SEEDS]:
        yield (
            f"Some results rest on {min(few)} seeds. With fewer than {ENOUGH_SEEDS}, a bootstrap interval "
            "is narrower than a true 95% interval."
        )
