"""What a study promises, in a file and on a server alike."""

import os
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import numpy as np
import pytest
from study_cases import LEARNERS, answer, assert_knows_its_history, assert_same_state, crew, drain, launch, play

import cpmkit as ck
from cpmkit.saving.packing import pack

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
forks = pytest.mark.skipif(os.name != "posix", reason="needs fork and SIGKILL")


@pytest.fixture
def study(place):
    # Playing first loads the kernels, which forked children then share.
    play(LEARNERS["Thompson"](), 2)
    with place.create(LEARNERS["Thompson"]()) as made:
        yield made


def state(player):
    return (player.to_learner() if isinstance(player, ck.Study) else player).to_state()


def eventful(study):
    """Leave rows in every table."""
    play(study, 20, lag=2)
    study.observe([[("audio", "ana")]], [0.5], key="it's a log; --")
    batch = study.ask_many(40, key="%s?", exclude=[("text", "bo")])
    study.tell_many({each: answer(each) for each in batch[::2]})
    study.migrate(crew(["ana", "bo", "star"]))
    study.tell(3, [0.25, None], replace=True)
    study.tell(batch[1], answer(batch[1]))
    study.expire([batch[3]])
    study.migrate(crew())
    study.expire([batch[5]], value=0)
    study.notes, study.max_open = {"by": "Zoë"}, 77
    play(study, 3)


def test_connections_that_take_turns_play_as_one_learner(place, study):
    twin = LEARNERS["Thompson"]()
    with place.open() as other:
        for turn in range(50):
            assert play(other if turn % 3 else study, 1, lag=2) == play(twin, 1, lag=2)
        assert pack(state(study)) == pack(state(other)) == pack(state(twin))


def test_an_eventful_past_ends_as_it_does_in_a_file(study, place, tmp_path):
    with ck.Study.create(tmp_path / "reference", LEARNERS["Thompson"]()) as reference:
        eventful(reference)
        eventful(study)
        with place.open() as again:
            assert pack(state(again)) == pack(state(reference))
            assert (
                again.history()
                .drop(columns=["asked_at", "told_at"])
                .equals(reference.history().drop(columns=["asked_at", "told_at"]))
            )
            assert (again.notes, again.max_open, again.pending()) == ({"by": "Zoë"}, 77, reference.pending())
            assert_knows_its_history(again)
            assert again.expire(older_than=timedelta(0)) == [each.id for each in reference.pending()]


def test_a_correction_by_one_connection_reaches_another(place, study):
    play(study, 5)
    with place.open() as other:
        study.tell(2, [1, 1], replace=True)
        assert_same_state(state(other), state(study))
        assert_knows_its_history(other)


def test_a_transaction_counts_wholly_or_not_at_all(study):
    with study.transaction():
        first = study.ask()
        with suppress(ck.FeedbackError):
            study.tell_many({first: [0.9, 0.9], 7: []})
        study.tell(first, [0.25, 0.25])
    with suppress(KeyError), study.transaction():
        play(study, 20)
        study.tell(first, [1, 1], replace=True)
        study.migrate(crew(["ana", "bo"]))
        raise KeyError
    assert (study.rounds, study.oracle.dim, np.nanmax(study.estimate().mean)) == (1, 8, 0.25)
    with pytest.raises(ck.InputError, match="only reads"), study.snapshot():
        study.ask()
    with pytest.raises(ck.InputError, match="inside its own transaction"), study.transaction():
        study.close()


def test_a_place_that_is_taken_or_empty_is_named(place):
    with pytest.raises(ck.StorageError, match="no study"):
        place.open()
    with place.create(LEARNERS["Thompson"]()) as study:
        study.ask()
        with pytest.raises(ck.InputError, match="exists already"):
            place.create(LEARNERS["FPL"]())
        assert study.rounds == 1


def test_a_writer_waits_only_so_long_and_a_reader_not_at_all(place, study):
    with place.open(timeout=0.05) as impatient:
        with study.transaction():
            study.ask()
            assert impatient.rounds == 0
            with pytest.raises(ck.StorageError, match="Another process has held"):
                impatient.ask()
        assert impatient.ask().id == 2


def test_a_pickled_study_is_the_same_study(study):
    with pickle.loads(pickle.dumps(study)) as copy:
        decision = copy.ask()
    assert study.pending() == [decision]
    with pytest.raises(ck.InputError, match="closed"):
        copy.ask()


def test_a_copy_goes_from_either_place_to_either(study, on_server, tmp_path):
    eventful(study)
    for path, name in [(tmp_path / "copy", None), (on_server.path, on_server.name + "2")]:
        study.backup(path, name=name)
        with pytest.raises(ck.InputError, match="exists already"):
            study.backup(path, name=name)
        with ck.Study.open(path, name=name) as copy:
            assert copy.history().equals(study.history())
            assert (pack(state(copy)), copy.notes, copy.max_open) == (pack(state(study)), study.notes, 77)
            copy.tell(1, [0, 0], replace=True)
            assert_knows_its_history(copy)


def tell_forever(send, place):
    study = place.open()
    while True:
        batch = [study.ask(), *study.ask_many(3)]
        study.tell_many({each: answer(each) for each in batch})
        send([each.id for each in batch])


@forks
def test_every_acknowledged_tell_survives_kill_9(place, study):
    acknowledged = set()
    for delay in np.random.default_rng(0).uniform(0, 0.03, 10):
        process, receiver = launch(tell_forever, place)
        acknowledged.update(receiver.recv())
        time.sleep(delay)
        process.kill()
        acknowledged.update(*drain(process, receiver))
        assert process.exitcode == -signal.SIGKILL
        with place.open() as again:
            assert acknowledged <= assert_knows_its_history(again)


def race(send, place):
    with place.open() as study:
        for day in range(15):
            own, shared = study.ask(), study.ask_many(2, key=day)
            study.tell(own, answer(own))
            send((own.id, tuple(each.id for each in shared), study.tell_many({each: answer(each) for each in shared})))


@forks
def test_concurrent_processes_never_share_an_id_and_agree_on_keys(place, study):
    running = [launch(race, place) for _ in range(4)]
    messages = [message for each in running for message in drain(*each)]
    assert [process.exitcode for process, _ in running] == [0] * 4
    own, shared, news = zip(*messages, strict=True)
    assert sorted([*own, *(number for batch in set(shared) for number in batch)]) == list(range(1, 91))
    assert sum(map(len, news)) == 30
    assert assert_knows_its_history(study) == set(range(1, 91))


def test_threads_may_share_one_study(study):
    with ThreadPoolExecutor(4) as pool:
        played = list(pool.map(lambda _: play(study, 1)[0][0], range(30)))
    assert sorted(played) == sorted(assert_knows_its_history(study)) == list(range(1, 31))
