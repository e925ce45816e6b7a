"""Policies, situations, the choice of a method, and what the result says."""

import numpy as np
import pandas as pd
import pytest

import cpmkit as ck
from cpmkit.evidence.evaluation import METHODS

MEANS = {"soup": 0.2, "salad": 0.5, "pie": 0.8, "tea": 0.6}
PROBLEM = ck.TopK(list(MEANS), 2)
MENU = ck.make_oracle(PROBLEM, outcomes=ck.Rewards())


def exact(situation=lambda day: {}, oracle=MENU, names=tuple(MEANS), days=200, **options):
    log = ck.Log(oracle)
    for day in range(days):
        log.add([[name] for name in names], [MEANS[name] for name in names], **situation(day), **options)
    return log


@pytest.mark.parametrize("method", METHODS)
def test_an_unseen_element_is_named_and_may_be_anything(method):
    log = exact(names=["soup", "pie"], chances=[1, 0, 1, 0.001])
    found = ck.evaluate(log, ["pie", "tea"], against=["pie", "soup"], method=method)
    assert found.unsupported == ["tea"]
    assert (found.low, found.high) == pytest.approx((-0.2, 0.8), abs=0.04)
    assert "does not tell how ['tea']" in str(found)
    assert ck.evaluate(log, ["pie", "tea"], against=["soup", "tea"], method=method).unsupported == []


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("learns", [False, True])
@pytest.mark.parametrize("context", [None, lambda day: {"day": day}])
@pytest.mark.parametrize("days", [1, 2])
def test_next_to_no_data_give_next_to_the_whole_range(method, learns, context, days):
    log = exact(lambda day: {"context": context and context(day)}, names=["soup"], days=days, chances=[0.5] * 4)
    for labels in (["soup", "pie"], ["pie", "tea"]):
        found = ck.evaluate(log, ck.Thompson(MENU, seed=0) if learns else labels, method=method)
        assert found.low <= found.value <= found.high
        assert found.high - found.low > 1.5
        assert "little evidence" in str(found)


@pytest.mark.parametrize("method", METHODS)
def test_a_policy_gains_nothing_over_itself(method):
    found = ck.evaluate(exact(days=5, chances=[1] * 4), ["pie", "tea"], against=["tea", "pie"], method=method)
    assert (found.value, found.low, found.high) == (0, 0, 0)


def test_auto_goes_by_what_the_log_holds_and_says_so():
    team, log = ["pie", "tea"], exact(chances=[1] * 4)
    assert (found := ck.evaluate(log, team)).method == "doubly_robust"
    assert "chances are right" in str(found)
    assert "unrecorded" not in str(found)
    log.add([["pie"]], [0.8])
    assert (found := ck.evaluate(log, team)).method == "model"
    assert "not used, since round 201 has no chances" in str(found)
    assert "nothing unrecorded drove the old choices" in str(found)
    with pytest.raises(ck.InputError, match="round 201 has no chances"):
        ck.evaluate(log, team, method="inverse")
    settled = exact(days=20, chances=[1] * 4)
    for _ in range(20):
        settled.add([["pie"], ["soup"]], [0.8, 0.2], chances=[1, 0, 1, 0])
    assert ((found := ck.evaluate(settled, team)).method, found.unsupported) == ("doubly_robust", ["tea"])
    assert 'The method "model" would fill in' in str(found)


def test_the_result_reads_as_sentences():
    lines = str(ck.evaluate(exact(), ["pie", "tea"], against=["soup", "tea"], confidence=0.9)).splitlines()
    assert lines[0].startswith("The policy is better than the other: it gains 0.600 a round (90% interval: 0.5")
    assert "200 logged rounds, by a model of the outcomes" in lines[1]
    assert "is worse" in str(ck.evaluate(exact(), ["soup", "tea"], against=["pie", "tea"]))


@pytest.mark.parametrize(
    ("situation", "fault", "best"),
    [
        ({"exclude": ["pie"]}, "uses 'pie', which was excluded", 1.1),
        ({"include": ["soup"]}, "leaves out 'soup', which was pinned", 1.0),
        ({"problem": PROBLEM.replace(k=1)}, "is not an action", 0.8),
    ],
)
def test_each_kind_of_policy_respects_a_rounds_situation(situation, fault, best):
    log, team = exact(lambda day: situation if day % 4 == 3 else {}), ["pie", "tea"]
    found = ck.evaluate(log, team)
    # Half the time the gap goes to each of the two that could fill it.
    nearest = {"exclude": 0.6 + (MEANS["soup"] + 0.5) / 2, "include": MEANS["soup"] + 0.7, "problem": 0.7}[
        next(iter(situation))
    ]
    assert (found.value, found.rounds) == (pytest.approx(0.75 * 1.4 + 0.25 * nearest, abs=0.015), 200)
    assert "In 50 of the rounds, the list could not be played as it is" in str(found)
    with pytest.raises(ck.InputError, match="none of the logged rounds"):
        ck.evaluate(exact(lambda day: {"exclude": team}, days=2), team)
    with pytest.raises(ck.InputError, match=f"in round 4 of the log.*{fault}"):
        ck.evaluate(log, lambda context: team)

    def adapting(context, exclude, include, problem):
        ranked = sorted(set(MEANS) - set(exclude), key=lambda name: (name not in include, -MEANS[name]))
        return ranked[: problem.max_size]

    for policy in (adapting, ck.Thompson(MENU, seed=0)):
        assert ck.evaluate(log, policy).value == pytest.approx(0.75 * 1.4 + 0.25 * best, abs=0.01)


