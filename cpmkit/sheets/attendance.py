"""Who is there in a round, from a roster or a table of the absent.

A cell that may decide who is there, and is none of the few words below, is refused.
"""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from cpmkit.core.arrays import Indices
from cpmkit.core.errors import InputError
from cpmkit.io._header import heading_key
from cpmkit.io.cells.numbers import is_missing, readings, yes_or_no
from cpmkit.io.days import as_day, date_columns, is_clock_time, is_day
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import NamedRows
from cpmkit.io.tables import Table, name_unused, or_ignore
from cpmkit.io.unread import first_denial
from cpmkit.sheets.dated import Today, is_remark

_AWAY = ("absent", "absence", "away", "off", "out", "sick", "leave", "on leave", "holiday", "unavailable", "closed")
_HERE = ("present", "available", "here", "in", "working", "attending", "active", "open", "ok", "at work", "on duty")
_SHIFTS = ("early", "late", "day", "night", "morning", "afternoon", "evening", "am", "pm")
_ABOUT_THE_PERSON = re.compile(r"(.+ )?(id|name|team|site|location|department|role|skills?|languages?|e ?mail|phone)")
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d|\d\d? ?[ap]m\b|\bat \d\d?$", re.IGNORECASE)
_ANY_COLUMN = "absent"


def off_roster(path: Path, columns: ElementColumns, today: Today) -> Indices:
    """Return the elements that a roster does not offer today. It has a row or a column for each day."""
    named = today.read(path, columns, recognise=is_day)
    named.require_names()
    table, own = named.table, today.column(named.table)
    verdicts = {} if own is None else {own: True}
    rows = listed = today.rows(table)
    verdicts |= _verdict_columns(table, (*_HERE, "status"))
    said = [_answers(table, rows, heading, yes, gaps=True) for heading, yes in verdicts.items()]
    for heading, answers in zip(verdicts, said, strict=True):
        _refuse_twice_listed(named, rows, heading, answers)
    rows = [row for row in rows if all(each[row] for each in said)]
    # Beside the column of a round that has a name, any other may be another round's.
    if own is None or as_day(today.day_for(table)):
        said += _other_columns(named, rows, decided=bool(verdicts))
    name_unused(table)
    there = [row for row in rows if all(each[row] for each in said)]
    # A no for one of someone's pairs goes before a yes for all of them.
    denied = sorted(set(listed) - set(there)) if len(named.naming) > 1 else []
    offered = np.setdiff1d(named.all_of(there), named.all_of(denied))
    return np.setdiff1d(np.arange(columns.problem.dim), offered)


def absent_rows(path: Path, columns: ElementColumns, today: Today) -> tuple[NamedRows, list[int]]:
    """Return a table of the absent, and the rows that count today."""
    named = today.read(path, columns, optional=[_ANY_COLUMN])
    table = named.table
    if _ANY_COLUMN in table.unread():
        beside = zip(table.by_heading()[_ANY_COLUMN], named.names, strict=True)
        if not any(yes_or_no(cell) is not None and any(names) for cell, names in beside):
            named.name_by([*named.naming, _ANY_COLUMN])
    named.require_names()
    if any(map(is_day, table.unread())):
        raise InputError(f"{path} has a column for each day. Pass it as --roster, or give the absent a column 'date'.")
    dated = date_columns(table)
    rows, verdicts = today.rows(table, needed=False), _verdict_columns(table, _HERE)
    if len(dated) == 1:
        _refuse_lengths(table, [each for each in table.unread() if each not in verdicts])
    cells = table.by_heading()
    said = [_answers(table, rows, heading, yes, gaps=False) for heading, yes in verdicts.items()]
    if any(each != said[0] for each in said):
        raise InputError(f"{path}: the columns {list(verdicts)} disagree on who is absent. Keep one of them.")
    for heading in [] if said else table.unread():
        _refuse_bare_answers(table, rows, heading)
        # A status that varies may be that of a request, such as `declined`.
        varies = heading_key(heading) == "status" and len(set(cells[heading])) > 1
        for row in rows:
            if heading_key(cell := cells[heading][row]) in _HERE or (varies and _is_here(cell) is not False):
                raise _unclear(table, row, heading)
    name_unused(table)
    return named, [row for row in rows if not (said and said[0][row])]


def _refuse_lengths(table: Table, headings: list[str]) -> None:
    """Refuse what may say that an absence lasts beyond its one date, such as a number of days or a day of return."""
    for heading in [each for each in headings if not _ABOUT_THE_PERSON.fullmatch(heading_key(each))]:
        for row, cell in enumerate(table.by_heading()[heading]):
            if is_day(cell) or (re.search(r"\d", _TIME_OF_DAY.sub("", cell)) and yes_or_no(cell) is None):
                cure = "Give a 'first day' and a 'last day', or a row for each day"
                raise table.error(row, heading, f"{cell!r} may say how long this lasts. {cure}{or_ignore(heading)}")


