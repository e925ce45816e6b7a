"""Small problems, each beside a replacement of it, and ways to look at all of a learner or a problem."""

from itertools import combinations

import cpmkit as ck
from cpmkit.saving.packing import pack

_EDGES = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (1, 4)]
_BUILT = {
    "top": (ck.TopK(6, 2), {"k": 3}),
    "slate": (ck.Slate(6, 3), {"slots": 2}),
    "matching": (ck.Matching(2, 4), {"demand": [2, 1]}),
    "paths": (ck.Paths(_EDGES, 0, 4), {"target": 3}),
    "knapsack": (ck.Knapsack([1, 2, 3, 2, 1], 4), {"capacity": 5}),
}
PROBLEMS = {name: (problem, problem.replace(**changes)) for name, (problem, changes) in _BUILT.items()}


def actions_of(problem):
    subsets = (list(each) for size in range(problem.max_size + 1) for each in combinations(range(problem.dim), size))
    return [each for each in subsets if problem.contains(each)]


def state_of(learner):
    return pack(learner.to_state())
