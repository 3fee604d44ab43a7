"""Encoders on every kind of observation: their compiled and plain versions, devices and precisions."""

import copy
import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector.utils import batch_space
from torch import nn
from toy_envs import picture

from offtrail import InputError
from offtrail.core.observations import ObservationCodec
from offtrail.kernels import linear
from offtrail.kernels.patch_embedding import embed_patches, plain_embed_patches
from offtrail.kernels.pixels import byte_moments, plain_standardise, standardise
from offtrail.kernels.placed_patches import placed_patches, plain_placed_patches
from offtrail.nets import convolutions
from offtrail.nets.cores import Core
from offtrail.nets.dense import mlp
from offtrail.nets.encoders import Encoder
from offtrail.nets.init import seeded
from offtrail.nets.inputs import Inputs
from offtrail.nets.optimiser import Optimiser
from offtrail.nets.symbols import CategoryLinear, GridLinear

MIXED = Dict(
    id=Discrete(10**6),
    map=Box(0, 999, (21, 30), np.int16),
    screen=picture(28, 28),
    v=Box(0, 1, (3,), np.float64),
)
CASES = {
    "mixed": (MIXED, "auto", "auto"),
    "planes": (Dict(map=Box(0, 9, (5, 5), np.uint8), planes=Box(0, 1, (2, 2, 4), bool)), "planes", "auto"),
    "small planes": (picture(7, 7, 3), "espeholt", "rms"),
    "resnet": (Box(0, 1, (9, 8, 2)), "resnet", "auto"),
    "patches": (picture(70, 90, 3), "patches", "none"),
    "sprites": (picture(30, 45, 4), "sprites", "none"),
}


class Network(nn.Module):
    def __init__(self, space, model, norm, bfloat16=False):
        super().__init__()
        self.inputs = Inputs(ObservationCodec(space), model, norm, bfloat16=bfloat16)
        self.encoder, self.core, self.head = (
            Encoder(self.inputs, 8, hidden=8),
            Core("gru", 8, 8),
            mlp(8, 8, 2),
        )

    def forward(self, rows):
        x = self.encoder(self.inputs(rows))
        return self.head(self.core(x, x.tanh(), None))


def build(space, *settings, **options):
    with seeded(0):
        network = Network(space, *settings, **options)
    batch = batch_space(space, 6)
    batch.seed(0)
    rows = network.inputs.codec.pack(batch.sample(), (6,))
    network.inputs.update(rows)
    return network, torch.tensor(rows)


