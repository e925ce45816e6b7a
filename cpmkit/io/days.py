"""Dates in tables: which rows or column hold on a day, and when a log's rows were seen."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.errors import InputError
from cpmkit.io._header import heading_key
from cpmkit.io.names import fold, loosest
from cpmkit.io.tables import Table, or_ignore

_SINGLE = ("date", "day", "round", "weekday")
_FIRST = ("first day", "from", "since", "start", "start date")
_LAST = ("last day", "until", "to", "end", "end date")
DATE_HEADINGS = (*_SINGLE, *_FIRST, *_LAST)
_WEEK = re.compile(r"(week|wk|w/c)\b(?! day)")

# Not the locale's names, so that a file reads alike on every machine.
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_ORDERS = ("day first", "month first")
_TIME = re.compile(r"[ t](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))? ?([ap]m)?.{0,14}$")
_CLOCK = r"\d\d?(?:[:h]\d\d(?::\d\d)? ?(?:[ap]m)?| ?[ap]m)"
_HOURS = re.compile(rf"{_CLOCK}|(?:{_CLOCK}|\d\d?) ?(?:-|to) ?(?:{_CLOCK}|\d\d?)")
_PARTS = re.compile(r"\d+|[^\W\d]+")
_ORDINALS = ("st", "nd", "rd", "th")


def date_columns(table: Table) -> list[str]:
    """Return the unread column of days or weeks, or those of the first and the last day, or none."""
    cells = table.by_heading()
    free = {heading_key(each): each for each in table.unread() if not _all(is_clock_time, cells[each])}
    single, first, last = ([free[each] for each in kind if each in free][:1] for kind in (_SINGLE, _FIRST, _LAST))
    if last and (first or single):
        return (first or single) + last
    if (first or last) and not single:
        raise InputError(
            f"{table.path} has a column {(first + last)[0]!r}, but not the other end. Give a 'first day' and a "
            f"'last day', or one column 'date'{or_ignore((first + last)[0])}"
        )
    return single or [each for key, each in free.items() if _WEEK.match(key) and _all(_spelling, cells[each])][:1]


def refuse_unread_dates(table: Table, dated: Sequence[str]) -> None:
    """Refuse a column of dates or weeks that nothing has read, since its rows may be about other days."""
    cells = table.by_heading()
    full_dates = bool(dated) and any(map(is_date, set(cells[dated[0]])))
    for heading in [each for each in table.unread() if each not in dated]:
        distinct = set(cells[heading]) - {""}
        if distinct and not full_dates and _WEEK.match(heading_key(heading)):
            raise InputError(f"{table.path} goes by {heading!r}. Give each week's first date there{or_ignore(heading)}")
        if not dated and (any(map(_spelling, distinct)) or (len(distinct) > 1 and all(map(is_day, distinct)))):
            raise InputError(f"{table.path} has dates under {heading!r}. Head that column 'date'{or_ignore(heading)}")


def rows_of_day(table: Table, dated: Sequence[str], day: str) -> list[int]:
    """Return the rows that hold on this day: a date, or any other name of a round. `dated` is from `date_columns`."""
    columns = [table.text(each) for each in dated]
    if (today := as_day(day)) is None:
        if len(columns) > 1 or any(map(_spelling, columns[0])):
            raise InputError(f"{table.path} goes by dates, and {day!r} is none. Give a --date such as 2027-03-01.")
        return [row for row, cell in enumerate(columns[0]) if _is_round(cell, day)]
    if len(columns) == 1 and None not in (weekdays := [_place(each, _WEEKDAYS) for each in columns[0]]):
        return [row for row, each in enumerate(weekdays) if each == today.weekday()]
    for heading, cells in zip(dated, columns, strict=True):
        _check_dates(table, heading, cells, today)
    days = timedelta(6 if _WEEK.match(key := heading_key(dated[0])) else 0)
    before, after = (days, timedelta()) if "end" in key else (timedelta(), days)
    found = []
    for dates in _orders([cell for cells in columns for cell in cells], today, table):
        spans = [(dates[a], dates[b]) for a, b in zip(columns[0], columns[-1], strict=True)]
        if all(first <= last for first, last in spans):
            found.append(
                {row for row, (first, last) in enumerate(spans) if first - today <= before and today - last <= after}
            )
    if not found:
        row = next(row for row, (first, last) in enumerate(spans) if first > last)
        raise table.error(row, dated[-1], "The last day comes before the first. Correct one of them.")
    if unclear := found[0] ^ found[-1]:
        raise table.error(min(unclear), dated[0], _ambiguous(columns[0][min(unclear)]))
    return sorted(found[0])


def is_date(text: str) -> bool:
    """Return whether a text spells a date, with or without its year."""
    return bool(_spelling(text))


def is_day(heading: str) -> bool:
    """Return whether a heading is a date or a day of the week."""
    return is_date(heading) or _place(heading, _WEEKDAYS) is not None


def is_clock_time(text: str) -> bool:
    """Return whether a cell is like 09:00, 5pm or 9-17."""
    return bool(_HOURS.fullmatch(fold(text)))


def column_of_day(table: Table, day: str) -> str | None:
    """In a table with a column for each day, return this day's."""
    headings = table.unread()
    if (today := as_day(day)) is None:
        found = [[each for each in headings if _is_round(each, day)]]
    elif dated := list(filter(_spelling, headings)):
        found = [[each for each in dated if dates[each] == today] for dates in _orders(dated, today, table)]
    else:
        found = [[each for each in headings if _place(each, _WEEKDAYS) == today.weekday()]]
    if found[0] != found[-1]:
        raise InputError(f"{table.path}: {_ambiguous(min(found[0] + found[-1]))}")
    if len(found[0]) > 1:
        raise InputError(f"{table.path}: the columns {found[0]} are all for {day}. Keep one.")
    return next(iter(found[0]), None)


