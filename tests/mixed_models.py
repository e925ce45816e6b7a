"""Random small mixed models in each modelling library, and their actions' costs by brute force."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pulp
from ortools.linear_solver import pywraplp
from ortools.sat.python import cp_model

LEARNT = 5


@dataclass
class Mixed:
    """Five learnt binaries, a helper binary, a whole number from -1 to 2, and for each soft row an overflow."""

    hard: np.ndarray
    hard_most: np.ndarray
    soft: np.ndarray
    soft_most: np.ndarray
    costs: np.ndarray
    penalties: np.ndarray
    constant: float
    maximise: bool

    @classmethod
    def drawn(cls, seed, whole=False):
        rng = np.random.default_rng(seed)
        hard, point = rng.integers(-4, 5, (2, 7)), rng.integers(0, 2, 7)
        soft = rng.integers(0, 9, (2, 7)) if whole else rng.uniform(0, 8, (2, 7)).round(3)
        costs, penalties = rng.normal(size=7), rng.uniform(0.05, 0.6, 2)
        most = hard @ point + rng.integers(0, 3, 2)
        return cls(hard, most, soft, rng.integers(3, 12, 2), costs, penalties, rng.normal(), bool(seed % 2))

    def known_costs(self):
        """Map each action to the least cost of the rest. No solver is involved."""
        found = {}
        for x in product(*[(0, 1)] * 6, range(-1, 3)):
            if (self.hard @ x <= self.hard_most).all():
                cost = self.costs @ x + self.penalties @ np.maximum(self.soft @ x - self.soft_most, 0) + self.constant
                action = tuple(np.flatnonzero(x[:LEARNT]).tolist())
                found[action] = min(cost, found.get(action, np.inf))
        return found

    def _state(self, x, overflows, add):
        def dot(coefficients, variables):
            return sum(a * b for a, b in zip(coefficients.tolist(), variables, strict=True))

        for row, most in zip(self.hard, self.hard_most.tolist(), strict=True):
            add(dot(row, x) <= most)
        for row, most, overflow in zip(self.soft, self.soft_most.tolist(), overflows, strict=True):
            add(most + overflow - dot(row, x) >= 0)
        cost = dot(self.costs, x) + dot(self.penalties, overflows) + self.constant
        return -cost if self.maximise else cost

    def in_pulp(self):
        model = pulp.LpProblem("mixed", pulp.LpMaximize if self.maximise else pulp.LpMinimize)
        # The helpers' names sort first, so that the columns are in another order than the elements.
        overflows = [model.add_variable(f"a[{row}]", 0) for row in range(2)]
        x = [model.add_variable(f"x {9 - each}/é", cat="Binary") for each in range(6)]
        x.append(model.add_variable("level", -1, 2, "Integer"))
        model.setObjective(self._state(x, overflows, model.addConstraint))
        return model, dict(enumerate(x[:LEARNT]))

    def in_pywraplp(self):
        model = pywraplp.Solver.CreateSolver("SCIP")
        overflows = [model.NumVar(0, model.infinity(), "") for _ in range(2)]
        x = [*(model.BoolVar("same name") for _ in range(6)), model.IntVar(-1, 2, "level")]
        (model.Maximize if self.maximise else model.Minimize)(self._state(x, overflows, model.Add))
        return model, x[:LEARNT]

    def in_cp_sat(self, linear=True):
        model = cp_model.CpModel()
        overflows = [model.new_int_var(0, 100, f"overflow {row}") for row in range(2)]
        x = [*(model.new_bool_var("") for _ in range(6)), model.new_int_var(-1, 2, "level")]
        (model.maximize if self.maximise else model.minimize)(self._state(x, overflows, model.add))
        if not linear:
            model.add_max_equality(model.new_int_var(0, 100, "worst"), overflows)
        return model, x[:LEARNT]