@pytest.mark.parametrize("name", CASES)
def test_an_exported_network_gives_the_compiled_outputs_for_any_batch(name):
    network, rows = build(*CASES[name])
    program = torch.export.export(network, (rows[:3],), dynamic_shapes=[{0: torch.export.Dim.DYNAMIC}])
    torch.testing.assert_close(program.module()(rows), network(rows), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("kind", ["adam", "rmsprop"])
@pytest.mark.parametrize("name", CASES)
def test_a_network_trains_without_reading_a_value(name, kind):
    network, rows = build(*CASES[name])
    network, rows = network.to("meta"), rows.to("meta")
    matrices = [network.head[0].weight]
    optimiser = Optimiser(network.parameters(), 0.1, max_grad_norm=1, kind=kind, matrices=matrices)
    network.inputs.update(rows, rows[:, 0] > 0)
    optimiser.minimise((outputs := network(rows)).sum())
    assert (outputs.shape, outputs.is_meta) == ((6, 2), True)


@pytest.mark.parametrize("name", CASES)
def test_the_callers_default_dtype_changes_nothing_and_autocast_only_rounds(name):
    network, rows = build(*CASES[name])
    expected = network(rows)
    torch.set_default_dtype(torch.float64)
    try:
        network, _ = build(*CASES[name])
        torch.testing.assert_close(outputs := network(rows), expected, atol=0, rtol=0)
        with torch.autocast("cpu", torch.bfloat16):
            torch.testing.assert_close(network(rows).float(), expected, atol=0.05, rtol=0)
        Optimiser(network.parameters(), 0.1, max_grad_norm=1).minimise(outputs.sum())
    finally:
        torch.set_default_dtype(torch.float32)


def test_convolutions_use_bfloat16_only_on_request_and_where_the_processor_has_it(monkeypatch):
    (exact, rows), (halved, _) = (build(picture(36, 36), "mnih", "none", bfloat16=on) for on in (False, True))
    monkeypatch.setattr(convolutions, "has_bfloat16", lambda device: False)
    assert torch.equal(halved(rows), expected := exact(rows))
    monkeypatch.setattr(convolutions, "has_bfloat16", lambda device: True)
    assert torch.equal(exact(rows), expected)
    assert 0 < (halved(rows) - expected).abs().max() < 0.02
    halved(rows).sum().backward()
    assert {parameter.grad.dtype for parameter in halved.parameters()} == {torch.float32}


@pytest.mark.parametrize(
    ("shape", "shrink", "patch"),
    [((3, 14, 21), 1, (7, 7)), ((2, 31, 40), 2, (4, 3)), ((1, 9, 40), 3, (2, 11))],
)
def test_distinct_patches_give_what_a_convolution_does(shape, shrink, patch):
    torch.manual_seed(0)
    layer, pictures = nn.Conv2d(shape[0], 5, patch), torch.randint(256, (3, *shape), dtype=torch.uint8)
    pictures = pictures[[0, 1, 0, 2]]
    pictures[2, -1, shape[1] // 2 :: 4, ::5] ^= 128  # the same as the first but for some pixels
    outputs = [
        version(pictures, shrink, layer.weight, layer.bias)
        for version in (embed_patches, plain_embed_patches)
    ]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(x.sin().mean(), [*layer.parameters()]) for x in outputs))


@pytest.mark.parametrize(("shape", "patch"), [((4, 12, 18), (6, 6)), ((3, 11, 13), (4, 3))])
def test_patches_that_repeat_at_a_place_give_what_a_convolution_and_a_linear_layer_do(shape, patch):
    torch.manual_seed(0)
    layer = nn.Conv2d(shape[0], 5, patch)
    weight = torch.randn(
        math.prod(-(-side // size) for side, size in zip(shape[1:], patch, strict=True)), 5, 70
    )
    pixels = math.prod(shape)
    pictures = torch.randint(256, (1, pixels), dtype=torch.uint8).repeat(pixels + 2, 1)
    pictures[range(pixels), range(pixels)] ^= 128  # each differs from the last two in one pixel
    tensors = layer.weight, layer.bias, weight.requires_grad_()
    outputs = [
        version(pictures.view(-1, *shape), *tensors) for version in (placed_patches, plain_placed_patches)
    ]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(x.sin().mean(), tensors) for x in outputs))


@pytest.mark.parametrize(("name", "side"), [("espeholt", 7), ("espeholt", 12), ("minigrid", 5)])
def test_small_convolutions_equal_those_of_pytorch(name, side):
    torch.manual_seed(0)
    layers, x = convolutions.CONVOLUTIONS[name].build((3, side, 6)), torch.randn(4, 3, side, 6)
    outputs = [layers(x), nn.Sequential(*layers)(x).permute(0, 2, 3, 1).flatten(1)]
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sin().mean(), [*layers.parameters()]) for y in outputs)
    )


@pytest.mark.parametrize("channels", [1, 3, 4, 6])
def test_compiled_passes_over_pictures(channels):
    pictures = np.random.default_rng(0).integers(256, size=(6, channels, 9, 11), dtype=np.uint8)
    mean, variance = byte_moments(pictures)
    np.testing.assert_allclose([mean, variance], [pictures.mean(0), pictures.var(0)])
    moments = [torch.tensor(array[None], dtype=torch.float32) for array in (mean, 4 / np.sqrt(variance))]
    expected = np.clip(4 * (pictures - mean) / np.sqrt(variance), -5, 5)
    for version in (standardise, plain_standardise):
        np.testing.assert_allclose(version(torch.from_numpy(pictures), *moments), expected, atol=1e-4)


