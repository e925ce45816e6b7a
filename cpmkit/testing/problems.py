"""What every problem must do."""

import math
import pickle

import numpy as np
import pytest

from cpmkit.core.errors import InputError, UnsupportedError
from cpmkit.core.feedback.outcomes import Losses
from cpmkit.core.milp.formulation import Formulation
from cpmkit.core.milp.questions import satisfies, solve
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.registry.catalogue import problem_class
from cpmkit.registry.oracles import able_backends, make_oracle
from cpmkit.saving.packing import pack, unpack
from cpmkit.testing import _brute as brute


class ProblemContract:
    """Subclass this as `Test...`, and define the fixture `problem`: an instance of about a dozen elements.

    `allows` is taken as the truth, and all else is held to it. Where `allows` is left to the formulation, a mistake in
    the formulation cannot show, so add a test against a known optimum or count.
    """

    @pytest.fixture
    def problem(self) -> Problem:
        """Return a small instance with several actions."""
        raise NotImplementedError(f"Define the fixture `problem` in {type(self).__name__}.")

    def test_has_several_actions(self, problem: Problem) -> None:
        """With fewer than two, the other checks would prove nothing."""
        count = len(brute.all_actions(problem))
        assert count > 1, f"{problem!r} has {count} action(s). Check its constraints, or test a looser instance."

    def test_labels_lead_back_to_their_elements(self, problem: Problem) -> None:
        """`index` undoes `labels`."""
        found = problem.index(list(problem.labels)).tolist()
        assert found == list(range(problem.dim)), f"index(labels) is {found}, not 0 to {problem.dim - 1}."

    def test_contains_takes_any_order(self, problem: Problem) -> None:
        """An action is a set."""
        for action in brute.all_actions(problem):
            for order in (action.tolist(), action[::-1].tolist()):
                assert problem.contains(order), f"contains({order}) is False. Override allows, not contains."

    def test_arrange_only_reorders(self, problem: Problem) -> None:
        """Each action has one natural order, whatever order a solver found it in."""
        for action in brute.all_actions(problem):
            natural, again = (problem.arrange(each.copy()).tolist() for each in (action, action[::-1]))
            assert sorted(natural) == action.tolist(), f"arrange({action.tolist()}) changed the elements: {natural}."
            assert natural == again, f"arrange gives both {natural} and {again} for one action."

    def test_log_count_is_an_upper_bound(self, problem: Problem) -> None:
        """Confidence bounds rest on it."""
        count = len(brute.all_actions(problem))
        assert math.log(count) <= problem.log_count + 1e-9, f"log_count is {problem.log_count}, below ln({count})."

    def test_nested_is_declared(self, problem: Problem) -> None:
        """With `nested = False`, the search for the second best skips supersets."""
        actions = [] if problem.nested else [set(each.tolist()) for each in brute.all_actions(problem)]
        if len(set(map(len, actions))) > 1:
            pair = next(((one, other) for one in actions for other in actions if one < other), None)
            assert pair is None, f"nested is False, but one of these actions contains the other: {pair}."

    def test_formulation_is_new_each_time(self, problem: Problem) -> None:
        """Solvers add cuts to the one that they get."""
        if (first := problem.formulation()) is not None:
            assert first is not problem.formulation(), "formulation() returned the same object twice. Do not cache it."

    def test_formulation_admits_every_action(self, problem: Problem) -> None:
        """No constraint or lazy cut is too tight."""
        if (model := _formulation(problem)) is not None:
            for action in brute.all_actions(problem):
                assert satisfies(model, action), f"The formulation rules out the action {problem.labels.take(action)}."

    def test_formulation_admits_nothing_else(self, problem: Problem) -> None:
        """No constraint is missing, and `min_size` and `max_size` hold."""
        if (model := _formulation(problem)) is not None:
            elements = np.arange(problem.dim)
            for action in brute.all_actions(problem):
                model.add(elements, np.where(np.isin(elements, action), 1, -1), upper=len(action) - 1)
            stray = solve(model, np.zeros(problem.dim))
            assert stray is None, (
                f"The formulation admits {problem.labels.take(stray)}, which allows() or the sizes "
                f"({problem.min_size} to {problem.max_size}) rule out."
            )

    def test_a_linear_payoff_is_a_sum(self, problem: Problem) -> None:
        """Solvers minimise the sum unless `linear` is False, whatever `value` says."""
        means = np.random.default_rng(0).random(problem.outcome_dim)
        for action in brute.actions_within(problem) if problem.linear else ():
            value, total = problem.value(action, means), Problem.value(problem, action, means)
            assert math.isclose(value, total), f"value({action}) is {value}, not the sum {total}. Set linear = False."

    def test_lipschitz_bounds_the_payoff(self, problem: Problem) -> None:
        """A payoff moves by at most `lipschitz` times the Euclidean distance between two vectors of means."""
        low, high = problem.outcomes.bounds(problem.outcome_dim) if problem.outcomes else (0.0, 1.0)
        rng, actions = np.random.default_rng(0), brute.actions_within(problem)
        for trial in range(60):
            action = actions[rng.integers(len(actions))]
            # Payoffs are often steepest in a corner, so the first trials start near one.
            shares = rng.random(problem.outcome_dim) * (0.01 if trial < 20 else 1)
            means = low + (high - low) * (0.98 * (1 - shares if trial % 2 else shares))
            steps = np.diag(np.full(problem.outcome_dim, 1e-4) * (high - low))
            base = problem.value(action, means)
            slopes = [(problem.value(action, means + step) - base) / step.sum() for step in steps if step.any()]
            assert np.linalg.norm(slopes) <= problem.lipschitz * 1.001, (
                f"lipschitz is {problem.lipschitz:.4g}, but the payoff of {action.tolist()} has slope "
                f"{np.linalg.norm(slopes):.4g} at {means.tolist()}."
            )

    def test_every_backend_agrees_with_brute_force(self, problem: Problem) -> None:
        """Each registered backend that says it supports the problem ranks its actions rightly."""
        for oracle in _oracles(problem):
            weights = np.random.default_rng(0).uniform(-int(oracle.guarantee.negative_weights), 1, (3, problem.dim))
            for row in weights:
                brute.check_least_weights(oracle, [oracle.argmin(row)], row)
            if oracle.guarantee.include or not problem.nested:
                brute.check_least_weights(oracle, oracle.k_best(weights[0], 2), weights[0], k=2)

    def test_a_nonlinear_best_agrees_with_value(self, problem: Problem) -> None:
        """`best` returns the `k` actions of best `value`, or all if there are fewer, and honours `exclude`."""
        for oracle in () if problem.linear else _oracles(problem):
            brute.check_best(oracle)

    def test_is_registered(self, problem: Problem) -> None:
        """Saved files and TOML files find it by name."""
        registered = problem_class(problem.name)
        assert registered is type(problem), f"The name {problem.name!r} belongs to {registered}. Choose another."

    def test_state_rebuilds_it(self, problem: Problem) -> None:
        """`to_state` gives plain data, from which `from_state` builds the same problem."""
        _check_same(
            problem, type(problem).from_state(unpack(pack(problem.to_state()), "to_state()")), "from_state(to_state())"
        )

    def test_replace_keeps_what_it_is_not_given(self, problem: Problem) -> None:
        """`replace` builds the same problem from no keyword, and from any one of the problem's own arguments."""
        for keywords in [{}, *({name: each} for name, each in problem.constructor_arguments().items())]:
            how = f"replace({', '.join(f'{name}=...' for name in keywords)})"
            try:
                twin = problem.replace(**keywords)
            except InputError as error:
                raise AssertionError(f"{how} fails: {error}") from None
            _check_same(problem, twin, how)

    def test_pickles(self, problem: Problem) -> None:
        """Parallel experiments send it to other processes."""
        _check_same(problem, pickle.loads(pickle.dumps(problem)), "Pickling")


def _formulation(problem: Problem) -> Formulation | None:
    model = problem.formulation()
    assert model is None or model.dim == problem.dim, f"The formulation needs one column per element: {problem.dim}."
    return model


def _oracles(problem: Problem) -> list[OracleSpec]:
    outcomes = problem.outcomes or (Losses() if problem.linear else None)
    oracles: list[OracleSpec] = []
    refusals = []
    for backend in able_backends(problem):
        try:
            oracles.append(make_oracle(problem, outcomes=outcomes, backend=backend))
        except UnsupportedError as error:
            refusals.append(str(error))
    assert oracles, f"No backend can solve {problem!r}. {' '.join(refusals)}"
    return oracles


def _check_same(problem: Problem, twin: Problem, how: str) -> None:
    assert twin.labels == problem.labels, f"{how} changed the labels from {problem.labels} to {twin.labels}."
    ours, theirs = (brute.actions_within(each) for each in (problem, twin))
    assert [each.tolist() for each in ours] == [each.tolist() for each in theirs], f"{how} changed the actions."
    means = np.random.default_rng(0).random(problem.outcome_dim)
    assert all(problem.value(each, means) == twin.value(each, means) for each in ours), f"{how} changed the payoff."
