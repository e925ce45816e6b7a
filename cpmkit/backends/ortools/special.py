"""OR-Tools' assignment, flow and knapsack solvers. What they cannot take goes to CP-SAT."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from ortools.algorithms.python import knapsack_solver
from ortools.graph.python.linear_sum_assignment import SimpleLinearSumAssignment
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow

from cpmkit.backends.ortools.general import GeneralSolver
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.backend import Solver
from cpmkit.core.errors import BackendError
from cpmkit.core.milp.engine import scaled
from cpmkit.core.milp_solver import Found, sharpened
from cpmkit.core.solution import Solution
from cpmkit.problems.knapsack import Knapsack
from cpmkit.problems.matching import Matching
from cpmkit.problems.paths import Paths

# The knapsack table cannot be interrupted, so it is kept to a fraction of a second.
_MOST_TABLE_CELLS = 10_000_000


def whole_costs(weights: Floats, nodes: int) -> Indices:
    """OR-Tools truncates float costs without a word, so scale them to the largest safe integers."""
    bits = min(52, (2**60 // (nodes + 1) ** 2).bit_length() - 1)
    return scaled(weights, bits).astype(np.int64)


def _solved(solver: Any) -> bool:
    """Solve, and return whether there is a solution. To read one that is not there is a segmentation fault."""
    status = solver.solve()
    if status == solver.OPTIMAL:
        return True
    if status != solver.INFEASIBLE:
        raise BackendError(f'OR-Tools failed with status {status.name}. Try backend="pulp".')
    return False


def _flows(tails: Indices, heads: Indices, capacities: Indices, costs: Indices, supplies: dict[int, int]) -> Any:
    """Return the flow on each arc that meets the supplies at least cost, or None."""
    solver = SimpleMinCostFlow()
    arcs = solver.add_arcs_with_capacity_and_unit_cost(tails, heads, capacities, costs)
    for node, supply in supplies.items():
        solver.set_node_supply(node, supply)
    return solver.flows(arcs) if _solved(solver) else None


class _SpecialSolver(GeneralSolver):
    @abstractmethod
    def _choose(self, weights: Floats, include: Indices, exclude: Indices) -> Indices | None:
        """Return the best action in its natural order, or None if there is none."""

    def _takes(self, weights: Floats, include: Indices) -> bool:
        return True

    def argmin(self, weights: Floats, include: Indices, exclude: Indices) -> Solution:
        if not self._takes(weights, include):
            return super().argmin(weights, include, exclude)

        def find(costs: Floats) -> Found:
            action = self._choose(costs, include, exclude)
            if action is None:
                raise self.infeasible(include, exclude)
            return Found(action, proven=True)

        found = sharpened(find, weights, np.concatenate([include, exclude]) if len(include) else exclude)
        assert found is not None
        return Solution(found.elements, float(np.add.reduce(weights[found.elements])))

    def _free(self, include: Indices, exclude: Indices) -> Indices:
        """An infinite cost would wrap round to the best of all, so fixed elements are left out, not priced out."""
        free = np.ones(self.problem.dim, dtype=bool)
        free[include] = free[exclude] = False
        return free.nonzero()[0]


class OrToolsMatchingSolver(_SpecialSolver):
    """The assignment solver for a square, one-to-one matching, and a minimum-cost flow for any other."""

    problem: Matching

    @cached_property
    def _square(self) -> bool:
        problem = self.problem
        single = (problem.demands == 1).all() and (problem.capacities == 1).all()
        return bool(single and not problem.partial and len(problem.left) == len(problem.right))

    @cached_property
    def _ends(self) -> tuple[Any, Any, Indices]:
        rows, columns = self.problem.rows, self.problem.columns
        return rows.astype(np.int32), columns.astype(np.int32), rows * len(self.problem.right) + columns

    def _choose(self, weights: Floats, include: Indices, exclude: Indices) -> Indices | None:
        if len(include) or not self._square:
            return self._ship(weights, include, self._free(include, exclude))
        size, (rows, columns, cells) = len(self.problem.demands), self._ends
        # With a negative cost, the solver may take a sparse problem for infeasible. A shift changes all totals alike.
        costs = whole_costs(weights, size)
        costs = (costs - costs.min()) >> 1
        if len(exclude):
            free = self._free(include, exclude)
            rows, columns, costs = rows[free], columns[free], costs[free]
        solver = SimpleLinearSumAssignment()
        solver.add_arcs_with_cost(rows, columns, costs)
        # It infers the size from the arcs, and would solve a smaller problem if the last members had none.
        if solver.num_nodes() < size or not _solved(solver):
            # Its "infeasible" rests on a bound on prices, so let the flow solver confirm it.
            return self._ship(weights, include, self._free(include, exclude))
        mates = np.array([row * size + solver.right_mate(row) for row in range(size)])
        return mates if self.problem.complete else cells.searchsorted(mates)

    def _ship(self, weights: Floats, include: Indices, free: Indices) -> Indices | None:
        problem = self.problem
        lefts, rights = len(problem.left), len(problem.right)
        demands = problem.demands - np.bincount(problem.rows[include], minlength=lefts)
        capacities = problem.capacities - np.bincount(problem.columns[include], minlength=rights)
        if demands.min() < 0 or capacities.min() < 0:
            return None
        # Each right member drains into a sink, and so does each left one that may go short.
        sink = lefts + rights
        drains = np.arange(0 if problem.partial else lefts, sink)
        flows = _flows(
            np.concatenate([problem.rows[free], drains]),
            np.concatenate([problem.columns[free] + lefts, np.full(len(drains), sink)]),
            np.concatenate([np.ones_like(free), np.concatenate([demands, capacities])[drains]]),
            np.concatenate([whole_costs(weights, sink + 1)[free], np.zeros_like(drains)]),
            {**dict(enumerate(demands.tolist())), sink: -int(demands.sum())},
        )
        return None if flows is None else np.sort(np.concatenate([include, free[flows[: len(free)] > 0]]))

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        """Split the actions into parts that the graph solvers take, unless supersets make those too many."""
        return (GeneralSolver if self.problem.nested else Solver).k_best(self, weights, k, exclude)


class OrToolsPathSolver(_SpecialSolver):
    """One unit of minimum-cost flow. A forced edge or a negative cycle would let it add loops beside the route."""

    problem: Paths

    @cached_property
    def _network(self) -> tuple[Any, Any, Indices, dict[int, int]]:
        problem = self.problem
        supplies = {problem.source_index: 1, problem.target_index: -1}
        tails, heads = problem.arc_tails.astype(np.int32), problem.arc_heads.astype(np.int32)
        return tails, heads, np.ones_like(problem.arc_tails), supplies

    def _takes(self, weights: Floats, include: Indices) -> bool:
        return not len(include) and not (self.problem.hard_when_negative and weights.min() < 0)

    def _choose(self, weights: Floats, include: Indices, exclude: Indices) -> Indices | None:
        problem, (tails, heads, capacities, supplies) = self.problem, self._network
        if len(exclude):
            capacities = np.where(np.isin(problem.arc_elements, exclude), 0, capacities)
        costs = whole_costs(weights[problem.arc_elements], len(problem.node_labels))
        flows = _flows(tails, heads, capacities, costs, supplies)
        if flows is None:
            return None
        used = flows.nonzero()[0]
        route = _simple_route(tails[used].tolist(), heads[used].tolist(), problem.source_index, problem.target_index)
        action: Indices = problem.arc_elements.take(used.take(route))
        return action

    def k_best(self, weights: Floats, k: int, exclude: Indices) -> list[Solution]:
        """Find the second best by edge exclusion, which flows can do. More would need forced edges."""
        by_flows = k == 2 and self._takes(weights, exclude[:0])
        return (Solver if by_flows else GeneralSolver).k_best(self, weights, k, exclude)


def _simple_route(tails: list[int], heads: list[int], source: int, target: int) -> list[int]:
    """Return the positions, in travel order, of a route within a unit flow, which may also run round free cycles."""
    exits = dict(zip(tails, range(len(tails)), strict=True))
    if len(exits) < len(tails):
        # A cycle touches another or the route. Keep for each node an exit that leads nearer to the target.
        entries: dict[int, list[int]] = {}
        for arc, head in enumerate(heads):
            entries.setdefault(head, []).append(arc)
        exits, queue = {}, [target]
        for node in queue:
            for arc in entries.get(node, ()):
                if exits.setdefault(tails[arc], arc) == arc:
                    queue.append(tails[arc])
    route = [exits[source]]
    while (node := heads[route[-1]]) != target:
        route.append(exits[node])
    return route


def is_quick_to_tabulate(problem: Knapsack) -> bool:
    """Return whether dynamic programming is quick here. Branch and bound can take for ever on two dozen items."""
    return bool((problem.sizes % 1 == 0).all()) and problem.dim * problem.capacity <= _MOST_TABLE_CELLS


class OrToolsKnapsackSolver(_SpecialSolver):
    """Dynamic programming over whole sizes."""

    problem: Knapsack

    @cached_property
    def _whole(self) -> tuple[Indices, int]:
        capacity = int(self.problem.capacity)
        capacity += bool(self.problem.fits(capacity + 1))
        return np.minimum(self.problem.sizes, capacity + 1).astype(np.int64), capacity

    def _choose(self, weights: Floats, include: Indices, exclude: Indices) -> Indices | None:
        sizes, room = self._whole
        if len(include):
            room -= int(sizes[include].sum())
        if room < 0:
            return None
        # The weights of included and excluded items arrive as 0.
        wanted = (weights < 0).nonzero()[0]
        if len(wanted):
            profits = scaled(-weights[wanted], min(52, 61 - len(wanted).bit_length())).astype(np.int64)
            solver = knapsack_solver.KnapsackSolver(knapsack_solver.SolverType.KNAPSACK_DIVIDE_AND_CONQUER_SOLVER, "")
            solver.init(profits.tolist(), [sizes[wanted].tolist()], [room])
            solver.solve()
            wanted = wanted[np.fromiter(map(solver.best_solution_contains, range(len(wanted))), bool, len(wanted))]
        return np.union1d(include, wanted) if len(include) else wanted
