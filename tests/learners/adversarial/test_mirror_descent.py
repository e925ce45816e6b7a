import math

import numpy as np
import pytest
from adversaries import build, coins, play
from brute import all_actions
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

import cpmkit as ck
from cpmkit.backends.native import hulls_kernels
from cpmkit.core.abilities import HasHull
from cpmkit.core.arrays import NO_INDICES
from cpmkit.learners.adversarial.oracle_hull import OracleHull

BIPARTITE = [
    ck.TopK(6, 2),
    ck.TopK(3, 3),
    ck.Matching(3, 3),
    ck.Matching(2, 4),
    ck.Matching(3, 2, partial=True),
    ck.Matching(3, 3, demand=[2, 1, 0], capacity=[1, 2, 1]),
    ck.Matching(3, 3, allowed=[(0, 0), (1, 0), (1, 1), (1, 2), (2, 1), (2, 2)]),
    ck.Ranking(3, 2),
]
OTHERS = [
    ck.Knapsack([1, 2, 3, 4], 5),
    ck.SpanningTrees([(0, 1), (1, 2), (2, 3), (3, 0), (0, 2)]),
    ck.Paths([(0, 1), (1, 2), (0, 2), (2, 3), (1, 3)], 0, 3),
]
POTENTIALS = ["negentropy", "hybrid"]


def table_of(problem, exclude=()):
    table = np.array([np.isin(np.arange(problem.dim), action) for action in all_actions(problem)], dtype=float)
    return table[~table[:, list(exclude)].any(axis=1)]


def hull_of(problem):
    holder = ck.make_oracle(problem, backend="native").ability(HasHull)
    return holder and holder.hull()


def optimality_gap(table, costs, potential, marginals):
    """By convexity, this bounds how far the objective is above its least value over the hull."""
    varies = np.ptp(table, axis=0) > 0
    w = marginals[varies]
    gradient = costs[varies] + (np.log(w) if potential == "negentropy" else -0.5 / np.sqrt(w) - np.log1p(-w) - 1)
    return gradient @ w - (table[:, varies] @ gradient).min()


@pytest.mark.parametrize("potential", POTENTIALS)
@pytest.mark.parametrize("problem", BIPARTITE + OTHERS, ids=repr)
def test_projections_are_optimal_against_every_listed_action(problem, potential):
    rng, hulls = np.random.default_rng(0), [OracleHull(ck.make_oracle(problem), nonnegative=False, gap=1e-5)]
    hulls += [hull_of(problem)] if problem in BIPARTITE else []
    for hull in hulls:
        hint = []
        for exclude in ([], [], [problem.dim - 1], []):
            costs, table = rng.normal(0, 1.5, problem.dim), table_of(problem, exclude)
            if len(table):
                point = hull.project(costs, potential, np.array(exclude, dtype=np.int64), hint)
                hint = point.hint
                assert point.marginals[exclude].sum() == 0
                assert abs(optimality_gap(table, costs, potential, point.marginals)) < 5e-3


@given(st.integers(0, 2**32), st.sampled_from([1, 30, 1e3, 1e6, 1e10]), st.sampled_from(POTENTIALS), st.booleans())
def test_the_fast_projection_converges_on_costs_of_any_size(seed, scale, potential, partial):
    rng = np.random.default_rng(seed)
    left = int(rng.integers(2, 9))
    problem = ck.Matching(left, left + int(rng.integers(3)), partial=partial)
    hull, hint = hull_of(problem), []
    for _ in range(3):
        point = hull.project(scale * rng.normal(size=problem.dim), potential, np.array([0]), hint)
        hint = point.hint
        assert problem.contains(hull.sample(point, rng))


@pytest.mark.parametrize("problem", [ck.Matching(300, 300), ck.TopK(100_000, 50_000)], ids=repr)
def test_rounding_error_does_not_stall_a_large_projection(problem):
    marginals = hull_of(problem).project(np.zeros(problem.dim), "hybrid", NO_INDICES, []).marginals
    assert np.allclose(marginals, problem.max_size / problem.dim, rtol=1e-8, atol=0)


def exact_rounding(hull, marginals):
    """Run the sampler down every branch, with coins that note the chance they are compared with."""
    pending, total = [[]], np.zeros(len(marginals))
    while pending:
        script, chance = pending.pop(), [1.0]

        class Toss:
            def __init__(self, number):
                self.number = number

            def __lt__(self, threshold, script=script, chance=chance):
                if self.number == len(script):
                    pending.append([*script, False])
                    script.append(True)
                chance[0] *= threshold if script[self.number] else 1 - threshold
                return script[self.number]

        tosses = [Toss(number) for number in range(len(marginals))]
        action = hulls_kernels.round_dependently.py_func(marginals, hull._ends, hull._quotas, hull._exact, tosses)
        if action is not None:
            total[action] += chance[0]
    return total


