"""Other people's packages train and evaluate, through the adapters of the yardstick."""

from pathlib import Path

import pytest
from runs import tiny_run

import offtrail
from offtrail.experiments.folder import RunFolder


@pytest.mark.parametrize(
    ("package", "env", "agent", "repeat"),
    [
        ("dm_control", "shimmy:dm_control/cartpole-swingup_sparse-v0", "sac", 2),
        ("metaworld", "real_envs:ButtonPress-v0", "sac", 2),
        ("bsuite", "real_envs:StochasticDeepSea20-v0", "dqn", 1),
        ("minatar", "real_envs:MinAtarSeaquest-v0", "dqn", 1),
        ("gymnasium", "real_envs:JobShop-v0", "dqn", 1),
    ],
)
def test_a_task_trains_and_is_evaluated(tmp_path, monkeypatch, package, env, agent, repeat):
    pytest.importorskip(package)
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    tiny_run(env, tmp_path, agent=agent, task={"num_envs": 1})
    assert RunFolder(tmp_path).read_config()[agent]["repeat"] == repeat
    assert "loss/q" in RunFolder(tmp_path).read_metrics()[-1]
    assert offtrail.evaluate(tmp_path, 1, trust=True, progress=False)["mean_length"] > 1


@pytest.mark.parametrize(
    ("env", "observed"),
    [("gymnasium_robotics:FetchReach-v4", "achieved_goal"), ("PointMaze_UMaze-v3", "0:2")],
)
def test_the_robots_get_hindsight_with_no_flags(tmp_path, env, observed):
    pytest.importorskip("gymnasium_robotics")
    small = {"sac": {"learning_starts": 64}, "task": {"num_envs": 1}, "log": {"eval_episodes": 0}}
    offtrail.train(env, out=tmp_path, steps=128, progress=False, **small)
    config = RunFolder(tmp_path).read_config()
    assert (config["her"], config["agent"], config["reward"]["observe"]) == (True, "sac", observed)
    assert "loss/q" in RunFolder(tmp_path).read_metrics()[-1]
