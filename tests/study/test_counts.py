import numpy as np
import pytest
from study_cases import LEARNERS, WORKERS, assert_same_state, crew, on_crew

import cpmkit as ck

TELLS = [
    {"observation": [0.5, 0.25]},
    {"observation": [0.5, 0.25], "counts": [10, 1]},
    {"observation": [None, 0.25], "counts": 4},
    {"total": 0.75},
    {"total": 0.75, "counts": 3},
]


@pytest.fixture
def study(tmp_path):
    return ck.Study.create(tmp_path / "study", LEARNERS["Thompson"]())


@pytest.mark.parametrize("right", TELLS, ids=str)
def test_a_tell_is_repeated_freely_and_corrected_on_purpose_to_what_a_learner_would_know(right, study):
    learner = LEARNERS["Thompson"]()
    learner.tell(learner.ask(), **right)
    decision = study.ask()
    study.tell(decision, **right)
    for wrong in (each for each in TELLS if each != right):
        with pytest.raises(ck.FeedbackError, match=r"was told .* replace=True"):
            study.tell(decision, **wrong)
        assert study.tell(decision, **wrong, replace=True)
        assert study.tell(decision, **right, replace=True)
        assert not study.tell(decision, **right)
        assert_same_state(ck.Study.open(study.path).to_learner().to_state(), learner.to_state())
    study.check()


def test_other_spellings_of_a_tell_are_no_news(study, tmp_path):
    first, second = study.ask(), study.ask()
    assert study.tell_many([(first, [0.5, None], [7, 2]), (second, [1, 0])]) == [1, 2]
    assert not study.tell(first, {first.items[0]: 0.5}, counts={first.items[0]: 7})
    assert not study.tell(second, [1, 0], counts=1)
    sums = ck.Study.create(tmp_path / "sums", ck.Thompson(on_crew(ck.FullBandit())))
    sums.tell(sums.ask(), total=1.5)
    assert not sums.tell(1, [1.5])


def test_counts_and_totals_are_shown(study):
    first, second = study.ask(), study.ask()
    assert study.history()[["counts", "total"]].isna().all(axis=None)
    study.tell(first, total=1)
    study.tell(first, [0.5, 0.25], counts=[10, 1], replace=True)
    study.tell(second, total=1.5, counts=3)
    study.observe([[("text", "bo")]], [0.5], counts=8)
    record, history, seen = study.record(second), study.history(), study.observations()
    assert (record.values, record.total, record.counts) == ([None, None], 1.5, [3])
    assert history["counts"].tolist() == [[10, 1], [3]]
    assert history["replaced"].tolist() == [[{"total": 1}], []]
    np.testing.assert_equal(history["total"].to_numpy(), [np.nan, 1.5])
    assert seen[["value", "count"]].to_numpy().tolist() == [[0.5, 10], [0.25, 1], [1.5, 3], [0.5, 8]]
    assert seen["probe"][2] == second.items


def test_a_log_s_counts_are_compared_and_corrected(study):
    bo, ana = ("text", "bo"), ("text", "ana")
    study.observe([[bo]], [0], key="plain")
    assert not study.observe([[bo]], [0], key="plain", counts=[1])
    study.observe([[bo], [ana]], [1, 0.5], key="log", counts=[9, None])
    assert not study.observe([[bo], [ana]], [1, 0.5], key="log", counts={bo: 9})
    with pytest.raises(ck.FeedbackError, match="Other data"):
        study.observe([[bo], [ana]], [1, 0.5], key="log")
    study.observe([[bo], [ana]], [1, 0.5], key="log", counts=[3, None], replace=True)
    assert study.estimate().mean[study.oracle.index([bo, ana])] == pytest.approx([0.75, 0.5])


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(
    ("name", "told", "fault"),
    [
        ("Thompson", {"observation": [1, 1], "counts": [0, 1]}, "count"),
        ("Thompson", {"observation": [1, 1], "total": 2}, "both"),
        ("Thompson", {"total": 3}, "outside"),
        ("Thompson", {}, "no observation"),
        ("FPL", {"total": 1}, "cannot learn from its total"),
        ("FPL", {"observation": [1, 1], "counts": 2}, "weighs all values alike"),
    ],
)
def test_a_tell_that_cannot_be_learnt_changes_nothing(name, told, fault, late, tmp_path):
    study = ck.Study.create(tmp_path / "study", LEARNERS[name]())
    decision = study.ask()
    if late:
        study.migrate(crew([*WORKERS, "star"]))
    with study.transaction(), pytest.raises(ck.CpmkitError, match=fault):
        study.tell(decision, **told)
    assert study.pending() == [decision]
