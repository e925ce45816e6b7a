"""`cpmkit run`: the library's results from a file, and each mistake reported by its key."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure
from matplotlib.image import imread

import cpmkit as ck
from cpmkit.cli.main import main
from cpmkit.config.sweep import read_plan

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "examples"
ANSWERS = "worker,task,correct\nana,text,1\nana,audio,0\nana,audio,1\nbo,text,0\nbo,text,1\nbo,audio,1\n"
FILE = """
horizon = 40
seeds = 2
outcomes = "Rewards"
title = 'From $\\oops$ to $'

[problem]
type = "Matching"
left = ["ana", "bo"]
right = ["audio", "text"]

[environment]
type = "Empirical"
file = "answers.csv"

[[conditions]]
type = "Delayed"
rounds = 2

[[learners]]
type = "Thompson"
feedback = { type = "Aggregate", size = 1 }

[[learners]]
name = "paper"
type = "FPL"
tuning = "paper"
bound = true
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("answers.csv").write_text(ANSWERS)


@pytest.fixture
def undrawn(monkeypatch):
    """Skip the rendering, which takes most of a small experiment's time."""
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **options: path.touch())


def run(text, *options):
    Path("trial.toml").write_text(text)
    return CliRunner().invoke(main, ["run", "trial.toml", *options], catch_exceptions=False)


def test_a_file_gives_the_librarys_results_with_plots_and_versions():
    done = run(FILE)
    assert (done.exit_code, done.stderr) == (0, "")
    single, sums = (
        ck.make_oracle(ck.Matching(2, 2), feedback=each, outcomes=ck.Rewards()) for each in (None, ck.Aggregate(1))
    )
    learners = {
        "Thompson": lambda seed: ck.Thompson(sums, seed=seed),
        "paper": lambda seed: ck.FPL(single, seed=seed, tuning="paper", horizon=40),
    }
    expected = ck.compare(learners, ck.Delayed(ck.Empirical([[0, 1], [1], [1], [0, 1]]), 2), 40, seeds=2)
    out = Path("trial-results")
    summary = pd.read_csv(out / "summary.csv", index_col="learner").drop(columns="seconds")
    metrics = {"switches": lambda run: run.switches, "moves": lambda run: run.moves}
    pd.testing.assert_frame_equal(summary, expected.summary(metrics=metrics).drop(columns="seconds"), check_dtype=False)
    assert pd.read_csv(out / "runs.csv")["regret"].tolist() == pytest.approx(expected.to_frame()["regret"].tolist())
    assert f"{summary.loc['paper', 'regret_mean']:.2f} ±" in done.stdout
    assert json.loads((out / "versions.json").read_text())["numpy"] == np.__version__
    assert all(imread(out / f"{name}.png").std() > 0.05 for name in ("regret", "regret-log", "matching"))


def test_a_second_call_runs_only_what_is_new(undrawn):
    pytest.importorskip("pyarrow")
    assert "4 new, 0 reused" in run(FILE, "--parquet").stdout
    assert len(pd.read_parquet("trial-results/runs.parquet")) == 4 * 40
    assert "5 new, 4 reused" in run(FILE + '[[learners]]\ntype = "CombUCB"', "--seeds", "3").stdout
    assert not Path("trial-results/runs.parquet").exists()
    Path("answers.csv").write_text(ANSWERS + "bo,audio,0\n")
    assert "4 new, 0 reused" in run(FILE).stdout


def test_failed_runs_are_listed_and_the_rest_reported(undrawn, monkeypatch):
    monkeypatch.setattr(ck.FPL, "_learn", lambda *arguments: 1 / 0)
    done = run(FILE)
    assert done.exit_code == 1
    assert "2 of the runs failed" in done.stderr
    assert "ZeroDivisionError" in Path("trial-results/failures.txt").read_text()
    assert pd.read_csv("trial-results/summary.csv")["runs"].tolist() == [2, 0]