def as_day(text: str) -> date | None:
    """Return the date that a text spells in full, or None."""
    days = set(_readings(text, None).values())
    if len(days) > 1:
        raise InputError(_ambiguous(text))
    return next(iter(days), None)


class Dates(NamedTuple):
    """When each row of a log was seen. A row without a date has NaN.

    Attributes:
        heading: That of the dates.
        times: In days, with the time of day as a fraction.
        ages: How many rounds before the newest, where a round is the usual gap between the log's days.
        certain: Whether the days themselves are sure. Where day and month could be swapped, only the ages are.
    """

    heading: str
    times: Floats
    ages: Floats
    certain: bool


def are_dates(cells: list[str]) -> bool:
    """Return whether every cell is a date with a year."""
    return all(_readings(each, None) for each in set(cells))


def dates_of(table: Table, heading: str) -> Dates | None:
    """Read a log's column of dates, or return None if it holds none."""
    cells = table.by_heading()[heading]
    if _all(re.compile(r"[12]\d{9}(\d{3}|\.\d+)?").fullmatch, cells):  # Seconds or milliseconds since 1970.
        cells = [each and str(np.datetime64(int(each[:10]), "s")) for each in cells]
    elif heading_key(heading) == "date" and _all(re.compile(r"\d{4}-\d\d").fullmatch, cells):
        cells = [each and f"{each}-01" for each in cells]
    # A spreadsheet's serial numbers and weeks are meant as dates too, and are refused below.
    meant = heading_key(heading) == "date" and _all(re.compile(r"[45]\d{4}|\d{4}-W\d\d").fullmatch, cells)
    if not meant and not any(map(_spelling, set(cells))):
        return None
    table.require(heading)
    _check_dates(table, heading, cells, None)
    found = []
    for dates in _orders(list(filter(None, cells)), None, table):
        of_text = {text: each.toordinal() + _time_of_day(text) for text, each in dates.items()}
        times = np.array([of_text.get(each, np.nan) for each in cells])
        days = np.unique([each.toordinal() for each in dates.values()])
        gap = np.quantile(np.diff(days), 0.5, method="lower") if len(days) > 1 else 1
        found.append(Dates(heading, times, np.round((days[-1] - np.floor(times)) / gap), True))
    if len(unclear := np.flatnonzero(np.abs(found[0].ages - found[-1].ages) > 0)):
        raise table.error(int(unclear[0]), heading, _ambiguous(cells[unclear[0]]))
    return found[0]._replace(certain=np.array_equal(found[0].times, found[-1].times, equal_nan=True))


def _all(test: Callable[[str], object], cells: list[str]) -> bool:
    """Return whether a column has filled cells, and all of them pass."""
    return any(cells) and all(map(test, filter(None, cells)))


def _is_round(text: str, name: str) -> bool:
    weekday = _place(name, _WEEKDAYS)
    return loosest(text) == loosest(name) or (weekday is not None and weekday == _place(text, _WEEKDAYS))


