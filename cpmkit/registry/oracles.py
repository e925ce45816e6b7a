"""`make_oracle`: joins a problem, its feedback, its outcomes and a backend."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from cpmkit.core.backend import Backend, Solver
from cpmkit.core.errors import InputError, UnsupportedError, did_you_mean
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem, check_problem
from cpmkit.core.state import State
from cpmkit.registry.catalogue import BUILT_IN, backend_named, backends, broken_plugins, supplied, why_unusable
from cpmkit.registry.plugin import PLUGIN_ERRORS, fault_of


def make_oracle(
    problem: Problem,
    *,
    feedback: Feedback | None = None,
    outcomes: Outcomes | None = None,
    backend: str | Backend = "auto",
    **options: Any,
) -> "BackendOracle":
    """Build the oracle that a learner needs.

    Args:
        problem: Which actions are allowed.
        feedback: What is seen after acting. By default, `SemiBandit()`.
        outcomes: `Rewards` or `Losses`, with their range. Learners need it; `argmin` does not.
        backend: A name that `list_plugins()` shows, or a `Backend`. `"auto"` takes the fastest exact one that accepts
            the options and the weights that `outcomes` implies. It takes an approximate one only for
            `from_function`, and no plugin changes its choice for a built-in problem.
        **options: For this oracle's backend alone, such as `time_limit=` or `solver=`.

    Raises:
        UnsupportedError: If the backend is unknown, or cannot take the problem or an option.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(4, 2), outcomes=ck.Rewards(0, 1))
        >>> oracle.backend, oracle.best([0.1, 0.9, 0.2, 0.7])[0].action.tolist()
        ('native', [1, 3])
    """
    _check_payoff(check_problem(problem))

    def join(chosen: Backend) -> BackendOracle:
        oracle = BackendOracle(problem, chosen, feedback, outcomes, options)
        _ = oracle.solver
        return oracle

    if isinstance(backend, str) and backend == "auto":
        picked = _fastest_exact(problem, options, join)
        picked.automatic = True
        return picked
    chosen = _as_backend(backend)
    if reason := why_unusable(chosen):
        raise UnsupportedError(f"The {chosen.name} backend cannot run here: {reason} {_who_can(problem)}")
    if not chosen.supports(problem):
        raise UnsupportedError(f"The {chosen.name} backend cannot solve {problem!r}. {_who_can(problem)}")
    if (unknown := _unknown_options(chosen, options)) and not _checks_its_own_options(chosen):
        raise _option_error(problem, unknown[0], chosen)
    return join(chosen)


class BackendOracle(OracleSpec):
    """The oracle whose solver a `Backend` builds. Under other constraints, "auto" picks anew only if it must."""

    def __init__(
        self, problem: Problem, backend: Backend, feedback: Feedback | None, outcomes: Outcomes | None, options: State
    ) -> None:
        super().__init__(problem, feedback=feedback, outcomes=outcomes)
        self.backend, self._builder, self.options = backend.name, backend, dict(options)
        self.time_limit = options.get("time_limit")

    def _build_solver(self) -> Solver:
        return self._builder.build(self.problem, **self.options)

    def _solver_on_shared(self, problem: Problem) -> Solver | None:
        solver = self._builder.build_on_shared(problem)
        if solver is None or (self._needs_negative_weights and not solver.guarantee.negative_weights):
            return None
        return solver

    @cached_property
    def _needs_negative_weights(self) -> bool:
        return self.guarantee.negative_weights and implies_negative_weights(self)

    def remade(self, problem: Problem, feedback: Feedback | None, outcomes: Outcomes | None) -> OracleSpec:
        build = partial(make_oracle, problem, feedback=feedback, outcomes=outcomes, **self.options)
        if not self.automatic:
            return build(backend=self._builder)
        with suppress(UnsupportedError):
            kept = build(backend=self._builder)
            if kept.guarantee.exact and (kept.guarantee.negative_weights or not implies_negative_weights(kept)):
                kept.automatic = True
                return kept
        return build(backend="auto")

    def _built_for(self, problem: Problem) -> OracleSpec:
        def made(backend: str | Backend) -> OracleSpec:
            return make_oracle(problem, feedback=self.feedback, outcomes=self.outcomes, backend=backend, **self.options)

        with suppress(*[UnsupportedError] if self.automatic else []):
            oracle = made(self._builder)
            if self._needs_negative_weights and not oracle.guarantee.negative_weights:
                raise oracle.unsupported(f"take the negative weights of {self.outcomes!r}")
            if oracle.guarantee.exact or not self.automatic:
                return oracle
        return made("auto")


def able_backends(problem: Problem) -> list[Backend]:
    """Return the registered backends that can run here and support the problem."""
    return [backend for backend in backends() if _can_solve(backend, problem)]


def option_names(backend: Backend) -> list[str]:
    """Return the options that the backend's `build` names."""
    parameters = list(inspect.signature(backend.build).parameters.values())[1:]
    return [each.name for each in parameters if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD)]


