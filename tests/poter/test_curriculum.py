"""The controller, driven by episodes that are spelled out: a letter is a cell, X a death and $ success."""

import numpy as np
import pytest

from offtrail import InputError
from offtrail.cells.base import NOWHERE
from offtrail.poter import Curriculum, CurriculumSettings, field

PLACE, YES, NO = np.zeros((1, 2), int), np.ones(1, bool), np.zeros(1, bool)


def make(num_envs=1, **settings):
    return Curriculum(CurriculumSettings(**{"episodes": 1, "window": 2, "patience": 4} | settings), num_envs)


def play(curriculum, *episodes, finish=True):
    """Returns the goal rewards of the last episode. A space is no cell, and + pays without ending."""
    for episode in episodes:
        curriculum.begin([ord(episode[0])], PLACE, YES)
        paid = []
        for t, letter in enumerate(episode[1:], 2):
            key, ends = NOWHERE if letter == " " else ord(letter), YES & (finish and t == len(episode))
            flags = YES & (letter == "X"), YES & (letter == "$"), ends, YES
            paid += curriculum.step([key], PLACE, [letter in "$+"], *flags).rewards.tolist()
    return paid


def goals(curriculum):
    return "".join(map(chr, curriculum.goals))


def column(curriculum, name):
    return dict(zip(map(chr, curriculum.cells["key"]), curriculum.cells[name].tolist(), strict=True))


def distances(curriculum):
    found = field.distances(curriculum.state.successors[: len(curriculum.cells)], [0])
    return dict(zip(map(chr, curriculum.cells["key"]), found.tolist(), strict=True))


EXAMPLE = "ABCDEX", "ABABCD", "ABCBCDEF"


def test_the_records_of_the_worked_example():
    curriculum = make(episodes=4, influence=5)
    play(curriculum, *EXAMPLE)
    assert column(curriculum, "visits") == {"A": 4, "B": 5, "C": 4, "D": 3, "E": 2, "F": 1, "X": 1}
    assert column(curriculum, "to_death") == {"A": 5, "B": 4, "C": 3, "D": 2, "E": 1, "F": np.inf, "X": 0}
    assert distances(curriculum) == {"A": 0, "B": 1, "C": 2, "D": 3, "E": 4, "F": 5, "X": 5}


@pytest.mark.parametrize(("d_o", "goal"), [(0, "E"), (1, "D"), (2, "F")])
def test_the_goal_of_the_worked_example(d_o, goal):
    curriculum = make(episodes=3, influence=d_o)
    play(curriculum, *EXAMPLE)
    assert (goals(curriculum), curriculum.phase) == (goal, "learn")


def test_goals_pay_once_and_in_order_and_a_lost_life_does_not_renew_them():
    curriculum = make(goal_reward=2.0)
    curriculum.freeze([ord("C"), ord("B")])
    assert play(curriculum, "ABCCXACBB") == [0, 2, 0, 0, 0, 0, 2, 0]
    assert play(curriculum, "AC") == [2]


def test_paths_pass_over_states_in_no_cell_but_not_over_a_death():
    curriculum = make(episodes=9)
    play(curriculum, "A BXC")
    assert distances(curriculum) == {"A": 0, "B": 1, "X": 2, "C": np.inf}


def test_mastery_starts_a_round_in_which_only_steps_past_the_last_goal_are_random():
    curriculum = make()
    play(curriculum, "ABC", "AB")
    assert curriculum.phase == "learn"
    play(curriculum, "ABC")
    assert curriculum.phase == "explore"
    play(curriculum, "AB", finish=False)
    assert not curriculum.exploring[0]
    play(curriculum, "ABC", finish=False)
    assert curriculum.exploring[0]


def test_a_goal_must_be_further_from_the_start_unless_reward_was_found():
    curriculum = make()
    play(curriculum, "ABC", "ABC", "ABC", "ABCDCBAAAAAA")
    assert goals(curriculum) == "CD"
    play(curriculum, "ABCD", "ABCD", "ABCDCBA++")
    assert goals(curriculum) == "CD+"


