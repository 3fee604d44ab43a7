"""Fabric, and the expressions and options that build rewards."""

import tomllib

import numpy as np
import pytest
import tomli_w
import torch
from hypothesis import given
from hypothesis import strategies as st
from reward_data import EVERY, GRIDS, RAW, VECTORS, build, walk

from offtrail import InputError
from offtrail.core.imports import restricted_imports
from offtrail.rewards import Fabric, make, resolve_options
from offtrail.rewards.checking.checks import same_state
from offtrail.rewards.expressions import parse


def test_a_sum_adds_terms_that_are_normalised_apart():
    mix, alone = build("e3b") + 0.5 * build("rnd", beta=0.2), [build("e3b"), build("rnd", beta=0.2)]
    for seed in range(2):
        e3b, rnd = (reward.compute(walk(seed=seed)) for reward in alone)
        torch.testing.assert_close(mix.compute(walk(seed=seed)), e3b + 0.5 * rnd)
    torch.testing.assert_close(mix.earned, e3b)
    torch.testing.assert_close(mix.refresh(walk()), 0.5 * alone[1].score(walk()))
    for key in ("bonus/e3b", "loss/e3b_inverse", "bonus/rnd", "loss/rnd_prediction"):
        assert mix.metrics[key] == pytest.approx((alone[0].metrics | alone[1].metrics)[key], rel=1e-4)
    assert mix.metrics["bonus/total"] == pytest.approx(float((e3b + 0.5 * rnd).mean()), abs=1e-6)


def test_a_product_multiplies_raw_terms_and_normalises_once():
    mix = 3 * build("e3b", beta=0.5) * (build("rnd") + 2 * build("rnd", seed=1) * build("count"))
    terms = [("e3b", 0), ("rnd", 0), ("rnd", 1), ("count", 0)]
    e3b, rnd, other, count = (build(name, seed=seed, **RAW).compute(walk()) for name, seed in terms)
    raw = e3b * (rnd + 2 * other * count)
    expected = 1.5 * (raw - raw.mean()) / raw.std(correction=0)
    torch.testing.assert_close(mix.compute(walk()), expected, rtol=1e-4, atol=1e-5)
    assert mix.metrics["bonus/rnd_2"] == pytest.approx(float(other.mean()))
    assert mix.weight == 1.5


def test_a_lifelong_product_can_be_scored():
    mix = 2 * Fabric(build("rnd"), build("icm"), mode="product", beta=0.1)
    torch.testing.assert_close(mix.compute(walk(), sync=False), mix.score(walk()))


def test_mixes_that_make_no_sense_are_refused():
    reward = build("count")
    faults = {
        "only once": lambda: reward + 2 * reward,
        "same spaces": lambda: reward + build("count", GRIDS),
        "1 finite numbers": lambda: Fabric(reward, weights=[1, 2]),
        "one or more": Fabric,
        "beta = 0.1 and 0.2": lambda: build("count", beta=0.1) * build("count", beta=0.2),
        "its own settings": lambda: Fabric(reward, beta=1),
    }
    for message, action in faults.items():
        with pytest.raises(InputError, match=message):
            action()


def test_options_go_to_the_terms_that_take_them():
    mix = make(" E3B + .5*( Rnd ) ", VECTORS, latent_dim=8, ridge=2, rnd={"latent_dim": 4})
    e3b, rnd = mix.terms
    assert (e3b.latent_dim, e3b.ridge, rnd.latent_dim, mix.weights) == (8, 2, 4, [1, 0.5])
    assert make("None", VECTORS) is None
    first, second = make("rnd+rnd", VECTORS, seed=0).terms
    assert not same_state(first.state_dict(), second.state_dict())


@pytest.mark.parametrize("expression", EVERY)
def test_resolved_options_pass_through_toml_and_give_the_same_reward(expression):
    resolved = resolve_options(expression, {"gamma": "none", "beta": 1})
    assert tomllib.loads(tomli_w.dumps(resolved)) == resolved == resolve_options(expression, resolved)
    assert resolved["rwd_norm_type"] == "zscore"
    first, second = (make(expression, VECTORS, seed=0, **options) for options in (resolved, {"beta": 1}))
    assert torch.equal(first.compute(walk()), second.compute(walk()))


@pytest.mark.parametrize(
    ("expression", "options", "message"),
    [
        ("rdn", {}, "Did you mean 'rnd'"),
        ("e3b+", {}, "expected a method's name at its end"),
        ("e3b rnd", {}, r"expected \+ or \* at 'rnd'"),
        ("(e3b", {}, "closing bracket"),
        ("1e999*e3b", {}, "finite weight"),
        ("(" * 5000, {}, "at most 200"),
        ("rnd+none", {}, "cannot be part of a mix"),
        ("no_such_module:Reward", {}, "needs the module 'no_such_module'"),
        ("offtrail.rewards:RDN", {}, "Did you mean 'RND'"),
        ("offtrail.rewards:make", {}, "not a subclass"),
        ("e3b", {"rigde": 1}, "Did you mean 'ridge'"),
        ("e3b+rnd", {"rnd": {"ridge": 1}}, "option for rnd"),
        ("e3b", {"icm": {"lr": 1}}, "Valid values: e3b"),
        ("e3b*rnd", {"e3b": {"beta": 1}, "rnd": {"beta": 2}}, "same value"),
        ("rnd", {"lr": -1}, "at least 0"),
        ("rnd", {"gamma": 1}, "below 1"),
        ("rnd", {"encoder_model": "mnhi"}, "Did you mean 'mnih'"),
        ("none", {"betta": 1}, "Did you mean 'beta'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_names_its_cause(expression, options, message):
    with pytest.raises(InputError, match=message):
        resolve_options(expression, options)


def test_a_users_module_is_imported_only_where_it_is_trusted():
    with restricted_imports(), pytest.raises(InputError, match="--trust"):
        make("rnd + reward_data:Mine", VECTORS)
    with restricted_imports(), pytest.raises(InputError, match="--trust"):
        make("count", VECTORS, observe="reward_data:mine")


VALUES = {"a": 2.0, "b": 3.0, "c": 7.0}
expressions = st.recursive(
    st.sampled_from(list(VALUES)),
    lambda inner: st.builds(
        str.format, st.sampled_from(["{}+{}", "{} * {}", "({})*.5*{}", "2e1*({}+{})"]), inner, inner
    ),
    max_leaves=8,
)


def value_of(node):
    if isinstance(node, str):
        return VALUES[node]
    terms = np.multiply(node.weights, [value_of(term) for term in node.terms])
    return terms.sum() if node.mode == "sum" else terms.prod()


@given(expressions)
def test_an_expression_means_what_it_does_in_python(text):
    assert value_of(parse(text)) == pytest.approx(eval(text, dict(VALUES)))


@given(st.text("ab+*(). :1e-\n²", max_size=12))
def test_any_text_is_parsed_or_refused_clearly(text):
    try:
        outcome = parse(text)
    except InputError as error:
        outcome = str(error)
    assert outcome
