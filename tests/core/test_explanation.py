"""Why a decision was made."""

import math

import numpy as np
import pytest

import cpmkit as ck

ITEMS, MEANS = [*"abcde"], [0.9, 0.8, 0.6, 0.3, 0.1]


def knowing(kind=ck.Thompson, known=5, **options):
    learner = kind(ck.make_oracle(ck.TopK(ITEMS, 2), outcomes=ck.Rewards()), seed=0, **options)
    for noise in (-0.01, 0.01):
        learner.observe([[each] for each in ITEMS[:known]], np.add(MEANS[:known], noise), counts=50)
    return learner


@pytest.mark.parametrize("kind", [ck.Thompson, ck.CombUCB, ck.Greedy])
def test_the_best_and_the_runner_up_are_those_of_the_estimates(kind):
    learner = knowing(kind)
    found = learner.explain(learner.ask())
    assert (found.items, found.best, found.runner_up) == (["a", "b"], ["a", "b"], ["a", "c"])
    assert [found.expected, found.runner_up_expected] == pytest.approx([1.7, 1.5], abs=0.02)
    assert "has ['c'] in place of ['b']" in str(found)


def test_a_decision_that_is_the_runner_up_is_called_so():
    learner = knowing()
    decision = learner.ask(costs={"b": 0.4})
    assert decision.items == ["a", "c"]
    assert "The decision is the runner-up." in str(learner.explain(decision))


@pytest.mark.parametrize(
    ("options", "situation", "reasons"),
    [
        ({}, {"costs": {"b": 0.4}}, {"a": "best", "c": "costs"}),
        ({"rules": [ck.Budget({"b": 5}, 1)]}, {}, {"a": "best", "c": "rules"}),
        ({}, {"include": ["e"]}, {"a": "best", "e": "pinned"}),
        ({"known": 4, "explore": 5}, {}, {"a": "best", "e": "exploring"}),
    ],
)
def test_each_element_has_its_reason_also_after_more_data_and_a_file(options, situation, reasons, tmp_path):
    learner = knowing(**options)
    decision = learner.ask(**situation)
    then = learner.explain(decision)
    assert then.reasons == reasons
    learner.tell(decision, [0.0, 0.0], counts=1000)
    learner.tell(learner.ask(), [1.0, 1.0])
    ck.save(learner, tmp_path / "learner")
    assert learner.explain(decision) == then == ck.load(tmp_path / "learner").explain(decision.id)


def test_nothing_is_expected_before_anything_is_known():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(ITEMS, 2), outcomes=ck.Rewards()), seed=0)
    found = learner.explain(learner.ask())
    assert math.isnan(found.expected)
    assert set(found.reasons.values()) == {"exploring"}
    assert "before anything was known" in str(found)


def test_a_decision_that_is_not_remembered_is_refused():
    learner, greedy = knowing(), knowing(ck.Greedy)
    learner.ask_many(40)
    greedy.tell(greedy.ask(), [0.5, 0.5])
    for each, number in ((learner, 1), (learner, 41), (greedy, 1)):
        with pytest.raises(ck.InputError, match="Study"):
            each.explain(number)
