"""What follows an element out of a study and back, and what a large study costs."""

import numpy as np
import pytest
from scipy.sparse import csr_array, issparse
from study_cases import answer, play

import cpmkit as ck
from cpmkit.saving.packing import pack


def top(names, k=2):
    return ck.TopK(list(names), k)


@pytest.fixture
def start(tmp_path):
    def started(problem, feedback=None, **options):
        oracle = ck.make_oracle(problem, feedback=feedback, outcomes=ck.Rewards())
        return ck.Study.create(tmp_path / "study", ck.Thompson(oracle, seed=0, **options))

    return started


def test_groups_follow_their_labels_out_and_back(start):
    study = start(top("abcde"), groups=[{"x": ["a", "b"], "y": ["c", "d"]}])
    study.migrate(top("edfc"))
    assert study.to_learner().options()["groups"] == [{"x": [], "y": ["d", "c"]}]
    assert not study.migrate(top("edfc")).changed
    study.migrate(top("fdb"))
    assert ck.Study.open(study.path).to_learner().options()["groups"] == [{"x": ["b"], "y": ["d"]}]


@pytest.mark.parametrize("kind", [np.array, csr_array])
@pytest.mark.parametrize("half_life", [None, 30])
def test_a_returner_has_all_its_evidence_with_each_round_s_features_counts_and_totals(kind, half_life, start):
    rng, everyone = np.random.default_rng(0), "abcde"
    usual = rng.random((5, 2))
    study = start(top(everyone), features=kind(usual), half_life=half_life)
    stayed = study.to_learner()
    with study.transaction():
        for names in ("edcb", "bce", "cbae", everyone):
            here = study.oracle.labels
            rows, absent = stayed.oracle.index(here), [each for each in everyone if each not in here]
            for turn in range(8):
                today = usual + rng.random((5, 2)) if turn % 2 else None
                ours = study.ask(features=None if today is None else kind(today[rows]))
                twin = stayed.ask(features=today, exclude=[each for each in everyone if each not in ours.items])
                values = dict(zip(ours.items, rng.random(2), strict=True))
                told = {"total": sum(values.values())} if turn % 3 == 0 else {"observation": values, "counts": turn}
                study.tell(ours, **told)
                stayed.tell(twin, **told)
            log = {"probes": [["b"], ["c", "e"]], "values": [0.5, 1.25], "counts": [6, 2], "ages": 3}
            study.observe(**log, features=kind(today[rows]))
            stayed.observe(**log, features=today)
            study.migrate(top(names))
    assert absent == ["d"]
    assert issparse(study.to_learner().features) == (kind is csr_array)
    # Fits that start from different places rest in different places, so both start afresh.
    ours, theirs = (each.belief.given(posterior=each.belief.afresh()) for each in (study.to_learner(), stayed))
    assert ours.mean == pytest.approx(theirs.mean, abs=theirs.sd().min() / 10)
    assert ours.sd() == pytest.approx(theirs.sd(), rel=0.05)


@pytest.mark.parametrize("options", [{}, {"prior": (0.5, 0.3), "noise": 0.1}, {"features": np.eye(4)}], ids=list)
def test_a_return_keeps_the_sums_that_hold_someone_who_is_still_gone(options, start):
    study = start(top("abcd"), **options)
    study.migrate(top("bcd"))
    study.observe([["b", "d"], ["c", "d"]] * 30, [1.3, 0.7, 1.4, 0.6, 1.2, 0.8] * 10)
    study.migrate(top("abc"))
    assert study.predict(["b"]).mean - study.predict(["c"]).mean == pytest.approx(0.6, abs=0.05)


def test_retiring_a_task_of_a_large_matching_keeps_what_totals_taught(start):
    tasks, rng = ["audio", "maps", "text", "video"], np.random.default_rng(0)
    study = start(ck.Matching(tasks, 320), ck.FullBandit())
    teams = [rng.permutation(8)[:4].tolist() for _ in range(200)]
    totals = [0.1 * sum(team) + rng.uniform(0.1, 0.2) for team in teams]
    study.observe([list(zip(tasks, team, strict=True)) for team in teams], totals)

    def gain():
        return study.predict([("audio", 7), ("maps", 6)]).mean - study.predict([("audio", 0), ("maps", 1)]).mean

    for kept in (tasks, tasks[:3], tasks):
        study.migrate(ck.Matching(kept, 320))
        assert gain() == pytest.approx(1.2, abs=0.05)
    assert study.predict(zip(tasks, teams[0], strict=True)).measured


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit()], ids=repr)
def test_a_study_that_grows_stays_small(feedback, start):
    study = start(ck.Matching(10, 100), feedback)
    play(study, 3)
    # Under totals, 1,000 elements have a dense matrix, which stays in their own checkpoint.
    first = study.path.stat().st_size + len(pack(study.to_learner().to_state()))
    for workers in (400, 3000):
        play(study, 2)
        decision = study.ask()
        study.tell(decision, total=sum(answer(decision)))
        study.migrate(ck.Matching(10, workers))
        play(study, 1)
        assert study.path.stat().st_size - first < 600 * study.oracle.dim
    assert study.predict(decision.items).measured


def test_one_total_among_single_outcomes_keeps_the_file_small(start):
    study = start(ck.TopK(1000, 10))
    play(study, 3)
    before = study.path.stat().st_size
    study.tell(study.ask(), total=5)
    play(study, 3)
    assert study.path.stat().st_size < 1.5 * before