def _verdict_columns(table: Table, here: tuple[str, ...]) -> dict[str, bool]:
    """Return the headings that ask who is there, such as `Is away today?`, and whether a yes means here."""
    words = {each: heading_key(each).rstrip("?").removeprefix("is ").removesuffix(" today") for each in table.unread()}
    return {each: word not in _AWAY for each, word in words.items() if word in (*_AWAY, *here)}


def _is_here(cell: str) -> bool | None:
    """Return what a cell says under any heading, or None."""
    if (word := heading_key(cell)) in _AWAY or re.fullmatch(r"day off|(?!no|not|from)\w+ leave", word):
        return False
    # Many a system writes a day off as 00:00-00:00.
    hours = is_clock_time(cell) and bool(re.search("[1-9]", cell))
    return (word in _HERE or word.removesuffix(" shift") in _SHIFTS or hours) or None


def _is_plain_text(cell: str) -> bool:
    return not is_missing(cell) and yes_or_no(cell) is None and _is_here(cell) is None


def _answers(table: Table, rows: list[int], heading: str, yes: bool, *, gaps: bool) -> dict[int, bool]:
    """Return whether each row is here, by a column in which a yes means `yes`. With `gaps`, a gap says no."""
    cells = table.text(heading, blank=True)
    meanings: dict[str, bool | None] = {}
    for cell in set(cells):
        # Under `away`, a shift or a time is the one that is missed.
        word = None if _is_here(cell) and not yes and heading_key(cell) not in _HERE else _is_here(cell)
        meanings[cell] = word if (answer := yes_or_no(cell)) is None else answer == yes
    # Where only the absent are marked, a gap may as well mean here.
    if gaps and (not yes or set(meanings.values()) - {None} != {False}):
        meanings |= dict.fromkeys(filter(is_missing, meanings), not yes)
    if (row := next((row for row in rows if meanings[cells[row]] is None), None)) is not None:
        raise _unclear(table, row, heading)
    return {row: bool(meanings[cells[row]]) for row in rows}


def _other_columns(named: NamedRows, rows: list[int], *, decided: bool) -> list[dict[int, bool]]:
    """Read a roster's columns of unknown heading. Each is understood in these rows, or cannot say who is there."""
    table, worded = named.table, {}
    for place, cells in table.unheaded():
        if place > 1 and any(cells[row] for row in rows):
            raise InputError(f"{table.path}: column {place} lacks its own heading. Head it, or delete it.")
    repeated = len({named.names[row] for row in rows}) < len(rows)
    for heading in table.unread():
        cells = table.by_heading()[heading]
        filled = {cells[row] for row in rows if not is_missing(cells[row])}
        # Beside a column that decides, text that everyone has, such as a town, is only named.
        texts = is_remark(heading) or all(_is_plain_text(cells[row]) for row in rows)
        aside = _ABOUT_THE_PERSON.fullmatch(heading_key(heading)) or (decided and texts)
        if aside and not any(word in _AWAY for each in filled for word in re.findall(r"\w+", each.casefold())):
            continue
        _refuse_bare_answers(table, rows, heading)
        # Numbers for everyone, such as hours, decide nothing, unless they may be weeks that tell a name's rows apart.
        quantities = all(readings(cells[row]) for row in rows) and (decided or not (repeated and len(filled) > 1))
        # A yes could as well answer whether they are on leave.
        if not filled or (quantities and not any(map(str.isalpha, filled))):
            continue
        gap = True if decided or is_remark(heading) or all(_is_here(each) is False for each in filled) else None
        said = {row: _is_here(cells[row]) if cells[row] in filled else gap for row in rows}
        if unclear := [row for row in rows if said[row] is None]:
            raise _unclear(table, next((row for row in unclear if cells[row]), unclear[0]), heading)
        worded[heading] = {row: bool(each) for row, each in said.items()}
        _refuse_twice_listed(named, rows, heading, worded[heading])
    if len(worded) > 1 and not all(all(each.values()) for each in worded.values()):
        raise InputError(
            f"{table.path}: the columns {list(worded)} may be different days. Head each with its date, or keep one."
        )
    table.skip(*worded)
    return list(worded.values())


def _refuse_bare_answers(table: Table, rows: list[int], heading: str) -> None:
    """Refuse a no, or a gap among ticks, under a heading that does not say what was asked."""
    if (row := first_denial(table, rows, heading)) is not None:
        raise _unclear(table, row, heading)


def _refuse_twice_listed(named: NamedRows, rows: list[int], heading: str, said: dict[int, bool]) -> None:
    seen = defaultdict(set)
    for row in rows:
        seen[named.names[row]].add(said[row])
        if len(seen[named.names[row]]) > 1:
            fault = "An earlier row says otherwise of this name. Keep one, or add a column 'week starting' with dates."
            raise named.table.error(row, heading, fault)


def _unclear(table: Table, row: int, heading: str) -> InputError:
    cell = table.by_heading()[heading][row]
    return table.error(
        row,
        heading,
        f"{repr(cell) if cell else 'The empty cell'} does not say whether this one is there. Write 'present' or 'away' "
        f"in each row, or yes or no under the heading 'available'{or_ignore(heading)}",
    )
