import random
import shutil
from collections import Counter
from pathlib import Path

import pytest
from command_line import CREW, ODD_NAMES, fill, hire, means, new, refused, rows, run, write

import cpmkit as ck

RELEASED = Path(__file__).parents[1] / "saving" / "formats" / "version-1"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*ODD_NAMES)


def log(lines, name="a.csv"):
    write(name, "\n".join(["task,worker,score", *lines]))
    return name


def recorded():
    with ck.Study.open("s.study") as study:
        return Counter(
            f"{task},{worker},{x:g}" for ((task, worker),), x in study.observations()[["probe", "value"]].to_numpy()
        )


def test_a_log_counts_once_when_repeated_sorted_or_grown_and_can_be_corrected():
    new()
    lines = ["audio,007,1", "audio,007,0", "audio,007,1", "text,NA,0.5"]

    def imported(name, content, *options):
        return run("import", log(content, name), *options)["imported"]

    assert imported("a.csv", lines) == 4
    assert imported("a.csv", lines) == imported("copy.csv", sorted(lines)) == 0
    assert imported("a.csv", [*lines, "audio,007,0"]) == 1
    assert means() == {("audio", "007"): 0.5, ("text", "NA"): 0.5}
    write("a.csv", Path("a.csv").read_text().replace("007,0", "007,0.5"))
    assert "--replace" in refused("import", "a.csv")
    assert run("import", "a.csv", "--replace")["replaced"] == 5
    assert run("import", "a.csv")["repeated"] == 5
    assert means() == {("audio", "007"): 0.75, ("text", "NA"): 0.5}
    assert imported("copy.csv", lines, "--again") == 4
    assert run("history", "all.csv")["values"] == len(rows("all.csv")) - 1 == 9


def test_a_correction_in_the_grown_part_of_a_log_does_not_count_that_part_twice():
    new()
    run("import", log(["audio,NA,1"]))
    run("import", log(["audio,NA,1", "text,NA,0", "text,007,0"]))
    right = ["audio,NA,1", "text,NA,0.5", "text,007,0"]
    assert "--replace" in refused("import", log(right))
    run("import", "a.csv", "--replace")
    assert recorded() == Counter(right)
    assert "count twice" in refused("import", log(["audio,NA,1", "text,007,0"]))


@pytest.mark.parametrize("seed", range(2))
def test_a_running_log_is_held_once_through_corrections_sorting_hires_and_leavers(seed):
    dice, everyone = random.Random(seed), ["007", "NA", "Zoë", "a", "b", "c"]
    hire(*everyone[:4])
    new()
    lines = ["audio,007,1"]
    for _ in range(12):
        replace = len(lines) > 1 and dice.random() < 0.5
        if replace:
            row = dice.randrange(len(lines))
            lines[row] = f"{lines[row].rpartition(',')[0]},{dice.randrange(10) / 10:g}"
            dice.shuffle(lines)
        lines += [f"audio,{dice.choice(everyone)},{dice.randrange(10) / 10:g}" for _ in range(3)]
        run("import", log(lines), "--skip-unknown", *["--replace"] * replace)
        hire("007", *dice.sample(everyone[1:], 3))
        run("migrate", "s.toml")
    hire(*everyone)
    run("migrate", "s.toml")
    assert run("import", "a.csv")["unknown"] == 0
    assert recorded() == Counter(lines)


def test_a_leaver_in_the_old_rows_of_a_log_is_no_stranger_and_can_be_corrected_in_a_wider_range():
    new()
    run("import", log(["audio,007,1", "text,NA,0"]))
    hire("NA", "Zoë", "new")
    write("s.toml", Path("s.toml").read_text().replace('"Rewards"', '"Rewards"\nhigh = 2'))
    run("migrate", "s.toml")
    run("import", log(["audio,7,1.5", "text,NA,0", "text,new,1"]), "--replace")
    assert recorded() == Counter(["audio,007,1.5", "text,NA,0", "text,new,1"])


