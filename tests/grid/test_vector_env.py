"""The vector env's contract: seeds, autoreset, saved state, bad input; and the reference env's."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import data_equivalence

from offtrail.core.errors import InputError
from offtrail.envs.grid import GridVectorEnv, make_reference
from offtrail.envs.grid import codes as c

DOOR_KEY, CHAIN = "MiniGrid-DoorKey-8x8-v0", "MiniGrid-MultiRoom-N2-S4-v0"
OBSTACLES, TV = "MiniGrid-Dynamic-Obstacles-8x8-v0", "MiniGrid-NoisyTV-MultiRoom-N6-v0"


def started(env_id, count=8, **options):
    envs = GridVectorEnv(env_id, count, **options)
    envs.reset()
    return envs


def rollout(envs, steps=130):
    actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=(steps, envs.num_envs))
    return [envs.step(row) for row in actions]


def same(first, second):
    return data_equivalence(first, second, exact=True)


def layouts(envs):
    return [grid.tobytes() for grid in envs.state_dict()["grids"]]


def test_the_constructors_seed_serves_the_first_reset_only():
    envs, other = GridVectorEnv(CHAIN, 8, seed=3), GridVectorEnv(CHAIN, 8, seed=4)
    assert same(envs.reset(), other.reset(seed=3))
    assert same(rollout(envs), rollout(other))
    first = layouts(started(CHAIN, seed=3))
    envs.reset()
    assert layouts(envs) != first
    envs.reset(seed=3)
    assert layouts(envs) == first


def test_seeds_envs_and_episodes_share_no_layouts():
    seen = []
    for seed in [0, 1, 2, None, None]:
        envs = started("MiniGrid-MultiRoom-N6-v0", 16, seed=seed)
        seen += layouts(envs)
        rollout(envs, 120)
        seen += layouts(envs)
    assert len(set(seen)) == 160


def test_each_env_of_a_batch_behaves_as_it_does_alone():
    envs = started(OBSTACLES, seed=0)
    saved, results = envs.state_dict(), rollout(envs)
    actions = np.random.default_rng(0).integers(3, size=(130, 8))
    alone = GridVectorEnv(OBSTACLES, 1)
    alone.load_state_dict(saved | {"num_envs": 1} | {name: saved[name][5:6] for name in ["grids", "states"]})
    for row, (*arrays, info) in zip(actions, results, strict=True):
        *expected, own_info = alone.step(row[5:6])
        assert same([array[5:6] for array in arrays], expected)
        assert info["cell"][5] == own_info["cell"][0]
        done = arrays[2] | arrays[3]
        assert ("final_obs" in info) == done.any()
        if done.any():
            assert info["_final_obs"].tolist() == info["_final_info"].tolist() == done.tolist()
        if done[5]:
            assert same(info["final_obs"][5], own_info["final_obs"][0])
            assert same(info["final_info"]["position"][5], own_info["final_info"]["position"][0])
    assert sum(step[2][5] for step in results) > 2


def test_results_are_never_overwritten():
    envs, other = started(OBSTACLES, seed=0), started(OBSTACLES, seed=0)
    kept = rollout(envs)
    for row, old in zip(np.random.default_rng(0).integers(3, size=(130, 8)), kept, strict=True):
        assert same(other.step(row), old)
        assert old[0] in envs.observation_space


def test_reset_mask_leaves_the_others_alone():
    envs, other = started(DOOR_KEY, seed=0), started(DOOR_KEY, seed=0)
    last = rollout(envs, 20)[-1]
    rollout(other, 20)
    mask = np.arange(8) < 3
    views, info = envs.reset(seed=9, options={"reset_mask": mask})
    assert same(views[3:], last[0][3:])
    assert same(info["cell"][3:], last[4]["cell"][3:])
    assert same(views[:3], GridVectorEnv(DOOR_KEY, 8).reset(seed=9)[0][:3])
    assert same(rollout(envs, 700)[-1][0][3:], rollout(other, 700)[-1][0][3:])


@pytest.mark.parametrize("env_id", [CHAIN, OBSTACLES, TV])
@pytest.mark.parametrize("layout_seed", [None, 5])
def test_a_saved_state_continues_exactly(env_id, layout_seed):
    envs = started(env_id, layout_seed=layout_seed)
    rollout(envs, 25)
    saved, expected = envs.state_dict(), rollout(envs)
    for target in [GridVectorEnv(env_id, 8, layout_seed=layout_seed), envs]:
        target.load_state_dict(saved)
        assert same(rollout(target), expected)


def test_a_fixed_layout_is_shared_while_obstacles_move_freely():
    envs = started(OBSTACLES, seed=0, layout_seed=2)
    first = layouts(envs)
    assert envs.fixed_layout
    assert len(set(first)) == 1
    moved = []
    for _ in range(2):
        envs.step([c.LEFT] * 8)
        moved += layouts(envs)
        envs.reset()
        assert layouts(envs) == first
    assert len(set(moved)) > 12

    reference, starts, moved = make_reference(OBSTACLES, layout_seed=2), set(), []
    for seed in [0, None, 1, 0]:
        starts.add(reference.reset(seed=seed)[0].tobytes())
        moved.append(b"".join(reference.step(c.LEFT)[0].tobytes() for _ in range(8)))
    assert (len(starts), len(set(moved)), moved[0]) == (1, 3, moved[3])


def test_cells_name_position_load_and_doors_but_not_heading():
    envs, meanings = started("MiniGrid-KeyCorridorS3R2-v0", 16, seed=0, layout_seed=0), set()
    for row in np.random.default_rng(0).integers(7, size=(1000, 16)):
        cells, saved = envs.step(row)[4]["cell"], envs.state_dict()
        for cell, grid, state in zip(cells, saved["grids"], saved["states"], strict=True):
            meanings.add((cell, (*state[[c.X, c.Y, c.CARRIED]], *grid[grid & c.KIND_BITS == c.DOOR])))
    cells, states = zip(*meanings, strict=True)
    assert len(set(cells)) == len(set(states)) == len(meanings) > 50


def test_the_tv_shows_fresh_noise_for_one_step_and_changes_nothing():
    envs, reference = GridVectorEnv(TV, 1, seed=0, layout_seed=0), make_reference(TV, layout_seed=0)
    plain = make_reference("MiniGrid-MultiRoom-N6-v0", layout_seed=0).reset()[0]
    envs.reset()
    reference.reset(seed=0)
    for step in [lambda action: envs.step([action])[0][0], lambda action: reference.step(action)[0]]:
        views = np.stack([step(c.WATCH_TV) for _ in range(100)])
        assert len({view.tobytes() for view in views}) == 100
        assert (views[:, :, 2:] == plain[:, 2:]).all()
        assert (views[:, :, :2, ::2] == [c.BALL, 0]).all()
        assert np.bincount(views[:, :, :2, 1].ravel()) == pytest.approx([1400 / 6] * 6, rel=0.25)
        assert same(step(c.DROP), plain)


def test_frames_are_minigrids():
    envs, reference = started(DOOR_KEY, 2, layout_seed=1), make_reference(DOOR_KEY, "rgb_array", 1)
    reference.reset()
    for action in [c.RIGHT, c.FORWARD]:
        envs.step([action, c.LEFT])
        reference.step(action)
    frames = envs.render()
    assert same(frames[0], reference.render())
    assert not same(frames[0], frames[1])


def test_gymnasiums_wrappers_understand_it():
    wrappers = gym.wrappers.vector
    envs = wrappers.DictInfoToList(wrappers.RecordEpisodeStatistics(GridVectorEnv(CHAIN, 4, seed=0)))
    envs.reset()
    infos = [envs.step(np.zeros(4, int))[4] for _ in range(80)]
    assert [info["episode"]["l"] for info in infos[-1]] == [40] * 4
    assert infos[-1][0]["final_info"]["position"].shape == (2,)


@pytest.mark.parametrize(
    ("actions", "message"),
    [([0, 3], "Env 1 got action 3"), ([-1, 0], "action -1"), ([0], "shape"), ([0.0, 1.0], "integers")],
)
def test_bad_actions_are_refused_and_change_nothing(actions, message):
    envs = started(OBSTACLES, 2)
    before = envs.state_dict()
    with pytest.raises(InputError, match=message):
        envs.step(actions)
    assert same(envs.state_dict(), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GridVectorEnv("MiniGrid-Doorkey-8x9-v0", 1), f"Did you mean '{DOOR_KEY}'"),
        (lambda: make_reference("MiniGrid-MultiRoom-N12-S11-v0"), "Did you mean .*N12-S10"),
        (lambda: GridVectorEnv(CHAIN, 0), "num_envs"),
        (lambda: GridVectorEnv(CHAIN, 10**9), "num_envs"),
        (lambda: GridVectorEnv(CHAIN, 1, seed=-1), "seed must"),
        (lambda: make_reference(CHAIN, layout_seed=0.5), "layout_seed must"),
        (lambda: started(CHAIN).reset(options={"reset_mask": np.arange(8)}), "Boolean"),
        (lambda: started(CHAIN).load_state_dict(started(TV).state_dict()), "env_id="),
        (lambda: started(CHAIN).load_state_dict(started(CHAIN, 2).state_dict()), "num_envs=2"),
        (lambda: started(CHAIN).load_state_dict(started(CHAIN, layout_seed=0).state_dict()), "layout_seed=0"),
    ],
)
def test_bad_input_names_the_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_stepping_needs_a_reset():
    with pytest.raises(gym.error.ResetNeeded):
        GridVectorEnv(CHAIN, 1).step([0])


@pytest.mark.parametrize("env_id", ["MiniGrid-MemoryS7-v0", "MiniGrid-Fetch-8x8-N3-v0", "BabyAI-GoToObj-v0"])
def test_the_reference_runs_tasks_that_are_not_compiled(env_id):
    env = make_reference(env_id, layout_seed=4)
    view, info = env.reset(seed=0)
    assert view in env.observation_space
    assert info["position"].tolist() == list(env.unwrapped.agent_pos)
    assert env.step(c.LEFT)[4]["cell"] == info["cell"]
    assert same(env.reset(seed=1), (view, info))


def test_stepping_loads_neither_torch_nor_minigrid():
    code = (
        "import sys; from offtrail.envs.grid import GridVectorEnv;"
        f"envs = GridVectorEnv('{CHAIN}', 1); envs.reset(); envs.step([0]);"
        "print(sorted({'torch', 'minigrid', 'pygame'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
