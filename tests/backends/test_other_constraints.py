"""An oracle under the constraints of one round."""

import pickle
from itertools import permutations

import numpy as np
import pytest
from brute import SMALL_PROBLEMS, all_actions, ranked_costs

import cpmkit as ck

BACKENDS = ["native", "scipy", "ortools", "pulp"]
# From 0 to 1 there is one route, and from 1 to 4 a cycle.
LOLLIPOP = ck.Paths([(0, 1), (1, 2), (2, 3), (3, 2), (3, 4), (2, 4)], 0, 1)


def check_against_brute_force(parent, problem, rng):
    oracle, actions = parent.under(problem), all_actions(problem)
    assert oracle.backend == parent.backend
    assert oracle.min_size <= min(map(len, actions)) <= max(map(len, actions)) <= oracle.max_size
    weights = rng.uniform(-int(oracle.guarantee.negative_weights), 1, problem.dim)
    assert oracle.guarantee.negative_weights or problem.hard_when_negative
    best = min(actions, key=lambda each: weights[each].sum())
    assert oracle.minimiser(weights).tolist() == best.tolist()
    hits, _ = oracle.first_hits(weights, np.zeros(problem.dim), np.zeros((1, problem.dim)), np.arange(problem.dim))
    assert np.flatnonzero(hits).tolist() == sorted(best)
    assert [each.cost for each in oracle.k_best(weights, 3)] == pytest.approx(ranked_costs(actions, weights)[:3])
    pinned, banned = rng.choice(problem.dim, (2, 1), replace=False)
    for include, exclude in (((), best[:1]), (pinned, banned)):
        costs = ranked_costs(actions, weights, include, exclude)
        refused = len(include) and not oracle.guarantee.include
        if refused or not costs:
            with pytest.raises(ck.UnsupportedError if refused else ck.InfeasibleError):
                oracle.argmin(weights, include=include, exclude=exclude)
        else:
            assert oracle.argmin(weights, include=include, exclude=exclude).cost == pytest.approx(costs[0])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["paths-acyclic", "paths-cyclic", "paths-no-through", "closed-acyclic"])
def test_every_trip_agrees_with_brute_force(backend, name):
    base = SMALL_PROBLEMS.get(name) or SMALL_PROBLEMS["paths-acyclic"].replace(no_through=[2, 4])
    parent, rng = ck.make_oracle(base, backend=backend), np.random.default_rng(0)
    for source, target in list(permutations(base.node_labels, 2))[:: 1 if backend in BACKENDS[:2] else 3]:
        try:
            trip = base.replace(source=source, target=target)
        except ck.InfeasibleError:
            continue
        check_against_brute_force(parent, trip, rng)
    assert parent.calls


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("name", "keyword", "values"),
    [
        ("top-k", "k", [1, 4, 1]),
        ("matching-wide", "demand", [[2, 1], [0, 3], 1]),
        ("knapsack", "capacity", [3, 12]),
        ("program-cover", "upper", [1, 2]),
        ("explicit", "actions", [[[4], [0, 3]], [[1], [1, 2]]]),
        ("paths-undirected", "no_through", [["hub"], ["b"]]),
    ],
)
def test_other_quotas_agree_with_brute_force(backend, name, keyword, values):
    base, rng = SMALL_PROBLEMS[name], np.random.default_rng(0)
    if name == "program-cover" and backend in BACKENDS[:2]:
        backend = "auto"
    parent = ck.make_oracle(base, backend=backend)
    for value in values:
        check_against_brute_force(parent, base.replace(**{keyword: value}), rng)


def test_it_keeps_the_settings_and_counts_in_the_parent():
    base = ck.TopK(5, 2)
    parent = ck.make_oracle(base, feedback=ck.FullBandit(), outcomes=ck.Losses(0, 9), backend="ortools", time_limit=7)
    oracle = parent.under(base.replace(k=3))
    assert (oracle.feedback, oracle.outcomes, oracle.solver.time_limit) == (parent.feedback, parent.outcomes, 7)
    oracle.k_best(np.arange(5), 2)
    oracle.under(base.replace(k=1)).minimiser(np.ones(5))
    assert parent.calls == 3
    assert parent.under(base.replace(k=3)).solver is oracle.solver
    assert pickle.loads(pickle.dumps(parent)).under(base.replace(k=3)).max_size == 3


def test_auto_picks_again_and_a_named_backend_refuses():
    trip, program = LOLLIPOP.replace(source=1, target=4), ck.BinaryProgram([[1] * 6], 2, 2, labels=LOLLIPOP.labels)
    automatic, named = (ck.make_oracle(LOLLIPOP, outcomes=ck.Rewards(), backend=each) for each in ("auto", "native"))
    assert [automatic.under(each).backend for each in (trip, program, LOLLIPOP)] == ["ortools", "ortools", "native"]
    assert automatic.under(trip).best(np.ones(6))[0].cost == 3
    with pytest.raises(ck.UnsupportedError, match="native backend cannot take the negative weights"):
        named.under(trip)
    with pytest.raises(ck.UnsupportedError, match="native backend cannot solve"):
        named.under(program)


class Weakest(ck.TopK):
    linear, lipschitz = False, 1.0


GAME = ck.FiniteGame([[1, 0], [0, 1]], ["ab", "cc"])


@pytest.mark.parametrize(
    ("base", "other"),
    [
        (ck.TopK(3, 1), ck.TopK(4, 1)),
        (ck.TopK(list("abc"), 1), ck.TopK(list("acb"), 1)),
        (ck.TopK(3, 1), Weakest(3, 1)),
        (GAME, GAME.replace(loss=[[1, 0], [0, 2]])),
        (GAME, GAME.replace(signals=["ab", "ab"])),
    ],
)
def test_other_elements_or_payoffs_need_a_migration(base, other):
    oracle = ck.make_oracle(base)
    assert oracle.under(base.replace()).max_size == 1
    with pytest.raises(ck.InputError, match=r"Study\.migrate"):
        oracle.under(other)


def test_a_users_own_oracle_builds_its_solver_anew():
    class Own(ck.OracleSpec):
        backend = "own"

        def _build_solver(self):
            return ck.make_oracle(self.problem).solver

    parent = Own(ck.TopK(4, 1))
    assert len(parent.minimiser(np.ones(4))) == parent.max_size == 1
    oracle = parent.under(ck.TopK(4, 3))
    assert (len(oracle.minimiser(np.ones(4))), oracle.max_size, parent.calls) == (3, 3, 2)
