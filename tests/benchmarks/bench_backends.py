"""Each backend's time per `argmin`, beside calling its solver directly with the same settings.

The direct call does only what any program must: load the new costs, solve, and read which elements were chosen.
Both sides solve the same blocks of random weights in turn, and the table shows the medians of their CPU times.
"""

import time

import highspy
import networkx as nx
import numpy as np
import pulp
from ortools.algorithms.python import knapsack_solver
from ortools.graph.python.linear_sum_assignment import SimpleLinearSumAssignment
from ortools.graph.python.min_cost_flow import SimpleMinCostFlow
from ortools.sat.python import cp_model
from scipy.optimize import linear_sum_assignment
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra, minimum_spanning_tree

import cpmkit as ck
from cpmkit.core.arrays import NO_INDICES
from cpmkit.core.milp.cp_sat import TUNING
from cpmkit.core.milp.highs import _OPTIONS as HIGHS_OPTIONS

SECONDS_PER_ROW = 1.5
SECONDS_PER_BLOCK = 0.01
WARM_UP, FEWEST_BLOCKS = 2, 10
TARGET_FROM_SECONDS = 100e-6


def native_kernel(problem):
    solver = ck.make_oracle(problem, backend="native").solver
    return lambda weights: solver.minimiser(weights, NO_INDICES)


def scipy_assignment(problem):
    def solve(weights):
        rows, columns = linear_sum_assignment(weights.reshape(len(problem.left), -1))
        return rows * len(problem.right) + columns

    return solve


def sparse_graph(problem):
    """The graph, the edge behind each of its entries, and the edge between each pair of nodes."""
    nodes = len(problem.node_labels)
    graph = csr_array((np.arange(1.0, problem.dim + 1), (problem.tails, problem.heads)), shape=(nodes, nodes))
    graph.indices, graph.indptr = graph.indices.astype(np.int32), graph.indptr.astype(np.int32)
    edges = np.zeros((nodes, nodes), dtype=np.int32)
    edges[problem.tails, problem.heads] = np.arange(problem.dim)
    return graph, graph.data.astype(int) - 1, edges


def scipy_dijkstra(problem):
    graph, order, edges = sparse_graph(problem)

    def solve(weights):
        graph.data = weights[order]
        _, before = dijkstra(graph, indices=problem.source_index, return_predecessors=True)
        nodes = [problem.target_index]
        while nodes[-1] != problem.source_index:
            nodes.append(before.item(nodes[-1]))
        return edges[nodes[1:], nodes[:-1]]

    return solve


def scipy_tree(problem):
    graph, order, edges = sparse_graph(problem)

    def solve(weights):
        graph.data = weights[order]
        return edges[minimum_spanning_tree(graph).nonzero()]

    return solve


def scipy_highs(problem):
    model, columns = problem.formulation(), np.arange(problem.dim)
    matrix = model.matrix

    def solve(weights):
        highs = highspy.Highs()
        for name, value in HIGHS_OPTIONS.items():
            highs.setOptionValue(name, value)
        highs.addVars(problem.dim, np.zeros(problem.dim), np.ones(problem.dim))
        highs.changeColsCost(problem.dim, columns, weights * 2**20)
        highs.changeColsIntegrality(problem.dim, columns, np.ones(problem.dim, dtype=np.uint8))
        highs.addRows(matrix.shape[0], model.lower, model.upper, matrix.nnz, matrix.indptr, matrix.indices, matrix.data)
        highs.run()
        return np.flatnonzero(np.array(highs.getSolution().col_value) > 0.5)

    return solve


