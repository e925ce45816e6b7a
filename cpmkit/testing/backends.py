"""What every backend must do."""

import copy
import pickle

import numpy as np
import pytest

from cpmkit.core.arrays import NO_INDICES, Indices
from cpmkit.core.errors import InfeasibleError, UnsupportedError
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.solution import Solution
from cpmkit.registry.catalogue import backend_named
from cpmkit.testing import _brute as brute

_MOST_RANKED = 6
_MOST_LISTED_WHOLE = 30


class BackendContract:
    """Subclass this as `Test...`, and define the fixture `oracle`: your backend on about a dozen elements.

    The solver is held to brute force, as far as its `guarantee` goes: an approximate one to its ratio, and one that
    takes no negative weights or forced elements is given none.
    """

    @pytest.fixture
    def oracle(self) -> OracleSpec:
        """Return `make_oracle(small_problem, backend=...)`."""
        raise NotImplementedError(f"Define the fixture `oracle` in {type(self).__name__}.")

    def test_argmin_finds_the_least_weight(self, oracle: OracleSpec) -> None:
        """For fractional, tied, zero and negative weights, at scales from 1e-9 to 1e9."""
        for weights in brute.sample_weights(oracle):
            brute.check_least_weights(oracle, [oracle.argmin(weights)], weights)

    def test_exclude_is_honoured(self, oracle: OracleSpec) -> None:
        """The best action that is left comes back."""
        for weights in list(brute.sample_weights(oracle))[::2]:
            for exclude in brute.sample_exclusions(oracle.problem, oracle.argmin(weights).action):
                brute.check_least_weights(oracle, [oracle.argmin(weights, exclude=exclude)], weights, exclude=exclude)

    def test_include_is_honoured(self, oracle: OracleSpec) -> None:
        """Forced elements are in the answer, alone or together with excluded ones."""
        rng, actions = np.random.default_rng(0), brute.all_actions(oracle.problem)
        for trial, weights in enumerate(brute.sample_weights(oracle) if oracle.guarantee.include else ()):
            action = actions[rng.integers(len(actions))]
            include = rng.permutation(action)[: 1 + trial % 2]
            exclude = rng.permutation(np.setdiff1d(np.arange(oracle.dim), action))[: trial % 3]
            found = oracle.argmin(weights, include=include, exclude=exclude)
            brute.check_least_weights(oracle, [found], weights, include=include, exclude=exclude)

    def test_no_action_left_is_an_infeasible_error(self, oracle: OracleSpec) -> None:
        """Ranking and learners rely on this very error."""
        rng, everything = np.random.default_rng(0), np.arange(oracle.dim)
        cases: list[tuple[Indices, Indices]] = [(NO_INDICES, everything), (everything, NO_INDICES)]
        for _ in range(12):
            order, forced = rng.permutation(everything), int(rng.integers(4))
            cases.append((order[:forced], order[forced : forced + rng.integers(oracle.dim)]))
        for include, exclude in cases:
            if (len(include) and not oracle.guarantee.include) or brute.actions_within(
                oracle.problem, include, exclude
            ):
                continue
            try:
                found = oracle.argmin(rng.random(oracle.dim), include=include, exclude=exclude)
            except InfeasibleError:
                continue
            raise AssertionError(
                f"No action holds {include.tolist()} and avoids {exclude.tolist()}, but argmin gave {found}. "
                "Raise self.infeasible(include, exclude)."
            )

    def test_k_best_ranks_the_actions(self, oracle: OracleSpec) -> None:
        """In order and without repeats; all of them if there are fewer than `k`."""
        if oracle.problem.nested and not oracle.guarantee.include:
            return
        samples = list(brute.sample_weights(oracle))
        for weights, k in zip(samples[::2], (_MOST_RANKED, 2, 3, 2, 2, 3, 2), strict=False):
            brute.check_least_weights(oracle, oracle.k_best(weights, k), weights, k=k)
        weights = samples[0]
        for exclude in brute.sample_exclusions(oracle.problem, oracle.argmin(weights).action):
            left = len(brute.actions_within(oracle.problem, exclude=exclude))
            k = left + 1 if left <= _MOST_LISTED_WHOLE else 2
            brute.check_least_weights(oracle, oracle.k_best(weights, k, exclude=exclude), weights, k=k, exclude=exclude)

    def test_quick_paths_agree_with_brute_force(self, oracle: OracleSpec) -> None:
        """`minimiser` and `argmin_batch`, which learners call in place of `argmin`."""
        rows = np.array(list(brute.sample_weights(oracle))[::2])
        for exclude in (NO_INDICES, *brute.sample_exclusions(oracle.problem, oracle.argmin(rows[0]).action)[:1]):
            marks = oracle.argmin_batch(rows, exclude=exclude)
            assert (marks.shape, marks.dtype.kind) == (rows.shape, "b"), (
                "argmin_batch must return one boolean per weight."
            )
            for weights, row in zip(rows, marks, strict=True):
                assert oracle.problem.contains(np.flatnonzero(row)), f"argmin_batch marked no action: {row}."
                for action in (oracle.problem.arrange(np.flatnonzero(row)), oracle.minimiser(weights, exclude)):
                    found = Solution(
                        action, float(weights[action].sum()) + oracle.objective(action), oracle.guarantee.exact
                    )
                    brute.check_least_weights(oracle, [found], weights, exclude=exclude)

    def test_first_hits_counts_from_one(self, oracle: OracleSpec) -> None:
        """Resampling finds, for each element, the first perturbed solve that holds it."""
        rng = np.random.default_rng(0)
        base, scale, noise = rng.random(oracle.dim), 1 + rng.random(oracle.dim), rng.exponential(size=(6, oracle.dim))
        chosen = np.array([np.isin(np.arange(oracle.dim), oracle.argmin(base + scale * row).action) for row in noise])
        for elements in (np.arange(oracle.dim), np.flatnonzero(chosen[2])):
            expected = np.where(chosen.any(axis=0), chosen.argmax(axis=0) + 1, 0)[elements]
            rows = int(expected.max(initial=0)) if expected.all() else len(noise)
            hits, used = oracle.first_hits(base, scale, noise, elements)
            assert hits.tolist() == expected.tolist(), f"first_hits gave {hits.tolist()}, not {expected.tolist()}."
            assert rows <= used <= len(noise), f"first_hits says that it used {used} rows, but {rows} are needed."

    def test_a_nonlinear_best_agrees_with_value(self, oracle: OracleSpec) -> None:
        """`best` is exact, or keeps its ratio and marks its answers `optimal=False`."""
        if not oracle.linear:
            brute.check_best(oracle)

    def test_leaves_its_input_alone(self, oracle: OracleSpec) -> None:
        """Learners pass their own arrays."""
        weights, solver = next(brute.sample_weights(oracle)), getattr(oracle.solver, "inner", oracle.solver)
        for exclude in (NO_INDICES, *brute.sample_exclusions(oracle.problem, oracle.argmin(weights.copy()).action)):
            given, banned = weights.copy(), exclude.copy()
            solver.argmin(given, NO_INDICES, banned)
            solver.minimiser(given, banned)
            solver.argmin_batch(given[None], banned)
            assert np.array_equal(given, weights), "The solver changed the weights. Work on a copy."
            assert np.array_equal(banned, exclude), "The solver changed exclude. Work on a copy."

    def test_answers_are_new_arrays(self, oracle: OracleSpec) -> None:
        """Decisions keep their action while the solver goes on."""
        weights = next(brute.sample_weights(oracle))
        for solve in (oracle.minimiser, lambda weights: oracle.argmin(weights).action):
            assert not np.shares_memory(solve(weights), solve(weights)), "Two answers share one array. Return a copy."

    def test_answers_do_not_depend_on_earlier_solves(self, oracle: OracleSpec) -> None:
        """Ties are broken the same way each time, so that a loaded learner goes on as the original would."""
        samples = list(brute.sample_weights(oracle))
        for tied in (np.zeros(oracle.dim), np.ones(oracle.dim)):
            # A copy has no solver yet, and builds its own.
            first = copy.copy(oracle).argmin(tied).action
            for weights in samples[::4]:
                oracle.argmin(weights)
                for exclude in brute.sample_exclusions(oracle.problem, first)[:1]:
                    oracle.argmin(weights, exclude=exclude)
                again = oracle.argmin(tied).action
                assert np.array_equal(first, again), f"Tied weights gave {first} at first, and later {again}."

    def test_serves_a_replaced_problem(self, oracle: OracleSpec) -> None:
        """A solver is built for each problem that `replace` makes, and leaves the earlier ones as they were."""
        samples = list(brute.sample_weights(oracle))[::4]
        before = [oracle.argmin(weights) for weights in samples]
        for problem in brute.sample_replacements(oracle.problem):
            try:
                other = oracle.under(problem)
            except UnsupportedError:
                continue
            for weights in list(brute.sample_weights(other))[::4]:
                brute.check_least_weights(other, [other.argmin(weights)], weights)
            after = [oracle.argmin(weights) for weights in samples]
            assert after == before, f"Building a solver of {problem!r} changed the answers of an earlier solver."

    def test_prints_nothing(self, oracle: OracleSpec, capfd: pytest.CaptureFixture[str]) -> None:
        """Neither while it is built nor while it solves, from Python or from C."""
        capfd.readouterr()
        copy.copy(oracle).argmin(next(brute.sample_weights(oracle)))
        printed = "".join(capfd.readouterr())
        assert not printed, f"The solver printed {printed[:200]!r}. Turn its log off."

    def test_is_registered(self, oracle: OracleSpec) -> None:
        """Saved files and TOML files find it by name."""
        backend_named(oracle.backend)

    def test_pickles(self, oracle: OracleSpec) -> None:
        """The backend and its options must pickle. The solver need not: it is built anew."""
        weights = next(brute.sample_weights(oracle))
        before = oracle.argmin(weights)
        after = pickle.loads(pickle.dumps(oracle)).argmin(weights)
        assert before == after, f"Pickling changed the answer from {before} to {after}."
