"""Tables that look fine cell by cell: percentages, split numbers, notes among names, and names that look alike."""

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpmkit as ck
from cpmkit.io import _header, tables
from cpmkit.io._rosters import listed_names
from cpmkit.io.cells import grid
from cpmkit.io.elements import ElementColumns

ONE = ck.TopK(["a"], 1)


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8")
        return tmp_path / "a.csv"

    return save


@pytest.mark.parametrize(
    ("plain", "outcomes", "meant"),
    [(0.5, None, 0.07), (0.5, ck.Rewards(), 0.07), (0.5, ck.Losses(-1, 1), 0.07), (60, ck.Rewards(0, 100), 7)],
)
def test_a_percentage_is_read_on_its_scale_as_text_and_as_a_format(saved, tmp_path, plain, outcomes, meant):
    book = openpyxl.Workbook()
    for row in (["item", "score"], ["a", plain], ["a", 0.07]):
        book.active.append(row)
    book.active["B2"].number_format, book.active["B3"].number_format = '0.0"%"', "0%"
    book.save(tmp_path / "a.xlsx")
    for path in (tmp_path / "a.xlsx", saved(f"item,score\na,{plain}\na,7 %")):
        assert ck.read_samples(path, ONE, outcomes=outcomes)[0].tolist() == [plain, meant]


def test_a_percentage_on_an_unclear_scale_is_refused(saved):
    with pytest.raises(ck.InputError, match=r"row 2, column 'score': 70% need not mean 0\.7 .* up to 10\."):
        ck.read_samples(saved("item,score\na,70%"), ONE, outcomes=ck.Rewards(0, 10))
    with pytest.raises(ck.InputError, match=r"row 3, column 'b': 70% .* up to 60\."):
        ck.read_outcome_table(saved("a,b\n60,1\n50,70%"), ck.TopK(["a", "b"], 1))
    with pytest.raises(ck.InputError, match="row 3, column 'weight': 70%"):
        ck.read_edges(saved("source,target,weight\na,b,60\nb,c,70%"))


@pytest.mark.parametrize(
    "text",
    [
        "name,score,note\na,7,5\nb,8,25",
        "name,score,,day\na,7,5\nb,8,,monday",
        "name,score,judge\na,7,5\nb,8,Kim",
        "name,score,judge\na,7,5\nb,8.5",
        "name,score,judge\na,7,5,\nb,8.5,",
        "name,score,judge\na,0,5\nb,0,25",
        "name,score,minutes,comments\na,7,5,30\nb,8.5,30,",
        "name,hours,score,Remarks\na,7,5,0.25\nb,8,0.5,",
        "name,score,note\na,1,234.5",
    ],
)
def test_a_number_that_its_comma_split_is_refused_unless_the_point_is_named(saved, text):
    with pytest.raises(ck.InputError, match=r"row 2, column 'score': \d,[\d.]+ looks like one number"):
        ck.read_table(saved(text), ["name", "score"]).numbers("score")
    assert ck.read_table(saved(text), ["name", "score"], decimal=".").numbers("score")[0] % 1 == 0


@pytest.mark.parametrize(
    "text",
    [
        "name,score,minutes\na,1,35\nb,0,",
        "name,score,minutes,\na,1,35,\nb,0,NA,",
        "name,score,minutes\na,1,35\nb,0.5,12\nc,1",
        "name,score,batch\na,1,35\nb,0,A3",
        ",name,score,minutes\n0,a,1,35\n1,b,0,12",
        "name;score;note\na;1;35",
    ],
)
def test_two_whole_numbers_side_by_side_are_read(saved, text):
    assert ck.read_table(saved(text), ["name", "score"]).numbers("score")[0] == 1


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("name\nAna\nBo\n\nDraft", 5),
        ("name\nAna Silva\nBo Chen\n\nAsk first\nbefore any change", 5),
        ("name\nana\nbo\nchanged 3.1.2027", 4),
        ("name\nana\nbo\n* part-time\nSource: payroll", 4),
        ("name\nana\nbo\nplease keep this list sorted", 4),
        ("name\nana\nbo\n\n2 people", 5),
        ("```\nname\nana\nbo\n```", 5),
        ("name\nana\n\nNight shift\nbo\ncy", 4),
        ("name,shifts\nana,1\nbo,2\nKeep sorted", 4),
        ("name\nana\nbo\nDraft", 4),
        ("name\nAna\nBo\nConfidential", 4),
        ("name\nAna\nBo\nTotal", 4),
        ("name\nAna\nBo\n2 people", 4),
        ("name\nAna\nBo\nCy is on leave", 4),
        ("name\nAna\nBo\nLast updated in March\nPage 1 of 1", 4),
        ("name,team\nAna,A\nBo,B\nChecked by,Kim", 4),
        ("name,team\nAna,A\nBo,B\n\nMary Ann,B\n\nAsk Kim first", 7),
    ],
)
def test_a_note_is_not_taken_for_a_name(saved, text, row):
    with pytest.raises(ck.InputError, match=rf"row {row}, column 'name': .* looks like a note"):
        listed_names(ck.read_table(saved(text), ["name"]), "name")


