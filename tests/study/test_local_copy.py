"""Web workers: each decides from a copy of its own, and the study gets all of it once."""

import os
import signal
import time
from datetime import timedelta

import numpy as np
import pytest
from study_cases import LEARNERS, WORKERS, answer, assert_knows_its_history, crew, drain, launch, on_crew

import cpmkit as ck
from cpmkit.study.serving import local

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
forks = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")


@pytest.fixture
def study(in_file):
    with in_file.create(LEARNERS["Thompson"](), timeout=0.05) as made:
        yield made


def serve(worker, visits):
    decisions = [worker.ask() for _ in range(visits)]
    for decision in decisions:
        worker.tell(decision, answer(decision))
    return [tuple(each.items) for each in decisions]


def test_copies_draw_apart_and_learn_from_each_other(place):
    with place.create(ck.Thompson(on_crew(workers=[*"abcdefg", "star"]), seed=0)) as study:
        with study.local_copy(every=None, seed=1) as busy, study.local_copy(every=None, seed=2) as idle:
            first = [[worker.ask().items for _ in range(12)] for worker in (busy, idle)]
            assert first[0] != first[1]
            for _ in range(10):
                serve(busy, 20)
            assert study.rounds == 0
            busy.sync()
            idle.sync()
            assert sum("star" in repr(idle.ask().items) for _ in range(20)) > 15
        assert study.history()["status"].value_counts().to_dict() == {"told": 200, "pending": 44}
        study.check()


def test_a_click_may_reach_another_worker_even_before_its_decision_is_sent(study):
    with study.local_copy(every=None) as asker, study.local_copy(every=None) as other:
        decision = asker.ask(key="visit", exclude=[("audio", "bo")])
        assert asker.ask(key="visit") is decision
        other.tell("visit", said := {decision.items[0]: 1})
        said.clear()
        other.sync()
        asker.sync()
        study.expire(older_than=timedelta(0), value=0)
    stored = study.record(study.find("visit"))
    assert (stored.values, stored.decision.items, stored.decision.situation) == (
        [1, 0],
        decision.items,
        decision.situation,
    )
    assert_knows_its_history(study)


def test_a_bad_report_is_refused_at_once_or_logged_and_holds_nothing_up(study, caplog, monkeypatch):
    monkeypatch.setattr(local, "_PATIENT_SECONDS", -1)
    study.ask(key="theirs")
    with study.local_copy(every=None) as worker:
        decision = worker.ask()
        for call, fault in [
            (lambda: worker.tell(decision, [7, 0]), "outside"),
            (lambda: worker.tell(decision.id, [1, 0]), "key as text"),
            (lambda: study.tell(decision, [1, 0]), "local copy"),
        ]:
            with pytest.raises(ck.FeedbackError, match=fault):
                call()
        worker.tell("theirs", [7, 0])
        worker.tell("nobody's", [1, 0])
        for values in ([1, 0], [1, 0], [0, 0]):
            worker.tell(decision, values)
        worker.ask(key="theirs")
    assert "refused 4 item(s)" in caplog.text
    assert study.history()["values"].tolist() == [None, [1, 0]]


def test_contexts_reach_the_study_and_one_that_it_cannot_take_holds_nothing_up(study, caplog):
    with study.local_copy(every=None) as one, study.local_copy(every=None) as other:
        one.tell(one.ask(context={"hour": 9}), [1, 0])
        other.tell(other.ask(context={"hour": "noon"}), [1, 1])
        other.tell(other.ask(context={"day": "monday"}), [0, 1])
        one.sync()
    assert "was a number before" in caplog.text
    assert study.history()["situation"].tolist() == [{"context": {"hour": 9}}, {"context": {"day": "monday"}}]


def test_a_worker_serves_on_while_the_study_is_out_of_reach_up_to_a_limit(study, monkeypatch):
    monkeypatch.setattr(local, "_MOST_UNSENT", 20)
    with study.local_copy(every=None) as worker, study.transaction():
        serve(worker, 5)
        with pytest.raises(ck.StorageError, match="has held"):
            worker.sync()
        serve(worker, 5)
        with pytest.raises(ck.StorageError, match="waiting to be sent"):
            worker.ask()
    assert assert_knows_its_history(study) == set(range(1, 11))


def test_decisions_made_during_a_migration_count_for_the_problem_they_were_made_for(study):
    with study.local_copy(every=None, seed=0) as worker:
        played, late = serve(worker, 10), worker.ask()
        study.migrate(crew(["bo", "star", "ana"]))
        study.tell(study.ask(), [0.5, 0.5])
        worker.sync()
        worker.tell(late, answer(late))
        assert "star" in repr(serve(worker, 10))
    assert list(map(tuple, study.history()["items"][1:11])) == played
    study.migrate(crew(["ana", "Zoë", "007", "bo", "star"]))
    seen = study.observations()
    averages = seen.groupby(seen["probe"].str[0])["value"].mean()
    assert len(seen) == 44
    np.testing.assert_allclose(study.estimate().mean[study.oracle.index(averages.index)], averages)
    study.check()


@pytest.mark.parametrize("name", ["FPL", "GCB"])
def test_a_learner_that_needs_one_sequence_is_refused(name, in_file):
    with in_file.create(LEARNERS[name]()) as study, pytest.raises(ck.IncompatibleError, match=r"Study\.ask_many"):
        study.local_copy()


def serve_and_die(send, worker, study):
    send(serve(worker, 12))
    with study.open() as watcher:
        while watcher.rounds < 24:
            time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)


@forks
def test_forked_workers_get_streams_of_their_own_and_sync_by_themselves(place):
    place.create(LEARNERS["Thompson"]()).close()
    with place.open() as study:
        worker = study.local_copy(every=0.05, seed=0)
    with worker:
        running = [launch(serve_and_die, worker, place) for _ in range(2)]
        one, other = (drain(*each) for each in running)
    assert one != other
    with place.open() as study:
        assert_knows_its_history(study)
        assert study.rounds == 24


def test_an_ask_that_could_not_be_stored_is_refused_and_holds_nothing_up(study):
    class Other(ck.Matching):
        pass

    with study.local_copy(every=None) as worker:
        serve(worker, 3)
        for fault, message in (
            ({"problem": Other(["audio", "text"], WORKERS)}, "another class"),
            ({"key": "k" * 3000}, "shorter"),
        ):
            with pytest.raises(ck.InputError, match=message):
                worker.ask(**fault)
    assert study.rounds == 3
