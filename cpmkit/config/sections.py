"""A TOML file's tables, read key by key, so that every mistake is reported by its key."""

import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.files import Location
from cpmkit.io.cells.text import read_text, split_lines
from cpmkit.io.tables import Table

REQUIRED: Any = object()
TOP_LEVEL = ("problem", "feedback", "outcomes", "learner", "backend", "max_open", "chances", "categories")
_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list",
    dict: "a table",
}


class ConfigError(InputError):
    """A mistake that already names its file and key."""


class Section:
    """One table of a TOML file. It remembers which keys were asked for, so that `finish` can refuse the others.

    Attributes:
        file: The TOML file.
        name: The table's dotted name, empty at the top.
        values: Its content as parsed.
        data: The folder of relative paths, which `cpmkit run` lets the user choose. By default, the file's own.
        inputs: Every file that the whole file has named, and itself.
        tables: Those that it has read, so that a column which none of its keys uses can be named.
    """

    def __init__(self, values: dict[str, Any], file: Path, name: str = "", *, data: Path | None = None) -> None:
        self.values, self.file, self.name, self.data, self.inputs = values, file, name, data, [file]
        self.tables: list[Table] = []
        self._asked: dict[str, None] = {}

    @classmethod
    def load(cls, path: Location) -> Self:
        """Read a TOML file's top table."""
        lines = [line.rstrip("\r\n") for line in split_lines(read_text(path))]
        try:
            return cls(tomllib.loads("\n".join(lines)), Path(path))
        except tomllib.TOMLDecodeError as error:
            place = re.search(r"at line (\d+)", str(error))
            shown = f" The line is {lines[int(place[1]) - 1][:100]!r}." if place else ""
            raise ConfigError(
                f"{path} is not valid TOML: {error}.{shown} Use plain spaces, straight quotes around text, "
                "/ in paths, and a decimal point in numbers."
            ) from None
        except RecursionError:
            raise ConfigError(f"{path} nests its lists too deeply.") from None

    def __contains__(self, key: str) -> bool:
        self._asked[key] = None
        return key in self.values

    def get(self, key: str, kind: type | tuple[type, ...] = object, default: Any = REQUIRED) -> Any:
        """Return the key's value, which must be of this kind. `float` takes whole numbers, and `int` takes 1e5."""
        if key not in self:
            if default is REQUIRED:
                raise self.missing(key)
            return default
        value, kinds = self.values[key], kind if isinstance(kind, tuple) else (kind,)
        if object in kinds or type(value) in kinds or (float in kinds and type(value) is int):
            return value
        if int in kinds and isinstance(value, float) and value.is_integer():
            return int(value)
        raise self.error(key, f"Expected {' or '.join(_KINDS[each] for each in kinds)}, not {value!r}.")

    def texts(self, key: str, default: Any = REQUIRED) -> Any:
        """Return a list of text."""
        value = self.get(key, list, default)
        if key in self and not (value and all(isinstance(each, str) for each in value)):
            raise self.error(key, f"Expected a list of text in quotes, not {value!r}.")
        return value

    def path(self, key: str) -> Path:
        """Return a path, taking a relative one from `data`."""
        if "\0" in (value := self.get(key, str)) or not value.strip():
            raise self.error(key, f"{value!r} is not the name of a file.")
        path = (self.data or self.file.parent) / (Path(value).expanduser() if value.startswith("~/") else value)
        if self.data and not path.exists():
            raise self.error(key, f"There is no file {path}. If the data is elsewhere, pass --data FOLDER.")
        self.inputs.append(path)
        return path

    def section(self, key: str, *, required: bool = True) -> "Section":
        """Return a table, empty if it is absent and not required. `key = "Name"` is short for `type = "Name"` in it."""
        value = self.get(key, (dict, str), REQUIRED if required else {})
        return self._child(self.dotted(key), value)

    def sections(self, key: str) -> "list[Section]":
        """Return the tables of `[[key]]`, or of a list of types."""
        values = self.get(key, list)
        if not values or not all(isinstance(each, dict | str) for each in values):
            raise self.error(key, f"Expected one or more [[{key}]] tables.")
        return [self._child(f"{self.dotted(key)}[{number}]", each) for number, each in enumerate(values, 1)]

    def unread(self) -> list[str]:
        """Return the keys that nothing has asked for yet."""
        return [key for key in self.values if key not in self._asked]

    def finish(self, also: Iterable[str] = ()) -> None:
        """Refuse any key that was not asked for and is not in `also`, and offer the nearest that is valid."""
        valid = list(dict.fromkeys([*self._asked, *also]))
        for key in self.values:
            if key not in valid:
                hint = did_you_mean(key, valid) or f" The keys here are {', '.join(valid)}."
                if self.name and key in TOP_LEVEL:
                    hint = " Move it above the first [table], since TOML puts each key in the table that it follows."
                raise self.error(key, f"There is no such key.{hint}")

    def dotted(self, key: str | None) -> str:
        """Return the key's full name."""
        return ".".join(each for each in (self.name, key) if each)

    def error(self, key: str | None, fault: str) -> ConfigError:
        """Return an error that names the file and the key, or this table if `key` is None."""
        return ConfigError(f"{', '.join(filter(None, (str(self.file), self.dotted(key))))}: {fault}")

    def missing(self, key: str) -> ConfigError:
        """Return the error for a key that is needed, which points to a misspelling of it if there is one."""
        misspelt = [each for each in self.unread() if did_you_mean(each, [key])]
        hint = f" Is {misspelt[0]!r} meant to be {key!r}?" if misspelt else " Add it."
        return self.error(key, f"This key is missing.{hint}")

    @contextmanager
    def blame(self, key: str | None = None) -> Iterator[None]:
        """Put the file and the key before the message of any `InputError` raised inside."""
        try:
            yield
        except ConfigError:
            raise
        except InputError as error:
            raise self.error(key, str(error)) from error

    def _child(self, name: str, value: dict[str, Any] | str) -> "Section":
        child = Section({"type": value} if isinstance(value, str) else value, self.file, name, data=self.data)
        child.inputs, child.tables = self.inputs, self.tables
        return child
