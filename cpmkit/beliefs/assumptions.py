"""Turns an oracle and a user's options into the assumptions of a belief."""

import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Label, as_floats, as_positive
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.clicks import Cascade
from cpmkit.core.labelled import by_label
from cpmkit.core.labels import Grouping, Labels, as_label
from cpmkit.core.limits import check_size
from cpmkit.core.oracle import OracleSpec

Prior: TypeAlias = tuple[ArrayLike, ArrayLike]
Groups: TypeAlias = Sequence[Mapping[Any, Iterable[Label]] | str]
# A NumPy array, or a SciPy sparse array in rows.
Matrix: TypeAlias = Any

MAX_FEATURES = 3000
# Beyond this or its inverse, the posterior's products of squares leave the range of floats.
_LARGEST = 1e50


@dataclass(frozen=True, eq=False, kw_only=True)
class Assumptions:
    """What is taken as given before any data.

    Attributes:
        low: The lower end of each outcome's range.
        high: The upper end.
        span: The width of each range. Only the ratios between elements matter, once the data show a scale.
        width: Each outcome's noise is proportional to this: its span, or its known standard deviation.
        noise_known: Whether `width` is the standard deviation itself.
        prior: The user's means and standard deviations: of the outcomes or, with features, of their weights.
        features: A row for each outcome, or None.
        groupings: Sets of groups whose members are expected to be alike.
        literal: Whether the prior is taken at its word, and nothing is added to it.
        one_hot: Whether each outcome vector has a single 1, so that the means sum to 1.
        censored: Whether a round shows no more values after its first 1.
        half_life: The age in rounds at which an observation counts half, or None if drift is to be learnt.
        sign: 1 if lower outcomes are better, else -1.
        strict: Whether no outcome can lie outside its range.
    """

    low: Floats
    high: Floats
    span: Floats
    width: Floats
    noise_known: bool = False
    prior: tuple[Floats, Floats] | None = None
    features: Matrix = None
    groupings: Sequence[Grouping] = ()
    literal: bool = False
    one_hot: bool = False
    censored: bool = False
    half_life: float | None = None
    sign: float = 1.0
    strict: bool = False

    @property
    def fading(self) -> float:
        """The rate at which evidence loses its weight, each round."""
        return math.log(2) / (self.half_life or math.inf)


def assume(
    oracle: OracleSpec,
    *,
    prior: Prior | None = None,
    features: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    half_life: float | None = None,
    groups: Groups | None = None,
    literal: bool = False,
) -> Assumptions:
    """Check the options, and add what the oracle tells."""
    assert oracle.outcomes is not None
    labels = oracle.problem.outcome_labels
    low, high = oracle.outcomes.bounds(oracle.outcome_dim)
    width = span = high - low
    if 0 < span.max() < 1 / _LARGEST:
        raise InputError(
            f"The outcomes' range is under {1 / _LARGEST:g} wide, too small to compute with. Use smaller units."
        )
    if oracle.outcomes.out_of_range == "accept":
        # An outcome whose range is a single point is then not certain to stay there.
        span[span == 0] = span[span > 0].min()
    matrix = None if features is None else as_features(features, labels)
    subjects = (labels, "element") if matrix is None else (_names(features, matrix), "feature")
    if noise is not None:
        width = _per(noise, labels, "noise", "element")
        if width.min() < 1 / _LARGEST:
            raise InputError(
                f"noise is the standard deviation of one outcome, and must be above zero: at least {1 / _LARGEST:g}."
            )
    # A game that can encode its signals draws one of its columns each round.
    one_hot = oracle.payoffs is not None and hasattr(oracle.problem, "encode")
    return Assumptions(
        low=low,
        high=high,
        span=span,
        width=width,
        noise_known=noise is not None,
        prior=None if prior is None else _as_prior(prior, *subjects),
        features=matrix,
        groupings=[] if literal else _groupings(as_groups(groups, labels) or [], labels),
        literal=literal or one_hot,
        one_hot=one_hot,
        censored=isinstance(oracle.feedback, Cascade),
        half_life=half_life if half_life is None or _is_infinite(half_life) else as_positive(half_life, "half_life"),
        sign=float(oracle.outcomes.sign),
        strict=oracle.outcomes.out_of_range == "raise",
    )


