import pickle
import sqlite3
from contextlib import closing, suppress
from datetime import date, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from study_cases import LEARNERS, answer, assert_same_state, crew, on_crew, play, wrong_answer

import cpmkit as ck
from cpmkit.saving.packing import pack


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a crew? #1.study"


@pytest.fixture
def study(path):
    with ck.Study.create(path, LEARNERS["Thompson"]()) as made:
        yield made


@pytest.mark.parametrize("name", LEARNERS)
def test_a_study_opened_anew_each_round_plays_as_its_learner(name, path):
    learner = LEARNERS[name]()
    play(learner, 5, lag=2)
    ck.Study.create(path, learner).close()
    for _ in range(25):
        with ck.Study.open(path) as study:
            assert play(study, 1, lag=2) == play(learner, 1, lag=2)
    with ck.Study.open(path) as study:
        assert pack(study.to_learner().to_state()) == pack(learner.to_state())
        assert study.recommend() == learner.recommend()


@pytest.mark.parametrize("name", LEARNERS)
def test_a_correction_gives_the_learner_that_was_told_right(name, path):
    study, twin = ck.Study.create(path, LEARNERS[name]()), LEARNERS[name]()
    with study.transaction():
        assert play(study, 2) == play(twin, 2)
        burst = [(study.ask(), twin.ask()) for _ in range(40)]
        spoilt = [ours for ours, _ in burst if not np.array_equal(answer(ours), wrong_answer(ours))][::7]
        for ours, theirs in burst:
            study.tell(ours, wrong_answer(ours) if ours in spoilt else answer(ours))
            twin.tell(theirs, answer(theirs))
    assert pack(study.to_learner().to_state()) != pack(twin.to_state())
    assert study.tell_many({each: answer(each) for each in spoilt}, replace=True) == [each.id for each in spoilt]
    assert_same_state(study.to_learner().to_state(), twin.to_state())
    assert play(study, 10) == play(twin, 10)


@pytest.mark.parametrize("name", LEARNERS)
def test_replaying_the_whole_past_changes_nothing(name, path):
    study, twin = ck.Study.create(path, LEARNERS[name]()), LEARNERS[name]()
    with study.transaction():
        assert play(study, 45, lag=2) == play(twin, 45, lag=2)
    first = next(each for number in range(1, 9) if (each := study.record(number).decision).view.size)
    study.tell(first, None, replace=True)
    study.tell(first, answer(first), replace=True)
    assert_same_state(study.to_learner().to_state(), twin.to_state())
    assert play(study, 10, lag=2) == play(twin, 10, lag=2)


def test_a_key_gives_the_same_decision_even_after_it_was_told(study, path):
    first = study.ask(key=date(2027, 3, 1))
    study.tell(first, answer(first))
    with ck.Study.open(path) as other:
        assert other.ask(key="2027-03-01") == first
        assert other.ask(key="2027-03-02").id == 2
    assert (study.rounds, study.find("2027-03-02").id, study.find("never")) == (2, 2, None)
    with pytest.raises(ck.InputError, match="key must be"):
        study.ask(key=["a"])


def test_a_repeated_tell_does_nothing_and_a_different_one_is_refused(study, path):
    decision = study.ask()
    assert study.tell(decision, iter([0.5, None]))
    before = path.read_bytes()
    assert not study.tell(decision.id, np.array([0.5, None]))
    with pytest.raises(ck.FeedbackError, match=r"was told \[0.5, None\], not \[0.6, None\].*replace=True"):
        study.tell(decision, [0.6, None])
    with pytest.raises(ck.FeedbackError, match="outside"):
        study.tell(decision, [6, None], replace=True)
    with pytest.raises(ck.FeedbackError, match="usable number"):
        study.tell(decision, [0.5, np.nan])
    assert path.read_bytes() == before


def test_unknown_and_foreign_decisions_are_refused(study):
    ours = study.ask()
    foreign = LEARNERS["Thompson"]().ask(exclude=ours.items)
    for decision, fault in [(2, "unknown"), (10**30, "unknown"), ("1", "For an id"), (foreign, "another learner")]:
        with pytest.raises(ck.FeedbackError, match=fault):
            study.tell(decision, [0.5, 0.5])
    assert study.pending() == [ours]


