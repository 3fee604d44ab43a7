import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from offtrail import InputError
from offtrail.envs.suites.traps import TRAPS, TrapTask

RIGHT, LEFT, DOWN, UP = range(4)
THROUGH_ROOMS = (
    [UP] * 2
    + [RIGHT] * 4
    + ([DOWN] * 4 + [RIGHT] * 7 + [UP] * 4 + [RIGHT] * 7) * 2
    + [DOWN] * 2
    + [RIGHT] * 6
)


def make(id, **options):
    return gym.make(f"offtrail.envs.traps:{id}", **options)


def play(env, actions):
    env.reset(seed=0)
    total = 0
    for action in actions:
        _, reward, terminated, truncated, info = env.step(action)
        total += reward
        if terminated or truncated:
            break
    return total, terminated, info["is_success"]


@pytest.mark.parametrize("id", TRAPS)
@pytest.mark.filterwarnings("ignore:.*infinity")
def test_a_trap_keeps_gymnasiums_rules(id):
    check_env(make(id, render_mode="rgb_array"))


@pytest.mark.parametrize(
    ("id", "actions", "expected"),
    [
        ("TrapRooms-v0", THROUGH_ROOMS, (1, True, True)),
        ("TrapRooms-v0", [RIGHT] * 200, (0, False, False)),
        ("TrapRoomsCost-v0", THROUGH_ROOMS, (pytest.approx(1 - 0.058), True, True)),
        ("TrapRoomsCost-v0", [RIGHT] * 200, (pytest.approx(-0.2), True, False)),
        ("TrapRoomsLure-v0", [LEFT] * 3, (0.1, True, False)),
        ("TrapBridge-v0", [DOWN] * 2, (-0.1, True, False)),
        ("TrapSnake-v0", [(0, 1)] * 200, (0, False, False)),
        ("TrapSnake-v0", ([(1, 1)] * 17 + [(-1, 1)] * 17) * 3, (1, True, True)),
    ],
)
def test_known_paths_pay_what_they_should(id, actions, expected):
    assert play(make(id), actions) == expected


def test_deep_sea_of_any_size_pays_only_on_its_diagonal():
    envs = TrapTask("TrapDeepSea7-v0", {}).make(1, 0)
    assert envs.single_observation_space.shape == (49,)
    env = make("TrapDeepSea7-v0")
    returns = [play(env, [number >> bit & 1 for bit in range(7)])[0] for number in range(2**7)]
    assert np.sort(returns)[-2:] == pytest.approx([0, 0.99])


def test_a_size_past_the_limit_is_refused():
    with pytest.raises(InputError, match="size must be a whole number from 2 to 1,000"):
        TrapTask("TrapDeepSea5000-v0", {}).make(1, 0)
