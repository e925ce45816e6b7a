import gzip
from itertools import combinations

import pytest

import cpmkit as ck

MPS = """NAME pick
ROWS
 N gain
 L room
COLUMNS
    MARKER 'MARKER' 'INTORG'
    y gain 3 room 2
    x gain 1.5 room 1
    z gain 2 room 2
    MARKER 'MARKER' 'INTEND'
RHS
    rhs room 3
RANGES
    range room 1
BOUNDS
 UP b y 1
 UP b x 1
 UP b z 1
ENDATA
"""
LP = "Maximize\n gain: 3 y + 1.5 Zoë + 2 z + 10\nSubject To\n room: 2 y + Zoë + 2 z <= 3\nBinary\n y Zoë z\nEnd\n"


def read(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return ck.read_mps(folder / name)


def actions(problem):
    return {each for size in range(4) for each in combinations(range(3), size) if problem.contains(each)}


def test_columns_keep_their_order_and_ranges_their_meaning(tmp_path, capfd):
    model = read(tmp_path, "a.mps", MPS)
    assert (list(model.problem.labels), model.weights.tolist(), model.maximise) == (["y", "x", "z"], [3, 1.5, 2], False)
    assert actions(model.problem) == {(0,), (2,), (0, 1), (1, 2)}
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.mps", MPS.replace("ROWS", "OBJSENSE\n    MAX\nROWS")),
        ("pulp.mps", "*SENSE:Maximize\n" + MPS),
        ("a.lp", LP),
        ("A.LP.GZ", gzip.compress(LP.encode())),
        ("windows.lp", LP.replace("\n", "\r\n").encode("utf-16")),
    ],
)
def test_a_maximum_becomes_weights_to_minimise(tmp_path, name, content):
    model = read(tmp_path, name, content)
    assert (model.maximise, model.weights.tolist()) == (True, [-3, -1.5, -2])


def test_fixed_columns_and_the_constant_are_kept(tmp_path):
    assert actions(read(tmp_path, "a.mps", MPS.replace("UP b x 1", "FX b x 1")).problem) == {(0, 1), (1, 2)}
    assert actions(read(tmp_path, "a.mps", MPS.replace("UP b y 1", "UP b y 0")).problem) == {(2,), (1, 2)}
    assert read(tmp_path, "a.lp", LP).offset == -10


def test_a_model_needs_no_constraints(tmp_path):
    assert len(actions(read(tmp_path, "a.lp", "Minimize\n a + b + c\nBinary\n a b c\nEnd\n").problem)) == 8


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.mps", MPS.replace("UP b z 1", "UP b z 5"), "'z' is integer from 0 to 5"),
        ("a.lp", LP.replace("y Zoë z\n", "y\n"), r"not binary: \['Zoë', 'z'\]. 'Zoë' is continuous"),
        ("a.lp", LP.replace("+ 10", "+ [ y * z ] / 2"), "quadratic"),
        ("a.mps", MPS.replace("1.5 room", "1.5 rooom"), "rooom"),
        ("a.mps", MPS[: MPS.index("RHS")], "not a whole, valid MPS model"),
        ("a.mps", "Dear reader,\nthis is no model.\n", "not a whole, valid MPS model|no columns"),
        ("a.lp", "Dear reader,\nthis is no model.\n", "not a whole, valid LP model|no columns"),
        ("a.lp", "", "not a whole, valid LP model|no columns"),
        ("a.txt", LP, "must end in .mps or .lp"),
    ],
)
def test_what_is_no_binary_program_is_refused_quietly(tmp_path, capfd, name, content, message):
    with pytest.raises(ck.InputError, match=message):
        read(tmp_path, name, content)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("backend", ["ortools", "pulp"])
@pytest.mark.parametrize(("name", "optimum"), [("p0033", 3089), ("stein27", 18)])
def test_miplib_models_have_their_published_optima(data, backend, name, optimum):
    model = ck.read_mps(data / "optima" / f"{name}.mps.gz")
    assert ck.make_oracle(model.problem, backend=backend).argmin(model.weights).cost == optimum