def test_a_game_keeps_its_own_checks(path):
    ck.Study.create(path, LEARNERS["CBP"]()).close()
    study = ck.Study.open(path)
    decision = next(each for each in (study.ask() for _ in range(9)) if each.view.size == 2)
    with pytest.raises(ck.FeedbackError, match="one symbol"):
        study.tell(decision, [1, 1])


def test_many_tells_count_all_or_not_at_all(study):
    first, second = study.ask(), study.ask()
    with pytest.raises(ck.FeedbackError, match="Decision 2"):
        study.tell_many([(first, [0.5, 0.5]), (second, [0.5, 5])])
    assert study.pending() == [first, second]
    assert np.isnan(study.estimate().mean).all()


def test_a_transaction_survives_a_refusal_that_is_caught_and_not_one_that_escapes(study):
    with study.transaction():
        first = study.ask()
        with suppress(ck.FeedbackError):
            study.tell_many({first: [0.9, 0.9], 7: []})
        study.tell(first, [0.25, 0.25])
    with suppress(KeyError), study.transaction():
        study.tell(study.ask(), [1, 1])
        study.migrate(crew(["ana", "bo"]))
        raise KeyError
    assert (study.rounds, study.oracle.dim, np.nanmax(study.estimate().mean)) == (1, 8, 0.25)
    with pytest.raises(ck.InputError, match="only reads"), study.snapshot():
        study.ask()


def test_expiry_by_id_by_age_and_by_number(path):
    study = ck.Study.create(path, LEARNERS["Thompson"](), max_open=3)
    decisions = [study.ask() for _ in range(5)]
    assert study.pending() == decisions[2:]
    assert study.expire([decisions[3], 1]) == [4]
    assert study.expire(older_than=timedelta(days=1)) == []
    assert study.expire(older_than=timedelta(0)) == [3, 5]
    with pytest.raises(ck.FeedbackError, match="expired"):
        study.tell(1, [0.75, 0.75])
    study.tell(1, [0.75, 0.75], replace=True)
    assert study.estimate().mean[decisions[0].action].tolist() == [0.75, 0.75]
    assert study.history()["status"].tolist() == ["told", *["expired"] * 4]


def test_a_log_with_a_key_counts_once_and_can_be_corrected(study):
    probes = [[("audio", "ana")], [("audio", "ana")], [("text", "bo")]]
    assert study.observe(probes, [0.2, 0.4, None], key="2026", ages=[1, 2, 3])
    study.ask()
    assert not study.observe(iter(probes), iter([0.2, 0.4, None]), key="2026", ages=[1, 2, 3])
    with pytest.raises(ck.FeedbackError, match="replace=True"):
        study.observe(probes, [0.8, 0.4, None], key="2026")
    study.observe(probes, [0.8, 0.4, None], key="2026", replace=True)
    assert study.predict([("audio", "ana")]).mean == pytest.approx(0.6, abs=1e-3)
    assert study.observations()[["key", "value"]].to_numpy().tolist() == [["2026", 0.8], ["2026", 0.4]]


def test_features_and_absences_reach_the_learner_and_survive_a_correction(path):
    rng = np.random.default_rng(0)
    twin = ck.Thompson(on_crew(), seed=0, features=rng.random((8, 3)))
    study = ck.Study.create(path, twin)
    for _ in range(5):
        context = {"features": rng.random((8, 3)), "exclude": crew().pairs(right="ana")}
        decision = study.ask(**context)
        assert decision == twin.ask(**context)
    for each in twin.pending():
        twin.tell(each, answer(each))
        study.tell(each, wrong_answer(each))
        study.tell(each, answer(each), replace=True)
    np.testing.assert_allclose(
        study.estimate(features=context["features"]).mean, twin.estimate(features=context["features"]).mean
    )


def test_history_holds_every_decision_and_what_was_replaced(study):
    assert study.history().empty
    assert study.observations().empty
    first, second = study.ask(key="monday"), study.ask()
    study.tell(first, [0.1, None])
    study.tell(first, [0.2, 0.3], replace=True)
    history = study.history()
    assert history["id"].tolist() == [1, 2]
    assert history["items"].tolist() == [first.items, second.items]
    assert history.loc[0, ["key", "status", "values", "replaced"]].tolist() == [
        "monday",
        "told",
        [0.2, 0.3],
        [[0.1, None]],
    ]
    assert history["told_at"].isna().tolist() == [False, True]
    assert study.history(last=1)["status"].tolist() == ["pending"]
    assert study.observations()["probe"].tolist() == first.probes


