"""Tells wild values from jumps, and follows the jumps of elements, groups and the level."""

import math
from typing import Any

from cpmkit.beliefs.kernels.loads import ODDS, PART_LOADS, PARTS, TINY, factor_count, factor_of
from cpmkit.beliefs.records import DATED, Filter, RowArrays
from cpmkit.core.compiled import inlined

# A jump that is less likely than this is dropped.
_NEGLIGIBLE = 0.01


@inlined
def _lasting_share(s: Any) -> float:
    """Return the share of surprises that are still there at the next look. `s` is the filter's settings."""
    # A recheck counts only as far as its surprise was put down to elements, so the ratio can pass 1.
    return float(min((max(s.lasted, 0.0) + 2 * s.persistence) / (s.rechecked + 2), 1.0))


@inlined
def patience_of(s: Any) -> float:
    """Return how long a new jump should hold. Where most surprises are over by the next look, the others are short."""
    return float(s.patience * min(_lasting_share(s) / s.persistence, 1.0) if s.persistence else s.patience)


@inlined
def chance_at(s: Any, watch: Any, now: float) -> float:
    """Return the chance that a jump holds. It may have ended unseen: the less likely, the longer it has held."""
    lasted = watch.last - watch.onset + patience_of(s)
    return float(watch.chance * math.sqrt(math.sqrt(lasted / (lasted + max(now - watch.last, 0.0)))))


@inlined
def pass_time(f: Filter, watch: Any, now: float) -> None:
    if watch.chance:
        watch.chance = chance_at(f.settings[0], watch, now)
    watch.last = now


@inlined
def gather_parts(f: Filter, log: RowArrays, i: int) -> None:
    """List the watches that a row bears on, with its loads on them. The elements come first."""
    s, row, first, end = f.settings[0], log.rows[i], log.starts[i], log.starts[i + 1]
    s.parts = 0
    for term in range(first, end):
        unit = log.units[term]
        load = log.loads[term, 0] * f.spread[unit]
        if unit < s.elements and load:
            f.marks[PARTS, s.parts], f.work[PART_LOADS, s.parts] = f.slot[unit], load
            f.work[ODDS, s.parts] = 1.0
            s.parts += 1
    elements = s.parts
    for term in range(first, end):
        unit = log.units[term]
        for number in range(factor_count(f, unit) if unit < s.elements else 0):
            which, load = factor_of(f, unit, number)
            if not (f.factors[which].slot and load):
                continue
            place = elements
            while place < s.parts and f.marks[PARTS, place] != f.factors[which].slot:
                place += 1
            if place == s.parts:
                f.marks[PARTS, place], f.work[PART_LOADS, place] = f.factors[which].slot, 0.0
                s.parts += 1
                if row.kind == DATED and row.round > f.watches[f.factors[which].slot].last:
                    pass_time(f, f.watches[f.factors[which].slot], row.round)
            f.work[PART_LOADS, place] += log.loads[term, 0] * load


@inlined
def _blame(f: Filter, watch: Any) -> float:
    return 1.0 if watch.unit >= 0 else float(f.factors[int(-1 - watch.unit)].blame)


@inlined
def _held(watch: Any) -> bool:
    """Return whether a jump is taken to hold when the next value is judged."""
    return bool(watch.chance > 0.5 and watch.sightings > 1)


@inlined
def held_jumps(watch: Any) -> float:
    """Return the sum of a part's jumps that are taken to hold."""
    return float(watch.earlier_jumps + _held(watch) * watch.jump)


@inlined
def _blame_for(f: Filter, watch: Any, jump: float, load: float, terms: int) -> float:
    """Return how readily a value's jump is put down to a part. A sum's is, if it takes back most of that part's."""
    away = load * held_jumps(watch)
    back = max(1 - 2 * abs(away + jump) / abs(away), 0.0) if away and terms > 1 else 0.0
    return float(_blame(f, watch) * (1 + f.settings[0].returns * back))


@inlined
def _note_jump(f: Filter, watch: Any, when: float, size: float) -> None:
    s = f.settings[0]
    if watch.first_count:
        jump = f.jumps[s.jumps % len(f.jumps)]
        jump.unit, jump.round, jump.size = watch.unit, when, size
        s.jumps += 1


