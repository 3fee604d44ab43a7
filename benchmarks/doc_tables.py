"""The manual's tables, as rows of text made from results/. A function's name is its marker in a page."""

import math
import re
import statistics
from collections import defaultdict

import ablation_rules
import ablation_search
import real_tasks
from tables import read

from offtrail.experiments.evaluation.episodes import rate_interval

Rows = list[list[str]]


def grouped(rows: list[dict], *keys: str) -> dict[tuple, list[dict]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def column(rows: list[dict], key: str) -> list[float]:
    """An empty cell is a success that never came."""
    return [float(row[key] or math.inf) for row in rows]


def count(steps: float | str) -> str:
    steps = float(steps or math.inf)
    if steps == math.inf:
        return "never"
    return f"{steps / 1e6:.3g}M" if steps >= 999_500 else f"{steps / 1e3:.3g}k"


def spread(values: list[float], show=count) -> str:
    """The median, and the range over seeds."""
    low, middle, high = show(min(values)), show(statistics.median(values)), show(max(values))
    return middle if low == high else f"{middle} ({low}-{high})"


def is_solved(row: dict) -> bool:
    """It passed a check, and the target is not above the 95% interval of any later episodes."""
    if not row["steps_to_success"] or "eval_episodes" not in row:
        return bool(row["steps_to_success"])
    target = float(re.search(r"--until-success (\S+)", row["flags"])[1])
    return rate_interval(float(row["eval_success"]), int(row["eval_episodes"]))[1] >= target


def solved(rows: list[dict]) -> str:
    return f"{sum(map(is_solved, rows))}/{len(rows)}"


def task_name(env: str) -> str:
    return env.replace("MiniGrid-", "").removesuffix("-v0") if "MiniGrid" in env else env


def variant_name(variant: str) -> str:
    name = "rapid" if "rapid" in variant else variant.removeprefix("--bonus ").removeprefix("--set ")
    return f"`{name}`" if name else "default"


def plain(name: str, **headings: str) -> Rows:
    def show(cell: str) -> str:
        return f"{int(cell):,}" if cell.isdigit() else cell

    return [list(headings.values()), *([show(row[key]) for key in headings] for row in read(name))]


def learning(*names: str) -> Rows:
    groups = grouped([row for name in names for row in read(f"learning_{name}")], "env")
    rows = [["Task", "Solved", "Steps to success", "Search steps", "CPU seconds", "Success"]]
    for (env,), seeds in groups.items():
        rows.append([task_name(env), solved(seeds)])
        rows[-1].append(spread(column(seeds, "steps_to_success")))
        searched = statistics.median(column(seeds, "search_steps"))
        rows[-1].append(count(searched) if searched else "0")
        rows[-1].append(f"{statistics.median(column(seeds, 'cpu_seconds')):.0f}")
        rows[-1].append(spread(column(seeds, "eval_success"), "{:.2f}".format))
    searched = any(row[3] != "0" for row in rows[1:])
    return rows if searched else [row[:3] + row[4:] for row in rows]


def dense() -> Rows:
    rows = [["Task", "Steps", "offtrail", "Plain PPO", "Random"]]
    for (env, budget), runs in grouped(read("learning_bonus_dense"), "env", "budget").items():
        returns = (
            statistics.median(column(seeds, "eval_return")) for seeds in grouped(runs, "variant").values()
        )
        rows.append([env, count(budget), *(f"{float(f'{each:.3g}'):g}" for each in returns)])
    return rows


def methods(*names: str) -> Rows:
    columns = {name: grouped(read(f"learning_{name}"), "variant") for name in names}
    columns = {
        task_name(next(iter(groups.values()))[0]["env"]): groups for groups in columns.values() if groups
    }
    rows = [["Bonus", *columns]]
    for variant in next(iter(columns.values()), ()):
        cells = [groups.get(variant) for groups in columns.values()]
        rows.append([variant_name(*variant)])
        for seeds in cells:
            if not seeds:
                rows[-1].append("not run")
                continue
            steps, cost = map(
                statistics.median, (column(seeds, "steps_to_success"), column(seeds, "cpu_seconds"))
            )
            rows[-1].append(f"{count(steps)}, {cost:.0f} s, {solved(seeds)}")
    return rows


def ablation(part: str) -> Rows:
    """Each run beside that of the same source and seed with every rule. A miss counts its budget."""
    runs = grouped(read("ablation"), "source", "rule", "kind", "env")

    def ratio(source: str, rule: str, kind: str, env: str) -> float:
        key = {"search-path": "length", "search-time": "cpu_ms", "coverage": "cells"}.get(kind, "steps")
        without, whole = (
            {row["seed"]: max(int(row[key]), 1) for row in runs[source, arm, kind, env]}
            for arm in (rule, "none")
        )
        return statistics.geometric_mean(cost / whole[seed] for seed, cost in without.items())

    rows = [["Rule", "Tasks", "Steps without it", "Most affected"]]
    for name, rule in ablation_rules.RULES.items():
        if (name in ablation_search.RULES) != (part == "search"):
            continue
        ratios = {key[2:]: ratio(*key) for key in runs if key[1] == name}
        worse = sorted((key for key in ratios if ratios[key] >= 1.2), key=ratios.get, reverse=True)
        named = [
            f"{_short(env)}{' †' * kind.startswith('bonus')} {ratios[kind, env]:.1f}"
            for kind, env in worse[:2]
        ]
        mean = f"{statistics.geometric_mean(ratios.values()):.2f}" if ratios else ""
        rows.append([rule.what, str(len(ratios)), mean, ", ".join(named)])
    return rows


def _short(env: str) -> str:
    return re.sub(r"^(.*[:/])?(MiniGrid-|Trap)?|-v\d$", "", env)


def published() -> Rows:
    """The RLeXplore paper's returns beside ours. The higher of each two is bold."""
    rows = [["Task", "The paper's run", "Steps", "Return", "Our run", "Steps", "Return"]]
    for paper in read("../published"):
        key = f"MiniGrid-{paper['task']}-v0", paper["bonus"] and f"--bonus {paper['bonus']}"
        if seeds := grouped(read(f"learning_{paper['table']}"), "env", "variant").get(key):
            steps, ours = (statistics.median(column(seeds, name)) for name in ("steps", "eval_return"))
            both = float(paper["their_return"]), round(ours, 2)
            theirs, own = (f"**{x:.2f}**" if x > min(both) else f"{x:.2f}" for x in both)
            method = paper["their_method"].replace("*", " †")
            rows.append([paper["task"], method, paper["their_steps"], theirs, variant_name(key[1])])
            rows[-1] += [count(steps), own]
    return rows


def _real_name(task: real_tasks.RealTask) -> str:
    return task.env.rpartition(":")[2].removeprefix("dm_control/")


def yardstick(group: str) -> Rows:
    """Each cell is the median score and, if it was trained, after how many steps. Bold reaches the target."""
    runs = grouped(read("yardstick"), "env", "arm")

    def cell(task: real_tasks.RealTask, arm: str) -> str:
        if not (seeds := runs.get((task.env, arm))):
            return ""
        score = statistics.median(column(seeds, "score"))
        shown = f"{score:.0%}" if task.metric == "success" else f"{float(f'{score:.3g}'):g}"
        shown = f"**{shown}**" if score >= task.target else shown
        steps = "" if arm == "random" else f" at {count(statistics.median(column(seeds, 'steps')))}"
        return shown + steps + " †" * (len(seeds) == 1)

    def best_peer(task: real_tasks.RealTask) -> str:
        def rank(arm: str) -> tuple[float, float]:
            score, steps = (statistics.median(column(runs[task.env, arm], key)) for key in ("score", "steps"))
            return min(score, task.target), -steps

        peer = max((arm for arm in ("sb3", "sbx") if (task.env, arm) in runs), key=rank, default="")
        return peer and f"{peer.upper()}: {cell(task, peer)}"

    rows = [["Task", "Target", "offtrail", "Random", "Plain PPO", "Best peer"]]
    for task in getattr(real_tasks, group.upper()):
        target = f"{task.target:.0%}" if task.metric == "success" else f"{task.target:g}"
        rows.append([_real_name(task), f"{target} in {count(task.budget)}"])
        rows[-1] += [cell(task, arm) for arm in ("offtrail", "random", "ppo")] + [best_peer(task)]
    return rows


def yardstick_race() -> Rows:
    """A peer that missed the target counts with the time that it had, so its ratio is a lower bound."""
    runs, ratios = grouped(read("yardstick"), "env", "arm"), {"sb3": [], "sbx": []}
    rows = [["Task", "offtrail", "SB3", "Ratio", "SBX", "Ratio"]]
    for task in real_tasks.TUNING:
        if task.is_raced and all((task.env, arm) in runs for arm in ("offtrail", *ratios)):
            ours = column(runs[task.env, "offtrail"], "cpu_seconds")
            rows.append([_real_name(task), spread(ours, "{:.0f}".format)])
            for peer, found in ratios.items():
                seeds = runs[task.env, peer]
                theirs = column(seeds, "cpu_seconds")
                over = "over " * (2 * sum(row["reached"] == "True" for row in seeds) <= len(seeds))
                found.append(statistics.median(theirs) / statistics.median(ours))
                rows[-1] += [over + spread(theirs, "{:.0f}".format), f"{over}{found[-1]:.1f}"]
    means = [f"**over {statistics.geometric_mean(found):.1f}**" for found in ratios.values()]
    return [*rows, ["Geometric mean", "", "", means[0], "", means[1]]]


def agent_speed() -> Rows:
    rows = [["Case", "offtrail", "Peer", "Ratio"]]
    for row in read("agent_speed"):
        speeds = (f"{int(row[f'{side}_steps_per_second']):,}" for side in ("offtrail", "peer"))
        rows.append([row["case"], *speeds, "{ratio} ({lowest_ratio}-{highest_ratio})".format(**row)])
    return rows


def wrappers() -> Rows:
    return plain("wrappers", wrapper="Wrapper", env="Env", envs="Envs", env_step_us="µs")


def interfaces_start() -> Rows:
    return plain("interfaces_start", job="Job", cpu_seconds="CPU seconds")


def features() -> Rows:
    return plain("features", job="Job", small="Small", large="Large")


def interfaces_threads() -> Rows:
    rows = [["The env", "Two threads", "With overlap"]]
    for (env,), ways in grouped(read("interfaces_threads"), "env").items():
        alone, *speeds = column(ways, "steps_per_second")
        rows.append([env, *(f"{speed / alone:.2f}" for speed in speeds)])
    return rows


def reward_speed() -> Rows:
    rows = [["Method", "minigrid", "atari", "vectors", "All samples"]]
    for (method,), workloads in grouped(read("reward_speed"), "method").items():
        rows.append([method, *(row["ratio"] for row in workloads), workloads[-1]["all_samples"]])
    return rows


def reward_costs() -> Rows:
    costs = {"rollout_ms": "Rollout, ms", "step_1_ms": "Step, ms", "late_us": "Late, µs"}
    return plain("reward_costs", method="Method", **costs)


def suite_atari_speed() -> Rows:
    rows = [["Update proportion", "offtrail", "Peer", "Ratio"]]
    for (share,), sides in grouped(read("suite_atari_speed"), "update_proportion").items():
        speeds = [column(seeds, "steps_per_cpu_second") for seeds in grouped(sides, "side").values()]
        ratios = [ours / theirs for ours, theirs in zip(*speeds, strict=True)]
        rows.append([share, *(f"{statistics.median(side):.0f}" for side in speeds)])
        rows[-1].append(spread(ratios, "{:.2f}".format))
    return rows


def suite_scores() -> Rows:
    def cell(row: dict | None) -> str:
        if row is None:
            return ""
        mean, error = (float(row[key]) for key in ("mean_return", "return_standard_error"))
        shown = f"{mean:,.0f} ± {error:.3g}" if mean >= 1000 else f"{mean:.3g} ± {error:.2g}"
        shown += f", {float(row['success_rate']):.0%}" if float(row["success_rate"] or 0) else ""
        shown += f" ({float(row['task/progress']):.0%})" if row["task/progress"] else ""
        return shown + (f" at {count(row['steps'])}" if row["steps"] else "")

    runs = defaultdict(dict)
    for row in read("suite_scores"):
        policy, comma, levels = row["policy"].partition(",")
        runs[row["run"] + comma + levels][policy] = row
    rows = [["Run", "Episodes", "offtrail", "CPU minutes", "No exploration", "Random"]]
    for name, arms in runs.items():
        own = arms["default"]
        rows.append([name, own["episodes"], cell(own), f"{float(own['cpu_seconds']) / 60:.0f}"])
        rows[-1] += [cell(arms.get("none")), cell(arms.get("random"))]
    return rows


def _mazes(rows: list[dict], *keys: str) -> Rows:
    def cell(row: dict) -> str:
        missed = "" if row["solved"] == row["runs"] else f", {row['solved']} solved"
        quartiles = f" ({count(row['lower_quartile'])}-{count(row['upper_quartile'])})"
        return count(row["median"]) + ("" if row["median"] == "inf" else quartiles) + missed

    groups = grouped(rows, *keys)
    heading = [*(key.capitalize() for key in keys), *(row["maze"] for row in next(iter(groups.values())))]
    return [heading, *([*names, *map(cell, mazes)] for names, mazes in groups.items())]


def poter_mazes(lr: str) -> Rows:
    rows = [row for row in read("poter_mazes") if row["lr"] == lr and row["d_o"] in ("", "1")]
    return _mazes(rows, "method", "replay")


def poter_networks() -> Rows:
    runs = grouped(read("poter_networks"), "learner", "poter")
    rows = [["Learner", "Solved alone", "With PotER", "Steps to success", "Final success rate"]]
    for learner in dict.fromkeys(learner for learner, _ in runs):
        seeds = runs[learner, "True"]
        rows.append([learner, solved(runs[learner, "False"]), solved(seeds)])
        rows[-1].append(spread(column(seeds, "steps_to_success")))
        rows[-1].append(spread(column(seeds, "success_rate"), "{:.2f}".format))
    return rows


def search_atari() -> Rows:
    rows = [["Case", "Reached", "Steps", "Return", "CPU seconds"]]
    whole = "{:,.0f}".format
    shown = {"steps": count, "replayed_return": whole, "cpu_seconds": whole}
    for (case,), seeds in grouped(read("search_atari"), "case").items():
        cells = (spread(column(seeds, key), show) for key, show in shown.items())
        rows.append([case, f"{sum(row['reached'] == 'True' for row in seeds)}/{len(seeds)}", *cells])
    return rows