def test_a_users_file_is_not_replaced():
    Path("summary.csv").write_text("mine")
    assert "Choose another folder" in run(FILE, "--out", ".").stderr
    assert Path("summary.csv").read_text() == "mine"


def test_every_kind_of_environment_and_condition_can_be_named():
    def environment(kind, conditions=""):
        text = FILE.replace('type = "Empirical"\nfile = "answers.csv"', kind)
        Path("trial.toml").write_text(
            text.replace('type = "Delayed"\nrounds = 2', conditions or 'type = "Lossy"\nprobability = 0')
        )
        return read_plan(Path("trial.toml"), data=None, horizon=None, seeds=None).first.environment

    Path("means.csv").write_text("task,worker,p\ntext,bo,0.4\naudio,bo,0.3\ntext,ana,0.2\naudio,ana,0.1\n")
    means = 'means = { file = "means.csv", column = "p" }'
    for kind in (
        f'type = "Bernoulli"\n{means}',
        f'type = "Beta"\n{means}\nconcentration = 9',
        f'type = "Gaussian"\n{means}\nsd = 0.01',
        'type = "Categorical"\np = [0.1, 0.2, 0.3, 0.4]',
    ):
        built = environment(kind).environment
        assert (type(built).__name__, built.means.tolist()) == (kind.split('"')[1], pytest.approx([0.1, 0.2, 0.3, 0.4]))
    drift = 'type = "Drift"\nafter = 5\nto = { type = "Beta", means = [1, 0, 0, 1] }'
    absences = 'type = "Absences"\nprobability = 0.1\ngroups = [[["ana", "text"], ["bo", "text"]]]'
    assert (
        repr(environment(f'type = "Bernoulli"\n{means}', f"{drift}\n[[conditions]]\n{absences}"))
        == "Absences(Drift(<Bernoulli: 4 outcomes>, to=<Beta: 4 outcomes>, after=5, over=0), 0.1)"
    )


