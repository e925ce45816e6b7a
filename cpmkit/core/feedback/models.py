"""Feedback models: what is seen after acting."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from cpmkit.core.arrays import Indices, as_count, as_floats, as_option
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.views import NOTHING, Rows, Singles, Total, View
from cpmkit.core.state import Described


@dataclass(frozen=True, kw_only=True)
class FeedbackTraits:
    """What a learner may rely on about a feedback model. The defaults promise nothing, and are always safe.

    Attributes:
        shows: `"all"` outcomes, in index order; the `"chosen"` ones, in the action's order; their `"total"`; a
            `"probe"` that the learner picks among them; `"clicks"`, for `Cascade` and `PositionBias`; or anything
            `"other"`.
        singles: Whether each row shows one outcome by itself.
        shows_payoff: Whether playing an action again and again reveals its own payoff.
        probe_size: How many elements a probe has.
        observers_only: Whether only the probes of the oracle's observer set are answered.
    """

    shows: str = "other"
    singles: bool = False
    shows_payoff: bool = False
    probe_size: int = 0
    observers_only: bool = False

    def __post_init__(self) -> None:
        as_option(self.shows, "shows", ("all", "chosen", "total", "probe", "clicks", "other"))
        if (self.shows == "probe") != bool(as_count(self.probe_size, "probe_size", least=0)):
            raise InputError('shows="probe" and a probe_size above zero go together. Give both, or neither.')


class Feedback(Described, ABC):
    """A rule that gives, for each action, the linear functions of the outcomes that are observed.

    A subclass writes `view`, and may state its `traits`. Once it is registered, it can be saved if it keeps each
    constructor argument in an attribute of the same name.
    """

    @property
    def traits(self) -> FeedbackTraits:
        """What learners may rely on. A subclass inherits them, unless it overrides `view`."""
        return FeedbackTraits()

    @abstractmethod
    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        """Return what playing `action` shows of `dim` outcomes."""


@dataclass(frozen=True)
class FullInformation(Feedback):
    """All outcomes are seen, in index order."""

    traits = FeedbackTraits(shows="all", singles=True, shows_payoff=True)

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        return Singles(np.arange(dim))


@dataclass(frozen=True)
class SemiBandit(Feedback):
    """The outcome of each chosen element is seen, in the action's order."""

    traits = FeedbackTraits(shows="chosen", singles=True, shows_payoff=True)

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        return Singles(action)


@dataclass(frozen=True)
class FullBandit(Feedback):
    """Only the action's total is seen."""

    traits = FeedbackTraits(shows="total", shows_payoff=True)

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

    @property
    def traits(self) -> FeedbackTraits:
        return FeedbackTraits(
            shows="probe",
            singles=self.size == 1,
            shows_payoff=not self.observers_only,
            probe_size=self.size,
            observers_only=bool(self.observers_only),
        )

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        if probe is None:
            return NOTHING
        return Singles(probe) if self.size == 1 else Total(probe)


@dataclass(frozen=True)
class Audit(Feedback):
    """The outcomes of `size` chosen elements are seen, each by itself. The learner picks which.

    An action with fewer elements shows all of them.
    """

    size: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", as_count(self.size, "Audit's size"))

    @property
    def traits(self) -> FeedbackTraits:
        return FeedbackTraits(shows="probe", singles=True, shows_payoff=True, probe_size=self.size)

    def view(self, action: Indices, probe: Indices | None, dim: int) -> View:
        return NOTHING if probe is None else Singles(probe)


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


def traits_of(feedback: Feedback) -> FeedbackTraits:
    """Return the traits that can be trusted: those inherited from above a new `view` may not describe its rows."""
    nearest = next(vars(kind) for kind in type(feedback).__mro__ if {"view", "traits"} & vars(kind).keys())
    return feedback.traits if "traits" in nearest else replace(feedback.traits, singles=False, shows_payoff=False)
