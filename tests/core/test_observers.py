from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpmkit as ck

rank = np.linalg.matrix_rank

CYCLIC = [(0, 1), (1, 0), (0, 2), (1, 2), (2, 1), (1, 3), (2, 3), (3, 1), (2, 4), (4, 2)]
PROBLEMS = {
    "top-k": ck.TopK(6, 3),
    "square": ck.Matching(3, 3),
    "wide": ck.Matching(2, 4),
    "partial": ck.Matching(3, 3, partial=True),
    "unusable pair": ck.Matching(3, 3, allowed=[(0, 0), (0, 1), (1, 1), (1, 2), (2, 1), (2, 2)]),
    "unequal routes": ck.Paths([(0, 1), (1, 2), (2, 3), (0, 2), (1, 3), (0, 4), (4, 3)], 0, 3),
    "direct link": ck.Paths([(0, 1), (1, 2), (0, 2)], 0, 2),
    "cycles": ck.Paths(CYCLIC, 0, 3),
    "one action": ck.TopK(3, 3),
}


def vectors(problem):
    return np.array([row for row in product((0, 1), repeat=problem.dim) if problem.contains(np.flatnonzero(row))])


def stacked(observers, dim):
    return np.vstack([np.zeros((1, dim)), *(each.matrix.toarray() for each in observers.observers)])


def everything_observable(oracle, actions):
    rows = [np.zeros((1, oracle.dim))]
    for action in map(np.flatnonzero, actions):
        probes = combinations(action, oracle.feedback.size) if isinstance(oracle.feedback, ck.Aggregate) else [None]
        rows += [oracle.feedback_matrix(action, probe).toarray() for probe in probes]
    return np.vstack(rows)


def assert_agrees_with_brute_force(problem, feedback):
    oracle = ck.make_oracle(problem, feedback=feedback)
    actions = vectors(problem)
    differences, possible = actions - actions[0], everything_observable(oracle, actions)
    if rank(np.vstack([possible, differences])) > rank(possible):
        with pytest.raises(ck.UnobservableError, match=r"hid(es|den)"):
            oracle.observer_set()
        return
    observers = oracle.observer_set()
    matrix = stacked(observers, problem.dim)
    assert observers.rank == rank(matrix) == rank(np.vstack([matrix, differences]))
    assert np.allclose(observers.inverse.toarray(), np.linalg.pinv(matrix[1:]))
    for each in observers.observers:
        assert problem.contains(each.action)
        assert (oracle.feedback_matrix(each.action, each.probe) != each.matrix).nnz == 0


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize(
    "feedback", [ck.FullInformation(), ck.SemiBandit(), ck.FullBandit(), *map(ck.Aggregate, (1, 2, 3, 4))], ids=repr
)
def test_an_observer_set_is_found_exactly_when_the_game_is_learnable(name, feedback):
    assert_agrees_with_brute_force(PROBLEMS[name], feedback)


@given(st.sampled_from(sorted(PROBLEMS)), st.integers(0, 1000), st.floats(0.1, 1))
def test_any_linear_feedback_agrees_with_brute_force(name, seed, share):
    problem = PROBLEMS[name]

    def matrix_of(action):
        rng = np.random.default_rng([seed, *action])
        return rng.integers(-1, 2, (rng.integers(3) * (rng.random() < share), problem.dim))

    assert_agrees_with_brute_force(problem, ck.LinearFeedback(matrix_of))


@given(st.integers(1, 7), st.integers(0, 3), st.integers(1, 7))
def test_every_aggregate_size_works_on_every_matching(left, extra, size):
    right, size = left + extra, min(size, left)
    observers = ck.make_oracle(ck.Matching(left, right), feedback=ck.Aggregate(size)).observer_set()
    # Totals hide a shift from one worker to another, and on a square from one task to another too.
    hidden = 0 if size < left else (left - 1) * (1 if extra else 2)
    assert observers.rank == rank(stacked(observers, left * right)) == left * right - hidden
    assert len(observers.observers) == observers.rank