@pytest.mark.parametrize(
    "names",
    [
        ["Ana", "Bo", "", "O'Neil"],
        ["Ana Silva", "Bo Chen", "", "Mary Ann Lee", "Cy Park"],
        ["ana", "", "bo", "", "Mary Ann"],
        ["Ana", "Bo Chen", "Juan Carlos de Vega"],
        ["Shift: early", "Shift: late"],
        ["Ana Silva", "Bo Chen", "", "Piet van der Meer", "Sam Roe Jr."],
        ["Ana", "Bo", "Maria de los Angeles Ruiz"],
        ["Plan", "Review", "Draft"],
        ["Shell", "Total Energies"],
        ["gateway", "10.1.12.5"],
    ],
)
def test_gaps_and_unusual_names_are_no_notes(saved, names):
    table = ck.read_table(saved("\n".join(["name", *names])), ["name"])
    assert listed_names(table, "name") == list(filter(None, names))


@pytest.mark.parametrize("last", ["Mary Ann,", "\nMary Ann,blue"])
def test_a_newcomer_at_the_foot_of_a_roster_is_no_note(saved, last):
    table = ck.read_table(saved(f"name,team\nAna,red\nBo,blue\n{last}"), ["name"])
    assert listed_names(table, "name") == ["Ana", "Bo", "Mary Ann"]


@pytest.mark.parametrize("node", ["Gate: North", "(depot)", "St John the Baptist Church Hall", "End"])
def test_an_edge_to_a_known_node_is_no_note(saved, node):
    assert ck.read_edges(saved(f"source,target\na,b\nb,c\n\nc,{node}"), "a", node).problem.dim == 3


def test_a_note_is_not_taken_for_an_edge(saved):
    with pytest.raises(ck.InputError, match=r"row 5, .* looks like a note"):
        ck.read_edges(saved("source,target\na,b\nb,c\n\nSource: survey, spring"))


def test_names_that_differ_only_by_outer_spaces_are_not_mixed_up(saved):
    path = saved('item,score\nana,1\n"ana ",0')
    with pytest.raises(ck.InputError, match=r"\['ana', 'ana '\]. They look the same"):
        ck.read_samples(path, ck.TopK(["ana", "ana "], 1))
    assert ElementColumns(ck.TopK(["Ana", "ana "], 1)).find(["ana"]) == 1


@pytest.mark.parametrize("text", ["a,b\n" + "1,2\n" * 5000, "a," * 20_000])
def test_a_file_past_the_cell_limit_is_refused_before_it_is_parsed(saved, monkeypatch, text):
    monkeypatch.setattr(_header, "MAX_DENSE_CELLS", 9000)
    monkeypatch.delattr(tables, "Table")
    with pytest.raises(ck.InputError, match="more than the limit of 9,000"):
        ck.read_table(saved(text))


@given(st.lists(st.sampled_from(["a,b", ", ,", "", '"a\nb\n",c', '"say ""a""",']), min_size=1), st.integers(1, 99))
def test_the_quick_count_of_rows_is_never_too_high(lines, block):
    text, filled = "\r\n".join(lines), sum(bool(each.strip(", ")) for each in lines)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(grid, "_BLOCK", block)
        assert filled - -(-len(text) // block) <= grid.count_rows(text, ",", 10**6) <= filled
