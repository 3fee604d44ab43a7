"""Which runs are compared with which, and what is said about the rest."""

import json
import shutil

import numpy as np
import pytest
from run_folders import write_run, write_seeds

from offtrail import InputError
from offtrail.reports import compare, load_runs, tables
from offtrail.reports.notes import cautions


def compared(root, ranges=None, **options):
    return compare(load_runs([root])[0], ranges, **options)


def column(table, name):
    return {row["method"]: getattr(row[name], "value", row[name]) for row in table.rows}


def left_out(root):
    runs, problems = load_runs([root])
    rows = tables.left_out(compare(runs), problems).rows
    return {row["folder"].removeprefix(f"{root}/"): row["why"] for row in rows}


def test_methods_are_named_by_the_settings_that_differ(tmp_path):
    write_seeds(tmp_path, [0.1, 0.3], ppo={"lr": 0.1})
    write_seeds(tmp_path, [0.4, 0.6], "a", bonus="rnd", ppo={"lr": 0.1}, reward={"beta": 10.0})
    write_seeds(tmp_path, [0.7, 0.9], "b", bonus="rnd", ppo={"lr": 0.1}, reward={"beta": 2.0})
    write_seeds(tmp_path, [1.0, 1.0], "c", bonus="e3b", ppo={"lr": 0.1}, reward={"beta": 3.0, "ridge": 1})
    returns = column(tables.results(compared(tmp_path)), "return")
    assert list(returns) == ["no bonus", "e3b", "rnd, reward.beta=2", "rnd, reward.beta=10"]
    assert list(returns.values()) == pytest.approx([0.2, 1.0, 0.8, 0.5])
    assert column(tables.settings(compared(tmp_path)), "reward.beta")["e3b"] == "3"


@pytest.mark.parametrize(
    "change",
    [
        {"steps": 2000},
        {"until_success": 0.9},
        {"agent": "dqn"},
        {"poter": True},
        {"ppo": {"lr": 1.0000001e-3}},
        {"reward": {"rnd": {"beta": 1}}},
        {"task": {"options": {"stages": ["1-1"]}}},
    ],
    ids=str,
)
def test_runs_that_differ_in_any_setting_are_never_averaged(tmp_path, change):
    settings = {"bonus": "rnd", "ppo": {"lr": 1e-3}, "poter": False}
    write_run(tmp_path / "a", 0.2, **settings)
    write_run(tmp_path / "b", 0.8, seed=1, **settings | change)
    assert sorted(column(tables.results(compared(tmp_path)), "return").values()) == [0.2, 0.8]


def test_settings_that_follow_the_env_or_only_log_make_no_new_method(tmp_path):
    write_run(tmp_path / "a", 0.2, env="A", task={"num_envs": 8}, log={"wandb": "x"})
    write_run(tmp_path / "b", 0.2, env="A", task={"num_envs": 8}, seed=1)
    write_run(tmp_path / "c", 0.8, env="B", task={"num_envs": 64}, steps=5000)
    assert column(tables.aggregates(compared(tmp_path)), "mean") == {"no bonus": 0.5}


def test_unfinished_and_repeated_runs_are_named_and_not_counted(tmp_path):
    write_seeds(tmp_path, [0.8, 0.6], "done")
    write_run(tmp_path / "failed", 0.0, seed=2, reached=300, status="failed", error="NaN in env 3")
    write_run(tmp_path / "running", 0.0, seed=3, reached=500, status="running")
    write_run(tmp_path / "short", 0.0, seed=4, reached=500)
    shutil.copytree(tmp_path / "done-0", tmp_path / "twin")
    (tmp_path / "sweep.txt").write_text("done-0\nnever\n")
    assert left_out(tmp_path) == {
        "failed": "failed at 300 of 1,000 steps: NaN in env 3",
        "never": "planned by a sweep, but never began training",
        "running": "running at 500 of 1,000 steps",
        "short": "stopped at 500 of 1,000 steps",
        "twin": f"has the same settings and seed as {tmp_path / 'done-0'}",
    }
    (row,) = tables.results(compared(tmp_path)).rows
    assert (row["seeds"], row["unfinished"], row["return"].value) == (2, 3, pytest.approx(0.7))


def summary(**changes):
    whole = {"format": 1, "status": "finished", "steps": 1000, "mean_return": 1, "cpu_seconds": 1}
    return json.dumps(whole | changes).encode()


