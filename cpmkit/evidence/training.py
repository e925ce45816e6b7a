"""What a learner would recommend in each logged round, having learnt from the log and from nothing else."""

from itertools import pairwise
from typing import Any

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.core.arrays import Indices, Mask
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import same_labels
from cpmkit.evidence.policies import Play, PolicyPlan, stacked
from cpmkit.evidence.pooling import absorb
from cpmkit.evidence.records import Records

_ROUNDS_COMPARED = 10


class Training:
    """Trains new learners with the given one's options. It may have learnt from this very log, so it is never asked."""

    def __init__(self, learner: Learner, oracle: OracleSpec, records: Records) -> None:
        assert oracle.outcomes is not None
        if not same_labels(learner.oracle.labels, oracle.labels) or learner.sign != oracle.outcomes.sign:
            raise IncompatibleError("The learner has other elements or outcomes than the log. Build it on log.oracle.")
        if type(learner).observe is Learner.observe and not _has_belief(learner):
            raise IncompatibleError(
                f"{learner.name} learns only from its own decisions, so a log cannot train it. Evaluate its "
                "recommend(), on rounds that it has not learnt from, or use Thompson."
            )
        self._learner, self._oracle, self._records = learner, oracle, records
        self._contexts = records.context_of * (records.has_contexts and "context" in learner.takes)

    def on_all(self) -> PolicyPlan:
        """Recommend from the whole log."""
        everything = np.ones(self._records.rounds, dtype=bool)
        return PolicyPlan(*self._choices(self._trained(everything), np.flatnonzero(everything)), everything)

    def on_other_folds(self, folds: Indices) -> PolicyPlan:
        """Recommend for each round from the folds that do not hold it."""
        from scipy.sparse import vstack

        parts: list[Any] = []
        chosen, compared = np.empty(len(folds), dtype=np.int64), []
        sample = np.unique(np.linspace(0, len(folds) - 1, _ROUNDS_COMPARED).astype(np.int64))
        for fold in np.unique(folds):
            learner = self._trained(folds != fold)
            plays, own = self._choices(learner, np.flatnonzero(folds == fold))
            chosen[folds == fold] = own + sum(part.shape[0] for part in parts)
            parts.append(plays)
            plays, own = self._choices(learner, sample)
            compared.append(plays[own])
        differing = sum(abs(one - other).sum() for one, other in pairwise(compared))
        unsteady = differing / (sum((one + other).sum() for one, other in pairwise(compared)) or 1)
        # The learners share most of their data, and would differ more on logs of their own.
        unsteady = min(float(unsteady * np.sqrt(len(parts) - 1)), 1.0)
        return PolicyPlan(vstack(parts, format="csr"), chosen, np.ones(len(folds), dtype=bool), unsteady)

    @property
    def has_rules(self) -> bool:
        """Whether the learner has rules, which are set aside."""
        return self._learner.rulebook is not None

    def _trained(self, rounds: Mask) -> Any:
        given, records = self._learner, self._records
        # Rules hold over time. In a new learner's first round, a Baseline would allow only the old plan.
        learner = given.untrained(given.oracle, given.options() | ({"rules": None} if self.has_rules else {}))
        rows = np.flatnonzero(rounds[records.round_of_row])
        contexts = self._contexts[records.round_of_row[rows]]
        order = np.argsort(contexts, kind="stable")
        for some in np.split(rows[order], np.flatnonzero(np.diff(contexts[order])) + 1) if len(rows) else ():
            self._teach(learner, some)
        return learner

    def _teach(self, learner: Any, rows: Indices) -> None:
        """Hand over rows that share a context."""
        records, labels = self._records, self._oracle.labels
        rounds = records.round_of_row[rows]
        ages, place = records.rounds - 1.0 - rounds, int(self._contexts[rounds[0]])
        direct = _has_belief(learner) and type(learner).observe is Learner.observe
        if direct and not self._contexts.any() and ("sums" in learner.takes or not records.has_sums):
            # The rows are checked already, and naming millions of them would take most of the time.
            absorb(learner.belief, records, rows, ages.astype(np.float64))
            return
        starts, elements = records.matrix.indptr, records.elements
        probes = [labels.take(elements[starts[row] : starts[row + 1]]) for row in rows.tolist()]
        options: dict[str, Any] = {"context": records.context(place)} if place else {}
        if (records.counts[rows] != 1).any():
            options["counts"] = records.counts[rows]
        learner.observe(probes, records.values[rows], ages=ages, **options)

    def _choices(self, learner: Any, rounds: Indices) -> tuple[Any, Indices]:
        """Return the distinct plays in these rounds, and each round's."""
        records, oracle = self._records, self._oracle
        kinds = self._contexts[rounds] * len(records.situations) + records.situation_of[rounds]
        _, firsts, chosen = np.unique(kinds, return_index=True, return_inverse=True)
        plays = []
        for number in rounds[firsts].tolist():
            keywords = records.situations[records.situation_of[number]].keywords(oracle.labels)
            if place := self._contexts[number]:
                keywords["context"] = records.context(place)
            try:
                plays.append(Play(oracle.index(learner.recommend(**keywords))))
            except InputError as error:
                raise type(error)(f"Round {number + 1:,} of the log: {error}") from None
        return stacked(oracle.dim, plays), chosen


def _has_belief(learner: Learner) -> bool:
    return isinstance(getattr(learner, "belief", None), Belief)