@inlined
def _count_wild(watch: Any, excess: float) -> None:
    if excess:
        watch.wild_sum += excess
        watch.wild_squares += excess * excess


@inlined
def _end_jump(f: Filter, watch: Any, now: float, explained: bool) -> None:
    """Drop a jump. If nothing bore it out, and no other part `explained` it, it was a wild value."""
    if watch.sightings > 2:
        _note_jump(f, watch, watch.onset, watch.jump)
        _note_jump(f, watch, now, -watch.jump)
    elif not explained:
        _count_wild(watch, watch.excess * watch.sightings)
    watch.chance = watch.sightings = watch.excess = 0.0


@inlined
def _begin_jump(f: Filter, watch: Any, onset: float, size: float, variance: float, chance: float) -> None:
    # A few members can bear a shared jump out in a single round.
    if _held(watch) and watch.sightings > 2 and (watch.unit >= 0 or onset - watch.onset >= f.settings[0].shortest):
        _note_jump(f, watch, watch.onset, watch.jump)
        watch.earlier_jumps += watch.jump
    elif _held(watch):
        size += watch.jump
    else:
        _count_wild(watch, watch.excess)
    watch.jump, watch.jump_variance, watch.chance, watch.onset = size, variance, chance, onset
    watch.sightings, watch.excess = 1.0, 0.0
    for side in range(2):
        watch.odds[side] = 0.0


@inlined
def note_surprise(f: Filter, row: Any, excess: float, jump: float, variance: float) -> None:
    """Put the `excess` of a value down to a wild outcome or, if the next values may tell, to a jump of some part."""
    s, blames, suspects, elements, squares = f.settings[0], 0.0, 0.0, 0, TINY
    for place in range(s.parts):
        if f.watches[f.marks[PARTS, place]].unit >= 0:
            elements, squares = elements + 1, squares + f.work[PART_LOADS, place] ** 2
    for place in range(s.parts):
        watch = f.watches[f.marks[PARTS, place]]
        # Of a sum's terms, the wider ones are the likelier to be at fault.
        weight = f.work[ODDS, place] = elements * f.work[PART_LOADS, place] ** 2 / squares if watch.unit >= 0 else 1.0
        blames += weight * _blame_for(f, watch, jump, f.work[PART_LOADS, place], elements)
        suspects += (watch.wild_count + weight / s.parts) * (watch.unit >= 0)
    lasts = _lasting_share(s)
    for place in range(s.parts):
        watch, load = f.watches[f.marks[PARTS, place]], f.work[PART_LOADS, place]
        own, weight = 0.0, f.work[ODDS, place]
        if watch.unit >= 0 and f.width[int(watch.unit)]:
            # A sum's excess goes to the terms that were in such sums before, so the first one blames nobody.
            share = (watch.wild_count + weight / s.parts) / suspects
            own = (1.0 if elements == 1 else watch.wild_count / suspects) * row.count * excess / load
            own *= f.spread[int(watch.unit)] / f.width[int(watch.unit)]
            watch.wild_count += share
        if row.kind != DATED or row.round < watch.last or s.fading or not s.persistence:
            _count_wild(watch, own)
        elif load:
            blame = weight * _blame_for(f, watch, jump, load, elements) / blames
            # Even a value that is only wild counts towards the mean.
            counted = min(row.count / watch.visits, 1.0) * (1 - lasts) if own and elements == 1 else 0.0
            chance = min(blame * lasts + counted, 1 - _NEGLIGIBLE)
            _begin_jump(f, watch, row.round, jump / load, (variance + 0.1 * jump * jump) / (load * load), chance)
            watch.blame, watch.excess = blame, own
            watch.first_count = row.count * (watch.visits > 3 * row.count)


@inlined
def _likelihood(f: Filter, square: float) -> float:
    """Return Student's, since with long tails two large values in a row are not yet a jump."""
    tails = f.settings[0].tails
    return float((1 + tails * square) ** (-(1 + tails) / (2 * tails)))


