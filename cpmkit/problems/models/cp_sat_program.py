"""A CP-SAT model with constraints that are not linear, which only CP-SAT can solve."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from cpmkit.core._arguments import keywords_of
from cpmkit.core.milp.search import LoadedModel
from cpmkit.core.problem import Problem
from cpmkit.core.sums import Limit
from cpmkit.problems.models.mixed_program import MixedProgram


class CpSatProgram(MixedProgram):
    """Its rows are only those that are linear or implied, and serve to bound the sizes of actions.

    Args:
        proto: The whole model without its objective, in CP-SAT's text format.
        **linear: As for `MixedProgram`.
    """

    def __init__(self, proto: str, **linear: Any) -> None:
        self.proto = proto
        super().__init__(**linear)
        self.preferred_backend = "ortools"

    @property
    def has_formulation(self) -> bool:
        return False

    @cached_property
    def has_objective(self) -> bool:
        return bool(self.constant or np.any(self.objective))

    def formulation(self) -> None:
        return None

    def loaded_model(self, limits: tuple[Limit, ...] = ()) -> LoadedModel:
        """Return the whole model in CP-SAT, with these limits."""
        from cpmkit.core.milp.cp_sat import LARGEST_COEFFICIENT, CpSatEngine

        added = self._linear_part(with_rows=False)
        for limit in limits:
            added.add_rows(limit.rows.matrix(self.dim), upper=limit.most)
        engine = partial(CpSatEngine, base=self.proto, order=self._order)
        return LoadedModel(added, engine, LARGEST_COEFFICIENT, relax=False)

    def to_state(self) -> dict[str, Any]:
        linear = {name: getattr(self, name) for name in keywords_of(MixedProgram, Problem)}
        return linear | {"labels": self.labels.to_state(), "proto": self.proto}
