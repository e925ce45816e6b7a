"""Where only clicks are reported, the decisions that `max_open` pushes out are the visits without one."""

import time
from datetime import date, timedelta

import numpy as np
import pytest

import cpmkit as ck
from cpmkit.study.replay.timeline import Timeline


def shop(feedback):
    return ck.Thompson(ck.make_oracle(ck.Slate(1, 1), feedback=feedback, outcomes=ck.Rewards()), seed=0)


@pytest.mark.parametrize("feedback", [ck.Cascade(), ck.SemiBandit(), ck.FullBandit()], ids=repr)
@pytest.mark.parametrize("through_a_copy", [False, True])
@pytest.mark.parametrize("first_sweep", [0, 5, 9])
def test_the_click_rate_stays_true(feedback, through_a_copy, first_sweep, in_file):
    with in_file.create(shop(feedback), max_open=25) as study, study.local_copy(every=None) as worker:
        for minute in range(10):
            if through_a_copy:
                worker.tell([worker.ask() for _ in range(20)][7], [1])
                worker.sync()
            else:
                study.tell(study.ask_many(20)[7], [1])
            if minute >= first_sweep:
                study.expire(older_than=timedelta(minutes=10), value=0)
        assert len(study.pending()) <= 25
        study.expire(older_than=timedelta(0), value=0)
        assert len(study.observations()) == 200
        assert study.estimate().mean[0] == pytest.approx(0.05)
        study.check()


@pytest.mark.parametrize("feedback", [ck.Cascade(), ck.SemiBandit()], ids=repr)
def test_a_click_on_a_visit_that_was_pushed_out_still_counts(feedback, place):
    with place.create(shop(feedback), max_open=2) as study, study.local_copy(every=None) as worker:
        for visit in "abcd":
            worker.ask(key=visit)
        worker.sync()
        worker.tell("a", clicked=[0])
        worker.sync()
        study.expire(older_than=timedelta(0), value=0)
        assert study.history()["values"].tolist() == [[1], [0], [0], [0]]


def test_a_value_that_the_range_refuses_does_not_stop_asking(in_file):
    with in_file.create(shop(ck.SemiBandit()), max_open=1) as study:
        study.expire(older_than=timedelta(days=1), value=7)
        study.ask(), study.ask()
        assert (study.record(1).status, study.record(1).values) == ("expired", None)
        assert study.expire([1], value=0) == [1]


@pytest.mark.parametrize("through_a_copy", [False, True])
def test_a_study_that_knows_what_silence_means_needs_no_job(through_a_copy, place, monkeypatch):
    clock = [time.time()]
    monkeypatch.setattr(time, "time", lambda: clock[0])
    with place.create(shop(ck.SemiBandit())) as study:
        study.expire_after(timedelta(seconds=90), value=0)
    with place.open() as study, study.local_copy(every=None) as worker:
        player = worker if through_a_copy else study
        for minute in range(6):
            clock[0] += 60
            for visit in range(10):
                player.ask(key=f"{minute} {visit}")
            if minute == 2:
                study.migrate(ck.Slate(1, 1), half_life=1e12)
            worker.sync()
        assert [each.id for each in study.pending()] == list(range(41, 61))
        for late in ("0 3", "3 0"):
            player.tell(late, clicked=[0])
        worker.sync()
        assert study.estimate().mean[0] == pytest.approx(2 / 40)
        study.expire_after(None)
        clock[0] += 600
        study.ask()
        assert len(study.pending()) == 21


@pytest.mark.parametrize(("wait", "value"), [(60, 0), (timedelta(-1), 0), (timedelta(1), 7), (timedelta(1), "0")])
def test_a_rule_for_silence_that_cannot_be_kept_is_refused(wait, value, in_file):
    with in_file.create(shop(ck.SemiBandit())) as study, pytest.raises(ck.InputError):
        study.expire_after(wait, value=value)


def test_a_key_stands_for_its_decision(place):
    with place.create(shop(ck.SemiBandit())) as study:
        for key in ("a", "b", date(2027, 3, 1), "1"):
            study.ask(key=key)
        study.ask_many(2, key="batch")
        assert study.tell("1", [1])
        assert study.tell_many({"b": [0.5], date(2027, 3, 1): [0], "1": [1]}) == [2, 3]
        assert (study.expire("a"), study.record("1").decision.id) == ([1], 4)
        for key, fault in (("c", "No decision has the key"), ("batch", "whole batch")):
            with pytest.raises(ck.FeedbackError, match=fault):
                study.tell(key, [1])


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.Cascade()], ids=repr)
def test_late_clicks_and_silence_cross_migrations_without_a_replay_and_count_once(seed, feedback, in_file, monkeypatch):
    def assert_averages():
        seen = study.observations()
        averages = seen.groupby(seen["probe"].str[0])["value"].mean().reindex(list(study.oracle.labels))
        np.testing.assert_allclose(study.estimate().mean, averages, atol=1e-9)

    rng, unclicked = np.random.default_rng(seed), []
    oracle = ck.make_oracle(ck.Slate(list("abcde"), 2), feedback=feedback, outcomes=ck.Rewards())
    with in_file.create(ck.Thompson(oracle, seed=0)) as study, study.local_copy(every=None, seed=0) as worker:
        with monkeypatch.context() as patch:
            patch.setattr(Timeline, "_replay", None)
            for day in range(7):
                unclicked += [(key := f"{day} {visit}", worker.ask(key=key).items) for visit in range(8)]
                worker.sync()
                study.migrate(ck.Slate(rng.permutation(list("abcde"))[: rng.integers(3, 6)].tolist(), 2))
                for turn in range(6):
                    key, items = unclicked.pop(rng.integers(len(unclicked)))
                    worker.tell(key, clicked=[items[rng.integers(2)]])
                    worker.sync()
                    if turn == 2:
                        study.expire(older_than=timedelta(0), value=0)
                assert_averages()
        assert all(study.record(key).values == [0, 0] for key, _ in unclicked)
        assert (study.history()["status"] == "told").sum() == 42
        study.tell(1, [0, 1], replace=True)
        assert_averages()
        study.migrate(oracle)
        assert_averages()
        study.check()


def test_a_late_click_with_features_and_contexts_takes_no_replay_and_no_fit(in_file, monkeypatch):
    oracle = ck.make_oracle(ck.Slate(20, 2), outcomes=ck.Rewards())
    with in_file.create(ck.Thompson(oracle, features=np.random.default_rng(0).random((20, 3)), seed=0)) as study:
        study.expire_after(timedelta(0), value=0)
        batch = study.ask_many(60, contexts=[{"region": "ab"[each % 2]} for each in range(60)])
        before = study.predict(batch[0].items[:1]).mean
        with monkeypatch.context() as patch:
            patch.setattr(Timeline, "_replay", None)
            patch.setattr("cpmkit.beliefs.belief.fit", None)
            assert study.tell(batch[0], clicked=batch[0].items[:1])
        assert study.predict(batch[0].items[:1]).mean > before


def test_no_visitor_of_a_copy_waits_for_a_fit(in_file, monkeypatch):
    oracle = ck.make_oracle(ck.Slate(20, 2), outcomes=ck.Rewards())
    with in_file.create(ck.Thompson(oracle, seed=0)) as study, study.local_copy(every=1000) as worker:
        for region in "abc":
            with monkeypatch.context() as patch:
                patch.setattr("cpmkit.beliefs.belief.fit", None)
                for _ in range(50):
                    decision = worker.ask(context={"region": region})
                    worker.tell(decision, clicked=[each for each in decision.items if each < 5])
            worker.sync()
        assert max(study.recommend()) < 5
