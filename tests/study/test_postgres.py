"""What can go wrong only with a server: it stops, the connection drops, and its URL holds a password."""

import gc
import os
import pickle
import random
import socket
import subprocess
import sys
import threading
import traceback
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
from study_cases import LEARNERS, answer, assert_knows_its_history, drain, launch, play
from study_server import PASSWORD

import cpmkit as ck

DUMP = Path(__file__).parents[1] / "saving/formats/version-2/server.sql"
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def study(on_server):
    with on_server.create(LEARNERS["Thompson"]()) as made:
        play(made, 1)
        yield made


def tell_until_it_fails(send, place):
    with place.open() as study:
        try:
            while True:
                send(play(study, 1)[0][0])
        except ck.StorageError:
            send("refused")


def test_a_server_that_crashes_among_writers_loses_no_acknowledged_call(server, on_server, study):
    running = [launch(tell_until_it_fails, on_server) for _ in range(2)]
    acknowledged = [receiver.recv() for _, receiver in running for _ in range(10)]
    server.stop()
    try:
        ends = [drain(*each) for each in running]
        with pytest.raises(ck.StorageError, match="could not be reached"):
            study.ask()
    finally:
        server.start()
    assert [each.pop() for each in ends] == ["refused"] * 2
    acknowledged += ends[0] + ends[1]
    assert len(set(acknowledged)) == len(acknowledged)
    assert set(acknowledged) <= assert_knows_its_history(study)


def hang_up(server):
    others = "pid <> pg_backend_pid() AND backend_type = 'client backend'"
    server.execute(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")


def test_a_connection_lost_while_idle_is_made_again_unnoticed(server, study):
    hang_up(server)
    assert study.ask().id == 2


def test_a_connection_lost_in_a_transaction_spoils_all_of_it_even_if_the_error_is_caught(server, study):
    def ignore_the_error():
        with study.transaction():
            study.ask()
            hang_up(server)
            for _ in range(2):
                with pytest.raises(ck.StorageError, match=r"was lost.*Nothing was recorded"):
                    study.ask()

    with pytest.raises(ck.StorageError, match="nothing of this transaction was recorded"):
        ignore_the_error()
    assert (study.rounds, study.ask().id) == (1, 2)


@contextmanager
def flaky_link(server, delivered):
    """Yield a URL that leads to the server, and an event that makes the link break at the next write's commit."""
    armed, answered, sockets = threading.Event(), threading.Event(), []

    def carry(source, target, broken):
        wrote = False
        with suppress(OSError):
            while data := source.recv(65536):
                if broken.is_set():
                    answered.set()
                    break
                wrote = (wrote and b"BEGIN" not in data) or b"INSERT" in data or b"COPY" in data
                if armed.is_set() and wrote and b"COMMIT\0" in data:
                    armed.clear()
                    broken.set()
                    if delivered:
                        target.sendall(data)
                        answered.wait(30)
                    break
                target.sendall(data)
        for each in (source, target):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def accept(listener):
        with suppress(OSError):
            while True:
                ends, broken = (
                    (listener.accept()[0], socket.create_connection(("127.0.0.1", server.port))),
                    threading.Event(),
                )
                sockets.extend(ends)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=carry, args=(*pair, broken), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, args=(listener,), daemon=True).start()
        try:
            yield server.url_at(listener.getsockname()[1]), armed, answered
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)
            for each in sockets:
                each.close()


@pytest.mark.parametrize("delivered", [True, False])
def test_a_connection_lost_in_a_commit_is_of_unknown_outcome_and_repeating_is_safe(delivered, server, on_server, study):
    with flaky_link(server, delivered) as (url, armed, answered), ck.Study.open(url, name=on_server.name) as remote:

        def twice(call):
            answered.clear()
            armed.set()
            with pytest.raises(ck.StorageError, match="outcome is unknown"):
                call()
            return study.rounds, call()

        rounds, batch = twice(lambda: remote.ask_many(3, key="noon"))
        assert (rounds, [each.id for each in batch]) == (4 if delivered else 1, [2, 3, 4])
        assert twice(lambda: remote.tell(2, answer(batch[0])))[1] is not delivered
        with remote.local_copy(every=None) as worker:
            worker.tell(worker.ask(), [0.5, 0.5])
            twice(worker.sync)
    assert (assert_knows_its_history(study), study.rounds) == ({1, 2, 5}, 5)


