import gzip
from itertools import combinations

import highspy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpmkit as ck
from cpmkit.config.problem import build_problem
from cpmkit.config.sections import Section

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
        ("line.mps", MPS.replace("ROWS", "OBJSENSE MAXIMIZE\nROWS")),
        ("named.mps", MPS.replace("ROWS", "OBJSENSE MAX\nOBJNAME\n gain\nROWS\n N other")),
        ("lp.gz", gzip.compress(LP.encode())),
        ("mps.v2.gz", gzip.compress(("*SENSE:Maximize\n" + MPS).replace("\n", "\r\n").encode())),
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


@pytest.mark.parametrize("name", ["name", "OBJSENSE", "RHS", "b", "room", "x[1,2]", "Zoë"])
def test_an_mps_column_may_have_any_name(tmp_path, name):
    model = read(tmp_path, "a.mps", MPS.replace(" z ", f" {name} "))
    assert (list(model.problem.labels), model.weights.tolist()) == (["y", "x", name], [3, 1.5, 2])
    assert actions(model.problem) == {(0,), (2,), (0, 1), (1, 2)}


@pytest.mark.parametrize("name", ["z[0]", "z[a,-1]", "z[New York][2]"])
def test_an_lp_name_may_have_an_index(tmp_path, name):
    model = read(tmp_path, "a.lp", LP.replace(" z", f" {name}").replace("room", "room[1]"))
    assert (list(model.problem.labels), model.weights.tolist()) == (["y", "Zoë", name], [-3, -1.5, -2])
    assert actions(model.problem) == {(), (0,), (1,), (2,), (0, 1), (1, 2)}


def test_fixed_format_has_names_with_spaces_and_lazy_constraints_count(tmp_path):
    def line(kind="", first="", second="", value=""):
        return f" {kind:2} {first:8}  {second:8}  {value:>12}"

    names = ["x 1", "x 2", "x 3"]
    lines = ["NAME", "ROWS", line("N", "my cost"), "LAZYCONS", line("G", "row 1"), "COLUMNS"]
    lines += [line("", name, row, name[-1]) for name in names for row in ("my cost", "row 1")]
    lines += ["RHS", line("", "", "row 1", "5"), "BOUNDS", *(line("BV", "set 1", name) for name in names), "ENDATA"]
    model = read(tmp_path, "a.mps", "\n".join(lines))
    assert (list(model.problem.labels), model.weights.tolist()) == (names, [1, 2, 3])
    assert actions(model.problem) == {(1, 2), (0, 1, 2)}


@pytest.mark.parametrize("kind", ["mps", "lp"])
@given(st.integers(0, 2**16))
def test_what_highs_writes_comes_back(tmp_path, kind, seed):
    rng = np.random.default_rng(seed)
    costs, matrix, upper = rng.integers(1, 9, 3), rng.integers(-4, 5, (2, 3)), rng.integers(0, 6, 2)
    highs = highspy.Highs()
    highs.silent()
    columns = [highs.addBinary(obj=cost) for cost in costs.tolist()]
    for row, bound in zip(matrix.tolist(), upper.tolist(), strict=True):
        highs.addConstr(sum(value * column for value, column in zip(row, columns, strict=True)) <= bound)
    highs.writeModel(str(tmp_path / f"a.{kind}"))
    model = ck.read_mps(tmp_path / f"a.{kind}")
    subsets = [each for size in range(4) for each in combinations(range(3), size)]
    assert model.weights.tolist() == costs.tolist()
    assert actions(model.problem) == {each for each in subsets if (matrix[:, each].sum(axis=1) <= upper).all()}


MIXED = """Maximize
 3 x[1] + 2 x[2] - van - 0.5 late
Subject To
 4 x[1] + 3 x[2] - late - 2 van <= 2
Binary
 x[1] x[2] van
End
"""


@pytest.mark.parametrize(
    ("learnt", "labels"), [(None, ["x[1]", "x[2]", "van"]), ("x*", ["x[1]", "x[2]"]), (["x[2]"], ["x[2]"])]
)
def test_the_optimum_of_a_mixed_file_is_the_same_whichever_columns_are_learnt(tmp_path, learnt, labels):
    (tmp_path / "a.lp").write_text(MIXED)
    model = ck.read_mps(tmp_path / "a.lp", learnt=learnt)
    assert list(model.problem.labels) == labels
    assert ck.make_oracle(model.problem).argmin(model.weights).cost == pytest.approx(-2.5)


def test_a_toml_file_says_which_columns_are_learnt(tmp_path):
    (tmp_path / "a.lp").write_text(MIXED)
    (tmp_path / "a.toml").write_text('[problem]\ntype = "MixedProgram"\nfile = "a.lp"\nlearnt = ["x*"]\n')
    assert list(build_problem(Section.load(tmp_path / "a.toml")).problem.labels) == ["x[1]", "x[2]"]
    for learnt, message in (("vans", "matches no column. Did you mean 'van'"), ("late", "'late' is not binary")):
        with pytest.raises(ck.InputError, match=message):
            ck.read_mps(tmp_path / "a.lp", learnt=learnt)


def test_a_model_needs_no_constraints(tmp_path):
    assert len(actions(read(tmp_path, "a.lp", "Minimize\n a + b + c\nBinary\n a b c\nEnd\n").problem)) == 8


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.lp", LP.replace("Binary\n y Zoë z\n", ""), r"none of the columns \['y', 'Zoë', 'z'\] is binary"),
        ("a.mps", MPS.replace("UP b z 1", "SC b z 5"), "'z' is semi-continuous"),
        ("a.lp", LP.replace("+ 10", "+ [ y * z ] / 2"), "quadratic"),
        ("a.mps", MPS.replace("1.5 room", "1.5 rooom"), "rooom"),
        ("a.mps", MPS.replace("ROWS", "OBJSENS\n MAX\nROWS"), "Line 2 is 'OBJSENS': there is no such section"),
        ("a.mps", MPS.replace("ROWS", "OBJSENSE\n -1\nROWS"), "must be MAX or MIN"),
        ("a.mps", MPS.replace("ROWS", "OBJNAME room\nROWS"), "no row of type N"),
        ("a.mps", MPS.replace(" L room", " L room\n G room"), "Line 5 .* another row has this name"),
        ("a.mps", MPS.replace("ENDATA", " FX b zz 0\nENDATA"), "'FX b zz 0': it names a row or column"),
        ("a.mps", MPS.replace("RANGES", " rhs room 1\nRANGES"), "already has a value"),
        ("a.mps", MPS.replace("UP b z", "UP other z"), "already has the vector 'b'"),
        ("a.mps", MPS.replace("ENDATA", "SOS\n S1 SOS s 1\nENDATA"), "no section SOS"),
        ("a.mps", MPS + "QUADOBJ\n x y 1\nENDATA\n", "goes on after ENDATA"),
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
@pytest.mark.parametrize(("name", "optimum"), [("p0033", 3089), ("stein27", 18), ("egout", 568.1007)])
def test_miplib_models_have_their_published_optima(data, backend, name, optimum):
    model = ck.read_mps(data / "optima" / f"{name}.mps.gz")
    assert ck.make_oracle(model.problem, backend=backend).argmin(model.weights).cost == pytest.approx(
        optimum, rel=1e-14
    )
