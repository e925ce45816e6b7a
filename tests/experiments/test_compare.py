"""`compare` in one process: fairness, the table, exports, failures and the progress bar."""

import io
import sys
import types

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import cpmkit as ck

MEANS = [0.9, 0.7, 0.5, 0.3]
WORLD = ck.Beta(MEANS)


def oracle(feedback=None):
    return ck.make_oracle(ck.TopK(4, 2), feedback=feedback, outcomes=ck.Rewards())


LEARNERS = {
    "paper": lambda seed: ck.FPL(oracle(), seed=seed, tuning="paper", horizon=150),
    "=sums, ü": lambda seed: ck.Thompson(oracle(ck.FullBandit()), seed=seed),
    "all": lambda seed: ck.Thompson(oracle(ck.FullInformation()), seed=seed),
}


@pytest.fixture(scope="module")
def result():
    return ck.compare(LEARNERS, WORLD, 150, seeds=[4, 0, 9, 2])


def test_each_run_is_that_of_simulate(result):
    for name, runs in result.runs.items():
        assert [run.seed for run in runs] == [4, 0, 9, 2]
        alone = ck.simulate(learner := LEARNERS[name](9), WORLD, 150, seed=9)
        assert (runs[2].regret.tolist(), runs[2].oracle_calls) == (alone.regret.tolist(), alone.oracle_calls)
        assert runs[2].recommended.tolist() == learner.recommend()
    assert result.runs["paper"][0].estimate is None
    assert result.runs["all"][0].estimate.mean == pytest.approx(MEANS, abs=0.07)


def test_all_feedback_models_face_the_same_draws():
    told = {}

    def noting(kind, feedback):
        class Noting(kind):
            def tell(self, decision, observation):
                told.setdefault((feedback, self.number), []).append((decision, observation.copy()))
                super().tell(decision, observation)

        def make(seed):
            learner = Noting(oracle(feedback), seed=seed)
            learner.number = seed
            return learner

        return make

    kinds = {ck.FullInformation(): ck.FPL, ck.SemiBandit(): ck.CombUCB, ck.FullBandit(): ck.Thompson}
    kinds[ck.Aggregate(1)] = ck.PEGE  # It skips the rounds in which it wants no feedback.
    ck.compare({repr(feedback): noting(kind, feedback) for feedback, kind in kinds.items()}, WORLD, 300, seeds=2)
    drawn = [np.array([values for _, values in told[ck.FullInformation(), seed]]) for seed in (0, 1)]
    assert len(told) == 8
    assert not np.allclose(*drawn)
    for (_, seed), pairs in told.items():
        for decision, values in pairs[::-7]:
            assert values == pytest.approx(decision.matrix @ drawn[seed][decision.id - 1])


def test_the_summary_agrees_with_scipys_t_tests(result):
    summary = result.summary(confidence=0.9)
    finals = {name: [run.final_regret for run in runs] for name, runs in result.runs.items()}
    assert list(summary.index) == list(LEARNERS)
    assert result.best == "all" == summary["regret_mean"].idxmin()
    assert list(summary)[:3] == [column for column in summary if column.startswith("regret")]
    for name in ("paper", "=sums, ü"):
        row = summary.loc[name]
        alone, paired = stats.ttest_1samp(finals[name], 0), stats.ttest_rel(finals[name], finals["all"])
        assert row["regret_mean"] == pytest.approx(np.mean(finals[name]))
        assert (row["regret_low"], row["regret_high"]) == pytest.approx(alone.confidence_interval(0.9))
        assert (row["difference_low"], row["difference_high"]) == pytest.approx(paired.confidence_interval(0.9))
        assert row["oracle_calls"] == np.mean([run.oracle_calls for run in result.runs[name]])
    assert summary["observations"].tolist() == [300, 150, 600]
    assert summary.loc["all", ["difference_mean", "difference_high", "runs", "failed"]].tolist() == [0, 0, 4, 0]
    with pytest.raises(ck.InputError, match=r"such as 0\.95"):
        result.summary(confidence=95)


def test_one_seed_gives_no_interval():
    summary = ck.compare(LEARNERS, WORLD, 10, seeds=1).summary()
    assert summary["regret_mean"].notna().all()
    assert summary[["regret_low", "difference_high"]].isna().all(axis=None)


def test_csv_holds_every_checkpoint_and_no_formula(result, tmp_path):
    result.to_csv(tmp_path / "runs.csv")
    frame = pd.read_csv(tmp_path / "runs.csv")
    assert frame["learner"].unique().tolist() == ["paper", "'=sums, ü", "all"]
    for (name, seed), rows in frame.groupby(["learner", "seed"]):
        (run,) = (each for each in result.runs[name.lstrip("'")] if each.seed == seed)
        assert rows["round"].tolist() == run.rounds.tolist()
        assert rows["regret"].tolist() == pytest.approx(run.regret, rel=1e-12)
        assert set(rows["oracle_calls"]) == {run.oracle_calls}
    assert len(frame) == 12 * 150


