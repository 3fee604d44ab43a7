import tomllib

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from offtrail import InputError
from offtrail.core.settings import parse_count
from offtrail.core.tables import parse_overrides, read_table
from offtrail.experiments.config import Config
from offtrail.experiments.config.resolve import resolve

CLEAN = 'env = "CartPole-v1"\nagent = "a2c"\nbonus = "rnd"\nsteps = "2M"\n[a2c]\nmemory = "gru"\n'


@given(st.integers(0, 10**9))
def test_every_spelling_of_a_count(n):
    spellings = [
        n * 1000,
        n * 1000.0,
        f"{n * 1000:_}",
        f"{n}k",
        f" {n}K ",
        f"{n}e3",
        f"{n // 1000}.{n % 1000:03}M",
    ]
    assert {parse_count(text, "steps") for text in spellings} == {n * 1000}


@given(st.text("0123456789.eE_kMb-+, naif", max_size=12))
def test_a_count_is_whole_or_refused(text):
    try:
        count = parse_count(text, "steps")
    except InputError:
        return
    plain = text.strip().lower().replace("_", "")
    factor = {"k": 1e3, "m": 1e6, "b": 1e9}.get(plain[-1])
    assert count == pytest.approx(float(plain[:-1]) * factor if factor else float(plain))


@pytest.mark.parametrize("text", ["", "1.5", "1,000", "nan", "inf", "1e99999999", "M"])
def test_what_is_not_a_count(text):
    with pytest.raises(InputError, match="whole number"):
        parse_count(text, "steps")


@given(
    st.integers(-(10**9), 10**9) | st.floats(allow_nan=False) | st.booleans() | st.lists(st.integers(0, 9))
)
def test_an_override_keeps_its_type(value):
    assert parse_overrides([f"A.b = {value}", "a.c=gru"]) == {"a": {"b": value, "c": "gru"}}


@given(
    st.sampled_from(["ppo.", "task.", "log.", ""]), st.data(), st.text("0.1e-=[]{}\"'anotrue\n", max_size=6)
)
def test_any_override_gives_a_config_that_can_be_written_or_an_input_error(section, data, value):
    table = Config.from_table({}).to_table()
    key = data.draw(st.sampled_from(sorted(table[section[:-1]] if section else table)))
    try:
        config = Config.from_table(parse_overrides([f"{section}{key}={value}"]))
    except InputError:
        return
    assert tomli_w.dumps(config.to_table())
    assert Config.from_table(config.to_table()) == config


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\n\n" + CLEAN.replace("\n", "  \n\n").rstrip(),
        CLEAN.replace("a2c", "A2C").replace("rnd", "RND").replace("gru", "GRU").replace("steps", "Steps"),
    ],
    ids=["bom", "crlf", "blank lines", "case"],
)
def test_a_config_as_people_save_it_gives_the_clean_result(tmp_path, text):
    (tmp_path / "saved.toml").write_bytes(text.encode())
    (tmp_path / "clean.toml").write_text(CLEAN)
    saved, clean = (resolve(read_table(tmp_path / name)) for name in ("saved.toml", "clean.toml"))
    assert saved == clean
    assert (clean.run.steps, clean.learner.memory) == (2_000_000, "gru")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (CLEAN.replace('"2M"', "2M").encode(), "line 4"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("seed =\u00a01".encode(), "xa01"),
        (b"seed = 1\nSeed = 2", "given twice"),
    ],
)
def test_a_broken_config_names_its_cause(tmp_path, data, words):
    (tmp_path / "config.toml").write_bytes(data)
    with pytest.raises(InputError, match=words):
        read_table(tmp_path / "config.toml")


def test_a_preset_may_differ_by_the_kind_of_observation():
    grid, vector = (
        resolve({"env": env, "preset": "sample-efficient"})
        for env in ("MiniGrid-Empty-5x5-v0", "CartPole-v1")
    )
    assert (grid.task.num_envs, grid.learner.minibatch, grid.learner.epochs) == (64, 512, 3)
    assert (vector.task.num_envs, vector.learner.minibatch, vector.learner.epochs) == (16, 256, 3)


@pytest.mark.parametrize(("env", "sizes"), [("Maze-B-v0", (64, 256)), ("MiniGrid-Empty-5x5-v0", (128, 512))])
def test_poter_has_its_own_learner_for_each_kind_of_observation(env, sizes):
    learner = resolve({"env": env, "poter": True}).learner
    assert (learner.hidden, learner.minibatch, learner.lr, learner.lr_schedule) == (*sizes, 1e-3, "constant")


def test_the_user_beats_the_preset_which_beats_the_recipe():
    env = {"env": "MiniGrid-Empty-5x5-v0"}
    assert resolve(env).task.num_envs == 128
    assert resolve(env | {"preset": "rlexplore-minigrid"}).task.num_envs == 256
    config = resolve(env | {"preset": "rlexplore-minigrid", "task": {"num_envs": 3}})
    assert (config.task.num_envs, config.learner.rollout) == (3, 32)
    assert resolve(config.to_table()) == config


@pytest.mark.parametrize(
    ("given", "searches"),
    [
        ({}, "auto"),
        ({"search": {"max_cells": 99}}, "auto"),
        ({"search": False}, False),
        ({"search": True}, True),
        ({"bonus": "none"}, False),
        ({"preset": "sample-efficient"}, False),
        ({"sil": True}, False),
        ({"bonus": "rnd", "search": {"max_cells": 99}}, True),
    ],
    ids=str,
)
def test_automatic_defaults_apply_only_to_a_run_that_names_no_method(monkeypatch, given, searches):
    recipes = {"all": {"automatic": {"by_agent": {"dqn": {"search": "auto"}}}}, "vector": {}}
    monkeypatch.setattr("offtrail.experiments.config.resolve._recipes", lambda: recipes)
    config = resolve({"env": "CartPole-v1"} | given)
    assert config.searches == searches
    table = tomllib.loads(tomli_w.dumps(config.to_table()))
    assert (resolve(table), bool(table["search"])) == (config, bool(searches))
