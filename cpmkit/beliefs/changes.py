"""Names the lasting changes among the jumps that the filter has met."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.evidence import History
from cpmkit.beliefs.records import DATED, Records, kernels
from cpmkit.beliefs.solver import Posterior
from cpmkit.core.arrays import Floats, Indices, Mask
from cpmkit.core.decision import Change
from cpmkit.core.labels import Labels

# How many runs of wild values may pass for a change, on average, however many elements there are.
_FALSE_ALARMS = 0.02
# A jump that still holds is named once it is this likely.
_LIKELY = 0.9
# One that is undone within fewer rounds did not last.
_SHORTEST = 5
# A step that the filter missed needs this many values on either side, and this many of their standard deviations.
_SIDE, _CLEAR = 4, 3.0


class Jump(NamedTuple):
    """A jump of an element or, below zero, of a shared factor. Its size is in spreads."""

    unit: int
    round: float
    size: float


def changes(belief: Belief, labels: Labels) -> list[Change]:
    """Return the lasting changes, the latest first."""
    if not belief.evidence.size:
        return []
    posterior, names = belief.posterior, [None, *(name for _, name in belief.layout.groups())]
    spread, found, named = posterior.design.spread, [], np.zeros(belief.dim, bool)
    # Without any jump, each element would stand here.
    level = belief.given().mean - spread[: belief.dim] * _in_force(posterior, belief.clock + 1.0)
    for unit, when, size in lasting_jumps(posterior):
        before = _typical(belief, level, elements := members(posterior, unit))
        level[elements] += size * spread[elements]
        item, after = labels[unit] if unit >= 0 else names[-1 - unit], _typical(belief, level, elements)
        found.append(Change(item=item, round=max(math.ceil(when), 0), before=before, after=after))
        named[elements] = True
    for unit, when, before, after in _steps(belief, named):
        item = labels[unit] if unit >= 0 else names[-1 - unit]
        found.append(Change(item=item, round=max(math.ceil(when), 0), before=before, after=after))
    return sorted(found, key=lambda each: each.round)[::-1]


def _steps(belief: Belief, named: Mask) -> Iterator[tuple[int, float, float, float]]:
    """Yield each clear step in the recent values of a group or an element that is not `named`: when, from and to what.

    A fit may have put it down to drift or noise, and then the filter has seen no jump.
    """
    from scipy.special import stdtr

    posterior, log, assumed = belief.posterior, belief.evidence.in_order(), belief.assumed
    if len(belief.columns) > 1 or assumed.half_life:
        return
    units = log.units[log.starts[:-1]]
    kept = (log.rows["kind"] == DATED) & (np.diff(log.starts) == 1) & (units < belief.dim)
    rows, units = log.rows[kept], units[kept]
    motion, rounds = posterior.parameters.motion, np.unique(rows["round"], return_inverse=True)[1]
    swings = rows["value"] - (np.bincount(units, rows["value"]) / np.maximum(np.bincount(units), 1))[units]
    totals, counts = np.bincount(rounds, swings), np.bincount(rounds)
    for unit in [*range(-2, -1 - belief.layout.watched, -1), *np.flatnonzero(np.bincount(units) >= 2 * _SIDE).tolist()]:
        own = np.flatnonzero(np.isin(units, elements := members(posterior, unit)))
        values, at = rows["value"][own], rounds[own]
        if motion.level or motion.shock:
            # The round's other values show how hard it was for all.
            others = counts[at] - np.bincount(at)[at]
            values = (values - (totals[at] - np.bincount(at, swings[own])[at]) / np.maximum(others, 1))[others > 0]
            own = own[others > 0]
        if len(own) < 2 * _SIDE or named[elements].any():
            continue
        size = len(own)
        firsts, away = np.arange(_SIDE, size - _SIDE + 1), values - values.mean()
        explained = away.cumsum()[firsts - 1] ** 2 * size / (firsts * (size - firsts))
        first, usual = firsts[explained.argmax()], posterior.parameters.noise * np.mean(1 / rows["precision"][own])
        noise = max((away @ away - explained.max()) / (size - 2), usual)
        step = np.median(values[first:]) - np.median(values[:first])
        chance = 2 * stdtr(size - 2, -math.sqrt(explained.max() / noise)) * len(rows) * (1 + len(assumed.groupings))
        if chance > _FALSE_ALARMS or step**2 < _CLEAR**2 * noise:
            continue
        # A worker who was moved to harder tasks has not changed, so the same pairs must show it.
        early, late = units[own[:first]], units[own[first:]]
        own_steps = [
            values[first:][late == each].mean() - values[:first][early == each].mean()
            for each in np.intersect1d(early, late)
        ]
        if sum(each / step > 0.5 for each in own_steps) >= max(1 + (unit < 0), len(own_steps) * 0.75):
            named[elements] = True
            yield unit, rows["round"][own[first]], float(values[:first].mean()), float(values[first:].mean())


def lasting_jumps(posterior: Posterior) -> list[Jump]:
    """Return the jumps, over or not, that more values bore out than a run of wild ones would. The oldest is first."""
    watches, seen = posterior.watches, float(posterior.filter.settings["seen"][0])
    wild = min(max(watches["wild_count"].sum() - 0.5, 0.5) / (seen + 1), 0.5)
    run = max(math.log(_FALSE_ALARMS / (seen + 1)) / math.log(wild), 2)
    holds = (watches["chance"] > 0.5) & (watches["first_count"] > 0)
    borne_out = np.minimum(watches["sightings"], watches["last"] - watches["onset"] + 1) >= run
    named = holds & borne_out & (watches["chance"] > _LIKELY)
    latest = zip(watches[["unit", "onset", "jump"]][holds].tolist(), named[holds], strict=True)
    by_unit: dict[float, list[Jump]] = defaultdict(list)
    for (unit, when, size), counts in [
        *((each, True) for each in posterior.history(History()).jumps.tolist()),
        *latest,
    ]:
        if (own := by_unit[unit]) and own[-1].size * size < 0 and when - own[-1].round < max(run, _SHORTEST):
            own.pop()
        elif counts and unit < posterior.layout.dim:
            own.append(Jump(int(unit), when, size))
    return sorted(chain(*by_unit.values()), key=lambda each: each.round)


def doubt_of_jumps(posterior: Posterior, function: Floats, now: float) -> float:
    """Return a variance for the jumps in `function @ means` that keeps the likelier case of each within reach.

    Their true variance would stretch an interval both ways for a jump that has probably not happened.
    """
    watches, chances = _suspected(posterior, now)
    weighted, units = function * posterior.design.spread[: len(function)], watches["unit"].astype(np.int64)
    loads = weighted[units.clip(0)]
    loads[units < 0] = [weighted[members(posterior, unit)].sum() for unit in units[units < 0]]
    return float(
        loads**2 @ (chances**2 * watches["jump_variance"] + (np.minimum(chances, 1 - chances) * watches["jump"]) ** 2)
    )


def _suspected(posterior: Posterior, now: float) -> tuple[Records, Floats]:
    """Return the watches that have seen a jump, and the chance that the latest holds in round `now`."""
    watches = posterior.watches[posterior.watches["unit"] < posterior.layout.dim]
    watches = watches[(watches["chance"] > 0) | (watches["earlier_jumps"] != 0)]
    patience = posterior.filter.settings["patience"][0]
    return watches, np.array([kernels().chance_at(each, patience, now) for each in watches.view(np.recarray)])


def _in_force(posterior: Posterior, now: float) -> Floats:
    """Return what jumps add to each element's mean in round `now`, in spreads."""
    total, (watches, chances) = np.zeros(posterior.layout.dim), _suspected(posterior, now)
    for unit, size in zip(watches["unit"], watches["earlier_jumps"] + chances * watches["jump"], strict=True):
        total[members(posterior, int(unit))] += size
    return total


def members(posterior: Posterior, unit: int) -> Indices:
    """Return the elements that a jump of this unit moves."""
    dim, design = posterior.layout.dim, posterior.design
    if unit >= -1:
        return np.arange(dim) if unit < 0 else np.array([unit])
    entries = np.flatnonzero(design.indices[: design.starts[dim]] == -1 - unit)
    return np.searchsorted(design.starts, entries, side="right") - 1


def _typical(belief: Belief, means: Floats, elements: Indices) -> float:
    assumed, own = belief.assumed, means[elements]
    own = own.clip(assumed.low[elements], assumed.high[elements]) if assumed.strict else own
    return float(np.average(own, weights=belief.exposure[elements] + 1e-9))
