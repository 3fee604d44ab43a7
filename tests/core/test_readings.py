import json

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from toy_envs import OBSERVATION_SPACES, picture

from offtrail import InputError
from offtrail.core.actions import ActionCodec
from offtrail.core.migration.nets import format_1_readings
from offtrail.core.observations import ObservationCodec

# space, then kind and dtype: today, and in format 1
CASES = [
    (Box(0, 1, (8, 8)), "vector float32", "picture uint8"),
    (Box(0, 1, (50, 50, 1)), "vector float32", "picture uint8"),
    (Box(0, 1, (10, 10, 4)), "vector float32", "picture uint8"),
    (Box(0, 1, (84, 84)), "picture float32", "picture uint8"),
    (Box(0, 255, (3, 32, 32)), "picture float32", "picture uint8"),
    (Box(-1, 1, (3,), np.float64), "vector float64", "vector float32"),
    (Box(0, 2**40, (3,), np.int64), "vector float64", "vector float32"),
    (Box(0, 5976, (21, 79), np.int16), "grid int16", "vector float32"),
    (Box(-1, 999, (3, 3), np.int32), "grid int16", "vector float32"),
    (Box(0, 100, (9, 9, 2), np.int8), "grid uint8", "picture float32"),
    (picture(21, 79), "grid uint8", "picture uint8"),
    (picture(28, 28), "picture uint8", "picture uint8"),
    (Box(0, 999, (4, 10), np.int32), "vector float32", "vector float32"),
    (Box(0, 4095, (1, 84, 84), np.uint16), "picture float32", "picture float32"),
    (MultiDiscrete(np.full((21, 79), 5977)), "grid int16", "categories int32"),
    (Discrete(2**40), "categories int64", "categories int32"),
]


@pytest.mark.parametrize(("space", "today", "before"), CASES, ids=lambda value: str(value)[:40])
def test_a_part_keeps_every_value_and_a_stored_one_its_old_reading(space, today, before):
    codec, old = ObservationCodec(space), ObservationCodec(space, readings=format_1_readings(space))
    assert ["{kind} {dtype}".format(**each.readings[0]) for each in (codec, old)] == [today, before]
    space.seed(0)
    given = space.sample()
    np.testing.assert_array_equal(codec.unpack(codec.pack(given, ())), given)


@pytest.mark.parametrize("shape", [(8, 8), (84, 84), (32, 32, 3)])
def test_floats_may_leave_their_bounds(shape):
    codec, given = ObservationCodec(Box(0, 1, shape)), np.full(shape, 1.01, np.float32)
    np.testing.assert_array_equal(codec.unpack(codec.pack(given, ())), given)


def test_fractions_in_an_integer_picture_are_refused():
    with pytest.raises(InputError, match="fraction"):
        ObservationCodec(picture(32, 32)).pack(np.full((32, 32), 0.4), ())


@pytest.mark.parametrize("name", OBSERVATION_SPACES)
def test_readings_are_plain_data_that_rebuild_the_codec(name):
    codec = ObservationCodec(OBSERVATION_SPACES[name](), symbolic=False)
    assert (
        ObservationCodec(codec.space, readings=json.loads(json.dumps(codec.readings))).readings
        == codec.readings
    )


def test_a_vector_is_standardised_whatever_lies_beside_it_except_in_format_1():
    vector = Box(-1, 1, (2,))
    mixed = Dict(board=Box(0, 1, (3, 3), np.int8), v=vector)
    assert [reading["normalise"] for reading in ObservationCodec(mixed).readings] == [False, True]
    assert [reading["normalise"] for reading in format_1_readings(mixed)] == [False, False]
    assert format_1_readings(vector)[0]["normalise"]


def test_readings_carry_over_to_a_staged_or_transposed_space_but_not_another():
    last, first = Box(0, 1, (30, 40, 3)), Box(0, 1, (3, 30, 40))
    staged = Dict(observation=last, stage=Discrete(3))
    for stored, space in ((last, staged), (staged, last), (last, first)):
        part = ObservationCodec(space, readings=format_1_readings(stored)).parts[0]
        assert (part.dtype, part.shape) == (np.uint8, (3, 30, 40))
    with pytest.raises(InputError, match="does not fit"):
        ObservationCodec(Box(0, 1, (5,)), readings=format_1_readings(last))


def test_one_hot_floats_are_whole_numbers():
    codec = ObservationCodec(Box(0, 1, (9, 9)))
    assert [codec.whole(codec.pack(scale * np.eye(9), ())) for scale in (1, 0.5)] == [True, False]


def test_too_many_actions_are_refused_with_the_limit():
    with pytest.raises(InputError, match="65,536"):
        ActionCodec(Discrete(10**6)).check_size()
