"""Round trips through all cities."""

import math
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Self

import numpy as np

import cpmkit as ck
from cpmkit_tsp.tsplib import check_cities, read_distances


class Tours(ck.Problem):
    """Visit every city once and return. The elements are the legs `(from, to)`, row by row.

    Args:
        cities: The number of cities, or their unique names.
        directed: Whether the two directions of a leg are two elements. If not, the earlier city comes first.

    Attributes:
        tails: The position of each leg's first city.
        heads: The position of its second.
    """

    def __init__(self, cities: int | Iterable[Hashable], *, directed: bool = False) -> None:
        self.cities = ck.Labels(cities, "cities")
        if not isinstance(directed, bool):
            raise ck.InputError(f"directed must be True or False, not {directed!r}.")
        self.directed = directed
        count = len(self.cities)
        check_cities(count)
        self.tails, self.heads = np.nonzero(~np.eye(count, dtype=bool)) if directed else np.triu_indices(count, 1)
        legs = zip(self.cities.take(self.tails), self.cities.take(self.heads), strict=True)
        log_count = math.lgamma(count) - (0 if directed else math.log(2))
        super().__init__(legs, min_size=count, max_size=count, log_count=max(log_count, 0))

    @classmethod
    def from_file(cls, path: str | Path) -> ck.Instance[Self]:
        """Read a TSPLIB file of type TSP or ATSP. The cities are numbered from 1, and the weights are the distances."""
        distances, directed = read_distances(Path(path))
        problem = cls(range(1, len(distances) + 1), directed=directed)
        return ck.Instance(problem, distances[problem.tails, problem.heads])

    def route(self, action: Iterable[int]) -> list[Hashable]:
        """Return the cities in travel order, from the first city, which is not repeated at the end."""
        legs = list(action)
        if not self.contains(legs):
            raise ck.InputError(f"These legs are no tour of {self!r}. Pass a solution's or a decision's .action.")
        return self.cities.take(np.array(next(self._loops(np.sort(legs)))))

    def allows(self, elements: ck.Indices) -> bool:
        """Return whether the legs enter and leave each city once, in a single loop."""
        count, tails, heads = len(self.cities), self.tails[elements], self.heads[elements]
        leaving, entering = np.bincount(tails, minlength=count), np.bincount(heads, minlength=count)
        balanced = (leaving + entering == 2).all() and (not self.directed or (leaving == 1).all())
        return bool(balanced and len(next(self._loops(elements))) == count)

    def formulation(self) -> ck.Formulation:
        """Return the degree constraints. Those against subtours are too many to list, so they come as lazy cuts."""
        model = ck.Formulation(self.dim, cuts=self._subtour_cuts)
        for city in range(len(self.cities)):
            leaving, entering = self.tails == city, self.heads == city
            if self.directed:
                model.add(np.flatnonzero(leaving), lower=1, upper=1)
                model.add(np.flatnonzero(entering), lower=1, upper=1)
            else:
                model.add(np.flatnonzero(leaving | entering), lower=2, upper=2)
        return model

    def _subtour_cuts(self, values: ck.Floats) -> list[ck.Cut]:
        loops = [loop for loop in self._loops(np.flatnonzero(values > 0.5)) if len(loop) < len(self.cities)]
        inside = (np.flatnonzero(np.isin(self.tails, loop) & np.isin(self.heads, loop)) for loop in loops)
        return [ck.Cut(legs, upper=len(loop) - 1) for legs, loop in zip(inside, loops, strict=True)]

    def _loops(self, legs: ck.Indices) -> Iterator[list[int]]:
        """Split legs that meet the degree constraints into loops of cities."""
        onward: dict[int, list[int]] = {city: [] for city in range(len(self.cities))}
        for tail, head in zip(self.tails[legs].tolist(), self.heads[legs].tolist(), strict=True):
            onward[tail].append(head)
            if not self.directed:
                onward[head].append(tail)
        while onward:
            loop = [next(iter(onward))]
            while unvisited := [city for city in onward.pop(loop[-1]) if city in onward]:
                loop.append(unvisited[0])
            yield loop

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.cities):,} cities{', directed' * self.directed}>"
