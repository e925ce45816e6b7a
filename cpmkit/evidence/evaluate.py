"""`evaluate`: what a policy would have been worth in the logged rounds."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label, Mask, as_confidence, as_option
from cpmkit.core.errors import InputError
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.evidence import chances, intervals
from cpmkit.evidence.assumptions import assumptions_of
from cpmkit.evidence.evaluation import METHODS, Evaluation
from cpmkit.evidence.log import Log
from cpmkit.evidence.policies import PolicyPlan, fixed_plan, function_plan
from cpmkit.evidence.pooling import pooled
from cpmkit.evidence.question import Answer, OutcomeScale, Question
from cpmkit.evidence.records import Records
from cpmkit.evidence.regression import LeastSquares
from cpmkit.evidence.training import Training
from cpmkit.evidence.weighting import Weighting

Policy: TypeAlias = Iterable[Label] | Mapping[Any, float] | Callable[..., Any] | Learner

_WEIGHING = ("inverse", "self_normalised", "doubly_robust")
# Half of a long log is enough to learn from, and saves most of the time.
_FOLDS, _FOLDS_IF_LONG, _LONG = 5, 2, 20_000


def evaluate(
    log: Log, policy: Policy, *, against: Policy | None = None, confidence: float = 0.95, method: str = "auto"
) -> Evaluation:
    """Estimate a policy's mean payoff a round from a log, or its gain over another policy. This changes nothing.

    Args:
        log: The past rounds.
        policy: A list of labels, of which each round plays as many as it can, with the gaps filled at random; a
            mapping from labels to their chances of being chosen; a function from a round's context to either, which is
            also given those of `exclude`, `include`, `problem`, `costs` and `volumes` that it names; or a learner, for
            what it would recommend from this log alone.
        against: Another policy, such as the team in use.
        confidence: The interval's level.
        method: `"inverse"`, `"self_normalised"` and `"doubly_robust"` need single values with chances.
            `"pseudo_inverse"` and `"model"` take any log. `"auto"` picks by what the log holds, never by its values.

    Examples:
        >>> import cpmkit as ck
        >>> log = Log(ck.make_oracle(ck.TopK(["soup", "pie"], 1), outcomes=ck.Rewards()))
        >>> for day in range(100):
        ...     log.add([["soup"], ["pie"]], [day % 2, day % 10 > 0])
        >>> found = evaluate(log, ["pie"], against=["soup"])
        >>> round(found.value, 2), found.low > 0, found.method
        (0.4, True, 'model')
    """
    if not isinstance(log, Log):
        raise InputError(f"evaluate takes a Log first, not a {type(log).__name__}. Use Log.from_frame or study.log().")
    confidence, method = as_confidence(confidence), as_option(method, "method", ("auto", *METHODS))
    records = log.records()
    if not len(records.values):
        raise InputError("The log has no rows with a value. Add the past rounds with log.add, or use Log.from_frame.")
    if method in _WEIGHING and (obstacle := _obstacle_to_weights(records)):
        raise InputError(f'method="{method}" needs single values with chances, but {obstacle}. Use method="auto".')
    if method == "auto":
        chances.refuse_gaps(records)
    # A weighted average needs chances only in proportion.
    if method in ("auto", "inverse", "doubly_robust"):
        chances.refuse_impossible(records, log.oracle.labels)
    policies = {"policy": policy} if against is None else {"policy": policy, "against": against}
    case = _Case(log.oracle, records, policies, log.departed)
    chosen, reason = case.best_method() if method == "auto" else (method, "")
    return case.evaluated(chosen, confidence, reason)


def _dealt(records: Records, folds: int) -> Indices:
    """Return each round's fold. They are drawn, since a log may repeat with any period."""
    draws = np.random.default_rng(0).permutation(records.rounds)
    repeated = np.bincount(records.context_of)[records.context_of] >= folds
    if not records.has_contexts or not repeated.any():
        return draws % folds
    # Each fold is fitted alone, so rounds that show the same in the same context are spread over all of them.
    shown = np.bincount(np.repeat(records.round_of_row, records.lengths), np.sqrt(records.elements + 2), records.rounds)
    return np.asarray(np.lexsort((draws, shown, records.context_of * repeated)).argsort() % folds)


