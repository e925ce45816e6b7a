"""Calls that write only their own events: batches, parts, silence and late clicks."""

from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from study_cases import LEARNERS, answer, assert_knows_its_history, assert_same_state, crew, on_crew, play

import cpmkit as ck
from cpmkit.saving.packing import pack, unpack
from cpmkit.study.history.records import pack_decision, pack_values
from cpmkit.study.replay import timeline as _timeline


@pytest.fixture(autouse=True)
def no_tail_is_slow(monkeypatch):
    monkeypatch.setattr(_timeline, "_SLOW_TAIL", np.inf)


@pytest.fixture
def study(in_file):
    with in_file.create(LEARNERS["Thompson"]()) as made:
        yield made


def snapshots(study):
    return study._storage.connection.run("SELECT revision FROM head")[0][0] % 2**32


def test_the_state_is_written_only_now_and_then_and_the_rarer_the_larger_it_is(study, tmp_path):
    large = ck.Thompson(ck.make_oracle(ck.TopK(800, 2), feedback=ck.FullBandit(), outcomes=ck.Rewards()), seed=0)
    with ck.Study.create(tmp_path / "large", large) as other:
        for each in (study, other):
            with each.transaction():
                for _ in range(128):
                    each.tell(each.ask(), None)
        assert (snapshots(study), snapshots(other)) == (1 + 256 // 128, 1)


def test_a_tail_that_was_slow_to_learn_is_not_left_for_the_next_process(study, in_file, monkeypatch):
    play(study, 2)
    monkeypatch.setattr(_timeline, "_SLOW_TAIL", -1)
    with in_file.open() as other:
        other.ask()
    assert snapshots(study) == 2


def test_what_a_plugins_learner_keeps_while_choosing_survives(in_file, request):
    class Counting(ck.CombUCB):
        saved = ("choices",)
        choices = 0

        def _guess(self, situation):
            self.choices += 1
            return super()._guess(situation)

    name = ck.register_plugin([Counting])
    request.addfinalizer(lambda: ck.unregister_plugin(name))
    with in_file.create(Counting(on_crew())) as study, in_file.open() as other:
        play(study, 3)
        assert other.to_learner().choices == 3


@pytest.mark.parametrize("name", LEARNERS)
def test_batches_are_the_learners_own_also_for_another_process(name, in_file):
    twin = LEARNERS[name]()
    with in_file.create(twin) as study:
        for size in (3, 0, 40, 5):
            batch = study.ask_many(size)
            assert batch == twin.ask_many(size)
            told = [(each.id, np.array(answer(each)) if size > 3 else answer(each)) for each in batch[1:]]
            assert study.tell_many(told) == [each.id for each in batch[1:]]
            twin.tell_many(told)
            # A study does its own expiring, for which it need not know which decisions were made at once.
            twin.open_decisions.bursts.clear()
            with in_file.open() as other:
                assert_same_state(other.to_learner().to_state(), twin.to_state())


def test_a_batch_under_a_key_is_made_once_and_a_refused_one_not_at_all(study):
    batch = study.ask_many(4, key="noon", exclude=iter(crew().pairs(right="bo")))
    single = study.ask(key="night")
    assert (study.ask_many(9, key="noon"), study.ask(key="noon"), study.ask_many(2, key="night")) == (
        batch,
        batch[0],
        [single],
    )
    assert all(each.situation == {"exclude": crew().pairs(right="bo")} for each in batch)
    study.max_open = 6
    with pytest.raises(ck.InputError, match="limit of 6"):
        study.ask_many(7)
    with pytest.raises(ck.InputError):
        study.ask_many(2, contexts=[None, [np.nan]])
    study.ask_many(3)
    assert [each.id for each in study.pending()] == [3, 4, 5, 6, 7, 8]


def test_a_batch_of_reports_may_repeat_itself_and_holds_no_nan(study):
    first, second = study.ask_many(2)
    with pytest.raises(ck.FeedbackError, match="usable number"):
        study.tell_many([(first, np.zeros(2)), (second, np.array([0, np.nan]))])
    assert study.tell_many([(second, np.ones(2)), (first, np.zeros(2)), (second.id, np.ones(2))]) == [2, 1]
    assert assert_knows_its_history(study) == {1, 2}


@pytest.mark.parametrize("name", LEARNERS)
def test_the_quick_packing_reads_back_as_the_plain_one(name):
    learner = LEARNERS[name]()
    for decision in learner.ask_many(3):
        record = unpack(pack_decision(decision), name)
        assert_same_state({key: record[key] for key in decision.to_state()}, decision.to_state())
        assert pack_values(values := np.array(answer(decision), dtype=float)[::-1]) == pack(values)


@pytest.mark.parametrize("name", ["Thompson", "CombUCB", "FPL"])
def test_a_decision_told_in_parts_teaches_what_the_whole_does(name, in_file):
    twin = LEARNERS[name]()
    with in_file.create(twin) as study:
        (one, other), number = (decision := study.ask()).items, twin.ask().id
        assert study.tell(decision, {one: 0.25})
        assert study.tell(decision, {other: 0.75})
        assert not study.tell(decision, {one: 0.25})
        with pytest.raises(ck.FeedbackError, match="replace=True"):
            study.tell(decision, {one: 0.5})
        twin.tell(number, [0.25, 0.75])
        ours, theirs = study.to_learner().to_state(), twin.to_state()
        for state in (ours, theirs):
            # Until the next fit, the filter has taken the forecast's error for each part by itself.
            state["learnt"].get("belief", {}).get("posterior", {}).get("history", {}).pop("errors", None)
        assert_same_state(ours, theirs)
        assert study.history().loc[0, ["values", "replaced"]].tolist() == [[0.25, 0.75], []]


def test_parts_keep_their_own_counts(study):
    decision = study.ask()
    study.tell(decision, [0.5, None], counts=4)
    study.tell(decision, [None, 0.25], counts=2)
    assert not study.tell(decision, [0.5, None], counts=4)
    with pytest.raises(ck.FeedbackError, match="replace=True"):
        study.tell(decision, [0.5, None])
    assert (study.record(1).values, study.record(1).counts) == ([0.5, 0.25], [4, 2])


def test_silence_counts_as_no_click(in_file):
    rng = np.random.default_rng(0)
    with in_file.create(ck.Thompson(ck.make_oracle(ck.TopK(3, 3), outcomes=ck.Rewards()), seed=0)) as study:
        clicks = 1.0 * (rng.random((600, 3)) < 0.05)
        batch = study.ask_many(600)
        study.tell_many([(each, row[each.action]) for each, row in zip(batch[:300], clicks, strict=False) if row.any()])
        with pytest.raises(ck.FeedbackError, match="outside"):
            study.expire(older_than=timedelta(0), value=-1)
        silent = study.expire(older_than=timedelta(0), value=0)
        assert (study.record(silent[0]).status, study.record(silent[0]).values) == ("expired", [0, 0, 0])
        for decision, row in zip(batch[300:], clicks[300:], strict=True):
            for item in np.flatnonzero(row).tolist():
                assert study.tell(decision, {item: 1})
        np.testing.assert_allclose(study.estimate().mean, clicks.mean(axis=0))
        assert (study.history()["status"] == "told").tolist() == clicks.any(axis=1).tolist()


MOVES = ["ask", "part", "part", "silence", "silence", "correct", "reopen", "migrate"]


@given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 99), st.sampled_from([0.25, 0.5, 1.0])), max_size=30))
def test_parts_silence_and_corrections_in_any_order_leave_the_last_values(tmp_path_factory, moves):
    path = tmp_path_factory.mktemp("moves") / "study"
    study, watcher = ck.Study.create(path, LEARNERS["Thompson"]()), ck.Study.open(path)
    decisions, said, silent = study.ask_many(2), {}, set()
    for move, pick, value in moves:
        decision, slot = decisions[pick % len(decisions)], pick // 50
        if move == "ask":
            decisions.append(study.ask())
        elif move == "part":
            study.tell(decision, {decision.items[slot]: said.setdefault(decision, {}).setdefault(slot, value)})
        elif move == "silence":
            silent |= {decision} if study.expire(decision, value=0) else set()
        elif move == "correct":
            study.tell(decision, [value / 3, value / 7], replace=True)
            said[decision] = {0: value / 3, 1: value / 7}
        elif move == "migrate":
            study.migrate(crew(), horizon=1000 + pick)
        else:
            study.close()
            study = ck.Study.open(path)
        assert watcher.rounds == len(decisions)
    for decision in {*said, *silent}:
        expected = [said.get(decision, {}).get(slot, 0 if decision in silent else None) for slot in (0, 1)]
        assert study.record(decision).values == expected
    for each in (study, watcher):
        with each:
            assert_same_state(each.to_learner().to_state(), ck.Study.open(path).to_learner().to_state())
            assert_knows_its_history(each)
