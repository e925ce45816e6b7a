import math

import numpy as np
import pytest
from adversaries import coins, play
from games import BLIND, LABEL_EFFICIENT
from hypothesis import given
from hypothesis import strategies as st

import cpmkit as ck
from cpmkit.learners.stochastic.ids import best_mixture

FIGURE = st.integers(0, 20).map(lambda each: each / 20)


@given(st.lists(st.tuples(FIGURE, FIGURE), min_size=1, max_size=6))
def test_no_mixture_of_any_actions_has_a_smaller_ratio(choices):
    gaps, gains = np.add(choices, [0.01, 0]).T
    first, second, chance = best_mixture(gaps, gains)
    mixture = np.bincount([first, second], [1 - chance, chance], len(gaps))
    others = np.random.default_rng(0).dirichlet(np.full(len(gaps), 0.3), 2000)
    # Cross-multiplied, since a gain may be zero.
    assert ((mixture @ gaps) ** 2 * (others @ gains) <= (others @ gaps) ** 2 * (mixture @ gains) + 1e-12).all()
    if gains[gaps == gaps.min()].max() > 0 or not gains.any():
        assert mixture @ gaps <= 2 * gaps[first] + 1e-12


def test_a_blind_leader_is_mixed_so_that_the_gap_doubles():
    assert best_mixture(np.array([0.1, 1.0]), np.array([0.0, 0.5])) == (0, 1, pytest.approx(1 / 9))


def test_the_paper_tuning_has_the_published_estimate_gaps_and_information():
    dim, size = 5, 2
    oracle = ck.make_oracle(ck.TopK(dim, size), feedback=ck.FullBandit(), outcomes=ck.Rewards(-1, 1))
    learner, table, gained = ck.IDS(oracle, tuning="paper", seed=0), 2 * coins(np.linspace(0.1, 0.9, dim), 300) - 1, 0
    menu, played = learner._menu, []
    for outcome in table:
        gains = learner._gains(menu)
        played.append(play(learner, [outcome])[0])
        gained += gains[(menu.losses == -played[-1]).all(axis=1)][0]
    # In the paper's scale, θ is the means over √d, and a total's noise is at most 1.
    rows, seen = np.array(played) * math.sqrt(dim) / size, (played * table).sum(axis=1) / size
    design = np.eye(dim) + rows.T @ rows
    theta, log_det = np.linalg.solve(design, rows.T @ seen), np.linalg.slogdet(design)[1]
    assert gained == pytest.approx(log_det)
    width, actions = math.sqrt(log_det + 2 * math.log(302**2)) + 1, -menu.losses * math.sqrt(dim)
    gaps = [
        max((y - x) @ theta + width * math.sqrt((x - y) @ np.linalg.solve(design, x - y)) for y in actions)
        for x in actions
    ]
    assert min(gaps) < dim
    assert learner._gaps(menu.losses) == pytest.approx(np.minimum(gaps, dim))


@pytest.mark.parametrize("options", [{}, {"max_actions": 1, "pool": 2}], ids=["listed", "pooled"])
def test_in_a_hard_game_it_buys_information_with_an_action_that_is_never_best(options):
    learner = ck.IDS(ck.make_oracle(LABEL_EFFICIENT), seed=0, **options)
    counts = np.zeros(3)
    for column in np.random.default_rng(0).choice(2, 600, p=[0.25, 0.75]):
        decision = learner.ask()
        learner.tell(decision, decision.view.apply(np.eye(2)[column]))
        counts[decision.action] += 1
    assert 3 < counts[0] < 100
    assert counts[1] > 450


@pytest.mark.parametrize("feedback", [ck.Aggregate(2, observers_only=True), ck.Aggregate(1), ck.Audit(2)], ids=repr)
@pytest.mark.parametrize("options", [{}, {"max_actions": 1, "pool": 6}], ids=["listed", "pooled"])
def test_it_picks_probes(feedback, options):
    learner = ck.IDS(ck.make_oracle(ck.TopK(5, 3), feedback=feedback, outcomes=ck.Losses()), seed=0, **options)
    assert play(learner, [[0.1, 0.9, 0.1, 0.9, 0.1]] * 200)[-50:, ::2].mean() > 0.85


def test_what_it_cannot_learn_or_hold_is_refused():
    with pytest.raises(ck.UnobservableError):
        ck.IDS(ck.make_oracle(BLIND))
    with pytest.raises(ck.InputError, match=r"1,001 outcomes for IDS.*Use Thompson"):
        ck.IDS(ck.make_oracle(ck.TopK(1001, 1), outcomes=ck.Losses()))