@pytest.mark.parametrize(
    ("file", "content"),
    [
        *((file, None) for file in ["config.toml", "summary.json", "metrics.jsonl"]),
        ("config.toml", b"env = "),
        ("config.toml", b"env = 3"),
        ("config.toml", b"\xff\xfe"),
        ("summary.json", b'{"format": 1, "sta'),
        ("summary.json", b"[]"),
        ("summary.json", summary(format=99)),
        ("summary.json", summary(mean_return=float("nan"))),
        ("summary.json", summary(mean_return=None)),
        ("summary.json", summary(steps_to_success="soon")),
        ("metrics.jsonl", b'{"steps": 1\n{"steps": 2}\n'),
        ("metrics.jsonl", b"[1]\n"),
    ],
)
def test_a_damaged_folder_is_named_with_its_file(tmp_path, file, content):
    _, broken = write_seeds(tmp_path, [0.5, 0.9], "run")
    (broken / file).unlink() if content is None else (broken / file).write_bytes(content)
    assert file in left_out(tmp_path)["run-1"]
    assert column(tables.results(compared(tmp_path)), "return") == {"no bonus": 0.5}


def test_a_folder_given_twice_or_through_a_link_counts_once(tmp_path):
    (run,) = write_seeds(tmp_path / "deep" / "er", [0.5])
    (tmp_path / "loop").symlink_to(tmp_path)
    (tmp_path / "deep" / "sweep.txt").write_text(f"er/{run.name}\n")
    runs, problems = load_runs([tmp_path, run, tmp_path / "deep"])
    assert (len(runs), problems) == (1, [])


def test_no_runs_is_an_error(tmp_path):
    with pytest.raises(InputError, match="No run can be read"):
        load_runs([tmp_path])
    with pytest.raises(InputError, match="not a folder"):
        load_runs([tmp_path / "missing"])


def test_unsolved_seeds_count_in_the_median(tmp_path):
    for bonus, times in {"none": [100, None, None], "rnd": [200, 600, None]}.items():
        for seed, steps in enumerate(times):
            write_run(tmp_path / f"{bonus}{seed}", bonus=bonus, seed=seed, steps_to_success=steps)
    table = tables.results(compared(tmp_path))
    assert column(table, "solved") == {"no bonus": 1, "rnd": 2}
    assert column(table, "steps to success") == {"no bonus": np.inf, "rnd": 600}
    assert table.as_text()[1][0][-2:] == ["unsolved", "unsolved"]


def test_stopping_at_success_does_not_favour_the_slow(tmp_path):
    """The slow method has had time to polish its return, and one of its seeds nearly made it."""
    stop = {"until_success": 0.95}
    write_seeds(tmp_path, [0.6, 0.6], bonus="rnd", reached=200, steps_to_success=200, **stop)
    write_run(tmp_path / "slow", 0.9, reached=500, steps_to_success=500, **stop)
    write_run(tmp_path / "unsolved", 0.7, seed=1, **stop)
    comparison = compared(tmp_path)
    assert left_out(tmp_path) == {}
    assert column(tables.aggregates(comparison), "mean") == pytest.approx({"no bonus": 0.25, "rnd": 0.8})
    assert column(tables.improvements(comparison), "probability") == {"rnd": 1}
    assert any("measured at different steps" in note for note in cautions(comparison))
    curve = next(iter(comparison.groups.values())).mean_at("mean_return", np.array([50, 500, 1000]))
    assert curve.value == pytest.approx([np.nan, (0.9 + 0.35) / 2, (0.9 + 0.7) / 2], nan_ok=True)


def test_returns_outside_the_unit_range_are_scaled_for_each_env(tmp_path):
    write_seeds(tmp_path, [-200, -180], env="Car")
    write_seeds(tmp_path, [-120, -100], env="Car", bonus="rnd")
    means = column(tables.aggregates(compared(tmp_path)), "mean")
    assert means == pytest.approx({"no bonus": 0.1, "rnd": 0.9})
    means = column(tables.aggregates(compared(tmp_path, {"Car": (-200, 0)})), "mean")
    assert means == pytest.approx({"no bonus": 0.05, "rnd": 0.45})
    with pytest.raises(InputError, match="Did you mean 'Car'"):
        compared(tmp_path, {"Cart": (0, 1)})


def test_a_bonus_is_compared_with_the_baseline_that_shares_its_learner(tmp_path):
    for memory, plain in [("none", 0.2), ("lstm", 0.8)]:
        write_run(tmp_path / f"none-{memory}", plain, ppo={"memory": memory})
        write_run(tmp_path / f"rnd-{memory}", 0.5, bonus="rnd", ppo={"memory": memory})
    chances = column(tables.improvements(compared(tmp_path)), "probability")
    assert chances == {"rnd, ppo.memory=lstm": 0, "rnd, ppo.memory=none": 1}


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"steps": 2000}, "Unequal budgets on Grid-v0 (1,000; 2,000 steps)"),
        ({"until_success": 0.5}, "until_success differs"),
        ({"versions": {"offtrail": "0.2.0"}}, "0.1.0; 0.2.0"),
        ({"evaluation_episodes": 0}, "come from training"),
        ({"env": "Other"}, "for lack of a run on some env: no bonus; rnd"),
    ],
)
def test_what_is_not_like_for_like_is_said(tmp_path, other, words):
    write_seeds(tmp_path, [0.5] * 10)
    assert not list(cautions(compared(tmp_path)))
    write_run(tmp_path / "other", bonus="rnd", **other)
    assert any(words in note for note in cautions(compared(tmp_path)))