def test_parquet_holds_the_frame(result, tmp_path):
    pytest.importorskip("pyarrow")
    result.to_parquet(tmp_path / "runs.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "runs.parquet"), result.to_frame())


def test_parquet_names_its_extra(result, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ck.InputError, match=r"cpmkit\[parquet\]"):
        result.to_parquet(tmp_path / "runs.parquet")


def test_an_export_that_cannot_be_written_is_refused(result, tmp_path):
    with pytest.raises(ck.StorageError, match="could not be written"):
        result.to_csv(tmp_path / "missing" / "runs.csv")
    with pytest.raises(ck.InputError, match="must be a file name"):
        result.to_csv(None)


def test_learners_that_seek_opposite_actions_give_a_warning(tmp_path):
    losses = ck.make_oracle(ck.TopK(4, 2), outcomes=ck.Losses())
    learners = {"all": LEARNERS["all"], "slip": lambda seed: ck.Thompson(losses, seed=seed)}
    for _ in ("new", "reused"):
        with pytest.warns(UserWarning, match="'all' takes the outcomes for Rewards and 'slip' for Losses"):
            ck.compare(learners, WORLD, 5, seeds=1, store=tmp_path)


def test_a_best_action_given_as_an_iterator_serves_every_run():
    assert ck.compare(LEARNERS, WORLD, 5, seeds=1, best=map(int, "01")).failures == []


def test_each_seed_may_have_its_own_instance():
    runs = ck.compare({"all": LEARNERS["all"]}, lambda seed: ck.Bernoulli(np.roll([1, 1, 0, 0], seed)), 30, seeds=3)
    assert [run.recommended.tolist() for run in runs.runs["all"]] == [[0, 1], [1, 2], [2, 3]]


def test_an_adversary_that_keeps_notes_starts_each_run_afresh():
    class Tiring:
        calls = 0

        def __call__(self, past):
            self.calls += 1
            return [1, 1, 0, 0] if self.calls <= 30 else [0, 0, 1, 1]

    twins = dict.fromkeys("ab", LEARNERS["all"])
    runs = ck.compare(twins, ck.Delayed(ck.Adversary(Tiring()), 1), 30, seeds=1).runs
    assert runs["a"][0].recommended.tolist() == runs["b"][0].recommended.tolist() == [0, 1]


def test_a_failing_run_loses_no_other(result):
    learners = LEARNERS | {"flaky": lambda seed: LEARNERS["all"](seed + 0 // seed), "broken": lambda seed: None}
    with pytest.warns(UserWarning, match="3 of 10 runs failed"):
        partial = ck.compare(learners, WORLD, 150, seeds=[4, 0])
    assert [(each.learner, each.seed) for each in partial.failures] == [("broken", 4), ("flaky", 0), ("broken", 0)]
    assert "ZeroDivisionError" in partial.failures[1].error
    assert "0 // seed" in partial.failures[1].traceback
    assert partial.runs["paper"][1].final_regret == result.runs["paper"][1].final_regret
    summary = partial.summary()
    assert summary["failed"].tolist() == [0, 0, 0, 1, 2]
    assert summary.loc["flaky", "difference_mean"] == 0
    assert np.isnan(summary.loc["broken", "regret_mean"])
    assert "3 failed" in repr(partial)
    assert set(partial.to_frame()["learner"]) == {*LEARNERS, "flaky"}


def test_a_learner_that_has_played_is_not_compared_again():
    learner = LEARNERS["all"](0)
    with pytest.warns(UserWarning, match="Build a new one each time"):
        assert len(ck.compare({"same": lambda seed: learner}, WORLD, 5, seeds=2).runs["same"]) == 1


@pytest.mark.parametrize("place", ["log", "terminal", "notebook"])
def test_the_progress_bar_is_silent_only_in_logs(place, monkeypatch, capsys):
    import tqdm.auto  # noqa: F401  It looks for a real notebook when it is first imported.

    stream = io.StringIO()
    stream.isatty = lambda: place == "terminal"
    monkeypatch.setattr(sys, "stderr", stream)
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    ck.compare(LEARNERS, WORLD, 10, seeds=1, progress=False)
    assert stream.getvalue() == ""
    ck.compare(LEARNERS, WORLD, 10, seeds=1)
    assert stream.getvalue() == "" if place == "log" else " rounds/s" in stream.getvalue()
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learners": [ck.FPL]}, "must be a dict"),
        ({"learners": {"FPL": ck.FPL(oracle())}}, "function of the seed"),
        ({"learners": {1: LEARNERS["all"]}}, "must be text"),
        ({"environment": MEANS}, "must be an Environment"),
        ({"environment": ck.Bernoulli([0.5])}, "No run finished.*does not fit"),
        ({"horizon": 0}, "horizon"),
        ({"seeds": 0}, "seeds"),
        ({"seeds": [1, 1]}, "none twice"),
        ({"seeds": 10**12}, "fewer seeds"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"n_jobs": 2, "dask": object()}, "either a number of jobs or a cluster"),
        ({"store": 3}, "name of a folder"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ck.InputError, match=message):
        ck.compare(**{"learners": LEARNERS, "environment": WORLD, "horizon": 5, "seeds": 2} | change)


def test_reprs_say_what_matters_in_one_line(result):
    run, decision = result.runs["all"][0], LEARNERS["all"](0).ask()
    shown = {
        repr(result): ["12 runs of 150 rounds", "'all'"],
        repr(run): [f"regret {run.final_regret:.6g} after 150 rounds", "the best action"],
        repr(decision): ["Decision 1", "4 values"],
        repr(ck.Matching(300, 400)): ["300", "400"],
        repr(ck.Replay(np.zeros((2000, 30)))): ["2,000 rounds of 30 outcomes"],
        repr(ck.Lossy(ck.Delayed(WORLD, 3), 0.1)): ["Lossy(Delayed(<Beta: 4 outcomes>, 3), 0.1)"],
        repr(ck.Absences(ck.Drift(WORLD, every=9), [0.1] * 4)): ["every=9", "<4 values>"],
    }
    for text, parts in shown.items():
        assert all(part in text for part in parts), text
        assert len(text) < 120
