import pytest
from command_line import fill, new, refused, rows, run, save, write

import cpmkit as ck

SHOP = """
[problem]
type = "Slate"
items = { file = "shop.csv", column = "product" }
slots = 3
[outcomes]
type = "Rewards"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("shop.csv", "product\na\nb\nc\nd")


def told(*flags):
    return run("tell", "a.csv", *flags)["decisions"][0]["values"]


def test_a_cascade_s_sheet_is_in_display_order_and_needs_only_the_click():
    new('feedback = "Cascade"', SHOP)
    decision = run("ask", "a.csv")
    assert rows("a.csv") == [["decision", "position", "product", "score"]] + [
        ["1", str(at), item, ""] for at, item in enumerate(decision["items"], 1)
    ]
    fill("a.csv", "", 1, 0)
    assert "row 4, column 'score': Nothing is looked at below" in refused("tell", "a.csv")
    fill("a.csv", 0.5, "", "")
    assert "row 2, column 'score': A cascade's values are 0 or 1" in refused("tell", "a.csv")
    fill("a.csv", "", 1, "")
    assert told() == told() == [0, 1, None]
    fill("a.csv", 1, "", "")
    assert "--replace" in refused("tell", "a.csv")
    assert told("--replace") == [1, None, None]
    fill("a.csv", "", "", 1)
    assert told("--replace") == [0, 0, 1]


def test_a_late_click_takes_the_place_of_silence():
    new('feedback = "Cascade"', SHOP)
    decision = run("ask", "a.csv")
    run("expire", "1", "--value", "0")
    fill("a.csv", "", 1, "")
    told()
    means = {each["label"]: each["mean"] for each in run("status")["estimates"]}
    assert [means[each] for each in decision["items"]] == [0, 1, None]


def test_positions_survive_sorting_and_reach_the_control():
    write("old.csv", "Position,product\n3,a\n1,d\n2,b")
    control = '[control]\nitems = { file = "old.csv" }\nshare = 0.999'
    new('feedback = { type = "PositionBias", examination = [1, 0.5, 0.25] }', SHOP + control)
    assert run("ask", "a.csv")["items"] == ["d", "b", "a"]
    fill("a.csv", 1, 0, 0)
    header, *body = rows("a.csv")
    save("a.csv", [header, *reversed(body)])
    assert told() == [1, 0, 0]
    best = run("recommend", "best.csv")["best"]
    assert rows("best.csv")[1:] == [[str(at), item] for at, item in enumerate(best, 1)]
    assert run("status")["best"] == best
    run("report", "r.html")
    with ck.Study.open("s.study") as study:
        assert study.oracle.feedback == ck.PositionBias([1, 0.5, 0.25])
    write("log.csv", "product,position,score\na,3,0")
    assert "has positions" in refused("import", "log.csv")
