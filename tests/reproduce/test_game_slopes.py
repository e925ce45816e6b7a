"""Worst-case regret grows like √T on an easy game and like T^(2/3) on a hard one."""

import numpy as np
import pytest
from games import APPLE_TASTING, LABEL_EFFICIENT, pricing, spam
from slopes import TOLERANCE, worst_case_growth

import cpmkit as ck
from cpmkit.learners.games.base import GameLearner
from cpmkit.learners.stochastic.base import StochasticLearner

STEEPER = pytest.mark.xfail(reason="CBP's factor of √(ln T) takes its slope to 0.59.", raises=AssertionError)


@pytest.fixture
def quick_cbp(monkeypatch):
    """CBP's and Balaton's choices never read the posterior behind `estimate`, which takes most of a round."""
    learn = StochasticLearner._update
    monkeypatch.setattr(
        StochasticLearner, "_update", lambda self, *rest: None if isinstance(self, GameLearner) else learn(self, *rest)
    )


@pytest.mark.usefixtures("quick_cbp")
@pytest.mark.parametrize(
    ("name", "game", "tuning", "rate", "seeds"),
    [
        # On apple tasting the two tunings play alike.
        pytest.param("CBP", APPLE_TASTING, "default", 1 / 2, 12, marks=STEEPER),
        ("Balaton", APPLE_TASTING, "default", 1 / 2, 12),
        ("CBP", LABEL_EFFICIENT, "paper", 2 / 3, 2),
        ("CBP", LABEL_EFFICIENT, "default", 2 / 3, 8),
        ("GCB", LABEL_EFFICIENT, "default", 2 / 3, 32),
    ],
    ids=["cbp-easy", "balaton-easy", "cbp-paper-hard", "cbp-hard", "gcb-hard"],
)
def test_slope(name, game, tuning, rate, seeds):
    oracle = ck.make_oracle(game)

    def regret(horizon, gap, seed):
        learner = getattr(ck, name)(oracle, tuning=tuning, horizon=horizon, seed=seed)
        # This is the sign under which apple tasting's revealing action is the worse.
        return ck.simulate(learner, ck.Categorical([0.5 - gap / 2, 0.5 + gap / 2]), horizon, seed=seed).final_regret

    growth = worst_case_growth(regret, rate=rate, seeds=seeds)
    print(f"\n{name}, {tuning}, {ck.classify_game(game)} game: {growth}")
    assert growth.slope == pytest.approx(rate, abs=TOLERANCE)


@pytest.mark.usefixtures("quick_cbp")
@pytest.mark.parametrize("name", ["spam at 0.3", "label-efficient", "5 prices"])
def test_cbps_default_beats_its_paper_tuning(name):
    game = {"spam at 0.3": spam(0.3), "label-efficient": LABEL_EFFICIENT, "5 prices": pricing(5)}[name]
    oracle, natures = ck.make_oracle(game), np.random.default_rng(0).dirichlet(np.ones(game.outcome_dim), 12)

    def regret(tuning, seed):
        learner = ck.CBP(oracle, tuning=tuning, seed=seed)
        return ck.simulate(learner, ck.Categorical(natures[seed]), 2000, seed=seed).final_regret

    paper, default = (np.mean([regret(tuning, seed) for seed in range(12)]) for tuning in ("paper", "default"))
    print(f"\nCBP, {name}: paper {paper:.0f}, default {default:.0f}")
    assert default < 0.8 * paper


@pytest.mark.usefixtures("quick_cbp")
@pytest.mark.parametrize(("horizon", "gap"), [(500, 0.1), (32_000, 0.025)])
def test_at_its_worst_gaps_cbp_stays_below_the_root_of_t_log_t_on_an_easy_game(horizon, gap):
    oracle, nature = ck.make_oracle(APPLE_TASTING), ck.Categorical([0.5 - gap / 2, 0.5 + gap / 2])
    regrets = [ck.simulate(ck.CBP(oracle, seed=seed), nature, horizon, seed=seed).final_regret for seed in range(3)]
    assert np.mean(regrets) < np.sqrt(horizon * np.log(horizon))
