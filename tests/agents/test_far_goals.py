"""The pay for progress towards a goal, the heading to it, and smaller actions."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from goal_envs import Reach, goal_space
from runs import tiny_run, weights

import offtrail
from offtrail.experiments.checkpoint import read_checkpoint
from offtrail.loops.waypoints import Waypoints


def in_the_u(points):
    """Three corridors of width 2 around a wall from the left."""
    x, y = np.moveaxis(points, -1, 0)
    return (abs(points).max(-1) < 3) & ((x > 1) | (abs(y) > 1))


def test_waypoints_lead_round_a_wall_and_then_straight_to_the_goal():
    rng = np.random.default_rng(0)
    before = rng.uniform(-3, 3, (20_000, 2))
    after = before + rng.normal(0, 0.1, before.shape)
    free = in_the_u(before) & in_the_u(after)
    (waypoints := Waypoints()).draw(before[free], after[free], 100)
    at, goal, angles = np.array([-2.5, -2.0]), np.array([-2.5, 2.0]), np.arange(16) * np.pi / 8
    moves, visited = 0.1 * np.column_stack([np.cos(angles), np.sin(angles)]), []
    while np.linalg.norm(at - goal) > 0.1 and len(visited) < 150:
        gains = waypoints.gain(np.tile(at, (16, 1)), at + moves, np.tile(goal, (16, 1)))
        visited.append(at := at + moves[np.where(in_the_u(at + moves), gains, -1).argmax()])
    assert len(visited) < 150
    assert max(x for x, _ in visited) > 1
    assert gains.max() == pytest.approx(0.1, abs=0.02)


class Bend(gym.Env):
    """The goal is on the other side of the wall, 90 steps away."""

    observation_space, action_space = goal_space(gym.spaces.Box(-3, 3, (2,))), gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.t = np.float32([self.np_random.uniform(-2.5, 2.5), self.np_random.choice([-2, 2])]), 0
        self.goal = np.float32([-2.5, -self.at[1]])
        return self.view(), {}

    def view(self):
        return {"observation": self.at, "achieved_goal": self.at, "desired_goal": self.goal}

    def step(self, action):
        for move in np.diag(np.float32(action) / 4):
            self.at = self.at + move if in_the_u(self.at + move) else self.at
        reward, self.t = float(self.compute_reward(self.at, self.goal, {})), self.t + 1
        return self.view(), reward, False, self.t == 80, {"success": reward > 0}

    def compute_reward(self, achieved, desired, info):
        return 1.0 * (np.linalg.norm(achieved - desired, axis=-1) < 0.4)


def test_with_the_pay_a_short_horizon_gets_round_the_wall(tmp_path):
    sac = {
        "action_scale": 1.0,
        "gamma": 0.5,
        "n_step": 1,
        "hidden": 64,
        "updates": 1,
        "epsilon": 0.5,
        "hold": 20,
    }
    settings = {"preset": "far-goals", "sac": sac, "steps": 40_000, "until_success": 0.9, "progress": False}
    assert offtrail.train(Bend, out=tmp_path, log={"tensorboard": False}, **settings).stopped_by == "target"


def test_a_run_resumes_exactly_reads_the_heading_and_keeps_to_its_share_of_the_actions(tmp_path):
    tiny_run(Reach, tmp_path / "long", preset="far-goals", steps=768)
    tiny_run(Reach, tmp_path / "short", preset="far-goals", steps=448)
    offtrail.resume(tmp_path / "short", 768, env=Reach, progress=False)
    np.testing.assert_array_equal(weights(tmp_path / "long"), weights(tmp_path / "short"))
    actions = read_checkpoint(tmp_path / "long" / "checkpoint.pt")["loop"]["buffer"]["columns"]["actions"]
    assert 0.25 < abs(actions).max() <= 0.3 + 1e-6

    agent = offtrail.load(tmp_path / "long").agent
    view = {"observation": [9, 9], "achieved_goal": [0.1, -0.2], "desired_goal": [0.4, 0.2]}
    rows = agent.observation_codec.pack({key: np.float32([value]) for key, value in view.items()}, (1,))
    heading = torch.cat(agent.inputs(torch.tensor(rows))[-2:], 1)
    assert heading[0].tolist() == pytest.approx([0.75, 1.0, np.log(0.8)])


def test_a_heading_needs_goals(tmp_path):
    with pytest.raises(offtrail.InputError, match=r"sac\.heading needs an env with goals"):
        tiny_run("Pendulum-v1", tmp_path, agent="sac", sac={"heading": True})
