"""An element whose range is one point counts exactly once, whatever the method and however it was told."""

from itertools import combinations

import numpy as np
import pytest

import cpmkit as ck

NAMES, MEANS = ["ferry", "a", "b", "c"], {"a": 0.3, "b": 0.5, "c": 0.7}
WEIGHING = ["inverse", "self_normalised", "doubly_robust"]


def oracle_for(ferry, kind=ck.Rewards, out_of_range="raise", size=2, **options):
    outcomes = kind([ferry, 0, 0, 0], [ferry, 1, 1, 1], out_of_range=out_of_range)
    return ck.make_oracle(ck.TopK(NAMES, size), outcomes=outcomes, **options)


def log_of(oracle, ferry, told, contexts=False):
    """Uniform play. The ferry is told its value or None, or is part of a total."""
    log, rng, actions = ck.Log(oracle), np.random.default_rng(0), list(combinations(NAMES, oracle.max_size))
    for number in range(240):
        action = actions[number % len(actions)]
        values = [ferry if each == "ferry" else MEANS[each] + rng.uniform(-0.1, 0.1) for each in action]
        context = {"rain": rng.random()} if contexts else None
        if told == "total":
            log.add([action], [sum(values)], context=context)
        else:
            values = [None if told == "none" and each == "ferry" else x for each, x in zip(action, values, strict=True)]
            log.add([[each] for each in action], values, chances=np.full(4, len(action) / 4), context=context)
    return log


@pytest.mark.parametrize("contexts", [False, True])
@pytest.mark.parametrize("out_of_range", ["raise", "accept"])
@pytest.mark.parametrize(
    ("told", "method"),
    [(told, method) for told in ("value", "none") for method in ("auto", *WEIGHING, "pseudo_inverse", "model")]
    + [("total", method) for method in ("auto", "pseudo_inverse", "model")],
)
def test_a_value_and_a_gain_hold_it_once(told, method, out_of_range, contexts):
    for kind, ferry in ((ck.Rewards, 6.0), (ck.Losses, -3.0)):
        log = log_of(oracle_for(ferry, kind, out_of_range), ferry, told, contexts)
        value = ck.evaluate(log, ["ferry", "a"], method=method)
        gain = ck.evaluate(log, ["b", "c"], against=lambda _: ["ferry", "b"], method=method)
        mixed = ck.evaluate(log, {"ferry": 0.5, "a": 0.5, "c": 1}, method=method)
        for found, truth in ((value, ferry + 0.3), (gain, kind.sign * (ferry - 0.7)), (mixed, ferry / 2 + 0.85)):
            assert found.value == pytest.approx(truth, abs=0.04)
            assert truth - 0.25 < found.low < found.high < truth + 0.25
            assert not found.unsupported


@pytest.mark.parametrize("out_of_range", ["raise", "accept"])
@pytest.mark.parametrize("told", ["value", "none"])
@pytest.mark.parametrize("method", ["auto", *WEIGHING, "pseudo_inverse", "model"])
def test_a_policy_of_known_elements_is_certain(method, told, out_of_range):
    log = log_of(oracle_for(0.6, out_of_range=out_of_range, size=1), 0.6, told)
    found = ck.evaluate(log, ["ferry"], method=method)
    assert (found.value, found.low, found.high) == pytest.approx((0.6, 0.6, 0.6))
    assert "never came" not in str(found)


@pytest.mark.parametrize("out_of_range", ["raise", "accept"])
@pytest.mark.parametrize("told", ["value", "none", "total"])
@pytest.mark.parametrize("method", ["auto", "model"])
def test_a_learner_that_chooses_it_is_worth_it(method, told, out_of_range):
    log = log_of(oracle := oracle_for(6.0, out_of_range=out_of_range), 6.0, told)
    found = ck.evaluate(log, ck.Thompson(oracle, seed=0), against=["a", "b"], method=method)
    assert found.value == pytest.approx(5.9, abs=0.05)


def test_a_value_that_leaves_a_point_range_is_not_ignored_where_it_is_accepted():
    log = log_of(oracle_for(0.6, out_of_range="accept"), 0.9, "value")
    assert ck.evaluate(log, ["ferry", "a"]).value == pytest.approx(1.2, abs=0.04)
