"""The manual's table of problems by backends says what the registry does."""

from pathlib import Path

from brute import SMALL_PROBLEMS
from mixed_models import Mixed

import cpmkit as ck
from cpmkit.registry.catalogue import backends


def test_the_table_lists_every_built_in_problem_and_who_solves_it():
    page = (Path(__file__).parents[2] / "docs/backends.md").read_text(encoding="utf-8")
    lines = page.split("## Which backend solves what")[1].strip().split("\n\n")[0].splitlines()
    header, _, *rows = ([cell.strip(" `") for cell in line.strip("|").split("|")] for line in lines)
    table = {
        name: (auto, {b for b, how in zip(header[2:], cells, strict=True) if how != "no"})
        for name, auto, *cells in rows
    }

    built_in = {(each.kind, each.name) for each in ck.list_plugins() if each.plugin == "cpmkit"}
    assert set(table) == {name for kind, name in built_in if kind == "problem"} - {"FunctionProblem"}
    examples = [*SMALL_PROBLEMS.values(), ck.FiniteGame([[0, 1], [1, 0]], [["a", "b"], ["a", "b"]])]
    examples += [ck.from_model(*Mixed.drawn(0).in_pulp()), ck.from_model(*Mixed.drawn(0, True).in_cp_sat(False))]
    assert {problem.name for problem in examples} == set(table)
    for problem in examples:
        able = {each.name for each in backends() if ("backend", each.name) in built_in and each.supports(problem)}
        assert (ck.make_oracle(problem).backend, able) == table[problem.name]
