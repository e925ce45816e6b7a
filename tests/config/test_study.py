import pytest
from command_line import CREW, ODD_NAMES, hire, new, refused, write


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hire(*ODD_NAMES)


@pytest.mark.parametrize("roster", [["7", "NA", "Zoë", "=1+1"], ["007", "NA", "zoë", "=1+1"]])
def test_a_respelt_name_is_not_taken_for_a_newcomer(roster):
    new()
    hire(*roster, "new")
    assert "Restore the spelling" in refused("migrate", "s.toml")


def test_a_roster_with_a_row_of_totals_or_without_its_column_is_refused():
    write("s.toml", CREW)
    write("workers.csv", "worker,shifts\na,1\nb,1\nc,1\nTotal,3")
    assert "row 5, column 'worker': 'Total' looks like a row of totals" in refused("new", "s.toml")
    write("s.toml", CREW.replace('{ file = "workers.csv", column = "worker" }', '"workers.csv"'))
    assert '{ file = "workers.csv", column =' in refused("new", "s.toml")


def test_a_note_or_an_inactive_worker_is_not_hired():
    new()
    hire(*ODD_NAMES, "", "Ask Kim first")
    assert "row 7, column 'worker': 'Ask Kim first' looks like a note" in refused("migrate", "s.toml")
    write("workers.csv", "worker,Active\na,yes\nb,yes\nc,no\nd,yes")
    assert "row 4, column 'Active': This says 'no'" in refused("migrate", "s.toml")


def test_names_that_no_sheet_could_tell_apart_are_refused_at_once():
    write("s.toml", CREW.replace('"images"', '" text"'))
    assert "problem: The task ' text' could be any of [' text', 'text']" in refused("new", "s.toml")
