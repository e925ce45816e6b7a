"""What a workbook stores in another way than it shows."""

import openpyxl
import pandas as pd
import pytest
import xlsxwriter

from cpmkit.core.errors import InputError
from cpmkit.io.tables import read_table, write_table


@pytest.mark.parametrize("mode", ["auto", "manual"])
def test_the_zero_in_place_of_a_formulas_result_is_no_number_and_no_name(tmp_path, mode):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.set_calc_mode(mode)
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["worker", "score", "typed", "given", "array"])
        sheet.write_row(1, 0, ['="a"&"b"', "=3/4", 0])
        sheet.write_formula(1, 3, "=1/4", value=0.25)
        sheet.write_array_formula("E2:E3", "{=C2:C3+1}")
    table = read_table(path)
    with pytest.raises(InputError, match=r"row 2, column 'score'.*never calculated"):
        table.numbers("score", blank=True)
    with pytest.raises(InputError, match=r"row 2, column 'array'.*never calculated"):
        table.text("array")
    assert "never calculated" in table.text("array", blank=True)[1]
    assert [table.numbers(each, blank=True)[0] for each in ("typed", "given")] == [0, 0.25]


def test_a_calculated_zero_is_a_number(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.calc_on_load = False
        book.add_worksheet().write_column(0, 0, ["score", "=1-1"])
    assert read_table(path).numbers("score").tolist() == [0]


def merged(folder, rows, *areas):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for area in areas:
        book.active.merge_cells(area)
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


def test_a_merged_cell_counts_in_every_row_and_column_that_it_covers(tmp_path):
    rows = [["Scores"], ["team", "worker", "audio", "text"], ["red", "ana", 0.5], [None, "bo", 1, 0.25]]
    table = read_table(merged(tmp_path, rows, "A1:D1", "A3:A4", "C3:D3"))
    assert (table.columns, table.text("team"), table.numbers("text").tolist()) == (rows[1], ["red"] * 2, [0.5, 0.25])


def test_cells_merged_only_for_their_looks_count_once(tmp_path):
    rows = [["worker", None, "score"], ["ana", None, 0.5], [], ["bo", None, 1]]
    table = read_table(merged(tmp_path, rows, "A1:B1", "A2:B3", "C2:C3", "A4:B4"), ["worker", "score"])
    assert (table.text("worker"), table.numbers("score").tolist()) == (["ana", "bo"], [0.5, 1])


def test_escaped_characters_are_read_as_themselves(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["worker\r", "ana\r\n", "b\r\no", "First_x0020_name"])
    assert read_table(path, ["worker"]).text("worker") == ["ana", "b\r\no", "First_x0020_name"]


def test_text_that_looks_like_an_escape_comes_back(tmp_path):
    names = ["a_x000D_b", "_x005F_", "_x0041_x000A_"]
    write_table(tmp_path / "a.xlsx", ["name"], [[each] for each in names])
    assert read_table(tmp_path / "a.xlsx").text("name") == names


@pytest.mark.parametrize("character", ["\ufffe", "\uffff", "\ud800"])
def test_a_character_that_would_make_a_workbook_unreadable_is_refused(tmp_path, character):
    with pytest.raises(InputError, match="cannot hold"):
        write_table(tmp_path / "a.xlsx", ["name"], [[f"a{character}"]])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.csv", "a.xlsx"])
@pytest.mark.parametrize("rows", [[1, 2], ["ana", "bo"], [{"name": "ana"}], pd.DataFrame({"name": ["ana"]}), None])
def test_rows_that_are_no_lists_of_cells_are_refused(tmp_path, name, rows):
    with pytest.raises(InputError, match="must be a list of"):
        write_table(tmp_path / name, ["name"], rows)
    assert not list(tmp_path.iterdir())


def test_headings_that_are_merged_over_two_rows_are_no_data(tmp_path):
    book = openpyxl.Workbook()
    for row in (["name", "score", "shift"], [None, None, "from", "to"], ["ana", 0.5, 9, 17]):
        book.active.append(row)
    for area in ("A1:A2", "B1:B2", "C1:D1"):
        book.active.merge_cells(area)
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", ["name", "score"])
    assert (table.text("name"), table.numbers("score").tolist()) == (["ana"], [0.5])
