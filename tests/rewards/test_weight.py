"""What the weight does on small scripted tasks."""

import numpy as np
import pytest

from offtrail.core.migration.weight import weight_from_format_1, weight_from_format_2
from offtrail.core.state import snapshot
from offtrail.rewards.scaling.weight import Weight

ENVS = 8
RNG = np.random.default_rng


def play(weight, steps, rewards, cells=0, terminated=True, zero=0.0):
    """Equal episodes in every env for about `steps` steps. Gives what a bonus of 1 earned in the last.

    `rewards` [time] or [time, env], and `cells`, may be functions that draw them for each episode.
    """
    done = 0
    while done < steps:
        drawn = np.asarray(rewards() if callable(rewards) else rewards, float)
        shape = len(drawn), ENVS
        ends = np.broadcast_to(np.arange(shape[0])[:, None] == shape[0] - 1, shape)
        keys = cells(shape) if callable(cells) else np.full(shape, cells)
        fields = drawn.reshape(shape[0], -1) + np.zeros(shape), ends, ends & terminated, keys
        earned, done = take(weight, zero, *fields), done + ends.size
    return earned[:, 0]


def take(weight, zero, rewards, ends, terminateds, cells):
    valid = np.ones(ends.shape, bool)
    weight.automatic.update(rewards, ends, valid)
    weight.automatic.visit(cells, valid)
    return weight.advance(np.ones(ends.shape), zero, terminateds, valid)


def prize(size, length=32):
    return size * (np.arange(length) == length - 1)


def drawn_from(count, seed=0):
    rng = RNG(seed)
    return lambda shape: rng.integers(count, size=shape)


def effort(scale=1.0):
    rng = RNG(0)
    return lambda: -scale * rng.integers(2, size=(32, ENVS))


def distance(scale=1.0):
    """Minus the distance of a random walk from 0."""
    rng = RNG(0)
    return lambda: -scale * abs(rng.normal(size=ENVS) + 0.1 * rng.normal(size=(32, ENVS)).cumsum(0))


def fresh(rewards, steps=2048):
    weight = Weight("auto", 0)
    play(weight, steps, rewards, drawn_from(500))
    return weight


STORIES = {
    "one step": lambda scale: fresh([-scale], 1),
    "sparse": lambda scale: fresh(prize(scale), 512),
    "dense": lambda scale: fresh(distance(scale)),
    "effort": lambda scale: fresh(effort(scale)),
    "time": lambda scale: fresh(np.full(32, -scale)),
    "death": lambda scale: fresh(prize(-scale)),
}


@pytest.mark.parametrize("story", STORIES.values(), ids=STORIES)
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_it_is_proportional_to_the_tasks_rewards(story, scale):
    assert story(scale).value / scale == pytest.approx(story(1.0).value)


def test_it_leads_while_a_prize_is_rare_and_then_yields():
    weight = fresh(np.zeros(32), 10_000)
    assert weight.value == 0.01
    values = [play(weight, 256, prize(1))[0] for _ in range(20)]
    assert values == sorted(values, reverse=True)
    assert values[0] > 0.005 > 0.0011 > values[-1]


@pytest.mark.parametrize("story", ["dense", "death"])
def test_it_is_a_thousandth_of_penalties_that_teach(story):
    weight = STORIES[story](1.0)
    assert weight.value == 0.001 * weight.automatic.penalty > 0


@pytest.mark.parametrize("story", ["effort", "time"])
def test_costs_alone_are_outweighed_until_prizes_are_found(story):
    weight = STORIES[story](1.0)
    assert weight.value > 1
    play(weight, 8192, prize(1))
    assert weight.value < 0.002


def test_a_lucky_first_prize_leaves_a_cost_outweighed():
    weight, costs = fresh(np.full(32, -0.001), 1792), np.full((32, ENVS), -0.001)
    costs[-1, 0] = 1
    play(weight, 1, costs, drawn_from(520, seed=1))
    assert weight.value == pytest.approx((0.01 + 0.004) * np.exp(-1 / 20) + 0.001)


