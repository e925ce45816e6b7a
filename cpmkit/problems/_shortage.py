"""Who goes short when a matching's demands cannot all be met."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cpmkit.core.arrays import Indices, Mask


@dataclass(frozen=True)
class Supply:
    """The left and right members of the pairs that are open, and how many more partners each right member takes."""

    rows: Indices
    columns: Indices
    room: Indices

    def bottleneck(self, wanted: Indices) -> tuple[Indices, Mask, Mask]:
        """Return what each left member gets in one largest matching, and the sets that break Hall's condition.

        These are the left members who go short in some largest matching, and the right members they compete for.
        """
        from scipy.sparse.csgraph import breadth_first_order, maximum_flow

        lefts, source = len(wanted), len(wanted) + len(self.room)
        tails = np.concatenate([np.full(lefts, source), self.rows, np.arange(lefts, source)])
        heads = np.concatenate([np.arange(lefts), lefts + self.columns, np.full(len(self.room), source + 1)])
        limits = _graph(np.concatenate([wanted, np.ones_like(self.rows), self.room]), tails, heads, source + 2)
        flow = maximum_flow(limits, source, source + 1).flow
        reached = np.zeros(source + 2, dtype=bool)
        reached[breadth_first_order(limits - flow > 0, source, return_predecessors=False)] = True
        return flow[[source]].toarray()[0, :lefts].astype(np.int64), reached[:lefts], reached[lefts:source]

    def shortages(self, wanted: Indices) -> list[tuple[Indices, int]]:
        """Return each group of left members who compete for too few partners, and how many it lacks, worst first."""
        from scipy.sparse.csgraph import connected_components

        got, short, scarce = self.bottleneck(wanted)
        lefts, contested = len(wanted), short[self.rows] & scarce[self.columns]
        rows, columns = self.rows[contested], lefts + self.columns[contested]
        groups = connected_components(_graph(np.ones_like(rows), rows, columns, lefts + len(scarce)), directed=False)[1]
        members = np.flatnonzero(short)[np.argsort(groups[:lefts][short], kind="stable")]
        parts = np.split(members, np.flatnonzero(np.diff(groups[members])) + 1) if len(members) else []
        return sorted(((each, int((wanted[each] - got[each]).sum())) for each in parts), key=lambda each: -each[1])

    def fair_shares(self, demands: Indices, settled: Indices) -> Indices:
        """Return how many partners each left member gets on top of `settled`, by max-min shares of their demands.

        What members can get forms a polymatroid, so it is best to give one partner after another to whoever has the
        least share and can still get one. One flow judges half of such a queue at a time.
        """
        most = np.minimum(demands - settled, np.bincount(self.rows, minlength=len(demands)))
        owners = np.repeat(np.arange(len(demands)), most)
        held = settled[owners] + np.arange(len(owners)) - np.repeat(np.cumsum(most) - most, most)
        # At equal shares, a partner lifts the smaller demand further.
        queue = owners[np.lexsort((demands[owners], held / demands[owners]))]
        got = np.zeros_like(demands)
        self.serve(queue, most > 0, got)
        return got

    def serve(self, queue: Indices, members: Mask, got: Indices) -> None:
        """Add to `got` what each of `members` gets if partners go to the `queue` in turn."""
        if not len(queue) or not self.room.any():
            return
        first, later = np.split(queue, [(len(queue) + 1) // 2])
        wanted = (got + np.bincount(first, minlength=len(got))) * members
        _, short, scarce = self.bottleneck(wanted)
        theirs, served = short[self.rows], members & ~short
        if len(queue) > 1:
            Supply(self.rows[theirs], self.columns[theirs], self.room).serve(first[short[first]], short, got)
        got[served] = wanted[served]
        # Those who go short use up the scarce partners, and every other pair that is open to them.
        room = np.where(scarce, 0, self.room - np.bincount(self.columns[theirs], minlength=len(scarce)))
        Supply(self.rows[~theirs], self.columns[~theirs], room).serve(later[served[later]], served, got)


def _graph(weights: Indices, tails: Indices, heads: Indices, nodes: int) -> Any:
    from scipy.sparse import csr_array

    return csr_array((weights.astype(np.int32), (tails.astype(np.int32), heads.astype(np.int32))), shape=(nodes, nodes))
