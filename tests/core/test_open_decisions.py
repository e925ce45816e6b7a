"""What happens when more decisions wait than `max_open` allows, and what is awaited of those that do."""

import pickle
import weakref

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from situation_cases import state_of

import cpmkit as ck


def learner_of(max_open, feedback=None, kind=ck.Thompson, **options):
    learner = kind(ck.make_oracle(ck.Slate(5, 1), feedback=feedback, outcomes=ck.Rewards()), seed=0, **options)
    learner.max_open = max_open
    return learner


@pytest.mark.parametrize("feedback", [None, ck.Cascade()])
@pytest.mark.parametrize("at_once", [1, 50])
def test_a_service_that_tells_clicks_first_is_stopped_before_its_rates_are_skewed(feedback, at_once):
    learner, rng, refusals = learner_of(500, feedback), np.random.default_rng(0), []
    while learner.rounds < 3000:
        try:
            made = learner.ask_many(at_once) if at_once > 1 else [learner.ask()]
        except ck.InputError as error:
            refusals.append(str(error))
            learner.tell_many([(each, [0]) for each in learner.pending()])
            continue
        learner.tell_many([(each, [1]) for each in made if rng.random() < 0.05])
    learner.tell_many([(each, [0]) for each in learner.pending()])
    assert "raise max_open" in refusals[0]
    assert learner.open_decisions.last_expired == 0
    assert np.nanmax(learner.estimate().mean) < 0.2


@pytest.mark.parametrize("saved", [False, True])
def test_overflow_is_refused_if_only_the_first_of_a_batch_was_told(saved):
    learner = learner_of(50)
    learner.tell(learner.ask_many(50)[0], [1])
    learner = ck.Thompson.from_state(learner.to_state(), learner.oracle) if saved else learner
    with pytest.raises(ck.InputError, match="skew"):
        learner.ask_many(50)


def test_batches_of_which_nothing_is_told_just_expire():
    learner = learner_of(50)
    learner.tell(learner.ask(), [1])
    for _ in range(5):
        learner.ask_many(30)
    assert [each.id for each in learner.pending()] == list(range(102, 152))


def test_a_refusal_for_overflow_changes_nothing():
    learner = learner_of(3)
    learner.tell(learner.ask_many(3)[1], [1])
    learner.ask()
    before = state_of(learner)
    with pytest.raises(ck.InputError, match="skew"):
        learner.ask()
    assert state_of(learner) == before


def test_a_few_lost_reports_just_expire():
    learner = learner_of(4)
    for number in range(1, 401):
        decision = learner.ask()
        if number % 20:
            learner.tell(decision, [1])
    assert [each.id for each in learner.pending()] == [340, 360, 380, 400]


def test_decisions_that_want_no_feedback_just_expire():
    learner = learner_of(4, feedback_budget=0.5)
    for _ in range(40):
        if (decision := learner.ask()).probes:
            learner.tell(decision, [1])
    assert 0 < len(learner.pending()) <= 4


def test_a_saved_learner_keeps_its_limit_and_all_that_waits(tmp_path):
    learner = learner_of(7)
    learner.ask_many(7)
    learner.max_open = 5
    ck.save(learner, tmp_path / "learner")
    loaded = ck.load(tmp_path / "learner")
    assert (loaded.max_open, loaded.pending()) == (5, learner.pending())


@pytest.mark.parametrize("limit", [0, 2.5, "many"])
def test_a_limit_must_be_a_count(limit):
    with pytest.raises(ck.InputError, match="max_open"):
        learner_of(limit)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 4), st.randoms(use_true_random=False)), max_size=12))
def test_what_is_awaited_is_what_the_open_decisions_will_show(steps):
    learner = ck.Greedy(ck.make_oracle(ck.TopK(5, 2), outcomes=ck.Rewards()), epsilon=1, seed=0)
    for count, random in steps:
        learner.ask_many(count)
        waiting = learner.pending()
        learner.tell_many([(each, [0, None]) for each in random.sample(waiting, random.randint(0, len(waiting)))])
    learner.open_decisions.count_latest()
    shown = [element for each in learner.pending() for element in each.action]
    assert learner.open_decisions.awaited.tolist() == [shown.count(element) for element in range(5)]


def test_a_decision_stays_frozen_and_whole_through_a_pickle():
    learner = learner_of(3)
    copy = pickle.loads(pickle.dumps(decision := learner.ask(exclude=[1])))
    assert (copy, copy.items, copy.situation) == (decision, decision.items, {"exclude": [1]})
    with pytest.raises(AttributeError):
        copy.id = 2
    learner.tell(copy, [1])
    assert learner.pending() == []


def test_telling_only_the_first_of_each_run_of_single_asks_is_stopped_too():
    learner = learner_of(20)
    for _ in range(2):
        first, *_ = (learner.ask() for _ in range(20))
        learner.tell(first, [1])
    learner.ask()
    with pytest.raises(ck.InputError, match="skew"):
        learner.ask()


def test_a_learner_that_is_no_longer_told_anything_goes_on():
    learner = learner_of(20)
    learner.tell_many([(each, [1]) for each in learner.ask_many(10)])
    for _ in range(75):
        learner.ask()
    assert len(learner.pending()) == 20


@pytest.mark.parametrize(("feedback", "size", "rate"), [(None, 1, 0.3), (ck.Cascade(), 1, 0.3), (None, 5, 0.99)])
@pytest.mark.parametrize("at_once", [1, 20])
def test_a_service_that_tells_a_sample_of_its_decisions_goes_on(feedback, size, rate, at_once):
    learner = ck.Thompson(ck.make_oracle(ck.Slate(6, size), feedback=feedback, outcomes=ck.Rewards()), seed=0)
    learner.max_open, rng = 100, np.random.default_rng(0)
    while learner.rounds < 600:
        told = [(each, 1.0 * (rng.random(size) < rate)) for each in learner.ask_many(at_once) if rng.random() < 0.3]
        learner.tell_many(told)
    assert learner.open_decisions.last_expired > 300
    assert learner.estimate().mean[learner.recommend()[0]] == pytest.approx(rate, abs=0.2)


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.uint64])
def test_a_decision_has_a_sound_matrix_whatever_integers_its_learner_chose_in(dtype):
    class Fixed(ck.Learner):
        def _choose(self, exclude):
            return np.array([0, 2], dtype)

        _believed_best = _choose

        def _learn(self, decision, seen, values):
            pass

    decision = Fixed(ck.make_oracle(ck.TopK(3, 2), outcomes=ck.Rewards())).ask()
    assert (decision.matrix @ [5, 6, 7]).tolist() == [5, 7]
    assert weakref.ref(decision)() is decision
