from itertools import combinations

import numpy as np
import pytest
import scipy.optimize
from games import APPLE_TASTING, LABEL_EFFICIENT, pricing, spam

import cpmkit as ck


def counts(game, p, rounds, **options):
    learner, rng, played = ck.CBP(ck.make_oracle(game), seed=0, **options), np.random.default_rng(0), []
    for column in rng.choice(len(p), rounds, p=p):
        decision = learner.ask()
        row = decision.action[0]
        learner.tell(decision, game.encode(decision.action, game.signals[row][column]))
        played.append(row)
    return np.bincount(played, minlength=game.dim)


@pytest.mark.parametrize("game", [APPLE_TASTING, LABEL_EFFICIENT, spam(0.3), spam(0.7), pricing(5)])
def test_each_borders_estimator_has_the_loss_difference_as_its_expectation(game):
    p = np.random.default_rng(0).dirichlet(np.ones(game.outcome_dim))
    oracle = ck.make_oracle(game)
    assert game.geometry.borders
    for border in game.geometry.borders:
        expected = sum(weights @ (oracle.feedback_matrix([row]) @ p) for row, weights in border.weights.items())
        assert expected == pytest.approx((game.loss[border.first] - game.loss[border.second]) @ p)


@pytest.mark.parametrize(("tuning", "share"), [("paper", 1), ("default", 0.25)])
def test_on_a_tie_a_hard_game_buys_its_share_of_the_published_number_of_labels(tuning, share):
    rounds, norm = 3000, 1
    bought = counts(LABEL_EFFICIENT, [0.5, 0.5], rounds, tuning=tuning)[0]
    assert bought == pytest.approx(share * (norm**2 * 1.01 * rounds**2 * np.log(rounds)) ** (1 / 3), abs=2)


def test_a_clear_gap_costs_a_logarithm():
    tasted = counts(APPLE_TASTING, [0.1, 0.9], 3000, tuning="paper")[1]
    assert tasted == pytest.approx(1.01 * np.log(3000) / 0.8**2, rel=0.6)


def test_the_default_is_as_cautious_as_the_paper_where_the_papers_widths_are_tight():
    # Narrower ones stop tasting for thousands of rounds after a few unlucky apples.
    paper, default = (counts(APPLE_TASTING, [0.35, 0.65], 600, tuning=each) for each in ("paper", "default"))
    assert paper.tolist() == default.tolist()


def test_the_defaults_widths_are_tighter_but_bound_the_largest_standard_error():
    game, rounds = pricing(5), 100
    paper, default = (ck.CBP(ck.make_oracle(game), tuning=each) for each in ("paper", "default"))
    # Ten plays of each price. The lowest always sells.
    paper._symbols[:] = default._symbols[:] = [10] + [5] * 8
    widths = default._estimates(rounds)[1]
    errors = [np.sqrt(sum(each.var() for each in border.weights.values()) / 10) for border in game.geometry.borders]
    assert widths == pytest.approx(np.sqrt(1.01 * np.log(rounds)) * np.array(errors))
    assert (widths < paper._estimates(rounds)[1]).all()


@pytest.mark.parametrize(("tuning", "played"), [("paper", {1, 2}), ("default", {2})])
def test_while_in_doubt_only_the_default_plays_the_leader(tuning, played):
    learner = ck.CBP(ck.make_oracle(LABEL_EFFICIENT), tuning=tuning, seed=0)
    # More labels than the budget allows, but too even to be sure.
    learner._symbols[:], learner.rounds = [52, 48, 1, 1], 102
    assert {learner.ask().action[0] for _ in range(20)} == played


def test_a_trivial_game_has_no_regret():
    assert counts(spam(0), [0.5, 0.5], 50).tolist() == [0, 0, 50]


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_units_of_loss_change_nothing(scale):
    game, p = pricing(3), [0.2, 0.2, 0.6]
    assert (counts(ck.FiniteGame(scale * game.loss, game.signals), p, 400) == counts(game, p, 400)).all()


def test_it_finds_the_best_price():
    assert counts(pricing(5), [0.02, 0.03, 0.05, 0.8, 0.1], 2000).argmax() == 3


def test_it_refuses_other_problems():
    with pytest.raises(ck.IncompatibleError, match="FiniteGame"):
        ck.CBP(ck.make_oracle(ck.TopK(3, 1), outcomes=ck.Losses()))


@pytest.mark.parametrize("seed", range(3))
def test_remembered_proofs_give_the_cells_that_a_grid_of_distributions_finds(seed):
    rng = np.random.default_rng(seed)
    # On two columns, these tangents of a parabola are each best on a fifth of the chances of the first column.
    centres = np.linspace(0.1, 0.9, 5)
    game = ck.FiniteGame(np.column_stack([(1 - centres) ** 2, centres**2]), [["a", "b"]] * 5)
    chances = np.linspace(0.013, 0.993, 50)
    losses = game.loss @ np.array([chances, 1 - chances])
    for _ in range(25):
        beats = [tuple(rng.permutation(5)[:2].tolist()) for _ in range(rng.integers(3))]
        allowed = np.all([np.ones(50, bool), *(losses[winner] < losses[loser] for winner, loser in beats)], axis=0)
        expected = [(each,) for each in np.unique(losses.argmin(axis=0)[allowed]).tolist()]
        assert game.geometry.possible([(each,) for each in range(5)], beats) == expected
        borders = [pair for pair in combinations(range(5), 2) if pair[1] - pair[0] == 1]
        expected_borders = [pair for pair in borders if pair[:1] in expected and pair[1:] in expected]
        assert game.geometry.possible(combinations(range(5), 2), beats) == expected_borders


def test_many_prices_need_few_linear_programs(monkeypatch):
    game, solve, calls = pricing(10), scipy.optimize.linprog, []
    assert len(game.geometry.borders) == 45
    monkeypatch.setattr(scipy.optimize, "linprog", lambda *args, **options: calls.append(0) or solve(*args, **options))
    played = counts(game, np.eye(10)[6], 600)
    assert played.argmax() == 6
    assert 0 < len(calls) < 200


@pytest.mark.parametrize(
    ("signals", "message"), [(np.array([[np.nan, np.nan], [0, 1]]), "NaN"), ([["a", "a"], {"a", "b"}], "no order")]
)
def test_signals_that_would_be_misread_are_refused(signals, message):
    with pytest.raises(ck.InputError, match=message):
        ck.FiniteGame([[1, 0], [0, 1]], signals)


def test_a_games_prediction_is_the_sample_mean_with_the_spread_of_one_round():
    learner = ck.CBP(ck.make_oracle(ck.FiniteGame([[10, 0], [0, 10]], [["a", "b"]] * 2)), seed=0)
    for column in [0, 1, 1, 1, 1] * 100:
        learner.tell(learner.ask(), np.eye(2)[column])
    loss = learner.predict([0])
    assert (loss.mean, loss.noise, loss.sd) == pytest.approx((2, 4, 4 / 500**0.5), rel=0.05)


def test_with_every_plausible_row_excluded_it_plays_the_best_that_is_left():
    learner = ck.CBP(ck.make_oracle(ck.FiniteGame([[0, 0], [3, 3], [1, 1]], [["a", "b"]] * 3)), seed=0)
    assert learner.ask(exclude=[0]).items == [2]
