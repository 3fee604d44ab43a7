import itertools
import json
import os
import signal
import time

import gymnasium as gym
import numpy as np
import pytest
import search_envs
from commands import call, spawn
from PIL import Image

import offtrail
from offtrail import InputError
from offtrail.core.errors import RunError
from offtrail.core.signals import Interrupted
from offtrail.experiments.checkpoint import read_checkpoint
from offtrail.experiments.search import results

pytestmark = pytest.mark.filterwarnings("ignore::offtrail.core.errors.Notice")


def replay_best(folder, env, **options):
    best = json.loads((folder / "best.json").read_text())
    envs = offtrail.envs.make(env, 1, **options)
    envs.reset(seed=best["seed"])
    score = sum(envs.step(np.array([action]))[1][0] for action in best["actions"])
    assert score == best["return"]
    return score


def rows(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("env", ["TrapSnake-v0", "Maze-B-v0"])
def test_the_command_writes_a_path_that_replays_and_its_pictures(env, tmp_path, capsys):
    assert call("search", env, "--until-return", 1, "--out", tmp_path) == 0
    assert "best return 1 in" in capsys.readouterr().out
    assert replay_best(tmp_path, env) == 1
    assert Image.open(tmp_path / "best.gif").n_frames > 10
    assert Image.open(tmp_path / "map.png").width > 100
    assert call("search", env, "--out", tmp_path) == 2
    assert "already holds a run" in capsys.readouterr().err


def test_report_reads_the_folder_and_eval_explains_itself(tmp_path, capsys):
    run = offtrail.search("TrapDeepSea10-v0", out=tmp_path / "s", progress=False)
    assert (run.stopped_by, run.success, run.restoring, run.coverage) == ("dry", True, "copy", 55)
    assert call("report", run.path, "--out", tmp_path / "report.html") == 0
    assert "TrapDeepSea10-v0" in (tmp_path / "report.html").read_text()
    assert call("eval", run.path) == 2
    assert "search" in capsys.readouterr().err


def test_a_function_without_frames_is_searched_drawn_and_extended(tmp_path):
    settings = {"search": {"cell": lambda observation, info: observation[0]}, "progress": False}
    run = offtrail.search(search_envs.Copyable, out=tmp_path, steps=600, **settings)
    assert Image.open(tmp_path / "best.gif").n_frames > 1
    with pytest.raises(InputError, match="Pass it again"):
        offtrail.resume(tmp_path, 1200, env=search_envs.Copyable)
    assert run.steps < 1200 <= offtrail.resume(tmp_path, 1200, env=search_envs.Copyable, **settings).steps


@pytest.mark.parametrize("render_modes", [[], ["rgb_array"]])
def test_an_env_that_cannot_draw_still_gets_a_gif(render_modes, tmp_path, monkeypatch):
    monkeypatch.setattr(search_envs.Corridor, "metadata", {"render_modes": render_modes})
    monkeypatch.setitem(
        gym.registry, "Undrawn-v0", gym.envs.registration.EnvSpec("Undrawn-v0", search_envs.Corridor)
    )
    assert offtrail.search("Undrawn-v0", out=tmp_path, until_return=1, progress=False).status == "finished"
    assert Image.open(tmp_path / "best.gif").n_frames > 1


@pytest.mark.parametrize("env", ["Pendulum-v1", "MiniGrid-DoorKey-5x5-v0"])
def test_best_json_says_how_to_replay_it_exactly(env, tmp_path, monkeypatch):
    monkeypatch.setattr(results, "write_gif", lambda *_: None)
    monkeypatch.chdir(offtrail.search(env, out=tmp_path, steps=3000, progress=False).path)
    best = json.loads((tmp_path / "best.json").read_text())
    exec(best["replay"], names := {})
    assert np.cumsum(names["rewards"])[-1] == best["return"] != 0


@pytest.mark.parametrize(
    ("at", "how", "settings"),
    [
        (0, "raise", {}),
        (2, "raise", {}),
        (20, "exit", {}),
        (20, "raise", {"threads": 2}),
        (20, "abort", {"threads": 2}),
    ],
    ids=["reset", "first steps", "exit", "worker", "worker dies"],
)
def test_a_crash_is_recorded_with_the_way_to_it(at, how, settings, tmp_path, monkeypatch):
    settings = settings | {"task": {"options": {"at": at, "how": how}}, "progress": False}
    settings["search"] = {"explorers": 3}  # finding the one that crashed may take processes for each
    monkeypatch.setattr(results, "write_gif", lambda *_: None)
    with pytest.raises(RunError, match=r"crash\.json"):
        offtrail.search(search_envs.Buggy, out=tmp_path, **settings)
    crash = json.loads((tmp_path / "crash.json").read_text())
    assert crash["reproduced"]
    assert ("status 3" if how == "abort" else "no sprite") in crash["error"]
    env = search_envs.Buggy(at=-1)
    places = [env.reset(seed=crash["seed"])[0][0]] + [env.step(action)[0][0] for action in crash["actions"]]
    assert places.index(at) == len(crash["actions"])
    monkeypatch.chdir(tmp_path)
    if how == "raise":
        with pytest.raises(KeyError, match="no sprite"):
            exec(crash["replay"], {"make_env": search_envs.Buggy})
    if at == 20:
        assert json.loads((tmp_path / "summary.json").read_text())["coverage"] >= 10
        assert json.loads((tmp_path / "best.json").read_text())["actions"]
    if "threads" not in settings:
        monkeypatch.setattr(search_envs.Buggy, "observe", search_envs.Corridor.observe)
        assert offtrail.resume(tmp_path, env=search_envs.Buggy, progress=False).success


def test_a_crash_that_only_saved_states_still_hold_is_told_apart(tmp_path, monkeypatch):
    class Tiles(search_envs.Corridor):
        count = 20

        def reset(self, **options):
            self.tiles = [0] * self.count
            return super().reset(**options)

        def step(self, action):
            result = super().step(action)
            self.tiles[int(result[0][0])] = 1
            return result

    monkeypatch.setattr(results, "write_gif", lambda *_: None)
    with pytest.raises(RunError, match="Once the env is mended"):
        offtrail.search(Tiles, out=tmp_path, progress=False)
    Tiles.count = 1000
    with pytest.raises(RunError, match=r"did not crash a new env.*start a new search"):
        offtrail.resume(tmp_path, env=Tiles, progress=False)


def test_an_env_that_opens_only_once_is_searched(tmp_path, monkeypatch):
    monkeypatch.setattr(search_envs.OneAtATime, "owner", os.getpid(), raising=False)
    settings = {"until_return": 1, "search": {"explorers": 2}, "progress": False}
    run = offtrail.search(search_envs.OneAtATime, out=tmp_path, **settings)
    assert (run.success, search_envs.OneAtATime.open) == (True, False)


def test_an_env_that_does_not_repeat_leaves_no_folder(tmp_path):
    with pytest.raises(InputError, match="does not repeat itself"):
        offtrail.search(search_envs.GlobalNumpy, out=tmp_path / "s")
    assert not (tmp_path / "s").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name an env"),
        (["TrapRooms-v0", "--set", "cell=info"], "search.cell"),
        (["TrapRooms-v0", "--set", "search.cell=ram"], "Valid values: auto, observation, info, pixels."),
        (["TrapRooms-v0", "--set", "search.cell=info"], "info['cell']"),
        (["TrapRooms-v0", "--set", "search.max_cells=3"], "at least 16"),
        (["TrapRooms-v0", "--set", "ppo.lr=1"], "Unknown setting 'ppo'"),
    ],
)
def test_a_mistake_is_named(arguments, message, tmp_path, capsys):
    assert call("search", *arguments, "--out", tmp_path / "s") == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "s").exists()


