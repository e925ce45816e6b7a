"""`tell` and `status` name lasting changes, and `forget` acts on a known one."""

import numpy as np
import pytest
from click.testing import CliRunner
from command_line import fill, hire, new, refused, run

import cpmkit as ck
from cpmkit.cli.main import main


@pytest.fixture(autouse=True)
def crew(tmp_path, monkeypatch):
    """Three people for three tasks, who all scored about 0.8 for 40 days."""
    monkeypatch.chdir(tmp_path)
    hire("ana", "bo", "cy")
    new()
    rng = np.random.default_rng(0)
    with ck.Study.open("s.study") as study, study.transaction():
        for _ in range(40):
            study.tell(study.ask(), rng.normal(0.8, 0.02, 3))


def test_a_change_is_news_once_and_stays_in_the_status():
    news = []
    for day in range(41, 49):
        asked = run("ask", f"{day}.csv", "--key", f"day {day}")
        fill(f"{day}.csv", *(0.3 if worker == "ana" else 0.8 for _, worker in asked["items"]))
        news += run("tell", f"{day}.csv")["changes"]
    (change,) = news
    assert (change["item"], change["round"], change["key"]) == ("ana", 41, "day 41")
    assert (change["before"], change["after"]) == pytest.approx((0.8, 0.3), abs=0.05)
    assert [each["item"] for each in run("status")["changes"]] == ["ana"]
    lines = CliRunner().invoke(main, ["study", "status", "s.study"]).stdout.splitlines()
    assert lines[2] == "Lasting changes:"
    assert lines[3].startswith("  ana fell from 0.")
    assert lines[3].endswith("starting with decision 41 (day 41).")


def test_status_says_how_bad_a_round_gets():
    assert run("status")["payoff"]["bad_round"] == pytest.approx(2.4 - 1.645 * 0.02 * 3**0.5, abs=0.03)


def test_forget_takes_a_worker_and_refuses_a_stranger():
    assert "anna" in refused("forget", "bo", "anna")
    assert run("forget", "ana")["forgotten"] == [[task, "ana"] for task in ("audio", "images", "text")]
    assert {each["label"][1] for each in run("status", "--all")["estimates"] if each["measured"]} == {"bo", "cy"}
