"""beta="auto": the bonus leads until the task has something to teach, and then yields."""

import math

import numpy as np
import pytest

from offtrail.rewards.weight import Weight


def play(weight, episodes, length=5, step=0.0, last=0.0, terminated=True, worn=0.0):
    """What a normalised bonus of 1 earns in the last of so many equal episodes of one env."""
    rewards, ends = np.full((length, 1), float(step)), np.arange(length)[:, None] == length - 1
    rewards[-1] += last
    flags = ends & terminated, ends & (not terminated), np.ones_like(ends)
    return [weight.advance(np.ones((length, 1)), worn, rewards, *flags)[:, 0] for _ in range(episodes)][-1]


@pytest.mark.parametrize("prize", [0.01, 1, 100])
def test_it_guesses_until_the_task_pays_and_then_follows_the_prize_down(prize):
    weight = Weight("auto", 0)
    assert play(weight, 50, terminated=False) == pytest.approx(0.1)
    for wins in range(1, 200):
        play(weight, 1, last=prize)
        expected = prize * (0.001 + 0.01 * math.exp(-wins / 20)) + 0.1 * math.exp(-wins - wins / 1e5)
        assert weight.value == pytest.approx(expected)


def test_a_flat_cost_teaches_nothing_until_an_episode_escapes_it():
    weight = Weight("auto", 0)
    play(weight, 20, length=10, step=-8, terminated=False)
    assert weight.value == pytest.approx(0.5 * 8 + 0.008 + 0.1, rel=1e-3)
    play(weight, 200, length=5, step=-8)
    assert weight.value < 0.001 * 8


def test_a_dense_reward_silences_it_within_a_few_episodes():
    weight = Weight("auto", 0)
    play(weight, 100, length=20, step=1)
    assert weight.value < 0.0011


def test_a_task_that_only_punishes_gets_a_bonus_only_while_it_is_survived():
    weight = Weight("auto", 0)
    play(weight, 100, last=-1)
    assert weight.value == pytest.approx(1e-5)
    play(weight, 300, terminated=False)
    assert weight.value == pytest.approx(1e-3, rel=0.01)


def test_a_large_penalty_does_not_inflate_it_beside_a_small_prize():
    weight = Weight("auto", 0)
    play(weight, 200, last=-100)
    play(weight, 1, last=1)
    assert weight.value == pytest.approx(1e-3, rel=0.01)


@pytest.mark.parametrize(
    ("last", "terminated", "expected"), [(0, True, 1 - 10 * 0.5), (0, False, 1), (1, True, 1), (-1, True, 1)]
)
def test_only_an_ending_that_the_task_is_silent_about_is_charged(last, terminated, expected):
    earned = play(Weight("auto", 0), 1, last=last, terminated=terminated, worn=-0.5)
    assert earned[-1] / earned[0] == pytest.approx(expected)


def test_a_number_is_the_papers_schedule_whatever_the_task_does():
    earned = play(Weight(2.0, 0.1), 2, last=7, worn=-1)
    np.testing.assert_allclose(earned, 2 * 0.9 ** np.arange(5, 10))


def test_an_episode_cut_by_hand_does_not_pay_for_the_next():
    weight, no = Weight("auto", 0), np.zeros((1, 1), bool)
    weight.advance(np.ones((1, 1)), 0, np.ones((1, 1)), no, no, ~no)
    weight.end_episodes(np.ones(1, bool))
    assert play(weight, 1, worn=-1)[-1] < 0