def test_a_log_with_a_stranger_a_wild_value_or_a_decision_is_refused():
    new()
    write("a.csv", "task,worker,right\naudio,007,1\ntext,Zoe,0\n")
    assert "row 3, column 'worker': There is no worker 'Zoe'. Did you mean 'Zoë'?" in refused("import", "a.csv")
    assert run("import", "a.csv", "--skip-unknown") == {
        "imported": 1,
        "repeated": 0,
        "replaced": 0,
        "unknown": 1,
        "withdrawn": 0,
    }
    write("b.csv", "task,worker,score\naudio,007,\ntext,NA,50\n")
    assert "row 3, column 'score': 50 is outside" in refused("import", "b.csv")
    run("ask", "sheet.csv")
    fill("sheet.csv", 1, 1, 1)
    assert "count twice" in refused("import", "sheet.csv")


def test_routes_with_trip_totals_parallel_links_and_a_closed_road():
    write("links.csv", "from,to\nA,B\nB,C\nA,C\nA,C\n")
    roads = '[problem]\ntype = "Paths"\nfile = "links.csv"\nsource = "A"\ntarget = "C"'
    new('feedback = "FullBandit"\noutcomes = { type = "Losses", high = 60 }', roads)
    write("trips.csv", "trip,from,to,minutes\n1,A,B,12\n1,B,C,\n2,A,B,14\n2,B,C,14\n3,A,C,55\n4,A,C,50\n")
    assert run("import", "trips.csv", "--group", "trip")["imported"] == 4
    assert ck.Study.open("s.study").observations()["probe"].map(len).tolist() == [2, 2, 1, 1]
    run("status", "--picture", "a.svg")
    assert len(run("ask", "a.csv", "--absent", "B", "--absent", "A->C")["items"][0]) == 3
    write("links.csv", "from,to\nA,B\nB,C\n")
    assert len(run("migrate", "s.toml")["removed"]) == 2
    fill("a.csv", "", 40)
    assert run("tell", "a.csv")["decisions"][0]["values"] == [40]


def test_a_study_of_the_first_release_takes_its_sheet_and_knows_its_log():
    for source, name in (
        ("commands.study", "s.study"),
        ("commands-log.csv", "log.csv"),
        ("commands-sheet.csv", "a.csv"),
    ):
        shutil.copy(RELEASED / source, name)
    before = recorded()
    assert run("import", "log.csv") == {"imported": 0, "repeated": 30, "replaced": 0, "unknown": 0, "withdrawn": 0}
    assert recorded() == before
    fill("a.csv", *[f"0.{digit}" for digit in range(1, 10)])
    run("tell", "a.csv")
    assert recorded() == before + Counter(",".join(row[2:]) for row in rows("a.csv")[1:])
    assert run("status")["pending"] == []


def test_logs_that_are_joined_in_any_order_add_only_the_surplus():
    new()
    may, june = ["audio,NA,1", "audio,NA,1", "text,007,0"], ["text,NA,0.5", "audio,NA,1"]
    run("import", log(may, "may.csv"))
    run("import", log(june, "june.csv"))
    everything = ["text,007,0", *june, *may[::-1]]
    assert run("import", log(everything, "all.csv")) == {
        "imported": 1,
        "repeated": 5,
        "replaced": 0,
        "unknown": 0,
        "withdrawn": 0,
    }
    assert recorded() == Counter(everything)
    assert "--replace" in refused("import", log(["images,NA,1", *everything[:-1], "audio,NA,0"], "all.csv"))


