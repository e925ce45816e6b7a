"""Follow the perturbed leader, with geometric resampling."""

import math
from collections.abc import Iterable
from functools import cache
from typing import Any, Self

import numpy as np
from numpy import empty

from cpmkit.core.abilities import TakesAnySubset
from cpmkit.core.arrays import Floats, Indices, Seed, as_count, as_option
from cpmkit.core.decision import Choice, Decision
from cpmkit.core.errors import IncompatibleError
from cpmkit.core.feedback.models import FullBandit, FullInformation, SemiBandit
from cpmkit.core.feedback.views import View
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Rule
from cpmkit.core.situation import USUAL, Situation
from cpmkit.core.state import Format
from cpmkit.learners.adversarial.noise import NoiseTable
from cpmkit.learners.adversarial.redraws import Redraws
from cpmkit.learners.adversarial.totals import TotalsLearner
from cpmkit.learners.guessing import GuessingLearner

# The default's perturbations, in deviations of the estimates.
_SPREAD = {"standard": 0.5, "high_probability": 0.5, "trix": 0.5, "frechet": 0.35}
# Under totals they are this many times as large, and this share of rounds, times (d/t)^(1/3), plays a random action.
_WIDER_FOR_TOTALS, _EXPLORATION = 2.0, 0.1
# Rows that must be altered before use are prepared this many at a time.
_CHUNK = 16
_NO_CAP = 2**62


