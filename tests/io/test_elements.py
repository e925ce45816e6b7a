import pytest

import cpmkit as ck
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import NamedRows
from cpmkit.io.names import NameFinder

CREW = ck.Matching(["Zoë", "007", "=1+1"], ["audio", "long text", "NA"])
PARALLEL = ck.Paths([(1, 2), (1, 2), (2, 3, "x"), (2, 3, "y"), (1, 3, "z")], 1, 3, directed=False)
PROBLEMS = {
    ("worker", "task"): CREW,
    ("item", "slot"): ck.Ranking(["a", "b", "c"], 2),
    ("source", "target", "key"): PARALLEL,
    ("source", "target"): ck.SpanningTrees([("a", "b"), ("b", "c")]),
    ("item",): ck.TopK(["a->b", 3, ("c", "d")], 1),
    ("part 1", "part 2", "part 3"): ck.TopK([("a", 1, "x"), ("a", 2, "x")], 1),
}


@pytest.mark.parametrize("kind", ["csv", "xlsx"])
@pytest.mark.parametrize("names", PROBLEMS)
def test_every_element_is_found_again_in_a_written_table(tmp_path, names, kind):
    columns = ElementColumns(PROBLEMS[names])
    elements = list(range(columns.problem.dim))[::-1]
    ck.write_table(tmp_path / f"a.{kind}", columns.names, columns.rows(elements))
    assert columns.names == names
    assert NamedRows(tmp_path / f"a.{kind}", columns).each_element().tolist() == elements


@pytest.mark.parametrize(
    ("typed", "label"),
    [
        (" ZOE\u0308", "Zoë"),
        ("o’neil\xa0 JR", "O'Neil jr"),
        ("12", 12),
        ("12.0", 12),
        (7, "007"),
        ("ab", "ab"),
        ("AB", "AB"),
    ],
)
def test_a_name_is_found_as_people_type_it(typed, label):
    assert NameFinder(["Zoë", "O'Neil jr", 12, "007", "ab", "AB"], "worker").label(typed) == label


def test_a_name_that_fits_two_labels_or_none_is_refused():
    finder = NameFinder(["ab", "AB", "07", "007", 12], "worker")
    for typed, message in [("Ab", r"any of \['ab', 'AB'\]"), ("7", r"any of \['07', '007'\]"), ("012", "no worker")]:
        with pytest.raises(ck.InputError, match=message):
            finder.position(typed)


def test_a_misspelt_name_gets_its_place_and_the_nearest(tmp_path):
    (tmp_path / "log.csv").write_text("Worker,Task\n007,audio\n007,long txet\n")
    columns = ElementColumns(CREW)
    with pytest.raises(ck.InputError, match=r"log\.csv, row 3, column 'Task': .* Did you mean 'long text'\?"):
        NamedRows(tmp_path / "log.csv", columns).each_element()


def test_an_undirected_edge_is_found_either_way_and_a_parallel_one_needs_its_key():
    columns = ElementColumns(PARALLEL)
    assert [columns.parse(each) for each in ("2 -> 1", "1->2->1", "3→2→Y", "3->1")] == [0, 1, 3, 4]
    with pytest.raises(ck.InputError, match="Add the key of one: 2->3->x, 2->3->y"):
        columns.parse("2->3")
    with pytest.raises(ck.InputError, match="not one of the problem's edges"):
        ElementColumns(ck.Paths([(1, 2)], 1, 2)).parse("2->1")


def test_a_plugin_s_graph_has_the_columns_of_a_graph():
    tour = ck.Problem([("a", "b"), ("b", "c")])
    tour.tails, tour.heads, tour.directed = [0, 1], [1, 2], False
    assert (ElementColumns(tour).names, ElementColumns(tour).parse("c->b")) == (("source", "target"), 1)


def test_one_name_gives_the_elements_that_it_is_part_of():
    assert ElementColumns(CREW).involving("AUDIO").tolist() == [0, 3, 6]
    assert ElementColumns(CREW).involving("=1+1").tolist() == [6, 7, 8]
    assert ElementColumns(CREW).involving("zoë->NA").tolist() == [2]
    assert ElementColumns(PARALLEL).involving("2").tolist() == [0, 1, 2, 3]
    numbered = ElementColumns(ck.Matching(2, 2))
    assert numbered.involving("task=1").tolist() == [1, 3]
    with pytest.raises(ck.InputError, match="'worker=1' or 'task=1'"):
        numbered.involving("1")
    with pytest.raises(ck.InputError, match="Did you mean 'audio'"):
        ElementColumns(CREW).involving("audoi")
