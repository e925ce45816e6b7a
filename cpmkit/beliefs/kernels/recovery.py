"""What is left of the jumps in a coming round, and what a try may gain if they have passed unseen."""

import math
from typing import Any

from cpmkit.beliefs.kernels.jumps import chance_at, held_jumps, patience_of
from cpmkit.beliefs.kernels.loads import factor_count, factor_of
from cpmkit.beliefs.records import Filter
from cpmkit.core.compiled import inlined


@inlined
def add_jumps(f: Filter, watch: Any, load: float, now: float, unexplained: float, into: Any) -> float:
    """Add a part's jumps, of which this share of the latest is not put down to another part. Return its chance."""
    s, earlier = f.settings[0], load * watch.earlier_jumps
    chance = unexplained * chance_at(s, watch, now) if watch.chance else 0.0
    expected = earlier + chance * load * watch.jump
    into.jumped += expected
    into.jumps += chance * load * load * (watch.jump_variance + (1 - chance) * watch.jump**2)
    if s.sign * expected > 0:
        # A setback that a later surprise has overlaid is certain, and may still pass.
        holds, patience = (1.0, s.patience) if s.sign * earlier > 0 else (watch.chance, patience_of(s))
        # Each try costs a round and each wait what the element would have saved, so the waits grow like a root.
        wait = holds * math.sqrt(patience * (patience + (watch.last - watch.onset) / 2))
        feared = s.sign * expected
        if 0 < watch.sightings <= 2 and watch.unit >= 0:
            # Until a third value shows it, a step wider than the whole range is more likely a slip or an accident.
            span = f.high[int(watch.unit)] - f.low[int(watch.unit)]
            feared = min(feared, max(s.sign * earlier, 0.0) + chance * span)
        into.recovery += s.sign * expected - feared * math.exp(min(watch.last + 1 - now, 0.0) / wait)
    return chance


@inlined
def unseen_for(watch: Any, now: float) -> float:
    """Return the rounds since a part was last seen, or since the start."""
    return float(now - watch.last if watch.last > -math.inf else now)


@inlined
def _share_undone(f: Filter, unit: int, shared: float) -> float:
    """Return how much of a shared jump of this size the unit's own jumps take back. That may be more than all."""
    return float(max(-f.spread[unit] * held_jumps(f.watches[f.slot[unit]]) / shared, 0.0))


@inlined
def poll_members(f: Filter) -> None:
    """Find how much of each shared jump its members have taken back. Those that were seen lately count the most.

    Members that come back one by one get a jump each, and the shared one stays. It must not hold for the others.
    """
    s, jumped = f.settings[0], False
    # A large problem is described in many parts, and one poll serves them all.
    if f.factors[0].polled_at == s.seen:
        return
    for factor in f.factors:
        factor.jumped, factor.undone_at, factor.polled_at = held_jumps(f.watches[factor.slot]), -math.inf, s.seen
        factor.witnesses = factor.undone = factor.credited = 0.0
        jumped = jumped or factor.jumped != 0
    for slot in range(1, s.slots if jumped else 0):
        watch = f.watches[slot]
        unit, weight = int(watch.unit), 1 / (2 + abs(f.watches[1].last - watch.last))
        for i in range(factor_count(f, unit) if unit >= 0 else 0):
            which, load = factor_of(f, unit, i)
            factor = f.factors[which]
            if factor.jumped and load:
                share = _share_undone(f, unit, load * factor.jumped)
                factor.witnesses += weight
                factor.undone += weight * min(share, 1.0)
                factor.credited += weight * share
                if share and watch.onset > factor.undone_at:
                    factor.undone_at = watch.onset


@inlined
def follow_members(f: Filter, unit: int, factor: Any, load: float, now: float, into: Any) -> None:
    """Take back as much of a shared jump as has probably passed for this member too, since it was last seen."""
    s, watch, jump = f.settings[0], f.watches[f.slot[unit]], load * factor.jumped
    own, usual, share = _share_undone(f, unit, jump), factor.undone / factor.witnesses, 0.0
    # Less than half is more likely some members' own change.
    if usual > max(own, 0.5):
        # The longer it has stayed behind the others, the less it is expected to follow.
        wait = s.patience + max(watch.last - factor.undone_at, 0.0)
        share = (usual - own) * (1 - math.exp(min(1 - unseen_for(watch, now), 0.0) / wait))
        into.jumped -= share * jump
        # It is back or it is not, so the likelier that is, the more of the rest a try may gain.
        into.recovery += max(s.sign * jump, 0.0) * share * (1 - share / (1 - own))
    # The sums that were seen would be much the same if all had come back alike.
    into.undone += jump * (factor.credited / factor.witnesses - own if f.tied[unit] else share)