def _is_infinite(number: object) -> bool:
    return isinstance(number, float) and number == math.inf


def as_features(features: Any, labels: Labels, count: int | None = None) -> Matrix:
    """Return a checked copy with one row per element, and `count` columns if that is given."""
    # A sparse matrix can only exist once SciPy's module is loaded, which is slow.
    if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(features):
        if features.ndim != 2 or features.shape != (len(labels), count or features.shape[1]):
            raise InputError(f"features must have shape ({len(labels)}, {count or 'any'}), but has {features.shape}.")
        matrix = sparse.csr_array(features)
        matrix = sparse.csr_array((as_floats(matrix.data, "features"), matrix.indices, matrix.indptr), matrix.shape)
    else:
        matrix = as_floats(by_label(features, labels, "features", axis=0), "features", shape=(len(labels), count))
    if not matrix.shape[1]:
        raise InputError("features has no columns. Give at least one, or leave it out.")
    check_size(matrix.shape[1], MAX_FEATURES, "features", "Keep the most useful ones, or pass categories as groups=.")
    return matrix.copy()


def as_groups(groups: Any, labels: Labels) -> list[dict[Label, list[Label]] | str] | None:
    """Return a checked copy in plain data: each grouping is a side's name, or maps groups' names to their labels."""
    if groups is None:
        return None
    checked: list[dict[Label, list[Label]] | str] = []
    for number, given in enumerate(groups if isinstance(groups, list | tuple) else [groups]):
        if isinstance(given, str) and given in labels.sides():
            checked.append(given)
            continue
        if not isinstance(given, Mapping):
            sides = "".join(f", or {side!r}" for side in labels.sides())
            raise InputError(
                f"groups[{number}] must be a dict from each group's name to its labels{sides}, not {given!r:.60}."
            )
        checked.append(members := {})
        for name, listed in given.items():
            try:
                members[as_label(name)] = labels.take(np.unique(labels.locate(listed)))
            except InputError as error:
                raise InputError(f"groups[{number}][{name!r}]: {error}") from None
    return checked


def _groupings(groups: list[dict[Label, list[Label]] | str], labels: Labels) -> list[Grouping]:
    """Return the problem's own sides, which need no asking, and the user's groupings."""
    found = list(labels.sides().values())
    for given in groups:
        if isinstance(given, dict) and given:
            members = [labels.locate(each) for each in given.values()]
            owners = np.repeat(np.arange(len(members)), [len(each) for each in members])
            found.append(Grouping(list(given), np.concatenate(members), owners))
    return found


def dense(matrix: Matrix) -> Floats:
    """Return either kind of matrix as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())


def _names(features: Any, matrix: Matrix) -> Labels:
    """Return a DataFrame's column names, by which a prior may go, or else the columns' numbers."""
    named = hasattr(features, "columns") and len(set(features.columns)) == matrix.shape[1]
    return Labels(features.columns if named else matrix.shape[1])


def _as_prior(prior: Any, labels: Labels, unit: str) -> tuple[Floats, Floats]:
    if not isinstance(prior, tuple | list) or len(prior) != 2:
        raise InputError(f"prior must be a pair (mean, sd), each one number or one per {unit}.")
    mean, sd = _per(prior[0], labels, "The prior's mean", unit), _per(prior[1], labels, "The prior's sd", unit)
    if sd.min() < 0 or sd.max() == 0:
        raise InputError("The prior's sd must not be negative, nor zero throughout: then nothing could be learnt.")
    return mean, sd


def _per(value: ArrayLike, labels: Labels, name: str, unit: str) -> Floats:
    array, count = as_floats(by_label(value, labels, name), name), len(labels)
    if array.shape not in ((), (count,)):
        raise InputError(f"{name} must be one number or one per {unit} ({count:,}), but has shape {array.shape}.")
    if np.abs(array).max() > _LARGEST:
        raise InputError(f"{name} is above {_LARGEST:g}, too large to compute with. Give a realistic size.")
    return np.full(count, array)