def test_a_forked_process_leaves_its_parents_connection_alone(study):
    def child(send):
        send(play(study, 5)[-1][0])
        study.close()

    assert drain(*launch(child)) == [6]
    assert (study.ask().id, study._storage.connection.generation) == (7, 1)


def test_a_dropped_newer_or_damaged_study_is_named(server):
    with ck.Study.create(server.url, LEARNERS["Thompson"](), name="spoilt") as study:
        play(study, 3)
        for statement, fault in [
            (
                "UPDATE cpmkit_spoilt.events SET payload = payload || 'x'::bytea, kind = 'tall' WHERE step = 2",
                "damaged",
            ),
            ("UPDATE cpmkit_spoilt.format SET version = 4", "version 4, newer"),
            ("DROP SCHEMA cpmkit_spoilt CASCADE", "no study"),
        ]:
            server.execute(statement)
            with pytest.raises(ck.CpmkitError, match=fault):
                study.check()
        with ck.Study.create(server.url, LEARNERS["FPL"](), name="spoilt") as successor:
            play(successor, 3)
        assert study.learner_name == "FPL"


def test_no_message_shows_a_password(server, on_server, study):
    host = f"127.0.0.1:{server.port}"
    urls = [
        server.url,
        f"postgres://shop@{host}/postgres?password={PASSWORD}",
        f"postgresql://shop:wrong-{PASSWORD}@{host}/postgres",
        f"postgresql://shop:{PASSWORD}@{host}/absent",
        f"postgresql://shop:{PASSWORD}%zz@{host}/postgres",
        f"postgresql://shop:x@{PASSWORD}@{host}/postgres",
        f"postgresql://shop:{PASSWORD}/x@{host}/postgres",
        f"postgresql://shop:x/?{PASSWORD}@{host}/postgres",
        f"postgresql://shop:{PASSWORD}@[{host}/postgres",
        f"postgresql+psycopg://shop:{PASSWORD}@{host}/postgres",
        f"host=127.0.0.1 port={server.port} password={PASSWORD}",
        Path(server.url),
        f'"{server.url}"',
        f"DATABASE_URL={server.url}",
        server.url.replace("://", "//"),
        server.url.replace("://", ":"),
        server.url.upper().replace(PASSWORD.upper(), PASSWORD),
        server.url.removeprefix("postgresql://"),
        f"jdbc:postgresql://{host}/postgres?user=shop&password={PASSWORD}",
        f"Host=127.0.0.1;Username=shop;Password={PASSWORD}",
        f"postgresql://shop@{host}/postgres&password={PASSWORD}",
        f"postgresql://shop%3A{PASSWORD}@{host}/postgres",
        f"postgresql://shop;{PASSWORD}@{host}/postgres",
        f"postgresql://{PASSWORD}:shop@{host}/postgres",
        f"postgresql://shop@{host}/postgres?sslmode=disable%26password%3D{PASSWORD}",
        f"postgresql://shop@{host}/postgres?connect_timeout='{PASSWORD}",
    ]
    for url in urls:
        for call in (ck.load, partial(ck.save, LEARNERS["FPL"]()), study.backup):
            with pytest.raises(ck.CpmkitError) as raised:
                call(url)
            assert PASSWORD not in str(raised.value)
        for name in ("absent", None, "x" * 57):
            with pytest.raises(ck.CpmkitError) as raised:
                ck.Study.open(url, name=name)
            assert PASSWORD not in "".join(traceback.format_exception(raised.value))
    with study.local_copy() as worker:
        assert str(study.path) == f"{on_server.name} at postgresql://shop@{host}/postgres"
        assert PASSWORD not in repr(study) + repr(worker)


