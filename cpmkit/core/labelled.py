"""Values that come with labels, as in a dict or a pandas Series, put in the order that a problem expects."""

import sys
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cpmkit.core.arrays import Floats, Indices, Label, as_floats
from cpmkit.core.errors import InputError
from cpmkit.core.labels import Labels, abridged, as_label

_PLAIN = (np.ndarray, list, tuple, float, int, type(None))
_EITHER_WAY = "To go by label, pass a dict (.to_dict()). To go by position, pass an array (.to_numpy())."


class HasRows(Protocol):
    """A feedback `View`."""

    def rows(self) -> Iterator[tuple[Indices, Floats]]: ...


@dataclass(frozen=True, eq=False)
class Keyed:
    """A mapping or a pandas object taken apart, so that it can wait until the problem is known.

    Attributes:
        keys: The mapping's keys, or the index.
        values: One for each key.
        binding: Whether the keys must be labels. An index may be left over from something else.
        across: The other index of a square table, which tells if it lies on its side.
    """

    keys: Sequence[Label]
    values: Any
    binding: bool
    across: Sequence[Label] = ()


def by_label(values: Any, labels: Labels, name: str, *, axis: int | None = None, missing: Any = ...) -> Any:
    """Return a mapping's or a Series' values in the order of `labels`, and anything else as it is.

    A Series goes by label if its index holds labels, and by position if it holds none, or only integers. Integers
    that are the labels in another order could mean either, and are refused, as is a partial match. A DataFrame with
    one row or one column counts as a Series.

    Args:
        values: A user's argument.
        labels: What it has a value for.
        name: The argument's name, for messages.
        axis: For a table: 0 if it has a row for each label, 1 if a column.
        missing: The value of a label that is left out. By default, that is refused.

    Examples:
        >>> by_label({"pie": 2, "tea": 9}, Labels(["tea", "pie"]), "prices")
        [9, 2]
    """
    if axis == 1 and isinstance(values, list | tuple):
        return [by_label(row, labels, f"{name}[{number}]", missing=missing) for number, row in enumerate(values)]
    if not isinstance(found := keyed(values, axis), Keyed):
        return found
    return _turned(_arranged(found, labels, range(len(labels)), name, missing), name, axis)


def by_probe(values: Any, view: HasRows, labels: Labels, name: str, *, missing: Any = ...) -> Any:
    """Do as `by_label` for one value per row of `view`. The key of a sum is a tuple of its labels, in any order."""
    if not isinstance(found := keyed(values), Keyed):
        return found
    wanted = [_identity(elements.tolist()) for elements, _ in view.rows()]
    return _arranged(found, labels, wanted, name, missing)


def column_names(table: Any) -> list[Label]:
    """Return the names of a DataFrame's columns, or nothing if they are only numbers or it is no DataFrame."""
    pandas = sys.modules.get("pandas")
    keys = _keys_of(table.columns) if pandas and isinstance(table, pandas.DataFrame) else ()
    return [] if _numbers(keys) else list(keys)


def frame_rows(table: Any) -> Any:
    """Return a DataFrame's rows: dicts of `series_cells`, if its columns have names. Anything else stays as it is."""
    if not hasattr(table, "iterrows"):
        return table
    if not all(isinstance(name, str) for name in table.columns):
        return table.to_numpy()
    if not table.columns.is_unique:
        raise InputError("The contexts name a field twice. Give each column a name of its own.")
    columns = {name: series_cells(column) for name, column in table.items()}
    return [{name: cells[row] for name, cells in columns.items()} for row in range(len(table))]


def series_cells(series: Any) -> list[Any]:
    """Return what a Series holds as a context's values: None for a gap, and text for a category or an interval."""
    pandas = sys.modules["pandas"]
    if isinstance(series.dtype, pandas.CategoricalDtype):
        # A column of integers turns into floats once it has had a gap.
        names = [*map(str, _keys_of(series.cat.categories)), None]
        return [names[code] for code in series.cat.codes.tolist()]
    cells = zip(series.tolist(), series.isna().tolist(), strict=True)
    return [None if gap else str(each) if isinstance(each, pandas.Interval) else each for each, gap in cells]


def by_column(table: Any, names: list[Label], name: str) -> Any:
    """Return a DataFrame with its columns in the order of `names`. With none of them, it goes by position."""
    given = column_names(table)
    if given == names or set(given).isdisjoint(names):
        return table
    if set(given) != set(names) or not len(given) == len(set(given)) == len(names):
        raise InputError(
            f"{name} has the columns {abridged(given)}, but had {abridged(names)} at first. "
            "Give each of those once, or pass an array (.to_numpy())."
        )
    return table.iloc[:, list(map(given.index, names))]


def keyed(values: Any, axis: int | None = None) -> Any:
    """Return a `Keyed` for what has keys, and a list for rows that may. A table out of place becomes an array."""
    if axis == 1 and isinstance(values, list | tuple):
        return [keyed(row) for row in values]
    if type(values) in _PLAIN:
        return values
    # One kind of sparse matrix is a dict.
    if isinstance(values, Mapping) and not hasattr(values, "shape"):
        return Keyed([as_label(key) for key in values], list(values.values()), True)
    # A Series can only exist once pandas is loaded, which is slow.
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(values, pandas.Series | pandas.DataFrame):
        return values
    table, indices = values.to_numpy(copy=True), [_keys_of(each) for each in values.axes]
    if table.ndim == 1:
        return Keyed(indices[0], table, not len(table) and values.index.dtype.kind not in "iuf")
    if axis is None:
        if 1 not in table.shape:
            return table
        if table.size == 1 and not _numbers(indices[0]):
            # Either may be the label, so the other is offered as well.
            return Keyed(indices[0], table.ravel(), False, indices[1])
        return Keyed(indices[int(len(table) == 1)], table.ravel(), False)
    square = table.shape[0] == table.shape[1]
    return Keyed(indices[axis], table.T if axis else table, False, indices[1 - axis] if square else ())


