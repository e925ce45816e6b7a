"""Every problem on every backend, held to brute force."""

from functools import cache
from itertools import permutations

import numpy as np
import pytest
from brute import SMALL_PROBLEMS, all_actions, ranked_costs
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import cpmkit as ck
from cpmkit.registry.catalogue import backends

BACKENDS = {each.name: each for each in backends() if each.name in ("native", "scipy", "ortools", "pulp")}
EXAMPLES = {"native": 30, "scipy": 15, "ortools": 12, "pulp": 5}
SCALES = [1e-9, 1e-4, 1.0, 1e3, 1e9]


def cases(problems):
    return [(name, backend) for name, each in problems.items() for backend in BACKENDS if supports(backend, each)]


def supports(backend, problem):
    return BACKENDS[backend].supports(problem)


@st.composite
def weight_vectors(draw, dim):
    """Spread-out, tied, nearly tied or mostly zero; of either sign or both; at any scale."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    kinds = [
        rng.normal(size=dim),
        rng.integers(-2, 3, dim).astype(float),
        rng.choice([-1.0, 1.0], dim) + 1e-8 * rng.normal(size=dim),
        rng.normal(size=dim) * (rng.random(dim) < 0.3),
    ]
    weights = kinds[rng.integers(len(kinds))]
    return [weights, np.abs(weights), -np.abs(weights)][rng.integers(3)] * rng.choice(SCALES)


def few_elements(dim):
    return st.lists(st.integers(0, dim - 1), max_size=2, unique=True)


def check_answers(oracle, answers, actions, weights, expected, include=(), exclude=()):
    in_display_order = oracle is not None and isinstance(oracle.problem, ck.Slate)
    tolerance = 1e-11 * np.abs(weights).max()
    listed = {tuple(action.tolist()) for action in actions}
    assert [each.cost for each in answers] == pytest.approx(expected, rel=0, abs=tolerance)
    assert len({tuple(each.action.tolist()) for each in answers}) == len(answers)
    for each in answers:
        chosen = each.action.tolist()
        if in_display_order:
            assert weights[chosen].tolist() == sorted(weights[chosen])
        assert tuple(sorted(chosen) if in_display_order else chosen) in listed
        assert set(include) <= set(chosen)
        assert set(exclude).isdisjoint(chosen)
        assert each.cost == pytest.approx(weights[chosen].sum(), rel=0, abs=tolerance)
        assert each.optimal


def acceptable(oracle, weights):
    """Where the guarantee rules out negative weights, see them refused, and go on without their signs."""
    if oracle.guarantee.negative_weights or weights.min() >= 0:
        return weights
    with pytest.raises(ck.BackendError, match=r"negative weights.*ortools.*pulp"):
        oracle.argmin(weights)
    return np.abs(weights)


def check_argmin(oracle, actions, weights, include, exclude):
    expected = ranked_costs(actions, weights, include, exclude)
    if include and not oracle.guarantee.include and set(include).isdisjoint(exclude):
        with pytest.raises(ck.BackendError, match=r"force elements.*ortools.*pulp"):
            oracle.argmin(weights, include=include, exclude=exclude)
    elif not expected:
        with pytest.raises(ck.InfeasibleError, match="no feasible action"):
            oracle.argmin(weights, include=include, exclude=exclude)
    else:
        answer = oracle.argmin(weights, include=include, exclude=exclude)
        check_answers(oracle, [answer], actions, weights, expected[:1], include, exclude)


def check_oracle(oracle, actions, data):
    given_weights = acceptable(oracle, data.draw(weight_vectors(oracle.dim), label="weights"))
    weights = given_weights.copy()
    include, exclude = (
        data.draw(few_elements(oracle.dim), label="include"),
        data.draw(few_elements(oracle.dim), label="exclude"),
    )
    check_argmin(oracle, actions, weights, [], [])
    check_argmin(oracle, actions, weights, include, exclude)

    k, rows = data.draw(st.integers(3, 6), label="k"), np.array([weights, weights[::-1]])
    if expected := ranked_costs(actions, weights, exclude=exclude):
        check_answers(
            oracle, oracle.k_best(weights, k, exclude=exclude), actions, weights, expected[:k], exclude=exclude
        )
        second = oracle.second_best(weights, exclude=exclude)
        check_answers(oracle, [] if second is None else [second], actions, weights, expected[1:2], exclude=exclude)
        for row, marks in zip(rows, oracle.argmin_batch(rows, exclude=exclude), strict=True):
            answer = ck.Solution(np.flatnonzero(marks), row @ marks)
            best = ranked_costs(actions, row, exclude=exclude)[:1]
            check_answers(None, [answer], map(np.sort, actions), row, best, exclude=exclude)
    else:
        with pytest.raises(ck.InfeasibleError):
            oracle.k_best(weights, k, exclude=exclude)
        with pytest.raises(ck.InfeasibleError):
            oracle.argmin_batch(rows, exclude=exclude)
    np.testing.assert_array_equal(weights, given_weights)


@cache
def actions_of(name):
    return all_actions(SMALL_PROBLEMS[name])


@pytest.mark.parametrize(("name", "backend"), cases(SMALL_PROBLEMS))
def test_one_oracle_agrees_with_brute_force_call_after_call(name, backend):
    oracle = ck.make_oracle(SMALL_PROBLEMS[name], backend=backend)

    @settings(max_examples=EXAMPLES[backend])
    @given(st.data())
    def agrees(data):
        check_oracle(oracle, actions_of(name), data)

    agrees()


def random_edges(rng, count):
    return [(0, 1), *rng.integers(0, 5, (count, 2)).tolist(), (3, 4)]


def random_matching(rng):
    left, right = rng.integers(1, 5, 2).tolist()
    allowed = [(row, column) for row in range(left) for column in range(right) if rng.random() < 0.75]
    quotas = {"demand": rng.integers(0, 3, left), "capacity": rng.integers(0, 3, right)} if rng.random() < 0.5 else {}
    return ck.Matching(left, right, allowed=allowed, partial=rng.random() < 0.4, **quotas)


def random_paths(rng):
    closed = [1] if rng.random() < 0.2 else []
    return ck.Paths(random_edges(rng, 9), 0, 4, directed=rng.random() < 0.6, no_through=closed)


def random_knapsack(rng):
    unit = rng.choice([1, 1, 0.1, 1e-9, 1e9])
    return ck.Knapsack(rng.integers(0, 10, 7) * unit, rng.integers(0, 20) * unit)


def random_program(rng):
    unit = rng.choice([1, 0.1, 1e-9, 1e9])
    lower = rng.integers(-4, 5, 2)
    upper = lower + rng.choice([0, 2, np.inf], 2)
    return ck.BinaryProgram(rng.integers(-3, 5, (2, 6)) * unit, lower * unit, upper * unit)


RANDOM = {
    "top-k": lambda rng: ck.TopK(rng.integers(1, 8), rng.integers(1, 5)),
    "matching-square": random_matching,
    "paths-cyclic": random_paths,
    "trees": lambda rng: ck.SpanningTrees(random_edges(rng, 6)),
    "ranking": lambda rng: ck.Ranking(rng.integers(1, 5), rng.integers(1, 4)),
    "knapsack": random_knapsack,
    "program-mixed": random_program,
    "explicit": lambda rng: ck.Explicit([np.flatnonzero(rng.random(5) < 0.5) for _ in range(rng.integers(1, 7))], 5),
}


@pytest.mark.parametrize(("kind", "backend"), cases({name: SMALL_PROBLEMS[name] for name in RANDOM}))
def test_random_problems_agree_with_brute_force(kind, backend):
    @settings(max_examples=3 * EXAMPLES[backend])
    @given(st.integers(0, 2**16), st.data())
    def agrees(seed, data):
        try:
            problem = RANDOM[kind](np.random.default_rng(seed))
        except ck.InputError:
            assume(False)
        assume(supports(backend, problem))
        check_oracle(ck.make_oracle(problem, backend=backend), all_actions(problem), data)

    agrees()


NESTED = {
    "knapsack": ck.Knapsack([1, 1], 2),
    "matching": ck.Matching(2, 2, allowed=[(0, 0), (1, 1)], partial=True),
    "program": ck.BinaryProgram([[1, 1]], 0, 2),
    "explicit": ck.Explicit([[], [0], [1], [0, 1]], 2),
}


@pytest.mark.parametrize(("name", "backend"), cases(NESTED))
def test_second_best_may_contain_the_best_or_lie_within_it(name, backend):
    oracle = ck.make_oracle(NESTED[name], backend=backend)
    assert oracle.second_best([-0.9, 0.1]).action.tolist() == [0, 1]
    assert oracle.second_best([-0.9, -0.1]).action.tolist() == [0]
    assert oracle.second_best([0.9, 0.1]).action.tolist() == [1]
    assert [each.action.tolist() for each in oracle.k_best([-0.9, 0.1], 9)] == [[0], [0, 1], [], [1]]


@pytest.mark.parametrize(("name", "backend"), cases(SMALL_PROBLEMS))
def test_one_huge_weight_does_not_blur_the_others(name, backend):
    oracle = ck.make_oracle(SMALL_PROBLEMS[name], backend=backend)
    rng = np.random.default_rng(1)
    weights = rng.random(oracle.dim) - (0 if oracle.wants_nonnegative else 0.5)
    weights[rng.integers(oracle.dim)] = 1e18
    assert oracle.argmin(weights).cost == pytest.approx(ranked_costs(actions_of(name), weights)[0], rel=1e-12)


@given(st.integers(1, 6), st.integers(0, 1), st.sampled_from([1e18, np.inf]), st.booleans(), st.integers(0, 2**16))
@settings(max_examples=300)
def test_many_huge_costs_that_need_not_be_paid_do_not_blur_an_assignment(height, spare, huge, tied, seed):
    rng, width = np.random.default_rng(seed), height + spare
    costs = rng.integers(3, size=(height, width)) * 1.0 if tied else rng.normal(size=(height, width))
    barred = rng.random(costs.shape) < rng.random()
    barred[np.arange(height), rng.permutation(width)[:height]] = False
    costs[barred] = huge
    least = min(costs[range(height), columns].sum() for columns in permutations(range(width), height))
    oracle = ck.make_oracle(ck.Matching(height, width), backend="native")
    found = oracle.argmin(np.nan_to_num(costs.ravel(), posinf=0), exclude=np.flatnonzero(np.isinf(costs)))
    assert found.cost == pytest.approx(least, abs=1e-12)


@pytest.mark.parametrize("backend", BACKENDS)
def test_sparse_square_matchings_take_weights_of_mixed_signs_in_silence(backend, capfd):
    rng = np.random.default_rng(0)
    for size in [2, 2, 3, 4] * 3:
        allowed = np.eye(size, dtype=bool) | np.triu(rng.random((size, size)) < 0.8) | (rng.random((size, size)) < 0.1)
        problem = ck.Matching(size, size, allowed=[tuple(each) for each in np.argwhere(allowed).tolist()])
        oracle, actions = ck.make_oracle(problem, backend=backend), all_actions(problem)
        for weights in rng.normal(size=(EXAMPLES[backend], problem.dim)):
            check_argmin(oracle, actions, weights, [], [])
            check_argmin(oracle, actions, np.sign(weights), [], rng.integers(problem.dim, size=1).tolist())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_knapsack_filled_to_the_edge_of_its_tolerance_ranks_only_what_it_contains(backend):
    rng = np.random.default_rng(0)
    for _ in range(100 if backend == "native" else 6):
        sizes = rng.choice([rng.random(5), rng.integers(1, 9, 5) / 10])
        problem = ck.Knapsack(sizes, sizes[rng.permutation(5)[:3]].sum() * (1 - 1e-12))
        ranked = ck.make_oracle(problem, backend=backend).k_best(-rng.random(5), 32)
        found = {tuple(each.action.tolist()) for each in ranked}
        assert all(problem.contains(each) for each in found)
        assert found >= {tuple(each.tolist()) for each in all_actions(ck.Knapsack(sizes, problem.capacity - 1e-12))}
