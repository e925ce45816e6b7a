"""Regret under rules, against linear programs over all the actions."""

from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import block_diag
from scipy.optimize import linprog
from scipy.sparse import csr_array

import cpmkit as ck
from cpmkit.experiments.regret.mixtures import best_mixtures

ACTIONS = np.array([np.isin(range(5), each) for each in combinations(range(5), 2)], dtype=float)


def least_mean_loss(losses, shares, rows, most):
    """Mix all actions, for each kind of round."""
    return linprog(
        (losses @ ACTIONS.T).ravel(),
        np.tile(rows @ ACTIONS.T, len(shares)),
        most,
        block_diag(*[np.ones(len(ACTIONS))] * len(shares)),
        shares,
    ).fun


def generated(losses, shares, rows, most):
    start = [np.array([0, 1])] * len(shares)
    return best_mixtures(
        shares,
        csr_array(rows),
        most,
        start,
        loss=lambda kind, action: losses[kind, action].sum(),
        best=lambda kind, prices: np.argsort(losses[kind] + prices)[:2],
        cheapest=lambda kind, prices: np.argsort(prices)[:2],
    )[0]


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 2**32), st.integers(1, 4), st.integers(1, 3), st.sampled_from([1e-6, 1, 1e6]))
def test_column_generation_finds_the_best_mixture_in_any_units(seed, kinds, rules, unit):
    rng = np.random.default_rng(seed)
    losses, rows, shares = rng.normal(size=(kinds, 5)), rng.normal(size=(rules, 5)), rng.dirichlet(np.ones(kinds))
    most = rows @ (rng.dirichlet(np.ones(len(ACTIONS))) @ ACTIONS)
    mixtures = generated(losses * unit, shares, rows / unit, most / unit)
    assert (rows @ (shares @ mixtures) <= most + 1e-6).all()
    assert shares @ (losses * mixtures).sum(axis=1) == pytest.approx(
        least_mean_loss(losses, shares, rows, most), abs=1e-6
    )


def test_a_row_that_cannot_be_kept_gives_way_as_little_as_it_can():
    (mixture,) = generated(np.array([[0.0, 1, 2, 3, 4]]), np.ones(1), -np.eye(5)[[4]], np.array([-1.5]))
    assert mixture == pytest.approx([1, 0, 0, 0, 1])


MEANS, PAY = np.array([0.9, 0.8, 0.5, 0.3, 0.1]), np.array([5.0, 3, 2, 1, 1])
RULES = [ck.Budget(PAY, 5, reserve=10), ck.Quota({("last", 4): [4]}, at_least=0.3)]
ROWS, MOST = np.array([PAY, -np.eye(5)[4]]), np.array([5, -0.3])


def ruled(rules, kind=ck.Thompson, seed=0):
    return kind(ck.make_oracle(ck.TopK(5, 2), outcomes=ck.Rewards()), rules=rules, seed=seed)


def test_regret_is_against_the_best_mixture_and_includes_the_switching_costs():
    learner = ruled([*RULES, {"rule": "Switching", "cost": 0.25}])
    run = ck.simulate(learner, ck.Bernoulli(MEANS), 500, seed=0, keep=True)
    best = -least_mean_loss(-MEANS[None], [1], ROWS, MOST)
    moves = [0, *(len({*other} - {*one}) for one, other in pairwise(run.actions))]
    expected = np.cumsum([best - MEANS[each].sum() for each in run.actions] + 0.25 * np.array(moves))
    assert run.regret == pytest.approx(expected[run.rounds - 1])
    assert run.standing[0].figures["spent"] == sum(PAY[each].sum() for each in run.actions)
    assert run.moves == run.standing[2].figures["moves"] == sum(moves) > 0


def test_the_benchmark_moves_its_budget_to_the_rounds_where_it_pays_most():
    means = np.array([MEANS, MEANS / 5])
    days = ck.Situated(lambda number, rng: (ck.Bernoulli(means[number % 2]), {"context": {"day": "ab"[number % 2]}}))
    run = ck.simulate(ruled(RULES), days, 200, seed=0, keep=True)
    earned = sum(means[number % 2, action].sum() for number, action in enumerate(run.actions))
    assert run.final_regret == pytest.approx(-200 * least_mean_loss(-means, [0.5, 0.5], ROWS, MOST) - earned)


def test_a_replay_is_measured_against_the_best_fixed_mixture_in_hindsight():
    table = np.random.default_rng(0).random((200, 5)) * MEANS
    run = ck.simulate(ruled(RULES, ck.FPL), ck.Replay(table), 200, seed=0, keep=True)
    best = -least_mean_loss(-table.sum(axis=0)[None], [1], ROWS, MOST)
    assert run.final_regret == pytest.approx(best - run.payoffs.sum())


def test_a_quota_does_not_count_the_rounds_without_its_group():
    days = ck.Situated(lambda number, rng: (ck.Bernoulli(MEANS), {"exclude": [4] * (number % 2)}))
    run = ck.simulate(ruled(RULES[1:]), days, 200, seed=0, keep=True)
    # The worst element takes the second best's place in 30 of the 100 rounds in which it is there.
    assert run.final_regret == pytest.approx(200 * 1.7 - 30 * 0.7 - sum(MEANS[each].sum() for each in run.actions))


def test_a_stored_run_keeps_each_rules_use_and_unlike_rules_are_pointed_out(tmp_path):
    learners = {"ruled": lambda seed: ruled(RULES, seed=seed), "free": lambda seed: ruled([], seed=seed)}
    with pytest.warns(UserWarning, match="different rules"):
        made, stored = (
            ck.compare(learners, ck.Bernoulli(MEANS), 30, seeds=1, store=tmp_path).runs["ruled"][0] for _ in range(2)
        )
    assert stored.reused
    assert stored.standing == made.standing
    assert [each.rule for each in made.standing] == ["Budget", "Quota"]


def test_a_typed_optimum_is_refused_under_rules():
    with pytest.raises(ck.InputError, match="optimum is a mixture"):
        ck.simulate(ruled(RULES), ck.Bernoulli(MEANS), 5, best=1.7)
