"""What a sweep file means, and how its mistakes are told."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from offtrail import InputError
from offtrail.core.tables import flatten
from offtrail.experiments import sweeps
from offtrail.experiments.sweeps.grid import expand, parse_lists, read_sweep

ENV = "MiniGrid-Empty-5x5-v0"
FILE = f'env = ["{ENV}"]\nbonus = ["none", "rnd"]\nseed = [0, 1]\nsteps = "5k"\n\n[ppo]\nlr = [0.1, 0.2]\n'
values = st.lists(st.integers(0, 9), min_size=1, max_size=3, unique=True)


def labels(*arguments, **keywords):
    return [job.label for job in sweeps.plan(*arguments, **keywords)]


@given(values, values, values)
def test_lists_at_any_depth_multiply(a, b, c):
    tables = expand({"a": a, "s": {"b": b, "t": {"c": c, "whole": [[1, 2]]}}}, {})
    expected = [{"a": x, "s.b": y, "s.t.c": z, "s.t.whole": [1, 2]} for x, y, z in itertools.product(a, b, c)]
    assert list(map(flatten, tables)) == expected


def test_cases_lie_over_the_file_and_overrides_over_both():
    sweep = {"a": [1, 2], "b": 0, "c": 0, "case": [{"b": 1, "c": 1}, {"a": 3}]}
    tables = [tuple(table.values()) for table in expand(sweep, {"c": 9})]
    assert tables == [(1, 1, 9), (2, 1, 9), (3, 0, 9)]


@pytest.mark.parametrize("text", ['["e3b+rnd", "none", 2]', "[e3b+rnd,none,2]", "[ e3b+rnd , 'none', 2, ]"])
def test_a_list_survives_the_shell(text):
    assert parse_lists([f"a.b={text}"]) == {"a": {"b": ["e3b+rnd", "none", 2]}}


def test_a_setting_that_does_not_apply_makes_no_more_runs():
    sweep = {"env": ENV, "bonus": ["none", "rnd", "RND"], "seed": [1, 0, 1], "reward": {"beta": [0.1, 0.2]}}
    choices = ["bonus=none", "bonus=rnd reward.beta=0.1", "bonus=rnd reward.beta=0.2"]
    assert labels(sweep) == [f"{choice} seed={seed}" for seed in (0, 1) for choice in choices]


def test_only_keeps_runs_before_the_others_are_checked():
    sweep = {"env": [ENV, "NotInstalled-v0"], "bonus": ["none", "rnd", "icm"], "reward": {"beta": 1.0}}
    assert labels(sweep, only=[f"env={ENV}", "bonus=none"]) == ["seed=0"]
    assert labels(sweep, only=[f"env={ENV}", "bonus=[RND,icm]"]) == ["bonus=rnd seed=0", "bonus=icm seed=0"]
    with pytest.raises(InputError, match="No run of this sweep has bonus=e3b"):
        sweeps.plan(sweep, only=["bonus=e3b"])


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + FILE.replace("\n", "\r\n"),
        FILE.replace("bonus", "Bonus").replace("rnd", "RND").replace("ppo", "PPO"),
        FILE.replace('"5k"', "5e3").replace("\n[ppo]\n", "\n\n# the learner\nppo."),
        FILE + '[[Case]]\nAgent = "ppo"\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_same_runs(tmp_path, text):
    (tmp_path / "clean.toml").write_text(FILE)
    (tmp_path / "saved.toml").write_bytes(text.encode())
    clean, saved = (
        [job.name for job in sweeps.plan(tmp_path / f"{name}.toml")] for name in ("clean", "saved")
    )
    assert len(set(clean)) == 8
    assert saved == clean


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"bonus": ["rnd", "e3bb"]}, "Did you mean 'e3b'"),
        ({"seeds": [0, 1]}, "Did you mean 'seed'"),
        ({"seed": [0, -1]}, "seed must be at least 0"),
        ({"seed": [0, [1]]}, "seed must be a whole number"),
        ({"seed": []}, "list for seed is empty"),
        ({"ppo": {"lr": [0.1, "fast"]}}, "ppo.lr must be a number"),
        ({"ppo": [{"lr": 0.1}]}, r"\[\[case\]\]"),
        ({"case": {"seed": 1}}, "double brackets"),
        ({"dqn": {"lr": [0.1, 0.2]}}, "No run of this sweep uses the dqn settings"),
        ({"bonus": ["e3b", "rnd"], "reward": {"ridge": 1.0}}, "In the runs with bonus=rnd"),
        ({"agent": ["ppo", "sac"]}, "In the runs with agent=sac"),
        ({"seed": list(range(50_001)), "steps": [1, 2]}, "100,002 runs, and the limit is 100,000"),
        ({"ppo": {str(n): list(range(10)) for n in range(5000)}}, "the limit is 100,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_anywhere_is_found_while_planning(change, words):
    with pytest.raises(InputError, match=words):
        sweeps.plan({"env": ENV} | change)


def test_an_edited_maze_is_another_run(tmp_path):
    maze, names = tmp_path / "maze.txt", []
    for row in ["#S.G#", "#S.G#\r", "#SG.#"]:
        maze.write_bytes(f"#####\n{row}\n#####\n".encode())
        names += [job.name for job in sweeps.plan({"env": str(maze), "agent": "q"})]
    assert names[0] == names[1] != names[2]


def test_an_unknown_source_is_named():
    with pytest.raises(InputError, match="Did you mean 'table14'"):
        read_sweep("tabel14")
    with pytest.raises(InputError, match=r"Cannot read missing\.toml"):
        read_sweep("missing.toml")


RUNS = {
    "q1": 170,
    "q2": 250,
    "q3": 290,
    "q4": 170,
    "q5": 180,
    "q6": 102,
    "q7": 42,
    "table1": 45,
    "table14": 120,
}
RUNS |= {"q1-mario": 160, "q2-mario": 240, "q3-mario": 280, "q4-mario": 160, "q5-mario": 160}


@pytest.mark.parametrize("name", sweeps.studies())
def test_each_study_is_valid_and_has_the_runs_of_its_question(name):
    envs = " ".join(table["env"] for table in expand(read_sweep(name), {}))
    for word, module in {"Mario": "gym_super_mario_bros", "Procgen": "envpool", "ALE": "ale_py"}.items():
        if word in envs:
            pytest.importorskip(module)
    assert len(sweeps.plan(name)) == RUNS[name]


def test_the_questions_share_their_baseline_and_take_overrides():
    overrides = [f"env={ENV}", "steps=1k", "seed=[3,4]", "bonus=rnd"]
    plans = [sweeps.plan(f"q{number}", overrides) for number in range(1, 6)]
    assert len(set.intersection(*({job.name for job in jobs} for jobs in plans))) == 2
    assert {(job.table["env"], job.table["steps"], job.seed) for job in plans[0]} == {
        (ENV, 1000, 3),
        (ENV, 1000, 4),
    }
