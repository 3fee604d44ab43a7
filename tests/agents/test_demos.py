"""Learning from a search's folder, or from a user's seed and actions."""

import json

import pytest
import search_envs as worlds
from runs import tiny_run
from typer.testing import CliRunner

import offtrail
from offtrail import InputError
from offtrail.cli import app
from offtrail.experiments.folder import RunFolder

RIGHT = {"seed": 3, "actions": [1] * 25}


def written(tmp_path, record, name="demo.json"):
    (tmp_path / name).write_text(record if isinstance(record, str) else json.dumps(record), "utf-8")
    return tmp_path / name


def test_the_command_learns_from_a_searchs_folder_with_no_search_of_its_own(tmp_path):
    offtrail.search("TrapLock-v0", out=tmp_path / "found", progress=False)
    command = f"train TrapLock-v0 --demo {tmp_path}/found --no-search --until-success 0.9 --steps 20k --out"
    result = CliRunner().invoke(app, [*command.split(), str(tmp_path / "run")])
    assert "a demonstration" in result.output, result.output
    summary = RunFolder(tmp_path / "run").read_summary()
    assert summary["steps_to_success"]
    assert summary["search"]["steps"] < 1500


@pytest.mark.parametrize("env", [worlds.Corridor, worlds.Sealed])
@pytest.mark.parametrize("agent", ["ppo", "dqn"])
def test_each_demonstration_is_kept_and_the_run_resumes_without_its_files(env, agent, tmp_path):
    longer = "\ufeff" + json.dumps({"Seed": 3, "ACTIONS": [0, *[1] * 25]}, indent=1).replace("\n", "\r\n")
    demos = [written(tmp_path, RIGHT), written(tmp_path, longer, "longer.json")]
    run = tiny_run(env, tmp_path / "run", agent=agent, bonus="none", demo=demos, steps=1500)
    for demo in demos:
        demo.unlink()
    run = offtrail.resume(run.path, 3000, env=env, progress=False)
    assert run.summary["search"]["paths"] == 2
    assert RunFolder(run.path).read_metrics()[-1]["search/reach"] > 0


@pytest.mark.parametrize(
    ("env", "record", "words"),
    [
        (worlds.Corridor, RIGHT | {"actions": [1] * 30}, "at step 25 of 30, the episode ends"),
        (worlds.Corridor, RIGHT | {"actions": [1] * 24}, "at step 24 of 24, it has reached no success"),
        (worlds.Corridor, RIGHT | {"return": 2}, "at step 25 of 25, the return is 1, where the file says 2"),
        (worlds.Masked, RIGHT | {"actions": [1, 1, 4, 1]}, "at step 3 of 4, the action is illegal"),
        (worlds.Corridor, RIGHT | {"actions": [1, 7]}, "actions"),
        (worlds.Corridor, RIGHT | {"actions": [1, "left"]}, "actions"),
        (worlds.Corridor, RIGHT | {"actions": [[1, 1], [1]]}, "actions"),
        (worlds.Corridor, RIGHT | {"actions": []}, '"actions"'),
        (worlds.Corridor, RIGHT | {"seed": -1}, '"seed"'),
        (worlds.Corridor, [1, 1], '"seed"'),
        (worlds.Corridor, "{seed: 1}", "not valid JSON"),
    ],
)
def test_a_demonstration_that_does_not_replay_is_refused_before_anything_is_written(
    env, record, words, tmp_path
):
    with pytest.raises(InputError, match=f"demo.json cannot be used.*{words}"):
        tiny_run(env, tmp_path / "run", demo=written(tmp_path, record))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "Cannot read"),
        ({"demo": 3}, "name of a file"),
        ({"task": {"reward_weight": 0}}, "--demo follows"),
    ],
)
def test_a_demonstration_that_cannot_be_had_is_refused(settings, words, tmp_path):
    with pytest.raises(InputError, match=words):
        tiny_run(worlds.Corridor, tmp_path / "run", **{"demo": tmp_path / "none.json"} | settings)


def test_a_demonstration_outlasts_a_search_that_fails(tmp_path, monkeypatch):
    class Varied(worlds.Corridor):  # whose other seeds are searched at once
        def extra(self):
            return self.np_random.random()

    monkeypatch.setattr("offtrail.search.searching.Search.advance", lambda *_: 1 / 0)
    run = tiny_run(
        Varied, tmp_path / "run", demo=written(tmp_path, RIGHT), steps=3000, search={"later_share": 0.8}
    )
    assert "ZeroDivisionError" in run.search_refusal
    assert RunFolder(run.path).read_metrics()[-1]["search/reach"] > 0
