"""The base of the learners whose rule no oracle can optimise, so that they score candidates one by one."""

import warnings

from cpmkit.core.arrays import Floats, Indices, Seed, as_count, as_option
from cpmkit.core.limits import MAX_DENSE_CELLS, MAX_RANKED_ACTIONS, check_size
from cpmkit.core.oracle import OracleSpec
from cpmkit.learners.listing import list_actions
from cpmkit.learners.stochastic.base import StochasticLearner

_POOL = 20


class ListedLearner(StochasticLearner):
    """Scores every action if there are at most `max_actions`, and otherwise a pool that each round draws up.

    Attributes:
        exact: Whether every action is scored. If not, the published bounds do not hold.
    """

    def __init__(
        self, oracle: OracleSpec, *, seed: Seed, horizon: int | None, tuning: str, max_actions: int, pool: int | None
    ) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon)
        self.tuning = as_option(tuning, "tuning", ("default", "paper"))
        self.max_actions = as_count(max_actions, "max_actions")
        self.pool = None if pool is None else as_count(pool, "pool", least=2)
        check_size(self.max_actions, MAX_RANKED_ACTIONS - 1, "actions", "Lower max_actions.")
        self.exact = False

    def _listed(self) -> list[Indices]:
        """Return all actions, or none if there are too many."""
        actions = list_actions(self.oracle, self.max_actions) or []
        check_size(
            len(actions) * self.oracle.dim, MAX_DENSE_CELLS, "pairs of an action and an element", "Use Thompson."
        )
        return actions

    def _settle(self, exact: bool) -> None:
        """Record whether all is listed. A pool that nobody asked for is announced, once."""
        self.exact = exact
        if not exact and self.pool is None:
            self.pool = _POOL
            warnings.warn(
                f"{self.oracle.problem!r} offers more than max_actions={self.max_actions:,} choices, so {self.name} "
                f"scores a pool of about {_POOL} each round, and its regret bound does not hold. "
                "Raise max_actions, or pass pool= to accept that.",
                stacklevel=3,
            )

    def _ranked(self, losses: Floats, count: int, exclude: Indices) -> list[Indices]:
        """Return the best actions for these losses of the outcomes, which are first made fit for the oracle."""
        means = self.sign * (losses.clip(min=0) if self._nonnegative else losses)
        return [each.action for each in self.oracle.best(means, k=count, exclude=exclude)]

    def __repr__(self) -> str:
        return super().__repr__() if self.exact else f"{super().__repr__()[:-1]}, from a pool of {self.pool}>"
