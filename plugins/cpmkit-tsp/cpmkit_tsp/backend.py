"""The backend `"tsp"`, which picks a method by the number of cities."""

import cpmkit as ck
from cpmkit_tsp.held_karp import HeldKarp
from cpmkit_tsp.problem import Tours

MOST_FOR_HELD_KARP = 14
MOST_FOR_CIRCUIT = 500


class TourBackend(ck.Backend):
    """Held-Karp for a few cities, and CP-SAT's circuit constraint above. Both are exact."""

    name = "tsp"

    def supports(self, problem: ck.Problem) -> bool:
        """Take tours, but no subclass with constraints of its own, which these methods would not see."""
        kind = type(problem)
        return isinstance(problem, Tours) and (kind.allows, kind.formulation) == (Tours.allows, Tours.formulation)

    def build(self, problem: ck.Problem, *, time_limit: float | None = None) -> ck.Solver:  # type: ignore[override]
        """Return a solver. `time_limit` is in seconds a solve; Held-Karp takes milliseconds, and needs none."""
        assert isinstance(problem, Tours)
        seconds = None if time_limit is None else ck.as_positive(time_limit, "time_limit")
        if len(problem.cities) <= MOST_FOR_HELD_KARP:
            return HeldKarp(problem)
        ck.check_size(len(problem.cities), MOST_FOR_CIRCUIT, "cities for an exact solver", "Split the region.")
        from cpmkit_tsp.circuit import Circuit

        return Circuit(problem, seconds)
