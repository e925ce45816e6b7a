"""A round's situation in words."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from cpmkit.core.arrays import Indices, Label
from cpmkit.core.problem import _LIMITS
from cpmkit.core.situation import Situation
from cpmkit.io.elements import ElementColumns
from cpmkit.sheets import settings
from cpmkit.sheets.wording import counted, some_of

_MOST_NAMED = 20


def caption(situation: Situation, columns: ElementColumns) -> str:
    """Word all that differs from a usual round."""
    parts = [*_context(situation), *_changes(situation, columns)]
    if len(situation.include):
        parts.append(f"pinned: {some_of(columns.problem.labels.take(situation.include), _MOST_NAMED)}")
    if len(situation.audited):
        parts.append(f"to audit: {some_of(columns.problem.labels.take(situation.audited), _MOST_NAMED)}")
    if situation.extra_budget:
        parts.append(f"extra budget: {situation.extra_budget:,.10g}")
    if situation.costs is not None and situation.costs.any():
        parts.append(f"known costs for {counted(int(np.count_nonzero(situation.costs)), 'element')}")
    if len(situation.exclude):
        parts.append(f"absent: {some_of(absent_names(situation.exclude, columns), _MOST_NAMED)}")
    return "; ".join(parts)


def _context(situation: Situation) -> Iterator[str]:
    if isinstance(context := situation.context, dict):
        for name, value in sorted(context.items()):
            yield f"{name}={value}" if isinstance(value, str) else f"{name}={value:.12g}"
    elif context is not None:
        yield "context: " + ", ".join(f"{each:.6g}" for each in context)


def _changes(situation: Situation, columns: ElementColumns) -> Iterator[str]:
    changes = {} if situation.variant is None else dict(situation.variant.changes)
    changes.pop(_LIMITS, None)
    if changes:
        yield from settings.described(columns.problem, changes)
    if situation.variant is not None:
        yield from map(str, situation.variant.problem.sum_limits[len(columns.problem.sum_limits) :])


def absent_names(exclude: Indices, columns: ElementColumns) -> list[Label]:
    """Name a worker or a node in place of all their elements."""
    labels, width = columns.problem.labels, len(columns.required)
    if width == 1:
        return labels.take(exclude)

    def members(label: Label) -> list[tuple[int, Label]]:
        return [(0 if columns.is_graph else place, name) for place, name in enumerate(columns.cells(label)[:width])]

    gone = labels.take(exclude)
    holding: dict[tuple[int, Label], set[Label]] = defaultdict(set)
    for label in gone:
        for member in members(label):
            holding[member].add(label)
    names, left = [], set(gone)
    for (place, name), held in sorted(holding.items(), key=lambda each: -len(each[1])):
        usual = sum(len(columns.holding[each][name]) for each in ((0, 1) if columns.is_graph else (place,)))
        if len(held) == usual > 1 and not held.isdisjoint(left):
            names.append(name)
            left -= held
    return [*names, *(label for label in gone if label in left)]
