"""Restates MPS and LP files in the plain form that HiGHS reads without fault.

Given an MPS file as it is, HiGHS skips sections that it does not know, takes a column called `name` for a section, and
lets a repeated row or a misspelt column pass. In an LP file it knows no brackets in names.
"""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from cpmkit.core.errors import InputError
from cpmkit.io.cells.text import split_lines

# To HiGHS, characters for private use are letters. One marks each name, and the others stand in for ASCII.
_MARK = "\ue000"
_DISGUISED = {code: ord(_MARK) + code for code in range(1, 128)}
_PLAIN = {disguise: code for code, disguise in _DISGUISED.items()} | {ord(_MARK): None}
_INDEX = re.compile(r"(?<=[\w\])])\[[^\[\]]*\]")

_DATA = ("ROWS", "COLUMNS", "RHS", "RANGES", "BOUNDS")
_WITH_A_VALUE = ("OBJSENSE", "OBJNAME", "QSECTION", "QCMATRIX")
# Some programs write these even when they are empty.
_NOT_LINEAR = ("SOS", "QUADOBJ", "QMATRIX", "INDICATORS")
_BOUNDS_WITHOUT_A_VALUE = ("BV", "FR", "MI", "PL")
_FIXED_FIELDS = ((1, 3), (4, 12), (14, 22), (24, 36), (39, 47), (49, 61))
# PuLP states the sense only in this comment.
_PULP_MAXIMISES = "*SENSE:MAXIMIZE"


def undisguised(text: str) -> str:
    """Return a name or a message from HiGHS with the file's own spelling."""
    return text.translate(_PLAIN)


def invalid(file: Path, kind: str, fault: str) -> InputError:
    """Return the error for a file that is no model."""
    return InputError(f"{file} is not a whole, valid {kind.upper()} model. Correct it, or export it again. {fault}")


def plain_lp(text: str) -> Iterator[str]:
    """Yield the lines, with the index in a name such as `x[1,-2]` disguised as letters."""
    for line in split_lines(text):
        yield _INDEX.sub(lambda found: found[0].translate(_DISGUISED), line.rstrip().replace("\xa0", " "))


def plain_mps(text: str, file: Path) -> Iterator[str]:
    """Check every line, and yield the model in free format."""
    model = _Mps()
    for number, line in enumerate(split_lines(text), 1):
        try:
            model.read(line.rstrip().replace("\xa0", " "))
        except InputError as error:
            raise invalid(file, "mps", f"Line {number} is {line.strip()[:80]!r}: {error}.") from None
    if model.section != "ENDATA":
        raise invalid(file, "mps", "It has no ENDATA line.")
    if model.objective is not None and model.rows.get(model.objective) != "N":
        raise invalid(file, "mps", f"Its OBJNAME {model.objective!r} is no row of type N.")
    yield from ("NAME model", "OBJSENSE", f" {model.sense}", "ROWS")
    # The first row of type N is the objective.
    for row in sorted(model.rows, key=lambda each: each != model.objective):
        yield f" {model.rows[row]} {_name(row)}"
    for section, lines in model.lines.items():
        yield from chain([section], lines)
    yield "ENDATA"


def _name(text: str) -> str:
    return _MARK + text.replace(" ", chr(_DISGUISED[ord(" ")]))


