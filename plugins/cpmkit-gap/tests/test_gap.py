from itertools import product

import numpy as np
import pandas as pd
import pytest
from cpmkit_gap import GeneralizedAssignment

import cpmkit as ck
from cpmkit.testing import ProblemContract, all_actions

SIZES, CAPACITIES = [[2, 3, 1, 2.5], [3, 1, 2, 2], [1, 2, 4, 1]], [4, 3.5, 3]
FILE = "2 2\n5 1\n2 7\n1 1\n1 1\n1 1\n"


@pytest.fixture
def crew():
    return GeneralizedAssignment(SIZES, CAPACITIES, agents=["ana", "bo", "cy"])


class TestContract(ProblemContract):
    @pytest.fixture
    def problem(self, crew):
        return crew


def test_the_actions_are_the_assignments_that_fit(crew):
    fitting = [
        sorted(4 * agent + job for job, agent in enumerate(agents))
        for agents in product(range(3), repeat=4)
        if (np.bincount(agents, np.array(SIZES)[agents, range(4)], 3) <= CAPACITIES).all()
    ]
    assert [action.tolist() for action in all_actions(crew)] == sorted(fitting)


@pytest.mark.parametrize("backend", ["ortools", "pulp"])
@pytest.mark.parametrize(
    ("file", "options", "optimum"),
    [("gap1.txt", {"instance": n, "maximise": True}, -best) for n, best in enumerate([336, 327, 339, 341, 326], 1)]
    + [("a05100", {}, 1698)],
)
def test_published_optima(optima, backend, file, options, optimum):
    instance = GeneralizedAssignment.from_file(optima / file, **options)
    found = ck.make_oracle(instance.problem, backend=backend).argmin(instance.weights)
    assert (found.cost, found.optimal) == (optimum, True)


def test_a_saved_learner_goes_on_with_the_same_names(crew, tmp_path):
    learner = ck.Thompson(ck.make_oracle(crew, outcomes=ck.Rewards()), seed=0)
    learner.tell(learner.ask(), [1, 0, 1, 0])
    ck.save(learner, tmp_path / "crew")
    assert ck.load(tmp_path / "crew").ask().items == learner.ask().items


def test_a_file_from_windows_reads_the_same(tmp_path):
    (tmp_path / "gap").write_text(FILE, encoding="utf-8-sig", newline="\r\n")
    instance = GeneralizedAssignment.from_file(tmp_path / "gap")
    assert ck.make_oracle(instance.problem).argmin(instance.weights).cost == 3


@pytest.mark.parametrize(
    "text", ["", FILE[:-2], FILE + "9", "2\n" + FILE, FILE.replace("7", "x"), "1 1e9 1e9 1", "1 1 nan 1 1"]
)
def test_a_damaged_file_is_refused(tmp_path, text):
    (tmp_path / "gap").write_text(text)
    with pytest.raises(ck.InputError, match="no OR-Library assignment file"):
        GeneralizedAssignment.from_file(tmp_path / "gap")


def test_wrong_arguments_are_named(tmp_path):
    (tmp_path / "gap").write_text(FILE)
    with pytest.raises(ck.InputError, match=r"instance is 2, but .* holds 1"):
        GeneralizedAssignment.from_file(tmp_path / "gap", instance=2)
    with pytest.raises(ck.InputError, match=r"capacities must have shape \(3,\)"):
        GeneralizedAssignment(SIZES, [1, 2])
    with pytest.raises(ck.InputError, match="a column per job"):
        GeneralizedAssignment(SIZES, CAPACITIES, jobs=["only one"])


def test_sizes_and_capacities_go_by_name():
    sizes = pd.DataFrame([[6, 4, 5], [3, 1, 2]], index=["bo", "ana"], columns=["z", "x", "y"])
    problem = GeneralizedAssignment(sizes, pd.Series({"bo": 9, "ana": 7}), agents=["ana", "bo"], jobs=["x", "y", "z"])
    assert (problem.sizes.tolist(), problem.capacities.tolist()) == ([[1, 2, 3], [4, 5, 6]], [7, 9])
