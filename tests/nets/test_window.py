"""The window that follows what moves."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from runs import tiny_run

import offtrail
from offtrail.nets.init import seeded
from offtrail.nets.window import Window

MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])


def watch(window, pictures):
    states = torch.zeros(1, window.state_size)
    with torch.no_grad():
        for picture in pictures:
            features, states = window(torch.tensor(picture[None]), states)
    return features, states[0]


def film(places, wall):
    pictures = np.full((len(places), 3, 40, 50), 30, np.uint8)
    pictures[:, 2, wall[0], wall[1]] = 250
    for picture, (row, column) in zip(pictures, places, strict=True):
        picture[:, row, column] = 200
    return pictures


def test_a_scene_gives_the_same_features_wherever_it_is_and_what_is_far_plays_no_part():
    with seeded(0):
        window, walk, wall = (
            Window((3, 40, 50), 8, 16),
            np.array([[10, 10], [10, 11], [11, 11]]),
            np.array([12, 9]),
        )
    here, state = watch(window, film(walk, wall))
    assert state[-3:].tolist() == [10.5, 11, 1]
    torch.testing.assert_close(
        watch(window, film(walk + np.array([17, 25]), wall + np.array([17, 25])))[0], here
    )
    far, farther = (watch(window, film(walk, place))[0] for place in ([30, 30], [35, 2]))
    assert torch.equal(far, farther)
    assert not torch.allclose(far, here, atol=0.01)


def test_the_centre_stays_while_nothing_moves_and_the_trail_fades():
    window = Window((3, 40, 50), 8, 16)
    _, state = watch(window, film([[5, 5], [5, 6], [5, 7], [5, 7], [5, 7]], [0, 0]))
    trail = state[2000:4000].view(40, 50)
    assert state[-3:-1].tolist() == [5, 6.5]
    assert trail[5, 5:8].tolist() == pytest.approx([0.98**3, 0.98**2, 0.98**2])
    assert trail.count_nonzero() == 3


class Hops(gym.Env):
    """After each move a mark appears beside the agent, and the move towards it pays. Starts are anywhere."""

    observation_space, action_space = gym.spaces.Box(0, 255, (3, 64, 64), np.uint8), gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.t = self.np_random.integers(12, 52, 2), 0
        return self.view(), {}

    def view(self):
        picture, self.way = np.zeros((3, 64, 64), np.uint8), self.np_random.integers(4)
        picture[:, *self.at], picture[0, *self.at + 2 * MOVES[self.way]] = 255, 120
        return picture

    def step(self, action):
        reward, self.at, self.t = float(action == self.way), self.at + MOVES[action], self.t + 1
        return self.view(), reward, False, self.t == 10, {}


def test_it_learns_what_lies_beside_the_agent_where_patches_do_not(tmp_path):
    settings = {
        "preset": "window",
        "bonus": "none",
        "steps": 20_000,
        "task": {"num_envs": 16},
        "progress": False,
    }
    settings["log"] = {"tensorboard": False, "eval_episodes": 40}
    runs = [
        offtrail.train(Hops, out=tmp_path / str(n), ppo={"window": n, "gamma": 0}, **settings) for n in (8, 0)
    ]
    assert runs[0].mean_return > 7
    assert runs[1].mean_return < 5


def test_a_window_needs_a_picture(tmp_path):
    with pytest.raises(offtrail.InputError, match="needs a picture"):
        tiny_run("CartPole-v1", tmp_path, preset="window")
