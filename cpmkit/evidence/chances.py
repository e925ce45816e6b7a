"""Refuses logged chances that cannot be true, or that a gap would put out of use."""

import numpy as np

from cpmkit.core.errors import InputError
from cpmkit.core.labels import Labels
from cpmkit.evidence.records import Records

# Chances are often rounded or simulated, so only what would be absurd with somewhat larger ones is refused.
_LEEWAY, _HEAVIEST, _FALSE_ALARMS = 1.25, 1000.0, 1e-5
_STAKES = (0.02, 0.1, 0.5, 0.95)


def refuse_impossible(records: Records, labels: Labels) -> None:
    """Refuse an element that was seen far more often than its chances allow.

    In each round, 1 / chance if seen and else 0 has mean 1. So a product of bets on it is a martingale, and by
    Ville's inequality it seldom grows large.
    """
    if records.has_sums or not (known := records.chances > 0).any():
        return
    elements, dim, rounds = records.elements[known], records.dim, records.rounds
    weights = np.clip(1 / (_LEEWAY * records.chances[known]), 1, _HEAVIEST)
    # No bet wins on weights that average 1 or less.
    suspect = (np.bincount(elements, weights, dim) > rounds)[elements]
    elements, weights = elements[suspect], weights[suspect]
    seen = np.bincount(elements, minlength=dim)
    for stake in _STAKES:
        wealth = np.bincount(elements, np.log1p(stake * (weights - 1)), dim) + (rounds - seen) * np.log1p(-stake)
        if wealth[worst := int(wealth.argmax())] > np.log(dim * len(_STAKES) / _FALSE_ALARMS):
            least = records.chances[records.elements == worst]
            raise InputError(
                f"{labels[worst]!r} was seen in {seen[worst]:,} of {rounds:,} rounds, which chances as low as "
                f"{np.nanmin(least):.3g} rule out. A chance is that of being seen in one round, so log every round, "
                "each by itself and not as a day's average. Or leave the chances out."
            )


def refuse_gaps(records: Records) -> None:
    """Refuse to give up most rounds' chances for a few that have none, unless those came before the first chance."""
    lacking = np.isnan(records.chances)
    gaps = lacking & np.logical_or.accumulate(~lacking)
    few = lacking.sum() * 100 < len(lacking) or (gaps.any() and lacking.sum() * 2 < len(lacking))
    # Chances of 1 correct for nothing.
    if few and lacking.any() and (records.chances < 1).any() and not records.has_sums:
        raise InputError(
            f"Round {records.round_of_row[(gaps if gaps.any() else lacking).argmax()] + 1:,} of the log has no "
            'chances, and most others do. Give them, or leave that round out. To use none, choose the method "model".'
        )
