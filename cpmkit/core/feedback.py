"""Feedback models: what is seen after acting."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from cpmkit.core.arrays import Indices, as_count, as_floats
from cpmkit.core.errors import InputError
from cpmkit.core.state import Described
from cpmkit.core.views import NOTHING, Rows, Singles, Total, View


class Feedback(Described, ABC):
    """A rule that gives, for each action, the linear functions of the outcomes that are observed."""

    @abstractmethod
    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        """Return what playing `action` shows of `dim` outcomes."""


@dataclass(frozen=True)
class FullInformation(Feedback):
    """All outcomes are seen, in index order."""

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        return Singles(np.arange(dim))


@dataclass(frozen=True)
class SemiBandit(Feedback):
    """The outcome of each chosen element is seen, in the action's order."""

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        return Singles(action)


@dataclass(frozen=True)
class FullBandit(Feedback):
    """Only the action's total is seen."""

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        return Total(action)


@dataclass(frozen=True)
class Aggregate(Feedback):
    """One sum is seen: that of `size` chosen elements, the probe, which the learner picks.

    An action with fewer elements shows nothing. With `observers_only`, only `observer_set()`'s probes are answered.
    """

    size: int
    _: KW_ONLY
    observers_only: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", as_count(self.size, "Aggregate's size"))

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        if probe is None:
            return NOTHING
        return Singles(probe) if self.size == 1 else Total(probe)


@dataclass(frozen=True)
class LinearFeedback(Feedback):
    """Any linear feedback: `matrix_of(action)` gives a dense or sparse matrix with one column per outcome.

    It must give the same matrix for the same action each time. A matrix without rows, or None, means no feedback.
    The search for an observer set tries the actions in `observers` first: list the informative ones if they are rare.
    """

    matrix_of: Callable[[Indices], Any]
    _: KW_ONLY
    observers: Sequence[Sequence[int]] = ()

    def __post_init__(self) -> None:
        if not callable(self.matrix_of):
            raise InputError(
                "LinearFeedback takes a function of the action. For a fixed matrix, pass lambda action: M."
            )

    def __repr__(self) -> str:
        return f"LinearFeedback({getattr(self.matrix_of, '__name__', '...')})"

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        from scipy.sparse import csr_array, issparse

        given = self.matrix_of(action.copy())
        if given is None:
            return NOTHING
        name = f"matrix_of({action.tolist()})"
        if not issparse(given):
            given = as_floats(given, name)
            if given.shape == (0,):
                return NOTHING
        if given.ndim != 2 or given.shape[1] != dim:
            raise InputError(f"{name} has shape {given.shape}. It needs one row per observed value and {dim} columns.")
        matrix = csr_array(given, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return Rows(as_floats(matrix.data, name), matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64))