def _check_dates(table: Table, heading: str, cells: list[str], near: date | None) -> None:
    for cell in dict.fromkeys(cells):
        if cell and not _readings(cell, near):
            # A log can do without its dates. In a round's table, that would make every row count.
            fault = f"{cell!r} is not a date. Write it like 2027-03-01{'.' if near else or_ignore(heading)}"
            raise table.error(cells.index(cell), heading, fault)


def _ambiguous(text: str) -> str:
    return f"In {text!r}, either the day or the month could come first. Write dates like 2027-03-01."


def _orders(cells: list[str], near: date | None, table: Table) -> list[dict[str, date]]:
    """Return the cells' dates, for each order of day and month under which all of them are dates."""
    found = {cell: _readings(cell, near) for cell in dict.fromkeys(cells)}
    if orders := [order for order in _ORDERS if all(order in each for each in found.values())]:
        return [{cell: each[order] for cell, each in found.items()} for order in orders]
    wrong = next((cell for cell, each in found.items() if not each), None)
    fault = f"{wrong!r} has the wrong weekday" if wrong else "some dates have the day first, and others the month"
    raise InputError(f"{table.path}: {fault}. Write dates like 2027-03-01.")


def _place(word: str, names: Sequence[str]) -> int | None:
    """Return which of the names this is, in full or cut short."""
    start = fold(word).rstrip(".")
    return next((place for place, name in enumerate(names) if len(start) > 2 and name.startswith(start)), None)


def _time_of_day(text: str) -> float:
    if not (found := _TIME.search(fold(text))):
        return 0.0
    hours = int(found[1]) % 12 + 12 * (found[4] == "pm") if found[4] else int(found[1])
    return min((hours * 3600 + int(found[2]) * 60 + float(found[3] or 0)) / 86_400, 1 - 1e-8)


def _readings(text: str, near: date | None) -> dict[str, date]:
    """Return the date that the text spells in each order. Without a year, it is the one nearest to `near`."""
    found: dict[str, date] = {}
    for order, (year, month, day, weekday) in _spelling(text).items():
        years = [year] if year else range(near.year - 1, near.year + 2) if near else ()
        if dates := [each for one in years if (each := _date(one, month, day))]:
            nearest = min(dates, key=lambda each: abs(each - (near or each)))
            found |= {order: nearest} if weekday in (None, nearest.weekday()) else {}
    return found


def _spelling(text: str) -> dict[str, tuple[int | None, int, int, int | None]]:
    """Return the year, month, day and weekday that a text gives, in each order in which it may be a date."""
    return _day_spelling(_TIME.sub("", fold(text)))


@lru_cache(maxsize=4096)
def _day_spelling(plain: str) -> dict[str, tuple[int | None, int, int, int | None]]:
    if re.fullmatch(r"(19|20)\d{6}", plain):
        plain = f"{plain[:4]}-{plain[4:6]}-{plain[6:]}"
    words = [each for each in _PARTS.findall(plain) if each not in _ORDINALS]
    weekday = next((place for each in words if (place := _place(each, _WEEKDAYS)) is not None), None)
    parts = [each for each in words if _place(each, _WEEKDAYS) is None]
    numbers = [each for each in parts if each.isdecimal() and len(each) < 5]
    months = [str(place + 1) for each in parts if (place := _place(each, _MONTHS)) is not None]
    if len(numbers) > 1 and months and not parts[-1].isdecimal():  # 10-15 March is a span.
        return {}
    # Two bare numbers, as in 1.5 or 9-17, are no date.
    if len(parts) == 2 and (months or weekday is not None or "/" in plain or plain.count(".") == 2):
        parts, numbers = [*parts, ""], [*numbers, ""]
    if len(parts) != 3 or len(numbers) + len(months) != 3 or len(months) > 1:
        return {}
    if len(numbers[0]) == 4:
        spellings = [(numbers[0], (months or numbers[1:])[0], numbers[-1] or "0")] * 2
    elif months or "." in plain:
        spellings = [(numbers[-1], (months or numbers[1:])[0], numbers[0])] * 2
    else:
        spellings = [(numbers[2], numbers[1], numbers[0]), (numbers[2], numbers[0], numbers[1])]
    found = {}
    for order, (digits, month, day) in zip(_ORDERS, spellings, strict=True):
        year = int(digits) + 2000 * (len(digits) == 2) if digits else None
        if len(digits) in (0, 2, 4) and _date(2000 if year is None else year, int(month), int(day)):
            found[order] = year, int(month), int(day), weekday
    return found


def _date(year: int, month: int, day: int) -> date | None:
    with suppress(ValueError):
        return date(year, month, day)
    return None
