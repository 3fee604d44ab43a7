import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import offtrail
from offtrail import InputError
from offtrail.envs.maze import MazeVectorEnv, load_maze, parse_maze

ROWS = ["S.#.", ".X..", "...G"]
TEXT = "\n".join(ROWS)


@pytest.mark.parametrize(
    ("name", "shape", "limit"), [("A", (8, 8), 100), ("B", (15, 15), 200), ("C", (13, 19), 200)]
)
def test_the_built_in_mazes(name, shape, limit):
    envs = offtrail.envs.make(f"Maze-{name}-v0")
    assert (envs.grid_shape, envs.world.time_limit) == (shape, limit)


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        "\ufeff" + TEXT,
        TEXT.lower(),
        "\n\n" + "\n\n".join(ROWS) + "\n \n",
        "\n".join(f"  {row}\t " for row in ROWS),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "maze.txt").write_bytes(text.encode())
    assert load_maze(tmp_path / "maze.txt").text == TEXT


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\nS..\n....\n...G", "line 2: the row has 3 tiles where others have 4"),
        ("S..\n.o.\n..G", "line 2: unknown character 'o' at tile 2"),
        ("S..\n ..\n..G", "line 2: unknown character ' '"),
        ("...\n..G", "lines 1 to 2: there is no start"),
        ("S..", "line 1: there is no goal"),
        ("S..\n\n.SG", "line 3: a second start; the first is on line 1"),
        ("S.#\n.X.\n#.G", "line 3: the goal is unreachable"),
        (" \n", "is empty"),
        ("S" + "." * 500 + "G", "at most 500"),
    ],
)
def test_a_faulty_maze_is_named_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse_maze(text)


def test_faulty_files_and_options(tmp_path):
    (tmp_path / "wide.txt").write_text(TEXT, encoding="utf-16")
    for name, options, message in [
        (tmp_path / "wide.txt", {}, "not UTF-8"),
        (tmp_path / "absent.txt", {}, "Cannot read"),
        ("Maze-A-v0", {"time_limit": 13}, "at least 14"),
        ("Maze-A-v0", {"limit": 99}, "time_limit"),
    ]:
        with pytest.raises(InputError, match=message):
            offtrail.envs.make(str(name), **options)
    with pytest.raises(InputError, match="Env 1 got action 4"):
        offtrail.envs.make("Maze-A-v0", 2).step([0, 4])


@given(st.lists(st.integers(0, 3), max_size=60))
def test_steps_follow_the_drawing(actions):
    envs = MazeVectorEnv(parse_maze(TEXT), time_limit=7)
    x = y = age = 0
    for action in [1, 1, 3, 3, 3, *actions]:
        a, b = [(x, y - 1), (x, y + 1), (x - 1, y), (x + 1, y)][action]
        x, y = (a, b) if 0 <= a < 4 and 0 <= b < 3 and ROWS[b][a] != "#" else (x, y)
        age, over = age + 1, ROWS[y][x] in "XG"
        state, *outcome, info = envs.step([action])
        assert np.ravel(outcome).tolist() == [ROWS[y][x] == "G", over, age == 7 and not over]
        if over or age == 7:
            assert (info["final_obs"][0], *info["final_info"]["position"][0]) == (4 * y + x, x, y)
            x = y = age = 0
        assert (state[0], *info["position"][0]) == (4 * y + x, x, y)


def test_a_state_fits_only_its_own_maze():
    with pytest.raises(InputError, match="has changed"):
        MazeVectorEnv(parse_maze(TEXT.replace("X", "."))).load_state_dict(
            MazeVectorEnv(parse_maze(TEXT)).state_dict()
        )
