"""Every action of a small problem, from its definition alone: by no solver, formulation or `allows` of ours."""

from collections import Counter
from fractions import Fraction
from itertools import combinations, permutations

import networkx as nx
import numpy as np

import cpmkit as ck


def subsets(dim):
    return (each for size in range(dim + 1) for each in combinations(range(dim), size))


def as_written(number):
    """The decimal that a float stands for, so that 0.1 + 0.2 is 0.3."""
    return Fraction(f"{number:.14g}") if np.isfinite(number) else number


def _top_k(problem):
    return combinations(range(problem.dim), problem.k)


def _matching(problem):
    pairs = list(problem.labels)
    actions = [()]
    for left, demand in zip(problem.left, problem.demands, strict=True):
        own = [index for index, pair in enumerate(pairs) if pair[0] == left]
        sizes = range(min(demand, len(own)) + 1) if problem.partial else [demand]
        actions = [action + more for action in actions for size in sizes for more in combinations(own, size)]
    capacity = dict(zip(problem.right, problem.capacities, strict=True))
    loads = ((action, Counter(pairs[index][1] for index in action)) for action in actions)
    return (action for action, load in loads if all(count <= capacity[right] for right, count in load.items()))


def _graph(problem, kind):
    graph = kind()
    graph.add_edges_from((label[0], label[1], index, {}) for index, label in enumerate(problem.labels))
    return graph


def _paths(problem):
    graph = _graph(problem, nx.MultiDiGraph if problem.directed else nx.MultiGraph)
    graph.remove_nodes_from(set(problem.no_through) - {problem.source, problem.target})
    return ([key for *_, key in path] for path in nx.all_simple_edge_paths(graph, problem.source, problem.target))


def _spanning_trees(problem):
    nodes = len({node for label in problem.labels for node in label[:2]})
    for chosen in combinations(range(problem.dim), nodes - 1):
        graph = nx.MultiGraph([problem.labels[index][:2] for index in chosen])
        if len(graph) == nodes and nx.is_tree(graph):
            yield chosen


def _ranking(problem):
    position = {label: index for index, label in enumerate(problem.labels)}
    for order in permutations(problem.items, len(problem.slots)):
        yield sorted(position[pair] for pair in zip(order, problem.slots, strict=True))


def _knapsack(problem):
    sizes, capacity = [as_written(size) for size in problem.sizes], as_written(problem.capacity)
    return (chosen for chosen in subsets(problem.dim) if sum(sizes[index] for index in chosen) <= capacity)


def _binary_program(problem):
    rows = [
        (as_written(lower), [as_written(each) for each in row], as_written(upper))
        for lower, row, upper in zip(problem.lower, problem.matrix.toarray(), problem.upper, strict=True)
    ]
    for chosen in subsets(problem.dim):
        if all(lower <= sum(row[index] for index in chosen) <= upper for lower, row, upper in rows):
            yield chosen


_DEFINITIONS = {
    "TopK": _top_k,
    "Matching": _matching,
    "Paths": _paths,
    "SpanningTrees": _spanning_trees,
    "Ranking": _ranking,
    "Knapsack": _knapsack,
    "BinaryProgram": _binary_program,
    "Explicit": lambda problem: problem.actions,
}


def all_actions(problem):
    """List the actions as index arrays, each in its natural order."""
    definition = next(_DEFINITIONS[kind.__name__] for kind in type(problem).__mro__ if kind.__name__ in _DEFINITIONS)
    return [np.array(action, dtype=np.int64) for action in definition(problem)]


def ranked_costs(actions, weights, include=(), exclude=()):
    """The costs, ascending, of those actions that hold all of `include` and none of `exclude`."""
    allowed = (
        each for each in actions if set(include) <= set(each.tolist()) and set(exclude).isdisjoint(each.tolist())
    )
    return sorted(float(np.asarray(weights)[each].sum()) for each in allowed)


_DAG = [(0, 1), (0, 2), (1, 2), (1, 3), (2, 3), (2, 4), (3, 4), (0, 4), (1, 3)]
_CYCLIC = [(0, 1), (1, 2), (2, 1), (0, 2), (2, 3), (3, 4), (4, 2), (1, 5), (3, 5), (4, 5), (5, 0), (3, 3), (1, 2)]
_WHEEL = [("a", "b"), ("b", "c"), ("c", "d"), ("d", "a"), ("a", "hub"), ("hub", "b"), ("c", "hub"), ("hub", "d")]
_ALLOWED = [(0, 0), (0, 1), (1, 1), (1, 2), (1, 3), (2, 0), (2, 2), (2, 3)]

SMALL_PROBLEMS = {
    "top-k": ck.TopK(6, 3),
    "slate": ck.Slate(5, 2),
    "top-all": ck.TopK(3, 3),
    "matching-square": ck.Matching(4, 4),
    "matching-wide": ck.Matching(["ana", "bo"], ["w", "x", "y", "z"]),
    "matching-partial": ck.Matching(3, 2, partial=True),
    "matching-allowed": ck.Matching(3, 4, allowed=_ALLOWED),
    "matching-quotas": ck.Matching(3, 3, demand=[2, 1, 1], capacity=[2, 1, 2]),
    "matching-partial-quotas": ck.Matching(3, 4, allowed=_ALLOWED, partial=True, demand=2, capacity=[1, 2, 1, 0]),
    "paths-acyclic": ck.Paths(_DAG, 0, 4),
    "paths-cyclic": ck.Paths(_CYCLIC, 0, 5),
    "paths-undirected": ck.Paths(_WHEEL, "a", "c", directed=False),
    "paths-no-through": ck.Paths(_WHEEL, "a", "c", directed=False, no_through=["b", "c"]),
    "trees": ck.SpanningTrees(_WHEEL),
    "trees-multigraph": ck.SpanningTrees([(0, 1), (1, 2), (2, 3), (3, 1), (2, 2), (2, 1), (3, 4), (1, 2)]),
    "ranking": ck.Ranking(4, 2),
    "ranking-all": ck.Ranking(["x", "y", "z"], 3),
    "knapsack": ck.Knapsack([3, 4, 2, 5, 1, 0, 12], 8),
    "knapsack-fractional": ck.Knapsack([0.1, 0.2, 0.3, 0.2500001, 0.05, np.pi / 20], 0.6),
    "program-cover": ck.BinaryProgram([[1, 1, 0, 0, 1], [0, 1, 1, 0, 0], [0, 0, 1, 1, 1]], 1, np.inf),
    "program-mixed": ck.BinaryProgram(
        [[0.5, -1.25, 0.75, 1, 0, 0.1], [1, 1, 1, 1, 1, 1], [1, 0, 0, -1, 0, 0]], [-0.5, 1, 0], [1.35, 4, 0]
    ),
    "explicit": ck.Explicit([[0, 1], [2], [1, 2, 3], [1], [], [0, 1, 2, 3]], 5),
}
