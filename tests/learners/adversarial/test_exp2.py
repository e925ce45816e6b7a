import math

import numpy as np
import pytest
from adversaries import build, coins, play

import cpmkit as ck
from cpmkit.learners.listing import list_actions

UNEVEN = ck.Explicit([[0], [1, 2], [0, 3], [2, 3, 4], [1, 4], [0, 1, 2]], 5)


class Coin:
    def __init__(self, value):
        self.random = lambda: value


def branches(learner, outcome, exclude):
    """Yield each action that may come next, its chance, and the loss vector that the learner then estimates."""
    chances = learner._distribution(np.array(exclude, dtype=int))
    for row in np.flatnonzero(chances):
        twin = type(learner).from_state(learner.to_state(), learner.oracle)
        twin.rng = Coin(chances[:row].sum() + chances[row] / 2)
        marks = play(twin, [outcome], [learner.oracle.labels[each] for each in exclude])[0]
        assert np.array_equal(marks, learner._table[row])
        yield chances[row], twin._excess - learner._excess + learner._origin


@pytest.mark.parametrize("exclude", [[], [4]])
@pytest.mark.parametrize("feedback", ["full", "semi", "total"])
@pytest.mark.parametrize("tuning", ["paper", "default"])
@pytest.mark.parametrize("problem", [UNEVEN, ck.Matching(3, 3)], ids=["uneven", "rank-deficient"])
def test_every_actions_loss_is_estimated_without_bias(problem, tuning, feedback, exclude):
    learner = build("Exp2", feedback, problem, outcomes=ck.Rewards(2, 5), tuning=tuning, horizon=500)
    rng = np.random.default_rng(1)
    play(learner, rng.uniform(2, 5, (12, problem.dim)))
    outcome = rng.uniform(2, 5, problem.dim)
    with pytest.MonkeyPatch.context() as patch:
        # The default's limit on weights is a deliberate bias.
        patch.setattr(ck.Exp2, "_largest_weight", lambda self, rounds: 1e300)
        mean = sum(chance * estimate for chance, estimate in branches(learner, outcome, exclude))
    playable = learner._table[~learner._table[:, exclude].any(axis=1)]
    assert playable @ mean == pytest.approx(-playable @ outcome, abs=1e-8)


@pytest.mark.parametrize(("feedback", "seen"), [("full", 3), ("semi", 5)])
def test_paper_chances_are_exponential_in_the_estimated_totals(feedback, seen):
    learner = build("Exp2", feedback, UNEVEN, tuning="paper", horizon=40)
    table = np.array([np.isin(np.arange(5), action) for action in sorted(map(list, UNEVEN.actions))], dtype=float)
    rate, weights = math.sqrt(2 * math.log(6) / (3 * seen * 40)), np.ones(6)
    for losses in coins(np.linspace(0.2, 0.8, 5), 40):
        chances = weights / weights.sum()
        assert learner._distribution(np.empty(0, dtype=int)) == pytest.approx(chances)
        marks = play(learner, [losses])[0]
        weights *= np.exp(-rate * table @ (losses if feedback == "full" else marks * losses / (chances @ table)))


def test_exploration_leaves_no_action_with_a_leverage_above_the_rank():
    lopsided = ck.Explicit([[a, b] for a in range(8) for b in range(a)] + [[8]], 9)
    learner = build("Exp2", "total", lopsided)

    def worst(design):
        return np.diag(
            learner._table @ np.linalg.pinv((learner._table.T * design) @ learner._table) @ learner._table.T
        ).max()

    assert worst(np.full(29, 1 / 29)) == pytest.approx(29)
    assert 9 - 1e-9 <= worst(learner._design) <= 9 * 1.011


@pytest.mark.parametrize("backend", ["native", "scipy", "ortools", "pulp"])
def test_every_backend_lists_the_same_paths_in_travel_order(backend):
    edges = [(2, 3), (1, 2), (0, 1), (0, 2), (2, 1), (1, 3)]
    oracle = ck.make_oracle(ck.Paths(edges, 0, 3), backend=backend)
    assert [each.tolist() for each in list_actions(oracle, 4)] == [[2, 1, 0], [2, 5], [3, 0], [3, 4, 5]]
    assert list_actions(oracle, 3) is None


@pytest.mark.parametrize(("problem", "most_calls"), [(ck.TopK(100, 10), 0), (ck.Knapsack(np.arange(1, 41), 300), 1100)])
def test_a_huge_problem_is_refused_without_listing_it(problem, most_calls):
    oracle = ck.make_oracle(problem, outcomes=ck.Rewards())
    with pytest.raises(ck.IncompatibleError, match=r"more than max_actions=10,000.*FPL"):
        ck.Exp2(oracle)
    assert oracle.calls <= most_calls


def test_a_loose_count_does_not_refuse_a_small_problem():
    problem = ck.Knapsack([1, 1, 1, 1, *[4] * 30], 4)
    assert problem.log_count > math.log(46)
    assert len(build("Exp2", "semi", problem, max_actions=46)._actions) == 2**4 + 30
