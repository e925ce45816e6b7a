"""The questions about a formulation that core must answer, whatever the backend."""

import math
import threading
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.errors import BackendError
from cpmkit.core.milp.constraints import Constraints
from cpmkit.core.milp.engine import FLOAT_LARGEST_COEFFICIENT, Verdict
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.milp.search import LoadedModel, Search, cuts_against
from cpmkit.core.sums import chosen_mask

_MOST_REMEMBERED = 4096


def in_highs(formulation: Formulation) -> LoadedModel:
    """Load the formulation into HiGHS, which is always installed."""
    from cpmkit.core.milp.highs import HighsEngine

    return LoadedModel(formulation, HighsEngine, FLOAT_LARGEST_COEFFICIENT)


def satisfies(formulation: Formulation, elements: Indices) -> bool:
    """Return whether exactly these elements, with some values of the auxiliary columns, meet the constraints."""
    if formulation.width > formulation.dim:
        others = np.setdiff1d(np.arange(formulation.dim), elements)
        return solve(formulation, np.zeros(formulation.dim), elements, others) is not None
    return quick_test(formulation)(elements)


def quick_test(formulation: Formulation) -> Callable[[Indices], bool]:
    """Return `satisfies` as far as it needs no solve: without the rows and cuts that may hold auxiliary columns."""
    rows, dim = Constraints.of(formulation), formulation.dim
    cuts = formulation.cuts if formulation.width == dim else None
    undecided = np.diff(rows.matrix[:, dim:].indptr) > 0

    def test(elements: Indices) -> bool:
        chosen = chosen_mask(elements, formulation.width)
        return bool(undecided[rows.broken(chosen)].all()) and (cuts is None or not cuts_against(cuts, chosen))

    return test


def solve(
    formulation: Formulation, weights: Floats, include: Indices = NO_INDICES, exclude: Indices = NO_INDICES
) -> Indices | None:
    """Return the elements of a least-weight solution, known costs aside, or None.

    The lazy cuts that it needed stay in the formulation.
    """
    search = Search(in_highs(formulation))
    values = search.find(weights, include, exclude).values
    for cut in search.lazy_cuts:
        formulation.add_cut(cut)
    return None if values is None else np.flatnonzero(values[: formulation.dim])


class Completer:
    """Settles the auxiliary columns of given actions at least cost, on a model that is loaded when first needed."""

    def __init__(self, load: Callable[[], LoadedModel]) -> None:
        self._load, self._lock = load, threading.Lock()
        self._remembered = lru_cache(_MOST_REMEMBERED)(self._cost)
        self._possible = lru_cache(_MOST_REMEMBERED)(self._is_possible)

    @cached_property
    def _model(self) -> LoadedModel:
        return self._load()

    def settle(self, elements: Indices, time_limit: float | None = None, *, cheapest: bool = True) -> Verdict:
        """Return the values of all columns, which are None if these elements are no action."""
        with self._lock:
            model = self._model
            others, costs = np.delete(np.arange(model.dim), elements), model.costs * cheapest
            # The elements' own costs are the same to every answer, and must not set the scale.
            costs[: model.dim] = 0
            verdict = Search(model, time_limit or math.inf).find(costs, elements, others)
        if verdict.values is None and not verdict.proven:
            raise BackendError(
                f"The solver stopped at time_limit={time_limit} before it found values for an action's other "
                "variables. Allow it more time."
            )
        return verdict

    def cost(self, elements: Indices, time_limit: float | None = None) -> float | None:
        """Return the known objective of those values, or None."""
        return self._remembered(_key(elements), time_limit)

    def allows(self, elements: Indices) -> bool:
        """Return whether there are such values, which is far quicker to tell than the best ones."""
        return self._possible(_key(elements))

    def _cost(self, key: bytes, time_limit: float | None) -> float | None:
        values = self.settle(np.frombuffer(key, dtype=np.int64), time_limit).values
        return None if values is None else float(self._model.costs @ values + self._model.constant)

    def _is_possible(self, key: bytes) -> bool:
        return self.settle(np.frombuffer(key, dtype=np.int64), cheapest=False).values is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return Completer, (self._load,)


def _key(elements: Indices) -> bytes:
    return np.sort(np.asarray(elements, dtype=np.int64)).tobytes()
