"""A user's subclass of a built-in problem that adds a constraint to its formulation."""

import math

import networkx as nx
import numpy as np
import pytest
from brute import SMALL_PROBLEMS, all_actions

import cpmkit as ck


class Banning:
    """Forbids the element `banned`."""

    def formulation(self):
        model = super().formulation()
        model.add([self.banned], upper=0)
        return model


def without(element, problem):
    stricter = type("Stricter", (Banning, type(problem)), {"banned": element})
    return stricter.from_state(problem.to_state())


@pytest.mark.parametrize("name", [name for name, each in SMALL_PROBLEMS.items() if each.log_count > 0])
def test_contains_and_the_solver_follow_the_new_formulation(name):
    actions = all_actions(SMALL_PROBLEMS[name])
    banned = next(each for action in actions for each in action if any(each not in other for other in actions))
    problem = without(banned, SMALL_PROBLEMS[name])
    assert [problem.contains(action) for action in actions] == [banned not in action for action in actions]
    oracle = ck.make_oracle(problem)
    assert oracle.backend == "ortools"
    assert banned not in oracle.argmin(np.arange(problem.dim) != banned).action


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.Aggregate(2)], ids=repr)
def test_no_observer_takes_a_forbidden_route(feedback):
    grid = without(3, ck.Paths.from_networkx(nx.grid_2d_graph(3, 3), (0, 0), (2, 2)))
    observers = ck.make_oracle(grid, feedback=feedback).observer_set().observers
    # Edges 3 and 4 are the only two at a corner, so a route takes both or neither.
    assert set(np.concatenate([each.action for each in observers])) == set(range(grid.dim)) - {3, 4}


def test_what_held_for_the_original_actions_is_no_longer_claimed():
    problem = without(0, ck.TopK(5, 2))
    assert (problem.any_subset, problem.log_count_is_exact, problem.max_gap) == (False, False, None)
    assert problem.log_count >= math.log(6)


def test_a_subclass_that_adds_no_rule_keeps_every_shortcut():
    problem = type("Menu", (ck.TopK,), {})(5, 2)
    assert (problem.any_subset, problem.log_count_is_exact, problem.max_gap) == (True, True, 1)
    assert ck.make_oracle(problem).backend == "native"