@given(
    st.lists(
        st.tuples(st.sampled_from(["ask", "tell", "expire", "reopen"]), st.integers(0, 99), st.floats(0, 1)),
        max_size=40,
    )
)
def test_estimates_are_the_averages_of_the_last_values_told(tmp_path_factory, moves):
    path = tmp_path_factory.mktemp("moves") / "study"
    study = ck.Study.create(path, LEARNERS["Thompson"]())
    decisions, told = [study.ask()], {}
    for move, pick, value in moves:
        decision = decisions[pick % len(decisions)]
        if move == "ask":
            decisions.append(study.ask())
        elif move == "tell":
            study.tell(decision, told.setdefault(decision, [value, 1 - value]), replace=True)
            study.tell(decision, [value / 2, value], replace=True)
            told[decision] = [value / 2, value]
        elif move == "expire":
            study.expire([decision])
        else:
            study = ck.Study.open(path)
    sums, counts = np.zeros(8), np.zeros(8)
    for decision, values in told.items():
        sums[decision.action] += values
        counts[decision.action] += 1
    np.testing.assert_allclose(study.estimate().mean, sums / np.where(counts, counts, np.nan), atol=1e-12)
    assert study.to_learner().pending() == study.pending()
    study.check()


@pytest.mark.parametrize("told", [True, False], ids=["told", "never-told"])
def test_a_late_round_and_opening_read_as_much_as_an_early_one(told, path):
    def work():
        # SQLite's own count of its instructions does not depend on the machine's load.
        steps = []
        with ck.Study.open(path) as opened:
            opened._timeline.forget()
            opened._storage.connection._driver.set_progress_handler(lambda: steps.append(1), 1)
            play(opened, 16) if told else [opened.ask(key=f"{opened.rounds}") for _ in range(32)]
            return len(steps), len(opened._timeline.present.pack())

    study = ck.Study.create(path, LEARNERS["FPL"]())
    work()
    early = work()
    with study.transaction():
        play(study, 800) if told else [study.ask() for _ in range(1600)]
    late = work()
    assert late[0] < 1.05 * early[0]
    assert late[1] < 1.05 * early[1]
    assert study._storage.connection.run("SELECT count(*) FROM checkpoints")[0][0] < 10


def test_an_existing_file_is_never_overwritten(study, path, tmp_path):
    (note := tmp_path / "note").write_text("x")
    for taken in (path, note):
        before = taken.read_bytes()
        with pytest.raises(ck.InputError, match="exists already"):
            ck.Study.create(taken, LEARNERS["FPL"]())
        assert taken.read_bytes() == before


def test_missing_foreign_truncated_and_newer_files_are_named(study, path, tmp_path):
    other = tmp_path / "other"
    with pytest.raises(ck.CpmkitError, match="no study at"):
        ck.Study.open(other)
    with closing(sqlite3.connect(other)) as database:
        database.execute("CREATE TABLE head (x)")
    whole = path.read_bytes()
    for content, fault in [
        (other.read_bytes(), "not a cpmkit study"),
        (b"worker,score\n" * 100, "not a cpmkit study"),
        (b"", "empty"),
        (whole[: len(whole) // 2], "damaged"),
        (whole.replace(b'"rounds":0', b'"rounds":9'), "damaged"),
        (whole[:60] + (4).to_bytes(4) + whole[64:], "version 4, newer"),
    ]:
        other.write_bytes(content)
        with pytest.raises(ck.InputError, match=fault):
            ck.Study.open(other)
        assert other.read_bytes() == content


def test_a_pickled_study_shares_the_file_and_a_closed_one_says_so(study):
    with pickle.loads(pickle.dumps(study)) as copy:
        decision = copy.ask()
    assert study.pending() == [decision]
    with pytest.raises(ck.InputError, match="closed"):
        copy.ask()


def test_waiting_for_another_writer_ends_with_a_message(study, path):
    impatient = ck.Study.open(path, timeout=0.01)
    with study.transaction(), pytest.raises(ck.CpmkitError, match="Another process has held"):
        impatient.ask()
    assert impatient.ask().id == 1