class _Mps:
    """The lines read so far. Each method for a section returns whether the fields make sense there."""

    def __init__(self) -> None:
        self.section, self.sense = "NAME", "MIN"
        self.objective: str | None = None
        self.rows: dict[str, str] = {}
        self.lines: dict[str, list[str]] = {section: [] for section in _DATA[1:]}
        self._columns: set[str] = set()
        self._vectors: dict[str, str] = {}
        self._given: set[tuple[str, str]] = set()

    def read(self, line: str) -> None:
        words = line.split()
        if not words or line.startswith("*") or words[0] == "*":
            if "".join(words).upper() == _PULP_MAXIMISES and self.section == "NAME":
                self.sense = "MAX"
            return
        first = words[0].upper()
        if self.section == "ENDATA":
            if first in (*_DATA, *_WITH_A_VALUE, *_NOT_LINEAR):
                raise InputError("the model goes on after ENDATA")
            return
        if first == "NAME" and self.section not in _DATA:
            self.section = first
        elif first in _WITH_A_VALUE and len(words) <= 2:
            self.section = first
            if len(words) == 2:
                self._data(line, words[1:])
        elif len(words) == 1 and first in (*_DATA, *_NOT_LINEAR, "LAZYCONS", "ENDATA"):
            # Lazy constraints are constraints like any other.
            self.section = "ROWS" if first == "LAZYCONS" else first
        else:
            self._data(line, words)

    def _data(self, line: str, words: list[str]) -> None:
        if self.section == "OBJSENSE":
            if not re.fullmatch("(MAX|MIN)(IMI[SZ]E|IMUM)?", " ".join(words).upper()):
                raise InputError("the sense must be MAX or MIN")
            self.sense = words[0][:3].upper()
        elif self.section == "OBJNAME":
            self.objective = " ".join(words)
        elif self.section == "NAME" or (self.section in _DATA and len(words) == 1):
            raise InputError("there is no such section in a linear model")
        elif self.section not in _DATA:
            raise InputError(f"a linear model has no section {self.section}")
        else:
            readers: dict[str, Callable[[list[str]], bool]] = {"ROWS": self._row, "COLUMNS": self._column}
            take = self._bound if self.section == "BOUNDS" else readers.get(self.section, self._side)
            if take(words):
                return
            # Only in fixed format may a name have spaces.
            fields = [field for start, end in _FIXED_FIELDS if (field := line[start:end].strip())]
            if "".join(fields).replace(" ", "") != "".join(words) or not take(fields):
                raise InputError("it names a row or column that is not declared, or has a field too many or too few")

    def _row(self, fields: list[str]) -> bool:
        if len(fields) != 2 or fields[0].upper() not in ("N", "L", "G", "E"):
            return False
        if fields[1] in self.rows:
            raise InputError("another row has this name")
        self.rows[fields[1]] = fields[0].upper()
        return True

    def _entries(self, fields: list[str]) -> str | None:
        if len(fields) not in (2, 4) or not all(row in self.rows for row in fields[::2]):
            return None
        return " ".join(f"{_name(row)} {value}" for row, value in zip(fields[::2], fields[1::2], strict=True))

    def _column(self, fields: list[str]) -> bool:
        if fields[-2:-1] == ["'MARKER'"]:
            self.lines["COLUMNS"].append(f" marker 'MARKER' {fields[-1]}")
        elif entries := self._entries(fields[1:]):
            self._columns.add(fields[0])
            self.lines["COLUMNS"].append(f" {_name(fields[0])} {entries}")
        else:
            return False
        return True

    def _side(self, fields: list[str]) -> bool:
        named = len(fields) % 2
        if not (entries := self._entries(fields[named:])):
            return False
        for row in fields[named::2]:
            if (self.section, row) in self._given:
                raise InputError(f"the row {row!r} already has a value in {self.section}")
            self._given.add((self.section, row))
        self._one_vector(fields[:named])
        self.lines[self.section].append(f" vector {entries}")
        return True

    def _bound(self, fields: list[str]) -> bool:
        kind = fields[0].upper()
        for at in (2, 1):  # The vector's name may be left out.
            values = fields[at + 1 :]
            complete = len(values) == 1 or (not values and kind in _BOUNDS_WITHOUT_A_VALUE)
            if complete and at < len(fields) and fields[at] in self._columns:
                self._one_vector(fields[1:at])
                self.lines["BOUNDS"].append(" ".join(["", kind, "vector", _name(fields[at]), *values]))
                return True
        return False

    def _one_vector(self, names: list[str]) -> None:
        if names and (first := self._vectors.setdefault(self.section, names[0])) != names[0]:
            raise InputError(f"{self.section} already has the vector {first!r}, and solvers differ on a second one")
