"""What a study knows at one moment, for `status` and `report` to word."""

import math
from collections.abc import Callable
from decimal import Decimal
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from cpmkit.cli.study.changes import dated_changes
from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.decision import Estimate
from cpmkit.core.errors import IncompatibleError, InfeasibleError, InputError
from cpmkit.core.situation import check_situation
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.sheets import layout
from cpmkit.sheets.captions import caption
from cpmkit.sheets.wording import counted
from cpmkit.study.study import Study

Answer = TypeVar("Answer")


class Knowledge:
    """A study's best decision, estimates, rules and gain. Make it inside a snapshot, with the keywords of `recommend`.

    Attributes:
        situation: The one that was asked about, in words.
        chosen: The best decision.
        obstacle: Why the rules leave none, or an empty string.
        estimate: The measurements, if the learner has any.
        expected: The model's figures, in the situation's context.
        bands: A row for each outcome: its expected mean, the ends of its interval, and its measurement.
    """

    def __init__(self, study: Study, keywords: dict[str, Any], confidence: float) -> None:
        if math.isnan(confidence):
            raise InputError("--confidence must be a number between 0 and 1, such as 0.95.")
        self.oracle = oracle = study.oracle
        self.learner, self.rounds, self.confidence = study.learner_name, study.rounds, confidence
        self.columns, self.standings = layout.naming(study, oracle.problem), study.standing()
        context = {"context": keywords["context"]} if "context" in keywords else {}
        self.chosen, self.obstacle, self.payoff = NO_INDICES, "", None
        try:
            self.chosen = oracle.index(best := study.recommend(**keywords))
            volumes = check_situation(oracle, problem=keywords.get("problem"), volumes=keywords.get("volumes")).volumes
            self.payoff = _if_able(lambda: study.predict(best, confidence=confidence, volumes=volumes, **context))
        except InfeasibleError as error:
            # That is just when the rules' standing is wanted.
            if not self.standings:
                raise
            self.obstacle = str(error)
        situation = check_situation(oracle, **keywords, best=lambda _, wanted: wanted if self.obstacle else self.chosen)
        self.situation = caption(situation, self.columns)
        self.estimate, self.expected, self.bands = _if_able(study.estimate), _if_able(lambda: _expected(study)), None
        if self.estimate is not None and self.expected is not None:
            self.expected = study.estimate(**context) if context else self.expected
            # The best-looking averages are partly luck, so the model's figures lead, with the measurements beside them.
            self.bands = np.column_stack([self.intervals(self.expected), self.estimate.mean])
        self.gain = study.gain(confidence=confidence) if study.old_plan else None
        self.changes = dated_changes(study)

    def intervals(self, estimate: Estimate) -> Floats:
        """Return one row per outcome: its mean, and the two ends of its interval."""
        radius, outcomes = -NormalDist().inv_cdf((1 - self.confidence) / 2) * estimate.sd, self.oracle.outcomes
        bands = np.column_stack([estimate.mean, estimate.mean - radius, estimate.mean + radius])
        if outcomes is not None and outcomes.out_of_range == "raise":
            low, high = outcomes.bounds(len(bands))
            np.clip(bands, low[:, None], high[:, None], out=bands)
        return bands

    @property
    def level(self) -> str:
        """Such as `95% interval`."""
        return f"{Decimal(repr(self.confidence)).scaleb(2):f}% interval"

    def payoff_text(self) -> list[str]:
        """Word what the best decision should bring, if that is known."""
        if (payoff := self.payoff) is None or math.isnan(payoff.mean):
            return []
        basis = "" if payoff.measured else " Part of that is unmeasured, and rests on the model."
        lines = [f"Expected in all: {payoff.mean:.4g} ({self.level} {payoff.low:.4g} to {payoff.high:.4g}).{basis}"]
        if not math.isnan(self.bad_round):
            lines.append(f"One round in twenty should be worse than {self.bad_round:.4g}.")
        return lines

    @property
    def bad_round(self) -> float:
        """The payoff that the best decision falls short of in one round of twenty, or NaN."""
        assert self.oracle.outcomes is not None
        return math.nan if self.payoff is None else self.payoff.quantile(0.5 + 0.45 * self.oracle.outcomes.sign)

    @property
    def holdup(self) -> str:
        """Name the open decision that keeps later rounds out of a live control's gain, if there is one."""
        if self.gain is None or self.gain.waiting < 2:
            return ""
        first = min(self.rounds, self.gain.ends_after or self.rounds) - self.gain.waiting + 1
        return f"No round from decision {first:,} on counts until that one's sheet is fed back, or it is expired."

    def gain_text(self) -> list[str]:
        """Word what the live control shows, if there has been one."""
        if (gain := self.gain) is None:
            return []
        if gain.controlled in (0, gain.rounds):
            side = "the learner" if gain.controlled else "the old plan"
            lines = [f"It is too early to tell a gain: {side} has no scored round yet."]
        else:
            verdict = "The learner is ahead" if gain.low > 0 else "The old plan is ahead"
            open_question = "The trial does not show" if gain.final else "It is too early to say"
            verdict = f"{open_question} which is better" if gain.low <= 0 <= gain.high else verdict
            lines = [
                f"The learner gains {gain.value:z.3g} a round over the old plan ({self.level} {gain.low:z.3g} to "
                f"{gain.high:z.3g}). {verdict}.",
                f"The old plan had {gain.controlled:,} of the {counted(gain.rounds, 'round')} compared. The interval "
                + ("is that of a single look, at the planned end." if gain.final else "holds however often you look."),
            ]
        left_out = {
            "in which the old plan could not be played": gain.unplayable,
            "with values missing": gain.missing,
            "from the oldest pending decision on": gain.waiting,
        }
        if parts := [f"{counted(count, 'round')} {why}" for why, count in left_out.items() if count]:
            lines.append(f"Left out: {'; '.join(parts)}. {self.holdup}".rstrip())
        if gain.ends_after and not gain.final:
            lines.append(
                f"Once decision {gain.ends_after:,}, the planned end, is scored, the interval will be narrower."
            )
        return lines if gain.share else [*lines, "The control has ended."]

    def table(self, elements: Indices, most: int | None = None) -> list[list[Any]]:
        """Return a header, and the names of the first of these elements. Only the best decision's have positions."""
        return layout.plan_table(self.columns, self.oracle.labels.take(elements[:most]), whole=elements is self.chosen)

    def promising(self, most: int | None) -> tuple[Indices, int]:
        """Return the best elements outside the decision that have a figure, and how many have one."""
        assert self.bands is not None
        assert self.oracle.outcomes is not None
        others = np.setdiff1d(np.flatnonzero(~np.isnan(self.bands[:, 0])), self.chosen)
        return others[np.argsort(self.oracle.outcomes.sign * self.bands[others, 0], kind="stable")[:most]], len(others)


def _expected(study: Study) -> Estimate:
    """Return the model's figure for each element, measured or not."""
    learner = study.to_learner(pending=False)
    return learner.expected() if isinstance(learner, StochasticLearner) else learner.estimate()


def _if_able(query: Callable[[], Answer]) -> Answer | None:
    try:
        return query()
    except IncompatibleError:
        return None