@pytest.mark.parametrize("returns", [[0, 1, 1], [1, 0, 1], [0, 0, 0, 1], [0.3, 0.9, 0.1, 0.5, 0.45, 0.2]])
def test_a_band_ends_at_the_interval_in_the_table(tmp_path, returns):
    write_seeds(tmp_path, returns)
    comparison = compared(tmp_path)
    (result,), (scores,) = tables.results(comparison).rows, tables.aggregates(comparison).rows
    last = tables.curves(comparison).rows[-1]
    assert (last["steps"], last["metric"]) == (1000, "mean_return")
    assert [last["mean"], last["low"], last["high"]] == pytest.approx(list(map(float, result["return"])))
    assert list(map(float, scores["mean"])) == pytest.approx(list(map(float, result["return"])))
    assert len(returns) != 3 or (last["low"], last["high"]) == pytest.approx((0, 1))


def test_labels_order_and_baseline_are_the_users(tmp_path):
    write_seeds(tmp_path, [0.1, 0.2])
    write_seeds(tmp_path, [0.4, 0.6], "a", bonus="rnd", reward={"beta": 1.0})
    write_seeds(tmp_path, [0.5, 0.9], "b", bonus="rnd", reward={"beta": 2.0})
    labels = ["none=PPO", "rnd, reward.beta=1=RND (b=1)", "grid-v0=The grid"]
    order = ["rnd, reward.beta=2", "RND (b=1)"]
    comparison = compared(tmp_path, {"Grid-v0": (0, 2)}, labels=labels, order=order, baseline="RND (b=1)")
    rows = tables.results(comparison).rows
    assert [(row["env"], row["method"]) for row in rows] == [("The grid", name) for name in [*order, "PPO"]]
    assert column(tables.improvements(comparison), "probability") == {"rnd, reward.beta=2": 0.75, "PPO": 0}
    assert comparison.scales["The grid"].high == 2
    with pytest.raises(InputError, match="two rows"):
        compared(tmp_path, labels={"rnd, reward.beta=1": "no bonus"})


def test_runs_that_searched_are_kept_apart_and_are_no_baseline(tmp_path):
    write_run(tmp_path / "plain", 0.1)
    write_run(tmp_path / "replayed", 0.9, seed=1, search={"restoring": "replay"})
    assert column(tables.improvements(compared(tmp_path)), "over") == {"no bonus, searched": "no bonus"}
    write_run(tmp_path / "copied", 0.7, seed=2, search={"restoring": "copy"})
    assert sorted(column(tables.results(compared(tmp_path)), "return").values()) == [0.1, 0.7, 0.9]


def test_an_automatic_search_is_named_without_its_settings_and_its_split_is_explained(tmp_path):
    write_run(tmp_path / "plain", 0.1)
    for seed, search in enumerate([None, {"restoring": "copy"}]):
        config = write_run(tmp_path / f"auto{seed}", bonus="rnd", seed=seed, search=search) / "config.toml"
        config.write_text(config.read_text() + '[search]\nenabled = "auto"\nseeds = 4\n')
    names = [method.name for method in compared(tmp_path).methods]
    assert names == ["no bonus", "rnd, search=auto", "rnd, search=auto, searched"]
    assert any("fair sample" in note for note in cautions(compared(tmp_path)))


def test_a_first_reward_that_never_came_differs_from_one_that_was_not_recorded(tmp_path):
    write_run(tmp_path / "old")
    write_run(tmp_path / "never", bonus="e3b", coverage=30, steps_to_first_reward=None)
    write_run(tmp_path / "soon", bonus="rnd", coverage=50, steps_to_first_reward=70)
    comparison = compared(tmp_path)
    assert [row[-2:] for row in tables.results(comparison).as_text()[1]] == [
        ["-", "-"],
        ["never", "30"],
        ["70", "50"],
    ]
    ends = {
        row["method"]: row["mean"] for row in tables.curves(comparison).rows if row["metric"] == "coverage"
    }
    assert ends == {"e3b": 30, "rnd": 50}