@pytest.mark.parametrize(
    ("right", "wrong", "key", "words"),
    [
        ("horizon = 40", "horizon = 0", "horizon", "at least 1"),
        ("horizon = 40", "", "horizon", "missing"),
        ("horizon = 40", "horizon = 9e18", "horizon", "Lower the horizon"),
        ("horizon = 40", "horizn = 40", "horizn", "Did you mean 'horizon'"),
        ("seeds = 2", "seeds = [1, 1]", "seeds", "none twice"),
        ("seeds = 2", 'seeds = "two"', "seeds", "whole number"),
        ("seeds = 2", 'best = "nobody"', "best.backend", "nobody"),
        ("seeds = 2", "best = nan", "best", "nan"),
        ('outcomes = "Rewards"', "", "outcomes", "missing"),
        ('outcomes = "Rewards"', 'outcomes = { type = "Rewards", high = 0.5 }', "environment", "Widen the range"),
        ('"Empirical"', '"Empiricl"', "environment.type", "Did you mean 'Empirical'"),
        ('"answers.csv"', '"gone.csv"', "environment.file", "--data"),
        ('"answers.csv"', '"answers.csv"\nvalue = "score"', "environment.file", "score"),
        ('"answers.csv"', '"answers.csv"\nsheets = "x"', "environment.sheets", "Did you mean 'sheet'"),
        ('"Empirical"\nfile = "answers.csv"', '"Bernoulli"\nmeans = [0.5]', "environment.means", "4"),
        ('"Empirical"\nfile = "answers.csv"', '"Bernoulli"\nmeans = [0, 0, 0, 2]', "environment.means", "0 to 1"),
        ('"Empirical"\nfile = "answers.csv"', '"Bernoulli"\nmeans = 0.5', "environment.means", "list"),
        ("rounds = 2", "rounds = -2", "conditions[1].rounds", "-2"),
        ("rounds = 2", "round = 2", "conditions[1].round", "Did you mean 'rounds'"),
        ('"Delayed"\nrounds = 2', '"Lossy"\nprobability = 5', "conditions[1].probability", "0.05"),
        ('"Delayed"\nrounds = 2', '"Absences"\nprobability = 0.1\ngroups = [["x"]]', "conditions[1]", "'x'"),
        ('"Thompson"', '"Thomson"', "learners[1].type", "Did you mean 'Thompson'"),
        ('"Thompson"', '"CombUCB"', "learners[1]", "needs SemiBandit"),
        ('"Thompson"', '"Thompson"\nbound = true', "learners[1].bound", "GCB and FPL"),
        ("size = 1", "size = 0", "learners[1].feedback", "size"),
        ('name = "paper"', 'name = "Thompson"', "learners[2].name", "also called"),
        ('tuning = "paper"', 'tuning = "papr"', "learners[2].tuning", "paper"),
        ("seeds = 2", "best = 70", "best", "no action can do better than 2"),
        ("[[conditions]]", "[conditions]", "conditions", "double brackets"),
        ("rounds = 2", "rounds = 2\nseeds = 5", "conditions[1].seeds", "above the first [table]"),
        ("bound = true", 'outcomes = "Losses"', "learners[2].outcomes", "opposite"),
        ("bound = true", 'bound = true\nvariant = "trix"', "learners[2].bound", "this variant"),
        ("bound = true", "bound = true\nresamples = 3", "learners[2].bound", "this resamples"),
        ("bound = true", "bound = true\nhorizon = 9", "learners[2].bound", "this horizon"),
        ('"FPL"', '"GCB"\nalpha = 0.1', "learners[2].bound", "this alpha"),
        ("bound = true", "seed = 1", "learners[2].seed", "set seeds at the top"),
        ("bound = true", "seeds = 5", "learners[2].seeds", "above the first [table]"),
        ("bound = true", "resample = 5", "learners[2].resample", "Did you mean 'resamples'"),
    ],
)
def test_a_mistake_is_reported_by_key_before_anything_is_written(right, wrong, key, words):
    done = run(FILE.replace(right, wrong, 1))
    assert done.exit_code == 1
    assert done.stderr.startswith(f"Error: trial.toml, {key}: ")
    assert words in done.stderr
    assert not Path("trial-results").exists()


@pytest.mark.parametrize(("name", "picture"), [("crowd", "matching.png"), ("abilene", "route.png")])
def test_the_examples_run_on_the_public_data(name, picture, data, undrawn):
    done = run((EXAMPLES / f"{name}.toml").read_text(), "--data", str(data / name), "--horizon", "150", "--seeds", "1")
    assert done.exit_code == 0
    assert "5 new" in done.stdout
    assert "Not used" not in done.stderr
    assert Path("trial-results", picture).exists()


def test_the_examples_have_the_known_optima(data):
    crowd, abilene = (
        read_plan(EXAMPLES / f"{name}.toml", data=data / name, horizon=None, seeds=None).first
        for name in ("crowd", "abilene")
    )
    accuracies, loads = crowd.environment.means, abilene.environment.table.sum(axis=0)
    assert next(iter(crowd.oracles.values())).best(accuracies)[0].cost == pytest.approx(4.354461)
    assert next(iter(abilene.oracles.values())).best(loads)[0].cost == pytest.approx(135.43, abs=0.005)
    assert abilene.horizon == 7 * 24 * 12


def test_percentages_are_read_on_the_scale_of_the_outcomes():
    Path("answers.csv").write_text(ANSWERS.replace(",1\n", ",80%\n"))
    Path("trial.toml").write_text(FILE.replace('"Rewards"', '{ type = "Rewards", high = 100 }'))
    experiment = read_plan(Path("trial.toml"), data=None, horizon=None, seeds=None).first
    assert experiment.environment.means.tolist() == [40, 80, 80, 40]
