"""A store gives back a run exactly when its set-up is the same."""

import subprocess
import sys
import threading
import types

import games
import numpy as np
import pytest

import cpmkit as ck
from cpmkit.experiments.running import fingerprint, jobs

MEANS = [0.9, 0.7, 0.5, 0.3]
WORLD = ck.Bernoulli(MEANS)


def maker(kind=ck.FPL, problem=None, *, feedback=None, outcomes=None, backend="auto", **options):
    oracle = ck.make_oracle(
        problem or ck.TopK(4, 2), feedback=feedback, outcomes=outcomes or ck.Rewards(), backend=backend
    )
    return lambda seed: kind(oracle, seed=seed, **options)


@pytest.fixture
def played(monkeypatch):
    """The learner's name and the seed of each run that is really simulated."""
    runs = []

    def simulate(learner, *arguments, **options):
        runs.append((learner.name, options["seed"]))
        return ck.simulate(learner, *arguments, **options)

    monkeypatch.setattr(jobs, "simulate", simulate)
    return runs


def test_adding_a_seed_or_a_learner_runs_only_what_is_new(tmp_path, played):
    first = ck.compare({"a": maker(ck.CombUCB)}, WORLD, 20, seeds=2, store=tmp_path)
    played.clear()
    second = ck.compare({"renamed": maker(ck.CombUCB), "b": maker()}, WORLD, 20, seeds=3, store=tmp_path)
    assert played == [("FPL", 0), ("FPL", 1), ("CombUCB", 2), ("FPL", 2)]
    assert [run.reused for run in second.runs["renamed"]] == [True, True, False]
    for old, new in zip(first.runs["a"], second.runs["renamed"], strict=False):
        np.testing.assert_equal(vars(new.estimate), vars(old.estimate))
        np.testing.assert_equal(vars(new) | {"estimate": None}, vars(old) | {"estimate": None, "reused": True})


def test_an_interrupted_experiment_goes_on_where_it_stopped(tmp_path, played):
    def until_ctrl_c(seed):
        if seed == 2:
            raise KeyboardInterrupt
        return maker()(seed)

    with pytest.raises(KeyboardInterrupt):
        ck.compare({"a": until_ctrl_c}, WORLD, 50, seeds=4, store=tmp_path)
    resumed = ck.compare({"a": maker()}, WORLD, 50, seeds=4, store=tmp_path)
    assert [seed for _, seed in played] == [0, 1, 2, 3]
    fresh = ck.compare({"a": maker()}, WORLD, 50, seeds=4)
    assert resumed.to_frame()["regret"].tolist() == fresh.to_frame()["regret"].tolist()