@inlined
def weigh_jumps(f: Filter, row: Any, innovation: float, variance: float) -> tuple[float, float]:
    """Find which of the suspected jumps explain a value. Return what they account for, and the variance of that.

    The rival to those that hold is each single one's being otherwise.
    """
    s, odds, taken, doubt, rechecks, suspected = f.settings[0], f.work[ODDS], 0.0, 0.0, TINY, False
    for place in range(s.parts):
        watch, load = f.watches[f.marks[PARTS, place]], f.work[PART_LOADS, place]
        taken += load * watch.earlier_jumps
        odds[place] = watch.chance * (row.round >= watch.onset)
        if odds[place]:
            suspected, rechecks = True, rechecks + watch.blame * (watch.unit >= 0)
        if odds[place] and _held(watch):
            taken, doubt = taken + load * watch.jump, doubt + load * load * watch.jump_variance
    if not suspected:
        return taken, 0.0
    least = (innovation - taken) ** 2 / (variance + doubt)
    total = most = _likelihood(f, least) + TINY
    best, best_taken, best_doubt = -1, taken, doubt
    for place in range(s.parts):
        if odds[place]:
            watch, load = f.watches[f.marks[PARTS, place]], f.work[PART_LOADS, place]
            flip = -1.0 if _held(watch) else 1.0
            moved, other = taken + flip * load * watch.jump, max(doubt + flip * load**2 * watch.jump_variance, 0.0)
            square = (innovation - moved) ** 2 / (variance + other)
            odds[place] = (watch.chance / (1 - watch.chance)) ** flip * _likelihood(f, square) + TINY
            odds[place] *= math.sqrt((variance + doubt) / (variance + other))
            least, total = min(least, square), total + odds[place]
            if odds[place] > most:
                best, most, best_taken, best_doubt = place, odds[place], moved, other
    if least > s.wild**2:
        return taken, doubt
    for place in range(s.parts):
        watch = f.watches[f.marks[PARTS, place]]
        if odds[place] and row.kind == DATED and row.round >= watch.last:
            holds, chance = _held(watch) != (place == best), odds[place] / total
            watch.chance = min(1 - chance if _held(watch) else chance, 1 - 1e-9)
            load = f.work[PART_LOADS, place]
            if watch.blame and watch.unit >= 0:
                # The parts that are rechecked together share what the value shows.
                s.lasted += max(-1.0, min((innovation - taken) / (load * watch.jump), 1.0)) * watch.blame / rechecks
                s.rechecked, watch.blame = s.rechecked + watch.blame, 0.0
            if holds:
                gain = load * watch.jump_variance / (variance + best_doubt)
                watch.jump += gain * (innovation - best_taken)
                watch.jump_variance *= 1 - gain * load
                watch.sightings += 1
            elif watch.chance < _NEGLIGIBLE:
                _end_jump(f, watch, row.round, best >= 0 and best != place)
    return best_taken, best_doubt


@inlined
def watch_for_shifts(f: Filter, row: Any, innovation: float, variance: float) -> None:
    """Page's test, for jumps that no single value shows. Its bets are fair for any noise of this variance."""
    s, best, best_side, most = f.settings[0], -1, 0, 0.0
    bet = s.tilt * innovation / math.sqrt(variance)
    for side in range(2):
        for place in range(s.parts):
            watch, load = f.watches[f.marks[PARTS, place]], f.work[PART_LOADS, place]
            if watch.odds[side] <= 1:
                watch.odds[side], watch.odds_onset[side] = 1.0, row.round
                watch.odds_pull[side] = watch.odds_precision[side] = 0.0
            signed = bet if (load > 0) == (side == 0) else -bet
            watch.odds[side] *= (1 + signed + signed * signed / 2) / (1 + s.tilt * s.tilt / 2) if load else 1.0
            watch.odds_pull[side] += load * innovation / variance
            watch.odds_precision[side] += load * load / variance
            if watch.odds[side] * _blame(f, watch) > most:
                best, best_side, most = place, side, watch.odds[side] * _blame(f, watch)
    if most < s.alarm * s.seen:
        return
    watch = f.watches[f.marks[PARTS, best]]
    precision = watch.odds_precision[best_side]
    _begin_jump(f, watch, watch.odds_onset[best_side], watch.odds_pull[best_side] / precision, 2 / precision, 0.99)
    watch.sightings, watch.blame, watch.first_count, s.news = 3.0, 0.0, row.count, math.inf
    for place in range(s.parts):
        f.watches[f.marks[PARTS, place]].odds[best_side] = 0.0
