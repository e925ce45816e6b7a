"""Where only clicks are reported, the decisions that `max_open` pushes out are the visits without one."""

from datetime import timedelta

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
