"""Many decisions at once, and the chances of the next one."""

import numpy as np
import pandas as pd
import pytest
from situation_cases import PROBLEMS, state_of

import cpmkit as ck


def learner_of(problem, kind=ck.Thompson, feedback=None, **options):
    return kind(ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards()), seed=0, **options)


@pytest.mark.parametrize("name", sorted(PROBLEMS))
def test_a_batch_leaves_what_its_decisions_would_one_by_one(name):
    problem, rng = PROBLEMS[name][0], np.random.default_rng(0)
    batched, single = learner_of(problem), learner_of(problem)
    for _ in range(4):
        decisions = batched.ask_many(40, exclude=[problem.labels[2]], costs=0.01)
        assert all(problem.contains(each.action) and 2 not in each.action for each in decisions)
        reports = [(each, rng.random(len(each.action))) for each in decisions[3:]]
        batched.tell_many(reports)
        for decision in decisions:
            single.reopen(decision.to_state())
        single.open_decisions.note_burst(decisions[0].id, decisions[-1].id)
        for decision, values in reports:
            single.tell(decision.id, values)
    single.rng.bit_generator.state = batched.rng.bit_generator.state
    assert state_of(batched) == state_of(single)


def test_a_batch_keeps_each_action_in_its_own_order():
    learner = learner_of(ck.Slate(5, 3), feedback=ck.Cascade())
    learner.observe([[each] for each in range(5)], [0.1, 0.5, 0.2, 0.9, 0.7], counts=1e6)
    learner.observe([[0], [0]], [0.09, 0.11])
    assert {tuple(each.items) for each in learner.ask_many(20)} == {(3, 4, 1)}
    roads = ck.Paths([("b", "c"), ("a", "b")], "a", "c")
    assert learner_of(roads).ask_many(2)[1].items == [("a", "b"), ("b", "c")]


@pytest.mark.parametrize("kind", [ck.Thompson, ck.CombUCB])
def test_a_batch_spreads_as_a_burst_does(kind):
    uses = np.bincount(np.concatenate([each.action for each in learner_of(ck.TopK(40, 2), kind).ask_many(100)]))
    assert (len(uses), uses.min() > 0, uses.max() <= 12) == (40, True, True)


def test_each_decision_of_a_batch_has_its_context():
    contexts = pd.DataFrame({"kind": ["a", "b"], "age": [30, None]})
    found = [each.situation["context"] for each in learner_of(ck.TopK(3, 1)).ask_many(2, contexts=contexts)]
    assert found == [{"kind": "a", "age": 30.0}, {"kind": "b"}]
    with pytest.raises(ck.InputError, match="2 entries for 3 decisions"):
        learner_of(ck.TopK(3, 1)).ask_many(3, contexts=contexts)


@pytest.mark.parametrize("kind", [ck.Thompson, ck.FPL])
@pytest.mark.parametrize("last", [[7.0], [np.nan], ["x"], [0.5, 0.5], "twice", "foreign"])
def test_reports_count_all_together_or_not_at_all(kind, last):
    learner = learner_of(ck.TopK(3, 1), kind)
    first, second = learner.ask_many(2)
    before, bad = state_of(learner), {"twice": (first, [0.5]), "foreign": (9, [0.5])}.get(str(last), (second, last))
    with pytest.raises(ck.FeedbackError):
        learner.tell_many([(first, [0.5]), bad])
    assert state_of(learner) == before


@pytest.mark.parametrize(
    ("feedback", "options", "situation"),
    [(None, {}, {}), (ck.Audit(1), {}, {"exclude": [0]}), (None, {"tuning": "paper"}, {"include": [1]})],
)
def test_chances_are_how_often_the_next_decision_shows_each_element(feedback, options, situation):
    learner = learner_of(ck.TopK(5, 2), feedback=feedback, **options)
    learner.observe([[each] for each in range(5)] * 2, [0.5, 0.2, 0.52, 0.51, 0.5, 0.5, 0.3, 0.48, 0.49, 0.5])
    before, chances, seen = state_of(learner), learner.chances(**situation), np.zeros(5)
    assert state_of(learner) == before
    for seed in range(300):
        twin = learner._twin()
        twin.rng = np.random.default_rng(seed)
        seen[twin.ask(**situation).view.elements] += 1
    assert chances == pytest.approx(seen / 300, abs=0.1)
    assert chances[learner.ask(**situation).view.elements].min() > 0


def test_a_batch_that_a_rule_refuses_half_way_changes_nothing():
    learner = learner_of(ck.TopK(3, 1), rules=[ck.Budget({0: 1}, 0.1, reserve=5)])
    learner.ask_many(3, exclude=[0])
    before = state_of(learner)
    with pytest.raises(ck.InfeasibleError, match="Budget"):
        learner.ask_many(40, include=[0])
    assert state_of(learner) == before