def as_given(values: Any, name: str, axis: int | None = None) -> Any:
    """Return the values without their keys, in the order in which they came."""
    found = keyed(values, axis)
    if isinstance(found, Keyed):
        return _turned(found.values, name, axis)
    return [as_given(row, name) for row in found] if axis == 1 and isinstance(found, list) else found


def _turned(values: Any, name: str, axis: int | None) -> Any:
    if axis != 1:
        return values
    return (values if isinstance(values, np.ndarray) else as_floats(values, name)).T


def _keys_of(index: Any) -> Sequence[Label]:
    if isinstance(index, sys.modules["pandas"].RangeIndex):
        return range(index.start, index.stop, index.step)
    # A column of integers turns into floats once it has had a gap.
    return [int(key) if isinstance(key, float) and key.is_integer() else as_label(key) for key in index.tolist()]


def _numbers(keys: Sequence[Label]) -> bool:
    return isinstance(keys, range) or all(type(key) is int for key in keys)


def _identity(elements: list[Any]) -> Hashable:
    return elements[0] if len(elements) == 1 else frozenset(elements)


def _find(key: Label, labels: Labels) -> Hashable:
    """Return the position of the label that a key is, the set of those that it lists, or None."""
    if (position := labels.find(key)) is not None or not isinstance(key, tuple | frozenset):
        return position
    parts = [labels.find(each) for each in key]
    return None if None in parts or len(set(parts)) < len(parts) else _identity(parts)


def _arranged(given: Keyed, labels: Labels, wanted: Sequence[Hashable], name: str, missing: Any) -> Any:
    """Return a value for each of `wanted`, which holds what `_find` returns."""
    if not given.binding and _is_positional(given.keys, labels, wanted, name):
        _refuse_misspelt(given.keys, labels, wanted, name)
        if len(given.across) == 1 and not _numbers(given.across):
            return _arranged(Keyed(given.across, given.values, False), labels, wanted, name, missing)
        if not _numbers(given.across) and all(key in labels for key in given.across):
            raise InputError(f"{name} has the labels along its other side. Transpose it.")
        return given.values
    found = [_find(key, labels) for key in given.keys]
    if len(found) == len(wanted) and found == list(wanted):
        return given.values
    counts, places = Counter(wanted), dict[Hashable, int]()
    for place, (key, each) in enumerate(zip(given.keys, found, strict=True)):
        if each is None:
            raise InputError(f"{name} has a value for {key!r}, which is not a label.{labels.hint(key)}")
        if each not in counts:
            keys = abridged([_key(one, labels) for one in wanted])
            raise InputError(f"{name} has a value for {key!r}, but the values that are wanted are for {keys}.")
        if places.setdefault(each, place) != place or counts[each] > 1:
            raise InputError(f"{name} cannot go by label, since {key!r} comes more than once. Give a list, in order.")
    if missing is ... and (lacking := [each for each in wanted if each not in places]):
        raise InputError(f"{name} has no value for {_key(lacking[0], labels)!r}. Give all {len(wanted):,}.")
    if isinstance(given.values, np.ndarray) and len(places) == len(wanted):
        return given.values[[places[each] for each in wanted]]
    return [given.values[places[each]] if each in places else missing for each in wanted]


def _is_positional(keys: Sequence[Label], labels: Labels, wanted: Sequence[Hashable], name: str) -> bool:
    if not _numbers(keys):
        return all(_find(key, labels) is None for key in keys)
    if len(keys) != len(wanted) or (labels.is_count and keys == wanted):
        return True
    if all(key in labels for key in keys) and Counter(found := list(map(labels.find, keys))) == Counter(wanted):
        if found != list(wanted):
            raise InputError(f"{name} has an integer index that lists the labels in another order. {_EITHER_WAY}")
        return True
    # Row numbers meet labels by chance, most of all where these are themselves only a count.
    if labels.is_count or list(keys) == list(range(len(keys))):
        return True
    expected = set(wanted)
    if any((each := labels.find(key)) in expected and each != own for key, own in zip(keys, wanted, strict=True)):
        raise InputError(f"{name} has an integer index that holds some of the labels, but not all. {_EITHER_WAY}")
    return True


def _refuse_misspelt(keys: Sequence[Label], labels: Labels, wanted: Sequence[Hashable], name: str) -> None:
    """Refuse an index that lists the labels in another order, but for case, spaces, type or the order of its levels."""
    if isinstance(keys, range) or len(keys) != len(wanted):
        return
    given, expected = list(map(_loosely, keys)), [_loosely(_key(each, labels)) for each in wanted]
    if given != expected and Counter(given) == Counter(expected):
        key, label = keys[0], _key(wanted[expected.index(given[0])], labels)
        raise InputError(
            f"{name} has an index like the labels in another order, but with {key!r} for {label!r}. "
            "To go by label, spell it as they are. To go by position, pass an array (.to_numpy())."
        )


def _loosely(label: Label) -> Hashable:
    return frozenset(map(_loosely, label)) if isinstance(label, tuple) else str(label).strip().casefold()


def _key(identity: Any, labels: Labels) -> Label:
    return tuple(labels[each] for each in sorted(identity)) if isinstance(identity, frozenset) else labels[identity]
