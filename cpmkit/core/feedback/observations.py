"""Checks on what users report, made before a learner sees any of it."""

from collections.abc import Iterable
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from numpy import fromiter, ndarray

from cpmkit.core.arrays import Floats, Indices, Mask, as_positive
from cpmkit.core.errors import FeedbackError, InputError
from cpmkit.core.feedback.clicks import Cascade, Clicks, cascade_to
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.feedback.views import Singles, Total, View
from cpmkit.core.labelled import by_probe
from cpmkit.core.labels import Labels, abridged

_FLOAT = np.dtype(np.float64)
_ROUNDING = 1e-9
# Up to this many values, plain Python beats NumPy's overhead per call.
_FEW = 40
MOST_COUNTED = 1e12
_NUMBERS = frozenset({float, int, bool, np.float64, np.int64, np.bool_})


class Answered(NamedTuple):
    """The rows that came; their values; their counts, or None if all are 1; and which they are, or None if all."""

    seen: View
    values: Floats
    counts: Floats | None
    came: Mask | None


class ObservationChecker:
    """Turns an observation into floats, or refuses it with a message that names the value."""

    def __init__(self, outcomes: Outcomes, labels: Labels, feedback: object = None) -> None:
        self._outcomes, self._labels = outcomes, labels
        self._clicks = feedback if isinstance(feedback, Clicks) else None
        self._low, self._high = outcomes.bounds(len(labels))
        self._strict = outcomes.out_of_range == "raise"
        # A single outcome between these two is valid for every element.
        self._always_valid = (float(self._low.max()), float(self._high.min())) if self._strict else (-1e100, 1e100)
        # Nobody need report an outcome whose range is a single value.
        self._has_known = bool((self._low == self._high).any())

    def plain_values(self, view: View, observation: Any) -> Floats | None:
        """Return the values of a short, whole observation that is clearly valid. None leaves it to `rows`."""
        size, (low, high) = view.size, self._always_valid
        if type(view) is Total:
            low, high = low * len(view.elements), high * len(view.elements)
        elif type(view) is not Singles or not 0 < size <= _FEW:
            return None
        if (kind := type(observation)) is ndarray:
            entries = observation.tolist() if observation.ndim == 1 and observation.dtype is _FLOAT else ()
        elif kind is dict and len(observation) == len(view.elements):
            entries = [*map(observation.get, self._labels.take(view.elements))]
        else:
            entries = observation if kind is list or kind is tuple else (observation,)
        if len(entries) != size:
            return None
        for each in entries:
            if not (type(each) in _NUMBERS and low <= each <= high):
                return None
        values: Floats = observation if kind is ndarray else fromiter(entries, _FLOAT, size)
        return None if self._clicks is not None and self._clicks.fault(values) else values

    def rows(self, view: View, observation: Any, counts: Any, source: int | str) -> Answered:
        """Check any observation. `source` is a decision's id, or a name for the data."""
        if type(observation) is np.ndarray and observation.dtype is _FLOAT and observation.shape == (view.size,):
            seen, values, came = view, observation, None
        else:
            seen, values, came = self._answered(view, observation, source)
        if self._clicks is not None and not isinstance(source, str) and (fault := self._clicks.fault(values)):
            raise _refusal(source, f": {fault[0]}", fault[1])
        if type(seen) is not Singles or not self.all_within(seen.elements, values):
            self._check_range(seen, values, source)
        counted = None if counts is None or not seen.size else self._counts(view, counts, came, source)
        return Answered(seen, values, counted, came)

    def _counts(self, view: View, counts: Any, came: Mask | None, source: int | str) -> Floats | None:
        if type(counts) in (int, float) and 1 < counts <= MOST_COUNTED:
            return np.full(view.size if came is None else np.count_nonzero(came), float(counts))
        try:
            given = np.array(by_probe(counts, view, self._labels, "counts", missing=None), dtype=object)
            if given.shape not in ((), (view.size,)):
                raise InputError(f"counts must be one number or one per value ({view.size:,}), not {given.size:,}.")
            given = np.broadcast_to(given, view.size)[slice(None) if came is None else came]
            counted = [1.0 if each is None else as_positive(each, "Each count") for each in given]
            if max(counted) > MOST_COUNTED:
                raise InputError(f"A count of {max(counted):g} is above the limit of {MOST_COUNTED:g}.")
        except InputError as error:
            raise FeedbackError(f"{_origin(source)}: {error} Nothing was recorded.") from None
        return None if set(counted) == {1.0} else np.array(counted)

    def all_within(self, elements: Indices, values: Floats) -> bool:
        """Return whether these single outcomes are all numbers within their ranges."""
        if (
            not len(values)
            or self._always_valid[0] <= values[values.argmin()] <= values[values.argmax()] <= self._always_valid[1]
        ):
            return True
        return bool(((self._low[elements] <= values) & (values <= self._high[elements])).all())

    def clicked(self, view: View, labels: Any, source: int) -> list[float | None]:
        """Return the observation in which these elements got a 1, and the others that were looked at a 0."""
        if not isinstance(view, Singles):
            raise _refusal(source, " wants a sum, and clicked= gives single values", "Tell that sum.")
        try:
            hit = set(self._labels.locate(labels).tolist())
        except InputError as error:
            raise _refusal(
                source, f", clicked: {str(error).rstrip('.')}", "List the labels that were clicked."
            ) from None
        shown = view.elements.tolist()
        if strays := sorted(hit.difference(shown)):
            raise _refusal(
                source, f" did not show {abridged(self._labels.take(np.array(strays)))}", "Check the decision's id."
            )
        if isinstance(self._clicks, Cascade):
            return cascade_to(min(map(shown.index, hit), default=None), len(shown))
        return [float(each in hit) for each in shown]

    def in_order(self, view: View, observation: Any, source: int | str) -> Any:
        """Return an observation that comes by label in the order of the rows, with None for what it leaves out."""
        try:
            return by_probe(observation, view, self._labels, "the observation", missing=None)
        except InputError as error:
            raise FeedbackError(f"{_origin(source)}: {error} Nothing was recorded.") from None

    def _answered(self, view: View, observation: Any, source: int | str) -> tuple[View, Floats, Mask | None]:
        if observation is ...:
            raise _refusal(source, ": no observation was given", "Give one number per probe, or total=.")
        if type(observation) is not list:
            observation = self.in_order(view, observation, source)
        if isinstance(observation, np.ndarray | np.generic):
            observation = observation.tolist()
        if observation is None:
            observation = [None] * view.size
        elif isinstance(observation, Number):
            observation = [observation]
        if isinstance(observation, str | bytes | set | frozenset) or not isinstance(observation, Iterable):
            raise _refusal(source, f": got a {type(observation).__name__}", "Give a list with one number per probe.")
        entries = self._with_known(view, list(observation), source)
        if len(entries) != view.size:
            cure = (
                "Give one number per probe, and None for one that never came." if view.size else "Give an empty list."
            )
            raise _refusal(source, f": expected {view.size} value(s), got {len(entries)}", cure)
        for row, entry in enumerate(entries):
            if entry is None or type(entry) in _NUMBERS:
                continue
            if not isinstance(entry, Number) or isinstance(entry, complex):
                raise _refusal(
                    source, f", {self._name(view, row)}: {entry!r} is not a number", "Give a number, or None."
                )
        numbers = [entry for entry in entries if entry is not None]
        came = np.array([entry is not None for entry in entries]) if len(numbers) < len(entries) else None
        try:
            return view if came is None else view.select(came), np.array(numbers, dtype=np.float64), came
        except OverflowError:
            raise _refusal(source, ": a value is too large", "Check its units.") from None

    def _with_known(self, view: View, entries: list[Any], source: int | str) -> list[Any]:
        """Fill in a decision's missing values that could only have been one number."""
        if not self._has_known or isinstance(source, str) or len(entries) != view.size:
            return entries
        ends = zip(entries, *(each.tolist() for each in view.bounds(self._low, self._high)), strict=True)
        return [low if entry is None and low == high else entry for entry, low, high in ends]

    def _check_range(self, view: View, values: Floats, source: int | str) -> None:
        # Beyond 1e100, a squared value overflows and would spoil all that was learnt.
        sane = np.abs(values) <= 1e100
        if np.count_nonzero(sane) != view.size:
            row = int(sane.argmin())
            fault = f", {self._name(view, row)}: {values[row]} is not a usable number"
            raise _refusal(source, fault, "Give None for a value that never came.")
        if (reason := view.fault(values)) is not None:
            raise _refusal(source, f": {reason}", "Correct it and tell again.")
        if not self._strict:
            return
        low, high = view.bounds(self._low, self._high)
        excess = np.maximum(low - values, values - high)
        if not np.count_nonzero(excess > 0):
            return
        outside = excess > _ROUNDING * (np.abs(low) + np.abs(high))
        if outside.any():
            row = int(outside.argmax())
            allowed = f"{low[row]:g} to {high[row]:g}, its range under {self._outcomes!r}"
            fault = f", {self._name(view, row)}: {values[row]:.12g} is outside {allowed}"
            raise _refusal(source, fault, 'Widen the range, or pass out_of_range="accept".')

    def _name(self, view: View, row: int) -> str:
        _, elements, starts = view.compressed()
        labels = self._labels.take(elements[starts[row] : starts[row + 1]])
        return f"element {labels[0]!r}" if len(labels) == 1 else f"the sum over {abridged(labels)}"


def _refusal(source: int | str, fault: str, cure: str) -> FeedbackError:
    return FeedbackError(f"{_origin(source)}{fault}. Nothing was recorded. {cure}")


def _origin(source: int | str) -> str:
    return source if isinstance(source, str) else f"Decision {source}"
