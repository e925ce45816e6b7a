"""Real processes that are killed, that race, and that run out of room."""

import multiprocessing
import os
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from study_cases import LEARNERS, answer, play

import cpmkit as ck
from cpmkit.saving.packing import pack

pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs fork, SIGKILL and file size limits"),
    pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning"),
]


@pytest.fixture
def path(tmp_path):
    # Playing first loads the kernels, which the forked children then share.
    play(LEARNERS["Thompson"](), 2)
    ck.Study.create(tmp_path / "study", LEARNERS["Thompson"]()).close()
    return tmp_path / "study"


def launch(job, *arguments):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=job, args=(sender.send, *arguments), daemon=True)
    process.start()
    sender.close()
    return process, receiver


def drain(process, receiver):
    messages = []
    with receiver:
        try:
            while receiver.poll(120):
                messages.append(receiver.recv())
        except EOFError:
            process.join()
    return messages


def assert_whole(path):
    """The file is sound, and the learner knows exactly what the history holds."""
    with ck.Study.open(path) as study, closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        study.check()
        history, seen = study.history(), study.observations()
        assert history["id"].tolist() == list(range(1, study.rounds + 1))
        fresh = LEARNERS["Thompson"]()
        fresh.observe(seen["probe"], seen["value"].tolist())
        np.testing.assert_allclose(study.estimate().mean, fresh.estimate().mean)
        np.testing.assert_allclose(study.estimate().sd, fresh.estimate().sd)
    return set(history["id"][history["status"] == "told"])


def tell_forever(send, path):
    study = ck.Study.open(path)
    while True:
        decision = study.ask()
        study.tell(decision, answer(decision))
        send(decision.id)


def test_every_acknowledged_tell_survives_kill_9(path):
    acknowledged = set()
    for delay in np.random.default_rng(0).uniform(0, 0.03, 12):
        process, receiver = launch(tell_forever, path)
        acknowledged.add(receiver.recv())
        time.sleep(delay)
        process.kill()
        acknowledged.update(drain(process, receiver))
        assert process.exitcode == -signal.SIGKILL
        assert acknowledged <= assert_whole(path)


def die_in_a_transaction(send, path):
    study = ck.Study.open(path)
    # A tiny cache spills the unfinished transaction into the file itself.
    study._storage.file.run("PRAGMA cache_size = 1")
    with study.transaction():
        play(study, 100)
        os.kill(os.getpid(), signal.SIGKILL)


def test_a_half_written_transaction_is_undone(path):
    with ck.Study.open(path) as study:
        play(study, 3)
    before = path.read_bytes()
    drain(*launch(die_in_a_transaction, path))
    assert path.read_bytes() != before
    assert assert_whole(path) == {1, 2, 3}
    assert list(path.parent.iterdir()) == [path]


def race(send, path):
    with ck.Study.open(path) as study:
        for day in range(15):
            own, shared = study.ask(), study.ask(key=day)
            study.tell(own, answer(own))
            send((own.id, day, shared.id, study.tell(shared, answer(shared))))


def test_concurrent_processes_never_share_an_id_and_agree_on_keys(path):
    running = [launch(race, path) for _ in range(4)]
    messages = [message for each in running for message in drain(*each)]
    assert [process.exitcode for process, _ in running] == [0] * 4
    own, shared = [each[0] for each in messages], {each[1:3] for each in messages}
    assert sorted(own + [number for _, number in shared]) == list(range(1, 76))
    assert sum(each[3] for each in messages) == 15
    assert assert_whole(path) == set(range(1, 76))


def test_threads_may_share_one_study(path):
    with ck.Study.open(path) as study, ThreadPoolExecutor(4) as pool:
        played = list(pool.map(lambda _: play(study, 1)[0][0], range(30)))
    assert sorted(played) == sorted(assert_whole(path)) == list(range(1, 31))


def limit_files(size):
    import resource

    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))


def fill_the_disk(send, path):
    study, room = ck.Study.open(path), path.stat().st_size
    limit_files(room + 8192)
    told = []
    try:
        while True:
            told.append(play(study, 1)[0][0])
    except ck.CpmkitError as error:
        send((told, str(error), pack(study.to_learner().to_state()), pack(ck.Study.open(path).to_learner().to_state())))
    limit_files(100 * room)
    send(play(study, 1)[0][0])


def test_a_failed_write_raises_and_the_study_stays_whole_and_goes_on(path):
    (told, message, in_memory, on_disk), next_told = drain(*launch(fill_the_disk, path))
    assert "Nothing was recorded" in message
    assert in_memory == on_disk
    assert assert_whole(path) == {*told, next_told}


def test_a_full_database_spoils_the_whole_transaction_even_if_the_error_is_caught(path):
    study = ck.Study.open(path)
    study._storage.file.run("PRAGMA max_page_count = 1")

    def ignore_the_error():
        with study.transaction():
            with pytest.raises(ck.CpmkitError, match="full"):
                play(study, 500)
            study.ask()

    with pytest.raises(ck.CpmkitError, match=r"[Nn]othing .* recorded"):
        ignore_the_error()
    assert assert_whole(path) == set()


def save_without_room(send, path):
    learner = ck.load(path)
    play(learner, 5)
    limit_files(200)
    for write in (lambda: ck.save(learner, path), lambda: ck.Study.create(path.with_name("new"), learner)):
        try:
            write()
        except ck.CpmkitError as error:
            send(str(error))


def test_a_save_or_a_creation_without_room_leaves_nothing_in_the_way(tmp_path):
    ck.save(LEARNERS["Thompson"](), path := tmp_path / "learner")
    before = path.read_bytes()
    saving, creating = drain(*launch(save_without_room, path))
    assert "unchanged" in saving
    assert "Nothing was recorded" in creating
    assert path.read_bytes() == before
    assert not list(tmp_path.glob(".*"))
    assert ck.Study.create(tmp_path / "new", ck.load(path)).ask().id == 1
