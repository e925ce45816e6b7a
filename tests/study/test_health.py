"""Damaged files are called damaged, sound ones never are, and reading a history holds nobody up."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from click.testing import CliRunner
from study_cases import LEARNERS, answer, play

import cpmkit as ck
from cpmkit.cli.main import main
from cpmkit.study.history import frames as _history
from cpmkit.study.storage.sqlite import SqliteFile, as_uri

PAGE = 4096
FORMATS = Path(__file__).parents[1] / "saving" / "formats"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    with ck.Study.create(tmp_path_factory.mktemp("whole") / "s", LEARNERS["CombUCB"]()) as study, study.transaction():
        for day in range(200):
            decision = study.ask(key=day)
            if day % 9:
                study.tell(decision, answer(decision))
        study.tell(195, [0, 0], replace=True)
    return study.path.read_bytes()


@pytest.fixture
def path(whole, tmp_path):
    (tmp_path / "s").write_bytes(whole)
    return tmp_path / "s"


def change(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


def damaged():
    return pytest.raises(ck.StorageError, match="damaged")


SPOILERS = {
    **{f"cut by {count}": lambda data, count=count: data[:-count] for count in (1, 2000, PAGE, 3 * PAGE)},
    **{f"cut to {count}": lambda data, count=count: data[:count] for count in (1, 20, 99, PAGE)},
    **{f"{count} zeros": lambda data, count=count: data[:-count] + bytes(count) for count in (200, PAGE, 5 * PAGE)},
    "all zeros": lambda data: bytes(len(data)),
    "no header": lambda data: bytes(512) + data[512:],
    "too long": lambda data: data + bytes(PAGE),
}


@pytest.mark.parametrize("how", SPOILERS)
def test_a_spoilt_file_does_not_open_and_is_left_alone(how, whole, path):
    path.write_bytes(spoilt := SPOILERS[how](whole))
    with damaged():
        ck.Study.open(path)
    assert path.read_bytes() == spoilt


@pytest.mark.skipif(os.name != "posix", reason="copies a locked file")
def test_a_copy_without_its_journal_does_not_open(path, tmp_path):
    with ck.Study.open(path) as study, study.transaction():
        study._storage.connection.run("PRAGMA cache_size = 1")
        play(study, 60)
        shutil.copy(path, tmp_path / "copy")
    with damaged():
        ck.Study.open(tmp_path / "copy")


@pytest.mark.parametrize(
    "statement",
    [
        "DELETE FROM events WHERE step = (SELECT max(step) FROM events)",
        "DELETE FROM decisions WHERE id = 200",
        "UPDATE decisions SET closed = NULL WHERE id = 200",
        "DELETE FROM events WHERE step > 300",
    ],
)
def test_a_learner_and_a_history_of_different_moments_do_not_open(statement, path):
    change(path, statement)
    with damaged():
        ck.Study.open(path)


@pytest.mark.parametrize(
    ("statement", "read"),
    [
        ("DELETE FROM decisions WHERE id = 5", lambda study: study.history()),
        ("DELETE FROM decisions WHERE id = 5", lambda study: study.record(5)),
        ("DELETE FROM events WHERE step = 9", lambda study: study.observations()),
        ("UPDATE decisions SET at = 'noon' WHERE id = 5", lambda study: study.record(5)),
        ("UPDATE decisions SET key = CAST(x'ff' AS TEXT) WHERE id = 5", lambda study: study.history()),
        ("UPDATE events SET kind = 'tall' WHERE step = 9", lambda study: study.observations()),
        ("UPDATE checkpoints SET snapshot = x'00' WHERE step = 0", lambda study: study.tell(2, [0, 0], replace=True)),
    ],
)
def test_older_damage_is_named_by_the_read_that_meets_it_and_by_check(statement, read, path):
    change(path, statement)
    with ck.Study.open(path) as study:
        for call in (read, ck.Study.check, lambda study: study.backup(path.with_name("copy"))):
            with damaged():
                call(study)
    assert list(path.parent.iterdir()) == [path]


def test_a_zeroed_page_is_found_by_check_or_holds_nothing(whole, path):
    with ck.Study.open(path) as study:
        history = study.history()
    faults = []
    for start in range(0, len(whole), PAGE):
        path.write_bytes(whole[:start] + bytes(PAGE) + whole[start + PAGE :])
        try:
            with ck.Study.open(path) as study:
                study.check()
                assert study.history().equals(history)
        except ck.StorageError as error:
            faults.append("damaged" in str(error))
    assert all(faults)
    assert len(faults) > 0.8 * len(whole) / PAGE


@pytest.mark.parametrize("grown", [False, True])
def test_a_file_that_is_cut_while_open_takes_no_new_work(grown, whole, path):
    with ck.Study.open(path) as study:
        study.notes = {"text": "long" * len(whole) * grown}
        assert (path.stat().st_size > len(whole)) == grown
        os.truncate(path, len(whole) - 100 * (not grown))
        with damaged():
            study.ask()


def test_opening_does_no_more_work_as_the_history_grows(tmp_path, monkeypatch):
    steps, run = [], SqliteFile.run

    def counting(self, *arguments, **named):
        self._driver.set_progress_handler(lambda: steps.append(1), 10)
        return run(self, *arguments, **named)

    def work():
        with study.transaction():
            for _ in range(640):
                study.ask(), study.ask(key=study.rounds)
        steps.clear()
        with monkeypatch.context() as patch:
            patch.setattr(SqliteFile, "run", counting)
            ck.Study.open(study.path).close()
        return len(steps)

    with ck.Study.create(tmp_path / "s", LEARNERS["CombUCB"]()) as study:
        early, late = work(), work()
    assert 0 < late < 1.05 * early


@pytest.mark.skipif(os.name != "posix", reason="moves an open file")
def test_a_moved_file_is_called_moved(path):
    with ck.Study.open(path) as study:
        moved = path.rename(path.with_name("50% of #1?"))
        path.write_text("another file")
        assert study.rounds == 200
        with pytest.raises(ck.StorageError, match="was moved"):
            study.ask()
    with ck.Study.open(moved) as study:
        assert study.ask().id == 201


def test_a_file_switched_to_a_write_ahead_log_is_sound(path):
    change(path, "PRAGMA journal_mode = WAL")
    with ck.Study.open(path) as study:
        play(study, 30)
        study.check()
        assert study.rounds == 230


def test_a_network_path_gives_a_uri_without_a_host():
    assert as_uri(PureWindowsPath(r"\\office\shared\a b.study")) == "file:////office/shared/a%20b.study"
    assert as_uri(PureWindowsPath(r"C:\a.study")) == "file:///C%3A/a.study"
    assert as_uri(PurePosixPath("/a?.study")) == "file:///a%3F.study"


def test_a_backup_holds_what_was_committed_and_overwrites_nothing(path, tmp_path):
    copy = tmp_path / "copy"
    with ck.Study.open(path) as study, ck.Study.open(path) as writer:
        with writer.transaction():
            writer.ask()
            study.backup(copy)
            with pytest.raises(ck.InputError, match="inside its own transaction"):
                writer.backup(tmp_path / "other")
        for taken in (copy, path):
            with pytest.raises(ck.InputError, match="exists already"):
                study.backup(taken)
        with ck.Study.open(copy) as restored:
            assert restored.history().equals(study.history()[:200])
            assert restored.ask() == study.record(201).decision
    assert sorted(tmp_path.iterdir()) == [copy, path]


def test_the_commands_check_and_back_up(path, tmp_path):
    def run(*words):
        return CliRunner().invoke(main, ["study", *map(str, words)], catch_exceptions=False)

    assert run("backup", path, tmp_path / "copy").exit_code == 0
    assert "is sound: 200 decisions" in run("check", tmp_path / "copy").output
    change(path, "DELETE FROM events WHERE step = 9")
    failed = run("check", path)
    assert failed.exit_code
    assert "damaged" in failed.output


@pytest.mark.parametrize("read", [ck.Study.history, ck.Study.observations])
def test_others_write_while_the_history_is_read(read, path, monkeypatch):
    with ck.Study.open(path) as study, ck.Study.open(path, timeout=0.01) as writer:
        before, snapshot = read(study), study.snapshot
        monkeypatch.setattr(_history, "_ROWS_A_TURN", 16)
        turns = []

        def after_a_write():
            # The first turn fixes how far the reading goes.
            turns.append(turns and play(writer, 1))
            return snapshot()

        monkeypatch.setattr(study, "snapshot", after_a_write)
        assert read(study).equals(before)
        assert writer.rounds > 210


def test_a_history_may_begin_after_the_learners_first_rounds(tmp_path):
    learner = LEARNERS["CombUCB"]()
    learner.ask()
    play(learner, 600)
    with ck.Study.create(tmp_path / "s", learner) as study:
        assert study.history()["id"].tolist() == [1]
        play(study, 2)
        study.check()
        assert study.history()["id"].tolist() == [1, 602, 603]


@pytest.mark.parametrize("stored", sorted(FORMATS.glob("*/*.study")), ids=lambda path: path.stem)
def test_released_files_are_sound(stored, tmp_path):
    with ck.Study.open(shutil.copy(stored, tmp_path)) as study:
        study.backup(tmp_path / "copy")
        with ck.Study.open(tmp_path / "copy") as copy:
            assert copy.history().equals(study.history())
