"""Volumes, chosen audits, stand-ins, cancelled rounds and old plans with gaps."""

import re
from collections import Counter
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cpmkit as ck
from cpmkit.core.situation import check_situation

NAMES = ["ana", "bo", "cy", "di", "ed"]
PAY = dict(zip(NAMES, [30, 20, 18, 12, 10], strict=True))
DESKS = ck.Matching(["busy", "quiet"], NAMES)
SKILL = np.tile([0.9, 0.8, 0.7, 0.6, 0.5], 2)


def learner_on(problem, feedback=None, **options):
    oracle = ck.make_oracle(problem, feedback=feedback or ck.SemiBandit(), outcomes=ck.Rewards())
    return ck.Thompson(oracle, **{"seed": 0} | options)


def taught(feedback=None, means=SKILL, **options):
    learner = learner_on(DESKS, feedback, **options)
    learner.observe([[each] for each in DESKS.labels] * 3, np.tile(means, 3), counts=10_000)
    return learner


@pytest.mark.parametrize("seed", range(3))
def test_volumes_give_the_action_that_brute_force_does(seed):
    rng = np.random.default_rng(seed)
    learner, volumes = taught(means=rng.random(10)), rng.random(10) * 100
    worth = volumes * learner.expected().mean
    best = max(
        (pair for pair in combinations(range(10), 2) if DESKS.contains(np.array(pair))),
        key=lambda pair: worth[list(pair)].sum(),
    )
    assert learner.recommend(volumes=volumes) == DESKS.labels.take(np.array(best))


def test_the_busiest_queue_gets_the_best_worker_also_in_a_batch():
    for volumes, pair in (({"busy": 900, "quiet": 60}, ("busy", "ana")), ({"busy": 1, "quiet": 9}, ("quiet", "ana"))):
        assert all(pair in each.items for each in taught(explore=0).ask_many(40, volumes=volumes))
    with pytest.raises(ck.InputError, match="quiet"):
        taught().ask(volumes={"busy": 900})
    with pytest.raises(ck.InputError, match="below zero"):
        taught().ask(volumes=-1)


def test_a_prediction_counts_each_outcome_by_its_volume():
    found = taught().predict([("busy", "ana"), ("quiet", "bo")], volumes={"busy": 100, "quiet": 10})
    assert found.mean == pytest.approx(98, abs=0.5)


def test_a_backtest_weighs_each_round_by_its_volumes():
    log = ck.Log(taught().oracle)
    for day in range(40):
        log.add([[each] for each in DESKS.labels], SKILL, volumes={"busy": 100 * (1 + day % 2), "quiet": 10})
    found = ck.evaluate(log, [("busy", "ana"), ("quiet", "bo")], against=[("busy", "bo"), ("quiet", "ana")])
    assert found.value == pytest.approx(0.1 * (150 - 10), rel=0.02)


def test_a_worker_is_pinned_or_audited_where_they_do_best():
    means = SKILL.copy()
    means[9] = 0.7
    assert ("quiet", "ed") in taught(means=means).ask(include=["ed"]).items
    decision = taught(ck.Audit(2), means).ask(audits=["ed"])
    assert [("quiet", "ed")] in decision.probes
    assert len(decision.probes) == 2
    with pytest.raises(ck.InfeasibleError, match="room for"):
        taught().ask(include=["cy", "di", "ed"])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(
        st.one_of(st.sampled_from(["as asked", "cancelled"]), st.sets(st.sampled_from(NAMES), min_size=1, max_size=3)),
        min_size=2,
        max_size=12,
    ),
    st.integers(0, 3),
)
def test_the_accounts_are_those_of_what_was_really_done(fates, delay):
    rules = [
        ck.Budget(PAY, 100),
        ck.Quota({each: [each] for each in NAMES}, at_least=0.1, slack=50),
        ck.Switching(0.01),
        ck.Baseline(["ana", "bo"], tolerance=0.9),
    ]
    learner, waiting, done = learner_on(ck.TopK(NAMES, 2), rules=rules), [], []
    for turn in range(len(fates) + delay):
        waiting += [learner.ask()] if turn < len(fates) else []
        if turn >= delay:
            decision, fate = waiting.pop(0), fates[turn - delay]
            if fate == "cancelled":
                learner.cancel(decision)
                continue
            done.append(set(decision.items) if fate == "as asked" else fate)
            learner.tell(decision, dict.fromkeys(done[-1], 0.5), played=sorted(done[-1]))
    budget, quota, switching, baseline = (each.figures for each in learner.standing())
    uses, moves = Counter(name for team in done for name in team), [len(now - then) for then, now in pairwise(done)]
    spent = sum(PAY[name] * times for name, times in uses.items())
    assert budget == {"spent": spent, "left": 100 * len(done) - spent, "rounds": len(done)}
    assert +Counter(quota["uses"]) == uses
    assert (switching["moves"], switching["most_moves"]) == (sum(moves), max(moves, default=0))
    assert baseline["rounds"] + baseline["other_rounds"] == len(done)
    assert not learner.pending()


