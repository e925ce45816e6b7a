"""Real processes that are killed, that race, and that run out of room."""

import os
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from study_cases import LEARNERS, assert_knows_its_history, drain, launch, play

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


def assert_whole(path):
    """The file is sound, and the learner knows exactly what the history holds."""
    with ck.Study.open(path) as study, closing(sqlite3.connect(path)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        return assert_knows_its_history(study)


def die_in_a_transaction(send, path):
    study = ck.Study.open(path)
    # A tiny cache spills the unfinished transaction into the file itself.
    study._storage.connection.run("PRAGMA cache_size = 1")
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


def die_in_an_upgrade(send, path):
    study = ck.Study.open(path)
    study._storage.connection.run("PRAGMA cache_size = 1")
    # The commit is the first statement after the new version is written.
    study._storage.connection._driver.set_trace_callback(
        lambda sql: sql == "COMMIT" and os.kill(os.getpid(), signal.SIGKILL)
    )
    study.ask_many(300)


def test_a_study_of_format_1_survives_a_kill_in_its_upgrade(path):
    released = (Path(__file__).parents[1] / "saving/formats/version-1/crew.study").read_bytes()
    path.write_bytes(released)
    process, receiver = launch(die_in_an_upgrade, path)
    drain(process, receiver)
    assert (process.exitcode, path.read_bytes() == released) == (-signal.SIGKILL, False)
    with ck.Study.open(path) as study:
        assert path.read_bytes() == released
        study.ask_many(300)
        study.check()
    assert int.from_bytes(path.read_bytes()[60:64]) == 3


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
    study._storage.connection.run("PRAGMA max_page_count = 1")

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
