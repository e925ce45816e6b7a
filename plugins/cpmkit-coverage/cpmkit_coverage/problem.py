"""Choose sites that reach as many targets as possible, when each attempt may fail."""

import math
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np

import cpmkit as ck


class Coverage(ck.Problem):
    """Choose `k` sites. Each of their edges reaches its target with a probability of its own, independently.

    The elements are the edges, and an action is all edges of the chosen sites. The payoff is the expected worth of the
    targets that are reached at least once.

    Args:
        edges: The `(site, target)` pairs.
        k: How many sites to choose.
        worth: What reaching a target is worth, by name. One that is left out is worth 1.

    Attributes:
        sites: The sites' names, in order of first mention.
        targets: The targets' names, likewise.
        site_of: The position of each edge's site.
        target_of: The position of each edge's target.
        target_worth: The worth of each target.
    """

    linear = False
    nested = False
    outcomes = ck.Rewards(0, 1)

    def __init__(self, edges: Iterable[Any], k: int, *, worth: Mapping[Any, float] | None = None) -> None:
        self.edges = ck.Labels(edges, "edges")
        pairs = [_as_pair(edge) for edge in self.edges]
        self.sites, self.targets = (ck.Labels(list(dict.fromkeys(ends))) for ends in zip(*pairs, strict=True))
        self.site_of = self.sites.locate(site for site, _ in pairs)
        self.target_of = self.targets.locate(target for _, target in pairs)
        self.k, count = ck.as_count(k, "k"), len(self.sites)
        if self.k > count:
            raise ck.InfeasibleError(f"k is {self.k:,}, but there are only {count:,} sites. Lower k.")
        if not isinstance(worth, Mapping | None):
            raise ck.InputError(f"worth must be a dict from targets to numbers, not a {type(worth).__name__}.")
        self.worth = {target: ck.as_positive(each, f"worth[{target!r}]") for target, each in (worth or {}).items()}
        self.target_worth = np.ones(len(self.targets))
        self.target_worth[self.targets.locate(self.worth, "target")] = list(self.worth.values())

        # An edge's probability moves the payoff by at most its target's worth.
        steepness = np.sort(np.bincount(self.site_of, self.target_worth[self.target_of] ** 2))
        self.lipschitz = math.sqrt(steepness[-self.k :].sum())
        degrees = np.sort(np.bincount(self.site_of))
        log_count = math.lgamma(count + 1) - math.lgamma(self.k + 1) - math.lgamma(count - self.k + 1)
        super().__init__(
            self.edges, min_size=degrees[: self.k].sum(), max_size=degrees[-self.k :].sum(), log_count=max(log_count, 0)
        )

    def chosen_sites(self, items: Iterable[Hashable]) -> list[Hashable]:
        """Return the sites of these edges, such as a decision's `items` or what `recommend` gave."""
        return self.sites.take(np.unique(self.site_of[self.index(items)]))

    def edges_of(self, site: Hashable) -> list[Hashable]:
        """Return a site's edges, for `exclude=`."""
        return self.labels.take(self.action_of(self.sites.locate([site], "site")))

    def action_of(self, sites: ck.Indices) -> ck.Indices:
        """Return the edges of the sites at these positions."""
        chosen = np.zeros(len(self.sites), dtype=bool)
        chosen[sites] = True
        return np.flatnonzero(chosen[self.site_of])

    def allows(self, elements: ck.Indices) -> bool:
        """Return whether these are all the edges of `k` sites."""
        sites = np.unique(self.site_of[elements])
        return len(sites) == self.k and len(self.action_of(sites)) == len(elements)

    def value(self, action: ck.Indices, means: ck.Floats) -> float:
        """Return the expected worth reached. An estimate below 0 or above 1 counts as that bound."""
        return float(self.target_worth @ (1 - self.missed(action, means.clip(0, 1))))

    def missed(self, edges: ck.Indices, probabilities: ck.Floats) -> ck.Floats:
        """Return, for each target, the probability that none of these edges reaches it."""
        missed = np.ones(len(self.targets))
        np.multiply.at(missed, self.target_of[edges], 1 - probabilities[edges])
        return missed

    def __repr__(self) -> str:
        return f"<{self.name}: {self.k:,} of {len(self.sites):,} sites, {len(self.targets):,} targets>"


def _as_pair(edge: Hashable) -> tuple[Hashable, Hashable]:
    if not isinstance(edge, tuple) or len(edge) != 2:
        raise ck.InputError(f"edges holds {edge!r}. Give (site, target) pairs.")
    return edge
