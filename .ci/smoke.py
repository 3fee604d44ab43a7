"""A short use of every dependency and extra. `make lowest` runs it on their lowest declared versions."""

import json
import os
import runpy
import sys
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "SDL_VIDEODRIVER": "dummy", "WANDB_MODE": "offline"}
os.environ |= {f"WANDB_X_DISABLE_{part}": "true" for part in ("STATS", "META", "MACHINE_INFO")}
os.environ["WANDB_ERROR_REPORTING"] = "false"

import gymnasium as gym
import pytest
from commands import call

import offtrail
from offtrail import rewards
from offtrail.integrations.gymnasium import IntrinsicReward

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL = {"steps": 64, "task": {"num_envs": 2}, "ppo": {"rollout": 16}, "log": {"eval_episodes": 0}}

SWEEP = 'env = "CartPole-v1"\nbonus = "none"\nseed = [0]\nsteps = 256\nlog.eval_episodes = 2\n'


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{part}_DIR", str(tmp_path / "home"))


def summary(pattern):
    return json.loads(next(Path().glob(f"{pattern}/summary.json")).read_text())


def test_the_command_line_from_training_to_a_report():
    assert call("--help") == call("train", "--help") == call("list") == 0
    assert call("train", "--no-such-flag") == 2
    assert call("train", "MiniGrid-DoorKey-5x5-v0", "--until-success", 0.9, "--out", "run") == 0
    assert summary("run")["success_rate"] > 0.7
    assert call("eval", "run", "--episodes", 2, "--video", "agent.gif") == 0
    assert call("report", "run", "--out", "report.html") == 0
    assert min(Path(name).stat().st_size for name in ("agent.gif", "report.html")) > 1000
    assert call("export", "run", "--out", "policy.pt2") == call("export", "run", "--out", "policy.onnx") == 0


def test_a_search():
    assert call("search", "MiniGrid-DoorKey-5x5-v0", "--steps", 20_000, "--out", "search") == 0
    assert json.loads(Path("search/best.json").read_text())["return"] > 0


@pytest.mark.parametrize("name", rewards.METHODS)
def test_each_reward_in_a_wrapper(name):
    envs = gym.make_vec("CartPole-v1", 2, "sync")
    envs = IntrinsicReward(envs, rewards.make(name, envs), update_every=32)
    envs.reset(seed=0)
    assert len({envs.step(envs.action_space.sample())[1][0] for _ in range(40)}) > 1
    envs.save_bonus("bonus.pt")
    envs.load_bonus("bonus.pt")


@pytest.mark.parametrize("env", ["Pendulum-v1", "ALE/Freeway-v5", "PointMaze_UMaze-v3"])
def test_a_run_resumes_and_logs_to_wandb(env):
    log = SMALL["log"] | ({"wandb": "smoke"} if env == "Pendulum-v1" else {})
    offtrail.train(env, bonus="none", out="run", progress=False, **SMALL | {"log": log})
    assert offtrail.resume("run", steps=128, progress=False).steps == 128


def test_a_sweep_on_dask():
    from distributed import LocalCluster

    Path("sweep.toml").write_text(SWEEP)
    loopback = {"host": "127.0.0.1", "protocol": "tcp://"}
    loopback |= dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as cluster:
        assert call("sweep", "sweep.toml", "--out", "out", "--scheduler", cluster.scheduler_address) == 0
    assert summary("out/*")["status"] == "finished"


@pytest.mark.parametrize(("name", "steps"), [("sb3_sac", 160), ("torchrl_ppo", 2048)])
def test_other_libraries(name, steps, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [name, str(steps)])
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    assert "mean return" in capsys.readouterr().out
