"""Any formulation on OR-Tools: CP-SAT, or SCIP if it has continuous columns."""

from functools import cached_property

from cpmkit.core.milp.constraints import Columns
from cpmkit.core.milp.cp_sat import LARGEST_COEFFICIENT, CpSatEngine
from cpmkit.core.milp.engine import FLOAT_LARGEST_COEFFICIENT
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.milp.search import LoadedModel
from cpmkit.core.milp_solver import FormulationSolver
from cpmkit.problems.models.cp_sat_program import CpSatProgram

# If the costed auxiliary columns can add up to more, CP-SAT's 64 bits leave too few for the costs.
_MOST_COSTED_UNITS = 2**20
# With so few, CP-SAT is done about as soon as the relaxation would be.
_FEW_COLUMNS = 32


class GeneralSolver(FormulationSolver):
    """Solves any problem from its formulation, and a CP-SAT model as it is."""

    @cached_property
    def model(self) -> LoadedModel:
        """The solver's model, built on first use."""
        problem = self.problem
        return problem.loaded_model(problem.sum_limits) if isinstance(problem, CpSatProgram) else super().model

    def _load(self, formulation: Formulation) -> LoadedModel:
        columns, dim = Columns.of(formulation), formulation.dim
        if columns.countable.all() and columns.reach[dim:] @ (formulation.costs[dim:] != 0) <= _MOST_COSTED_UNITS:
            return LoadedModel(formulation, CpSatEngine, LARGEST_COEFFICIENT, relax=formulation.width > _FEW_COLUMNS)
        # CP-SAT knows only bounded integers, and a grid for the continuous columns would lose solutions.
        from cpmkit.backends.ortools.scip import Scip

        return LoadedModel(formulation, Scip, FLOAT_LARGEST_COEFFICIENT)
