"""Where a study is kept. All SQL is in this package, behind `Storage`."""

import os
import re
from contextlib import closing
from importlib.util import find_spec

from cpmkit.core.errors import InputError, UnsupportedError
from cpmkit.core.files import Location, as_path, replacing
from cpmkit.study.storage.base import Storage
from cpmkit.study.storage.faults import taken
from cpmkit.study.storage.sqlite import SqliteStorage

# Another database's URL, one that `Path` has mangled, or a connection string. No message may repeat these.
_MEANT_FOR_A_SERVER = re.compile(r"^\s*(\w[\w+.-]+://|postgres[\w+]*:[/\\])|(^|\s)password\s*=", re.IGNORECASE)


def is_url(location: object) -> bool:
    """Return whether this place is on a PostgreSQL server."""
    return isinstance(location, str) and location.startswith(("postgresql://", "postgres://"))


def connect(location: Location, name: str | None = None, *, create: bool, timeout: float) -> Storage:
    """Reach the study at this place, or with `create` a free place for one. `timeout` bounds each wait for a turn."""
    if not is_url(location):
        return SqliteStorage(as_path(_as_file(location, name)), create=create, timeout=timeout)
    if find_spec("psycopg") is None:
        raise UnsupportedError("A study on PostgreSQL needs psycopg. Install cpmkit with its extra: cpmkit[postgres].")
    from cpmkit.study.storage.postgres import PostgresStorage

    return PostgresStorage(str(location), name, create=create, timeout=timeout)


def copy(source: Storage, location: Location, name: str | None) -> None:
    """Copy a study to a free place, inside a transaction that only reads. A copy that fails leaves nothing."""
    if is_url(location):
        with closing(connect(location, name, create=True, timeout=source.timeout)) as target:
            source.copy_into(target)
        return
    path = as_path(_as_file(location, name))
    if isinstance(source, SqliteStorage):
        source.file.backup(path)
        return
    with replacing(path) as draft:
        if path.exists():
            raise taken(path)
        with closing(connect(draft, create=True, timeout=source.timeout)) as target:
            source.copy_into(target)


def check_place(location: Location, name: str | None) -> None:
    """Refuse what is neither a URL nor the name of a file."""
    if not is_url(location):
        as_path(_as_file(location, name))


def _as_file(location: Location, name: str | None) -> Location:
    if isinstance(location, str | os.PathLike) and _MEANT_FOR_A_SERVER.search(str(location)):
        raise InputError(
            'Give a server as a string of the form "postgresql://user@host/database", or a file by its path.'
        )
    if name is not None:
        raise InputError("name= picks one of the studies on a server. A file holds only one, so leave it out.")
    return location
