import csv
import gzip
import math
import zipfile

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cpmkit import InputError, read_table, write_table
from cpmkit.io import tables
from cpmkit.io.cells import text as file_text

CLEAN = "worker,score\nZoë,0.5\n007,1\nNA,0.25\n"


def saved(folder, content, name="sheet.csv"):
    path = folder / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(folder, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(folder / "book.xlsx")
    return folder / "book.xlsx"


def scores(folder, cells, delimiter=",", **options):
    rows = "".join(f'w{delimiter}"{cell}"\n' for cell in cells)
    return read_table(saved(folder, f"worker{delimiter}score\n{rows}"), ["score"], **options).numbers("score").tolist()


SAVED_FORMS = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "doubled carriage returns": CLEAN.replace("\n", "\r\r\n"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "title": "Scores, week 3, by worker, final\nworker\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,\n\n"),
    "empty first column": "," + CLEAN.replace("\n", "\n,"),
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "case and spaces": ' WORKER , Score \n Zoë\xa0, 0.5\n "007" ,1 \nNA ,25%\n',
    "other order, more columns": "score,note,worker\n0.5,late,Zoë\n1,,007\n0.25,ok,NA",
    "joined files": CLEAN.replace("007", "worker,score\n007"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, form):
    table = read_table(saved(tmp_path, SAVED_FORMS[form]), ["worker", "score"])
    assert table.text("worker") == ["Zoë", "007", "NA"]
    assert table.numbers("score").tolist() == [0.5, 1, 0.25]


def test_gzip_is_unpacked_and_a_cut_one_refused(tmp_path):
    packed = gzip.compress(CLEAN.encode())
    assert len(read_table(saved(tmp_path, packed, "a.csv.gz"), ["worker"])) == 3
    with pytest.raises(InputError, match="not a whole gzip"):
        read_table(saved(tmp_path, packed[:-9], "a.csv.gz"))


@pytest.mark.parametrize(("name", "encoding"), [("Łukasz", "cp1250"), ("田中　太郎", "shift_jis")])
def test_another_encoding_is_an_option(tmp_path, name, encoding):
    path = saved(tmp_path, f"worker\n{name}\n".encode(encoding))
    assert read_table(path, ["worker"], encoding=encoding).text("worker") == [name]
    for wrong in ("utf-8", "no-such-encoding"):
        with pytest.raises(InputError, match=f"cannot be read as '{wrong}'"):
            read_table(path, encoding=wrong)


def test_a_single_column_may_hold_commas(tmp_path):
    assert read_table(saved(tmp_path, "score\n0,5\n2\n"), ["score"]).numbers("score").tolist() == [0.5, 2]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1.234"], ",", [1.234]),
        (["1.234"], "\t", [1.234]),
        (["0,123"], ";", [0.123]),
        (["1,234", "0,5"], ";", [1.234, 0.5]),
        (["1.234", "2.000,5"], ";", [1234, 2000.5]),
        (["1,234", "1,000,000"], ",", [1234, 1e6]),
        (["0,5", "0.25"], ";", [0.5, 0.25]),
        (["1\u202f234,5", "1'234.5", "12,34,567"], ";", [1234.5, 1234.5, 1234567]),
        (["−2", "+3", "1E-3", ".5", "１２", "12,5 %", "TRUE", "no"], ",", [-2, 3, 0.001, 0.5, 12, 0.125, 1, 0]),
    ],
)
def test_numbers_are_read_as_they_are_spelt(tmp_path, cells, delimiter, expected):
    assert scores(tmp_path, cells, delimiter) == expected


@pytest.mark.parametrize(
    ("cells", "delimiter"), [(["1,234"], ","), (["1.234"], ";"), (["1,234", "0.5"], ","), (["1.234", "0,5"], ",")]
)
def test_an_ambiguous_number_is_not_guessed(tmp_path, cells, delimiter):
    with pytest.raises(InputError, match=r"row 2, column 'score': .* could mean 1\.234 or 1234"):
        scores(tmp_path, cells, delimiter)


