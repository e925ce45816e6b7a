import pytest
from command_line import ODD_NAMES, fill, hire, means, new, refused, rows, run, save, write

import cpmkit as ck

AUDIT = 'feedback = { type = "Audit", size = 1 }'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*ODD_NAMES)


def recorded():
    with ck.Study.open("s.study") as study:
        return study.observations().reindex(columns=["value", "count"], fill_value=1).to_numpy().tolist()


@pytest.mark.parametrize(("flags", "marked"), [((), 1), *((("--audits", str(n)), min(n, 3)) for n in (0, 2, 9))])
def test_an_audit_sheet_lists_everyone_and_marks_whom_to_check(flags, marked):
    new(AUDIT)
    decision = run("ask", "a.csv", *flags)
    header, *body = rows("a.csv")
    assert header == ["decision", "task", "worker", "audit", "count", "score"]
    assert [[row[1], row[2].lstrip("'")] for row in body] == decision["items"]
    assert [[[row[1], row[2].lstrip("'")]] for row in body if row[3] == "yes"] == decision["probes"]
    assert len(decision["probes"]) == marked
    assert bool(run("status")["pending"]) == bool(marked)
    save("b.csv", [header, *([*row[:4], *((10, 0.7) if row[3] == "yes" else (0, ""))] for row in body)])
    run("tell", "b.csv")
    assert recorded() == [[0.7, 10]] * marked


def test_audits_are_refused_where_they_mean_nothing():
    new()
    assert "--audits needs Audit feedback" in refused("ask", "--audits", "1")
    assert "takes no --key, --audits" in refused("ask", "--decision", "1", "--audits", "0")


def counted(*cells):
    header, *body = rows("a.csv")
    save("b.csv", [[*header, "Count"], *([*row[:-1], *pair] for row, pair in zip(body, cells, strict=True))])
    return "b.csv"


def test_any_sheet_takes_counts_which_change_only_on_purpose():
    new()
    run("ask", "a.csv")
    for cells, fault in [((0.5, 0), "above 0"), ((0.5, "ten"), "not a number"), (("", 0.5), "a count but no value")]:
        assert fault in refused("tell", counted(cells, (0.25, 1), ("", "")))
    assert "this one has none" in refused("tell", counted((0.5, 10), (0.25, ""), ("", "")))
    run("tell", counted((0.5, 10), (0.25, 1), ("", "")))
    fill("a.csv", 0.5, 0.25, 1)
    run("tell", "a.csv")
    assert recorded() == [[0.5, 10], [0.25, 1], [1, 1]]
    assert "was told the count 10 here, not 4" in refused("tell", counted((0.5, 4), ("", ""), ("", "")))
    assert run("tell", "b.csv", "--replace")["decisions"][0]["corrected"] == 1
    run("history", "h.csv")
    assert [float(row[-1]) for row in rows("h.csv")[1:]] == [4, 1, 1]


def test_a_sheet_replaces_a_total_only_on_purpose():
    new()
    run("ask", "a.csv")
    with ck.Study.open("s.study") as study:
        study.tell(1, total=2, counts=5)
    fill("a.csv", 0.5, 0.25, 1)
    assert "was told the total 2" in refused("tell", "a.csv")
    run("tell", "a.csv", "--replace")
    assert recorded() == [[0.5, 1], [0.25, 1], [1, 1]]


def test_a_log_s_counts_weigh_its_values_and_it_still_counts_once():
    new()
    write("old.csv", "task,worker,share\naudio,NA,1\naudio,NA,0\naudio,NA,0")
    run("import", "old.csv")
    write("log.csv", "task,worker,share,count\naudio,NA,1,7\naudio,NA,0,2\naudio,NA,0,")
    assert "row 4, column 'count': Other rows have a count" in refused("import", "log.csv")
    write("log.csv", "task,worker,share,count\naudio,NA,1,7\naudio,NA,0,2\naudio,NA,0,1")
    assert "with other counts" in refused("import", "log.csv")
    run("import", "log.csv", "--replace")
    write("log.csv", "task,worker,share,count\naudio,NA,0,1\naudio,NA,0,2\naudio,NA,1,7\ntext,NA,1,3")
    assert run("import", "log.csv")["imported"] == 1
    assert means() == pytest.approx({("audio", "NA"): 0.7, ("text", "NA"): 1})


def test_a_group_has_one_count_and_a_lone_count_column_is_the_value():
    new()
    write("log.csv", "day,task,worker,score,count\n1,audio,NA,1.5,4\n1,text,007,,5")
    assert "the count 4" in refused("import", "log.csv", "--group", "day")
    write("log.csv", "day,task,worker,score,count\n1,audio,NA,1.5,\n1,text,007,,5")
    run("import", "log.csv", "--group", "day")
    write("clicks.csv", "task,worker,count\nimages,NA,0")
    run("import", "clicks.csv")
    assert recorded() == [[1.5, 5], [0, 1]]


def test_a_decimal_comma_is_not_taken_for_a_value_and_its_count():
    new()
    write("log.csv", "task,worker,score,count\naudio,NA,0,85\ntext,NA,0,5")
    assert "looks like one number" in refused("import", "log.csv")
