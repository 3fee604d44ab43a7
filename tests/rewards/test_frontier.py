"""Frontier against its formulas, and what it takes for noise."""

from collections import Counter

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from reward_data import GRIDS, RAW, along, build, changed, each_step, embed, part, walk

from offtrail import Spaces
from offtrail.rewards import Frontier, check_reward

STEPS, ENVS, EPISODE = 400, 6, 50
MOVES = np.array([-1, 0, 1])


def vectors(size, actions=Discrete(3)):  # noqa: B008
    return Spaces(Box(-np.inf, np.inf, (size,), np.float32), actions)


def experience(*entries, seed=0, continuous=False):
    """A random walk, beside entries that are functions of (rng, time in the episode, pushes [time, env])."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, (STEPS, ENVS, 1)) if continuous else rng.integers(3, size=(STEPS, ENVS))
    pushes = actions[..., 0] if continuous else MOVES[actions]
    time = np.broadcast_to(np.arange(EPISODE + 1)[:, None], (EPISODE + 1, ENVS))
    episodes = []
    for push in np.split(pushes, STEPS // EPISODE):
        push = np.concatenate([np.zeros((1, ENVS)), push])
        episodes.append(np.stack([push.cumsum(0), *(entry(rng, time, push) for entry in entries)], -1))
    states = np.float32(episodes)
    before, after = (x.reshape(STEPS, ENVS, -1) for x in (states[:, :-1], states[:, 1:]))
    ends = np.tile(time[1:] == EPISODE, (STEPS // EPISODE, 1))
    blank = along(np.zeros((STEPS + 1, ENVS)), actions=actions, truncateds=ends)
    return changed(blank, observations=before, next_observations=after)


def held(values, switch):
    """Each value lasts until the next step at which `switch` holds."""
    return np.take_along_axis(values, np.maximum.accumulate(switch * np.arange(len(values))[:, None]), 0)


NUISANCES = {
    "noise": lambda rng, time, push: 1000 + rng.normal(size=time.shape),
    "coin": lambda rng, time, push: rng.integers(2, size=time.shape),
    "drift": lambda rng, time, push: rng.normal(size=time.shape).cumsum(0),
    "channel": lambda rng, time, push: held(rng.random(time.shape), push == 0),
    "screen in one place": lambda rng, time, push: rng.random(time.shape) * (push.cumsum(0) > 3),
    "clock": lambda rng, time, push: 1 - time / 200,
    "dial": lambda rng, time, push: np.sin(time / 5),
    "wall clock": lambda rng, time, push: time + rng.integers(1000, size=ENVS),
    "uneven clock": lambda rng, time, push: rng.uniform(0.5, 1.5, time.shape).cumsum(0),
    "battery": lambda rng, time, push: rng.uniform(1, 2, ENVS) * 0.97**time,
}
ONE_WAY = {
    "speed": lambda rng, time, push: (1.1 + push).cumsum(0),
    "speed a step later": lambda rng, time, push: (1.1 + np.roll(push, 1, 0)).cumsum(0),
    "speed in a wind": lambda rng, time, push: (2 + push + rng.uniform(0, 4, time.shape)).cumsum(0),
    "throttle": lambda rng, time, push: (60 + push.cumsum(0)).cumsum(0),
    "fuel": lambda rng, time, push: 1000 - 1e-2 * (0.1 + push**2).cumsum(0),
}
SIGNALS = {
    "slippery": lambda rng, time, push: np.where(
        rng.random(time.shape) < 0.3, rng.choice(MOVES, time.shape), push
    ).cumsum(0),
    "inertia": lambda rng, time, push: 1e-4 * np.roll(push, 1, 0).cumsum(0).cumsum(0),
    "heading": lambda rng, time, push: ((push == 0) * (-1) ** (push != 0).cumsum(0)).cumsum(0),
    "flag": lambda rng, time, push: push.cumsum(0) == 2,
    "compass": lambda rng, time, push: push.cumsum(0) % 4,
}


@pytest.mark.parametrize("entry", NUISANCES.values(), ids=NUISANCES)
def test_noise_and_clocks_change_no_bonus(entry):
    bonuses = []
    for later in (entry, lambda rng, time, push: 0 * time):
        reward = Frontier(vectors(2), seed=0)
        reward.compute(experience(entry))
        bonuses.append(reward.compute(experience(later, seed=1)))
    assert torch.equal(*bonuses)


@pytest.mark.parametrize("continuous", [False, True])
def test_entries_that_the_agent_moves_are_kept(continuous):
    reward = Frontier(vectors(8, Box(-1, 1, (1,)) if continuous else Discrete(3)))
    reward.compute(
        experience(*SIGNALS.values(), NUISANCES["noise"], NUISANCES["clock"], continuous=continuous)
    )
    assert reward.tiles.used.tolist() == [True] * 6 + [False] * 2


@pytest.mark.parametrize("continuous", [False, True])
def test_an_entry_that_moves_one_way_is_kept_if_the_action_sets_its_pace(continuous):
    clocks = [NUISANCES[name] for name in ("wall clock", "uneven clock", "battery")]
    reward = Frontier(vectors(9, Box(-1, 1, (1,)) if continuous else Discrete(3)))
    reward.compute(experience(*ONE_WAY.values(), *clocks, continuous=continuous))
    assert reward.tiles.used.tolist() == [True] * 6 + [False] * 3


def test_a_clock_is_kept_if_nothing_else_moves():
    reward = Frontier(vectors(2))
    samples = experience(NUISANCES["clock"])
    samples.observations[..., 0] = samples.next_observations[..., 0] = 0
    reward.compute(samples)
    assert reward.tiles.used[1]


@pytest.mark.parametrize("unit", [2.0**-20, 2.0**20])
def test_the_units_of_an_entry_change_no_bonus(unit):
    bonuses = []
    for factor in (1, unit):
        reward, entry = Frontier(vectors(2), seed=0), lambda *args: factor * SIGNALS["slippery"](*args)  # noqa: B023
        bonuses.append([reward.compute(experience(entry, seed=seed)) for seed in (0, 1)])
    torch.testing.assert_close(*bonuses)


def test_the_formula_for_vectors():
    reward = Frontier(vectors(2), seed=0, tilings=3, **RAW)
    first, second = (experience(lambda *args: 0.5 * SIGNALS["heading"](*args), seed=seed) for seed in (0, 1))
    found = torch.cat([reward.compute(first), reward.compute(second)])
    offsets, counts, expected = reward.tiles.offsets[:, 0], Counter(), []
    for samples, in_steps in ((first, np.sign), (second, lambda state: state / [1, 0.5])):
        for _, _, history, _, reached in each_step(samples):
            cells = np.floor(
                in_steps(np.array([*history, reached]) - first.observations[0, 0])[:, None] / [[1], [2], [4]]
                + offsets
            )
            keys = [(level, *cell) for level, cell in enumerate(cells[-1])]
            counts.update(keys)
            in_episode = (cells == cells[-1]).all(2).sum(0)
            expected.append(((in_episode * [counts[key] for key in keys]) ** -0.5).sum())
    np.testing.assert_allclose(found.flatten(), expected, rtol=1e-5)


def test_categories_are_counted_exactly():
    reward = Frontier(Spaces(Dict(room=Discrete(1000)), Discrete(2)), tilings=1, **RAW)
    rooms = np.array([0, 500, 501, 999, 500])[:, None]
    samples = changed(along(rooms), observations={"room": rooms[:-1]}, next_observations={"room": rooms[1:]})
    assert reward.compute(samples).flatten().tolist() == [1, 1, 1, 0.5]


def with_a_tv(seed):
    """Action 0 shows random colours in the top rows; the others go to one of six rooms."""
    rng = np.random.default_rng(seed)
    actions = rng.integers(7, size=(150, 4))
    rooms = np.random.default_rng(0).integers(5, size=(7, 7, 7, 3), dtype=np.uint8)
    views = rooms[np.concatenate([np.ones((1, 4), int), actions])]
    screens = views[1:, :, :2]
    screens[actions == 0] = rng.integers([9, 0, 0], [10, 6, 1], screens[actions == 0].shape)
    return along(views, actions=actions, truncateds=rng.random(actions.shape) < 0.02)


def test_a_tv_in_a_grid_earns_a_hundredth_of_noveld_and_the_rest_as_much():
    frontier, noveld = (build(name, GRIDS, latent_dim=32, **RAW) for name in ("frontier", "noveld"))
    for seed in range(3):
        samples = with_a_tv(seed)
        ours, theirs = frontier.compute(samples).numpy(), noveld.compute(samples).numpy()
    watching = samples.actions == 0
    assert ours[watching].sum() < 0.05 * theirs[watching].sum()
    np.testing.assert_allclose(ours[~watching], theirs[~watching], rtol=1e-4)


def test_the_chance_of_noise_is_a_ridge_regression_on_second_attempts():
    reward, samples = build("frontier", GRIDS), walk(GRIDS, steps=80, end_rate=0.02)
    reward.compute(samples)
    rows, targets, outcomes = [], [], {}
    for _, env, history, action, reached in each_step(samples):
        if len(history) == 1:
            outcomes[env] = {}
        earlier = outcomes[env].setdefault((history[-1].tobytes(), int(action)), [])
        if len(earlier) == 1:
            rows.append([1, *embed(reward, reward.error.target, reached)])
            targets.append(not np.array_equal(earlier[0], reached))
        earlier.append(reached)
    rows = np.array(rows)
    assert 0 < np.mean(targets) < 1
    expected = np.linalg.solve(rows.T @ rows + np.eye(9), rows.T @ targets)
    np.testing.assert_allclose(reward.noise.weights, expected, atol=1e-4)


def test_it_passes_the_checks_on_grids_too():
    assert "learning" in check_reward("frontier", GRIDS)


@pytest.mark.parametrize("kind", ["vectors", "grids"])
def test_single_steps_teach_it_as_much_about_noise_as_a_rollout_also_through_a_save(kind):
    spaces, samples = (
        (vectors(2), experience(NUISANCES["noise"])) if kind == "vectors" else (GRIDS, with_a_tv(0))
    )
    whole, single = build("frontier", spaces, **RAW), build("frontier", spaces, **RAW)
    whole.compute(samples)
    for t in range(len(samples.rewards)):
        single.compute(part(samples, slice(t, t + 1)), sync=False)
        if t == 25:
            state, single = single.state_dict(), build("frontier", spaces, **RAW)
            single.load_state_dict(state)
    single.update(samples)
    learned = [r.tiles.statistics.sums if kind == "vectors" else r.noise.weights for r in (single, whole)]
    assert learned[1].any()
    np.testing.assert_allclose(*learned, rtol=1e-3, atol=1e-3)
