"""Presets hold the papers' settings, and they and each suite's defaults train on the real simulators."""

import json
import math
from importlib.util import find_spec

import imageio.v3 as imageio
import pytest
from runs import tiny_run

import offtrail
from offtrail.experiments.config.resolve import presets, resolve

SIMULATORS = {"ALE": "ale_py", "Pro": "envpool", "Sup": "gym_super_mario_bros"}
SIMULATORS |= dict.fromkeys(["Ant", "Poi"], "gymnasium_robotics")
METHODS = ["icm", "rnd", "disagreement", "ngu", "pseudocounts", "ride", "re3", "e3b"]
ONE_UPDATE = {
    "steps": 16,
    "task": {"num_envs": 2},
    "ppo": {"rollout": 8},
    "sac": {"learning_starts": 8, "train_every": 16},
    "dqn": {"learning_starts": 8, "batch_size": 8},
    "imitation": {"capacity": 200},
    "curriculum": {"random_actions": False},  # or nothing is learned before the first goal
}
PICTURED = "Pictures/MiniGrid-Empty-5x5-v0"
OWN_TASKS = {  # for presets that need a kind of task: one such, a metric that shows them work, settings
    "window": (PICTURED, "bonus/count", {}),
    "long-path": (
        "TrapDeepSea10-v0",
        "search/reach",
        {"steps": 3000, "task": {"num_envs": 8}, "dqn": {"encoder": "auto"}},
    ),
    "far-goals": ("PointMaze_UMaze-v3", "loss/alpha", {}),
    "freeway": ("ALE/Freeway-v5", "loss/q", {}),
}


def needs_simulator(env):
    if env[:3] in SIMULATORS and not find_spec(SIMULATORS[env[:3]]):
        pytest.skip(f"needs {SIMULATORS[env[:3]]}")


def train_briefly(env, folder, **settings):
    needs_simulator(env)
    run = tiny_run(env, folder, **ONE_UPDATE | settings | ({"steps": 128} if "Maze_" in env else {}))
    row = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])
    assert run.status == "finished"
    assert math.isfinite(row.get("loss/value", row.get("loss/q")))
    return row


@pytest.mark.parametrize("name", presets())
def test_every_preset_trains(name, tmp_path):
    preset = presets()[name]
    assert preset["description"]
    assert ("paper" if name.startswith("rlexplore") or name == "poter-atari" else "offtrail") in preset[
        "source"
    ]
    if name.startswith("long-path-"):  # its base trains below, and this one's search takes minutes
        needs_simulator(preset["env"])
        own, base = resolve({"preset": name}), resolve({"preset": "long-path", "env": preset["env"]})
        assert (own.sections["search"], own.learner.gamma) == (base.sections["search"], base.learner.gamma)
        assert own.learner != base.learner
        return
    if name in OWN_TASKS:
        env, key, settings = OWN_TASKS[name]
        assert key in train_briefly(env, tmp_path, preset=name, **settings)
        return
    row = train_briefly(preset.get("env", "CartPole-v1"), tmp_path, preset=name)
    assert any(key.startswith(("bonus/", "poter/")) for key in row)


@pytest.mark.parametrize("name", [name for name in presets() if name.startswith("rlexplore")])
def test_every_method_of_the_paper_and_no_bonus_fit_its_presets(name):
    needs_simulator(presets()[name]["env"])
    assert resolve({"preset": name, "bonus": "none"}).reward == {}
    for method in METHODS:
        reward = resolve({"preset": name, "bonus": method}).reward
        assert reward["beta"] in (0.25, 1.0)
        assert reward["rwd_norm_type"] in ("rms", "minmax", "none")  # not offtrail's own default


@pytest.mark.parametrize("name", ["rlexplore-minigrid", "rlexplore-mario"])
def test_the_best_presets_differ_only_by_method(name):
    base, best = presets()[name], presets()[f"{name}-best"]
    assert sorted(best["by_bonus"]) == sorted(METHODS)
    assert {key for key in best if best[key] != base.get(key)} <= {
        "description",
        "source",
        "bonus",
        "by_bonus",
    }


def test_a_methods_best_settings_apply_to_it_alone():
    needs_simulator("SuperMarioBros")
    e3b, ride = (resolve({"preset": "rlexplore-mario-best", "bonus": name}) for name in ("e3b", "ride"))
    assert (e3b.learner.memory, e3b.reward["update_proportion"]) == ("lstm", 0.1)
    assert (ride.learner.memory, ride.reward["update_proportion"]) == ("none", 0.01)
    assert ride.task.reward_weight == 0


@pytest.mark.parametrize(
    ("env", "options"),
    [
        ("ALE/Freeway-v5", {"max_num_frames_per_episode": 80}),
        ("Procgen/ChaserEasy-v0", {"num_levels": 1}),
        ("PointMaze_UMaze-v3", {"max_episode_steps": 10}),
    ],
)
def test_suite_defaults_train_resume_and_film(env, options, tmp_path):
    run = tmp_path / "run"
    train_briefly(env, run, task={"num_envs": 2, "options": options})
    assert offtrail.resume(run, 160, progress=False).steps >= 160
    assert offtrail.evaluate(run, 1, video=tmp_path / "episode.gif")["episodes"] == 1
    with pytest.raises(offtrail.InputError, match="no_such_option"):
        offtrail.evaluate(run, 1, options={"no_such_option": 1})
    if "max_episode_steps" in options:
        assert offtrail.evaluate(run, 1, options={"max_episode_steps": 7})["mean_length"] == 7
    frames = imageio.imread(tmp_path / "episode.gif", index=None)
    assert (frames[0] != frames[-1]).any()
