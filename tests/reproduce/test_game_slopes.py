"""Worst-case regret grows like √T on an easy game and like T^(2/3) on a hard one."""

import pytest
from games import APPLE_TASTING, LABEL_EFFICIENT
from slopes import worst_case_growth

import cpmkit as ck

HORIZONS = [1000, 4000, 16_000]


@pytest.mark.parametrize(
    ("name", "game", "tuning", "rate", "seeds"),
    [
        ("CBP", APPLE_TASTING, "paper", 1 / 2, 8),
        ("CBP", LABEL_EFFICIENT, "paper", 2 / 3, 8),
        ("GCB", LABEL_EFFICIENT, "default", 2 / 3, 32),
    ],
    ids=["cbp-easy", "cbp-hard", "gcb-hard"],
)
def test_slope(name, game, tuning, rate, seeds):
    oracle = ck.make_oracle(game)

    def regret(horizon, gap, seed):
        learner = getattr(ck, name)(oracle, tuning=tuning, seed=seed)
        return ck.simulate(learner, ck.Categorical([0.5 - gap / 2, 0.5 + gap / 2]), horizon, seed=seed).final_regret

    # A gap is hardest where the learner can only just resolve it, which is near T^(rate - 1).
    growth = worst_case_growth(regret, HORIZONS, lambda t: [c * t ** (rate - 1) for c in (0.5, 1, 2, 4)], range(seeds))
    print("\n" + growth.row(f"{name}, {tuning}, {ck.classify_game(game)} game"))
    assert growth.slope == pytest.approx(rate, abs=0.1)
