"""A file's bytes and text, within the size limit."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.files import Location, as_path
from cpmkit.core.limits import check_size

MAX_FILE_BYTES = 500_000_000
_BLOCK = 1 << 20
# Latin-1 takes any bytes, so the library never goes on to a guess that depends on what else is installed.
_ENCODINGS = ("utf-8", "cp1252", "latin-1")
_LINE = re.compile(r"[^\r\n]*(?:\r{0,2}\n|\r)|[^\r\n]+")


def existing(path: Location) -> Path:
    """Return the path of a file that is there, or offer the nearest name in its folder."""
    file = as_path(path)
    if file.is_dir():
        raise InputError(f"{file} is a folder. Name a file in it.")
    if not file.exists():
        neighbours = [each.name for each in file.parent.iterdir()] if file.parent.is_dir() else []
        raise InputError(f"There is no file {file}.{did_you_mean(file.name, neighbours)}")
    return file


def format_of(path: Path) -> str:
    """Return the extension in lower case, without its dot and any final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix.removeprefix(".")


def check_bytes(count: int, path: Path) -> None:
    """Refuse a file that is too large, as stored or unpacked."""
    check_size(count, MAX_FILE_BYTES, f"bytes in {path}", "Split the file, or drop the columns that are not needed.")


def read_bytes(path: Location) -> bytes:
    """Return the file's content, unpacked if its name ends in `.gz`."""
    file = existing(path)
    check_bytes(file.stat().st_size, file)
    blocks: list[bytes] = []
    count = 0
    try:
        with gzip.open(file) if file.suffix.lower() == ".gz" else file.open("rb") as stream:
            while block := stream.read(_BLOCK):
                count += len(block)
                check_bytes(count, file)
                blocks.append(block)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{file} is not a whole gzip file ({error}). Copy it again, or correct its name.") from None
    return b"".join(blocks)


def read_text(path: Location, encoding: str | None = None) -> str:
    """Return the file's text. Without `encoding`, it may have any byte-order mark, or be UTF-8 or Windows-1252."""
    from bs4 import UnicodeDammit

    data = read_bytes(path)
    if not data:
        return ""
    try:
        text = data.decode(encoding) if encoding else str(UnicodeDammit(data, user_encodings=_ENCODINGS).unicode_markup)
    except (LookupError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read as {encoding!r} ({error}). Give the right encoding.") from None
    if "\0" in text:
        raise InputError(
            f"{path} is not plain text. Save it as UTF-8 text, or give its encoding. A workbook must end in .xlsx."
        )
    return text.removeprefix("\ufeff")


def split_lines(text: str) -> Iterator[str]:
    """Yield the lines with their ends, one at a time, so that a large text is not held twice."""
    return (match[0] for match in _LINE.finditer(text))


def placed_lines(path: Path, encoding: str | None) -> Iterator[tuple[str, str]]:
    """Yield the lines that are not empty, stripped, each after its place for a message."""
    opening, lines = f"{path}, line ", map(str.strip, split_lines(read_text(path, encoding)))
    return ((f"{opening}{number}", line) for number, line in enumerate(lines, 1) if line)


@contextmanager
def blame(place: object) -> Iterator[None]:
    """Put the place before the message of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{place}: {error}") from None
