"""Lays out the parts that groups, features and a prior add to the model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cpmkit.beliefs import model
from cpmkit.beliefs.assumptions import Assumptions, Matrix, dense
from cpmkit.beliefs.model import Expectation
from cpmkit.beliefs.records import Design
from cpmkit.core.arrays import Floats, Label

# The standard deviation of a uniform distribution, in spans.
_UNIFORM = 12**-0.5

# The rows, columns and values of a sparse matrix.
_Entries: TypeAlias = tuple[Any, Any, Any]


class FactorBlock(NamedTuple):
    """Shared factors that have one variance.

    Attributes:
        name: Stays the same through a migration.
        size: The number of factors.
        expected: Their variance.
        responds: What the variance of their responses to the context is measured in, or None if they have none.
        groups: The names of the groups, if they are groups. Those, and the level, may move and jump.
    """

    name: str
    size: int
    expected: Expectation
    responds: Expectation | None = None
    groups: Sequence[Label] | None = None


class Layout:
    """The model's parts for one problem. Its units are the elements, then any features' weights and their intercept.

    Attributes:
        own: The variance of the elements' own parts.
        blocks: The level, then the groupings, then any features.
        free_level: Whether nothing is assumed of the level, so that it starts at the data's centre.
        watched: The number of factors that are the level or groups.
        members: For each of these, the number of its elements.
    """

    def __init__(self, assumed: Assumptions) -> None:
        features, span = assumed.features, assumed.span
        self.assumed, self.dim = assumed, len(span)
        extra = 0 if features is None else features.shape[1] + 1
        stated = model.LITERAL if assumed.literal else model.STATED
        # Ranges that differ say how elements compare. One range for all says nothing that the data will not.
        offset = assumed.low if np.ptp(assumed.low) or np.ptp(assumed.high) else np.zeros(self.dim)
        spread, self.own, level, groups = span, model.OWN, model.LEVEL, model.GROUPS
        weights: tuple[Matrix, Expectation] | None = None
        if assumed.prior is not None or assumed.literal:
            mean, sd = assumed.prior or prior_from_ranges(assumed)
            if features is not None:
                offset, level = np.concatenate([features @ mean, mean]), model.OWN
                spread = np.zeros(self.dim) if assumed.literal else span
                weights = _with_weights(features, sd, np.zeros(len(sd))), stated
            elif assumed.one_hot:
                offset, spread = mean - mean.mean() + 1 / self.dim, np.zeros(self.dim)
                weights = (np.eye(self.dim) - 1 / self.dim) * sd, stated
            else:
                offset, spread, self.own, level, groups = mean, sd, stated, model.STATED_LEVEL, model.STATED_GROUPS
        elif features is not None:
            weights = _standardised(features, span), model.FEATURES._replace(size=model.FEATURES.size / (extra - 1))
            self.own = model.LEFT_OUT

        self.units, self.free_level = self.dim + extra, level is model.LEVEL and not assumed.literal
        self.blocks = [
            FactorBlock(
                "level",
                1,
                Expectation(0, np.inf) if assumed.literal else level,
                self.own if self.own.stated else model.OWN,
            )
        ]
        entries: list[_Entries] = []
        members = [np.array([self.dim])]
        for number, (names, elements, owners) in enumerate(assumed.groupings):
            # One group for all is the level, and a group for each is the element's own part.
            if len(names) < len(elements) and (len(names) > 1 or len(elements) < self.dim):
                entries.append((elements, (owners + self._factors()).astype(np.int32), spread[elements]))
                members.append(np.bincount(owners, minlength=len(names)))
                self.blocks.append(FactorBlock(f"groups {number}", len(names), groups, None, names))
        self.watched, self.members = self._factors(), np.concatenate(members)
        spread, width = _padded(spread, self.units), _padded(assumed.width, self.units)
        on_level = np.append(spread[:-1], spread[: self.dim].mean()) if extra else spread
        if assumed.prior is None and (known := np.flatnonzero(assumed.low == assumed.high)).size:
            # Where values may leave their ranges, a known one has a spread, but is still expected at its own value.
            (on_level := on_level.copy())[known] = 0.0
        fixed = _padded(offset, self.units), on_level, spread, width, assumed.low, assumed.high
        self._design = self._without_features = Design(*fixed, *_compressed(entries, self.units))
        if weights is not None:
            entries.append(_entries(weights[0], self._factors()))
            self.blocks.append(FactorBlock("features", weights[0].shape[1], weights[1], weights[1]))
            self._design = Design(*fixed, *_compressed(entries, self.units))

    def design(self, departed: int, *, features: bool = True) -> Design:
        """Return the arrays, with units for departed elements. Those have only a part of their own."""
        design = self._design if features else self._without_features
        if not departed:
            return design
        size = self.units + departed
        return replace(
            design,
            offset=_padded(design.offset, size),
            level=_padded(design.level, size),
            spread=np.append(design.spread, np.ones(departed)),
            width=_padded(design.width, size),
            starts=np.append(design.starts, np.full(departed, design.starts[-1])),
        )

    def groups(self) -> list[tuple[str, Label]]:
        """Return the block and the name of each group, in the order of their factors."""
        return [(block.name, name) for block in self.blocks for name in block.groups or ()]

    def _factors(self) -> int:
        return sum(block.size for block in self.blocks)


def prior_from_ranges(assumed: Assumptions) -> tuple[Floats, Floats]:
    """Return a prior that aims at the middle of the ranges, and lets any one element or feature span them."""
    middle, span = (assumed.low + assumed.high) / 2, assumed.span
    if assumed.features is None:
        return middle, _UNIFORM * span
    size, variation = _sizes(assumed.features)
    scaled = assumed.features * (1 / size)
    ridge = dense(scaled.T @ scaled) + 0.01 * len(span) * np.eye(len(size))
    # A feature such as the year varies little for its size, and the intercept must be able to make up for it.
    reach = np.sqrt(np.mean(span**2) / 4 + np.mean(middle**2)) / size
    varies = variation > 0
    reach[varies] = np.maximum(reach[varies], _UNIFORM * span.mean() / variation[varies])
    reach[~varies] = (reach * size).max() / size[~varies]
    return np.linalg.solve(ridge, scaled.T @ middle) / size, reach


def _sizes(features: Matrix) -> tuple[Floats, Floats]:
    """Return each column's root mean square, or 1 for zeros; and its standard deviation, or 0 for a constant."""
    squares, mean = (features**2).mean(axis=0), features.mean(axis=0)
    size, variation = np.sqrt(squares), np.sqrt(np.maximum(squares - mean**2, 0))
    return np.where(size > 0, size, 1.0), np.where(variation > 1e-6 * size, variation, 0.0)


