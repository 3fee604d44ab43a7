"""An exported file acts as the loaded policy does, step by step through episodes."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
import torch
from goal_envs import Reach
from gymnasium import spaces
from runs import tiny_run
from toy_envs import Noise

import offtrail
from offtrail import InputError
from offtrail.core.arrays import leaves_of, map_leaves
from offtrail.experiments.exporting import export

MIXED = spaces.Dict(
    far=spaces.Box(1000, 1010, (3,), np.float64),
    grid=spaces.Box(-1, 5, (4, 4, 2), np.int8),
    pair=spaces.Tuple([spaces.Discrete(5, start=3), spaces.MultiBinary(2)]),
)
PICTURE = spaces.Box(0, 255, (40, 40, 3), np.uint8)
CHOICES = spaces.MultiDiscrete([3, 4], start=[1, -2])
BOX = spaces.Box(np.float32([-2, 0]), np.float32([2, 0.1]))
VECTOR = spaces.Box(-3, 9, (2,))
GOALS = {"poter": True, "curriculum": {"episodes": 2, "window": 99, "bins": 4}}


class Masked(gym.Wrapper):
    def reset(self, **options):
        return self._masked(*self.env.reset(**options))

    def step(self, action):
        return self._masked(*self.env.step(action))

    def _masked(self, *results):
        mask = np.concatenate([np.arange(n) != self.np_random.integers(n) for n in CHOICES.nvec])
        return *results[:-1], {"action_mask": mask}


CASES = {
    "gru": (lambda: Masked(Noise(MIXED, CHOICES)), {"ppo": {"memory": "gru", "previous_action": True}}),
    "lstm": (
        lambda: Noise(VECTOR, BOX),
        {"agent": "a2c", "a2c": {"memory": "lstm", "previous_action": True}},
    ),
    "picture": (
        lambda: Noise(PICTURE, spaces.Discrete(4, start=2)),
        {"steps": 64, "ppo": {"obs_norm": "rms"}},
    ),
    "window": (lambda: Noise(PICTURE, CHOICES), {"steps": 64, "ppo": {"window": 6, "previous_action": True}}),
    "sprites": (lambda: Noise(PICTURE, spaces.Discrete(4)), {"agent": "dqn", "dqn": {"temperature": 1.0}}),
    "heading": (Reach, {"agent": "sac", "sac": {"heading": True, "action_scale": 0.5}}),
    "dqn": (lambda: Masked(Noise(VECTOR, CHOICES)), {"agent": "dqn"}),
    "mask inside": (
        lambda: Noise(spaces.Dict(x=VECTOR, action_mask=spaces.MultiBinary(24)), spaces.Discrete(24)),
        {"agent": "dqn"},
    ),
    "sac": (lambda: Noise(VECTOR, BOX), {"agent": "sac"}),
    "repeated choices": (lambda: Masked(Noise(VECTOR, CHOICES)), {"agent": "dqn", "dqn": {"repeat": 3}}),
    "repeated forces": (lambda: Noise(VECTOR, BOX), {"agent": "sac", "sac": {"repeat": 2}}),
    "goals": (lambda: Noise(spaces.MultiDiscrete([2, 2, 4]), BOX), GOALS),
    "coordinates": (lambda: Noise(VECTOR, BOX), GOALS),
}


def runner(path):
    """A function of the file's arguments as arrays, which gives its results as a list of arrays."""
    if path.suffix == ".onnx":
        session = pytest.importorskip("onnxruntime").InferenceSession(path)
        names = [each.name for each in session.get_inputs()]
        return lambda *arguments: session.run(None, dict(zip(names, leaves_of(arguments), strict=True)))
    module = torch.export.load(path).module()
    return lambda *arguments: [t.numpy() for t in leaves_of(module(*map_leaves(torch.tensor, arguments)))]


@pytest.mark.parametrize(
    ("case", "suffix"),
    [
        *((case, "pt2") for case in CASES),
        *(
            (case, "onnx")
            for case in ("gru", "lstm", "picture", "window", "dqn", "repeated choices", "goals")
        ),
    ],
)
def test_the_file_acts_as_the_policy_does(tmp_path, case, suffix):
    if suffix == "onnx":
        pytest.importorskip("onnxscript")
    make, settings = CASES[case]
    tiny_run(make, tmp_path, **{"bonus": "none", "steps": 128} | settings)
    exported, policy = export(tmp_path, tmp_path / f"policy.{suffix}"), offtrail.load(tmp_path)
    act, stages = runner(exported.path), 0
    for count in (1, 5):
        envs = gym.vector.SyncVectorEnv([make] * count)
        observation, info = envs.reset(seed=0)
        policy.reset()
        state = [np.zeros((count, exported.state_size), np.float32)] * ("state" in exported.inputs)
        for _ in range(12):
            masks = [info["action_mask"]] if "action_mask" in exported.inputs else []
            action, *state = act(observation, *state, *masks)
            np.testing.assert_allclose(action, policy.act(observation, info, deterministic=True), atol=1e-5)
            stages += state[0][:, -2].sum() if "poter" in settings else 1
            observation, *_, info = envs.step(action)
    assert stages


def test_it_samples_on_request_and_needs_only_torch(tmp_path):
    tiny_run("CartPole-v1", tmp_path, bonus="none", steps=64)
    path = export(tmp_path, sample=True).path
    code = (
        "import sys; sys.modules['offtrail'] = sys.modules['numba'] = None; import torch;"
        f"print(torch.export.load({str(path)!r}).module()(torch.zeros(4000, 4)).float().mean().item())"
    )
    share = float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout)
    assert share == pytest.approx(
        offtrail.load(tmp_path).act(np.zeros((4000, 4), np.float32)).mean(), abs=0.05
    )
    assert 0.2 < share < 0.8


def test_what_cannot_be_exported_is_named(tmp_path):
    tiny_run("FrozenLake-v1", tmp_path, agent="q", steps=8)
    with pytest.raises(InputError, match="with a network"):
        export(tmp_path)
    with pytest.raises(InputError, match=r"ends in \.pt2"):
        export(tmp_path, tmp_path / "checkpoint.pt")