def test_the_decimal_option_or_another_column_settles_an_ambiguous_number(tmp_path):
    assert scores(tmp_path, ["1,234"], decimal=",") == [1.234]
    assert scores(tmp_path, ["1,234"], decimal=".") == [1234]
    assert read_table(saved(tmp_path, "a;b\n1,234;0,5\n"), ["a"]).numbers("a").tolist() == [1.234]
    with pytest.raises(InputError, match="not a number with the decimal mark"):
        scores(tmp_path, ["0,5"], decimal=".")


@pytest.mark.parametrize("cell", ["inf", "1e999", "1_000", "10²", "½", "1,2,3", "1.2.2026", "5 min", "#DIV/0!", "1 2"])
def test_what_is_no_number_is_refused_with_its_place(tmp_path, cell):
    with pytest.raises(InputError, match=r"sheet\.csv, row 3, column 'score': .* is not a number"):
        scores(tmp_path, ["1", cell])


def test_missing_values_are_nan_only_on_request(tmp_path):
    table = read_table(saved(tmp_path, "Title\n\nworker,Score\na,1.5\nb,\nc,n/a\nd\n"), ["worker", "score"])
    np.testing.assert_equal(table.numbers("score", blank=True), [1.5, np.nan, np.nan, np.nan])
    for read in (table.numbers, table.text, table.integers):
        with pytest.raises(InputError, match="row 5, column 'Score': The cell is empty"):
            read("score")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("wroker,score\na,1\n", "no column 'worker'. Did you mean 'wroker'"),
        ("worker,Score,SCORE\na,1,2\n", "could each be 'score'"),
        ("worker,score\na,0,5\n", "row 2: 3 cells stand under 2 headings"),
        ('worker,score\na,1\n"b,2\nc,3\n', "row 3: a quotation mark is never closed"),
        (b"PK\x03\x04\x00\x00", "A workbook must end in .xlsx"),
    ],
)
def test_a_broken_table_gets_its_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(tmp_path, content), ["worker", "score"])


def test_a_wrong_file_gets_its_cause(tmp_path):
    saved(tmp_path, CLEAN)
    for path, message in [
        (tmp_path / "shet.csv", "Did you mean 'sheet.csv'"),
        (tmp_path, "is a folder"),
        (saved(tmp_path, CLEAN, "text.xlsx"), "not a readable workbook"),
        (saved(tmp_path, CLEAN, "old.xls"), "Save it as .xlsx"),
    ]:
        with pytest.raises(InputError, match=message):
            read_table(path)


def test_an_alias_serves_only_where_the_heading_itself_is_absent(tmp_path):
    options = {"columns": ["source"], "aliases": {"source": ["from"]}}
    assert read_table(saved(tmp_path, "From\na\n"), **options).text("source") == ["a"]
    assert read_table(saved(tmp_path, "From,Source\na,b\n"), **options).text("source") == ["b"]


def test_the_sheet_with_the_columns_is_found_and_its_numbers_are_exact(tmp_path):
    rows = [["Week 3"], [], ["Worker", "Score"], [12, 1.234], ["007", "0,5"], [None, None, None, "a note"]]
    table = read_table(workbook(tmp_path, Notes=[["Read me"]], Data=rows), ["worker", "score"])
    assert (table.text("worker"), table.numbers("score").tolist()) == (["12", "007"], [1.234, 0.5])
    assert table.where(1, "score").endswith("book.xlsx, sheet 'Data', row 5, column 'Score'")


def test_two_fitting_sheets_need_a_choice(tmp_path):
    path = workbook(tmp_path, May=[["score"], [1]], June=[["score"], [2]])
    with pytest.raises(InputError, match=r"\['May', 'June'\]"):
        read_table(path, ["score"])
    assert read_table(path, ["score"], sheet="june").integers("score").tolist() == [2]


