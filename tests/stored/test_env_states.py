"""Format 2 held a user's env as its `state_dict` alone."""

from pathlib import Path

import pytest
import torch
from search_envs import Copyable

from offtrail.core.migration import upgrade_checkpoint
from offtrail.core.state import decode
from offtrail.envs.saving import load_env
from offtrail.envs.simulators import SimulatorVectorEnv


def upgraded(envs):
    state = decode(torch.load(Path(__file__).parent / "format-2/dqn/checkpoint.pt", weights_only=True))
    state["loop"]["collector"]["envs"] = envs
    return upgrade_checkpoint(state)["loop"]["collector"]["envs"]


def test_single_envs_go_on_with_their_episodes():
    envs = SimulatorVectorEnv(Copyable, 1)
    envs.reset(seed=0)
    assert envs.load_state_dict(upgraded({"envs": [envs.envs[0].state_dict() | {"x": 7}]}))
    assert envs.envs[0].x == 7


@pytest.mark.parametrize("own", [[1, 2], {"curriculum": 3}])
def test_a_vector_env_gets_whatever_its_state_was(own):
    env, loaded = Copyable(), []
    env.reset(seed=0)
    env.load_state_dict = loaded.append
    assert load_env(env, upgraded(own)) is True
    assert loaded == [own]
