"""What a study knows at one moment, for `status` and `report` to word."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from statistics import NormalDist
from typing import Any, TypeVar

import numpy as np

from cpmkit.cli.study.changes import DatedChange, dated_changes
from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.decision import Estimate, Prediction
from cpmkit.core.errors import IncompatibleError, InfeasibleError, InputError
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.rules.rule import Standing
from cpmkit.core.situation import check_situation
from cpmkit.io.elements import ElementColumns
from cpmkit.learners.stochastic.base import StochasticLearner
from cpmkit.sheets import layout
from cpmkit.sheets.captions import caption
from cpmkit.sheets.wording import counted
from cpmkit.study.control import Gain
from cpmkit.study.study import Study

Answer = TypeVar("Answer")


@dataclass(frozen=True, kw_only=True, eq=False)
class Knowledge:
    """A study's best decision, estimates, rules and gain.

    Attributes:
        situation: The one that was asked about, in words.
        chosen: The best decision.
        obstacle: Why the rules leave none, or an empty string.
        estimate: The measurements, if the learner has any.
        expected: The model's figures, in the situation's context.
        bands: A row for each outcome: its expected mean, the ends of its interval, and its measurement.
    """

    oracle: OracleSpec
    columns: ElementColumns
    learner: str
    rounds: int
    confidence: float
    situation: str
    chosen: Indices
    obstacle: str
    payoff: Prediction | None
    estimate: Estimate | None
    expected: Estimate | None
    bands: Floats | None
    standings: list[Standing]
    gain: Gain | None
    changes: list[DatedChange]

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

    def promising(self, most: int | None) -> tuple[Indices, int]:
        """Return the best elements outside the decision that have a figure, and how many have one."""
        assert self.bands is not None
        assert self.oracle.outcomes is not None
        others = np.setdiff1d(np.flatnonzero(~np.isnan(self.bands[:, 0])), self.chosen)
        return others[np.argsort(self.oracle.outcomes.sign * self.bands[others, 0], kind="stable")[:most]], len(others)


def gather(study: Study, keywords: dict[str, Any], confidence: float) -> Knowledge:
    """Query the study, inside a snapshot. `keywords` are those of `recommend`."""
    if math.isnan(confidence):
        raise InputError("--confidence must be a number between 0 and 1, such as 0.95.")
    oracle, standings = study.oracle, study.standing()
    columns, volumes = layout.naming(study, oracle.problem), None
    context = {"context": keywords["context"]} if "context" in keywords else {}
    chosen, obstacle, payoff = NO_INDICES, "", None
    try:
        chosen = oracle.index(best := study.recommend(**keywords))
        volumes = check_situation(oracle, problem=keywords.get("problem"), volumes=keywords.get("volumes")).volumes
        payoff = _if_able(lambda: study.predict(best, confidence=confidence, volumes=volumes, **context))
    except InfeasibleError as error:
        # That is just when the rules' standing is wanted.
        if not standings:
            raise
        obstacle = str(error)
    situation = check_situation(oracle, **keywords, best=lambda _, wanted: wanted if obstacle else chosen)
    estimate, expected, bands = _if_able(study.estimate), _if_able(lambda: _expected(study)), None
    if estimate is not None and expected is not None:
        expected = study.estimate(**context) if context else expected
        # The best-looking averages are partly luck, so the model's figures lead, with the measurements beside them.
        bands = np.column_stack([intervals(expected, oracle, confidence), estimate.mean])
    return Knowledge(
        oracle=oracle,
        columns=columns,
        learner=study.learner_name,
        rounds=study.rounds,
        confidence=confidence,
        situation=caption(situation, columns),
        chosen=chosen,
        obstacle=obstacle,
        payoff=payoff,
        estimate=estimate,
        expected=expected,
        bands=bands,
        standings=standings,
        gain=study.gain(confidence=confidence) if study.old_plan else None,
        changes=dated_changes(study),
    )


def _expected(study: Study) -> Estimate:
    """Return the model's figure for each element, measured or not."""
    learner = study.to_learner(pending=False)
    return learner.expected() if isinstance(learner, StochasticLearner) else learner.estimate()


def intervals(estimate: Estimate, oracle: OracleSpec, confidence: float) -> Floats:
    """Return one row per outcome: its mean, and the two ends of its interval."""
    radius = -NormalDist().inv_cdf((1 - confidence) / 2) * estimate.sd
    bands = np.column_stack([estimate.mean, estimate.mean - radius, estimate.mean + radius])
    if oracle.outcomes is not None and oracle.outcomes.out_of_range == "raise":
        low, high = oracle.outcomes.bounds(len(bands))
        np.clip(bands, low[:, None], high[:, None], out=bands)
    return bands


def _if_able(query: Callable[[], Answer]) -> Answer | None:
    try:
        return query()
    except IncompatibleError:
        return None
