"""Weighing known costs against clicks, where what an item adds depends on its slot and on the other items."""

from collections.abc import Callable

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.situation import Situation

# The share of its appeal that an item may add to a list: all of it alone at the top, and little far down.
_SHARES = (1.0, 0.6, 0.3, 0.1, 0.02)


def best_list(oracle: OracleSpec, situation: Situation, losses: Floats, payoff: Callable[[Indices], float]) -> Indices:
    """Return a list that is good for its `payoff`, its costs and the rules' prices. It need not be the very best.

    The oracle proposes a list for each share. Swaps among their items then improve the best of them.
    """
    assert situation.costs is not None and oracle.outcomes is not None  # noqa: PT018
    terms, problem, sign = situation.terms, situation.oracle_for(oracle).problem, oracle.outcomes.sign
    costs = situation.costs if terms is None or terms.prices is None else situation.costs + terms.prices

    def loss(action: Indices) -> float:
        return sign * payoff(action) + float(costs[action].sum())

    def allowed(action: Indices) -> bool:
        admitted = situation.admits(oracle, action) and problem.contains(action)
        return admitted and (terms is None or terms.allow(action, oracle.dim))

    proposals = [situation.solve(oracle, share * losses) for share in _SHARES]
    best, items = min(proposals, key=loss), set(np.concatenate(proposals).tolist())
    while True:
        own, least = best.tolist(), loss(best)
        swaps = [[*own[:out], new, *own[out + 1 :]] for new in items.difference(own) for out in range(len(own))]
        lists = (oracle.in_order(np.array(each), losses) for each in swaps)
        better = sorted((each for each in lists if loss(each) < least), key=loss)
        if (found := next(filter(allowed, better), None)) is None:
            return best
        best = oracle.in_order(problem.arrange(found), losses)