def test_a_formula_gives_its_stored_result_and_is_never_taken_for_a_blank(tmp_path):
    path = workbook(tmp_path, Data=[["worker", "score"], ["a", "=1/4"]])
    with pytest.raises(InputError, match="never calculated"):
        read_table(path, ["score"]).numbers("score", blank=True)
    with zipfile.ZipFile(path) as plain, zipfile.ZipFile(tmp_path / "done.xlsx", "w") as calculated:
        for name in plain.namelist():
            calculated.writestr(name, plain.read(name).replace(b"</f>", b"</f><v>0.25</v>"))
    assert read_table(tmp_path / "done.xlsx", ["score"]).numbers("score").tolist() == [0.25]


def test_a_number_formatted_with_leading_zeros_is_the_name_that_it_shows(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["worker"])
    book.active.cell(2, 1, 7).number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx", ["worker"]).text("worker") == ["007"]


NAMES = ["=1+1", "+x", "-5", "@a", "'=1", "'tis", "a;=2", "007", "NA", "Zoë", "#N/A", 'say "a", b', "1e5", "two\nlines"]


@pytest.mark.parametrize("kind", ["csv", "tsv", "xlsx"])
def test_text_and_numbers_come_back_as_written(tmp_path, kind):
    values = [1.234, -2, None, math.nan, np.float64(1e-9), *range(len(NAMES) - 5)]
    write_table(tmp_path / f"a.{kind}", ["name", "value"], zip(NAMES, values, strict=True))
    table = read_table(tmp_path / f"a.{kind}", ["name", "value"])
    assert table.text("name") == NAMES
    np.testing.assert_equal(table.numbers("value", blank=True), np.array(values, dtype=float))


def test_no_written_cell_is_a_formula(tmp_path):
    for kind in ("csv", "xlsx"):
        write_table(tmp_path / f"a.{kind}", ["=name"], [[each] for each in NAMES])
    assert {cell.data_type for (cell,) in openpyxl.load_workbook(tmp_path / "a.xlsx").active} == {"s"}
    for delimiter in ",;":
        with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as stream:
            cells = [cell for row in csv.reader(stream, delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.startswith(tuple("=+-@"))]


@given(
    st.lists(
        st.tuples(
            st.text("ab'\"=+-@;,|\t \n0é", min_size=1).map(str.strip).filter(bool),
            st.floats(allow_nan=False, allow_infinity=False),
        )
    )
)
def test_any_csv_table_comes_back(tmp_path, rows):
    write_table(tmp_path / "a.csv", ["name", "value"], rows)
    table = read_table(tmp_path / "a.csv", ["name", "value"])
    assert list(zip(table.text("name"), table.numbers("value"), strict=True)) == rows


def test_a_failed_write_leaves_the_old_file_and_no_other(tmp_path):
    path = saved(tmp_path, b"old", "a.xlsx")
    with pytest.raises(InputError, match="control character"):
        write_table(path, ["name"], [["fine"], ["\x01"]])
    with pytest.raises(InputError, match="must end in"):
        write_table(tmp_path / "a.pdf", ["name"], [])
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (b"old", [path])


def test_limits_hold_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_DENSE_CELLS", 5)
    with pytest.raises(InputError, match="6 cells in"):
        read_table(saved(tmp_path, CLEAN))
    monkeypatch.setattr(file_text, "MAX_FILE_BYTES", 10_000)
    for path in (saved(tmp_path, gzip.compress(b"a\n" * 6000), "a.csv.gz"), workbook(tmp_path, Data=[["a" * 20_000]])):
        assert path.stat().st_size < 10_000
        with pytest.raises(InputError, match="more than the limit of 10,000"):
            read_table(path)


def test_no_formula_starts_at_a_comma_of_a_file_with_tabs(tmp_path):
    write_table(path := tmp_path / "a.tsv", ["name", "n"], [["a,=1+1", 2], ["b", None]])
    assert path.read_text(encoding="utf-8-sig").splitlines()[1] == '"a,=1+1"\t2'
    table = read_table(path, ["name", "n"])
    assert (table.text("name"), table.text("n", blank=True)) == (["a,=1+1", "b"], ["2", ""])
