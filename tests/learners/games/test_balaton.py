import math

import numpy as np
import pytest
from games import APPLE_TASTING, LABEL_EFFICIENT, pricing, spam

import cpmkit as ck

# Each action is best on a stretch of a line, so that the ends are no neighbours. Action 4 is a copy of action 1.
CHAIN = ck.FiniteGame([[0, 1], [0.1, 0.6], [0.6, 0.1], [1, 0], [0.1, 0.6]], ["ab", "aa", "ab", "aa", "ab"])


def play(learner, columns):
    played = []
    for column in columns:
        decision = learner.ask()
        learner.tell(decision, decision.view.apply(np.eye(2)[column]))
        played.append(decision.items[0])
    return np.array(played)


def test_every_pairs_estimator_has_the_loss_difference_as_its_expectation():
    learner, p = ck.Balaton(ck.make_oracle(CHAIN)), np.array([0.37, 0.63])
    frequencies = np.concatenate([learner.oracle.feedback_matrix([row]) @ p for row in range(5)])
    _, pairs, weights, _ = learner._field
    assert len(pairs) == 6
    assert weights @ frequencies == pytest.approx((CHAIN.loss[pairs[:, 0]] - CHAIN.loss[pairs[:, 1]]) @ p)


def test_the_paper_tuning_stops_in_the_sweep_that_the_published_rule_gives():
    """Nature always picks column 0, so the difference is 1. The estimator has the weights (1, -1)."""
    horizon, lower, upper, sweeps = 1000, 0, math.inf, 0
    while 1.5 * lower < 0.5 * upper:
        sweeps += 1
        log = math.log(3 * 1.1 * sweeps**1.1 / 0.1 * math.sqrt(horizon * 2**3))
        width = math.sqrt(2 * 2) * math.sqrt(2 * log / sweeps) + 2 * log / (3 * sweeps)
        lower, upper = max(lower, 1 - width), min(upper, 1 + width)
    learner = ck.Balaton(ck.make_oracle(APPLE_TASTING), tuning="paper", horizon=horizon, seed=0)
    played = play(learner, [0] * 2 * (sweeps + 20))
    assert np.count_nonzero(played == 0) in (sweeps - 1, sweeps)
    assert (played[2 * sweeps :] == 1).all()


@pytest.mark.parametrize(("share", "best"), [(0.02, {0}), (0.35, {1}), (0.65, {2})])
def test_it_ends_on_the_best_cell_alone(share, best, tmp_path):
    learner = ck.Balaton(ck.make_oracle(CHAIN), horizon=2500, seed=0)
    columns = (np.random.default_rng(0).random(2500) < share).astype(int)
    assert set(play(learner, columns[:5])) == set(range(5))
    play(learner, columns[5:600])
    ck.save(learner, tmp_path / "learner")
    played = play(learner, columns[600:])
    assert set(played[-100:]) == best
    assert np.array_equal(play(ck.load(tmp_path / "learner"), columns[600:800]), played[:200])


def test_without_a_horizon_an_action_that_bad_luck_dropped_comes_back():
    columns = [1] * 30 + [0] * 1200
    fixed, open_ended = (
        play(ck.Balaton(ck.make_oracle(APPLE_TASTING), horizon=each, seed=0), columns) for each in (1230, None)
    )
    assert (set(fixed[-100:]), set(open_ended[-100:])) == ({0}, {1})


def test_a_degenerate_action_stays_for_its_signals():
    learner = ck.Balaton(ck.make_oracle(spam(0.5)), horizon=300, seed=0)
    played = play(learner, [0] * 300)
    assert 2 in played
    assert set(played[-100:]) == {0}


@pytest.mark.parametrize("game", [LABEL_EFFICIENT, spam(0.7), pricing(3)])
def test_a_game_that_is_not_locally_observable_is_refused(game):
    with pytest.raises(ck.IncompatibleError, match=r"locally observable.*Use CBP"):
        ck.Balaton(ck.make_oracle(game))


def test_the_paper_tuning_needs_a_horizon():
    with pytest.raises(ck.InputError, match="Pass horizon="):
        ck.Balaton(ck.make_oracle(APPLE_TASTING), tuning="paper")