def test_a_goal_that_is_never_reached_is_dropped_and_not_chosen_again():
    curriculum = make()
    play(curriculum, "ABC", *["AB"] * 3)
    assert goals(curriculum) == "C"
    play(curriculum, "AB")
    assert (goals(curriculum), curriculum.phase) == ("", "explore")
    play(curriculum, "ABCCC")
    assert goals(curriculum) == "B"


def test_patience_moves_on_from_a_goal_that_is_sometimes_reached():
    curriculum = make(mastery=1.0)
    play(curriculum, "ABC", "AB", "ABC", "AB", "ABC")
    assert (goals(curriculum), curriculum.phase) == ("C", "explore")


def test_a_dead_end_is_left_for_another_branch():
    curriculum = make()
    play(curriculum, "ABC", "ABC", "ABC", "ABCBCB")
    assert goals(curriculum) == ""
    play(curriculum, "ABCCCBAZ")
    assert goals(curriculum) == "Z"


def test_a_forgotten_goal_is_learned_again():
    curriculum = make()
    play(curriculum, "ABC", "ABC", "ABC", "AB")
    assert (goals(curriculum), curriculum.phase) == ("C", "learn")


def test_no_goal_is_added_while_the_task_is_solved_or_after_one_that_ends_it():
    curriculum = make()
    play(curriculum, "ABC", "ABC$", "ABC$")
    assert (goals(curriculum), curriculum.phase) == ("C", "hold")
    play(curriculum, "AB", "AB")
    assert curriculum.phase == "learn"
    curriculum = make(mastery=1.0, patience=2)
    play(curriculum, "AB$", "AB", "AB$", "AB", "AB", "AB")
    assert (goals(curriculum), curriculum.phase) == ("$", "hold")


def test_a_round_waits_for_its_slow_episodes():
    curriculum, places = make(num_envs=2, episodes=2), np.zeros((2, 2), int)
    first, both, none = np.array([True, False]), np.ones(2, bool), np.zeros(2, bool)
    curriculum.begin([1, 1], places, both)
    for t in range(5):  # the first env dies at every step
        curriculum.step([9, 2 + t], places, none, first, none, first | (t == 4), both)
        assert len(curriculum.goals) == (t == 4)
        curriculum.begin([1, 1], places, first)
    assert curriculum.goals.tolist() == [6]


def test_a_full_table_keeps_the_goals_and_the_way_to_them():
    curriculum = make(max_cells=16)
    play(curriculum, "ABCD", "A" + "".join(map(chr, range(300, 600))))
    assert len(curriculum.cells) <= 16
    assert distances(curriculum)["D"] == 3
    assert chr(599) in column(curriculum, "key")
    assert play(curriculum, "ABCD") == [0, 0, 1]


def test_cells_that_never_repeat_are_reported_after_the_first_round():
    new = "".join(map(chr, range(300, 600)))
    with pytest.raises(InputError, match=r"only once.*curriculum\.cell"):
        play(make(), new)
    with pytest.warns(UserWarning, match="67% were seen only once"):
        play(make(), new + new[:100])


def test_relabelling_follows_the_present_goals():
    curriculum = make()
    curriculum.freeze([5, 7])
    stages, paid = curriculum.relabel(np.array([0, 1, 3]), np.array([[7, 7, 7], [5, 5, 5], [7, 7, 7]]))
    assert stages.T.tolist() == [[0, 0, 1, 2], [1, 2, 2, 2], [2, 2, 2, 2]]
    assert paid.T.tolist() == [[0, 1, 1], [1, 0, 0], [0, 0, 0]]


def test_a_state_is_a_snapshot_and_fits_only_the_same_settings():
    curriculum, copy = make(episodes=3), make(episodes=3)
    play(curriculum, *EXAMPLE[:2])
    state = curriculum.state_dict()
    play(curriculum, "AZZZZZZZZ")
    copy.load_state_dict(state)
    play(copy, EXAMPLE[2])
    assert goals(copy) == "D"
    with pytest.raises(InputError, match="other settings"):
        make(num_envs=2, episodes=3).load_state_dict(state)
