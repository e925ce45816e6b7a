"""Each element's noise and each category's, as multiples of the usual one."""

from typing import Any

from cpmkit.beliefs.records import Filter, RowArrays
from cpmkit.core.arrays import Floats
from cpmkit.core.compiled import inlined


@inlined
def noise_ratio(f: Filter, watch: Any) -> float:
    """Return how many times the usual noise an element has, or a category of context."""
    pooling = f.settings[0].pooling
    return float((watch.squares + pooling) / (watch.freedom + pooling))


@inlined
def noise_in_context(f: Filter, raw: Floats) -> tuple[float, float]:
    """Return how many times the usual noise a context has, and how many times less it counts for being wild."""
    ratio, beyond = 1.0, 1.0
    for j in range(1, len(raw)):
        column = f.columns[j]
        if raw[j] and column.category:
            ratio *= noise_ratio(f, column)
        elif raw[int(column.given)] and column.most > column.least:
            away = abs(raw[j] / raw[int(column.given)] - (column.least + column.most) / 2)
            beyond = max(beyond, 2 * away / (column.most - column.least))
    return ratio, min(beyond, 1e20) ** 6


@inlined
def learn_noise(f: Filter, log: RowArrays, i: int, square: float, share: float, ratio: float) -> None:
    """Count a squared innovation, of whose variance this `share` is noise, which is `ratio` times the usual."""
    s, row = f.settings[0], log.rows[i]
    for term in range(log.starts[i], log.starts[i + 1]):
        unit = log.units[term]
        watch = f.watches[f.slot[unit]]
        weight = share * (log.loads[term, 0] * f.width[unit]) ** 2 * row.precision / row.count
        # An element's noise may change too, so only so many values count.
        keep = 1 - weight / (40 * s.pooling)
        watch.squares = keep * watch.squares + weight * square * ratio
        watch.freedom = keep * watch.freedom + weight
        if f.tied[unit] and s.drift:
            f.motion[f.factors[f.tied[unit]].moving].variance = s.drift * (watch.held_noise or noise_ratio(f, watch))
    for j in range(1, len(f.columns)):
        column = f.columns[j]
        if column.category and log.loads[log.starts[i], j]:
            column.squares += share * square * noise_ratio(f, column)
            column.freedom += share
