"""Where only clicks are reported, the decisions that `max_open` pushes out are the visits without one."""

import time
from datetime import date, timedelta

import pytest

import cpmkit as ck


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
