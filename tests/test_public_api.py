"""What users' programs and subclasses rely on."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from public_surface import RECORD, attributes_of, breaks, class_lines, current_lines

import cpmkit as ck

REFERENCE = Path(__file__).resolve().parents[1] / "docs" / "api.md"


def broken():
    return breaks(RECORD.read_text(encoding="utf-8").splitlines(), current_lines())


def test_the_record_is_what_the_manual_shows():
    assert broken() == []
    assert list(current_lines()) == RECORD.read_text(encoding="utf-8").splitlines(), "Run tests/public_surface.py."


def test_each_attribute_that_the_manual_gives_a_learner_is_there():
    learner = ck.Thompson(ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Rewards()))
    assert all(hasattr(learner, name) for name in attributes_of(ck.Learner))


@pytest.mark.parametrize(
    ("old", "new", "harmless"),
    [
        ("f(a, b=1, *, c=())", "f(a, b=1, *, c=())", True),
        ("f(a, b=1, *, c=())", "f(a, b=1, d=2, *, e=(1, 2), c=(), **more)", True),
        ("f(a, b=1, *, c=())", "f(a=None, b=1, c=())", True),
        ("f(a, b=1, *, c=())", "g(a, b=1, *, c=())", False),
        ("f(a, b=1, *, c=())", "f(a, b=1)", False),
        ("f(a, b=1, *, c=())", "f(x, b=1, *, c=())", False),
        ("f(a, b=1, *, c=())", "f(a, d=2, b=1, *, c=())", False),
        ("f(a, b=1, *, c=())", "f(a, *, b=1, c=())", False),
        ("f(a, b=1, *, c=())", "f(a, b=2, *, c=())", False),
        ("f(a, b=1, *, c=())", "f(a, b, *, c=())", False),
        ("f(a, b=1, *, c=())", "f(a, b=1, *, c=(), d)", False),
        ("f(a, b)", "f(b, a)", False),
        ("f(a, **more)", "f(a)", False),
        ("f(a=(1, 2))", "f(a=(1, 3))", False),
        ("A.b", "A.b()", False),
        ("class A(B)", "class A(C, B)", True),
        ("class A(B)", "class A(C)", False),
        ("abstract A(f, g)", "abstract A(f)", True),
        ("abstract A(f)", "abstract A(f, g)", False),
        ("$ c run(file, *, --out=None)", "$ c run(file, *, --quiet=None, --out=None)", True),
        ("$ c run(file, *, --out=None)", "$ c run(file, *, --output=None)", False),
    ],
)
def test_only_additions_pass_the_comparison(old, new, harmless):
    assert breaks([old], [new, "added(name)"]) == ([] if harmless else [old])


@pytest.mark.parametrize(
    ("plant", "line"),
    [
        (lambda patch: patch.delattr(ck.Learner, "_opened"), "Learner._opened(decision)"),
        (lambda patch: patch.setattr(ck.Learner, "_choose", lambda self, situation: 0), "Learner._choose(exclude)"),
        (lambda patch: patch.delattr(ck.Learner, "max_open"), "Learner.max_open"),
        (lambda patch: patch.delattr(ck.Problem, "allows"), "Problem.allows(elements)"),
    ],
)
def test_a_planted_change_to_a_base_class_is_noticed(plant, line, monkeypatch):
    plant(monkeypatch)
    assert line in broken()


def test_the_record_does_not_take_a_private_base_for_its_public_namesake():
    lines = list(current_lines())
    assert "class Learner()" in lines
    assert "class Trips(Environment)" in lines


def test_a_choice_may_gain_fields_only_at_its_end():
    class Longer(NamedTuple):
        action: object
        probe: object = None
        silent: object = False
        memo: object = None
        price: object = 0

    class Shuffled(NamedTuple):
        action: object
        probe: object = None
        memo: object = None
        silent: object = False

    released = [line for line in RECORD.read_text(encoding="utf-8").splitlines() if line.startswith("Choice(")]
    assert not breaks(released, class_lines("Choice", Longer))
    assert breaks(released, class_lines("Choice", Shuffled)) == ["Choice(action, probe=None, silent=False, memo=None)"]


def test_the_reference_lists_exactly_the_public_names():
    listed = re.findall(r"^(?:::: |- `)cpmkit\.(\w+)`?(?:$|:)", REFERENCE.read_text(encoding="utf-8"), re.MULTILINE)
    assert sorted(listed) == sorted(ck.__all__)


def test_importing_and_stating_a_problem_load_nothing_heavy():
    script = (
        "import json, sys, cpmkit as ck; ck.Matching(3, 3), ck.Thompson, ck.Study; print(json.dumps([*sys.modules]))"
    )
    loaded = json.loads(subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout)
    assert not {"highspy", "matplotlib", "numba", "ortools", "pandas", "pulp"} & set(loaded)