def test_only_a_failed_run_is_tried_again(tmp_path, played):
    with pytest.warns(UserWarning, match="1 of 3 runs failed"):
        ck.compare({"a": lambda seed: maker()(seed + 0 // (seed - 1))}, WORLD, 20, seeds=3, store=tmp_path)
    assert not ck.compare({"a": maker()}, WORLD, 20, seeds=3, store=tmp_path).failures
    assert [seed for _, seed in played] == [0, 2, 1]


def warm(score):
    def make(seed):
        learner = maker(ck.Thompson)(seed)
        learner.observe([[0]], [score])
        return learner

    return make


def scripted(source, **names):
    """Build an adversary as a user's script would, with the same name each time."""
    scope = {"__name__": "__main__", **names}
    exec(source, scope)
    return ck.Adversary(scope["f"])


def set_ups():
    """Build anew set-ups that differ from each other in one thing, and often only deep inside."""
    long = np.full((2000, 4), 0.5)
    changed = long.copy()
    changed[1000, 2] += 1e-12
    learners = [
        maker(),
        maker(resamples=3),
        maker(resamples=4),
        maker(ck.CombUCB),
        maker(problem=ck.TopK(4, 1)),
        maker(problem=ck.Knapsack([1, 1, 1, 1], 2)),
        maker(problem=ck.Knapsack([1, 1, 1, 2], 2)),
        maker(feedback=ck.FullInformation()),
        maker(outcomes=ck.Losses()),
        maker(outcomes=ck.Rewards(0, 2)),
        maker(backend="scipy"),
        lambda seed: maker()(seed + 1),
        warm(0),
        warm(1),
        *(maker(ck.Thompson, feedback=ck.LinearFeedback(lambda action, by=by: by * np.eye(4))) for by in (1, 2)),
    ]
    environments = [
        ck.Bernoulli([0.9, 0.7, 0.5, 0.31]),
        ck.Beta(MEANS),
        ck.Beta(MEANS, concentration=5),
        ck.Empirical([[0, 1]] * 4),
        ck.Empirical([[0.5, 0.5]] * 4),
        ck.Replay(long),
        ck.Replay(changed),
        ck.Delayed(WORLD, 1),
        ck.Delayed(WORLD, 1, randomised=True),
        ck.Absences(WORLD, 0.1, groups=[[0]]),
        ck.Absences(WORLD, 0.1, groups=[[1]]),
        *(scripted(f"f = lambda past: [0, 0, 0, {last}]") for last in (0, 1)),
        *(scripted("f = lambda past: [0, 0, 0, LAST]", LAST=last) for last in (0, 1)),
        *(scripted(f"g = lambda: {last}\nf = lambda past: [0, 0, 0, g()]") for last in (0, 1)),
        *(scripted(f"class F:\n def __call__(self, past): return [{last}] * 4\nf = F()") for last in (0, 1)),
    ]
    base = {"learners": {"a": maker()}, "environment": WORLD, "horizon": 3}
    changes = [{"learners": {"a": each}} for each in learners] + [{"environment": each} for each in environments]
    return [base | each for each in [*changes, {"horizon": 4}, {"best": 1.6}, {"best": 1.6001}]]


def test_a_changed_set_up_is_never_reused_and_an_equal_one_always(tmp_path):
    for expected in (False, True):
        reused = [ck.compare(**each, seeds=1, store=tmp_path).runs["a"][0].reused for each in set_ups()]
        assert reused == [expected] * len(reused)


@pytest.mark.parametrize(
    "source",
    [
        "import settings\nf = lambda past: [settings.LEVEL] * 4",
        "def f(past):\n import settings\n return [settings.LEVEL] * 4",
        "def f(past):\n from settings import LEVEL\n return [LEVEL] * 4",
    ],
)
def test_a_change_in_a_module_of_the_users_is_noticed(source, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings", settings := types.ModuleType("settings"))
    reused = []
    for settings.LEVEL in (0, 1, 0):
        reused += [ck.compare({"a": maker()}, scripted(source), 3, seeds=1, store=tmp_path).runs["a"][0].reused]
    assert reused == [False, False, True]


@pytest.mark.filterwarnings("ignore:.* seek opposite actions")
def test_what_a_shared_oracle_has_cached_changes_nothing(tmp_path, played):
    grid = ck.make_oracle(ck.Matching(2, 2), outcomes=ck.Rewards())
    sums = ck.make_oracle(ck.Matching(2, 2), feedback=ck.Aggregate(1), outcomes=ck.Rewards())
    pairs = [(kind, grid) for kind in (ck.GCB, ck.FPL, ck.Thompson, ck.CombUCB, ck.Exp2, ck.MirrorDescent)]
    pairs += [(kind, sums) for kind in (ck.GCB, ck.PEGE, ck.Thompson)]
    pairs += [(kind, ck.make_oracle(games.pricing(4))) for kind in (ck.CBP, ck.GCB)]
    learners = {str(at): lambda seed, pair=pair: pair[0](pair[1], seed=seed) for at, pair in enumerate(pairs)}
    for _ in range(2):
        ck.compare(learners, ck.Categorical([0.4, 0.3, 0.2, 0.1]), 20, seeds=1, store=tmp_path)
    assert len(played) == len(pairs)


def test_another_version_of_a_library_is_another_set_up(tmp_path, played, monkeypatch):
    ck.compare({"a": maker()}, WORLD, 5, seeds=1, store=tmp_path)
    monkeypatch.setitem(fingerprint.versions(), "numpy", "99")
    assert ck.compare({"a": maker()}, WORLD, 5, seeds=1, store=tmp_path).versions["numpy"] == "99"
    assert len(played) == 2


SCRIPT = """
import os, sys
import cpmkit as ck

oracle = ck.make_oracle(ck.TopK(["a", "b", "c"], 1), outcomes=ck.Rewards(), backend="scipy")
GOOD = {"a", "b", "x", "y"}

def make(seed):
    if seed == int(sys.argv[1]):
        os._exit(9)
    return ck.FPL(oracle, seed=seed)

adversary = ck.Adversary(lambda past: [float(name in GOOD) for name in "abc"])
print([run.reused for run in ck.compare({"a": make}, adversary, 5, seeds=3, store="runs").runs["a"]])
"""


def test_a_new_process_finds_the_runs_of_one_that_died(tmp_path, monkeypatch):
    def start(fatal_seed):
        monkeypatch.setenv("PYTHONHASHSEED", fatal_seed)
        command = [sys.executable, "-c", SCRIPT, fatal_seed]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert start("2").returncode == 9
    assert start("7").stdout.strip() == "[True, True, False]"


def test_a_set_up_that_cannot_be_told_apart_is_refused(tmp_path):
    lock = threading.Lock()
    adversary = ck.Adversary(lambda past: [lock.locked()] * 4)
    with pytest.raises(ck.InputError, match="no telling whether it has changed"):
        ck.compare({"a": maker()}, adversary, 5, seeds=1, store=tmp_path)


def test_an_unusable_store_is_reported_before_any_run(tmp_path, played):
    (tmp_path / "runs.sqlite3").write_text("not a database, " * 100)
    with pytest.raises(ck.StorageError, match="delete it to start again"):
        ck.compare({"a": maker()}, WORLD, 5, seeds=1, store=tmp_path)
    with pytest.raises(ck.StorageError, match="cannot be a folder"):
        ck.compare({"a": maker()}, WORLD, 5, seeds=1, store=tmp_path / "runs.sqlite3")
    assert played == []


def test_a_library_that_is_absent_does_not_stop_a_comparison(tmp_path, played, monkeypatch):
    monkeypatch.setattr(fingerprint, "_LIBRARIES", (*fingerprint._LIBRARIES, "never_installed"))
    monkeypatch.setattr(fingerprint, "versions", fingerprint.versions.__wrapped__)
    for _ in range(2):
        ck.compare({"a": maker(ck.CombUCB)}, WORLD, 20, seeds=1, store=tmp_path)
    assert len(played) == 1


def test_a_package_installed_in_any_folder_counts_by_its_version(tmp_path, monkeypatch):
    # As `pip install --target` leaves it. Its lock could not be fingerprinted as the user's own code.
    source = (
        "import threading\n__version__ = '1'\nLOCK = threading.Lock()\ndef rate():\n    with LOCK:\n        return 2\n"
    )
    for name, text in {
        "vendored/__init__.py": source,
        "vendored-1.dist-info/METADATA": "Name: vendored\nVersion: 1\n",
        "vendored-1.dist-info/RECORD": "vendored/__init__.py,,\n",
        "beside_it.py": source,
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    import beside_it
    import vendored

    first = fingerprint.fingerprint(vendored.rate)
    monkeypatch.setattr(vendored, "__version__", "2")
    fingerprint._release.cache_clear()
    assert fingerprint.fingerprint(vendored.rate) != first
    with pytest.raises(ck.InputError, match="cannot be stored"):
        fingerprint.fingerprint(beside_it.rate)


def test_a_problems_extra_limits_are_part_of_its_fingerprint():
    plain = ck.TopK(4, 2)
    limited = [plain.subject_to({0: 1, 1: 1}, at_most=most) for most in (0, 1)]
    assert len({fingerprint.fingerprint(each) for each in (plain, *limited)}) == 3
