"""The distributions in plugins/ are written as a stranger's would be, and work from a TOML file."""

import ast
import re
from pathlib import Path

import pytest

import cpmkit as ck
import cpmkit.testing
from cpmkit.config.problem import build_problem
from cpmkit.config.schema import build_oracle
from cpmkit.config.sections import Section

ROOT = Path(__file__).resolve().parents[2]
SOURCES = [*ROOT.glob("plugins/*/cpmkit_*/*.py"), *ROOT.glob("plugins/*/tests/*.py")]
PUBLIC = {f"cpmkit.{name}" for name in ck.__all__} | {f"cpmkit.testing.{name}" for name in cpmkit.testing.__all__}

TOML = {
    "gap": ('type = "GeneralizedAssignment"\nsizes = [[1, 2], [2, 1]]\ncapacities = [1, 1]\nagents = ["a", "b"]', 4),
    "gap-file": ('type = "GeneralizedAssignment"\nfile = "gap.txt"\nmaximise = true', 2),
    "tsp": ('type = "Tours"\ncities = ["a", "b", "c"]\ndirected = true', 6),
    "tsp-file": ('type = "Tours"\nfile = "three.tsp"', 3),
    "coverage": ('type = "Coverage"\nedges = [["a", "x"], ["b", "x"]]\nk = 1\nworth = { x = 2 }', 2),
    "coverage-file": ('type = "Coverage"\nedges = { file = "edges.csv", columns = ["site", "target"] }\nk = 1', 3),
}
FILES = {
    "gap.txt": "2 1  5 6  1 1  1 1",
    "three.tsp": "DIMENSION: 3\nEDGE_WEIGHT_TYPE: EUC_2D\nNODE_COORD_SECTION\n1 0 0\n2 0 3\n3 4 0\n",
    "edges.csv": "site,target\na,x\na,y\nb,y\n",
}


def private_names(source):
    used = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            used |= {each.name for each in node.names if each.name.startswith("cpmkit.")}
        elif isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "cpmkit":
            used |= {f"{node.module}.{each.name}" for each in node.names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in ("ck", "cpmkit"):
            used.add(f"cpmkit.{node.attr}")
    return used - PUBLIC


def test_plugins_use_only_public_names():
    assert len(private_names("import cpmkit.core\nfrom cpmkit.core.labels import Labels\nck.registry, ck.TopK")) == 3
    assert len(SOURCES) > 10
    assert {path.name: names for path in SOURCES if (names := private_names(path.read_text(encoding="utf-8")))} == {}


@pytest.mark.parametrize("case", TOML)
def test_a_plugins_problem_is_named_in_toml(case, tmp_path):
    pytest.importorskip(f"cpmkit_{case.partition('-')[0]}")
    table, dim = TOML[case]
    for name, text in (FILES | {"study.toml": f'[problem]\n{table}\n[outcomes]\ntype = "Rewards"\n'}).items():
        (tmp_path / name).write_text(text)
    root = Section.load(tmp_path / "study.toml")
    oracle = build_oracle(root, build_problem(root))
    root.finish()
    assert oracle.dim == dim
    assert oracle.problem.contains(ck.auto_learner(oracle, seed=0).ask().action)


@pytest.mark.parametrize("name", ["gap", "tsp", "coverage", "pyomo"])
def test_the_readmes_examples_run(name):
    pytest.importorskip(f"cpmkit_{name}")
    readme = (ROOT / "plugins" / f"cpmkit-{name}" / "README.md").read_text(encoding="utf-8")
    namespace = {}
    exec("".join(re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)), namespace)
    assert namespace["learner"].rounds > 0