def _check_payoff(problem: Problem) -> None:
    if problem.linear and (type(problem).value is not Problem.value or problem.has_best):
        raise InputError(
            f"{problem.name} has a value() or best() of its own, which solvers ignore while its payoff is linear. "
            "Set linear = False and lipschitz."
        )


def _as_backend(backend: object) -> Backend:
    if isinstance(backend, str):
        return backend_named(backend)
    fault = fault_of("backend", backend)
    if fault or not isinstance(backend, Backend):
        raise InputError(f'backend must be a name such as "auto", or a Backend, but is {fault}')
    return backend


def _fastest_exact(
    problem: Problem, options: dict[str, Any], join: Callable[[Backend], BackendOracle]
) -> BackendOracle:
    refusals: list[str] = []
    able: list[Backend] = []
    nonnegative_only: BackendOracle | None = None
    for backend in _in_order_of_preference(problem):
        able.append(backend)
        if _unknown_options(backend, options):
            continue
        try:
            oracle = join(backend)
        except UnsupportedError as error:
            refusals.append(f"{backend.name}: {error}")
            continue
        if not oracle.guarantee.exact and backend.name != problem.preferred_backend:
            refusals.append(
                f"{backend.name}: It is approximate, with ratio {oracle.guarantee.ratio:.3g}. "
                f'To accept that, pass backend="{backend.name}".'
            )
        elif oracle.guarantee.negative_weights or not implies_negative_weights(oracle):
            return oracle
        else:
            nonnegative_only = nonnegative_only or oracle
    if nonnegative_only:
        return nonnegative_only
    if refusals:
        raise UnsupportedError("\n".join([f"No exact backend can take {problem!r}.", *refusals]))
    if not able:
        raise UnsupportedError(f"No backend can solve {problem!r}. {_who_can(problem)}")
    for option in options:
        if not any(option in option_names(backend) for backend in able):
            raise _option_error(problem, option)
    raise UnsupportedError(f"No one backend takes all of {', '.join(options)}. {_options_on_offer(able)}")


def _in_order_of_preference(problem: Problem) -> Iterator[Backend]:
    """Yield the usable backends that support the problem: its author's, cpmkit's (fastest first), then others'."""
    own: list[Backend] = []
    others: list[Backend] = []
    built_in = BUILT_IN.offer("problem").items
    if type(problem) not in built_in:
        for plugin, backend in supplied("backend"):
            if plugin is not BUILT_IN:
                kinds = tuple(kind for kind in plugin.offer("problem").items if kind not in built_in)
                # What the program registered itself, it registered for its own problems.
                (own if isinstance(problem, kinds) or plugin.distribution is None else others).append(backend)
    ours = sorted(BUILT_IN.offer("backend").items, key=lambda each: each.name != problem.preferred_backend)
    for backend in (*own, *ours):
        if backend.supports(problem) and not why_unusable(backend):
            yield backend
    yield from (backend for backend in others if _can_solve(backend, problem))


def _can_solve(backend: Backend, problem: Problem) -> bool:
    """Ask a backend that nobody named. If it fails on a problem that it does not know, that only rules it out."""
    try:
        return backend.supports(problem) and not why_unusable(backend)
    except PLUGIN_ERRORS:
        return False


def implies_negative_weights(oracle: OracleSpec) -> bool:
    """Return whether the range of the outcomes lets a loss fall below zero."""
    if oracle.outcomes is None or not oracle.linear:
        return False
    low, high = oracle.outcomes.bounds(oracle.outcome_dim)
    return bool((low if oracle.outcomes.sign > 0 else -high).min() < 0)


def _unknown_options(backend: Backend, options: dict[str, Any]) -> list[str]:
    return [name for name in options if name not in option_names(backend)]


def _checks_its_own_options(backend: Backend) -> bool:
    """A `build` that names no option but takes `**options` gets whatever is passed."""
    parameters = inspect.signature(backend.build).parameters.values()
    takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters)
    return takes_any and not option_names(backend)


def _option_error(problem: Problem, option: str, chosen: Backend | None = None) -> UnsupportedError:
    able = able_backends(problem)
    if chosen and chosen.name not in [backend.name for backend in able]:
        able.append(chosen)
    spellings = {"feedback", "outcomes", "backend"}.union(*map(option_names, able))
    hint = "" if option in spellings else did_you_mean(option, sorted(spellings))
    subject = f"The {chosen.name} backend takes no" if chosen else 'No backend that "auto" may pick takes the'
    return UnsupportedError(f"{subject} option {option!r}.{hint} For {problem.name}: {_options_on_offer(able)}")


def _options_on_offer(able: list[Backend]) -> str:
    return "; ".join(f"{each.name} takes {', '.join(option_names(each)) or 'no option'}" for each in able) + "."


def _who_can(problem: Problem) -> str:
    able = [backend.name for backend in able_backends(problem)]
    if able:
        return f"These backends can take it: {', '.join(able)}."
    missing = "formulation() that states all its constraints" if problem.linear else "best()"
    return f"Give it a {missing}, or register a backend that supports it.{broken_plugins('backend')}"