@pytest.mark.parametrize(("outcomes", "net", "best"), [(ck.Rewards(), 0.8, 1.1), (ck.Losses(), 1.2, 0.75)])
def test_known_costs_count_against_a_policy(outcomes, net, best):
    oracle = ck.make_oracle(PROBLEM, outcomes=outcomes)
    log = exact(lambda day: {"costs": {"pie": 0.4, "tea": 0.3, "salad": 0.1} if day % 2 else None}, oracle)
    assert ck.evaluate(log, ["soup", "pie"]).value == pytest.approx(net)
    assert ck.evaluate(log, ck.Thompson(oracle, seed=0)).value == pytest.approx(best, abs=0.01)


@pytest.mark.parametrize("method", ["doubly_robust", "pseudo_inverse", "model"])
def test_a_learner_is_not_credited_with_its_luck(method):
    oracle, found, lucky = ck.make_oracle(ck.TopK(30, 3), outcomes=ck.Rewards()), [], []
    for seed in range(20):
        values = np.random.default_rng(seed).integers(2, size=(25, 30))
        frame = pd.DataFrame(
            {"day": np.arange(750) // 30, "probe": np.arange(750) % 30, "value": values.ravel(), "p": 1}
        )
        log = ck.Log.from_frame(oracle, frame, rounds="day", chances="p")
        found.append(ck.evaluate(log, ck.Thompson(oracle, seed=0), method=method))
        lucky.append(np.sort(values.mean(axis=0))[-3:].sum())
    assert np.mean(lucky) > 1.95
    assert np.mean([each.value for each in found]) == pytest.approx(1.5, abs=0.2)
    assert sum(each.low < 1.5 < each.high for each in found) >= 18


class Plugin(ck.Thompson):
    """Is taught through `observe`, like any learner from outside."""


@pytest.mark.parametrize("kind", [ck.Thompson, ck.CombUCB, Plugin])
def test_the_given_learner_is_unchanged_and_what_it_knows_is_not_used(kind):
    learner = kind(MENU, seed=0)
    learner.observe([["soup"], ["salad"]] * 5000, [1] * 10_000)
    before = learner.to_state()
    assert ck.evaluate(exact(counts=2), learner).value == pytest.approx(1.4, abs=0.01)
    np.testing.assert_equal(learner.to_state(), before)


def test_a_few_rounds_are_never_worth_more_than_themselves():
    found = ck.evaluate(exact(days=2, counts=68), ["pie", "tea"])
    assert found.effective_size == 2
    assert "little evidence" in str(found)


def test_outcomes_past_an_accepted_range_are_not_cut_off():
    log = exact(oracle=ck.make_oracle(PROBLEM, outcomes=ck.Rewards(0, 0.1, out_of_range="accept")))
    found = ck.evaluate(log, ["pie", "tea"])
    assert 1.3 < found.low <= 1.4 <= found.high < 1.5


def test_an_element_without_a_range_needs_no_data():
    oracle = ck.make_oracle(PROBLEM, outcomes=ck.Rewards([0, 0, 0, 0.6], [1, 1, 1, 0.6]))
    found = ck.evaluate(exact(oracle=oracle, names=["pie"]), ["pie", "tea"])
    assert (found.value, found.unsupported) == (pytest.approx(1.4), [])


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (["pie", "tee"], {}, "policy: There is no element 'tee'. Did you mean 'tea'"),
        (["pie", "tea"], {"against": ["pie", "tea", "soup"]}, "against: .* nor part of one"),
        (["pie", "pie"], {}, "not an action"),
        ("pie", {}, "list of labels"),
        (ck.Thompson, {}, "not the class"),
        (7, {}, "a function that returns one, or a learner"),
        ({"pie": 2}, {}, "from 0 to 1"),
        ({"pie": 0.5}, {}, "add up to 0.5"),
        (lambda: ["pie", "tea"], {}, "context as its first argument"),
        (lambda context: None, {}, "in round 1 of the log: Expected a list"),
        (ck.FPL(MENU), {}, "a log cannot train it"),
        (ck.Thompson(ck.make_oracle(ck.TopK(4, 2), outcomes=ck.Rewards())), {}, "other elements"),
        (["pie", "tea"], {"confidence": 95}, "below 1"),
        (["pie", "tea"], {"method": "ips"}, "'inverse' or"),
    ],
)
def test_bad_questions_are_refused(policy, options, message):
    with pytest.raises(ck.InputError, match=message):
        ck.evaluate(exact(days=3), policy, **options)


def test_a_log_without_values_is_refused():
    log = ck.Log(MENU)
    log.add([["pie"]], [None])
    for empty in (log, ck.Log(MENU)):
        with pytest.raises(ck.InputError, match="no rows"):
            ck.evaluate(empty, ["pie", "tea"])
