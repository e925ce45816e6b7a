"""A study keeps each round's situation, through late tells, corrections and migrations."""

import numpy as np
import pandas as pd
import pytest
from study_cases import WORKERS, answer, assert_same_state, crew, on_crew, wrong_answer

import cpmkit as ck
from cpmkit.saving.packing import pack

KINDS = [{"day": "busy", "load": 2.0}, {"day": "calm", "load": 0.5}]


def situation(number):
    return [
        {"exclude": crew().pairs(right="bo"), "context": KINDS[number % 2]},
        {"include": [("audio", "007")], "costs": {("text", "ana"): 0.25}},
        {"problem": crew().replace(demand={"audio": 2, "text": 1}), "context": KINDS[number % 2]},
        {},
        {"context": KINDS[number % 2]},
    ][number % 5]


def in_context(decision):
    busy = decision.situation.get("context", {}).get("day") == "busy"
    return [
        value + 0.3 * (busy and "ana" in item) for value, item in zip(answer(decision), decision.items, strict=True)
    ]


def test_decisions_read_back_have_their_situation(place):
    with place.create(ck.Thompson(on_crew(), seed=0)) as study:
        study.ask()
        assert study.history()["situation"].isna().all()
        asked = [study.ask(**situation(number)) for number in range(5)]
        study.migrate(crew(["bo", "ana"]))
    with place.open() as study:
        read = [study.record(each.id).decision.situation for each in asked]
        shown = study.history()["situation"].tolist()[1:]
    assert read[0] == shown[0] == situation(0)
    assert (read[1]["include"], read[1]["costs"].sum()) == ([("audio", "007")], 0.25)
    assert (read[2]["problem"].max_size, read[3], shown[3]) == (3, {}, None)


@pytest.mark.parametrize("kind", [ck.Thompson, ck.CombUCB])
def test_another_process_and_a_correction_follow_the_learner_through_situations(kind, in_file):
    twin = kind(on_crew(), seed=0)
    in_file.create(twin).close()
    for number in range(25):
        with in_file.open() as study:
            decision = study.ask(**situation(number))
            assert decision == twin.ask(**situation(number))
            study.tell(decision, in_context(decision))
            twin.tell(decision.id, in_context(decision))
    with in_file.open() as study:
        assert pack(study.to_learner().to_state()) == pack(twin.to_state())
        first = study.record(1).decision
        study.tell(first, wrong_answer(first), replace=True)
        study.tell(first, in_context(first), replace=True)
        assert_same_state(study.to_learner().to_state(), twin.to_state())


@pytest.mark.parametrize("kind", [ck.Greedy, ck.Balaton, ck.ESCB, ck.IDS])
def test_the_other_learners_choose_nothing_that_a_replay_would_miss(kind, in_file):
    easy = ck.FiniteGame([[1, 0], [0, 1]], [["a", "b"], ["c", "c"]])
    twin = kind(ck.make_oracle(easy) if kind is ck.Balaton else on_crew(), seed=0)
    in_file.create(twin).close()
    for _ in range(12):
        with in_file.open() as study:
            study.tell(decision := study.ask(), answer(decision))
        twin.tell(twin.ask(), answer(decision))
    with in_file.open() as study:
        assert pack(study.to_learner().to_state()) == pack(twin.to_state())


def test_a_bad_situation_changes_nothing(in_file):
    with in_file.create(ck.Thompson(on_crew(), seed=0)) as study:
        study.ask(context=[1.0, 2.0])
        before = in_file.path.read_bytes(), pack(study.to_learner().to_state())
        for bad in ({"context": [1.0]}, {"include": crew().pairs(right="bo")}, {"costs": [np.nan] * 8}):
            with pytest.raises(ck.CpmkitError):
                study.ask(**bad)
        with pytest.raises(ck.InputError):
            study.ask_many(2, contexts=[[3.0, 4.0], [5.0]])
        assert (in_file.path.read_bytes(), pack(study.to_learner().to_state())) == before


def test_a_log_keeps_its_context(in_file):
    twin = ck.Thompson(on_crew(), seed=0)
    probes = [[("audio", "ana")]] * 20
    with in_file.create(twin) as study:
        for kind, value in zip(KINDS, (0.9, 0.1), strict=True):
            study.observe(probes, [0.5] * 20, key=kind["day"], context=kind)
            assert not study.observe(probes, [0.5] * 20, key=kind["day"], context=pd.Series(kind)[::-1])
            with pytest.raises(ck.FeedbackError, match="replace=True"):
                study.observe(probes, [0.5] * 20, key=kind["day"])
            study.observe(probes, [value] * 20, key=kind["day"], context=kind, replace=True)
            twin.observe(probes, [value] * 20, context=kind)
        for kind in KINDS:
            assert study.predict(probes[0], context=kind).mean == pytest.approx(
                twin.predict(probes[0], context=kind).mean
            )


