import gzip

import pytest
from cpmkit_tsp import Tours

import cpmkit as ck

POINTS = "TYPE: TSP\nDIMENSION: 3\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n1 0 0\n3 1 1\n2 3 4.4\nEOF\n"
MATRIX = "TYPE: TSP\nDIMENSION: 4\nEDGE_WEIGHT_TYPE: EXPLICIT\nEDGE_WEIGHT_FORMAT: {}\nEDGE_WEIGHT_SECTION\n{}"


@pytest.fixture
def read(tmp_path):
    def from_text(text, **options):
        (tmp_path / "cities.tsp").write_text(text, **options)
        return Tours.from_file(tmp_path / "cities.tsp")

    return from_text


@pytest.mark.parametrize(
    ("layouts", "numbers"),
    [
        (["FULL_MATRIX"], "0 1 2 3 1 0 4 5 2 4 0 6 3 5 6 0"),
        (["UPPER_ROW", "LOWER_COL"], "1 2 3 4 5 6"),
        (["LOWER_ROW", "UPPER_COL"], "1 2 4 3 5 6"),
        (["UPPER_DIAG_ROW", "LOWER_DIAG_COL"], "0 1 2 3 0 4 5 0 6 0"),
        (["LOWER_DIAG_ROW", "UPPER_DIAG_COL"], "0 1 0 2 4 0 3 5 6 0"),
    ],
)
def test_every_matrix_layout(read, layouts, numbers):
    for layout in layouts:
        assert read(MATRIX.format(layout, numbers)).weights.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("metric", "distances"),
    [("EUC_2D", [5, 1, 4]), ("CEIL_2D", [6, 2, 4]), ("MAN_2D", [7, 2, 5]), ("MAX_2D", [4, 1, 3]), ("ATT", [2, 1, 2])],
)
def test_metrics_round_as_tsplib_does(read, metric, distances):
    assert read(POINTS.replace("EUC_2D", metric)).weights.tolist() == distances


def test_an_asymmetric_file_gives_directed_tours(read):
    instance = read(MATRIX.format("FULL_MATRIX", " ".join(map(str, range(16)))).replace("TSP", "ATSP"))
    assert instance.weights[instance.problem.index([(1, 2), (2, 1)])].tolist() == [1, 4]


def test_files_as_they_are_saved_and_shipped(read, tmp_path):
    typed = "COMMENT : Grötschel: 3 cities\n\n" + POINTS.lower().replace(":", " :\t").replace("eof\n", "")
    assert read(typed, encoding="utf-8-sig", newline="\r\n").weights.tolist() == [5, 1, 4]
    assert read(typed, encoding="cp1252").weights.tolist() == [5, 1, 4]
    (tmp_path / "cities.tsp.gz").write_bytes(gzip.compress(POINTS.encode()))
    assert Tours.from_file(tmp_path / "cities.tsp.gz").weights.tolist() == [5, 1, 4]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no DIMENSION"),
        ("x,y\n1,2\n", "line 1 is neither"),
        (POINTS.replace("4.4", "4,4"), "line 7 is neither"),
        (POINTS.replace("4.4", "nan"), "line 7.* is nan"),
        (POINTS.replace("3 1 1\n", ""), "cities 1 to 3"),
        (POINTS.replace("3 1 1", "2 1 1"), "cities 1 to 3"),
        (POINTS.replace("TSP", "CVRP"), "TYPE is CVRP"),
        (POINTS.replace("EUC_2D", "XRAY1"), "XRAY1, not one of"),
        (POINTS.replace("DIMENSION: 3", "DIMENSION: 85900"), "limit of 2,000"),
        (POINTS.replace("EOF", "FIXED_EDGES_SECTION\n1 2\n-1"), "include="),
        (POINTS.replace("EOF", "EDGE_DATA_SECTION\n1 2\n-1"), "EDGE_DATA_SECTION on line 8 .* not supported"),
        (POINTS.replace("EOF", POINTS), "NODE_COORD_SECTION on line 11 is repeated"),
        (MATRIX.format("UPPER_ROW", "1 2 3"), "needs 6 distances, but it has 3"),
        (MATRIX.format("FULL_MATRIX", " ".join(map(str, range(16)))), "TYPE: ATSP"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(read, text, message):
    with pytest.raises(ck.InputError, match=message):
        read(text)
