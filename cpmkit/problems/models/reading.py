"""What the readers of modelling libraries share."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError


class SparseRows:
    """Constraints, collected one at a time."""

    def __init__(self) -> None:
        self._columns: list[int] = []
        self._coefficients: list[float] = []
        self._starts = [0]
        self._lower: list[float | None] = []
        self._upper: list[float | None] = []
        self._names: list[str] = []

    def add(
        self, columns: Iterable[int], coefficients: Iterable[float], lower: float | None, upper: float | None, name: str
    ) -> None:
        """Append one."""
        self._columns += columns
        self._coefficients += coefficients
        self._starts.append(len(self._columns))
        self._lower.append(lower)
        self._upper.append(upper)
        self._names.append(name or f"number {len(self._lower)}")

    def arguments(self, width: int) -> dict[str, Any]:
        """Return them as `MixedProgram` takes them."""
        from scipy.sparse import csr_array

        parts = np.array(self._coefficients, dtype=float), np.array(self._columns, dtype=int), np.array(self._starts)
        matrix = csr_array(parts, shape=(len(self._lower), width))
        return {"matrix": matrix, "lower": self._lower, "upper": self._upper, "row_names": self._names}


def located(variables: Mapping[Label, Any], find: Callable[[Any], int | None]) -> dict[str, Any]:
    """Return the arguments `learnt` and `labels`, given what finds a variable's column in the model."""
    learnt = []
    for label, variable in variables.items():
        if (column := find(variable)) is None:
            raise InputError(
                f"{str(variable)[:60]!r}, given for {label!r}, is not a variable of this model. Give the model's own "
                "variables, and no expressions or negations. In PuLP 3, a variable must also be in some constraint."
            )
        learnt.append(column)
    return {"learnt": learnt, "labels": list(variables)}
