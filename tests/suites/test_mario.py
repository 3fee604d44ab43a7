"""Mario on the real emulator."""

from pathlib import Path

import numpy as np
import pytest

from offtrail.core.errors import InputError
from offtrail.envs import Collector, find_task, make
from offtrail.envs.suites import nes
from offtrail.envs.suites.mario import BUTTONS, ENDS, MarioEnv, rom_path
from offtrail.envs.suites.mario_game import stage_start

pytest.importorskip("stable_retro")

FIRST = "SuperMarioBros-1-1-v3"
RUN_RIGHT = 3


@pytest.fixture
def reference(monkeypatch):
    """Makes the package's own env on nes-py, mended where its sums of bytes overflow under NumPy 2."""
    from gym_super_mario_bros import SuperMarioBrosEnv
    from gym_super_mario_bros.actions import SIMPLE_MOVEMENT
    from nes_py._rom import ROM
    from nes_py.wrappers import JoypadSpace

    monkeypatch.setattr(ROM, "prg_rom_size", property(lambda self: 16 * int(self.header[4])))
    monkeypatch.setattr(ROM, "chr_rom_size", property(lambda self: 8 * int(self.header[5])))

    class Mended(SuperMarioBrosEnv):
        _x_position = property(lambda self: 256 * int(self.ram[0x6D]) + int(self.ram[0x86]))
        _y_pixel = property(lambda self: int(self.ram[0x3B8]))

    return lambda stage: JoypadSpace(
        Mended("rectangle", target=tuple(map(int, stage.split("-")))), SIMPLE_MOVEMENT
    )


@pytest.mark.parametrize("stage", ["1-1", "1-2", "2-4"])
def test_it_plays_as_the_packages_own_env_does(stage, reference):
    """That env reads the memory up to a frame late, and has slightly other colours."""
    theirs, ours = reference(stage), MarioEnv([stage], rom_path("-rectangle"))
    assert tuple(theirs._action_map.values()) == BUTTONS
    theirs.reset(), ours.reset(seed=0)
    rng, lead, done = np.random.default_rng(1), 0, False
    actions = rng.choice([1, 2, 3, 4, 4, 4, 5, 0], 60).repeat(rng.integers(1, 4, 60))
    for action in [0] * 12 * (stage == "1-2") + actions.tolist():  # there Mario first has to land
        _, reward, terminated, _, info = ours.step(action)
        lead += reward
        for _ in range(4):
            if not done:
                screen, reward, done, expected = theirs.step(action)
                lead -= reward
        assert (info["x_pos"], lead) == pytest.approx((expected["x_pos"], 0), abs=4)
        assert (terminated, info["world"], info["stage"]) == (done, expected["world"], expected["stage"])
        assert np.mean(abs(ours.render() - screen.astype(int)).max(2) > 64) < 0.06
        if done:
            break
    assert info["x_pos"] > 300


def test_a_stack_holds_the_last_four_frames_and_is_restored_with_the_state():
    env = MarioEnv(["1-1"], rom_path("-rectangle"), stack=True)
    seen = [env.reset(seed=0)[0]] + [env.step(RUN_RIGHT)[0] for _ in range(8)]
    assert all(map(env.observation_space.contains, seen))
    assert (seen[0] == seen[0][0]).all()
    np.testing.assert_array_equal(seen[-1], [each[-1] for each in seen[-4:]])
    assert (seen[-1][0] != seen[-1][-1]).any()
    state, following = env.state_dict(), env.step(RUN_RIGHT)[0]
    env.reset(), env.load_state_dict(state)
    np.testing.assert_array_equal(env.step(RUN_RIGHT)[0], following)


def test_running_into_the_first_enemy_is_a_death():
    task = find_task(FIRST)
    collector = Collector(task.make(1, 0), 0, task)
    first = collector.maker.observations.copy()
    while not collector.finished:
        step = collector.step(collector.maker.action_codec.pack([RUN_RIGHT], (1,)))
    assert (step.terminateds[0], step.truncateds[0]) == (True, False)
    assert task.died(step.rewards, step.terminateds, step.truncateds, collector.info)[0]
    [episode], x = collector.finished, collector.info["final_info"]["x_pos"][0]
    assert 256 < x < 400
    assert episode["score"] > 200
    assert episode["success"] is False
    assert episode["extras"] == {"progress": pytest.approx((x - 40) / (3168 - 40))}
    np.testing.assert_array_equal(collector.maker.observations, first)
    assert collector.envs.render()[0].shape == (240, 256, 3)


def test_envs_that_share_the_emulator_do_not_disturb_each_other():
    alone, beside, other = (MarioEnv(["1-1"], rom_path(mode)) for mode in ("-rectangle", "-rectangle", ""))
    actions = np.random.default_rng(0).integers(7, size=20)
    alone.reset(seed=0), beside.reset(seed=0), other.reset(seed=0)
    expected = [alone.step(action) for action in actions]
    for action, own in zip(actions, expected, strict=True):
        other.step(RUN_RIGHT)
        alone.load_state_dict(beside.state_dict())
        np.testing.assert_equal([beside.step(action), alone.step(action)], [own, own])


def poke(env, values):
    with nes.console(env._rom, env._state) as console:
        console.write(values)
        env._state = console.state()


def test_the_clock_truncates():
    env = MarioEnv(["1-1"], rom_path("-rectangle"))
    env.reset(seed=0)
    poke(env, {0x7F8: 0, 0x7F9: 0, 0x7FA: 1})
    for _ in range(20):
        *_, terminated, truncated, info = env.step(0)
        if terminated or truncated:
            break
    assert (terminated, truncated, info["progress"]) == (False, True, 0)


def test_the_flag_is_a_success_where_the_table_puts_it():
    env = MarioEnv(["1-1"], rom_path("-rectangle"))
    _, info = env.reset(seed=0)
    for _ in range(700):
        if info["x_pos"] < ENDS["1-1"] - 60:
            poke(env, {0xB5: 1, 0xCE: 8, 0x9F: 0, 0x57: 40})  # fly along the top of the screen
        *_, terminated, truncated, info = env.step(RUN_RIGHT)
        if terminated or truncated:
            break
    assert (terminated, truncated, info["flag_get"], info["progress"]) == (True, False, True, 1)
    assert info["x_pos"] == pytest.approx(ENDS["1-1"], abs=16)


def test_every_stage_starts_in_its_own_area():
    from gym_super_mario_bros._roms import decode_target

    for stage in ENDS:
        with nes.console(rom := rom_path("-rectangle"), stage_start(rom, stage)) as console:
            found = tuple(console.ram()[address] + 1 for address in (0x75F, 0x75C, 0x760))
        assert found == decode_target(tuple(map(int, stage.split("-"))), False)


def test_stage_ends_are_those_of_the_level_data():
    from gym_super_mario_bros._roms import decode_target

    rom = list(Path(rom_path("")).read_bytes()[16:])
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