def _standardised(features: Matrix, span: Floats) -> Matrix:
    """Return effects that do not depend on the features' units. Centring would fill a sparse matrix."""
    size, variation = _sizes(features)
    centre = np.zeros(len(size))
    if isinstance(features, np.ndarray):
        centre, size = features.mean(axis=0), np.where(variation > 0, variation, size)
        features = features - centre
    # An outcome whose range is a single point stays there.
    return _with_weights(features * (span > 0)[:, None], span.mean() / size, -centre)


def _with_weights(features: Matrix, scale: Floats, intercept: Floats) -> Matrix:
    """Return the effect of each feature on the means, on its own weight and on the intercept."""
    from scipy.sparse import csr_array, diags_array, vstack

    return vstack([csr_array(features * scale), diags_array(scale), csr_array([intercept * scale])])


def _entries(matrix: Matrix, first: int) -> _Entries:
    from scipy.sparse import coo_array

    found = coo_array(matrix)
    return found.row, found.col + first, found.data


def _compressed(entries: list[_Entries], units: int) -> tuple[Matrix, Matrix, Floats]:
    rows, factors, loads = (np.concatenate([np.zeros(0, np.int32), *(each[i] for each in entries)]) for i in range(3))
    order, starts = rows.argsort(kind="stable"), np.zeros(units + 1, np.int32)
    np.cumsum(np.bincount(rows, minlength=units), out=starts[1:])
    return starts, factors[order].astype(np.int32, copy=False), loads[order].astype(np.float64, copy=False)


def _padded(values: Floats, size: int) -> Floats:
    return values if len(values) == size else np.concatenate([values, np.zeros(size - len(values))])