def test_a_study_keeps_a_stand_in_and_further_audits_through_a_replay(in_file):
    with in_file.create(learner_on(ck.TopK(NAMES, 3), ck.Audit(1), rules=[ck.Budget(PAY, 100)])) as study:
        first = study.ask(include=["ana", "bo"], audits=["cy"])
        study.tell(first, {"cy": 0.5, "di": 0.9}, played=["bo", "cy", "di"], counts=50)
        assert study.tell(first, {"bo": 0.7})
        assert not study.tell(first, {"di": 0.9}, counts=50)
        with pytest.raises(ck.FeedbackError, match="replace=True"):
            study.tell(first, {}, played=["ana", "bo", "cy"])
    with in_file.open() as study:
        record = study.record(1)
        assert (record.decision.items, record.planned.items) == (["bo", "cy", "di"], ["ana", "bo", "cy"])
        assert (record.values, record.counts) == ([0.7, 0.5, 0.9], [1, 50, 50])
        assert study.standing()[0].figures["spent"] == 50
        np.testing.assert_allclose(study.estimate().mean, [np.nan, 0.7, 0.5, 0.9, np.nan])
        study.tell(1, {"cy": 0.4}, replace=True)
        assert (study.standing()[0].figures["spent"], study.record(1).planned) == (68, None)
        study.check()


def test_a_cancelled_key_is_free_again_even_after_a_migration(in_file):
    with in_file.create(learner_on(ck.TopK(NAMES[:3], 1), rules=[ck.Budget(30, 30)])) as study:
        first, second = study.ask(key="monday"), study.ask(key="tuesday")
        study.migrate(ck.TopK(NAMES[:2], 1))
        assert [study.cancel(first), study.cancel(first)] == [True, False]
        assert study.ask(key="monday").id == 3
        study.tell(second, [1])
        with pytest.raises(ck.FeedbackError, match="carried out"):
            study.cancel(second)
        with pytest.raises(ck.FeedbackError, match="was cancelled"):
            study.tell(first, [1])
        assert study.history()["status"].tolist() == ["cancelled", "told", "pending"]
        assert (study.standing()[0].figures["spent"], len(study.log())) == (60, 1)


def test_a_learner_that_needs_its_own_choices_refuses_a_stand_in():
    learner = ck.FPL(learner_on(ck.TopK(NAMES, 1)).oracle, seed=0)
    with pytest.raises(ck.IncompatibleError, match="Cancel the decision"):
        learner.tell(learner.ask(include=["ana"]), [1], played=["bo"])


def test_a_budget_follows_demand_or_gets_more_once():
    team = ck.TopK(NAMES, 2)
    learner = learner_on(team, rules=[ck.Budget(PAY, per_place=18)])
    learner.ask(problem=team.replace(k=5))
    assert learner.standing()[0].figures["left"] == 0
    learner = learner_on(team, rules=[ck.Budget(PAY, 40)])
    with pytest.raises(ck.InfeasibleError, match="overspent by 50"):
        learner.ask(problem=team.replace(k=5))
    busy = learner.ask(problem=team.replace(k=5), extra_budget=50)
    assert learner.standing()[0].figures == {"spent": 90, "left": 0, "rounds": 1, "extra": 50}
    learner.cancel(busy)
    assert learner.standing()[0].figures == {"spent": 0, "left": 0, "rounds": 0}


def test_random_audits_come_with_the_chances_that_they_state():
    oracle, rng = learner_on(ck.TopK(5, 5), ck.Audit(3)).oracle, np.random.default_rng(0)
    situation = check_situation(oracle, audits=[4], volumes=[90, 5, 3, 2, 1])
    assert situation.audit_chances(np.arange(5), 3) == pytest.approx([1, 0.5, 0.3, 0.2, 1])
    drawn = np.array([situation.random_audits(np.arange(5), 3, rng) for _ in range(2000)])
    assert np.bincount(drawn.ravel()) / 2000 == pytest.approx([1, 0.5, 0.3, 0.2, 1], abs=0.05)


