"""No answer of a careless solver reaches a caller, however the solver is called."""

import numpy as np
import pytest

import cpmkit as ck

NONE = np.empty(0, dtype=np.int64)
WEIGHTS = np.array([1.0, 2, 3, 4])


def lightest_two(self, weights, include=NONE, exclude=NONE):
    return self.solution(np.argsort(weights)[:2], weights)


def sound(self, weights, include, exclude):
    keys = np.where(np.isin(range(4), include), -np.inf, weights)
    keys[exclude] = np.inf
    if len(exclude) > 2 or len(include) > 2:
        raise self.infeasible(include, exclude)
    return self.solution(np.argsort(keys)[:2], weights)


def oracle_with(problem=None, **methods):
    kind = type("Careless", (ck.Solver,), methods)
    members = {"name": "careless", "supports": lambda *_: True, "build": lambda _, problem: kind(problem)}
    backend = type("Careless", (ck.Backend,), members)()
    return ck.make_oracle(problem or ck.TopK(list("abcd"), 2), backend=backend, outcomes=ck.Losses(0, 10))


def taught(oracle):
    learner = ck.Thompson(oracle, seed=0)
    learner.observe([[each] for each in "abcd"], WEIGHTS, counts=1000)
    return learner


CALLS = {
    "exclude": lambda oracle: oracle.argmin(WEIGHTS, exclude=[0]),
    "include": lambda oracle: oracle.argmin(WEIGHTS, include=[3]),
    "minimiser": lambda oracle: oracle.minimiser(WEIGHTS, np.array([0])),
    "batch": lambda oracle: oracle.argmin_batch([WEIGHTS], exclude=[1]),
    "first_hits": lambda oracle: oracle.first_hits(WEIGHTS, WEIGHTS, np.zeros((2, 4)), np.array([0]), np.array([0])),
    "second_best": lambda oracle: oracle.second_best(WEIGHTS),
    "k_best": lambda oracle: oracle.k_best(WEIGHTS, 4),
    "best": lambda oracle: oracle.best(WEIGHTS, exclude=[0]),
    "ask": lambda oracle: taught(oracle).ask(exclude=["a"]),
    "pinned": lambda oracle: taught(oracle).ask(include=["d"]),
    "recommend": lambda oracle: taught(oracle).recommend(exclude=["a"]),
    "explain": lambda oracle: (learner := taught(oracle)).explain(learner.ask()),
    "replaced": lambda oracle: taught(oracle).ask(problem=oracle.problem.replace(k=1)),
}


@pytest.mark.parametrize("call", CALLS)
def test_a_solver_that_knows_only_the_weights_is_caught(call):
    with pytest.raises(ck.BackendError, match=r"despite|not an action of"):
        CALLS[call](oracle_with(argmin=lightest_two))


@pytest.mark.parametrize("problem", [ck.Slate(list("abcd"), 2), ck.TopK(list("abcd"), 2).subject_to(1, at_most=2)])
def test_so_it_is_under_an_order_or_a_limit(problem):
    with pytest.raises(ck.BackendError, match="'a', despite exclude"):
        oracle_with(problem, argmin=lightest_two).argmin(WEIGHTS, exclude=[0])


@pytest.mark.parametrize(
    ("call", "methods"),
    [
        ("minimiser", {"minimiser": lambda *_: np.array([0, 1])}),
        ("batch", {"argmin_batch": lambda self, weights, exclude: weights < 3}),
        ("batch", {"argmin_batch": lambda self, weights, exclude: weights == 4}),
        ("batch", {"argmin_batch": lambda self, weights, exclude: 1 * (weights > 2)}),
        ("first_hits", {"first_hits": lambda *_: (np.array([1]), 1)}),
        ("first_hits", {"first_hits": lambda *_: (np.array([0]), 0)}),
        ("second_best", {"k_best": lambda self, weights, k, exclude: [lightest_two(self, weights)] * k}),
        ("second_best", {"k_best": lambda self, weights, k, exclude: [self.solution([0], weights)]}),
        (
            "k_best",
            {
                "argmin": lightest_two,
                "k_best": lambda self, weights, k, exclude: ck.Solver.k_best(self, weights, k, NONE),
            },
        ),
    ],
)
def test_a_careless_shortcut_is_caught(call, methods):
    with pytest.raises(ck.BackendError, match="The solver of"):
        CALLS[call](oracle_with(**{"argmin": sound} | methods))


@pytest.mark.parametrize("action", [[0], [0, 1, 2], [1, 1], [-1, 0], [0, 4], [0.0, 1.0], [True, False], [[0, 1]]])
def test_what_is_no_action_is_refused_and_opens_no_decision(action):
    learner = ck.Thompson(oracle_with(argmin=lambda *_: ck.Solution(np.array(action), 0.0)), seed=0)
    with pytest.raises(ck.BackendError, match="The solver of"):
        learner.ask()
    assert not learner.pending()


def test_a_problems_own_best_is_checked_on_a_built_in_backend():
    class Careless(ck.TopK):
        linear, lipschitz = False, 1.0

        def best(self, means, *, k, exclude):
            return [ck.Solution(np.array([0]), 1.0)]

    with pytest.raises(ck.BackendError, match="despite exclude"):
        ck.make_oracle(Careless(3, 1), outcomes=ck.Rewards()).best([1, 0, 0], exclude=[0])


