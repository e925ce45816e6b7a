"""Slates, cascades and position bias."""

from itertools import permutations

import numpy as np
import pytest
from situation_cases import state_of

import cpmkit as ck

LOOKED = [1, 0.5, 0.2]


def oracle_of(feedback, items=6, **options):
    return ck.make_oracle(ck.Slate(items, 3), feedback=feedback, outcomes=ck.Rewards(), **options)


def play(learner, means, rounds, feedback=None, **situation):
    rng, feedback = np.random.default_rng(0), feedback or learner.oracle.feedback
    for _ in range(rounds):
        decision = learner.ask(**situation)
        learner.tell(decision, feedback.shown(decision.view, 1.0 * (rng.random(len(means)) < means), rng))
    return decision


@pytest.mark.parametrize("backend", ["native", "scipy", "ortools", "pulp"])
@pytest.mark.parametrize("looked", [LOOKED, [0.5, 1, 0.7]])
def test_the_best_slate_is_the_best_of_all_orders(backend, looked):
    means = np.random.default_rng(0).random(6)
    best = max(permutations(range(6), 3), key=lambda order: means[list(order)] @ looked)
    found = oracle_of(ck.PositionBias(looked), backend=backend).best(means)[0]
    assert (tuple(found.action), found.cost) == (best, pytest.approx(means[list(best)] @ looked))


def test_the_safest_route_is_the_one_least_likely_to_break():
    roads = ck.Paths([("a", "b"), ("b", "c"), ("a", "c")], "a", "c")
    oracle = ck.make_oracle(roads, feedback=ck.Cascade(), outcomes=ck.Losses())
    # Two links of 0.4 fail less often than one of 0.75, though they add up to more.
    means = np.array([0.4, 0.4, 0.75])
    assert (oracle.best(means)[0].action.tolist(), oracle.best(means)[0].cost) == ([0, 1], pytest.approx(0.64))
    for kind in (ck.Thompson, ck.CombUCB):
        play(learner := kind(oracle, seed=0), means, 1500)
        assert learner.recommend() == [("a", "b"), ("b", "c")]


@pytest.mark.parametrize("kind", [ck.Thompson, ck.CombUCB])
@pytest.mark.parametrize(
    "feedback", [ck.Cascade(), ck.PositionBias(LOOKED), ck.PositionBias(LOOKED, hidden=True)], ids=repr
)
def test_appeal_is_learnt_whatever_the_slot(kind, feedback):
    means = np.array([0.05, 0.4, 0.05, 0.6, 0.25, 0.05])
    play(learner := kind(oracle_of(feedback), seed=0), means, 2500)
    assert learner.recommend() == [3, 1, 4]
    found = learner.predict([3, 1, 4])
    assert found.mean == pytest.approx(learner.oracle.value([3, 1, 4], means), abs=0.04)
    assert found.high - found.low < 0.15


def test_examination_is_learnt_from_items_that_change_slots():
    learner, rng = ck.Thompson(oracle_of(ck.PositionBias(), 12), seed=0), np.random.default_rng(1)
    means, looked = rng.uniform(0.2, 0.8, 12), np.array([1, 0.9, 0.15])
    for _ in range(3000):
        decision = learner.ask(exclude=rng.choice(12, 7, replace=False))
        learner.tell(decision, clicked=decision.action[rng.random(3) < looked * means[decision.action]])
    assert learner.positions.chances == pytest.approx(looked, abs=0.06)


def test_pins_and_rules_pick_the_items_and_appeal_orders_them():
    means = np.array([0.05, 0.4, 0.05, 0.6, 0.25, 0.05])
    learner = ck.Thompson(oracle_of(ck.Cascade()), rules=[ck.Budget({1: 1}, 0)], seed=0)
    play(learner, means, 600, context={"kind": "any"})
    assert learner.recommend(include=[0]) == [3, 4, 0]


def test_clicked_is_the_same_as_the_values():
    for feedback, values in ((ck.Cascade(), [0, 1, None]), (ck.PositionBias(), [0, 1, 1])):
        one, other = (ck.Thompson(oracle_of(feedback), seed=0) for _ in range(2))
        one.tell(one.ask(), values)
        other.tell(decision := other.ask(), clicked=decision.items[:0:-1])
        assert state_of(one) == state_of(other)


@pytest.mark.parametrize(
    ("report", "message"),
    [
        ({"observation": [0, 1, 0]}, "below the first 1"),
        ({"observation": np.array([1.0, 1.0, 0.0])}, "below the first 1"),
        ({"observation": [0.5, 0, 0]}, "0 or 1"),
        ({"total": 1}, "cannot learn from its total"),
        ({"clicked": ["nothing"]}, "'nothing'"),
        ({"clicked": [5]}, "did not show"),
        ({"clicked": [], "observation": [0, 0, 0]}, "only one"),
    ],
)
def test_what_a_cascade_cannot_show_is_refused(report, message):
    learner = ck.Thompson(oracle_of(ck.Cascade()), seed=0)
    decision, before = learner.ask(exclude=[5]), state_of(learner)
    with pytest.raises(ck.FeedbackError, match=message):
        learner.tell(decision, **report)
    assert state_of(learner) == before


def test_what_does_not_fit_clicks_is_refused():
    with pytest.raises(ck.IncompatibleError, match="Use Thompson or CombUCB"):
        ck.FPL(oracle_of(ck.Cascade()))
    with pytest.raises(ck.InputError, match="Use Slate"):
        ck.make_oracle(ck.TopK(4, 2), feedback=ck.PositionBias())
    with pytest.raises(ck.InputError, match="2 chances for 3 slots"):
        oracle_of(ck.PositionBias([1, 0.5]))
    with pytest.raises(ck.IncompatibleError, match="no known chance"):
        ck.Thompson(oracle_of(ck.Cascade())).chances()


@pytest.mark.parametrize("feedback", [ck.Cascade(), ck.PositionBias(LOOKED)], ids=repr)
@pytest.mark.parametrize("context", [None, {"kind": "any"}])
def test_a_late_click_leaves_what_a_prompt_one_would(feedback, context, tmp_path):
    play(learner := ck.Thompson(oracle_of(feedback), seed=0), np.full(6, 0.3), 60, context=context)
    with ck.Study.create(tmp_path / "study", learner) as study:
        decision = study.ask(context=context)
        study.expire([decision], value=0)
        study.tell(decision, clicked=decision.items[1:2])
        learner.tell(learner.ask(context=context), clicked=decision.items[1:2])
        late, prompt = study.estimate(context=context), learner.estimate(context=context)
    assert np.r_[late.mean, late.sd] == pytest.approx(np.r_[prompt.mean, prompt.sd])


def test_a_slate_is_saved_with_what_it_learnt_of_the_slots(tmp_path):
    means, truth = np.linspace(0.1, 0.6, 6), ck.PositionBias(LOOKED)
    play(learner := ck.Thompson(oracle_of(ck.PositionBias(), [*"abcdef"]), seed=0), means, 80, truth)
    ck.save(learner, tmp_path / "learner")
    play(loaded := ck.load(tmp_path / "learner"), means, 40, truth), play(learner, means, 40, truth)
    assert state_of(loaded) == state_of(learner)
