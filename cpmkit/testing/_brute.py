"""The truth that the contracts compare with: every action, found by trying every subset."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices
from cpmkit.core.errors import InputError
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem, check_problem
from cpmkit.core.solution import Solution
from cpmkit.registry.enumeration import MAX_LISTED, allowed_subsets, can_try_all_subsets

# Relative to the largest weight.
TOLERANCE = 1e-9

_listed: WeakKeyDictionary[Problem, list[Indices]] = WeakKeyDictionary()


def all_actions(problem: Problem) -> list[Indices]:
    """Return every action of a small problem as ascending indices, by asking `allows` about each subset.

    Examples:
        >>> import cpmkit as ck
        >>> [action.tolist() for action in all_actions(ck.Matching(2, 2))]
        [[0, 3], [1, 2]]
    """
    if check_problem(problem) not in _listed:
        if not can_try_all_subsets(problem):
            raise InputError(
                f"The actions of {problem!r} cannot be listed. That needs allows() or formulation(), and at most "
                f"{MAX_LISTED:,} subsets between min_size and max_size. Test an instance of about a dozen elements."
            )
        _listed[problem] = allowed_subsets(problem)
    return [action.copy() for action in _listed[problem]]


def actions_within(problem: Problem, include: Indices = NO_INDICES, exclude: Indices = NO_INDICES) -> list[Indices]:
    """Return the actions that hold all of `include` and none of `exclude`, each in its natural order."""
    forced, banned = set(include.tolist()), set(exclude.tolist())
    members = ((action, set(action.tolist())) for action in all_actions(problem))
    return [problem.arrange(action) for action, each in members if forced <= each and banned.isdisjoint(each)]


def sample_weights(oracle: OracleSpec) -> Iterator[Floats]:
    """Yield weights of each kind that trips solvers: fractional, tied, zero, nearly tied, tiny, huge and negative."""
    rng, dim = np.random.default_rng(0), oracle.dim
    for least in (0, -1) if oracle.guarantee.negative_weights else (0,):
        for scale in (1, 1, 1e-9, 1e9):
            yield scale * rng.uniform(least, 1, dim)
        yield rng.integers(2 * least, 3, dim).astype(np.float64)
        yield (least or 1) * (1 + 1e-5 * rng.random(dim))
    yield np.zeros(dim)


def sample_exclusions(problem: Problem, action: Indices) -> list[Indices]:
    """Return exclusions that leave some action: one element of this action, and nearly all elements."""
    others = [each for each in all_actions(problem) if not np.isin(action, each).all()]
    if not others:
        return []
    spared = others[len(others) // 2]
    return [np.setdiff1d(action, others[0])[:1], np.setdiff1d(np.arange(problem.dim), np.union1d(spared, action[1:]))]


def sample_replacements(problem: Problem) -> list[Problem]:
    """Return problems over the same elements that have an action: the same again, and with a number moved by 1."""
    numbers = {name: each for name, each in problem.constructor_arguments().items() if type(each) in (int, float)}
    found = []
    for keywords in [{}, *({name: each + step} for name, each in numbers.items() for step in (-1, 1))]:
        # A constructor may refuse a guess in any way.
        with suppress(Exception):
            twin = problem.replace(**keywords)
            if twin.labels == problem.labels and all_actions(twin):
                found.append(twin)
    return found


def check_action(problem: Problem, action: Indices, what: str, exclude: Indices = NO_INDICES) -> None:
    """Fail unless this is an action, as an integer array in its natural order, that avoids `exclude`."""
    assert getattr(action, "dtype", None) == np.int64, f"{what} gave {action!r}. An action is an int64 array."
    assert problem.contains(action), f"{what} gave {action.tolist()}, which is not an action of {problem!r}."
    natural = problem.arrange(np.sort(action)).tolist()
    natural = action.tolist() if problem.in_order_of_merit else natural
    assert action.tolist() == natural, f"{what} gave {action.tolist()}, not in its natural order, {natural}."
    assert not np.isin(action, exclude).any(), f"{what} gave {action.tolist()} despite exclude={exclude.tolist()}."


def check_least_weights(
    oracle: OracleSpec,
    found: Sequence[Solution],
    weights: Floats,
    *,
    k: int = 1,
    include: Indices = NO_INDICES,
    exclude: Indices = NO_INDICES,
) -> None:
    """Fail unless these are the `k` allowed actions of least weight, or as near as the guarantee says."""
    what = f"{oracle.backend}, for the {k} least of weights {weights.tolist()},"
    for each in found:
        assert isinstance(each, Solution), f"{what} gave {each!r}. Return self.solution(elements, weights)."
        check_action(oracle.problem, each.action, what, exclude)
        assert np.isin(include, each.action).all(), f"{what} gave {each.action} despite include={include.tolist()}."
    actions = actions_within(oracle.problem, include, exclude)
    truth = sorted(float(weights[each].sum()) + oracle.objective(each) for each in actions)
    costs = [float(weights[each.action].sum()) + oracle.objective(each.action) for each in found]
    # Continuous columns, and so their costs, are less exact than weights.
    slack = TOLERANCE * np.abs(weights).max() + 1e-6 * max((abs(oracle.objective(each)) for each in actions), default=0)
    _check_ranks(oracle, found, costs, truth[:k], 1.0, slack, what)


def check_best(oracle: OracleSpec) -> None:
    """Fail unless `best` returns the allowed actions of best payoff, or comes as near as the guarantee says."""
    assert oracle.outcomes is not None, "Say whether more is better: set outcomes to Rewards() or Losses()."
    low, high = oracle.outcomes.bounds(oracle.outcome_dim)
    rng, count = np.random.default_rng(0), len(all_actions(oracle.problem))
    for k in (1, 1, 1, 2, 2, 5, count + 1):
        means = rng.uniform(low, high)
        for exclude in (NO_INDICES, *sample_exclusions(oracle.problem, oracle.best(means)[0].action)):
            _check_best_for(oracle, means, oracle.outcomes.sign, k, exclude)
    for means in (low, high):
        _check_best_for(oracle, means, oracle.outcomes.sign, 2, NO_INDICES)


def _check_best_for(oracle: OracleSpec, means: Floats, sign: float, k: int, exclude: Indices) -> None:
    problem, what = oracle.problem, f"{oracle.backend}, for the {k} best of means {means.tolist()},"
    found = oracle.best(means, k=k, exclude=exclude)
    for each in found:
        check_action(problem, each.action, what, exclude)
    truth = sorted(sign * problem.value(each, means) for each in actions_within(problem, exclude=exclude))
    costs = [sign * problem.value(each.action, means) for each in found]
    _check_ranks(oracle, found, costs, truth[:k], sign, TOLERANCE * np.abs(truth).max(), what)


def _check_ranks(
    oracle: OracleSpec,
    found: Sequence[Solution],
    costs: list[float],
    truth: list[float],
    sign: float,
    slack: float,
    what: str,
) -> None:
    """`costs` and `truth` are losses. Multiplying by `sign` gives the units of `Solution.cost`."""
    exact, ratio = oracle.guarantee.exact, oracle.guarantee.ratio
    fewest = len(truth) if exact else 1
    assert fewest <= len(found) <= len(truth), f"{what} gave {len(found)} action(s), not {len(truth)}."
    assert len({each.action.tobytes() for each in found}) == len(found), f"{what} gave an action twice."
    for each, cost, least in zip(found, costs, truth, strict=False):
        gave = f"{what} gave {each.action.tolist()}, worth {sign * cost:.12g},"
        assert abs(sign * each.cost - cost) <= slack, f"{gave} but put its cost at {each.cost:.12g}."
        if exact or each.optimal:
            assert abs(cost - least) <= slack, f"{gave} where brute force finds {sign * least:.12g}."
            assert each.optimal, f"{gave} with optimal=False, though its guarantee says that it is exact."
    worst = max(truth[0] * ratio, truth[0] / ratio) if ratio else np.inf
    assert costs[0] <= worst + slack, f"{what} missed its ratio of {ratio:.3g}: {sign * costs[0]} to {sign * truth[0]}."
