"""Tours by CP-SAT's circuit constraint."""

from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from ortools.sat.python import cp_model

import cpmkit as ck
from cpmkit_tsp.problem import Tours

_COST_BITS = 40


class Circuit(ck.Solver):
    """Each direction of a leg is one arc of the circuit."""

    def __init__(self, problem: Tours, time_limit: float | None) -> None:
        super().__init__(problem)
        self._time_limit = time_limit
        self._model = cp_model.CpModel()
        self._chosen = [self._model.new_bool_var("") for _ in range(problem.dim)]
        arcs = []
        for tail, head, chosen in zip(problem.tails.tolist(), problem.heads.tolist(), self._chosen, strict=True):
            if problem.directed:
                arcs.append((tail, head, chosen))
            else:
                forth, back = self._model.new_bool_var(""), self._model.new_bool_var("")
                self._model.add(forth + back == chosen)
                arcs += [(tail, head, forth), (head, tail, back)]
        self._model.add_circuit(arcs)

    def argmin(self, weights: ck.Floats, include: ck.Indices, exclude: ck.Indices) -> ck.Solution:
        model = self._model.clone()
        for legs, value in ((include, 1), (exclude, 0)):
            for leg in legs:
                model.add(self._chosen[leg] == value)
        # A leg that cannot be chosen must not set the scale.
        usable = weights.copy()
        usable[exclude] = 0
        model.minimize(cp_model.LinearExpr.weighted_sum(self._chosen, _whole_numbers(usable).tolist()))
        solver = cp_model.CpSolver()
        # With more workers, ties break differently from run to run.
        solver.parameters.num_workers = 1
        solver.parameters.linearization_level = 2
        solver.parameters.catch_sigint_signal = False
        if self._time_limit is not None:
            solver.parameters.max_time_in_seconds = self._time_limit
        status = _solve_interruptibly(solver, model)
        if status == cp_model.INFEASIBLE:
            raise self.infeasible(include, exclude)
        if status not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
            cure = " Raise time_limit." if self._time_limit else ""
            raise ck.BackendError(f"CP-SAT stopped without a tour ({solver.status_name(status)}).{cure}")
        chosen = np.flatnonzero([solver.value(each) for each in self._chosen])
        return self.solution(chosen, weights, optimal=status == cp_model.OPTIMAL)


def _whole_numbers(weights: ck.Floats) -> ck.Indices:
    """Scale by a power of two, which keeps whole distances exact, and then as far down as loses nothing."""
    scaled: ck.Indices = np.rint(np.ldexp(weights, _COST_BITS - np.frexp(np.abs(weights).max())[1])).astype(np.int64)
    return scaled // max(int(np.gcd.reduce(scaled)), 1)


def _solve_interruptibly(solver: Any, model: Any) -> Any:
    """Solve in a thread, because Python notices Ctrl-C only while the main thread is not in native code."""
    with ThreadPoolExecutor(1) as pool:
        solving = pool.submit(solver.solve, model)
        try:
            return solving.result()
        finally:
            # A stop that comes before the search has begun is lost, so repeat it.
            while not solving.done():
                solver.stop_search()
                wait([solving], timeout=0.05)