def test_a_cost_is_outweighed_while_the_cells_have_not_been_fitted():
    weight = Weight("auto", 0)
    play(weight, 8000, effort(), cells=0)
    assert weight.value == pytest.approx(2, rel=0.1)


def test_a_cost_is_outweighed_for_as_long_as_new_cells_are_found():
    weight = fresh(effort())
    for count in (800, 1600, 3200):
        play(weight, 4096, effort(), drawn_from(count))
    assert weight.value > 1
    play(weight, 100_000, effort(), drawn_from(3200))
    assert weight.value == 0.001


def test_a_cost_is_given_way_to_where_cells_are_too_many():
    weight = Weight("auto", 0)
    play(weight, 10_000, effort(), drawn_from(2**60))
    assert weight.value == 0.001


def test_a_task_that_is_known_to_be_solved_gets_the_floor_alone():
    weight = fresh(effort())
    weight.automatic.solved = True
    assert weight.value == 0.001


def test_a_large_penalty_does_not_inflate_it_beside_a_small_prize():
    weight = fresh(prize(-100))
    play(weight, 1, prize(1))
    assert 0.001 < weight.value < 0.011


@pytest.mark.parametrize("terminated", [False, True])
def test_terminating_is_no_way_to_avoid_a_negative_bonus(terminated):
    earned = play(Weight("auto", 0), 1, np.zeros(5), terminated=terminated, zero=-0.5)
    assert earned[-1] < -earned[0] if terminated else earned[-1] == earned[0]


def test_a_number_is_the_papers_schedule_whatever_the_task_does():
    earned = play(Weight(2.0, 0.01), 80, prize(7, 5), zero=-1)
    np.testing.assert_allclose(earned, 2 * 0.99 ** (ENVS * np.arange(5, 10)))


@pytest.mark.parametrize("steps", [512, 2048])
def test_a_saved_weight_goes_on(steps):
    weight, loaded = fresh(effort(), steps), Weight("auto", 0)
    loaded.load_state_dict(snapshot(weight))
    for more in (1024, 16_000):
        earned = [play(each, more, effort(), drawn_from(600)) for each in (loaded, weight)]
        np.testing.assert_array_equal(*earned)


def test_a_state_of_format_2_keeps_its_lead():
    task = {"largest": 2.0, "magnitude": 2.0, "large_rewards": 20}
    weight = Weight("auto", 0)
    weight.load_state_dict(
        weight_from_format_2({"steps": 9, "automatic": {"task": task, "unrewarded": 0.01}})
    )
    assert weight.value == pytest.approx(0.02 / np.e + 0.002)


def test_a_state_of_format_1_keeps_its_weight():
    moments = {"count": 900.0, "mean": 0.02, "var": 0.04}
    old = {"steps": 900, "_peak": 2.0, "_prize": 2.0, "_rewarded": 20, "_rewards": moments, "_verdicts": 20}
    weight = Weight("auto", 0)
    weight.load_state_dict(weight_from_format_2(weight_from_format_1(old)))
    assert (weight.steps, weight.value) == (900, pytest.approx(0.0093576, rel=0.03))  # its weight then
    play(weight, 4096, prize(2))
    assert weight.value == pytest.approx(0.002, rel=0.03)


@pytest.mark.parametrize("story", ["sparse", "dense", "effort", "time", "death"])
def test_single_steps_give_the_weight_of_whole_episodes(story, monkeypatch):
    whole, together = STORIES[story](1.0), take

    def step_by_step(weight, zero, *arrays):
        return np.concatenate(
            [together(weight, zero, *(x[[t]] for x in arrays)) for t in range(len(arrays[0]))]
        )

    monkeypatch.setitem(globals(), "take", step_by_step)
    single = STORIES[story](1.0)
    assert single.steps == whole.steps
    assert single.value == pytest.approx(whole.value, rel=0.05)
