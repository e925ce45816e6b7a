"""`cpmkit run` with a sweep, and with environments that supply situations."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from matplotlib.figure import Figure

import cpmkit as ck
from cpmkit.cli.main import main
from cpmkit.config.situations import read_demand
from cpmkit.config.sweep import read_plan

SWEEP = """
horizon = 20
seeds = 2
keep = true
outcomes = "Rewards"
sweep = { arms = [3, 5], tries = [1, 4] }
problem = { type = "TopK", n = "{arms}", k = 2 }
environment = { type = "Bernoulli", means = { uniform = [0.1, 0.9] } }
learners = [{ type = "FPL", resamples = "{tries}" }, "CombUCB"]
"""
TABLE = """
horizon = 3
outcomes = "Rewards"
problem = { type = "TopK", n = ["news", "sport"], k = 1 }
environment = { type = "LabelledTable", file = "visits.csv" }
learners = [{ type = "FPL", hide_context = true }]
"""
FLEET = """
horizon = 30
outcomes = "Losses"
problem = { type = "Paths", edges = [[1, 2], [2, 3], [1, 3]], source = 1, target = 3 }
environment = { type = "Beta", means = [0.1, 0.2, 0.5] }
conditions = [{ type = "Trips", file = "demand.csv" }, { type = "Delayed", rounds = 2 }]
learners = ["FPL"]
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Figure, "savefig", lambda figure, path, **options: path.touch())
    Path("visits.csv").write_text("Sport;Device;age;zip;news\n1;Phone;20,5;7;0\n0;phone ;;8;1\n0;;40;7;1\n")
    Path("demand.csv").write_text("From,To,Trips\n1,3,2\n2,3,1\n1,3,1\n2,2,9\n")


def run(text):
    Path("trial.toml").write_text(text)
    return CliRunner().invoke(main, ["run", "trial.toml"], catch_exceptions=False)


def read(text):
    Path("trial.toml").write_text(text)
    return read_plan(Path("trial.toml"), data=None, horizon=None, seeds=None)


def test_a_sweep_gives_the_librarys_results_and_runs_a_shared_learner_once():
    assert "12 new, 0 reused" in run(SWEEP).stdout
    environment = read(SWEEP).at({"arms": 5, "tries": 4}).environment
    learner = ck.FPL(ck.make_oracle(ck.TopK(5, 2), outcomes=ck.Rewards()), seed=1, resamples=4)
    alone = ck.simulate(learner, environment, 20, seed=1, keep=True)
    runs, rounds = (
        pd.read_csv(f"trial-results/{name}.csv").query("arms == 5 and tries == 4 and learner == 'FPL' and seed == 1")
        for name in ("runs", "rounds")
    )
    assert runs["regret"].tolist() == pytest.approx(alone.regret.tolist())
    assert rounds["payoff"].tolist() == alone.payoffs.tolist()
    assert Path("trial-results/table.md").read_text().startswith("| arms | tries | FPL | CombUCB |")
    assert "4 new, 12 reused" in run(SWEEP.replace("[1, 4]", "[1, 2, 4]")).stdout


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (SWEEP, '"{tries}"', "2", "sweep.tries: Nothing uses this parameter"),
        (SWEEP, "[3, 5]", "3", "sweep.arms: Expected a list"),
        (SWEEP, "[3, 5]", "[3, 1]", "This is at arms = 1, tries = 1."),
        (SWEEP, "seeds = 2", 'seeds = "{arms}"', "seeds: This holds for the whole sweep"),
        (SWEEP, "[1, 4] }", "[1, 4], horizon = [5] }", "also given at the top"),
        (SWEEP, "[0.1, 0.9]", "[0.1]", "environment.means.uniform"),
        (TABLE, ", hide_context = true", "", "set hide_context"),
        (TABLE, '.csv"', '.csv", context = ["agee"]', "Did you mean 'age'"),
        (FLEET, 'file = "demand.csv"', "pairs = [[3, 1]]", "no route from 3 to 1"),
        (FLEET, 'file = "demand.csv"', 'pairs = [["1", 7]]', "conditions[1].pairs"),
    ],
)
def test_a_mistake_is_reported_before_any_run(text, old, new, message):
    done = run(text.replace(old, new))
    assert done.exit_code == 1
    assert message in done.stderr
    assert not Path("trial-results").exists()


def test_a_tables_columns_become_quantities_and_categories():
    table = read(TABLE.replace('.csv"', '.csv", categories = ["ZIP"]')).first.environment
    assert [list(each.values()) for each in table._contexts] == [["Phone", 20.5, "7"], ["Phone", "8"], [40, "7"]]
    assert table.rows.table.tolist() == [[0, 1], [1, 0], [1, 0]]
    assert np.array_equal(
        read(TABLE.replace('.csv"', '.csv", context = ["z*"]')).first.environment._contexts, [[7], [8], [7]]
    )
    assert "against each round's own optimum" in run(TABLE).stdout


def test_demand_is_summed_from_a_table_or_a_tntp_file():
    Path("a_trips.tntp").write_text("<NUMBER OF ZONES> 3\n\nOrigin 1\n 1 : 5; 2 : 0.0;\n 3 : 3.0;\nOrigin \t2\n3:1;\n")
    roads = read(FLEET).first.oracles["FPL"].problem
    for name in ("demand.csv", "a_trips.tntp"):
        assert read_demand(Path(name), roads) == {(1, 3): 3, (2, 3): 1}
    assert run(FLEET).exit_code == 0


def test_anaheims_demand_adds_up_to_its_published_total(data):
    roads = ck.read_tntp(data / "roads" / "Anaheim_net.tntp", 1, 2).problem
    assert sum(read_demand(data / "roads" / "Anaheim_trips.tntp", roads).values()) == pytest.approx(104_694.4)


def test_a_rules_setting_can_be_swept_and_its_use_is_printed():
    rule = 'rules = [{ type = "Switching", cost = "{tries}" }]'
    done = run(SWEEP.replace('resamples = "{tries}" }, "CombUCB"', rule + " }").replace("[3, 5]", "[5]"))
    runs = read(Path("trial.toml").read_text()).run(store="trial-results").at(tries=4).runs["FPL"]
    assert runs[0].standing[0].figures["paid"] == 4 * runs[0].moves
    assert f"FPL with seed 0, Switching: {runs[0].moves} moves so far" in done.stdout


def test_the_files_rules_hold_for_each_learner_without_its_own():
    text = SWEEP.replace('"{tries}" }', '"{tries}", rules = [] }') + '[[rules]]\ntype = "Switching"\ncost = 1\n'
    assert [len(maker(0).standing()) for maker in read(text).first.makers.values()] == [0, 1]


def test_demand_under_an_unknown_heading_is_not_dropped_in_silence():
    Path("demand.csv").write_text("From,To,Vehicles\n1,3,200\n2,3,1\n")
    with pytest.warns(UserWarning, match="'Vehicles'. Every row is one trip"):
        read(FLEET)
    Path("demand.csv").write_text("Trip id,From,To,Driver\n1,1,3,ana\n2,2,3,bo\n")
    assert read(FLEET).first.environment.environment.pairs == [(1, 3), (2, 3)]
