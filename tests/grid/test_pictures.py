import gymnasium as gym
import numpy as np
import pytest
from minigrid.wrappers import RGBImgPartialObsWrapper

from offtrail.envs import Collector
from offtrail.envs.grid import GridVectorEnv
from offtrail.envs.grid.pictures import GridPictures, draw_views


@pytest.mark.parametrize("name", ["MiniGrid-DoorKey-5x5-v0", "MiniGrid-LavaGapS5-v0"])
def test_pictures_equal_those_of_minigrid(name):
    env, rng = RGBImgPartialObsWrapper(gym.make(name)), np.random.default_rng(0)
    observation, _ = env.reset(seed=0)
    for action in rng.choice([0, 1, 2, 3, 5], 80):
        np.testing.assert_array_equal(
            draw_views(env.unwrapped.gen_obs()["image"][None])[0], observation["image"]
        )
        observation, _, terminated, truncated, _ = env.step(action)
        if terminated or truncated:
            observation, _ = env.reset()


def test_every_transition_is_the_picture_of_the_grids():
    grids, pictures = (
        Collector(wrap(GridVectorEnv("MiniGrid-Empty-5x5-v0", 4)), 0) for wrap in (lambda e: e, GridPictures)
    )
    for actions in np.random.default_rng(0).integers(3, size=(110, 4, 1)):
        views, drawn = (
            c.maker.observation_codec.unpack(c.step(actions).next_observations) for c in (grids, pictures)
        )
        np.testing.assert_array_equal(drawn, draw_views(np.ascontiguousarray(views)))
    assert pictures.episodes >= 4
