"""The wrapper in every autoreset mode, and the cells that it offers."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from toy_envs import Noise

import offtrail
from offtrail import InputError
from offtrail.cells.base import NOWHERE
from offtrail.core.state import decode
from offtrail.envs import Collector, find_task, make
from offtrail.experiments.config.sources import saved_config
from offtrail.experiments.folder import RunFolder
from offtrail.poter import CurriculumSettings, PotER, draw


class Cliff(gym.Env):
    """Walks on by itself, and falls at the fifth step."""

    observation_space, action_space = spaces.Discrete(6), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.x = 0
        return 0, {"half": 0}

    def step(self, action):
        self.x += 1
        return self.x, -1.0 * (self.x == 5), self.x == 5, False, {"half": self.x // 2}


def drive(envs, episodes):
    collector, steps = Collector(envs, 0), []
    while collector.episodes < episodes:
        step = collector.step(np.zeros((envs.num_envs, 1), int))
        assert envs.observation_space.contains(
            collector.maker.observation_codec.unpack(step.next_observations)
        )
        if step.valid[0]:
            before, after = step.observations[0].view(np.int32), step.next_observations[0].view(np.int32)
            steps.append((*before, *after, step.rewards[0], collector.info["task_reward"][0]))
    return steps


@pytest.mark.parametrize("mode", AutoresetMode)
def test_every_autoreset_mode_gives_the_same_goals_and_transitions(mode):
    envs = PotER(SyncVectorEnv([Cliff] * 2, autoreset_mode=mode), CurriculumSettings(episodes=2))
    assert drive(envs, 4)[5:] == [
        (0, 0, 1, 0, 0, 0),
        (1, 0, 2, 0, 0, 0),
        (2, 0, 3, 1, 1, 0),
        (3, 1, 4, 1, 0, 0),
        (4, 1, 5, 1, -1, -1),
    ]
    assert envs.curriculum.cells["to_death"].tolist() == [np.inf] * 4 + [1, 0]
    assert envs.curriculum.state.successors[5].max() == -1


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_users_functions_see_one_env_and_its_true_last_state(mode):
    envs = PotER(
        SyncVectorEnv([Cliff] * 2, autoreset_mode=mode),
        CurriculumSettings(episodes=2, influence=0),
        cell=lambda observation, info: (info["half"], 7) if observation != 4 else None,
        died=lambda reward, terminated, truncated, info: terminated and info["half"] == 2,
    )
    assert [step[4] for step in drive(envs, 4)[5:]] == [0, 1, 0, 0, -1]
    assert envs.curriculum.cells["to_death"].tolist() == [np.inf, np.inf, 0]


def test_a_cell_function_must_give_whole_numbers():
    with pytest.raises(InputError, match="whole number"):
        PotER(SyncVectorEnv([Cliff]), cell=lambda observation, info: 0.5).reset()


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("MiniGrid-LavaCrossingS9N1-v0", {}, r"task\.options\.layout_seed=0"),
        ("MiniGrid-Playground-v0", {}, r"task\.options\.layout_seed=0"),
        ("Maze-A-v0", {"cell": "pixels"}, "holds a picture"),
        ("CartPole-v1", {}, r"curriculum\.coordinates=\[0,1\]"),
        ("CartPole-v1", {"coordinates": [0, 1]}, r"curriculum\.bounds"),
        ("CartPole-v1", {"coordinates": [4]}, "from 0 to 3"),
        ("Maze-A-v0", {"cell": "ram"}, "Unknown curriculum.cell 'ram'"),
        ("Maze-A-v0", {"cell": "pixel"}, "Did you mean 'pixels'"),
        ("Maze-A-v0", {"cell": "math:nothing"}, "in math: 'nothing'"),
        ("Maze-A-v0", {"episodes": 0}, "at least 1"),
    ],
)
def test_where_it_cannot_work_it_names_the_setting(env, settings, message):
    with pytest.raises(InputError, match=message):
        PotER(offtrail.envs.make(env), CurriculumSettings(**settings))


def test_coordinates_fall_into_a_regular_grid():
    envs = SyncVectorEnv([lambda: Noise(spaces.Box(-np.inf, np.inf, (4,)), spaces.Discrete(2))])
    cells = PotER(envs, CurriculumSettings(coordinates=[3, 0], bounds=[[0, 1], [-2, 2]], bins=4)).cells
    rows = np.array([[-1.5, 7, 7, 0.6], [-1.1, 0, 0, 0.74], [9, 0, 0, -9]], np.float32).view(np.uint8)
    assert cells.places(rows, {}).tolist() == [[2, 0], [2, 0], [0, 3]]
    keys = cells.keys(rows, {})
    assert keys[0] == keys[1] != keys[2]


class Screen(gym.Env):
    """A square that the actions move over a fixed background, below a strip that flickers."""

    observation_space, action_space = spaces.Box(0, 255, (1, 40, 40), np.uint8), spaces.Discrete(3)
    background = np.random.default_rng(0).integers(100, size=(1, 40, 40), dtype=np.uint8)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = 18
        return self.show(), {}

    def step(self, action):
        self.x = np.clip(self.x + 4 * (0, 1, -1)[action], 2, 34)
        return self.show(), 0.0, False, False, {}

    def show(self):
        screen = self.background.copy()
        screen[0, :4] = self.np_random.integers(256, size=(4, 40))
        screen[0, 20:23, self.x : self.x + 3] = 255
        return screen


def test_foreground_cells_follow_the_agent_and_ignore_what_moves_by_itself():
    envs = PotER(SyncVectorEnv([Screen] * 8))
    envs.reset(seed=0)
    assert envs.calibration_steps == 8 * 600
    env, screens = envs.unwrapped.envs[0], []
    for env.x in (6, 6, 30):
        screens.append(env.show())
    rows = np.array([*screens, Screen.background, 255 - screens[0]]).reshape(5, -1)
    keys = envs.cells.keys(rows, {})
    assert keys[0] == keys[1]
    assert keys[3] == NOWHERE
    assert len(set(keys)) == 4
    assert envs.cells.places(rows, {})[[0, 2, 4]].tolist() == [[7, 21], [31, 21], [-1, -1]]


def test_pixel_cells_are_fitted_to_random_play_and_go_with_the_goals():
    envs, other = (PotER(SyncVectorEnv([Screen] * 8), CurriculumSettings(cell="pixels")) for _ in range(2))
    envs.reset(seed=0)
    other.freeze(envs.goal_state())
    other.reset(seed=1)
    env, screens = envs.unwrapped.envs[0], []
    for env.x in (6, 6, 30):
        screens.append(env.show().ravel())
    keys = envs.cells.keys(np.array(screens), {})
    assert keys[0] == keys[1] != keys[2]
    assert other.cells.keys(np.array(screens), {}).tolist() == keys.tolist()
    assert (envs.calibration_steps, other.calibration_steps) == (512, 0)


def test_goals_that_format_2_stored_under_the_name_pixels_keep_their_cells():
    envs, later = (
        PotER(SyncVectorEnv([Screen]), CurriculumSettings(cell=cell)) for cell in ("auto", "pixels")
    )
    cells = {"background": Screen.background[0], "still": np.ones((40, 40), bool)}
    later.freeze(envs.goal_state() | {"format": 2, "kind": "pixels", "cells": cells})
    later.reset(seed=0)
    assert (later.cells.name, later.calibration_steps) == ("foreground", 0)


@pytest.mark.parametrize(
    ("game", "action", "axis", "sign"),
    [("MontezumaRevenge", 5, 1, 1), ("Freeway", 2, 1, -1), ("Gravitar", 2, 1, -1), ("PrivateEye", 3, 0, 1)],
)
def test_a_games_position_cells_move_the_way_the_agent_does(game, action, axis, sign):
    pytest.importorskip("ale_py")
    task = find_task(f"ALE/{game}-v5", {"ram": True, "full_action_space": True, "noop_max": 0})
    envs = PotER(task.make(1, 0), task=task)
    envs.reset(seed=0)
    for taken in [1] * 3 * (game == "Gravitar") + [0] * 30 * (game != "MontezumaRevenge") + [action] * 12:
        envs.step(np.array([taken]))
    places = np.array(envs.curriculum.cells[["x", "y"]].tolist())
    assert sign * (places[-1] - places[-2])[axis] > 0
    assert envs.curriculum.d_o == 3


def test_the_picture_numbers_the_goals_at_their_tiles():
    envs = PotER(offtrail.envs.make("Maze-A-v0"), CurriculumSettings(episodes=1))
    envs.reset()
    for action in (3, 3, 1, 1, 3, 3):  # into the deadly tile at (4, 2)
        envs.step([action])
    texts = draw(envs).axes[1].texts
    assert {text.get_text(): text.get_position() for text in texts if text.get_text()} == {
        "S": (0, 0),
        "1": (2, 2),
    }


def test_a_wrappers_own_state_of_format_1_loads():
    folder = RunFolder(Path(__file__).parents[1] / "stored" / "format-1" / "q-poter")
    state = decode(torch.load(folder.checkpoint, weights_only=True))["loop"]["collector"]["envs"]
    settings = saved_config(folder).sections["curriculum"]
    envs = PotER(make("Maze-A-v0", len(state["lives"])), settings)
    assert envs.load_state_dict(state)
    assert envs.curriculum.goals.tolist() == state["goals"].tolist() != []
    assert envs.curriculum.cells["key"].tolist() == state["curriculum"]["ledger"]["cells"]["key"].tolist()