def test_a_foreign_folder_imports_nothing_without_trust(tmp_path, capsys):
    offtrail.search("Maze-A-v0", out=tmp_path, steps=500, progress=False)
    config = tmp_path / "config.toml"
    config.write_text(config.read_text().replace('cell = "auto"', 'cell = "stranger:cell"'))
    assert call("resume", tmp_path, "--steps", 5000) == 2
    assert "--trust" in capsys.readouterr().err


def test_a_signal_saves_a_search_at_its_step(tmp_path):
    calls = itertools.count()

    def cell(observation, info):
        if next(calls) == 3000:
            signal.raise_signal(signal.SIGTERM)
        return observation[0]

    settings = {"search": {"cell": cell}, "progress": False}
    with pytest.raises(Interrupted) as stop:
        offtrail.search(search_envs.Copyable, out=tmp_path, steps=10**6, **settings)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert "offtrail resume" in stop.value.__notes__[0]
    assert summary["status"] == "interrupted"
    assert read_checkpoint(tmp_path / "checkpoint.pt")["search"]["steps"] == summary["steps"] > 2000


def test_a_killed_search_resumes_to_the_same_result(tmp_path, monkeypatch):
    pytest.importorskip("minigrid")
    env, killed, whole = "MiniGrid-KeyCorridorS6R3-v0", tmp_path / "killed", tmp_path / "whole"
    process = spawn("search", env, "--steps", "10M", "--out", killed, "--set", "log.checkpoint_seconds=0.02")
    steps = 0
    while steps < 20_000 and process.poll() is None:
        time.sleep(0.02)
        if (killed / "summary.json").exists():
            steps = json.loads((killed / "summary.json").read_text())["steps"]
    process.kill()
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    total = rows(killed)[-1]["steps"] + 100_000
    monkeypatch.setattr(results, "write_gif", lambda *_: None)
    resumed = offtrail.resume(killed, total, progress=False)
    run = offtrail.search(env, out=whole, steps=total, progress=False)
    assert (resumed.steps, resumed.coverage) == (run.steps, run.coverage)
    assert (killed / "best.json").read_text() == (whole / "best.json").read_text()
    assert replay_best(killed, env) > 0
    assert (np.diff([row["steps"] for row in rows(killed)]) > 0).all()


@pytest.mark.parametrize(
    ("game", "cell"), [("MontezumaRevenge", "ram"), ("MontezumaRevenge", "pixels"), ("Seaquest", "auto")]
)
def test_atari_with_sticky_actions_is_copied_and_replays(game, cell, tmp_path):
    pytest.importorskip("ale_py")
    env = f"ALE/{game}-v5"
    offtrail.search(env, out=tmp_path, steps=900, search={"cell": cell, "explorers": 2}, progress=False)
    run = offtrail.resume(tmp_path, 1300, progress=False)
    assert (run.restoring, run.privileged is None) == ("copy", cell == "pixels")
    assert run.coverage > 10
    replay_best(tmp_path, env)