class _Case:
    """A log, and one or two policies."""

    def __init__(self, oracle: OracleSpec, records: Records, policies: dict[str, Any], departed: set[Label]) -> None:
        assert oracle.outcomes is not None
        self._oracle, self._records, self._scale = oracle, records, OutcomeScale.of(oracle, records)
        self._sign = oracle.outcomes.sign
        self._signs = {"policy": 1.0} if len(policies) == 1 else {"policy": -self._sign, "against": self._sign}
        folds = _FOLDS if records.rounds <= _LONG else _FOLDS_IF_LONG
        self._folds = _dealt(records, folds)
        self._trainings = {
            name: Training(each, oracle, records) for name, each in policies.items() if isinstance(each, Learner)
        }
        self._given = {
            name: function_plan(oracle, records, each, name)
            if callable(each)
            else fixed_plan(oracle, records, each, name, departed)
            for name, each in policies.items()
            if name not in self._trainings
        }

    def best_method(self) -> tuple[str, str]:
        """Return the method that the log supports, and why any chances in it go unused."""
        records = self._records
        if obstacle := _obstacle_to_weights(records):
            plain_sums = records.has_sums and not records.has_contexts and not self._trainings
            return "pseudo_inverse" if plain_sums else "model", "" if np.isnan(records.chances).all() else obstacle
        return "doubly_robust", ""

    def evaluated(self, method: str, confidence: float, reason: str) -> Evaluation:
        """Run one method, and add what all of them share."""
        records, scale = self._records, self._scale
        shrinks = method == "model" and not records.has_contexts
        question, uses, unsteady = self._question(held_out=not shrinks)
        answer = self._answer(question, method, shrinks)
        # Folds that share their training data err together, by as much again if the choices are all noise.
        answer = replace(answer, variance=answer.variance * (1 + unsteady))

        net, sizes = uses.sum(axis=0) / question.count, abs(uses).sum(axis=0) / question.count
        more, less = (sizes + net) / 2, (sizes - net) / 2
        unseen = np.flatnonzero((sizes > 0) & ~records.seen)
        guesses, ranges = scale.usual[unseen] * (method != "inverse"), (scale.low[unseen], scale.high[unseen])
        slack = sum(intervals.slack(each[unseen], guesses, *ranges).sum(axis=1) for each in (more, -less))
        value = answer.value + float(net[unseen] @ guesses)
        low, high = intervals.ends(replace(answer, value=value, slack=answer.slack + slack), confidence)
        if scale.strict:
            known = question.centred(question.known)[0]
            least, most = more @ scale.low - less @ scale.high + known, more @ scale.high - less @ scale.low + known
            low, high = np.clip([low, high], least, most).tolist()
        if method != "inverse":
            value = min(max(value, low), high)
        return Evaluation(
            value=value + 0.0,
            low=min(low, value) + 0.0,
            high=max(high, value) + 0.0,
            confidence=confidence,
            is_gain=len(self._signs) > 1,
            method=method,
            assumptions=assumptions_of(
                question,
                method,
                bool(self._trainings),
                reason,
                any(each.has_rules for each in self._trainings.values()),
                max((each.gaps for each in self._given.values()), default=0),
                answer,
            ),
            unsupported=self._oracle.labels.take(np.union1d(unseen, answer.unsupported)),
            effective_size=min(answer.effective_size if uses.nnz else np.inf, float(question.count)),
            confounded=answer.confounded,
            rounds=question.count,
        )

    def _answer(self, question: Question, method: str, shrinks: bool) -> Answer:
        if method in _WEIGHING:
            return Weighting(question).answer(method)
        regression = LeastSquares(question, responds=method == "model")
        if not (shrinks and self._trainings):
            return regression.answer()
        given = np.zeros(self._records.dim)
        for name, plan in self._given.items():
            uses = self._by_volume(plan.plays[plan.chosen])
            given += self._signs[name] * uses.T @ question.scored.astype(np.float64) / question.count
        return pooled(self._oracle, question, regression, given)

    def _question(self, *, held_out: bool) -> tuple[Question, Any, float]:
        """Return the question, the uses with those of unseen elements, and how unsteady a learner's choices are."""
        held_out &= bool(self._trainings)
        plans = self._given | {
            name: each.on_other_folds(self._folds) if held_out else each.on_all()
            for name, each in self._trainings.items()
        }
        scored: Mask = np.logical_and.reduce([plan.playable for plan in plans.values()])
        if not scored.any():
            raise InputError("No logged round allows both policies. Give a function that takes the round's exclude.")
        uses, records, scale = self._combined(plans, scored), self._records, self._scale
        costs, uses = self._costs(uses), self._by_volume(uses)
        # An element whose range is one point needs no data, so it moves from the uses to what is known.
        known = costs + uses @ (scale.low * (scale.span == 0))
        if self._oracle.has_objective or any(each.variant for each in records.situations):
            known += sum(self._signs[name] * self._objectives(plan, scored, name) for name, plan in plans.items())
        uses = _only(uses, scale.span[uses.indices] > 0)
        question = Question(
            records=records,
            scale=scale,
            uses=_only(uses, records.seen[uses.indices]),
            known=known,
            scored=scored,
            folds=self._folds,
            held_out=held_out,
        )
        return question, uses, max(plan.unsteady for plan in plans.values())

    def _combined(self, plans: dict[str, PolicyPlan], scored: Mask) -> Any:
        first, *others = ((self._signs[name] * plan.plays)[plan.chosen] for name, plan in plans.items())
        uses = sum(others, first)
        uses.sort_indices()
        return _only(uses, np.repeat(scored, np.diff(uses.indptr)) & (uses.data != 0))

    def _by_volume(self, uses: Any) -> Any:
        """Count each round's uses as often as its volumes say."""
        for _, some, volumes in self._rounds_with("volumes", uses):
            uses.data[some] *= volumes
        return _only(uses, uses.data != 0)

    def _objectives(self, plan: PolicyPlan, scored: Mask, name: str) -> Floats:
        """Return what a model's known objective adds to each scored round's payoff."""
        records, rounds = self._records, np.flatnonzero(scored)
        kinds = np.column_stack([plan.chosen[rounds], records.situation_of[rounds]])
        distinct, kind_of = np.unique(kinds, axis=0, return_inverse=True)
        costs, objectives = np.zeros(len(distinct)), np.zeros(records.rounds)
        for number, (play, place) in enumerate(distinct.tolist()):
            variant = records.situations[place].variant
            if (problem := variant.problem if variant else self._oracle.problem).has_objective:
                some = slice(*plan.plays.indptr[play : play + 2])
                if (plan.plays.data[some] < 1 - 1e-9).any():
                    raise InputError(
                        f"{name} gives each element's chance, but the known objective of {problem!r} depends on which "
                        "are chosen together. Give a function that draws an action."
                    )
                costs[number] = problem.objective_of(plan.plays.indices[some], self._oracle.time_limit)
        objectives[rounds] = self._sign * costs[kind_of]
        return objectives

    def _costs(self, uses: Any) -> Floats:
        """Return what known costs add to each round's payoff."""
        costs = np.zeros(self._records.rounds)
        for number, some, prices in self._rounds_with("costs", uses):
            costs[number] = uses.data[some] @ prices
        return self._sign * costs

    def _rounds_with(self, field: str, uses: Any) -> Iterator[tuple[int, slice, Floats]]:
        """Yield each round whose situation has this field, its entries in `uses`, and the field's values for those."""
        given, places = [getattr(each, field) for each in self._records.situations], self._records.situation_of
        for number in np.flatnonzero(np.array([each is not None for each in given])[places]).tolist():
            some = slice(*uses.indptr[number : number + 2])
            yield number, some, given[places[number]][uses.indices[some]]


def _only(matrix: Any, keep: Mask) -> Any:
    """Return a sparse matrix with only some of its entries."""
    if keep.all():
        return matrix
    matrix = matrix.copy()
    matrix.data *= keep
    matrix.eliminate_zeros()
    return matrix


def _obstacle_to_weights(records: Records) -> str:
    if records.has_sums:
        return f"round {records.round_of_row[(records.lengths > 1).argmax()] + 1:,} has a sum"
    if (unknown := np.isnan(records.chances)).any():
        return f"round {records.round_of_row[unknown.argmax()] + 1:,} has no chances"
    return ""
