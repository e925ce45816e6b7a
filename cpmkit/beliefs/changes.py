"""Names the lasting changes among the jumps that the filter has met."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from cpmkit.beliefs.belief import Belief
from cpmkit.beliefs.evidence import History
from cpmkit.beliefs.solver import Posterior
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.decision import Change
from cpmkit.core.labels import Labels

# How many runs of wild values may pass for a change, on average, however many elements there are.
_FALSE_ALARMS = 0.02
# A jump that still holds is named once it is this likely.
_LIKELY = 0.9


class _Step(NamedTuple):
    """A jump of an element or, below zero, of a shared factor. Its size is in spreads."""

    unit: int
    round: int
    size: float


def changes(belief: Belief, labels: Labels) -> list[Change]:
    """Return the lasting changes, the latest first."""
    if not belief.evidence.size:
        return []
    posterior, names = belief.posterior, [None, *(name for _, name in belief.layout.groups())]
    steps, means, found = _steps(posterior), belief.given().mean, []
    by_unit: dict[int, list[_Step]] = defaultdict(list)
    for step in steps:
        by_unit[step.unit].append(step)
    # Without any jump, each element would stand here.
    usual = means - posterior.design.spread[: belief.dim] * _in_force(posterior, belief.clock + 1.0)
    members = {unit: _members(posterior, unit) for unit in by_unit}
    level = usual.copy()
    for step in sorted(steps, key=lambda each: each.round):
        elements = members[step.unit]
        weights = belief.exposure[elements] + 1e-9
        before = _typical(belief, level, elements, weights)
        level[elements] += step.size * posterior.design.spread[elements]
        item = labels[step.unit] if step.unit >= 0 else names[-1 - step.unit]
        found.append(
            Change(item=item, round=step.round, before=before, after=_typical(belief, level, elements, weights))
        )
    return found[::-1]


def _steps(posterior: Posterior) -> list[_Step]:
    """Return the jumps that are over, and those that hold and are more than a run of wild values."""
    watches, seen = posterior.watches, float(posterior.filter.settings["seen"][0])
    wild = (watches["wild_count"].sum() + 0.5) / (seen + 1)
    holds = (watches["chance"] > _LIKELY) & (watches["first_count"] > 0) & (watches["sightings"] > 1)
    holds &= len(watches) * wild ** watches["sightings"] < _FALSE_ALARMS
    found = [*posterior.history(History()).jumps.tolist(), *watches[["unit", "onset", "jump"]][holds].tolist()]
    return [
        _Step(int(unit), max(math.ceil(when), 0), size) for unit, when, size in found if unit < posterior.layout.dim
    ]


def _in_force(posterior: Posterior, now: float) -> Floats:
    """Return what jumps add to each element's mean in round `now`, in spreads."""
    total, patience = np.zeros(posterior.layout.dim), posterior.filter.settings["patience"][0]
    for watch in posterior.watches[(posterior.watches["chance"] > 0) | (posterior.watches["earlier_jumps"] != 0)]:
        lasted = watch["last"] - watch["onset"] + patience
        chance = watch["chance"] and watch["chance"] * (lasted / (lasted + max(now - watch["last"], 0))) ** 0.25
        if watch["unit"] < len(total):
            total[_members(posterior, int(watch["unit"]))] += watch["earlier_jumps"] + chance * watch["jump"]
    return total


def _members(posterior: Posterior, unit: int) -> Indices:
    dim, design = posterior.layout.dim, posterior.design
    if unit >= -1:
        return np.arange(dim) if unit < 0 else np.array([unit])
    entries = np.flatnonzero(design.factors[: design.starts[dim]] == -1 - unit)
    return np.searchsorted(design.starts, entries, side="right") - 1


def _typical(belief: Belief, means: Floats, elements: Indices, weights: Floats) -> float:
    assumed, own = belief.assumed, means[elements]
    own = own.clip(assumed.low[elements], assumed.high[elements]) if assumed.strict else own
    return float(np.average(own, weights=weights))
