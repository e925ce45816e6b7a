"""Names the lasting changes among the jumps that the filter has met."""

import math
from collections import Counter, defaultdict
from itertools import chain
from typing import NamedTuple

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.evidence import History
from cpmkit.beliefs.model import SHORTEST
from cpmkit.beliefs.records import SUMMARY, kernels
from cpmkit.beliefs.solver import Posterior
from cpmkit.beliefs.steps import SIDE, RecentValues, Step
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Change
from cpmkit.core.labels import Labels

# How many runs of wild values may pass for a change, on average, however many elements there are.
_FALSE_ALARMS = 0.02
# A jump that still holds is named once it is this likely.
_LIKELY = 0.9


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
    spread, rows = posterior.design.spread, belief.evidence.rows.rows
    # What the very first round shows is a start, however surprising.
    start = -math.inf if (rows["kind"] == SUMMARY).any() else rows["round"].min()
    jumps = [each for each in lasting_jumps(posterior) if each.round > start]
    placed = [(members(posterior, unit), onset, size) for unit, onset, size in jumps]
    recent = RecentValues(belief, placed)
    steps, named, counts = [], np.zeros(belief.dim, bool), Counter(each.unit for each in jumps)
    # Without any jump, each element would stand here.
    level = (given := belief.given()).mean - given.table["jumped"]
    for (unit, _, _), (elements, onset, size) in zip(jumps, placed, strict=True):
        before = _typical(belief, level, elements)
        level[elements] += size * spread[elements]
        step = Step(onset, before, _typical(belief, level, elements))
        if step.after != before and counts[unit] == 1:
            step = recent.larger_step(elements, onset, step.after - before) or step
        steps.append((unit, step))
        named[elements] = True
    if len(belief.columns) == 1 and not belief.assumed.half_life:
        chance = _FALSE_ALARMS / (max(len(recent.units), 1) * (1 + len(belief.assumed.groupings)))
        often_seen = np.flatnonzero(np.bincount(recent.units) >= 2 * SIDE).tolist()
        for unit in [*range(-2, -1 - belief.layout.watched, -1), *often_seen]:
            elements = members(posterior, unit)
            if not named[elements].any() and (missed := recent.clearest_step(elements, chance)):
                steps.append((unit, missed))
                named[elements] = True
    found = [
        Change(
            item=labels[unit] if unit >= 0 else names[-1 - unit],
            round=max(math.ceil(when), 0),
            before=before,
            after=after,
        )
        for unit, (when, before, after) in steps
    ]
    return sorted(found, key=lambda each: each.round)[::-1]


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
        if (own := by_unit[unit]) and own[-1].size * size < 0 and when - own[-1].round < max(run, SHORTEST):
            own.pop()
        elif counts and unit < posterior.layout.dim:
            own.append(Jump(int(unit), when, size))
    return sorted(chain(*by_unit.values()), key=lambda each: each.round)


def doubt_of_jumps(posterior: Posterior, function: Floats, now: float) -> float:
    """Return a variance for the jumps in `function @ means` that keeps the likelier case of each within reach.

    Their true variance would stretch an interval both ways for a jump that has probably not happened.
    """
    watches = posterior.watches[(posterior.watches["unit"] < posterior.layout.dim) & (posterior.watches["chance"] > 0)]
    settings = posterior.filter.settings.view(np.recarray)[0]
    chances = np.array([kernels().chance_at(settings, each, now) for each in watches.view(np.recarray)])
    weighted, units = function * posterior.design.spread[: len(function)], watches["unit"].astype(np.int64)
    loads = weighted[units.clip(0)]
    loads[units < 0] = [weighted[members(posterior, unit)].sum() for unit in units[units < 0]]
    return float(
        loads**2 @ (chances**2 * watches["jump_variance"] + (np.minimum(chances, 1 - chances) * watches["jump"]) ** 2)
    )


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
