import copy
from functools import partial

import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from toy_envs import picture

from offtrail import InputError
from offtrail.core.actions import ActionCodec
from offtrail.core.observations import ObservationCodec
from offtrail.kernels import layers, linear
from offtrail.kernels.grid_linear import plain_grid_linear
from offtrail.nets import muon
from offtrail.nets.cores import Core, GRUCell
from offtrail.nets.dense import mlp, through
from offtrail.nets.devices import choose_device
from offtrail.nets.distributions import Categorical, Gaussian
from offtrail.nets.inputs import Inputs
from offtrail.nets.optimiser import Optimiser
from offtrail.nets.perceptron import Perceptron
from offtrail.nets.symbols import GridLinear


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("shape", "symbols"), [((1, 7, 7, 3), 1), ((90, 4, 6, 3), 3), ((9, 3, 3, 12), 2), ((90, 2, 2, 3), 256)]
)
def test_the_grid_layer_is_two_linear_maps_of_one_hot_codes(shape, symbols):
    layer, grids = GridLinear(shape[1:], 21, "default"), torch.randint(symbols, shape, dtype=torch.uint8)
    cells = nn.functional.one_hot(grids.long(), 256).flatten(3).float() @ layer.table.flatten(0, 1)
    slow, fast = cells.flatten(1) @ layer.weight.flatten(0, 1) + layer.bias, layer(grids)
    torch.testing.assert_close(fast, slow)
    torch.testing.assert_close(plain_grid_linear(grids, layer.table, layer.weight, layer.bias), slow)
    grads = (torch.autograd.grad(out.sin().mean(), list(layer.parameters())) for out in (fast, slow))
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("rows", [3, 320], ids=["small", "large"])
def test_going_through_layers_equals_them_in_turn(rows, monkeypatch):
    monkeypatch.setattr(linear, "prefers_onednn", torch.backends.mkldnn.is_available)
    stack, x = mlp(5, 128, 96, 2), torch.randn(rows, 5, requires_grad=True)
    fast, slow = through(stack[::2], x), stack(x)
    torch.testing.assert_close(fast, slow)
    grads = [torch.autograd.grad(out.sin().mean(), [x, *stack.parameters()]) for out in (fast, slow)]
    torch.testing.assert_close(*grads)
    with torch.inference_mode():
        torch.testing.assert_close(through(stack[::2], x), slow)


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("layer_norm", [True, False])
@pytest.mark.parametrize(("rows", "sizes"), [(1, (1, 1)), (7, (5, 33, 2)), (300, (70, 128, 97, 17))])
def test_the_perceptron_equals_autograd(rows, sizes, layer_norm, compiled):
    torch.manual_seed(0)
    first = Perceptron(*sizes, layer_norm=layer_norm)
    first.infer(x := torch.randn(rows, sizes[0], requires_grad=True))
    network, weights = copy.deepcopy(first), torch.randn(rows, sizes[-1]) / rows
    network._small = compiled
    for parameter in network.parameters():
        parameter.data.add_(0.1 * torch.randn_like(parameter))
    expected = torch.autograd.grad(slow := network(x), [x, *network.parameters()], weights)
    close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-5)
    close(network.infer(x), slow)
    close(network.vjp(x.detach(), frozen=True)[1](weights), expected[0])
    assert all(parameter.grad is None for parameter in network.parameters())
    outputs, pull_back = network.vjp(x)
    close((outputs, pull_back(weights), *(p.grad for p in network.parameters())), (slow, *expected))


@given(st.tuples(*[st.integers(0, 140)] * 3), st.booleans())
@example((70, 128, 66), True)
def test_the_compiled_products_equal_those_of_numpy(sizes, halved):
    rng = np.random.default_rng(sizes)
    a, b = (rng.standard_normal(sizes[i : i + 2], np.float32) for i in range(2))
    if halved:  # numbers that bfloat16 holds exactly
        a, b = (torch.from_numpy(x).bfloat16().float().numpy() for x in (a, b))
    for found in (
        layers.input_gradient(a, b, halved),
        layers.affine(a, b.T.copy(), np.zeros(sizes[2], np.float32), False, halved),
        layers.affine_gradients(a.T.copy(), b, halved)[0],
    ):
        np.testing.assert_allclose(found, a.astype(float) @ b, atol=1e-4)