def test_a_trial_under_audits_survives_absences_and_a_leaver_and_ends_as_planned(in_file):
    rng, volumes, old = np.random.default_rng(0), {"busy": 900, "quiet": 100}, [("busy", "ed"), ("quiet", "di")]
    skill, payoffs = dict(zip(NAMES, SKILL, strict=False)), {True: [], False: []}
    with in_file.create(taught(ck.Audit(1))) as study:
        study.control(old, share=0.4, rounds=80)
        for day in range(85):
            if day == 40:
                study.migrate(ck.Matching(["busy", "quiet"], ["ana", "bo", "cy", "ed"]))
            decision = study.ask(volumes=volumes, exclude=[("busy", "cy"), ("quiet", "cy")] * (day % 2))
            study.tell(decision, [rng.binomial(50, skill[name]) / 50 for ((_, name),) in decision.probes], counts=50)
            controlled = study.record(decision).controlled
            assert (controlled is None) == (day >= 80)
            assert study.gain().final == (day >= 79)
            payoffs.get(controlled, []).append(sum(volumes[queue] * skill[name] for queue, name in decision.items))
        gain = study.gain()
        assert (gain.rounds, gain.volume, gain.share) == (80, 1000, 0)
        assert gain.value == pytest.approx(np.mean(payoffs[False]) - np.mean(payoffs[True]), abs=gain.high - gain.low)
        assert gain.high - gain.low < 120
        assert ck.evaluate(study.log(), study.to_learner(), against=old).rounds == 85


@pytest.mark.parametrize("keyword", ["include", "audits"])
def test_naming_a_worker_does_not_break_up_the_old_team(in_file, keyword):
    old = [("busy", "ed"), ("quiet", "ana")]
    with in_file.create(taught(ck.Audit(1))) as study:
        study.control(old, share=0.5)
        decisions = [study.ask(volumes={"busy": 900, "quiet": 100}, **{keyword: ["ana"]}) for _ in range(20)]
        teams = {(study.record(each).controlled, *each.items) for each in decisions}
    assert teams == {(True, *old), (False, ("busy", "ana"), ("quiet", "bo"))}


def test_a_queues_volume_is_shared_by_that_rounds_workers():
    decision = taught().ask(volumes={"busy": 900, "quiet": 60}, problem=DESKS.replace(demand=[3, 1]))
    assert decision.situation["volumes"].tolist() == [300] * 5 + [60] * 5


def test_an_explanation_names_the_rule_and_says_why_someone_is_not_working():
    rules = [ck.Quota("right", at_most=1, slack=9), ck.Budget({("busy", "ana"): 9, ("quiet", "ana"): 9}, 5)]
    learner = taught(explore=0, rules=rules)
    why = learner.explain(learner.ask(exclude=DESKS.pairs(right="cy"), volumes={"busy": 100, "quiet": 10}))
    assert (why.items, why.expected) == ([("busy", "bo"), ("quiet", "di")], pytest.approx(86, abs=0.1))
    assert list(why.rules.values()) == [["Budget"]] * 2
    assert "For the Budget rule" in str(why)
    for name, answer in {
        "ana": "but for the Budget rule",
        "bo": "was chosen",
        "cy": "absent",
        "ed": r"Choosing \('quiet', 'ed'\).* cost 3",
    }.items():
        assert re.search(answer, why.why_not(name))


def test_limits_and_rules_that_cannot_be_met_together_are_named():
    team = ck.TopK(NAMES, 2).subject_to(PAY, at_most=32).subject_to({"ed": 1}, at_most=1)
    with pytest.raises(
        ck.InfeasibleError, match=r"meets limit 1 \(a sum of at most 32\) together with limit 3 \(.*least 1"
    ):
        learner_on(team).ask(problem=team.subject_to({"ana": 1}, at_least=1))
    rules = [ck.Switching(0, max_moves=2), ck.Budget(PAY, 45), ck.Quota({"old": ["ana"]}, at_least=1, slack=0)]
    with pytest.raises(ck.InfeasibleError, match=r"keeps Budget and Quota at once.*overspent by 3,"):
        learner_on(ck.TopK(NAMES, 2), rules=rules).ask(exclude=["di", "ed"])


def test_a_round_without_feedback_may_have_a_stand_in_too():
    learner = learner_on(ck.TopK(NAMES, 1), feedback_budget=0, rules=[ck.Budget(PAY, 30)])
    learner.tell(learner.ask(include=["ana"]), [], played=["ed"])
    assert learner.standing()[0].figures["spent"] == 10