def test_a_name_goes_with_a_url_and_only_with_one(server, tmp_path):
    with pytest.raises(ck.InputError, match="name yours"):
        ck.Study.create(server.url, LEARNERS["FPL"]())
    with pytest.raises(ck.InputError, match="holds only one"):
        ck.Study.create(tmp_path / "s", LEARNERS["FPL"](), name="shop")


@pytest.fixture
def database(server, request):
    """The URL of a new database, with the options that the test is parametrised by."""
    server.execute(f"CREATE DATABASE other {getattr(request, 'param', '')}")
    yield server.url.replace("/postgres?", "/other?")
    server.execute("DROP DATABASE other WITH (FORCE)")


def test_a_study_leaves_nothing_in_a_session_that_a_pooler_would_hand_on(study):
    play(study, 12)
    left = "SELECT name FROM pg_prepared_statements UNION ALL SELECT name FROM pg_settings WHERE source = 'session'"
    assert study._storage.connection.run(left) == []


def test_new_and_stored_studies_work_in_a_database_that_publishes_all_tables(server, database):
    server.execute(DUMP.read_text(encoding="utf-8") + "CREATE PUBLICATION everything FOR ALL TABLES", database)
    with (
        ck.Study.create(database, LEARNERS["Thompson"](), name="new") as new,
        ck.Study.open(database, name="shop") as old,
    ):
        assert server.execute("SELECT version FROM cpmkit_shop.format", database) == [(2,)]
        for study in (new, old):
            study.notes = {"changed": True}
            play(study, 20)
            study.tell(1, [0, 0], replace=True)
            study.check()
    assert server.execute("SELECT version FROM cpmkit_shop.format", database) == [(3,)]


@pytest.mark.parametrize("database", ["ENCODING 'LATIN1' TEMPLATE template0"], indirect=True)
def test_a_database_that_lacks_characters_takes_no_new_study_and_keeps_an_old_one_going(server, database):
    with pytest.raises(ck.InputError, match="UTF8"):
        ck.Study.create(database, LEARNERS["Thompson"](), name="new")
    server.execute(DUMP.read_text(encoding="utf-8"), database)
    with ck.Study.open(database, name="shop") as study:
        assert study.ask(key="é") == study.find("é")
        with pytest.raises(ck.InputError, match="lacks a character"):
            study.ask(key="€")


def test_a_key_that_is_too_long_is_named_as_the_cause(study):
    key = random.Random(0).randbytes(3000).hex()
    for call in (study.ask, partial(study.ask_many, 3), partial(study.observe, [[("text", "bo")]], [1])):
        with pytest.raises(ck.InputError, match="key is too long"):
            call(key=key)
    assert study.rounds == 1


def test_a_study_or_copy_that_is_dropped_unclosed_lets_go_of_its_connection(on_server, study):
    gc.disable()
    try:
        play(other := on_server.open(), 2)
        (worker := other.local_copy(every=1000)).ask()
        worker.sync()
        drivers = [each._session.connection._driver for each in (other, worker)]
        del other, worker
        assert all(each.closed for each in drivers)
    finally:
        gc.enable()


def test_a_pickle_has_no_password_and_finds_one_as_any_client_does(study):
    stored = pickle.dumps(study)
    assert PASSWORD.encode() not in stored
    assert pickle.loads(stored).rounds == 1
    script = [sys.executable, "-c", "import pickle, sys; print(pickle.load(sys.stdin.buffer).rounds)"]
    for pickled, extra in ((stored, {"PGPASSWORD": PASSWORD}), (ForkingPickler.dumps(study), {})):
        assert subprocess.check_output(script, input=pickled, env=os.environ | extra).strip() == b"1"
