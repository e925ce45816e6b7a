"""A still, settled run keeps its index for several rounds. That must cost nothing where it would matter."""

from collections import deque

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.beliefs.belief import Belief
from cpmkit.learners.stochastic.thompson.index import Index

MEANS = np.linspace(0.2, 0.8, 8)
ORACLE = ck.make_oracle(ck.TopK(8, 2), outcomes=ck.Losses(-5, 5))


def noisy(rounds, seed, sd=0.1):
    return np.random.default_rng(seed).normal(MEANS, sd, (rounds, 8))


def play(learner, table, late=0):
    waiting, played = deque(), []
    for outcome in table:
        waiting.append((decision := learner.ask(), outcome[decision.action]))
        played.append(decision.items)
        if len(waiting) > late:
            learner.tell(*waiting.popleft())
    for each in waiting:
        learner.tell(*each)
    return played


def settled(seed=0, sd=0.1, **options):
    """Return a learner whose index would serve for some more rounds."""
    learner = ck.Thompson(ORACLE, seed=seed, **options)
    play(learner, (table := noisy(1600, seed, sd))[:1400])
    for outcome in table[1400:]:
        play(learner, [outcome])
        if learner._index.held and learner._index.held.until > learner.rounds + 10 and learner.belief.news < 0.1:
            return learner
    raise AssertionError("it never settled")


@pytest.fixture
def appraisals(monkeypatch):
    rounds, appraise = [], Index._appraise
    monkeypatch.setattr(Index, "_appraise", lambda *each: rounds.append(each[1].now) or appraise(*each))
    return rounds


def test_a_still_run_seldom_works_its_index_out_once_it_is_long(appraisals):
    play(ck.Thompson(ORACLE, seed=0), noisy(3000, 0))
    assert appraisals[:500] == list(range(1, 501))
    assert sum(each > 2000 for each in appraisals) < 100


@pytest.mark.parametrize(
    ("swing", "options"), [(0.5, {}), (0, {"half_life": 5000}), (0, {"horizon": 1000})], ids=["drift", "fading", "end"]
)
def test_it_is_worked_out_each_round_where_time_matters(appraisals, swing, options):
    table = noisy(1000, 0) + swing * np.sin(np.arange(1000)[:, None] / 20 + np.arange(8))
    play(ck.Thompson(ORACLE, seed=0, **options), table)
    assert appraisals[-100:] == list(range(901, 1001))


@pytest.mark.parametrize("seed", range(3))
def test_a_jump_is_answered_in_the_very_next_round(seed):
    played = play(settled(seed), noisy(2, seed) + 4 * np.eye(8)[0])
    assert [0 in each for each in played] == [True, False]


def test_a_log_and_forgetting_count_at_once():
    told, forgot = settled(), settled()
    told.observe([[7]] * 200, np.full(200, 0.0), counts=50)
    forgot.forget([7])
    assert 7 in told.ask().items
    assert 7 in forgot.ask().items


@pytest.mark.parametrize("seed", range(3))
def test_a_burst_does_not_spend_all_its_decisions_on_a_newcomer(seed):
    (learner := settled(seed)).forget([7])
    assert 1 <= sum(7 in each.items for each in learner.ask_many(20)) <= 3


def test_each_part_of_a_batch_allows_for_the_earlier_ones(appraisals):
    learner = settled()
    del appraisals[:]
    learner.ask_many(80)
    assert len(appraisals) == 8


def test_the_chances_and_the_explanation_are_those_of_the_index_in_use(appraisals):
    learner = settled(sd=1.0)
    means, before = learner._index.held.known[0], len(appraisals)
    for _ in range(8):
        chances, decision = learner.chances(), learner.ask()
        assert chances[decision.action].min() > 0
        assert [learner.explain(decision).means[each] for each in decision.items] == means[decision.action].tolist()
        learner.tell(decision, MEANS[decision.action])
    assert len(appraisals) == before


@pytest.mark.parametrize("rules", [None, [ck.Baseline([3, 4])]])
def test_a_learner_that_is_saved_meanwhile_goes_on_exactly(tmp_path, rules):
    ck.save(learner := settled(sd=1.0, rules=rules), tmp_path / "learner")
    twin, table = ck.load(tmp_path / "learner"), noisy(5, 1, 1.0)
    assert play(twin, table) == play(learner, table)
    assert np.array_equal(twin._index._index, learner._index._index)


@pytest.mark.parametrize("batch", [0, 3, 29, 30, 40])
def test_a_replay_of_a_study_arrives_at_the_same_index(tmp_path, batch):
    with ck.Study.create(tmp_path / "study", settled(sd=1.0)) as study:
        play(study, noisy(2, 1, 1.0))
        study.tell_many([(each, MEANS[each.action]) for each in study.ask_many(batch)])
        play(study, noisy(3, 2, 1.0))
        with ck.Study.open(tmp_path / "study") as other, other.snapshot(), study.snapshot():
            ours, theirs = (each._session.timeline.present.learner._index.snapshot() for each in (study, other))
    assert ours["until"] == theirs["until"]
    assert ours["index"] == pytest.approx(theirs["index"], rel=1e-9)


def test_an_element_that_fell_is_retried_no_more_often_when_its_values_come_late(monkeypatch):
    def retries():
        return sum(
            sum(0 in each for each in play(settled_learner, noisy(1500, seed) + 4 * np.eye(8)[0], late=10)[20:])
            for seed, settled_learner in enumerate(learners())
        )

    def learners():
        for seed in range(4):
            play(learner := ck.Thompson(ORACLE, seed=seed), noisy(1400, seed))
            yield learner

    held = retries()
    monkeypatch.setattr(Belief, "settled_rounds", lambda *_: 0)
    assert 0 < held <= 1.25 * retries()


@pytest.mark.parametrize("seed", range(3))
def test_a_poor_newcomer_is_not_played_on_and_on_while_its_first_value_is_awaited(seed):
    learner, waiting, plays = ck.Thompson(ORACLE, seed=seed), deque(), 0
    for now, outcome in enumerate(noisy(2300, seed)):
        decision = learner.ask(exclude=[7] * (now < 2200))
        waiting.append((decision, outcome[decision.action]))
        plays += 7 in decision.items
        if len(waiting) > 30:
            learner.tell(*waiting.popleft())
    assert 1 <= plays <= 3


def test_a_round_without_feedback_is_never_said_to_explore():
    learner, reasons = ck.Thompson(ORACLE, seed=0, feedback_budget=0.3), set()
    for outcome in np.random.default_rng(0).normal(size=(1000, 8)):
        if not (decision := learner.ask()).probes and decision.id > 600:
            reasons |= {*learner.explain(decision).reasons.values()}
        learner.tell(decision, decision.view.apply(outcome))
    assert reasons == {"best"}


def test_a_stored_index_of_another_shape_is_refused():
    state = settled().to_state()
    state["learnt"]["index"]["index"] = 0.0
    with pytest.raises(ValueError, match="shape"):
        ck.Thompson.from_state(state, ORACLE)