@pytest.mark.parametrize("scale", [0.1, 1, 30])
def test_the_gru_equals_that_of_pytorch(scale):
    ours, theirs = GRUCell(5, 19), nn.GRUCell(5, 19).double()
    theirs.load_state_dict(ours.state_dict())
    x, h = (scale * torch.randn(33, 5)).requires_grad_(), torch.randn(33, 19, requires_grad=True)
    fast, slow = ours(x, ours(x, h)), theirs(x.double(), theirs(x.double(), h.double()))
    torch.testing.assert_close(fast, slow.float())
    grads = [
        [grad.float() for grad in torch.autograd.grad(out.sin().mean(), [x, h, *cell.parameters()])]
        for out, cell in ((fast, ours), (slow, theirs))
    ]
    torch.testing.assert_close(*grads, rtol=1e-4, atol=1e-6)
    assert ours(x * torch.nan, h).isnan().all()


@pytest.mark.parametrize("limit", [None, 0.1, 1e3])
def test_adam_equals_that_of_pytorch(limit):
    ours = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Flatten(), nn.Linear(12, 1))
    theirs = copy.deepcopy(ours)
    ours.to(memory_format=torch.channels_last)
    optimiser, reference = (
        Optimiser(ours.parameters(), 0.01, max_grad_norm=limit),
        torch.optim.Adam(theirs.parameters(), 0.01),
    )
    for scale in (1, 10, 0.1, 3):
        x = scale * torch.randn(8, 2, 3, 3)
        optimiser.minimise(ours(x).square().mean())
        reference.zero_grad()
        theirs(x).square().mean().backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), limit or np.inf)
        reference.step()
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))


@pytest.mark.parametrize(("precision", "error"), [(torch.float32, 1e-4), (torch.bfloat16, 0.03)])
@pytest.mark.parametrize(("shape", "rows"), [((5, 12), 5), ((6, 8, 4), 48), ((4, 3, 2, 2), 4)])
def test_muon_follows_the_singular_vectors_of_its_momentum(shape, rows, precision, error, monkeypatch):
    monkeypatch.setattr(muon, "has_bfloat16", lambda device: precision is torch.bfloat16)
    matrix, bias = nn.Parameter(torch.zeros(shape)), nn.Parameter(torch.zeros(1))
    optimiser, momentum = Optimiser([matrix, bias], 0.1, max_grad_norm=1e-3, matrices=[matrix]), 0
    for grad in torch.randn(3, *shape):
        before = matrix.detach().clone()
        optimiser.minimise((matrix * grad).sum() + bias.sum())
        momentum = 0.9 * momentum + 0.1 * grad.double().reshape(rows, -1).numpy()
        u, s, v = np.linalg.svd(0.9 * momentum + 0.1 * grad.reshape(rows, -1).numpy(), full_matrices=False)
        s /= np.linalg.norm(s, 4)
        for a, b, c in muon.QUINTICS:
            s = a * s + b * s**3 + c * s**5
        step = (before - matrix.detach()).reshape(rows, -1) / (0.1 * 0.6 * max(momentum.shape) ** 0.5)
        np.testing.assert_allclose(step, (u * s) @ v, atol=error * 3)
    assert bias.item() == pytest.approx(-0.3, rel=1e-3)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("spectrum", [[1.0], [1, 0.1, 0.02], np.geomspace(1, 0.03, 24).tolist()])
def test_muon_brings_singular_values_near_1(spectrum, scale, precision, monkeypatch):
    monkeypatch.setattr(muon, "has_bfloat16", lambda device: precision is torch.bfloat16)
    u, v = (torch.linalg.qr(torch.randn(size, len(spectrum))).Q for size in (50, 32))
    values = torch.linalg.svdvals(muon.orthogonalised(scale * u * torch.tensor(spectrum) @ v.T))
    assert values[0] < 1.35
    assert values[len(spectrum) - 1] > 0.65
    assert not muon.orthogonalised(torch.zeros(3, 4)).any()