def whole(weights, nodes):
    return (weights * min(2**52, 2 ** ((2**60 // (nodes + 1) ** 2).bit_length() - 1))).astype(np.int64)


def ortools_assignment(problem):
    size, rows, columns = len(problem.left), problem.rows.astype(np.int32), problem.columns.astype(np.int32)

    def solve(weights):
        solver = SimpleLinearSumAssignment()
        solver.add_arcs_with_cost(rows, columns, whole(weights, size))
        solver.solve()
        return [row * size + solver.right_mate(row) for row in range(size)]

    return solve


def ortools_flow(problem):
    tails, heads, ones = problem.tails.astype(np.int32), problem.heads.astype(np.int32), np.ones_like(problem.tails)

    def solve(weights):
        solver = SimpleMinCostFlow()
        arcs = solver.add_arcs_with_capacity_and_unit_cost(tails, heads, ones, whole(weights, len(problem.node_labels)))
        solver.set_node_supply(problem.source_index, 1)
        solver.set_node_supply(problem.target_index, -1)
        solver.solve()
        return solver.flows(arcs).nonzero()[0]

    return solve


def ortools_knapsack(problem):
    sizes = [problem.sizes.astype(int).tolist()]

    def solve(weights):
        solver = knapsack_solver.KnapsackSolver(knapsack_solver.SolverType.KNAPSACK_DIVIDE_AND_CONQUER_SOLVER, "")
        solver.init((weights * -(2**48)).astype(np.int64).tolist(), sizes, [int(problem.capacity)])
        solver.solve()
        return [item for item in range(problem.dim) if solver.best_solution_contains(item)]

    return solve


def stated_rows(problem):
    model = problem.formulation()
    for row, lower, upper in zip(model.matrix, model.lower, model.upper, strict=True):
        yield row.indices.tolist(), row.data.astype(int).tolist(), lower, upper


def ortools_cp_sat(problem):
    model, solver = cp_model.CpModel(), cp_model.CpSolver()
    chosen = [model.new_bool_var("") for _ in range(problem.dim)]
    for columns, coefficients, lower, upper in stated_rows(problem):
        total = cp_model.LinearExpr.weighted_sum([chosen[each] for each in columns], coefficients)
        model.add_linear_constraint(total, int(max(lower, -1e9)), int(min(upper, 1e9)))
    for name, value in TUNING.items():
        setattr(solver.parameters, name, value)

    def solve(weights):
        model.minimize(cp_model.LinearExpr.weighted_sum(chosen, np.rint(weights * 2**40).astype(np.int64).tolist()))
        solver.solve(model)
        return [index for index, each in enumerate(chosen) if solver.value(each)]

    return solve


def pulp_highs(problem):
    model, solver = pulp.LpProblem(), pulp.HiGHS(msg=False, gapRel=0, gapAbs=0, threads=1)
    chosen = [model.add_variable(f"x{index:08}", 0, 1, pulp.LpInteger) for index in range(problem.dim)]
    for columns, coefficients, lower, upper in stated_rows(problem):
        total = pulp.lpDot([chosen[each] for each in columns], coefficients)
        model += total == upper if lower == upper else total >= lower if np.isinf(upper) else total <= upper
    expression = getattr(pulp.LpAffineExpression, "from_list", pulp.LpAffineExpression)

    def solve(weights):
        model.setObjective(expression(list(zip(chosen, (weights * 2**20).tolist(), strict=True))))
        model.solve(solver)
        return [index for index, each in enumerate(chosen) if each.varValue > 0.5]

    return solve


def cases():
    """Yield a name, a problem, the sign of its weights, and the direct call of each backend."""
    rng = np.random.default_rng(0)
    for size in (30, 100):
        direct = [native_kernel, scipy_assignment, ortools_assignment, pulp_highs]
        yield f"assignment {size} x {size}", ck.Matching(size, size), 1, direct
    grid = nx.grid_2d_graph(20, 20)
    routes = [native_kernel, scipy_dijkstra, ortools_flow]
    yield "grid, 760 arcs", ck.Paths(list(grid.edges), (0, 0), (19, 19)), 1, [*routes, pulp_highs]
    streets = nx.grid_2d_graph(50, 50)
    yield "two-way grid, 9,800 arcs", ck.Paths.from_networkx(streets.to_directed(), (0, 0), (49, 49)), 1, routes
    yield "tree, 4,900 edges", ck.SpanningTrees.from_networkx(streets), 1, [native_kernel, scipy_tree]
    for count in (50, 500):
        sizes = rng.integers(1, 100, count)
        direct = [native_kernel, scipy_highs, ortools_knapsack, pulp_highs]
        yield f"knapsack {count}", ck.Knapsack(sizes, sizes.sum() // 2), -1, direct
    cover = ck.BinaryProgram(rng.random((40, 200)) < 0.08, 1, None)
    yield "set cover 40 x 200", cover, 1, [ortools_cp_sat, pulp_highs]


def timed(call, block):
    start = time.process_time()
    answers = [call(weights) for weights in block]
    return (time.process_time() - start) / len(block), answers


def measure(problem, sign, direct, backend):
    """Return the median seconds of the direct call and of the oracle, and the median of their ratio."""
    oracle, rng = ck.make_oracle(problem, backend=backend), np.random.default_rng(1)
    calls = [direct(problem), lambda weights: oracle.argmin(weights).action]
    times, size, spent = [], 1, 0
    while len(times) < WARM_UP + FEWEST_BLOCKS or spent < SECONDS_PER_ROW:
        block, step = sign * rng.random((size, problem.dim)), 1 if len(times) % 2 else -1
        (theirs, expected), (ours, found) = [timed(call, block) for call in calls[::step]][::step]
        for weights, *actions in zip(block, expected, found, strict=True):
            assert np.isclose(*(weights[action].sum() for action in actions)), "The two calls disagree."
        times.append((theirs, ours, ours / theirs))
        spent += size * (theirs + ours) * (len(times) > WARM_UP)
        size = int(np.clip(SECONDS_PER_BLOCK / ours, 1, 100))
    return np.median(times[WARM_UP:], axis=0)


def main():
    print("| problem | backend | solver | direct, ms | oracle, ms | overhead |\n|---|---|---|--:|--:|--:|")
    for name, problem, sign, directs in cases():
        for direct in directs:
            backend, solver = direct.__name__.split("_", 1)
            theirs, ours, ratio = measure(problem, sign, direct, backend)
            overhead = f"{ratio - 1:.0%}" if theirs > TARGET_FROM_SECONDS else f"{(ours - theirs) * 1e6:.0f} µs"
            cells = [name, backend, solver.replace("_", "-"), f"{theirs * 1e3:.3g}", f"{ours * 1e3:.3g}", overhead]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
