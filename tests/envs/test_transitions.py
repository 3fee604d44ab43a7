from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from toy_envs import Corridor, Counting

import offtrail
from offtrail.envs import Collector, Step, find_task
from offtrail.envs.autoreset import successor_info
from offtrail.envs.task import Episode


def expected_rows(length, count):
    rows = []
    for i in range(count):
        episode, t = divmod(i, length)
        end = t + 1 == length
        rows.append([episode, t, t + 1, end and episode % 2 == 0, end and episode % 2 == 1, episode, t + 1])
    return rows


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(
    "vector", [partial(SyncVectorEnv, copy=False), AsyncVectorEnv], ids=["sync", "async"]
)
def test_every_autoreset_mode_gives_the_same_real_transitions(vector, mode):
    envs = vector([partial(Counting, 3), partial(Counting, 5)], autoreset_mode=mode)
    collector, steps, times = Collector(gym.vector.VectorWrapper(envs), seed=0), [], []
    for _ in range(20):
        steps.append(collector.step(np.zeros((2, 1), int)))
        times.append(successor_info(collector.info, "t", steps[-1].ends))
    envs.close()
    data = collector.maker.transitions(Step.stack(steps))
    assert data.valid.all() == (mode is not AutoresetMode.NEXT_STEP)
    assert collector.steps == data.valid.sum()
    np.testing.assert_array_equal(np.array(times)[data.valid], data.rewards[data.valid])
    for env, length in enumerate((3, 5)):
        fields = (data.observations, data.rewards, data.terminateds, data.truncateds, data.next_observations)
        rows = np.column_stack([field[:, env] for field in fields])[data.valid[:, env]]
        assert rows.tolist() == expected_rows(length, len(rows))
    assert {(o["score"], o["length"]) for o in collector.recent} == {(6, 3), (15, 5)}


def test_the_mode_is_not_taken_from_metadata_that_another_env_changed():
    envs = SyncVectorEnv([Counting], autoreset_mode=AutoresetMode.SAME_STEP)
    envs.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    assert Collector(envs).maker.mode is AutoresetMode.SAME_STEP


def test_a_single_env_is_a_vector_of_one():
    collector = Collector(Counting(1))
    steps = Step.stack([collector.step(np.zeros((1, 1), int)) for _ in range(2)])
    assert collector.maker.transitions(steps).next_observations.tolist() == [[[0, 1]], [[1, 1]]]


@pytest.mark.parametrize("field", ["observation", "reward"])
def test_a_nan_is_named_with_its_step_and_env(field):
    collector = Collector(SyncVectorEnv([Counting, partial(Counting, nan_after=1, nan_in=field)]))
    collector.step(np.zeros((2, 1), int))
    with pytest.raises(offtrail.RunError, match=rf"step 2: {field}s holds a NaN .* env 1"):
        collector.step(np.zeros((2, 1), int))


@pytest.mark.parametrize("name", ["CartPole-v1", "MiniGrid-DoorKey-8x8-v0", "MiniGrid-Fetch-8x8-N3-v0"])
def test_the_seed_of_make_decides_the_episodes(name):
    first, again, other = (offtrail.envs.make(name, num_envs=4, seed=seed).reset()[0] for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first[1:], other[:-1])


@pytest.mark.parametrize(
    ("name", "episode", "success"),
    [
        ("CartPole-v1", (480, 480, True, 1, {}), None),  # its threshold is for the mean return
        ("MountainCar-v0", (-190, 190, True, -1, {}), True),
        ("MountainCar-v0", (-200, 200, False, -1, {}), False),
        ("Pendulum-v1", (-100, 200, False, 0, {}), None),
        ("ToyCounting-v0", (1, 9, True, 1, {}), None),  # a last positive reward may be a decoy
        ("ToyCounting-v0", (1, 9, True, 1, {"is_success": False}), False),
        ("ToyCounting-v0", (0, 9, False, 0, {"success": True}), True),
    ],
)
def test_what_counts_as_success(name, episode, success):
    task = find_task(name)
    task.make(1, 0)
    assert task.success(Episode(*episode)) is success


def test_episodes_that_outlast_the_successes_count_against_the_success_rate():
    envs = SyncVectorEnv([partial(Corridor, 3)] * 4, autoreset_mode=AutoresetMode.SAME_STEP)
    collector = Collector(envs, 0, find_task(Corridor))
    assert collector.solved == 0
    while not collector.episodes:
        collector.step(np.array([[1], [0], [0], [0]]))
    assert [outcome["success"] for outcome in collector.recent] == [True]
    assert collector.solved == 1 / 4
    while collector.episodes < 4:
        collector.step(np.ones((4, 1), int))
    assert collector.solved == 1