def test_a_private_call_that_has_gone_is_done_without(monkeypatch):
    monkeypatch.setattr(linear, "cpu_capabilities", lambda: {"cpu_name": "AMD", "avx512_f": True})
    assert linear.prefers_onednn.__wrapped__() == torch.backends.mkldnn.is_available()
    monkeypatch.setattr(torch.ops, "mkldnn", None)
    assert not linear.prefers_onednn.__wrapped__()


def test_moments_of_masked_tensors_equal_those_of_arrays():
    codec = ObservationCodec(MIXED)
    arrays, rows = Inputs(codec, norm="rms"), build(MIXED, "auto", "rms")[1]
    tensors, mask = copy.deepcopy(arrays), torch.tensor([1, 0, 1, 1, 0, 1], dtype=torch.bool)
    tensors.update(rows, torch.zeros_like(mask))
    torch.testing.assert_close(tensors(rows), arrays(rows))
    arrays.update(rows.numpy()[mask.numpy()])
    tensors.update(rows, mask)
    torch.testing.assert_close(tensors(rows), arrays(rows))


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (Box(0, 1, (8, 8)), (0.0005, 0.0015)),
        (Box(0, 1, (3, 32, 32)), (0.0005, 0.0015)),
        (Box(-np.inf, np.inf, (2,), np.float64), (1e9, 1e9 + 1)),
    ],
)
def test_a_fine_difference_reaches_the_network_at_full_size(space, values):
    codec = ObservationCodec(Dict(board=Box(0, 1, (3, 3), np.int8), x=space))
    given = {"board": np.zeros((2, 3, 3), int), "x": np.array([np.full(space.shape, v) for v in values])}
    inputs, rows = Inputs(codec, norm="auto"), codec.pack(given, (2,))
    inputs.update(rows)
    np.testing.assert_allclose(inputs(torch.tensor(rows))[1].flatten(1).mean(1), [-1, 1], atol=0.03)


def test_a_million_categories_need_few_weights_and_stay_apart():
    layer = CategoryLinear([10**6, 3], 4, digits=True)
    codes = torch.tensor([[0, 0], [0, 2], [1, 0], [256, 0], [65_536, 0], [999_999, 2]])
    assert len(layer.table) == 256 + 256 + 16 + 3
    assert len(layer(codes).unique(dim=0)) == len(codes)
    with pytest.raises(InputError, match="262,144"):
        Encoder(Inputs(ObservationCodec(MultiDiscrete([1000] * 2000))), 8)


def test_a_large_maps_background_is_read_once():
    torch.manual_seed(0)
    layer, maps = (
        GridLinear((30, 30, 1), 5, "default", 6000, background=True),
        torch.full((2, 30, 30, 1), 5999),
    )
    maps[1], maps[0, 2, 3] = 7, 0
    table, weight = layer.table[0], layer.weight
    expected = (
        torch.stack([table[5999] @ weight[-1] + table[0] @ weight[63], table[7] @ weight[-1]]) + layer.bias
    )
    outputs = layer(maps.short()), expected
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), [*layer.parameters()]) for x in outputs))


def corner(space):
    """An encoder that gives the first pixel of each channel."""
    return nn.MaxPool2d(1, max(space.shape))


@pytest.mark.parametrize("model", [corner, f"{__name__}:corner"])
def test_a_users_encoder_gets_a_small_float_picture_with_its_channels_first(model):
    inputs = Inputs(codec := ObservationCodec(Box(0, 255, (9, 8, 3))), model)
    given = np.random.default_rng(0).uniform(0, 255, (2, 9, 8, 3))
    (x,) = inputs(torch.tensor(codec.pack(given, (2,))))
    np.testing.assert_allclose(Encoder(inputs, 4).branches[0](x), given[:, 0, 0] / 255, rtol=1e-5)
    assert not inputs.flat


@pytest.mark.parametrize(
    ("model", "words"), [(lambda space: 3, "nn.Module"), (lambda space: nn.Linear(9, 9), r"shape \(2, 3\)")]
)
def test_an_encoder_that_cannot_work_is_named(model, words):
    with pytest.raises(InputError, match=words):
        Encoder(Inputs(ObservationCodec(Box(0, 1, (3,))), model), 4)
