"""Observers that recover sums of outcomes only: linear algebra over the actions, by oracle calls."""

from collections.abc import Callable, Iterable

import numpy as np

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.limits import check_size
from cpmkit.core.observers.search import ActionSearch

MAX_ENTANGLED = 2_500
MAX_ENTANGLED_WHEN_HARD = 250

_TOLERANCE = 1e-7
# A swap must grow the basis's volume by this factor, which bounds both the swaps and any action's coefficients.
_WORTH_A_SWAP = 1.5
_SAMPLES_PER_ELEMENT = 20


class Span:
    """A growing linear subspace."""

    def __init__(self, dim: int, *, hard: bool = False) -> None:
        limit = MAX_ENTANGLED_WHEN_HARD if hard else MAX_ENTANGLED
        cure = "Thompson needs no observer set for total-only feedback; or observe smaller sums."
        check_size(dim, limit, "outcomes that are seen only in overlapping sums", cure)
        self._basis = np.zeros((dim, dim))
        self.rank = 0

    def beyond(self, vector: Floats) -> Floats:
        """Return the part of the vector that is orthogonal to the span: all zeros if it lies within."""
        basis = self._basis[: self.rank]
        rest = vector - (basis @ vector) @ basis
        rest -= (basis @ rest) @ basis
        return rest if np.linalg.norm(rest) > _TOLERANCE * np.linalg.norm(vector) else np.zeros_like(rest)

    def add(self, vector: Floats) -> bool:
        """Take the vector in, and return whether the span grew."""
        rest = self.beyond(vector)
        if not rest.any():
            return False
        self._basis[self.rank] = rest / np.linalg.norm(rest)
        self.rank += 1
        return True

    def random_beyond(self, rng: np.random.Generator) -> Floats:
        """Return a direction along which, almost surely, every vector outside the span has a component."""
        direction = self.beyond(rng.standard_normal(len(self._basis)))
        return np.where(np.abs(direction) > 1e-12, direction, 0)


def grow(
    span: Span,
    rng: np.random.Generator,
    extremes: Callable[[Floats], Iterable[Indices]],
    vector: Callable[[Indices], Floats],
    enough: Floats | None = None,
) -> list[Indices]:
    """Add actions until the span holds all that `extremes` can reach, or the vector `enough`. Return those added."""
    added: list[Indices] = []
    while (enough is None or span.beyond(enough).any()) and (direction := span.random_beyond(rng)).any():
        new = [action for action in extremes(direction) if span.add(vector(action))]
        if not new:
            break
        added += new
    return added


def spanner(search: ActionSearch) -> list[Indices]:
    """Return a barycentric spanner (Awerbuch and Kleinberg): a basis in which every action has small coefficients."""
    dim = search.oracle.outcome_dim
    span = Span(dim, hard=search.hard)
    pool = [search.sample() for _ in range(_SAMPLES_PER_ELEMENT * dim if search.hard else 1)]
    basis = [action for action in pool if span.add(search.vector(action))]
    basis += grow(span, search.rng, search.extremes, search.vector, _generic_flow(search) if search.hard else None)
    if not basis:
        return []
    if not search.hard:
        return _well_conditioned(basis, search.extremes, search.vector)
    # Exact swaps would each be an NP-hard search, so the coefficients are small for the sampled actions only.
    pool += basis
    vectors = np.array([search.vector(action) for action in pool])
    return _well_conditioned(basis, lambda direction: [pool[np.abs(vectors @ direction).argmax()]], search.vector)


def _generic_flow(search: ActionSearch) -> Floats | None:
    """Return a random solution of the formulation's equations, on the elements that some action uses, if known.

    Every action solves them, so a span that holds this holds them all. To prove that by a search would be NP-hard.
    """
    from scipy.linalg import null_space

    model, dim, problem = search.formulation, search.oracle.dim, search.oracle.problem
    if model is None or problem.payoffs is not None or model.width > MAX_ENTANGLED:
        return None
    try:
        used = np.flatnonzero([problem.action_through(element) is not None for element in range(dim)])
    except NotImplementedError:
        return None
    equal, columns = np.flatnonzero(model.lower == model.upper), np.append(used, np.arange(dim, model.width))
    # The last unknown scales the right-hand sides.
    solutions = null_space(np.column_stack([model.matrix[equal][:, columns].toarray(), model.lower[equal]]))
    flow = np.zeros(dim)
    flow[used] = solutions[: len(used)] @ np.random.default_rng(0).standard_normal(solutions.shape[1])
    return flow


def _well_conditioned(
    basis: list[Indices], extremes: Callable[[Floats], Iterable[Indices]], vector: Callable[[Indices], Floats]
) -> list[Indices]:
    swapped = True
    while swapped:
        swapped = False
        coordinates = np.linalg.pinv(np.array([vector(action) for action in basis]).T)
        for position in range(len(basis)):
            for action in extremes(coordinates[position].copy()):
                coefficients = coordinates @ vector(action)
                if abs(coefficients[position]) > _WORTH_A_SWAP:
                    pivot = coordinates[position] / coefficients[position]
                    coordinates -= np.outer(coefficients, pivot)
                    coordinates[position], basis[position], swapped = pivot, action, True
    return basis
