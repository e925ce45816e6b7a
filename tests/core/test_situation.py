"""Pins, costs and a problem of the round's own, for every learner that takes them."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from situation_cases import PROBLEMS, actions_of, state_of

import cpmkit as ck

LEARNERS = [ck.Thompson, ck.CombUCB, ck.FPL, ck.Greedy]


def taught(problem, means, **options):
    learner = ck.Thompson(ck.make_oracle(problem, outcomes=ck.Losses(), **options), seed=0)
    learner.observe([[label] for label in problem.labels] * 3, np.tile(means, 3), counts=1e6)
    return learner


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.sampled_from(sorted(PROBLEMS)), st.integers(0, 10**6), st.sampled_from(["auto", "ortools"]))
def test_a_recommendation_is_the_best_action_of_the_situation(name, seed, backend):
    (usual, other), rng = PROBLEMS[name], np.random.default_rng(seed)
    means, costs, wages = rng.uniform(0.1, 0.9, (3, usual.dim))
    problem = other.subject_to(wages, at_most=float(rng.uniform(0.5, 2))) if seed % 2 else other
    banned, pinned = rng.choice(usual.dim, 2, replace=False)
    allowed = [each for each in actions_of(other) if pinned in each and banned not in each and problem.contains(each)]
    situation = {
        "exclude": [usual.labels[banned]],
        "include": [usual.labels[pinned]],
        "problem": problem,
        "costs": costs,
    }
    learner = taught(usual, means, backend=backend)
    if not allowed:
        with pytest.raises(ck.InfeasibleError):
            learner.recommend(**situation)
        return
    found = usual.index(learner.recommend(**situation))
    assert sorted(found) in allowed
    assert (means + costs)[found].sum() == pytest.approx(min((means + costs)[each].sum() for each in allowed), abs=1e-3)


@pytest.mark.parametrize("kind", LEARNERS)
@pytest.mark.parametrize("name", sorted(PROBLEMS))
def test_every_decision_is_playable_and_remembers_its_situation_through_a_file(kind, name, tmp_path):
    (usual, other), rng = PROBLEMS[name], np.random.default_rng(1)
    learner, actions = kind(ck.make_oracle(usual, outcomes=ck.Losses()), seed=0), actions_of(other)
    for _ in range(12):
        pin = usual.labels[rng.choice(max(actions[rng.integers(len(actions))], [actions[-1][0]], key=len))]
        decision = learner.ask(problem=other, include=[pin], costs={pin: 0.5})
        assert pin in decision.items
        assert other.contains(decision.action)
        if decision.id < 12:
            learner.tell(decision, rng.random(len(decision.action)))
    ck.save(learner, tmp_path / "learner")
    remembered = ck.load(tmp_path / "learner").pending()[0].situation
    assert (remembered["include"], remembered["costs"].sum()) == ([pin], 0.5)
    assert actions_of(remembered["problem"]) == actions


@pytest.mark.parametrize("kind", LEARNERS)
def test_costs_steer_the_choice_and_never_enter_the_estimates(kind):
    learner = kind(ck.make_oracle(ck.TopK(["cheap", "good"], 1), outcomes=ck.Rewards()), seed=0)
    chosen = []
    for _ in range(200):
        decision = learner.ask(costs=pd.Series({"good": 0.7, "cheap": 0.0}))
        learner.tell(decision, {"cheap": [0.5], "good": [0.9]}[decision.items[0]])
        chosen += decision.items
    assert chosen.count("cheap") > 160
    assert learner.recommend(costs={"good": 0.7}) == ["cheap"]
    if kind is not ck.FPL:
        assert learner.estimate().mean[0] == pytest.approx(0.5)


ROADS = ck.Paths([("a", "b"), ("b", "a"), ("b", "c"), ("a", "c"), ("b", "d"), ("d", "b"), ("d", "c")], "a", "c")


@pytest.mark.parametrize(
    ("situation", "message"),
    [
        ({"costs": [0, np.nan, 0, 0, 0, 0, 0]}, "costs"),
        ({"costs": [1, 2]}, "one number per element"),
        ({"costs": {("a", "z"): 1}}, "'z'"),
        ({"costs": -1.0}, "negative weights"),
        ({"context": [1.0, np.nan]}, "context"),
        ({"context": np.array([1.0, np.inf])}, "context"),
        ({"context": [1.0, 2.0, 3.0]}, "earlier ones had 2"),
        ({"context": {"hour": 3}}, "vectors of 2"),
        ({"context": {"hour": float("nan")}}, "or None"),
        ({"context": {"hour": np.float32("inf")}}, "or None"),
        ({"context": {"hour": 10**400}}, "or None"),
        ({"context": "rush hour"}, "Give 'rush hour' a name"),
        ({"context": np.zeros(501)}, "limit of 500"),
        ({"include": [("a", "c")], "exclude": [("a", "c")]}, "both pinned and excluded"),
        ({"exclude": ROADS.edges_at("c")}, "no feasible action"),
        ({"problem": ck.TopK(4, 1)}, "migrate"),
        ({"problem": ROADS.subject_to(1, at_least=4)}, "no feasible action"),
    ],
)
def test_a_bad_situation_is_refused_before_anything_changes(situation, message):
    learner = ck.Thompson(ck.make_oracle(ROADS, outcomes=ck.Losses()), seed=0)
    decision = learner.ask(context=[0.0, 1.0])
    learner.tell(decision, [0.5] * len(decision.action))
    before = state_of(learner)
    with pytest.raises(ck.InputError, match=message):
        learner.ask(**situation)
    assert state_of(learner) == before


@pytest.mark.parametrize("keyword", [{"include": [0]}, {"costs": 1}, {"context": [1]}, {"problem": ck.TopK(3, 1)}])
def test_a_learner_that_might_pass_over_a_keyword_refuses_it(keyword):
    class Own(ck.Learner):
        def _choose(self, exclude):
            return self.oracle.minimiser(self.rng.random(3), exclude)

        _believed_best = _learn = _choose

    for kind in (Own, ck.GCB):
        with pytest.raises(ck.IncompatibleError, match=f"no {min(keyword)}=.*Thompson"):
            kind(ck.make_oracle(ck.TopK(3, 2), outcomes=ck.Rewards())).ask(**keyword)


@pytest.mark.parametrize("tuning", ["default", "paper"])
@pytest.mark.parametrize("kind", [ck.Thompson, ck.CombUCB])
def test_a_known_element_need_not_be_told_and_is_never_explored(kind, tuning):
    oracle = ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards([0.2, 0, 0], [0.2, 1, 1]))
    learner = kind(oracle, tuning=tuning, seed=0)
    pinned = learner.ask(include=[0])
    assert pinned.probes == [[0]]
    learner.tell(pinned, [None])
    learner.observe([[1], [2]] * 20, [0.8, 0.9] * 20)
    for _ in range(50):
        learner.tell(decision := learner.ask(), [0.85])
        assert decision.items != [0]
    assert learner.estimate().mean[0] == 0.2


def test_a_known_element_is_never_audited():
    outcomes = ck.Rewards([0.9, 0.9, 0, 0], [0.9, 0.9, 1, 1])
    learner = ck.Thompson(ck.make_oracle(ck.TopK(4, 3), feedback=ck.Audit(2), outcomes=outcomes), seed=0)
    for _ in range(30):
        decision = learner.ask()
        assert decision.probes == [[each] for each in decision.items if each >= 2]
        learner.tell(decision, [0.3] * len(decision.probes))


@pytest.mark.parametrize("backend", ["native", "scipy", "ortools", "pulp"])
def test_limits_on_a_sum_are_solved_exactly_on_every_backend_and_saved(backend, tmp_path):
    rng, plain = np.random.default_rng(2), ck.Matching(3, 4)
    wages, weights = rng.integers(1, 9, 12), rng.normal(size=12)
    problem = plain.subject_to(wages, at_least=12, at_most=14)
    allowed = [each for each in actions_of(plain) if 12 <= wages[each].sum() <= 14]
    ck.save(ck.Thompson(ck.make_oracle(problem, outcomes=ck.Losses(), backend=backend)), tmp_path / "learner")
    oracle = ck.load(tmp_path / "learner").oracle
    assert actions_of(oracle.problem) == allowed != actions_of(plain)
    found = [each.cost for each in oracle.k_best(weights, 3)]
    assert found == pytest.approx(sorted(weights[each].sum() for each in allowed)[:3])
    with pytest.raises(ck.InputError, match="limits of subject_to"):
        ck.load(tmp_path / "learner", oracle=ck.make_oracle(plain, outcomes=ck.Losses()))


def test_limits_stay_through_replace_and_meet_sums_that_round():
    assert not ck.TopK(3, 1).subject_to([1, 1, 5], at_most=3).replace(k=2).contains([0, 2])
    assert not ROADS.subject_to(1, at_most=1).replace(source="b").contains(ROADS.index([("b", "a"), ("a", "c")]))
    assert ck.TopK(3, 3).subject_to(0.1, at_most=0.3).contains([0, 1, 2])
