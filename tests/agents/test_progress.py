"""When a run counts as stuck."""

from types import SimpleNamespace

import numpy as np
import pytest

from offtrail.loops.progress import Progress


def followed(means):
    """Whether the run is stuck after each 1,000 steps, in which 100 episodes return about that mean."""
    collector, rng, answers = SimpleNamespace(num_envs=1, steps=0, episodes=0), np.random.default_rng(0), []
    progress = Progress(collector)
    for mean in means:
        collector.steps, collector.episodes = collector.steps + 1000, collector.episodes + 100
        collector.recent = [{"score": score} for score in rng.permutation(np.linspace(-1, 1, 100)) + mean]
        progress.update()
        answers.append(progress.is_stuck(3000))
    return answers


@pytest.mark.parametrize(("gain", "stuck"), [(0.0, True), (0.1, False)])
def test_a_learner_that_improves_too_slowly_for_two_windows_to_show_it_is_left_alone(gain, stuck):
    answers = followed(gain * np.arange(40) - 5)
    assert (answers[:2], set(answers[2:])) == ([False, False], {stuck})


def test_a_run_is_stuck_once_it_is_three_times_as_long_as_at_its_last_record():
    assert followed([0, 0, 1, 2, 3, 1, *[3] * 20]).index(True) + 1 == 15