@pytest.mark.parametrize("problem", BIPARTITE, ids=repr)
def test_the_fast_sampler_has_exactly_the_marginals_it_is_given(problem):
    table = table_of(problem)
    marginals = np.random.default_rng(0).dirichlet(np.ones(len(table))) @ table
    assert exact_rounding(hull_of(problem), marginals) == pytest.approx(marginals, abs=1e-10)


@pytest.mark.parametrize("problem", OTHERS, ids=repr)
def test_the_general_sampler_has_exactly_the_projections_marginals(problem):
    hull = OracleHull(ck.make_oracle(problem), nonnegative=False)
    point = hull.project(np.random.default_rng(0).normal(size=problem.dim), "hybrid", NO_INDICES, [])
    shares, total = point.hint[0], np.zeros(problem.dim)
    for share, middle in zip(shares, shares.cumsum() - shares / 2, strict=True):
        action = hull.sample(point, type("Coin", (), {"random": lambda self, u=middle: u})())
        assert problem.contains(action)
        total[action] += share
    assert total == pytest.approx(point.marginals, abs=1e-12)


@pytest.mark.parametrize("kind", ["MirrorDescent", "MirrorDescent hybrid"])
@pytest.mark.parametrize("tuning", ["paper", "default"])
def test_the_estimate_is_exactly_unbiased(kind, tuning, monkeypatch):
    # The default's limit on weights is a deliberate bias.
    monkeypatch.setattr(ck.MirrorDescent, "_largest_weight", lambda self, rounds: 1e300)
    learner = build(kind, "semi", OTHERS[1], outcomes=ck.Losses(1, 3), tuning=tuning, horizon=100)
    rng = np.random.default_rng(0)
    play(learner, rng.uniform(1, 3, (10, 5)))
    outcome, mean = rng.uniform(1, 3, 5), np.zeros(5)
    shares = learner._hull.project(learner._costs(), learner.potential, NO_INDICES, learner._hint).hint[0]
    for share, middle in zip(shares, shares.cumsum() - shares / 2, strict=True):
        twin = ck.MirrorDescent.from_state(learner.to_state(), learner.oracle)
        twin.rng = type("Coin", (), {"random": lambda self, u=middle: u})()
        play(twin, [outcome])
        mean += share * (1 + twin._excess - learner._excess)
    assert mean == pytest.approx(outcome, abs=1e-9)


def test_paper_negentropy_steps_and_projects_as_published():
    dim, size, rounds = 6, 3, 80
    learner = build("MirrorDescent", "semi", ck.TopK(dim, size), tuning="paper", horizon=20)
    rate, marginals, capped = math.sqrt(2 * size / (20 * dim)), np.full(dim, size / dim), False
    for losses in np.vstack([coins([0, 0.5, 0.5, 1, 1, 1], rounds // 2), coins([1, 0.5, 0.5, 0, 0, 0], rounds // 2)]):
        decision = learner.ask()
        assert decision.memo[1] == pytest.approx(marginals[decision.action], rel=1e-4)
        learner.tell(decision, losses[decision.action])
        marginals[decision.action] *= np.exp(-rate * losses[decision.action] / marginals[decision.action])
        lift = brentq(lambda x, w=marginals: np.minimum(w * np.exp(x), 1).sum() - size, -1, 60, xtol=1e-14)
        marginals = np.minimum(marginals * np.exp(lift), 1)
        capped |= marginals.max() == 1
    assert capped


def test_paper_hybrid_follows_the_published_regularised_leader():
    learner = build("MirrorDescent hybrid", "semi", ck.TopK(2, 1), outcomes=ck.Losses(-1, 1), tuning="paper")
    totals = np.zeros(2)

    def slope(w):
        return -0.5 / math.sqrt(w) - math.log(1 - w)

    for now, losses in enumerate(2 * coins([0.3, 0.6], 60) - 1, 1):
        lead = (totals[0] - totals[1]) / math.sqrt(now)
        first = brentq(lambda w, lead=lead: lead + slope(w) - slope(1 - w), 1e-12, 1 - 1e-12)
        decision = learner.ask()
        arm, chance = decision.action[0], [first, 1 - first][decision.action[0]]
        assert decision.memo[1] == pytest.approx([chance], rel=1e-5)
        learner.tell(decision, losses[decision.action])
        totals -= 1
        totals[arm] += (losses[arm] + 1) / chance


def test_the_native_backend_projects_without_oracle_calls_and_others_with():
    fast, general = (build("MirrorDescent", "semi", ck.Matching(3, 3), backend=each) for each in ("native", "scipy"))
    for learner in (fast, general):
        play(learner, coins(np.full(9, 0.5), 10))
    assert fast.oracle.calls == 0 < general.oracle.calls
    assert hull_of(OTHERS[0]) is None