def test_rmsprop_has_its_epsilon_inside_the_root():
    parameter, x, square = nn.Parameter(torch.tensor([2.0])), 2.0, 1.0
    optimiser = Optimiser([parameter], 0.1, eps=0.5, max_grad_norm=3.5, kind="rmsprop")
    for _ in range(4):
        optimiser.minimise(parameter.square().sum())
        grad = min(2 * x, 3.5)
        square = 0.99 * square + 0.01 * grad**2
        x -= 0.1 * grad / (square + 0.5) ** 0.5
    assert parameter.item() == pytest.approx(x)


def test_categorical_equals_that_of_pytorch_and_samples_its_probabilities():
    distribution, logits = Categorical([2, 3]), torch.randn(1, 5).repeat(20_000, 1)
    actions = torch.tensor(distribution.sample(logits.numpy(), np.random.default_rng(0)))
    parts = [torch.distributions.Categorical(logits=part) for part in logits.split([2, 3], 1)]
    expected = (
        sum(p.log_prob(a) for p, a in zip(parts, actions.t(), strict=True)),
        sum(p.entropy() for p in parts),
    )
    torch.testing.assert_close(distribution.log_prob_and_entropy(logits, actions), expected)
    for part, column in zip(parts, actions.t(), strict=True):
        np.testing.assert_allclose(column.bincount() / 20_000, part.probs[0], atol=0.015)
    assert distribution.encode(np.array([[1, 0]])).tolist() == [[0, 1, 1, 0, 0]]


def test_gaussian_works_in_units_of_the_half_range():
    distribution = Gaussian(ActionCodec(spaces.Box(np.float32([0, -np.inf]), np.float32([10, np.inf]))))
    parameters = torch.tensor([[0.2, -1.0, -1.0, 0.5]]).repeat(20_000, 1)
    actions = torch.tensor(distribution.sample(parameters.numpy(), np.random.default_rng(0)))
    np.testing.assert_allclose(actions.mean(0), [6, -1], atol=0.05)
    np.testing.assert_allclose(actions.std(0), [5 * np.exp(-1), np.exp(0.5)], rtol=0.03)
    normal = torch.distributions.Normal(parameters[:, :2], parameters[:, 2:].exp())
    units = (actions - torch.tensor([5, 0])) / torch.tensor([5, 1])
    expected = normal.log_prob(units).sum(1), normal.entropy().sum(1)
    torch.testing.assert_close(distribution.log_prob_and_entropy(parameters, actions), expected)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
def test_a_core_forgets_at_the_start_of_an_episode_and_not_before(kind):
    core, inputs = Core(kind, 3, 4), torch.randn(4, 3, requires_grad=True)
    states = core(inputs, torch.randn(1, core.state_size), torch.tensor([[False], [True], [False], [False]]))
    torch.testing.assert_close(states[1:2], core(inputs[1:2], torch.zeros(1, core.state_size), None))
    (grad,) = torch.autograd.grad(states[3].sum(), inputs)
    assert (grad.abs().sum(1) > 0).tolist() == [False, True, True, True]


@pytest.mark.parametrize("space", [spaces.Box(-9, 9, (3,)), picture(3, 28, 28)])
def test_rms_inputs_follow_the_formula(space):
    codec = ObservationCodec(space)
    inputs = Inputs(codec, norm="rms")
    space.seed(0)
    seen, new = (np.array([space.sample() for _ in range(n)]) for n in (3, 5))
    inputs.update(codec.pack(seen, (3,)))
    expected = np.clip((new - seen.mean(0)) / np.sqrt(seen.var(0) + 1e-8), -5, 5)
    np.testing.assert_allclose(inputs(torch.tensor(codec.pack(new, (5,))))[0], expected, rtol=3e-3, atol=1e-4)


def test_an_encoder_or_device_that_cannot_work_is_refused():
    with pytest.raises(InputError, match="at least 36"):
        Inputs(ObservationCodec(picture(7, 7, 3)), "mnih")
    with pytest.raises(InputError, match="no device 'cuda:99'"):
        choose_device("cuda:99")
    with pytest.raises(InputError, match="auto, cpu"):
        choose_device("gpu")
