"""Picking one day's rows from a dated table."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import date
from functools import lru_cache

from cpmkit.core.errors import InputError
from cpmkit.io._header import heading_key
from cpmkit.io.names import fold, loosest
from cpmkit.io.tables import Table

_SINGLE = ("date", "day", "round", "weekday")
_FIRST = ("first day", "from", "since", "start", "start date")
_LAST = ("last day", "until", "to", "end", "end date")
DATE_HEADINGS = (*_SINGLE, *_FIRST, *_LAST)

# Not the locale's names, so that a file reads alike on every machine.
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_TIME = re.compile(r"[ t]\d\d?:\d\d.*")
_PARTS = re.compile(r"\d+|[^\W\d]+")
_ORDINALS = ("st", "nd", "rd", "th")


def date_columns(table: Table, taken: Collection[str] = ()) -> list[str]:
    """Return the column of days, or those of the first and the last day, or none."""
    free = {heading_key(each): each for each in table.columns if each not in taken}
    single, first, last = ([free[each] for each in kind if each in free][:1] for kind in (_SINGLE, _FIRST, _LAST))
    if first and last:
        return first + last
    if last and single:
        return single + last
    if (first or last) and not single:
        raise InputError(
            f"{table.path} has a column {(first + last)[0]!r}, but not the other end. Give a 'first day' and a "
            "'last day', or one column 'date'."
        )
    return single


def rows_of_day(table: Table, dated: Sequence[str], day: str) -> list[int]:
    """Return the rows that hold on this day: a date, or any other name of a round. `dated` is from `date_columns`."""
    columns = [table.text(each) for each in dated]
    if (today := _as_day(day)) is None:
        if len(columns) > 1 or any(map(_readings, columns[0])):
            raise InputError(f"{table.path} goes by dates, and {day!r} is none. Give a --date such as 2027-03-01.")
        return [row for row, cell in enumerate(columns[0]) if loosest(cell) == loosest(day)]
    if len(columns) == 1 and None not in (weekdays := [_place(each, _WEEKDAYS) for each in columns[0]]):
        return [row for row, each in enumerate(weekdays) if each == today.weekday()]
    for heading, cells in zip(dated, columns, strict=True):
        for row, cell in enumerate(cells):
            if not _readings(cell):
                raise table.error(row, heading, f"{cell!r} is not a date. Write it like 2027-03-01.")
    found = []
    for order in _orders([cell for cells in columns for cell in cells], table):
        spans = [(_readings(a)[order], _readings(b)[order]) for a, b in zip(columns[0], columns[-1], strict=True)]
        if all(first <= last for first, last in spans):
            found.append({row for row, (first, last) in enumerate(spans) if first <= today <= last})
    if not found:
        row = next(row for row, (first, last) in enumerate(spans) if first > last)
        raise table.error(row, dated[-1], "The last day comes before the first. Correct one of them.")
    if unclear := found[0] ^ found[-1]:
        raise table.error(min(unclear), dated[0], _ambiguous(columns[0][min(unclear)]))
    return sorted(found[0])


def mentions(table: Table, day: str, taken: Collection[str] = ()) -> str | None:
    """Return a column in which this date stands, whatever its heading."""
    today = set(_readings(day).values())
    columns = [each for each in table._by_heading() if today and each[0] not in taken]
    return next(
        (heading for heading, cells in columns if any(today & {*_readings(each).values()} for each in cells)), None
    )


def is_day(heading: str) -> bool:
    """Return whether a heading is a date or a day of the week."""
    return bool(_readings(heading)) or _place(heading, _WEEKDAYS) is not None


def column_of_day(table: Table, day: str) -> str | None:
    """In a table with a column for each day, return this day's."""
    if (today := _as_day(day)) is None:
        return next((each for each in table.columns if loosest(each) == loosest(day)), None)
    if not (dates := [each for each in table.columns if _readings(each)]):
        return next((each for each in table.columns if _place(each, _WEEKDAYS) == today.weekday()), None)
    found = {next((each for each in dates if _readings(each)[order] == today), None) for order in _orders(dates, table)}
    if len(found) > 1:
        raise InputError(f"{table.path}: {_ambiguous(min(filter(None, found)))}")
    return found.pop()


def _as_day(text: str) -> date | None:
    days = set(_readings(text).values())
    if len(days) > 1:
        raise InputError(_ambiguous(text))
    return next(iter(days), None)


def _ambiguous(text: str) -> str:
    return f"In {text!r}, either the day or the month could come first. Write dates like 2027-03-01."


def _orders(cells: list[str], table: Table) -> list[str]:
    """Return the orders of day and month under which all cells are dates."""
    if orders := [order for order in ("day first", "month first") if all(order in _readings(each) for each in cells)]:
        return orders
    raise InputError(f"{table.path}: some dates have the day first, and others the month. Write them like 2027-03-01.")


def _place(word: str, names: Sequence[str]) -> int | None:
    """Return which of the names this is, in full or cut short."""
    start = fold(word).rstrip(".")
    return next((place for place, name in enumerate(names) if len(start) > 2 and name.startswith(start)), None)


@lru_cache(maxsize=4096)
def _readings(text: str) -> dict[str, date]:
    """Return the date that the text spells in each order in which it spells one."""
    plain = _TIME.sub("", fold(text))
    if re.fullmatch(r"(19|20)\d{6}", plain):
        plain = f"{plain[:4]}-{plain[4:6]}-{plain[6:]}"
    parts = [each for each in _PARTS.findall(plain) if each not in _ORDINALS and _place(each, _WEEKDAYS) is None]
    numbers = [each for each in parts if each.isdecimal()]
    months = [str(place + 1) for each in parts if (place := _place(each, _MONTHS)) is not None]
    if len(parts) != 3 or len(numbers) + len(months) != 3 or len(months) > 1:
        return {}
    if len(numbers[0]) == 4:
        spellings = [(numbers[0], (months or numbers[1:])[0], numbers[-1])] * 2
    elif months or "." in plain:
        spellings = [(numbers[-1], (months or numbers[1:])[0], numbers[0])] * 2
    else:
        spellings = [(numbers[2], numbers[1], numbers[0]), (numbers[2], numbers[0], numbers[1])]
    found = {}
    for order, (year, month, day) in zip(("day first", "month first"), spellings, strict=True):
        with suppress(ValueError, OverflowError):
            if len(year) in (2, 4):
                found[order] = date(int(year) + 2000 * (len(year) == 2), int(month), int(day))
    return found