def test_a_solver_that_writes_into_its_weights_spoils_neither_them_nor_the_ranking():
    class Scribbler(ck.Solver):
        def argmin(self, weights, include, exclude):
            weights *= 1000
            weights[exclude], weights[include] = 1e9, -1e9
            chosen = np.argsort(weights, kind="stable")[:2]
            if np.isin(chosen, exclude).any() or not np.isin(include, chosen).all():
                raise self.infeasible(include, exclude)
            return self.solution(chosen, weights)

    class Scribbling(ck.Backend):
        name = "scribbling"

        def supports(self, problem):
            return True

        def build(self, problem):
            return Scribbler(problem)

    weights = np.array([1.0, 2, 4, 8])
    ranked = ck.make_oracle(ck.TopK(4, 2), backend=Scribbling()).k_best(weights, 6)
    assert [each.cost for each in ranked] == [3, 5, 6, 9, 10, 12]
    assert weights.tolist() == [1, 2, 4, 8]


class Apart(ck.Problem):
    """Two of four, but not a with b. It says so in a row, in a lazy cut, or in a row beside an auxiliary column."""

    def __init__(self, how):
        self.how = how
        super().__init__(list("abcd"), min_size=2, max_size=2)

    def formulation(self):
        model = ck.Formulation(4)
        model.add(range(4), lower=2, upper=2)
        if self.how == "cut":
            model.cuts = lambda values: [ck.Cut([0, 1], upper=1)] if values[:2].all() else []
        else:
            model.add([0, 1], upper=1)
        if self.how == "auxiliary":
            model.add([0, *model.add_columns(1)], [1, -1], upper=0)
        return model


@pytest.mark.parametrize("problem", [*map(Apart, ["row", "cut", "auxiliary"]), ck.Matching(2, 2)])
@pytest.mark.parametrize(
    ("call", "methods"),
    [
        (lambda oracle, weights: oracle.argmin(weights), {}),
        (lambda oracle, weights: oracle.minimiser(weights), {}),
        (lambda oracle, weights: oracle.minimiser(weights), {"minimiser": lambda _, w, e: np.argsort(w)[:2]}),
        (lambda oracle, weights: oracle.argmin_batch([weights]), {"argmin_batch": lambda _, w, e: w < 3}),
        (lambda oracle, weights: oracle.k_best(weights, 2), {"k_best": lambda s, w, k, e: [lightest_two(s, w)]}),
    ],
)
def test_an_answer_of_the_right_size_must_be_an_action(problem, call, methods):
    oracle = oracle_with(problem, argmin=lightest_two, **methods)
    call(oracle, np.array([1.0, 3, 4, 2]))
    with pytest.raises(ck.BackendError, match="which is not an action"):
        call(oracle, WEIGHTS)


@pytest.mark.parametrize("cost", [0.0, -3.0, 3.001, np.nan])
def test_a_wrong_cost_is_refused(cost):
    answer = ck.Solution(np.array([0, 1]), cost)
    with pytest.raises(ck.BackendError, match="worth 3, but put its cost at"):
        oracle_with(argmin=lambda *_: answer).argmin(WEIGHTS)
    with pytest.raises(ck.BackendError, match="worth 3, but put its cost at"):
        oracle_with(argmin=sound, k_best=lambda *_: [answer]).k_best(WEIGHTS, 2)


def test_a_cost_in_single_precision_is_made_exact():
    oracle = oracle_with(argmin=lambda _, w, *rest: ck.Solution(np.array([0, 1]), float(w[:2].astype("f").sum())))
    assert oracle.argmin([0.1, 0.2, 3, 4]).cost == 0.1 + 0.2


def test_a_nonlinear_answer_must_have_its_own_payoff():
    class Product(ck.TopK):
        linear, lipschitz = False, 1.0

        def value(self, action, means):
            return float(means[action].prod())

        def best(self, means, *, k, exclude):
            return [ck.Solution(np.array([0, 1]), means[:2].sum())]

    with pytest.raises(ck.BackendError, match=r"worth 0\.25, but put its cost at 1"):
        ck.make_oracle(Product(3, 2), outcomes=ck.Rewards()).best([0.5, 0.5, 0])


@pytest.mark.parametrize("method", ["minimiser", "argmin_batch", "first_hits", "k_best"])
def test_no_shortcut_can_write_into_the_callers_arrays(method):
    def scribbling(self, *arguments):
        answer = getattr(ck.Solver, method)(self, *arguments)
        for each in arguments:
            if isinstance(each, np.ndarray):
                each[...] = 1
        return answer

    oracle, weights, banned = oracle_with(argmin=sound, **{method: scribbling}), WEIGHTS.copy(), np.array([0])
    assert oracle.minimiser(weights, banned).tolist() == [1, 2]
    oracle.argmin_batch(weights[None], exclude=banned)
    oracle.first_hits(weights, weights, np.zeros((2, 4)), np.array([1]), banned)
    assert [each.cost for each in oracle.k_best(weights, 3, exclude=banned)] == [5, 6, 7]
    assert (weights.tolist(), banned.tolist()) == ([1, 2, 3, 4], [0])


def test_a_function_that_is_called_exact_and_beats_its_own_answer_is_refused():
    def misses_the_first(costs):
        return [1 if costs[1] == 2 else int(costs.argmin())]

    with pytest.raises(ck.BackendError, match="pass exact=False"):
        ck.make_oracle(ck.from_function(misses_the_first, 4, exact=True)).k_best(WEIGHTS, 2)


def test_a_function_s_values_by_label_are_not_taken_for_its_choice():
    with pytest.raises(ck.BackendError, match="only the chosen labels"):
        ck.make_oracle(ck.from_function(lambda costs: {"a": 1, "b": 0}, ["a", "b"])).argmin([1, 2])