@pytest.mark.parametrize("seed", range(3))
def test_a_replaced_log_leaves_what_importing_only_its_last_version_would(seed):
    dice = random.Random(seed)
    new()
    other = ["images,NA,0.25"]
    run("import", log(other, "other.csv"))
    lines, name = ["audio,NA,1"], "0.csv"
    run("import", log(lines, name))
    for day in range(1, 12):
        replace = dice.random() < 0.5
        lines = dice.sample(lines, max(len(lines) - 2 * replace, 0))
        lines[:0] = [f"audio,{dice.choice(ODD_NAMES[:3])},{dice.randrange(3) / 2:g}" for _ in range(dice.randint(1, 3))]
        name = name if replace else f"{day}.csv"
        run("import", log(lines, name), *["--replace"] * replace)
        assert recorded() == Counter(lines + other)
    values = {worker: [float(each.split(",")[2]) for each in lines if worker in each] for worker in ODD_NAMES[:3]}
    expected = {("audio", worker): sum(each) / len(each) for worker, each in values.items() if each}
    assert means() == pytest.approx(expected | {("images", "NA"): 0.25})


def test_a_row_can_go_to_a_later_hire_and_a_whole_log_can_be_withdrawn():
    new()
    run("import", log(["audio,NA,1", "text,007,0"]))
    hire(*ODD_NAMES, "new")
    run("migrate", "s.toml")
    done = run("import", log(["audio,NA,1", "text,new,0"]), "--replace")
    assert (done["imported"], done["replaced"], done["withdrawn"]) == (1, 1, 1)
    assert means() == {("audio", "NA"): 1, ("text", "new"): 0}
    assert run("import", log([]), "--replace")["withdrawn"] == 2
    assert means() == {}
    assert "nothing to replace" in refused("import", log(["audio,NA,1"], "b.csv"), "--replace")


def test_replacing_one_of_several_logs_of_one_name_keeps_the_others():
    new()
    monday, tuesday = ["audio,NA,1", "text,007,0"], ["images,NA,0", "text,Zoë,1"]
    run("import", log(monday))
    run("import", log(tuesday))
    run("import", log(monday[:1]), "--replace")
    assert recorded() == Counter(monday[:1] + tuesday)


def test_names_that_differ_only_in_case_keep_their_own_rows():
    hire("ab", "AB", "c")
    new(body=CREW.replace('"worker" }', '"worker", match_case = true }'))
    run("import", log(["audio,ab,1", "audio,AB,0"]))
    run("import", log(["audio,AB,1", "audio,ab,0"]), "--replace")
    assert means() == {("audio", "ab"): 0, ("audio", "AB"): 1}


def test_no_hint_is_sought_for_names_that_are_skipped(monkeypatch):
    new()
    monkeypatch.delattr("difflib.get_close_matches")
    assert run("import", log(["audio,NA,1", "audio,x,1", "y,NA,1"]), "--skip-unknown")["unknown"] == 2


def test_rows_that_the_first_release_skipped_are_imported_once_their_name_joins():
    new()
    with ck.Study.open("s.study") as study:
        study.observe([[("audio", "NA")]], [1], key="a.csv #1")
        note = {"name": "a.csv", "size": 2, "parent": None, "keys": ["a.csv #1"], "skipped": {"text->new": 1}}
        study.notes |= {"logs": [note]}
    hire(*ODD_NAMES, "new")
    run("migrate", "s.toml")
    lines = ["audio,NA,1", "text,new,0.5"]
    assert [run("import", log(lines))["imported"] for _ in range(2)] == [1, 0]
    assert recorded() == Counter(lines)


def test_a_log_of_the_first_release_can_grow_at_the_top_and_lose_a_row():
    shutil.copy(RELEASED / "commands.study", "s.study")
    before = recorded()
    header, first, *rest = (RELEASED / "commands-log.csv").read_text().splitlines()
    write("log.csv", "\n".join([header, "text,w03,0.1", first, *rest]))
    assert run("import", "log.csv")["imported"] == 1
    write("log.csv", "\n".join([header, "text,w03,0.1", *rest]))
    run("import", "log.csv", "--replace")
    assert recorded() == before + Counter(["text,w03,0.1"]) - Counter([first])