@pytest.mark.parametrize(("side", "size"), [(5, 1), (3, 2), (6, 2), (8, 3), (5, 4), (6, 5)])
def test_beta_is_the_published_one_where_the_size_divides(side, size):
    observers = ck.make_oracle(ck.Matching(side, side), feedback=ck.Aggregate(size)).observer_set()
    assert observers.beta**2 == pytest.approx(side * side * ((size + 1) ** 2 // 4))


@pytest.mark.parametrize("feedback", [ck.SemiBandit(), ck.FullBandit(), ck.Aggregate(2), ck.Aggregate(3)], ids=repr)
def test_beta_bounds_the_error_of_one_exploration_round(feedback):
    rng = np.random.default_rng(0)
    widths = rng.uniform(1, 5, 20)
    oracle = ck.make_oracle(ck.Matching(4, 5), feedback=feedback, outcomes=ck.Losses(10, 10 + widths))
    observers = oracle.observer_set()
    matrices = [each.matrix.toarray() for each in observers.observers]
    inverse = np.linalg.pinv(np.vstack(matrices))
    shares = np.split(inverse, np.cumsum([len(each) for each in matrices])[:-1], axis=1)
    effects = np.array([share @ matrix for share, matrix in zip(shares, matrices, strict=True)])
    worst = 0
    for error in rng.standard_normal((20, 20)):
        for _ in range(10):  # Climb to a corner of the box at which the error is locally largest.
            outcomes, means = widths * (error @ effects > 0), widths * (error @ effects.sum(axis=0) < 0)
            error = np.einsum("ijk,ik->j", effects, outcomes - means)  # noqa: PLW2901
        worst = max(worst, np.linalg.norm(error))
    assert worst - 1e-9 <= observers.beta <= 2 * worst


def test_totals_span_17_of_25_dimensions_and_give_every_matching_small_coefficients():
    oracle = ck.make_oracle(ck.Matching(5, 5), feedback=ck.FullBandit())
    observers = oracle.observer_set()
    assert observers.rank == 17
    every = np.array([np.bincount(each.action, minlength=25) for each in oracle.k_best(np.zeros(25), 120)])
    assert np.abs(every @ observers.inverse.toarray()).max() <= 1.5 + 1e-9


def test_the_error_names_what_is_hidden():
    blind_to_pie = ck.LinearFeedback(lambda action: np.eye(3)[:2])
    oracle = ck.make_oracle(ck.TopK(["soup", "salad", "pie"], 1), feedback=blind_to_pie)
    with pytest.raises(ck.UnobservableError, match=r"hides the outcomes of \['pie'\]"):
        oracle.observer_set()


def test_a_rare_informative_action_can_be_listed():
    def matrix_of(action):
        return np.eye(40) if action.tolist() == list(range(0, 40, 4)) else None

    feedback = ck.LinearFeedback(matrix_of, observers=[range(0, 40, 4)])
    assert ck.make_oracle(ck.TopK(40, 10), feedback=feedback).observer_set().rank == 40


@pytest.mark.parametrize(
    ("observers", "message"), [([0, 1], "each of observers must be a list"), ([[0, 1]], "not an action")]
)
def test_listed_observers_must_be_actions(observers, message):
    feedback = ck.LinearFeedback(lambda action: np.eye(3), observers=observers)
    with pytest.raises(ck.InputError, match=message):
        ck.make_oracle(ck.TopK(3, 1), feedback=feedback).observer_set()


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_rows_in_very_different_units_all_count(unit):
    matrix, means = np.array([[unit, unit, 0], [0, 1, 1], [1, 0, 1]]), np.array([0.2, 0.4, 0.8])
    observers = ck.make_oracle(ck.TopK(3, 1), feedback=ck.LinearFeedback(lambda action: matrix)).observer_set()
    assert observers.rank == 3
    assert observers.inverse @ (matrix @ means) == pytest.approx(means)


def test_observers_only_answers_no_other_probe():
    oracle = ck.make_oracle(ck.Matching(4, 4), feedback=ck.Aggregate(2, observers_only=True))
    listed = {frozenset(each.probe.tolist()) for each in oracle.observer_set().observers}
    answered = {
        frozenset(map(int, probe))
        for solution in oracle.k_best(np.zeros(16), 24)
        for probe in combinations(solution.action, 2)
        if oracle.feedback_matrix(solution.action, probe).shape[0]
    }
    assert answered == listed


def test_backends_agree_on_the_observers():
    found = [
        ck.make_oracle(ck.Matching(4, 5), feedback=ck.Aggregate(2), backend=backend).observer_set().observers
        for backend in ("native", "scipy")
    ]
    assert [each.probe.tolist() for each in found[0]] == [each.probe.tolist() for each in found[1]]


def test_routes_on_a_two_way_grid_are_spanned_without_a_hard_search(monkeypatch):
    edges = [
        (node, node + step) for node in range(9) for step in (1, 3) if node + step < 9 and (step == 3 or node % 3 < 2)
    ]
    problem = ck.Paths(edges + [edge[::-1] for edge in edges], 0, 8)
    routes = ck.make_oracle(problem).k_best(np.ones(24), 100)
    rank = np.linalg.matrix_rank([np.bincount(each.action, minlength=24) for each in routes])
    monkeypatch.setattr("cpmkit.core.milp.questions.solve", lambda *_: pytest.fail("It searched by integer program."))
    assert ck.make_oracle(problem, feedback=ck.FullBandit(), outcomes=ck.Losses()).observer_set().rank == rank