def test_a_log_may_have_a_context_for_each_row(in_file):
    rng, twin = np.random.default_rng(0), ck.Thompson(on_crew(), seed=0)
    probes = [[crew(WORKERS[:3]).labels[each]] for each in rng.integers(6, size=60)]
    contexts, counts = [[*KINDS, None][each] for each in rng.integers(3, size=60)], rng.integers(1, 4, size=60)
    values = [None, *rng.random(59)]
    with in_file.create(twin) as study, in_file.open() as other:
        study.ask(context=KINDS[0])
        twin.ask(context=KINDS[0])
        study.migrate(crew(WORKERS[:3]))
        rows = probes, values, counts, contexts
        for bad in (rows[3][1:], KINDS[0], [{"day": 1.0}, *rows[3][1:]]):
            with pytest.raises(ck.InputError):
                study.observe(*rows[:2], contexts=bad)
        assert study.observe(*rows[:2], counts=rows[2], contexts=rows[3], key="log")
        assert not other.observe(*rows[:2], counts=rows[2], contexts=rows[3], key="log")
        assert [context for *_, context in other.observed("log")] == rows[3]
        other.migrate(crew())
        for probe, value, count, context in zip(*rows, strict=True):
            twin.observe([probe], [value], counts=count, context=context)
        np.testing.assert_allclose(
            study.estimate(context=KINDS[1]).mean, twin.estimate(context=KINDS[1]).mean, atol=0.01
        )


def test_late_tells_and_those_who_return_keep_their_contexts(in_file):
    twin = ck.Thompson(on_crew(), seed=0)
    with in_file.create(twin) as study:
        late = study.ask_many(30, contexts=KINDS * 15)
        study.migrate(crew(WORKERS[:3]))
        prompt = study.ask_many(30, contexts=KINDS * 15)
        study.tell_many({each: in_context(each) for each in prompt})
        study.observe([[("text", "ana")]], [0.9], context=KINDS[0])
        study.migrate(crew())
        study.tell_many({each: in_context(each) for each in late})
        for each in late + prompt:
            twin.observe(each.probes, in_context(each), **each.situation)
        twin.observe([[("text", "ana")]], [0.9], context=KINDS[0])
        for kind in KINDS:
            np.testing.assert_allclose(study.estimate(context=kind).mean, twin.estimate(context=kind).mean, atol=1e-6)
        busy, calm = (study.predict([("text", "ana")], context=kind).mean for kind in KINDS)
        assert busy - calm > 0.2


def test_the_log_of_a_study_is_the_one_that_its_calls_would_fill(in_file):
    rng = np.random.default_rng(0)
    with in_file.create(ck.Thompson(on_crew(), seed=0)) as study:
        after = on_crew(workers=["bo", "ana", "007", "star"])
        by_hand = ck.Log(after)
        for number in range(40):
            absent = crew().pairs(right=WORKERS[number % 4])
            decision = study.ask(exclude=absent, costs={("text", "ana"): 0.125})
            study.tell(decision, values := rng.random(2))
            stays = np.array(["Zoë" not in item for item in decision.items])
            probes = [probe for probe, kept in zip(decision.probes, stays, strict=True) if kept]
            by_hand.add(
                probes, values[stays], exclude=absent if number % 4 != 1 else (), costs={("text", "ana"): 0.125}
            )
        study.ask()
        study.migrate(after)
        policy = [("audio", "bo"), ("text", "ana")]
        assert repr(study.log()) == repr(by_hand)
        assert ck.evaluate(study.log(), policy) == ck.evaluate(by_hand, policy)


def test_a_gap_in_a_frame_of_contexts_is_a_field_that_is_not_known(in_file):
    contexts = [{"day": "busy", "load": 2.0}, {"day": "calm"}, {"load": 0.5}]
    rows = [[crew().labels[0]]] * 3, [0.1, 0.5, 0.9]
    with in_file.create(ck.Thompson(on_crew(), seed=0)) as study:
        assert study.observe(*rows, contexts=pd.DataFrame(contexts), key="log")
        assert not study.observe(*rows, contexts=contexts, key="log")
