"""What stochastic learners believe about the mean outcomes, in the user's units."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, Self, TypeVar, cast

import numpy as np

from cpmkit.beliefs.assumptions import Assumptions, Matrix
from cpmkit.beliefs.contexts import NUMBERS, ContextColumns
from cpmkit.beliefs.design import Layout
from cpmkit.beliefs.evidence import Evidence
from cpmkit.beliefs.fit import Fitted, fit, shape_for
from cpmkit.beliefs.inheritance import inherited
from cpmkit.beliefs.model import Parameters
from cpmkit.beliefs.predictive import Predictive
from cpmkit.beliefs.records import DATED, SUMMARY, UNDATED, Records, RowArrays
from cpmkit.beliefs.rows import ONE, independent_rows, with_weights
from cpmkit.beliefs.solver import Posterior
from cpmkit.beliefs.upgrades import from_tally_and_sums, from_three_kinds
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.context import Context
from cpmkit.core.errors import IncompatibleError
from cpmkit.core.feedback.views import Singles, View
from cpmkit.core.state import Format, State, Stateful

Derived = TypeVar("Derived")

# The values grow by this factor between fits, and by the second once they are many and a fit would change little or
# cost much. But a fit waits for at most so many windows.
_GROWTH, _LATE_GROWTH, _LONGEST_WAIT = 1.4, 2.0, 8
# A fit sees at least this many terms as they came, and this many rounds unless those are huge.
_WINDOW, _WINDOW_ROUNDS, _LARGEST_WINDOW = 2000, 100, 100_000
# A fit costs several rounds of so large a problem, which must therefore wait as many.
_ELEMENTS_PER_WAIT = 250_000
_REFRESHES_PER_HALF_LIFE = 8
# Draws are mixed from this many, which are renewed once in as many rounds as the shared state has of these entries,
# or less often in a settled run.
_SKETCHED, _ENTRIES_PER_ROUND = 48, 8
# In a still world, the posterior hardly changes in this share of the rounds so far, up to a limit. Before so many
# rounds it still does, and there is little time to be saved.
_SETTLED_SHARE, _MOST_SETTLED, _SETTLED_FROM = 1 / 64, 32, 500
_NUDGE = 1e-5


class Belief(Stateful):
    """The evidence so far, and what follows from it under the model.

    The posterior follows each value as it comes. Once the values have grown by a share, the model is fitted again.
    `prepare` does that for good, before a round. A query changes nothing, so it may do the same work on a copy.

    Args:
        assumed: What is taken as given.
        sums: Whether rounds mostly show sums.
        per_round: About how many values a round shows.
        terms: About how many terms those have together.

    Attributes:
        told: The number of terms in all values so far.
        clock: The latest round, from which ages are counted.
        fits: How often the model has been fitted for good.
        stakes: At the last fit, the typical difference between two elements' means.
        news: How far the posterior has moved since this was set to 0: about the sum of the shares of its variance that
            each value removed. A fit, a wild value or a possible jump makes it infinite.
    """

    _format = Format(
        "belief",
        {
            "clock": "clock",
            "fits": "fits",
            "stakes": "stakes",
            "columns": "columns",
            "fitted_at": "_fitted_at",
            "due": "_due",
            "told": "told",
            "news": "news",
            "sketch": "_sketch",
        },
        from_three_kinds,
        lambda state: state | {"responses": None},
        from_tally_and_sums,
    )
    _keeps_shapes = False

    def __init__(self, assumed: Assumptions, *, sums: bool = False, per_round: int = 1, terms: int = 1) -> None:
        self.assumed, self.layout, self.evidence = assumed, Layout(assumed), Evidence(assumed)
        self.dim, self.columns = self.layout.dim, ContextColumns(self.layout.dim)
        self.sums, self._per_round = sums, per_round
        self._window = min(max(_WINDOW, _WINDOW_ROUNDS * terms), _LARGEST_WINDOW)
        self.clock = self.fits = self._fitted_at = 0
        # Terms: those until the next fit, and all so far.
        self._due = self.told = 0
        self.stakes, self.news = 0.0, math.inf
        self._sketch: Floats | None = None
        self._posterior: Posterior | None = None
        self._advice: Parameters | None = None
        self._constant: Indices = np.zeros(0, np.int64)
        self._derived: dict[Any, Any] = {}
        self._round, self._fading = np.zeros(1), assumed.fading

    @property
    def tally(self) -> Records:
        """Each element's single values, as they were told."""
        return self.evidence.tally

    @property
    def exposure(self) -> Floats:
        """For each outcome, the weighted number of observations that involved it."""
        return self.evidence.exposure

    def untried(self) -> Mask | None:
        """Return which outcomes no observation has involved, or None if there are none."""
        if not self._all_tried:
            untried: Mask = self.exposure <= 0
            if np.count_nonzero(untried):
                return untried
            self._all_tried = not self._fading
        return None

    # Learning.

    def check(self, context: Context) -> None:
        """Refuse a context that cannot be taken in. This changes nothing."""
        if self.assumed.literal:
            raise IncompatibleError(
                "A published tuning or a finite game has no contexts. Use Thompson without tuning=."
            )
        self.columns.check(context)

    def admit(self, context: Context) -> None:
        """Make room for a context that `check` has passed."""
        row, covered = self.columns.encode(context)
        if not covered and len(source := self.columns.admit(context)) > len(row):
            self.evidence.widen(source)
            self._posterior, self._derived = None, {}

    def absorb(
        self,
        view: View,
        values: Floats,
        when: int | Floats | None = None,
        counts: Floats | None = None,
        shift: Matrix = None,
        context: Context | None = None,
    ) -> None:
        """Learn from round `when` (by default, the latest), seen through `view`. Each value averages `counts` outcomes.

        Plain single outcomes may come from several rounds, with one for each in `when`.
        """
        if not isinstance(when, np.ndarray):
            self._round[0] = self.clock if when is None else when
            when = self._round
        elif (last := self._window - self.told % self._window - 1) < len(when) and when[last] != when[-1]:
            # Rows are summarised after the same round, whether they come together or one by one.
            end = last + int(np.argmax(when[last:] != when[last]))
            for part in (slice(end), slice(end, None)):
                self.absorb(Singles(view.elements[part]), values[part], when[part])
            return
        if type(view) is Singles and shift is None:
            self._add(view.compressed(), values, ONE if counts is None else counts, when, context)
        else:
            rows, values, counts = independent_rows(view, values, counts, self.assumed)
            self._add_rows(rows, values, counts, when, shift, context, DATED)

    def absorb_log(
        self,
        view: View,
        values: Floats,
        ages: Floats | None,
        counts: Floats,
        shift: Matrix = None,
        context: Context | None = None,
        since: int = 0,
    ) -> None:
        """Learn from rows that are so many rounds old, and share a round if their ages are equal.

        Rows without ages are from unrelated rounds, and were reported `since` rounds ago.
        """
        rounds = np.full(1, float(self.clock - since)) if ages is None else self.clock - ages
        if context is not None:
            self.admit(context)
        if ages is not None and ages.any():
            # The filter cannot go back, so the next fit must put these in their place.
            self._due = 0
        self._add_rows(view, values, counts, rounds, shift, context, UNDATED if ages is None else DATED)

    def amend(
        self,
        seen: Singles,
        before: Floats,
        after: Floats,
        when: int,
        counts: Floats,
        shift: Matrix,
        context: Context | None,
    ) -> None:
        """Put other values in the place of some from round `when`. NaN takes one back."""
        # The posterior as it stands will do. One that is due would be fitted again for each call.
        row, target = self._encoded(context), after
        if np.isnan(after).any():
            target = np.where(np.isnan(after), self.given(context, shift, self._posterior).mean[seen.elements], after)
        # A row that is worth next to nothing, and lies as much further off, moves the means and nothing else.
        change = (target - before) / _NUDGE
        nudges = Evidence(self.assumed)
        nudges.widen(np.zeros(len(row), np.int64))
        terms = with_weights(seen, shift, self.dim).compressed()
        nudges.add(terms, change, _NUDGE * counts, np.full(1, float(when)), when, row, SUMMARY)
        if not self.evidence.lag:
            # Any motion that was found so far may be that of zeros which were waiting.
            self._due, self._advice = 0, None
        self.evidence.amend(seen.elements, before, after, when, counts, self.clock, nudges.rows, single=shift is None)
        if self._posterior is not None:
            self._posterior.follow(nudges.log, 0, nudges.size, len(terms[1]))
        self._all_tried, self._derived, self.news = False, {}, math.inf

    def inherit(self, previous: Self, source: Indices) -> None:
        """Take over the evidence about another problem. `source` has each outcome's old index, or -1."""
        theirs = previous.layout, previous.evidence, lambda: previous.posterior
        self.evidence, self._advice = inherited(self.layout, *theirs, previous._advice, source)
        self.columns.restore(previous.columns.snapshot())
        self.clock, self.told, self._posterior = previous.clock, previous.told, None
        self._due, self._all_tried, self._derived = 0, False, {}

    def forget(self, elements: Indices) -> None:
        """Treat these elements as new."""
        source = np.arange(self.dim)
        source[elements] = -1
        self.inherit(self, source)

    def advance(self, now: int) -> None:
        """Let time pass until round `now`."""
        if now > self.clock:
            if self._fading:
                self.evidence.fade(math.exp(-self._fading * (now - self.clock)))
            self.clock = now
            if self._derived:
                self._derived = {}

    def prepare(self, context: Context | None = None) -> bool:
        """Get ready for the coming round, and return whether that took a fit."""
        if self.postponed and self._posterior is not None:
            return False
        if context is not None:
            self.admit(context)
        waits = self.fits > 1 and self.clock - self._fitted_at < self.dim // _ELEMENTS_PER_WAIT
        if self._posterior is None or (self._due <= 0 and not waits):
            self._adopt(self._refitted())
            return True
        if self._fading and (self.clock - self._fitted_at) * self._fading * _REFRESHES_PER_HALF_LIFE > math.log(2):
            self._posterior, self._fitted_at, self._derived = (
                self._faded(self._posterior, self.evidence.rows),
                self.clock,
                {},
            )
        return False

    def sketch(self, seed: int) -> None:
        """Renew, if it is time, the few draws from which `root` lets the coming rounds mix theirs."""
        assert self._posterior is not None
        size = len(self._posterior.variances)
        if self._sketch is None or not self.clock % max(size // _ENTRIES_PER_ROUND, self.settled_rounds(), 1):
            mixing = None
            if self._posterior.shape.whole and size > _SKETCHED:
                # New signs give new directions, for far less than new normals would cost.
                mixing = _mixing(size) * np.sign(np.random.default_rng([seed, self.clock]).random((size, 1)) - 0.5)
            self._sketch = self._posterior.aged(self.clock + 1).root(mixing)

    # What a round consults, after `prepare`.

    def settled_rounds(self, horizon: int = 0) -> int:
        """Return for how many rounds the posterior should stay much the same. That is none where anything moves."""
        if self.clock < _SETTLED_FROM or self._fading or not self._posterior or self._posterior.parameters.movement > 1:
            return 0
        rounds = min(self.clock, horizon - self.clock) if self.clock < horizon else self.clock
        return min(int(_SETTLED_SHARE * rounds), _MOST_SETTLED)

    def running(self, context: Context | None = None, shift: Matrix = None) -> Predictive:
        """Return the distribution of the coming round's means, from the posterior as it stands."""
        found: Predictive | None = self._derived.get("running")
        if found is None or found.shift is not shift or self._derived["context"] is not context:
            found = Predictive(self._posterior or self.posterior, self._encoded(context), shift, self.clock + 1.0)
            self._derived["running"], self._derived["context"] = found, context
        return found

    def root(self) -> Floats:
        """Return what `Predictive.deviation` needs: the sketch if there is one, and else an exact root."""
        return self.remembered("root", self._exact_root) if self._sketch is None else self._sketch

    # Queries.

    def afresh(self) -> Posterior:
        """Return a posterior that owes nothing to the order of the values, or to what a round can afford."""
        return self.remembered("afresh", lambda: self._fitted(None, 1).posterior)

    def sceptical(self, conviction: float) -> Posterior:
        """Return the posterior if the model's expectations of its variances had this share of their weight."""
        posterior = self.posterior
        found = fit(self.layout, self.evidence, posterior.shape, posterior.parameters, conviction)
        return self._faded(found.posterior, found.log)

    def solved(self, like: Posterior, variances: dict[str, float], **motion: float) -> Posterior:
        """Return the posterior at some other variances, or with another motion."""
        old = like.parameters
        parameters = replace(old, variances=old.variances | variances, motion=old.motion._replace(**motion))
        posterior = Posterior(self.layout, like.shape, parameters, self.evidence.history)
        posterior.absorb(log := self.evidence.in_order())
        return self._faded(posterior, log)

    def remembered(self, name: str, compute: Callable[[], Derived]) -> Derived:
        """Compute something once for each state of the evidence."""
        if name not in self._derived:
            self._derived[name] = compute()
        return cast("Derived", self._derived[name])

    @property
    def posterior(self) -> Posterior:
        """The posterior of all the evidence."""
        if self._posterior is None or self._due <= 0:
            return self._refitted().posterior
        return self.remembered("faded", self._refreshed) if self._fading else self._posterior

    def given(
        self, context: Context | None = None, shift: Matrix = None, posterior: Posterior | None = None
    ) -> Predictive:
        """Return the distribution of the coming round's means. Without a context, it is an average one."""
        return Predictive(posterior or self.posterior, self._encoded(context), shift, self.clock + 1.0)

    def mean(self, shift: Matrix = None) -> Floats:
        """Return the posterior mean."""
        return self.given(None, shift).mean

    def sample(self, rng: np.random.Generator, count: int, shift: Matrix = None) -> Floats:
        """Return `count` posterior draws, one a row."""
        return self.given(None, shift).sample(rng, count)

    def variance(self, function: Floats, shift: Matrix = None) -> float:
        """Return the posterior variance of `function @ means`."""
        return self.given(None, shift).variance(function)

    def as_last_seen(self) -> Predictive:
        """Return the distribution of the means just after the latest value. Unlike `given`, it stays as rounds pass."""
        latest = max(float((posterior := self.posterior).filter.settings["clock"][0]), 0.0)
        return Predictive(posterior, self._encoded(None), None, latest + 1)

    # Bookkeeping.

    _all_tried = False
    # Set on a copy that is soon replaced. Its rounds never wait for a fit, and take a new category for a missing one.
    postponed = False

    def snapshot(self) -> State:
        posterior, advice = (None if each is None else each.to_state() for each in (self._posterior, self._advice))
        return super().snapshot() | {"evidence": self.evidence.to_state(), "posterior": posterior, "advice": advice}

    def restore(self, state: State) -> None:
        # Earlier formats kept their evidence relative to the assumptions.
        state = self._format.upgraded(state | {"assumed": self.assumed})
        self.columns = ContextColumns(self.dim)
        super().restore(state | {"format versions": {"belief": self._format.version}})
        self.evidence.restore(state["evidence"], self.layout.units, len(self.columns))
        self._advice = state["advice"] and Parameters.from_state(state["advice"])
        self._posterior = state["posterior"] and Posterior.from_state(self.layout, state["posterior"])
        if self._posterior and (self._posterior.shape.departed, len(self._posterior.shape.columns)) != (
            self.evidence.departed,
            len(self.columns),
        ):
            raise ValueError("the posterior does not fit the evidence")
        self._all_tried, self._derived = False, {}
        self._note_constants()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_derived": {}}

    def _encoded(self, context: Context | None) -> Floats:
        return ONE if context is None and len(self.columns.family) == 1 else self.columns.encode(context)[0]

    def _add_rows(
        self,
        view: View,
        values: Floats,
        counts: Floats,
        rounds: Floats,
        shift: Matrix,
        context: Context | None,
        kind: float,
    ) -> None:
        coefficients, units, starts = with_weights(view, shift, self.dim).compressed()
        self.evidence.has_sums = self.evidence.has_sums or len(units) > len(values) or bool((coefficients != 1).any())
        self._add((coefficients, units, starts), values, counts, rounds, context, kind)

    def _add(
        self,
        terms: tuple[Floats, Indices, Indices],
        values: Floats,
        counts: Floats,
        rounds: Floats,
        context: Context | None,
        kind: float = DATED,
    ) -> None:
        evidence, row, start, size = self.evidence, self._encoded(context), self.evidence.size, len(terms[1])
        evidence.add(terms, values, counts, rounds, float(self.clock), row, kind)
        self._due, self.told, self._derived = self._due - size, self.told + size, {}
        if len(self._constant) and row[self._constant].any():
            # A number that had never varied has no scale yet.
            self._due = 0
        if self._posterior is not None:
            self.news += self._posterior.follow(evidence.log, start, evidence.size, size)
        if self.told // self._window > (self.told - size) // self._window and not self.postponed:
            self._keep_bounded()

    def _keep_bounded(self) -> None:
        """Summarise the rows, unless the next fit will need them."""
        if self.evidence.recent_terms > (_LONGEST_WAIT + 1) * self._window and self._due <= 0:
            self._adopt(self._refitted())
        elif self._posterior is not None and self._due >= self._window <= self.evidence.recent_terms:
            self.evidence.summarise(self._posterior.history(self.evidence.history), self.clock)

    def _refitted(self) -> Fitted:
        return self.remembered("fitted", lambda: self._fitted(self._advice, self._per_round))

    def _fitted(self, start: Parameters | None, per_round: int) -> Fitted:
        shape = shape_for(self.layout, self.evidence, self.columns, per_round=per_round, sums=self.sums)
        found = fit(self.layout, self.evidence, shape, start)
        return found._replace(posterior=self._faded(found.posterior, found.log))

    def _refreshed(self) -> Posterior:
        assert self._posterior is not None
        return self._faded(self._posterior, self.evidence.rows)

    def _faded(self, posterior: Posterior, log: RowArrays) -> Posterior:
        """Return the posterior with each row at the weight that its age leaves it."""
        if not self._fading:
            return posterior
        faded = Posterior(self.layout, posterior.shape, posterior.parameters, posterior.history(self.evidence.history))
        faded.absorb(self.evidence.as_summary(log, self.clock))
        return faded

    def _adopt(self, fitted: Fitted) -> None:
        self._posterior, self._advice = posterior, _ = fitted.posterior, fitted.advice
        self.evidence.replace(fitted.log)
        self.news = math.inf
        self.fits, self._fitted_at, self._sketch, self._derived = self.fits + 1, self.clock, None, {}
        settled = self.told > self._window and (posterior.parameters.movement == 1 or posterior.is_costly)
        growth = _LATE_GROWTH if settled else _GROWTH
        self._due = min(max(int((growth - 1) * self.told), 1), _LONGEST_WAIT * self._window)
        self._note_constants()
        table = Predictive(posterior, self._encoded(None), None, self.clock + 1.0).part(0)
        self.stakes = float(np.sqrt(table["mean"].var() + table["own"].mean()))
        if self.evidence.recent_terms > _LONGEST_WAIT * self._window:
            self.evidence.summarise(posterior.history(self.evidence.history), self.clock)

    def _note_constants(self) -> None:
        if self._posterior is not None:
            self._constant = np.flatnonzero(
                (self.columns.family == NUMBERS) & (self._posterior.shape.columns["scale"] == 0)
            )

    def _exact_root(self) -> Floats:
        return (self._posterior or self.posterior).aged(self.clock + 1).root()


@lru_cache(maxsize=4)
def _mixing(size: int) -> Floats:
    return np.asfortranarray(np.random.default_rng(0).standard_normal((size, _SKETCHED)) / _SKETCHED**0.5)
