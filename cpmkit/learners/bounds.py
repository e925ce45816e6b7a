"""The regret bounds that the two founding papers prove for `tuning="paper"`, in the user's units."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, as_count, as_option, as_positive
from cpmkit.core.errors import IncompatibleError, InputError
from cpmkit.core.observers import ObserverSet, chosen_observers
from cpmkit.core.oracle import OracleSpec
from cpmkit.learners.observing.paper_rule import PaperRule, first_round


def gcb_bound(
    oracle: OracleSpec, horizon: int, *, max_regret: float | None = None, observers: Iterable[Any] | None = None
) -> float:
    """Return Theorem 4.1 of Lin et al.: GCB's expected regret for any distribution of outcomes.

    The second term's factor is 6, where the paper prints 8/3 from a mis-summed series.

    Args:
        oracle: An exact oracle with outcomes.
        horizon: The number of rounds.
        max_regret: The most that one round can lose against the best action. A nonlinear payoff must give it.
        observers: The observer set that GCB was given, if any.
    """
    rounds, (chosen, rule) = as_count(horizon, "horizon"), _rule(_exact(oracle), observers)
    worst = _max_regret(oracle) if max_regret is None else as_positive(max_regret, "max_regret")
    size = len(chosen.observers)
    growing = worst * size * rule.frequency(rounds) + 6 * oracle.lipschitz * chosen.beta
    return float(growing * rounds ** (2 / 3) + worst * (size + 4 * math.exp(2 - 4 * oracle.log_count)))


def gcb_gap_bound(
    oracle: OracleSpec,
    horizon: int,
    means: ArrayLike,
    *,
    max_regret: float | None = None,
    observers: Iterable[Any] | None = None,
) -> float:
    """Return Theorem 4.2 of Lin et al.: GCB's expected regret for these mean outcomes, which need one best action.

    `max_regret` is the worst action's gap to the best. A nonlinear payoff must give it.
    """
    rounds, (chosen, rule) = as_count(horizon, "horizon"), _rule(_exact(oracle), observers)
    truth = _as_means(means, oracle)
    ranked = oracle.best(truth, k=2)
    if len(ranked) == 1:
        return 0.0
    best, gap = ranked[0].cost, abs(ranked[0].cost - ranked[1].cost)
    if gap <= 1e-12 * abs(best):
        raise InputError("Two actions are best for these means, and the theorem needs a single one. Use gcb_bound.")
    if max_regret is not None:
        worst = as_positive(max_regret, "max_regret")
    elif oracle.linear and not oracle.wants_nonnegative and not oracle.has_objective:
        worst = abs(best + oracle.best(-truth)[0].cost)
    else:
        worst = _max_regret(oracle)
    exploring = sum(abs(best - oracle.value(each.action, truth)) for each in chosen.observers)
    ratio, rare = oracle.lipschitz * chosen.beta / gap, math.exp(2 - 4 * oracle.log_count)
    explorations = 96 * ratio**2 * rule.frequency(rounds) + 4 * rare * math.log(rounds) + 1
    return float(exploring * explorations + worst * (3 * rare + 941 * ratio**3))


def gcb_first_exploitation(
    oracle: OracleSpec, *, gap: float | None = None, observers: Iterable[Any] | None = None
) -> int:
    """Return the round before which `GCB(oracle, tuning="paper")` cannot exploit.

    Args:
        oracle: An oracle with outcomes.
        gap: By how much the best action seems to beat the second. By default, the most that the ranges allow.
        observers: The observer set that GCB was given, if any.
    """
    widths, (chosen, rule) = _widths(oracle), _rule(oracle, observers)
    size = len(chosen.observers)
    if gap is not None:
        gap = as_positive(gap, "gap")
    elif oracle.problem.max_gap is not None and _is_unit_like(oracle):
        gap = oracle.problem.max_gap * float(widths.max())
    else:
        gap = _max_regret(oracle, "gap")
    if not size:
        return 1
    return size * first_round(lambda passes: rule.exploits(passes * size, passes, gap), 1) + 1


def fpl_bound(oracle: OracleSpec, horizon: int, *, tuning: str = "paper", resamples: float | None = None) -> float:
    """Return the bound of Neu and Bartók on FPL's expected regret against any sequence of outcomes.

    It is 2m√(mTD) under full information and 3m√(2dTD) under semi-bandit feedback, times the widest range.

    Args:
        oracle: An exact oracle with outcomes.
        horizon: The number of rounds.
        tuning: `"paper"` has D = ln(d/m) + 1 (JMLR 2016), and `"paper-2013"` has D = ln d + 1 (ALT 2013).
        resamples: FPL's cap M, if it was given one. The semi-bandit bound is then 2m√(2dTD) + dT/(eM), and `math.inf`
            leaves only the first term.
    """
    rounds = as_count(horizon, "horizon")
    low, high = _ranges(_exact(oracle))
    shows = oracle.traits.shows
    if not oracle.linear or shows not in ("all", "chosen"):
        raise IncompatibleError("FPL's theorems need a linear payoff, and FullInformation or SemiBandit feedback.")
    dim, size, unit = oracle.dim, max(oracle.max_size, 1), float((high - low).max())
    entropy = math.log(dim / size if as_option(tuning, "tuning", ("paper", "paper-2013")) == "paper" else dim) + 1
    cap = resamples if resamples in (None, math.inf) else as_count(resamples, "resamples")
    if shows == "all":
        return unit * 2 * size * math.sqrt(size * rounds * entropy)
    term = size * math.sqrt(2 * dim * rounds * entropy)
    return unit * (2 * term + (term if cap is None else dim * rounds / (math.e * cap)))


def _rule(oracle: OracleSpec, observers: Iterable[Any] | None) -> tuple[ObserverSet, PaperRule]:
    chosen = oracle.observer_set() if observers is None else chosen_observers(oracle, observers)
    return chosen, PaperRule(oracle, chosen)


def _exact(oracle: OracleSpec) -> OracleSpec:
    _ranges(oracle)
    if not oracle.guarantee.exact:
        raise IncompatibleError(f"The theorems need an exact oracle, and {oracle.backend!r} is approximate.")
    return oracle


def _ranges(oracle: OracleSpec) -> tuple[Floats, Floats]:
    if not isinstance(oracle, OracleSpec) or oracle.outcomes is None:
        raise IncompatibleError("A bound needs an oracle with outcomes: make_oracle(problem, outcomes=Rewards(0, 1)).")
    return oracle.outcomes.bounds(oracle.outcome_dim)


def _as_means(means: ArrayLike, oracle: OracleSpec) -> Floats:
    checked = oracle.as_means(means)
    low, high = _ranges(oracle)
    outside = np.maximum(low - checked, checked - high) > 1e-9 * (np.abs(low) + np.abs(high))
    if outside.any():
        at = int(outside.argmax())
        raise InputError(
            f"means[{at}] is {checked[at]:g}, outside {oracle.outcomes!r}, where the theorem does not hold. "
            "Check the units, or widen the range."
        )
    return checked


def _widths(oracle: OracleSpec) -> Floats:
    low, high = _ranges(oracle)
    return high - low


def _is_unit_like(oracle: OracleSpec) -> bool:
    """Whether the outcomes are those between 0 and 1, up to a change of units that moves no gap."""
    low, high = _ranges(oracle)
    shift_is_harmless = oracle.min_size == oracle.max_size or not low.any()
    return bool(oracle.linear and oracle.payoffs is None and np.ptp(low) == np.ptp(high) == 0 and shift_is_harmless)


def _max_regret(oracle: OracleSpec, option: str = "max_regret") -> float:
    """Bound the difference in payoff between two actions under the same outcomes. `option` is how a user gives it."""
    if not oracle.linear or oracle.has_objective:
        cause = "has a known objective" if oracle.linear else "is nonlinear"
        raise InputError(f"The payoff {cause}, so the ranges do not bound a gap between actions. Pass {option}=.")
    if oracle.payoffs is not None:
        return float(np.ptp(oracle.payoffs, axis=0).max())
    low, high = _ranges(oracle)
    sizes = slice(oracle.min_size, oracle.max_size + 1)
    most, least = (np.append(0, np.cumsum(each))[sizes] for each in (np.sort(high)[::-1], np.sort(low)))
    return float(most.max() - least.min())
