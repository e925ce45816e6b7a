"""Writing a file so that a crash leaves either the old one or the new one."""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from cpmkit.core.errors import CpmkitError, InputError

Location: TypeAlias = str | os.PathLike[str]

# A URL, however mistyped, or a connection string. It may hold a password, so no message may repeat it.
_MEANT_FOR_A_SERVER = re.compile(
    r"\w\w:[/\\]|postgres\w*\W{0,2}//|\b(?:password|passwd|pwd)\s*(?:[=:]|%3D)|(?::|%3A)[^\s/\\]\S*@"
    r"|^\W*postgres.*@",
    re.IGNORECASE,
)


class StorageError(CpmkitError, OSError):
    """A file could not be read or written. What it held before is unchanged."""


def as_path(path: object) -> Path:
    """Refuse what is not the name of a file."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be a file name, not a {type(path).__name__}. Check the order of the arguments.")
    if _MEANT_FOR_A_SERVER.search(str(path)) and not os.path.exists(path):  # noqa: PTH110
        raise InputError(
            "That looks like a server's address, not a file's name. Only a Study can be on a server, given as a string "
            'of just this form: "postgresql://user@host/database".'
        )
    try:
        named = b"\0" not in os.fsencode(path) and Path(path)
    except (TypeError, UnicodeError):
        named = False
    if not named:
        raise InputError(f"{path!r} cannot be the name of a file. Choose another.")
    return named


def check_folder(path: Path) -> None:
    """Refuse to write a file whose folder is missing."""
    if not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write {path.name} in. Create it first.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then takes the place of `path` in one step."""
    target = path.resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        draft.touch()
        if target.is_file():
            shutil.copymode(target, draft)
        yield draft
        _flush(draft, os.O_RDWR)
        draft.replace(target)
        if os.name == "posix":
            _flush(target.parent, os.O_RDONLY)
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"{path} could not be written ({error.strerror or error}), and is unchanged.") from error
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