class FPL(TotalsLearner, GuessingLearner):
    """Play the action whose estimated total loss is least after a random perturbation.

    Needs full information, semi-bandit or full-bandit feedback and a linear payoff, and assumes nothing of the
    outcomes. The chance of playing an element is never computed: the number of fresh draws until it comes up again
    estimates its inverse. That takes at most `dim` oracle calls a round on average. Neu and Bartók, ALT 2013 and JMLR
    2016. Totals take about √(dmt) calls in round t, and have no proven bound.

    Args:
        oracle: From `make_oracle`, with outcomes.
        seed: Makes the run repeatable.
        horizon: The number of rounds. Only the published tunings need it, and not for `"trix"` or `"frechet"`.
        tuning: `"paper"` has the rates and regret bounds of 2016, and `"paper-2013"` those of 2013, with ln d for
            ln(d/m). The default centres the losses and fits its rate to their variance. It learns far faster, and is
            the only one for totals, pins, problems, costs and rules.
        variant: `"standard"`; `"high_probability"`, which damps large estimates; `"trix"`, with truncated
            perturbations and implicit exploration (Neu, COLT 2015); or `"frechet"`, with heavy-tailed perturbations
            and, on `TopK`, conditional resampling.
        resamples: Fixes the cap on the number of draws. A cap that does not grow with the rounds gives linear regret.
            `math.inf` lifts it.
        rules: Promises to keep over many rounds: `Budget`, `Quota` and `Switching`.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(["a", "b", "c", "d"], 2), outcomes=ck.Losses())
        >>> learner = ck.FPL(oracle, seed=0)
        >>> run = ck.simulate(learner, ck.Bernoulli([0.8, 0.2, 0.7, 0.1]), 500, seed=0)
        >>> learner.recommend()
        ['b', 'd']
    """

    _format = Format(
        "FPL",
        {
            "choice_noise": "_choice_noise",
            "resampling_noise": "_resampling_noise",
            "position": "_position",
            "varied": "_varied",
        },
        lambda state: state | {"varied": False},
    )
    _tunings = ("default", "paper", "paper-2013")
    takes = frozenset({"include", "problem", "costs", "objective"})
    pure_choice = _sound_guesses = True

    def __init__(
        self,
        oracle: OracleSpec,
        *,
        seed: Seed = None,
        horizon: int | None = None,
        tuning: str = "default",
        variant: str = "standard",
        resamples: float | None = None,
        rules: Iterable[Rule] | None = None,
    ) -> None:
        super().__init__(oracle, seed=seed, horizon=horizon, tuning=tuning)
        self.variant = as_option(variant, "variant", tuple(_SPREAD))
        uncapped = isinstance(resamples, float) and resamples == math.inf
        self.resamples = resamples if uncapped or resamples is None else as_count(resamples, "resamples")
        self._cap = None if self.resamples is None else int(min(self.resamples, _NO_CAP))
        self._require(FullInformation, SemiBandit, FullBandit, instead="Thompson")
        self._adopt_rules(rules)
        self._refuse_misfits()
        if tuning == "paper-2013":
            self._entropy = math.log(oracle.dim) + 1
        if self._paper:
            self._require_negative_weights(f'FPL\'s tuning="{tuning}" gives', "Or use the default tuning.")
        self._fixed = self._published_tuning() if self._paper and variant in ("standard", "high_probability") else None
        # Subtracting noise makes weights negative. Where that is costly, the default adds it.
        subtracts = not self._nonnegative
        if not self._paper:
            self._shares = self._ranges
        self._shape = -self._shares if subtracts else self._shares
        subsets = oracle.ability(TakesAnySubset)  # type: ignore[type-abstract]
        self._conditional = bool(
            variant == "frechet" and subsets and subsets.any_subset and subtracts and not np.ptp(self._shape)
        )
        self._scaled = (1.0, self._shape)
        # Round t takes row t of one table, and resampling reads on through another, so replayed tells draw the same.
        self._choice_noise, self._resampling_noise = (
            NoiseTable(int(each), oracle.dim, frechet=variant == "frechet") for each in self.rng.integers(2**63, size=2)
        )
        # Its noise is added where weights must not be negative.
        self._position, self._clips = 0, False
        self._as_printed = (
            self._paper and variant == "standard" and not (self._full_information or oracle.has_objective)
        )
        self._drawn_from: tuple[Indices, Floats, float, int] | None = None
        self._never_late = self._totals_only or oracle.has_objective
        self._keep_memos(0 if self._full_information else oracle.dim)

    def _refuse_misfits(self) -> None:
        if self.variant in ("high_probability", "trix") and self.traits.shows != "chosen":
            seen = "full information" if self._full_information else "totals"
            raise IncompatibleError(f"variant={self.variant!r} tames semi-bandit estimates. Under {seen}, omit it.")
        if self.tuning == "paper-2013" and self.variant != "standard":
            raise IncompatibleError(f'variant={self.variant!r} came after 2013. Use tuning="paper".')
        if self._paper and (self._totals_only or self.rulebook):
            raise self._unpublished("totals" if self._totals_only else "rules")
        if self._totals_only and self.resamples == math.inf:
            raise IncompatibleError("Resampling for totals never ends by itself. Give a finite resamples=, or none.")

    def _unpublished(self, what: str) -> IncompatibleError:
        return IncompatibleError(f"{self.name} has no published tuning for {what}. Use the default tuning.")

    def _published_tuning(self) -> tuple[float, int]:
        rounds, dim, size, entropy = self._known_horizon(), self.oracle.dim, self._size, self._entropy
        if self._full_information:
            rate, cap = math.sqrt(entropy / (size * rounds)), 1.0
        elif self.variant == "high_probability":
            rate, cap = math.sqrt(entropy / (dim * rounds)), math.sqrt(dim * rounds / size)
        else:
            rate = math.sqrt(entropy / (2 * dim * rounds))
            cap = math.sqrt(dim * rounds / (2 * entropy)) / (math.e * size)
        return self._width / rate, math.ceil(cap)

    def _tuned(self) -> tuple[float, int]:
        """Return this round's size of perturbations, which is 1/η in the user's units, and its cap M."""
        now = self.rounds + 1
        if not self._paper:
            spread, cap = _SPREAD[self.variant] * self._deviation(), self._largest_weight(now)
            if self._totals_only:
                # A draw takes one step of 1/m, so as large a weight takes m times as many.
                size = self._played_shares / self._told / float(self._shares.mean()) if self._told else 1
                return _WIDER_FOR_TOTALS * spread, math.ceil(cap * max(size, 1))
            return self._caution(now) * spread, math.ceil(cap)
        if self.variant == "frechet":
            return self._width * math.sqrt(now), self.oracle.dim * now
        estimated = max(float(self._excess.sum()), 0) / self._width
        spread = self._width * math.sqrt((1 / self._entropy + estimated) / self._entropy)
        # Draws beyond this cap would add less than a millionth to the estimate.
        return spread, math.ceil(14 / math.log1p(self._exploration(spread, now)))

    def _guess(self, situation: Situation) -> Floats:
        losses: Floats
        # A late tell could not call such a round's oracle again, or the oracle needs losses a round.
        if self._never_late or not (situation is USUAL or situation.is_plain):
            losses, self._drawn_from = self._redraws(situation, self.rng).losses(1)[0], None
        else:
            # With nothing to weigh them against, totals serve as well as losses a round.
            spread, cap = self._fixed or self._tuned()
            totals, noise = self._totals(), self._choice_noise.rows(self.rounds, 1)
            self._drawn_from = situation.exclude, totals, spread, self._cap or cap
            if self.variant == "trix":
                noise = noise % self._truncation(spread, self.rounds + 1)
            _kernels().perturb(losses := empty(len(totals)), totals, self._scale(spread), noise)
        return losses if self.sign > 0 else -losses

    def _probe(self, action: Indices, guess: Floats, situation: Situation) -> Indices | Choice:
        """Note in the memo what resampling needs, or what it gave."""
        if self._full_information:
            return action
        if self._drawn_from is not None:
            return Choice(action, None, False, self._drawn_from)
        spread, cap = self._tuned()
        redraws, cap = self._redraws(situation, self.rng), self._cap or cap
        if self._totals_only:
            return Choice(action, memo=(situation.exclude, redraws.direction(action, cap - 1)))
        return Choice(action, memo=(situation.exclude, None, spread, redraws.counts(action, cap)))

    def _redraws(self, situation: Situation, rng: np.random.Generator) -> Redraws:
        """Return the distribution of the coming round's action, in losses a round, as costs and rules want them."""
        if self._paper and not situation.is_plain:
            raise self._unpublished("include=, problem= or costs=")
        spread, dim, rounds = (self._fixed or self._tuned())[0], self.oracle.dim, self._told + 1
        means, scale = self._totals() / rounds, self._scale(spread) / rounds
        if not self._origin_matters:
            means += self._origin
        adds = not self._paper and situation.oracle_for(self.oracle).wants_nonnegative and self._floor.min() >= 0
        if adds:
            means, scale = np.maximum(means, 0), np.abs(scale)
        share = min(_EXPLORATION * math.cbrt(dim / (self.rounds + 1)), 1) if self._totals_only else 0

        def losses(count: int) -> Floats:
            noise = rng.standard_exponential((count, dim))
            if self.variant == "frechet":
                noise = 1 / np.sqrt(noise + np.finfo(float).tiny)
            elif self.variant == "trix":
                noise %= self._truncation(spread, self.rounds + 1)
            rows = means + scale * noise
            if share:
                # Any action is the best for some such weights, so these span what the round allows.
                wild = rng.standard_normal((int((explores := rng.random(count) < share).sum()), dim))
                rows[explores] = self._width * (np.exp(2 * wild) if adds else wild)
            return rows

        return Redraws(self.oracle, situation, losses)

    def _chances(self, situation: Situation, draws: int) -> Floats:
        if self._full_information:
            return np.ones(self.oracle.dim)
        twin: FPL = self._twin()
        # The first draw is the next decision itself, so that what it shows never has chance 0.
        first = twin._decide(situation)
        hits = self._redraws(situation, twin.rng).hits(draws - 1)
        hits[first.action if isinstance(first, Choice) else first] += 1
        return hits / draws

    def _opened(self, decision: Decision) -> None:
        if self.rulebook is not None or not (decision.circumstances is USUAL or decision.circumstances.is_plain):
            self._varied = True

    def _learn(self, decision: Decision, seen: View, values: Floats) -> None:
        if not self._as_printed or seen is not decision.view or len(decision.memo[0]):
            super()._learn(decision, seen, values)
            return
        # With nothing missing or excluded, the paper's update is all that there is to do.
        losses = values if self._values_are_excess else self.sign * values - self._origin[seen.elements]
        hits, self._position = self._hits(decision, seen.elements[losses.nonzero()[0]], self._position)
        _kernels().add_counted(self._excess, seen.elements, losses, hits, decision.memo[3])
        self._told += 1

    def _weighted(self, decision: Decision, elements: Indices, residuals: Floats) -> Floats:
        if decision.memo[1] is None:
            order = decision.action.argsort()
            counts = decision.memo[3][order[decision.action.searchsorted(elements, sorter=order)]]
        elif self._conditional:
            return residuals * self._conditional_counts(decision, elements)
        else:
            counts, self._position = self._counts(decision, elements, self._position)
        if self.variant == "trix":
            # Discounting draw k by (1 + γ)^-k turns the expectation 1/q into 1/(q + γ).
            gamma = self._exploration(decision.memo[2], decision.id)
            return np.asarray(residuals * -np.expm1(-math.log1p(gamma) * counts) / gamma)
        if self.variant == "high_probability" and len(residuals):
            rounds = self._known_horizon() if self._paper else decision.id
            # These values are not yet among those seen.
            width = self._width if self._paper else max(self._seen.most - self._seen.least, abs(residuals).max())
            beta = math.sqrt(self._size / (self.oracle.dim * rounds)) / width
            return np.asarray(np.sign(residuals) * np.log1p(beta * counts * np.abs(residuals)) / beta)
        weighted: Floats = residuals * counts
        return weighted

    def _counts(
        self, decision: Decision, elements: Indices, position: int, leaders: Indices | None = None
    ) -> tuple[Indices, int]:
        """Return for each element the first fresh draw that holds it, up to the cap; and the next unused row."""
        hits, position = self._hits(decision, elements, position, leaders)
        hits[hits == 0] = decision.memo[3]
        return hits, position

    def _hits(
        self, decision: Decision, elements: Indices, position: int, leaders: Indices | None = None
    ) -> tuple[Indices, int]:
        """Do as `_counts`, with 0 for the cap."""
        exclude, totals, spread, cap = decision.memo
        if cap == 1 or not len(elements):
            return np.zeros(len(elements), dtype=np.int64), position
        altered = leaders is not None or self.variant == "trix"
        scale, counts, waiting, drawn = self._scale(spread), None, None, 0
        while True:
            most = cap - 1 - drawn
            noise = self._resampling_noise.rows(position + drawn, min(most, _CHUNK + drawn) if altered else most)
            if leaders is not None:
                noise = self._promoted(noise, elements[0], leaders)
            elif altered:
                noise = noise % self._truncation(spread, decision.id)
            if counts is None:
                counts, used = self.oracle.first_hits(totals, scale, noise, elements, exclude)
            else:
                hits, used = self.oracle.first_hits(totals, scale, noise, elements[waiting], exclude)
                counts[waiting] = np.where(hits, hits + drawn, hits)
            drawn += used
            if used < len(noise) or used == most or not len(waiting := (counts == 0).nonzero()[0]):
                return counts, position + drawn

    def _conditional_counts(self, decision: Decision, elements: Indices) -> Floats:
        """Resample on top-k. An element behind s > k leaders can win only if its noise is among their k largest.

        Drawing only such rows finds it s/k times as soon.
        """
        exclude, totals = decision.memo[:2]
        available = np.delete(np.arange(self.oracle.dim), exclude)
        ranks = np.searchsorted(np.sort(totals[available]), totals[elements], side="right")
        behind, counts = ranks > self._size, np.empty(len(elements))
        counts[~behind], position = self._counts(decision, elements[~behind], self._position)
        for place in np.flatnonzero(behind):
            leaders = available[totals[available] <= totals[elements[place]]]
            count, position = self._counts(decision, elements[place : place + 1], position, leaders)
            counts[place] = count[0] * len(leaders) / self._size
        self._position = position
        return counts

    def _promoted(self, noise: Floats, element: int, leaders: Indices) -> Floats:
        """Swap, in each row, the element's noise with one of the leaders' k largest."""
        rows, swapped = np.arange(len(noise)), noise.copy()
        order = np.argsort(-noise[:, leaders], axis=1)
        partners = leaders[order[rows, self.rng.integers(self._size, size=len(noise))]]
        swapped[rows, element], swapped[rows, partners] = noise[rows, partners], noise[rows, element]
        return swapped

    def _exploration(self, spread: float, rounds: int) -> float:
        """Return TRIX's γ, which is added to every chance."""
        return self._size * self._width / spread if self._paper else 1 / self._largest_weight(rounds)

    def _truncation(self, spread: float, rounds: int) -> float:
        """Return TRIX's bound on the noise. An exponential, modulo a bound, is one truncated there."""
        rate = self._width / spread if self._paper else self._exploration(spread, rounds) / self._size
        return max(-math.log(self._size / self.oracle.dim * rate), 1e-9)

    def _scale(self, spread: float) -> Floats:
        if spread != self._scaled[0]:
            self._scaled = (spread, spread * self._shape)
        return self._scaled[1]

    def _believed_losses(self) -> Floats:
        losses = super()._believed_losses()
        if self._nonnegative and self._told:
            # Added noise keeps long actions out of play while capped counts flatter them. Rank as in a typical round.
            losses += self._scale(self._tuned()[0]) / self._told
        return losses

    def _inherit(self, previous: Self, source: Indices) -> None:
        super()._inherit(previous, source)
        self._position, self._varied = previous._position, previous._varied


@cache
def _kernels() -> Any:
    from cpmkit.learners.adversarial import kernels

    return kernels
