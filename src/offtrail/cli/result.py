"""What `train`, `resume` and `eval` print at the end."""

from collections.abc import Mapping
from typing import Any

from offtrail.experiments.config import Config
from offtrail.experiments.config.sources import command
from offtrail.experiments.folder import Run, RunFolder
from offtrail.experiments.progress import describe, describe_search, format_return


def print_result(run: Run) -> None:
    config = Config.from_table(table := RunFolder(run.path).read_config())
    resume, evaluate = (command(verb, run.path, table) for verb in ("resume", "eval"))
    print(f"Finished {run.steps:,} steps in {run.cpu_seconds:,.0f} CPU seconds.")
    print(f"Used {', '.join(_methods_used(config, run.summary))}.")
    if (search := run.summary.get("search") or {}).get("reason"):
        print(_rescue(search))
    if refusal := run.summary.get("search_refusal"):
        print(f"Search was not possible. {refusal}")
    if target := run.target:
        ((metric, value),) = target.items()
        rate = metric == "success_rate"
        name, goal = ("Success", f"{value:.0%}") if rate else ("The mean return", format_return(value))
        if not rate and config.run.until_return is None:
            goal += ", the env's reward_threshold,"
        if run.steps_to_success is not None:
            print(f"{name} reached {goal} at step {run.steps_to_success:,}.")
        elif config.run.stops_early:
            print(f"{name} was not confirmed to reach {goal} within the budget.")
            print(f"To train on: {resume} --steps {2 * run.steps}")
    if (step := run.summary.get("policy_step", run.steps)) < run.steps:
        print(f"The policy is that of step {step:,}, which played better than the last.")
    episodes = f"{run.evaluation_episodes} fresh" if run.evaluation_episodes else "the last training"
    print(f"On {episodes} episodes: {describe(run.summary)}")
    print_cut_episodes(run.summary, f"{evaluate} --max-length N")
    for sentence in run.diagnosis:
        print(sentence.replace("offtrail resume FOLDER", resume))
    video = " --video agent.gif" if run.renders else ""
    print(f"Next: {evaluate}{video}")


def _rescue(search: Mapping[str, Any]) -> str:
    paths = search["paths"]
    outcome = (
        f"and ended with starts along {paths:,} path{'s' * (paths > 1)}" if paths else "but kept no path"
    )
    return f"At step {search['began_at']:,} {search['reason']}, so the run searched, {outcome}."


def _methods_used(config: Config, summary: Mapping[str, Any]) -> list[str]:
    run, search = config.run, summary.get("search")
    used = {
        run.agent: True,
        "no bonus" if run.bonus == "none" else f"the bonus {run.bonus}": True,
        f"the weights of {run.init}": run.init,
        "demonstrations" if len(run.demo or ()) > 1 else "a demonstration": run.demo,
        "hindsight relabelling": run.her,
        "PotER": run.poter,
        "forced actions": summary.get("dares"),
        "self-imitation": run.sil or summary.get("imitation"),
    }
    if search and config.searches:
        used[f"{search['steps']:,} steps of search (restoring by {search['restoring']})"] = True
    return [name for name, on in used.items() if on]


def print_cut_episodes(result: Mapping[str, Any], remedy: str) -> None:
    if cut := result["cut_episodes"]:
        print(f"{cut} of them did not end, and were cut and counted as they stood. For longer ones: {remedy}")


def print_search(run: Run) -> None:
    endings = {"dry": "Found nothing more", "target": "Reached the target", "budget": "Finished"}
    print(f"{endings[run.stopped_by]} after {run.steps:,} steps and {run.cpu_seconds:,.0f} CPU seconds.")
    outcome = {True: "  success", False: "  no success", None: ""}[run.success]
    print(describe_search(run.summary) + outcome)
    if run.privileged:
        print(f"The cells read {run.privileged}.")
    if run.copying_fault:
        print(f"The env was replayed, not copied. {run.copying_fault}")
    names = [name for name in ("best.json", "best.gif", "map.png") if (run.path / name).exists()]
    print(f"{', '.join(names)} are in {run.path}")
