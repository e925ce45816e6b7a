"""Web workers: each decides from a copy of its own, and the study gets all of it once."""

import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from study_cases import LEARNERS, WORKERS, answer, assert_knows_its_history, crew, drain, launch, on_crew

import cpmkit as ck
from cpmkit.study.serving import local, merging
from cpmkit.study.storage.connection import FORMAT_VERSION
from cpmkit.study.storage.sqlite import SqliteFile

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
        [1, None],
        decision.items,
        decision.situation,
    )
    assert_knows_its_history(study)


def test_a_bad_report_is_refused_at_once_or_logged_and_holds_nothing_up(study, caplog):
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
    assert "refused 3 item(s)" in caplog.text
    assert study.history()["values"].tolist() == [None, [1, 0], None]


def test_contexts_reach_the_study_and_one_that_it_cannot_take_holds_nothing_up(study, caplog):
    with study.local_copy(every=None) as one, study.local_copy(every=None) as other:
        one.tell(one.ask(context={"hour": 9}), [1, 0])
        other.tell(other.ask(context={"hour": "noon"}), [1, 1])
        other.tell(other.ask(context={"day": "monday"}), [0, 1])
        one.sync()
    assert "was a number before" in caplog.text
    assert study.history()["situation"].tolist() == [{"context": {"hour": 9}}, None, {"context": {"day": "monday"}}]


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


def test_a_report_waits_in_the_study_for_its_decision_however_long(place, caplog, monkeypatch):
    with place.create(LEARNERS["Thompson"]()) as study, study.local_copy(every=None) as asker:
        shown = [asker.ask(key=key) for key in "abc"]
        with study.local_copy(every=None) as other:
            other.tell("a", pd.Series([0.25, 0.5], index=shown[0].items).iloc[::-1], counts=np.int64(3))
            other.tell("b", clicked=iter(shown[1].items[:1]))
            other.tell("c", total=Decimal("1.5"))
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 10 * 86400)
        with study.local_copy(every=None) as third:
            third.ask()
        assert "3 report(s) still wait" in caplog.text
        asker.sync()
        found = [study.record(study.find(key)) for key in "abc"]
    told = [(each.values, each.counts, each.total) for each in found]
    assert told == [([0.25, 0.5], [3, 3], None), ([1, 0], None, None), ([None, None], None, 1.5)]


def test_a_backup_has_the_reports_that_wait(on_server, in_file):
    with on_server.create(LEARNERS["Thompson"]()) as study, study.local_copy(every=None) as worker:
        worker.tell("visit", [1, 0])
        worker.sync()
        study.backup(in_file.path)
    with in_file.open() as twin:
        with twin.local_copy(every=None) as worker:
            worker.ask(key="visit")
        assert twin.record(1).values == [1, 0]


def test_unknown_keys_take_bounded_room_and_none_of_the_copy_s(study, caplog, monkeypatch):
    monkeypatch.setattr(local, "_MOST_UNSENT", 20)
    monkeypatch.setattr(merging, "_MOST_EARLY", 30)
    with study.local_copy(every=None) as worker:
        for number in range(100):
            worker.tell(str(number), [1, 0])
            if number % 20 == 19:
                worker.sync()
        for key in ("69", "70"):
            worker.ask(key=key)
    assert "were dropped" in caplog.text
    assert study.history()["status"].tolist() == ["pending", "told"]


@pytest.mark.parametrize("key", ["theirs", "early", "k" * 5000])
@pytest.mark.parametrize(
    "said", [{"observation": [1, 1], "counts": 10**400}, {"observation": object()}, {"clicked": [[{}]]}, {"total": "x"}]
)
def test_no_bad_report_costs_another_call(key, said, place):
    with place.create(LEARNERS["Thompson"]()) as study:
        study.ask(key="theirs")
        with study.local_copy(every=None) as worker:
            serve(worker, 2)
            worker.tell(key, **said)
            serve(worker, 2)
            worker.sync()
            worker.ask(key="early")
        assert study.history()["status"].tolist() == ["pending", *["told"] * 4, "pending"]


def test_calls_are_kept_while_the_study_takes_none_at_all(study):
    with study.local_copy(every=None) as worker, closing(sqlite3.connect(study.path)) as raw:
        serve(worker, 3)
        raw.execute("PRAGMA user_version = 99")
        with pytest.raises(ck.InputError, match="newer"):
            worker.sync()
        raw.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    assert assert_knows_its_history(study) == {1, 2, 3}


@forks
@pytest.mark.parametrize("every", [None, 1000])
def test_a_child_of_multiprocessing_sends_the_rest_when_it_ends(every, place):
    def child(send):
        serve(worker, 4)
        serve(study.local_copy(every=every), 2)
        # This thread outlasts the function.
        threading.Timer(0.2, serve, (worker, 1)).start()

    with place.create(LEARNERS["Thompson"]()) as study, study.local_copy(every=every) as worker:
        serve(worker, 1)
        drain(*launch(child))
        assert assert_knows_its_history(study) == set(range(1, 8))


def test_a_program_that_ends_without_close_sends_the_rest(study):
    script = "import sys, cpmkit; cpmkit.Study.open(sys.argv[1]).local_copy(every=None).ask(key='last')"
    subprocess.run([sys.executable, "-W", "error", "-c", script, study.path], check=True)
    assert study.find("last") is not None


@forks
def test_a_fork_during_another_thread_s_write_leaves_the_child_free_to_write(place):
    def write():
        with study.transaction():
            study.ask(key="thread")
            inside.set()
            time.sleep(0.3)

    def child(send):
        study.ask(key="inherited")
        with place.open(timeout=2) as own:
            own.ask(key="opened")
        worker.ask(key="copy")

    with place.create(LEARNERS["Thompson"](), timeout=2) as study, study.local_copy(every=None) as worker:
        inside = threading.Event()
        (thread := threading.Thread(target=write)).start()
        inside.wait()
        drain(*launch(child))
        thread.join()
        assert study.history()["key"].tolist() == ["thread", "inherited", "opened", "copy"]


@forks
def test_a_fork_inside_a_transaction_on_a_file_is_told_so_and_spoils_nothing(study):
    def child(send):
        try:
            study.ask()
        except ck.StorageError as error:
            send(str(error))
        study.close()

    with study.transaction():
        study.ask_many(3)
        assert "forked during a transaction" in drain(*launch(child))[0]
    study.check()
    assert study.rounds == 3


def test_a_sync_takes_no_more_queries_for_more_late_clicks(place, monkeypatch):
    def queries(visits):
        shown = {f"{visits} {each}": one.ask(key=f"{visits} {each}") for each in range(visits)}
        one.sync()
        for key, decision in shown.items():
            for item in decision.items:
                other.tell(key, clicked=[item])
        calls.clear()
        other.sync()
        one.sync()
        return len(calls)

    calls, kind = (
        [],
        SqliteFile if place.name is None else pytest.importorskip("cpmkit.study.storage.postgres").PostgresSchema,
    )
    monkeypatch.setattr(kind, "run", lambda *arguments, run=kind.run: calls.append(1) or run(*arguments))
    with place.create(LEARNERS["Thompson"]()) as study:
        study.expire_after(timedelta(0), value=0)
        with study.local_copy(every=None) as one, study.local_copy(every=None) as other:
            assert queries(60) < queries(6) + 20
        assert study.history()["values"].tolist() == [[1, 1]] * 66
        assert_knows_its_history(study)
