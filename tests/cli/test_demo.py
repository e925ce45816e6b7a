import re

import numpy as np
import pytest
from click.testing import CliRunner

import cpmkit as ck
from cpmkit.cli.demos.office import Office
from cpmkit.cli.main import main


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def demo(*arguments, exit_code=0):
    result = CliRunner().invoke(main, ["demo", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def regrets(output):
    return {
        name: float(total.replace(",", ""))
        for name, total in re.findall(r"^(\w.*?)  +([\d,.]+) +[\d,.-]+ +[\d.]+%", output, re.M)
    }


@pytest.mark.parametrize(("name", "learner"), [("crowdsourcing", "GCB"), ("routing", "FPL")])
def test_a_demo_learns_shows_progress_and_saves_its_plot(tmp_path, name, learner):
    output = demo(name, *["--still"] * (name == "crowdsourcing"), "--rounds", 3000, "--runs", 2)
    table = regrets(output)
    assert table["auto_learner (Thompson)"] < 0.2 * table["random play"]
    assert table[f"{learner}, default tuning"] < 0.7 * min(table[f"{learner}, paper's tuning"], table["random play"])
    assert "[5/5] random play" in output
    assert table["hand-written greedy"] < 0.7 * table["random play"]
    assert (tmp_path / f"{name}-regret.png").read_bytes().startswith(b"\x89PNG")


def test_answers_give_the_same_result_however_they_were_saved(tmp_path):
    rows = [("a", "Zoë", 1), ("a", "bo", 0), ("a", "bo", 1), ("b", "Zoë", 0), ("b", "007", 0.5), ("b", "bo", 0)]
    clean = "category,worker,correct\n" + "".join(f"{c},{w},{v}\n" for c, w, v in rows)
    messy = "May\n\nScore;Task;Worker\n" + "".join(f"{v};{c} ;{w}\n".replace(".", ",") for c, w, v in rows[::-1])
    outputs = []
    for text, encoding in ((clean, "utf-8"), (messy, "cp1252")):
        (tmp_path / "answers.csv").write_text(text, encoding=encoding)
        outputs.append(demo("crowdsourcing", "--data", "answers.csv", "--rounds", 200, "--runs", 2))
    assert len(regrets(outputs[0])) == 5
    assert regrets(outputs[0]) == regrets(outputs[1])
    assert re.search(r"b +007 +0\.500 +007 +0\.500\ntotal +1\.500 +1\.500", outputs[1])


def test_answers_that_allow_no_assignment_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text("category,worker,correct\na,x,1\nb,x,1\nc,y,0\nc,z,0\n")
    assert "a.csv has too few workers" in demo("crowdsourcing", "--data", "a.csv", exit_code=1)


def test_the_real_crowd_shows_its_known_optimum(data):
    assert re.search(
        r"total .* 4\.354\n",
        demo("crowdsourcing", "--data", data / "crowd" / "answers.csv", "--runs", 1, "--rounds", 50),
    )


@pytest.mark.parametrize(
    ("city", "target", "free_flow", "flow"),
    [("SiouxFalls", 20, "22.00", False), ("Anaheim", 38, "12.94", True), ("ChicagoSketch", 387, "54.72", True)],
)
def test_a_real_network_runs_without_the_paper_s_tuning(data, city, target, free_flow, flow):
    files = ["--network", data / "roads" / f"{city}_net.tntp"] + flow * ["--flow", data / "roads" / f"{city}_flow.tntp"]
    output = demo("routing", *files, "--source", 1, "--target", target, "--runs", 1, "--rounds", 50, "--plot", "a.svg")
    assert re.search(rf"empty roads +[\d.]+ +{free_flow}  1 ", output)
    assert list(regrets(output)) == [
        "auto_learner (Thompson)",
        "FPL, default tuning",
        "hand-written greedy",
        "random play",
    ]


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("routing --source 1", 2, "need --network"),
        ("routing --network net.tntp --source 1", 2, "both --source and --target"),
        ("routing --network net.tntp --source 1 --target 9", 1, "There is no node '9'"),
        ("routing --backend natve", 1, "Did you mean 'native'"),
        ("routing --plot net.tntp", 1, "--plot must name a file that ends in"),
        ("routing --plot missing/a.png", 1, "There is no folder missing"),
        ("crowdsourcing --data net.tntp", 1, "has no column 'category'"),
    ],
)
def test_a_mistake_stops_the_demo_before_it_plays(tmp_path, arguments, exit_code, message):
    (tmp_path / "net.tntp").write_text("<NUMBER OF LINKS> 1\n1 2 900 1 5 ;\n")
    assert message in demo(*arguments.split(), exit_code=exit_code)
    assert [each.name for each in tmp_path.iterdir()] == ["net.tntp"]


@pytest.mark.parametrize(("last", "message"), [("b,y,70%", "70% need not mean"), ("Total,all,130", "row of totals")])
def test_answers_that_would_be_misread_are_refused(tmp_path, last, message):
    (tmp_path / "a.csv").write_text(f"category,worker,score\na,x,60\nb,y,70\n{last}")
    assert message in demo("crowdsourcing", "--data", "a.csv", exit_code=1)


def test_the_office_is_played_for_a_working_year_many_times():
    output = demo("crowdsourcing")
    table = regrets(output)
    assert "Playing 250 days 20 times, with the seeds 0 to 19" in output
    assert table["auto_learner (Thompson)"] < table["moving average"] < 0.4 * table["random play"]
    assert int(re.search(r"fall in (\d+) of 20 runs", output)[1]) >= 14


def test_the_office_is_as_its_story_says():
    oracle = ck.make_oracle(ck.Matching(5, 8), outcomes=ck.Rewards(0, 50))
    offices = [Office(oracle, seed, 250) for seed in range(100)]
    by_worker = np.array([each.expected.reshape(250, 5, 8).mean(axis=1) / 50 for each in offices])
    steps = by_worker[:, 100] - by_worker[:, 99]
    assert [each.faller for each in offices] == steps.argmin(axis=1).tolist()
    assert steps.min(axis=1).mean() == pytest.approx(-0.25, abs=0.01)
    assert by_worker[:, 0].mean() == pytest.approx(0.78, abs=0.01)
    assert (by_worker[:, 99] - by_worker[:, 0]).std() == pytest.approx(0.03 * (2 - 2 / np.e) ** 0.5, rel=0.15)


def test_a_fleet_learns_the_whole_grid():
    output = demo("routing", "--fleet", "--rounds", 400, "--runs", 1)
    assert "whose ends are any two nodes" in output
    assert regrets(output)["auto_learner (Thompson)"] < 0.2 * regrets(output)["random play"]


def test_a_fleet_follows_a_real_demand(data):
    network, trips = (data / "roads" / f"SiouxFalls_{kind}.tntp" for kind in ("net", "trips"))
    assert len(regrets(demo("routing", "--network", network, "--trips", trips, "--rounds", 30, "--runs", 1))) == 4
    assert "Give a _trips.tntp file" in demo("routing", "--network", network, "--trips", network, exit_code=1)
