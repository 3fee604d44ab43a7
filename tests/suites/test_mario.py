"""Mario on the real emulator."""

import importlib.util

import numpy as np
import pytest

from offtrail.core.errors import InputError
from offtrail.envs import Collector, find_task, make
from offtrail.envs.suites.mario import BUTTONS, ENDS, MarioEnv, console_class

if not importlib.util.find_spec("gym_super_mario_bros"):
    pytest.skip("needs the mario extra", allow_module_level=True)

FIRST = "SuperMarioBros-1-1-v3"
RUN_RIGHT = 3


def test_running_into_the_first_enemy_matches_the_simulators_own_wrappers():
    task = find_task(FIRST)
    import cv2
    from gym_super_mario_bros.actions import SIMPLE_MOVEMENT
    from nes_py.wrappers import JoypadSpace

    reference = JoypadSpace(console_class()(rom_mode="rectangle", target=(1, 1)), SIMPLE_MOVEMENT)
    assert tuple(reference._action_map.values()) == BUTTONS
    reference.reset()
    collector = Collector(task.make(1, 0), 0, task)
    first, score, done = collector.maker.observations.copy(), 0, False
    while not done:
        step = collector.step(collector.maker.action_codec.pack([RUN_RIGHT], (1,)))
        for _ in range(4):
            if not done:
                screen, reward, done, info = reference.step(RUN_RIGHT)
                score += reward
        expected = cv2.resize(screen.copy(), (84, 84), interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
        np.testing.assert_array_equal(step.next_observations[0], expected.ravel())
        assert (step.terminateds[0], step.truncateds[0]) == (done, False)
        assert task.died(step.rewards, step.terminateds, step.truncateds, collector.info)[0] == done
    [episode] = collector.finished
    assert 256 < info["x_pos"] < 400  # past the byte that overflows under NumPy 2
    assert episode["score"] == score > 200
    assert episode["success"] is False
    assert episode["extras"] == {"progress": pytest.approx((info["x_pos"] - 40) / (3168 - 40))}
    np.testing.assert_array_equal(collector.maker.observations, first)
    assert collector.envs.render()[0].shape == (240, 256, 3)


def test_the_clock_truncates():
    env = MarioEnv(["1-1"], "rectangle")
    env.reset(seed=0)
    env.console.ram[0x7F8:0x7FB] = 0, 0, 1
    for _ in range(20):
        *_, terminated, truncated, info = env.step(0)
        if terminated or truncated:
            break
    assert (terminated, truncated, info["progress"]) == (False, True, 0)


def test_the_flag_is_a_success_where_the_table_puts_it():
    env = MarioEnv(["1-1"], "rectangle")
    env.reset(seed=0)
    ram = env.console.ram
    for _ in range(400):
        if env.console._x_position < ENDS["1-1"] - 60:
            ram[0xB5], ram[0xCE], ram[0x9F], ram[0x57] = 1, 8, 0, 40  # fly along the top of the screen
        *_, terminated, truncated, info = env.step(RUN_RIGHT)
        if terminated or truncated:
            break
    assert (terminated, truncated, info["flag_get"], info["progress"]) == (True, False, True, 1)
    assert info["x_pos"] == pytest.approx(ENDS["1-1"], abs=16)


def test_stage_ends_are_those_of_the_level_data():
    console_class()
    from gym_super_mario_bros._roms import decode_target, rom_path

    rom = np.fromfile(rom_path(False, "vanilla"), np.uint8)[16:].tolist()
    worlds, kinds = 7348, 7464  # the tables of each world's areas, and of each kind of area's addresses
    for stage, end in ENDS.items():
        world, _, area = decode_target(tuple(map(int, stage.split("-"))), False)
        pointer = rom[worlds + 8 + rom[worlds + world - 1] + area - 1]
        index = kinds + 4 + rom[kinds + (pointer >> 5 & 3)] + (pointer & 31)
        at, page, found = rom[index] + 256 * rom[index + 34] - 0x8000 + 2, 0, []
        while rom[at] != 0xFD:
            (column, row), (new_page, thing) = divmod(rom[at], 16), divmod(rom[at + 1], 128)
            page = thing & 31 if row == 13 and thing < 64 else page + new_page
            flag_or_axe = row == 13 and thing in (0x41, 0x42)
            if flag_or_axe or (row == 15 and thing >> 4 == 4) or (row < 12 and thing == 9):
                found.append(256 * page + 16 * column)
            at += 2
        assert found == [end], stage


def test_random_stages_come_from_the_list_and_the_seed():
    envs = make("SuperMarioBrosRandomStages-v3", stages=["1-4", "2-1"])
    draws = [[envs.reset(seed=seed)[1] for seed in range(8)] for _ in range(2)]
    first, again = ([(info["world"][0], info["stage"][0]) for info in infos] for infos in draws)
    assert first == again
    assert set(first) == {(1, 4), (2, 1)}
    envs.close()


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("SuperMarioBros-1-1", {}, "SuperMarioBros-1-1-v3"),
        ("SuperMarioBrosRandomStages-v3", {"stages": ["9-1"]}, "'9-1'"),
        ("SuperMarioBrosRandomStages-v3", {"stages": []}, "at least one"),
        (FIRST, {"stages": ["1-2"]}, "RandomStages"),
    ],
)
def test_mistakes_are_named(name, options, words):
    with pytest.raises(InputError, match=words):
        find_task(name, options)
