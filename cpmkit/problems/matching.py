"""Pair the members of two groups."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import Any, Self, TypeAlias

import numpy as np

from cpmkit.core.arrays import Indices, Label, as_count
from cpmkit.core.errors import InfeasibleError, InputError, UnsupportedError
from cpmkit.core.labelled import Keyed, by_label, keyed
from cpmkit.core.labels import Labels, Names, abridged, as_label
from cpmkit.core.limits import MAX_ELEMENTS
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.state import State
from cpmkit.problems._built_in import BuiltIn
from cpmkit.problems._counting import log_assignments, log_independent_choices
from cpmkit.problems._edges import as_flag, as_tuples
from cpmkit.problems._pairs import PairLabels
from cpmkit.problems._shortage import Supply

Quota: TypeAlias = int | Iterable[int] | Mapping[Any, int]

_MOST_SHORTAGES_SHOWN = 8


class Matching(BuiltIn):
    """Give each member of the left group partners from the right group.

    The elements are the `(left, right)` pairs, row by row. A pair is chosen once at most.

    Args:
        left: The size of the left group, or its unique names.
        right: The same for the right group.
        allowed: The `(left, right)` pairs that may be chosen. By default, all.
        partial: Whether a left member may get fewer partners than its demand, or none.
        demand: The partners of each left member: one number, a list in the order of `left`, or a dict by name, in
            which a missing name has 1.
        capacity: The most partners of each right member, in the same forms.

    Attributes:
        demands: The demand of each left member.
        capacities: The capacity of each right member.
        complete: Whether all pairs are allowed.

    Examples:
        >>> crew = Matching(["ana", "bo"], ["audio", "text"], capacity={"text": 2})
        >>> crew.pairs(left="ana")
        [('ana', 'audio'), ('ana', 'text')]
        >>> crew.contains(crew.index([("ana", "text"), ("bo", "text")]))
        True
    """

    _shared_parts = ("left", "right", "_pairs", "complete", "_ends")

    def __init__(
        self,
        left: Names,
        right: Names,
        *,
        allowed: Iterable[Iterable[Label]] | None = None,
        partial: bool = False,
        demand: Quota = 1,
        capacity: Quota = 1,
    ) -> None:
        self.left, self.right = Labels(left, "left"), Labels(right, "right")
        self._pairs = PairLabels(self.left, self.right, None if allowed is None else self._cells(allowed))
        self.complete = len(self._pairs) == len(self.left) * len(self.right)
        self.set_constraints(partial, demand, capacity)

    def _get_constraints(self) -> State:
        return {"partial": self.partial, "demand": _condensed(self.demands), "capacity": _condensed(self.capacities)}

    def set_constraints(self, partial: bool, demand: Quota, capacity: Quota) -> None:
        self.partial = as_flag(partial, "partial")
        self.demands = _as_quotas(demand, self.left, "demand", "left member")
        self.capacities = _as_quotas(capacity, self.right, "capacity", "right member")

        left_options, right_options = self._options()
        wanted, room = np.minimum(self.demands, left_options), np.minimum(self.capacities, right_options)
        if not self.partial:
            self._check_supply(left_options, int(room.sum()))
        size = int(min(wanted.sum(), room.sum()))
        if size == 0:
            raise InputError("No pair can be chosen, since the demands or the capacities are 0. Raise some of them.")
        log_count = min(
            log_independent_choices(left_options, wanted, exactly=not self.partial),
            log_independent_choices(right_options, room, exactly=False),
        )
        one_to_one = bool(wanted.max() == room.max() == 1)
        self.log_count_is_exact = (one_to_one and self.complete) or bool((room == right_options).all())
        if one_to_one:
            sides = np.count_nonzero(wanted), np.count_nonzero(room)
            log_count = min(log_count, log_assignments(int(sides[0]), int(sides[1]), partial=self.partial))
        if self.complete and (self.demands == 1).all() and (self.capacities == 1).all():
            # One pair can be dropped or moved to a spare partner; failing that, two members swap.
            self.max_gap = 1.0 if self.partial or len(self.right) > len(self.left) else 2.0
        super().__init__(self._pairs, max_size=size, min_size=0 if self.partial else size, log_count=log_count)

    def _cells(self, allowed: Iterable[Iterable[Label]]) -> Indices:
        pairs = as_tuples(allowed, "allowed", "(left, right)", lengths=(2,))
        rows = self.left.locate([pair[0] for pair in pairs], "left member")
        columns = self.right.locate([pair[1] for pair in pairs], "right member")
        return np.unique(rows * len(self.right) + columns)

    def _options(self) -> tuple[Indices, Indices]:
        """Count the allowed partners of each left and of each right member."""
        lefts, rights = len(self.left), len(self.right)
        if self.complete:
            return np.full(lefts, rights), np.full(rights, lefts)
        return np.bincount(self.rows, minlength=lefts), np.bincount(self.columns, minlength=rights)

    def _check_supply(self, left_options: Indices, room: int) -> None:
        for short in np.flatnonzero(self.demands > left_options)[:1]:
            raise InfeasibleError(
                f"Left member {self.left[short]!r} has a demand of {self.demands[short]:,}, but {left_options[short]:,}"
                " possible partners. Allow more pairs, lower the demand, or pass partial=True."
            )
        if (needed := int(self.demands.sum())) > room:
            raise InfeasibleError(
                f"The left members need {needed:,} partners in all, but the right members can take only {room:,}. "
                "Swap the two groups, raise capacity, or pass partial=True."
            )

    @cached_property
    def _ends(self) -> tuple[Indices, Indices]:
        return self._pairs.ends(np.arange(len(self._pairs)))

    @property
    def rows(self) -> Indices:
        """Each element's index in `left`."""
        return self._ends[0]

    @property
    def columns(self) -> Indices:
        """Each element's index in `right`."""
        return self._ends[1]

    def pairs(self, *, left: Label = None, right: Label = None) -> list[Label]:
        """Return the labels of the pairs with this left member, this right member, or both: for `ask(exclude=...)`."""
        kept = np.ones(self.dim, dtype=bool)
        if left is not None:
            kept &= self.rows == self.left.locate([left], "left member")[0]
        if right is not None:
            kept &= self.columns == self.right.locate([right], "right member")[0]
        return self.labels.take(np.flatnonzero(kept))

    def spread_shortage(
        self, exclude: Iterable[Label] = (), *, include: Iterable[Label] = (), demand: Quota | None = None
    ) -> Self:
        """Return the problem with its demands lowered, as evenly as can be, until they can be met without `exclude`.

        As many pairs as possible are still chosen. The least share of a demand that is met is as large as it can be,
        then the next least, and so on. In a tie, the earlier left member is served.

        Args:
            exclude: The labels of the pairs that are ruled out.
            include: The labels of the pairs that must be chosen.
            demand: The demands to start from, as in the constructor. By default, the problem's own.

        Examples:
            >>> crew = Matching(["audio", "text"], 6, demand=[2, 4])
            >>> away = [pair for worker in (0, 1, 2) for pair in crew.pairs(right=worker)]
            >>> crew.spread_shortage(away).demands.tolist()
            [1, 2]
        """
        if self.alters_actions:
            raise UnsupportedError(
                f"{self.name} has a rule of its own, which spread_shortage cannot keep. Use replace(demand=...)."
            )
        demands = self.demands if demand is None else _as_quotas(demand, self.left, "demand", "left member")
        supply, pinned = self.supply_for(demands, np.unique(self.index(include)), self.index(exclude))
        if not (lowered := pinned + supply.fair_shares(demands, pinned)).any():
            raise InfeasibleError("No left member can get any partner. Exclude fewer pairs.")
        return self.replace(demand=lowered.tolist())

    def supply_for(self, demands: Indices, include: Indices, exclude: Indices) -> tuple[Supply, Indices]:
        """Return what is left to choose from, and how many partners each left member has in `include`."""
        if len(both := np.intersect1d(include, exclude)):
            raise InfeasibleError(f"{self.labels[both[0]]!r} is both included and excluded.")
        pinned = np.bincount(self.rows[include], minlength=len(self.left))
        taken = np.bincount(self.columns[include], minlength=len(self.right))
        for members, count, most in ((self.left, pinned, demands), (self.right, taken, self.capacities)):
            for over in np.flatnonzero(count > most)[:1]:
                raise InfeasibleError(
                    f"{members[over]!r} is in {count[over]:,} of the included pairs, but may have {most[over]:,}."
                )
        free = np.ones(self.dim, dtype=bool)
        free[include] = free[exclude] = False
        return Supply(self.rows[free], self.columns[free], self.capacities - taken), pinned

    def places(self, side: str) -> Indices | int:
        return self.demands if side == "left" else 1

    def why_infeasible(self, include: Indices, exclude: Indices) -> str:
        try:
            supply, pinned = self.supply_for(self.demands, include, exclude)
        except InfeasibleError as error:
            return f" {error}"
        if self.partial or not (shortages := supply.shortages(self.demands - pinned)):
            return ""
        places = [
            f"{missing:,} of {self.demands[members].sum():,} for "
            + (repr(self.left[members[0]]) if len(members) == 1 else f"{abridged(self.left.take(members))} together")
            for members, missing in shortages[:_MOST_SHORTAGES_SHOWN]
        ]
        if rest := sum(missing for _, missing in shortages[_MOST_SHORTAGES_SHOWN:]):
            places.append(f"{rest:,} for others")
        cure = "" if self.alters_actions else " To lower the demands evenly, use spread_shortage(exclude)."
        return f" Partners missing: {'; '.join(places)}.{cure}"

    def formulation(self) -> Formulation:
        """Return one constraint for each left and each right member."""
        from scipy.sparse import coo_array

        def sums_by(members: Indices, count: int) -> Any:
            return coo_array((np.ones(self.dim), (members, np.arange(self.dim))), shape=(count, self.dim))

        model = Formulation(self.dim)
        least = -np.inf if self.partial else self.demands
        model.add_rows(sums_by(self.rows, len(self.left)), lower=least, upper=self.demands)
        model.add_rows(sums_by(self.columns, len(self.right)), upper=self.capacities)
        return model

    def allows(self, elements: Indices) -> bool:
        """Return whether these pairs keep to every demand and capacity."""
        rows, columns = self._pairs.ends(elements)
        unmet = self.demands - np.bincount(rows, minlength=len(self.left))
        spare = self.capacities - np.bincount(columns, minlength=len(self.right))
        return bool(spare.min() >= 0 and unmet.min() >= 0 and (self.partial or not unmet.any()))

    def to_state(self) -> State:
        """Return the constructor's arguments as plain data."""
        return {
            "left": self.left.to_state(),
            "right": self.right.to_state(),
            "allowed": None if self.complete else list(self.labels),
            **self._get_constraints(),
        }

    def __repr__(self) -> str:
        allowed = "" if self.complete else f", {self.dim:,} pairs allowed"
        return f"<{self.name}: {len(self.left):,} x {len(self.right):,}{allowed}{', partial' * self.partial}>"


def _as_quotas(given: Any, members: Labels, name: str, what: str) -> Indices:
    def checked(value: object, place: str) -> int:
        # Nobody has more partners than there are elements, so larger numbers all mean the same.
        return min(as_count(as_label(value), place, least=0), MAX_ELEMENTS + 1)

    if isinstance(found := keyed(given), Keyed):
        # An index that holds only members goes by name, even if they are integers.
        named = found.binding or all(key in members for key in found.keys)
        if named:
            members.locate(found.keys, what)
        given = by_label(replace(found, binding=named), members, name, missing=1)
    if isinstance(given, str | set | frozenset) or not np.iterable(given):
        return np.full(len(members), checked(given, name), dtype=np.int64)
    values = list(islice(given, len(members) + 1))
    if len(values) != len(members):
        raise InputError(f"{name} must list {len(members):,} numbers, one for each {what}, or be one number or a dict.")
    return np.array(
        [checked(value, f"{name}[{each!r}]") for each, value in zip(members, values, strict=True)], dtype=np.int64
    )


def _condensed(quotas: Indices) -> int | list[int]:
    return int(quotas[0]) if (quotas == quotas[0]).all() else [int(each) for each in quotas]
