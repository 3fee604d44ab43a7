"""Each example does what it says. Those that learn are given a short run on an easy task."""

import importlib.util
import re
import runpy
import subprocess
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from extras import skip_without_extras
from toy_envs import Corridor

EXAMPLES = Path(__file__).parents[2] / "examples"


def grid_corridor():
    """The corridor, seen as MiniGrid's tasks are."""
    space = gym.spaces.Dict(image=gym.spaces.Box(0, 255, (7, 7, 3), np.uint8))
    return gym.wrappers.TransformObservation(
        Corridor(), lambda x: {"image": np.full((7, 7, 3), 1 + 6 * x[0], np.uint8)}, space
    )


gym.register("GridCorridor-v0", grid_corridor)
gym.register("LongCorridor-v0", Corridor, kwargs={"length": 12})
gym.register("SmoothCorridor-v0", Corridor, kwargs={"continuous": True})

# An example's arguments, and the least mean return or success rate that it must print last. Random actions
# get under 0.2 on each of these tasks.
LEARNERS = {
    "custom_env": ([100_000], 0.9),
    "custom_reward": ([20_000, "ToyCorridor-v0"], 0.9),
    "dqn": ([3200, "ToyCorridor-v0"], 0.7),
    "ppo": ([10_240, "GridCorridor-v0"], 0.6),
    "rsl_rl_ppo": ([40_960], 0.9),
    "sb3_ppo": ([10_240, "GridCorridor-v0"], 0.6),
    "sb3_sac": ([2400, "SmoothCorridor-v0"], 0.9),
    "torchrl_ppo": ([14_336, "LongCorridor-v0"], 0.7),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs an example in an empty folder, and returns its variables."""

    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with skip_without_extras():
            return runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")

    return run


def result(output):
    return float(re.findall(r"(?:mean return|success rate) (\S+)", output)[-1])


def test_every_example_is_tested():
    tested = [*LEARNERS, *(name.removeprefix("test_") for name in globals())]
    assert {path.stem for path in EXAMPLES.glob("*.py")} <= set(tested)


@pytest.mark.parametrize("name", LEARNERS)
def test_the_example_learns(name, run, capsys):
    arguments, least = LEARNERS[name]
    run(name, *arguments)
    assert result(capsys.readouterr().out) >= least


def test_jax_env():
    """In a process of its own, since other tests fork and JAX starts threads."""
    if not importlib.util.find_spec("jax"):
        pytest.skip("could not import 'jax'")
    done = subprocess.run([sys.executable, EXAMPLES / "jax_env.py", "60000"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert result(done.stdout) >= 0.9


def test_tune_optuna(run, capsys):
    run("tune_optuna", 4096)
    best, pruned = re.search(r"best return (\S+) .* (\d+) trials pruned", capsys.readouterr().out).groups()
    assert float(best) > 60
    assert int(pruned) > 0


def test_mix(run):
    bonus = run("mix", 2048)["bonus"]
    assert bonus.global_step == 2048
    assert 0 < bonus.metrics["bonus/count"] <= 1
    assert min(bonus.metrics[key] for key in ("bonus/e3b", "loss/e3b_inverse", "loss/rnd_prediction")) > 0


def test_torchrl_collector(run):
    step = run("torchrl_collector", 1000)["batch"]["next"]
    assert (step["extrinsic_reward"] == -1).all()
    assert step["intrinsic_reward"].std() > 0
    assert (step["reward"][..., 0] - step["intrinsic_reward"]).numpy() == pytest.approx(-1, abs=1e-5)


@pytest.mark.filterwarnings("ignore:The `render_mode` attribute")
def test_pettingzoo_ppo(run):
    venv = run("pettingzoo_ppo", 1024)["venv"]
    assert (venv.num_envs, venv.bonus.global_step) == (16, 1024)
    assert venv.bonus.metrics["loss/e3b_inverse"] > 0
