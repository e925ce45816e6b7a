"""Limits on sums over the chosen elements."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats, Indices, as_floats
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.views import Rows
from cpmkit.core.labelled import by_label
from cpmkit.core.labels import Labels


def _over_its_limit(row: int, excess: float) -> str:
    return f"A sum is {excess:g} over its limit."


class Limit(NamedTuple):
    """Requires `rows @ chosen <= most`.

    Attributes:
        rows: Sums over the elements.
        most: The bound of each.
        unit: By how much a sum typically changes when one element is swapped.
        blame: Says in a sentence that a row, by its number, is over its bound by so much.
        objective: If the known objective adds to each sum, what gives it for an action.
    """

    rows: Rows
    most: Floats
    unit: float = 1.0
    blame: Callable[[int, float], str] = _over_its_limit
    objective: Callable[[Indices], float] | None = None

    def __str__(self) -> str:
        most = float(self.most[0])
        return (
            f"a sum of at least {-most:z.10g}"
            if self.rows.compressed()[0].max() <= 0
            else f"a sum of at most {most:z.10g}"
        )

    def sums(self, chosen: Floats) -> Floats:
        """Return each row's sum for an action, as a vector of 0 and 1."""
        sums = self.rows.apply(chosen)
        return sums if self.objective is None else sums + self.objective(np.flatnonzero(chosen))

    def holds(self, chosen: Floats) -> bool:
        """Return whether an action, as a vector of 0 and 1, is within the limit."""
        return not np.count_nonzero(self.sums(chosen) > self.most)

    def priced(self, prices: Floats, dim: int) -> Floats:
        """Return what each element costs if a unit of each sum has these prices."""
        return self.rows.spread(prices, dim)

    def fault(self, chosen: Floats) -> str:
        """Describe the row that is furthest over its bound."""
        excess = self.sums(chosen) - self.most
        return self.blame(row := int(excess.argmax()), float(excess[row]))


def conflicting(count: int, can_meet: Callable[[list[int]], bool]) -> list[int]:
    """Of so many limits that cannot be met, return some that cannot, and that could without any one of them."""
    kept = list(range(count))
    for number in range(count):
        if not can_meet(others := [each for each in kept if each != number]):
            kept = others
    return kept


def one_row(coefficients: Floats) -> Rows:
    """Return the sum with these coefficients."""
    return Rows(coefficients, np.arange(len(coefficients)), np.array([0, len(coefficients)]))


def chosen_mask(action: Indices, dim: int) -> Floats:
    """Return an action as a vector of 0 and 1."""
    chosen = np.zeros(dim)
    chosen[action] = 1.0
    return chosen


def _are_plain(places: list[Any], values: dict[Any, Any]) -> bool:
    return len(set(places)) == len(places) and all(
        type(each) is float or (type(each) is int and abs(each) < 2**63) for each in values.values()
    )


def per_element(values: Any, labels: Labels, name: str, missing: float = 0.0) -> Floats:
    """Return a new array from one number, one per element, or some by label, where the rest are `missing`."""
    if type(values) is dict and None not in (places := list(map(labels.find, values))) and _are_plain(places, values):
        # The general way takes a step for each element, however few are named.
        array = np.full(len(labels), missing)
        array[np.array(places, dtype=np.int64)] = list(values.values())
        array = as_floats(array, name)
    else:
        array = as_floats(by_label(values, labels, name, missing=missing), name)
    if array.shape not in ((), (len(labels),)):
        raise InputError(f"{name} must be one number per element ({len(labels):,}) or go by label, not {array.shape}.")
    if np.abs(array).max() > 1e100:
        raise InputError(f"{name} holds a number above 1e100. To rule an element out, use exclude=.")
    return np.full(len(labels), array)
