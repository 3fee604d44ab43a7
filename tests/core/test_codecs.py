import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from toy_envs import ACTION_SPACES, OBSERVATION_SPACES, picture

from offtrail import InputError, Spaces
from offtrail.core.actions import ActionCodec
from offtrail.core.observations import ObservationCodec
from offtrail.core.spaces import describe, rebuild


def sample(space, count):
    batch = batch_space(space, count)
    batch.seed(0)
    return batch.sample()


def assert_same(restored, given):
    if isinstance(restored, dict):
        for key in restored:
            assert_same(restored[key], given[key])
    elif isinstance(restored, tuple):
        for pair in zip(restored, given, strict=True):
            assert_same(*pair)
    else:
        assert restored.shape == given.shape
        np.testing.assert_allclose(restored.astype(float), given.astype(float), rtol=1e-6)


@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_observations_survive_packing_and_their_space_survives_saving(name):
    space = OBSERVATION_SPACES[name]()
    codec, given = ObservationCodec(space), sample(space, 5)
    rows = codec.pack(given, (5,))
    assert (rows.dtype, rows.shape) == (np.uint8, (5, codec.width))
    assert_same(codec.unpack(rows), given)
    np.testing.assert_array_equal(ObservationCodec(rebuild(describe(space))).pack(given, (5,)), rows)


@pytest.mark.parametrize("name", ACTION_SPACES)
def test_actions_survive_packing(name):
    space = ACTION_SPACES[name]()
    codec, given = ActionCodec(space), sample(space, 20)
    np.testing.assert_array_equal(codec.unpack(codec.pack(given, (20,))), given)
    assert batch_space(space, 50).contains(codec.unpack(codec.sample(50, np.random.default_rng(0))))
    assert rebuild(describe(space)) == space


@pytest.mark.parametrize(
    ("space", "kind", "shape"),
    [
        (picture(7, 7, 3), "grid", (7, 7, 3)),
        (picture(3, 7, 7), "grid", (7, 7, 3)),
        (picture(3, 3, 3), "grid", (3, 3, 3)),
        (picture(7, 7, 12), "grid", (7, 7, 12)),
        (picture(4, 7, 7, 3), "grid", (7, 7, 12)),
        (spaces.Box(0, 5, (40, 40), int), "grid", (40, 40, 1)),
        (picture(84, 84), "picture", (1, 84, 84)),
        (picture(84, 84, 4), "picture", (4, 84, 84)),
        (picture(210, 160, 3), "picture", (3, 210, 160)),
        (picture(4, 128), "vector", (512,)),
        (spaces.Box(-1, 1, (16, 16)), "vector", (256,)),
    ],
)
def test_the_kind_follows_from_the_space(space, kind, shape):
    (part,) = ObservationCodec(space).parts
    assert (part.kind, part.shape) == (kind, shape)


def test_symbolic_overrides_the_guess():
    assert ObservationCodec(picture(16, 16, 3), symbolic=False).kind == "picture"
    assert ObservationCodec(picture(40, 40, 3), symbolic=True).kind == "grid"


def test_one_picture_packs_the_same_in_every_form():
    last = sample(picture(30, 40, 3), 2)
    rows = ObservationCodec(picture(30, 40, 3)).pack(last, (2,))
    first = ObservationCodec(picture(3, 30, 40)).pack(torch.tensor(last).permute(0, 3, 1, 2), (2,))
    floats = ObservationCodec(picture(30, 40, 3)).pack(last.astype(np.float32), (2,))
    np.testing.assert_array_equal(first, rows)
    np.testing.assert_array_equal(floats, rows)


def test_equal_numbers_give_equal_bytes():
    rows = ObservationCodec(spaces.Box(-1, 1, (1,))).pack(np.array([[0.0], [-0.0]]), (2,))
    np.testing.assert_array_equal(rows[0], rows[1])


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_a_bad_number_is_named_with_its_step_and_env(bad):
    given = np.zeros((3, 4, 2))
    given[2, 1, 0] = bad
    with pytest.raises(InputError, match=r"observations\['x'\] holds a NaN .* step 2, env 1"):
        ObservationCodec(spaces.Dict(x=spaces.Box(-1, 1, (2,)))).pack({"x": given}, (3, 4))


def test_bad_shapes_values_and_spaces_are_named():
    with pytest.raises(InputError, match=r"\(4, 2\), but has \(4, 3\)"):
        ObservationCodec(spaces.Box(-1, 1, (2,))).pack(np.zeros((4, 3)), (4,))
    with pytest.raises(InputError, match="outside its space at env 1"):
        ActionCodec(spaces.Discrete(3, start=-1)).pack([-1, 2], (2,))
    with pytest.raises(InputError, match="Sequence"):
        ObservationCodec(spaces.Sequence(spaces.Discrete(2)))
    with pytest.raises(InputError, match="Dict"):
        ActionCodec(spaces.Dict(a=spaces.Discrete(2)))
    with pytest.raises(InputError, match="str"):
        Spaces.of("CartPole-v1")


def test_spaces_are_those_of_one_env():
    assert Spaces.of(gym.make_vec("CartPole-v1", 3)).action_space == spaces.Discrete(2)


@pytest.mark.parametrize("count", [2, 300])
def test_a_grid_packs_alike_in_either_channel_order(count):
    last, first = (ObservationCodec(spaces.Box(0, 10, shape, np.uint8)) for shape in ((7, 7, 3), (3, 7, 7)))
    grids = sample(last.space, count)
    np.testing.assert_array_equal(
        first.pack(np.moveaxis(grids, 3, 1).copy(), (count,)), grids.reshape(count, -1)
    )
