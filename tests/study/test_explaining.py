"""A study explains a decision as it was made, and keeps the chances that it was made with."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from study_cases import LEARNERS, WORKERS, answer, crew, on_crew, play

import cpmkit as ck

MOVES = ["ask", "ask", "tell", "tell", "correct", "part", "silence", "expire", "log", "migrate", "burst"]


def assert_same(one, other):
    assert (one.items, one.best, one.runner_up, one.reasons) == (
        other.items,
        other.best,
        other.runner_up,
        other.reasons,
    )
    assert one.means == pytest.approx(other.means, nan_ok=True)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 99), st.floats(0.01, 0.99)), min_size=8, max_size=25))
def test_nothing_that_happens_later_changes_an_explanation(tmp_path_factory, moves):
    with (
        ck.Study.create(tmp_path_factory.mktemp("moves") / "study", LEARNERS["Thompson"]()) as study,
        study.transaction(),
    ):
        play(study, 3)
        decisions, then = study.ask_many(2), {}
        for move, pick, value in moves:
            decision = decisions[pick % len(decisions)]
            if move == "ask":
                decisions.append(made := study.ask(exclude=[study.oracle.labels[pick % 6]]))
                then[made] = study._timeline.present.learner.explain(made)
            elif move == "burst":
                play(study, 17)
            elif move == "correct":
                study.tell(1 + pick % study.rounds, [value, value / 2], replace=True)
            elif move == "log":
                study.observe([[("audio", "007")]], [value], key="log", replace=True)
            elif move == "migrate":
                study.migrate(crew([each for each in WORKERS if each != ["ana", "bo", None][pick % 3]]))
            elif move in ("silence", "expire"):
                study.expire([decision], value=0 if move == "silence" else None)
            else:
                study.tell(decision, answer(decision) if move == "tell" else [None, value], replace=True)
        for decision, explanation in then.items():
            assert_same(study.explain(decision.id), explanation)


@pytest.mark.parametrize("name", ["Thompson", "Thompson-sums", "CombUCB", "GCB", "PEGE", "CBP"])
def test_a_stochastic_learner_is_explained_days_later(name, place):
    twin = LEARNERS[name]()
    with place.create(twin) as study:
        assert play(study, 6) == play(twin, 6)
        study.tell(decision := study.ask(), answer(decision))
        study.tell(1, None, replace=True)
        assert_same(study.explain(decision), twin.explain(twin.ask()))


def test_a_decision_whose_basis_is_not_in_the_study_is_not_explained(in_file):
    learner = ck.Thompson(on_crew(), seed=0, features=np.eye(8))
    learner.ask()
    with in_file.create(learner) as study:
        study.ask(features=np.eye(8)[::-1])
        with study.local_copy(every=None) as worker:
            worker.ask()
        study.control([("audio", "ana"), ("text", "bo")], share=0.999)
        study.ask()
        for number, fault in enumerate(["before this study", "features=", "local copy", "old plan"], 1):
            with pytest.raises(ck.IncompatibleError, match=fault):
                study.explain(number)


def test_kept_chances_are_the_learners_and_reach_the_log(in_file):
    twin, absent = LEARNERS["Thompson"](), crew().pairs(right="bo")
    by_hand = ck.Log(twin.oracle)
    with in_file.create(twin) as study:
        study.keeps_chances = True
        for _ in range(6):
            chances = twin.chances(exclude=absent)
            np.testing.assert_array_equal(study.chances(exclude=absent), chances)
            (decision,) = study.ask_many(1, exclude=absent)
            assert decision == twin.ask(exclude=absent)
            np.testing.assert_array_equal(study.record(decision).chances, chances)
            for each in (study, twin):
                each.tell(decision.id, answer(decision))
            by_hand.add(decision.probes, answer(decision), chances=chances, exclude=absent)
        policy = study.recommend(exclude=absent)
        assert ck.evaluate(study.log(), policy) == ck.evaluate(by_hand, policy)
        study.keeps_chances = False
        assert study.record(study.ask()).chances is None


def test_chances_allow_for_a_live_control(in_file):
    old = [("audio", "ana"), ("text", "bo")]
    with in_file.create(LEARNERS["Thompson"]()) as study:
        own, planned = study.chances(), np.isin(np.arange(8), study.oracle.index(old))
        study.control(old, share=0.25)
        np.testing.assert_allclose(study.chances(), 0.75 * own + 0.25 * planned)
        study.keeps_chances = True
        for decision in study.ask_many(8):
            kept = study.record(decision).chances
            assert (kept.sum(), kept[planned].min() >= 0.25, kept[decision.action].min() > 0) == (
                pytest.approx(2),
                True,
                True,
            )


def test_a_learner_without_chances_refuses_to_keep_them(in_file):
    with in_file.create(
        ck.Thompson(ck.make_oracle(ck.Slate(4, 2), feedback=ck.Cascade(), outcomes=ck.Rewards()))
    ) as study:
        with pytest.raises(ck.IncompatibleError, match="no known chance"):
            study.keeps_chances = True
        assert not study.keeps_chances
