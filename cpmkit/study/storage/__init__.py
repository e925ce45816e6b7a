"""Where a study is kept. All SQL is in this package, behind `Storage`."""

from contextlib import closing
from pathlib import Path

from cpmkit.core.errors import InputError, UnsupportedError
from cpmkit.core.files import Location, as_path, replacing
from cpmkit.study.storage.connection import taken
from cpmkit.study.storage.sqlite import SqliteFile
from cpmkit.study.storage.tables import Storage


def is_url(location: object) -> bool:
    """Return whether this place is on a PostgreSQL server."""
    return isinstance(location, str) and location.startswith(("postgresql://", "postgres://"))


def connect(location: Location, name: str | None = None, *, create: bool, timeout: float) -> Storage:
    """Reach the study at this place, or with `create` a free place for one. `timeout` bounds each wait for a turn."""
    if not is_url(location):
        return Storage(SqliteFile(_as_file(location, name), create=create, timeout=timeout))
    try:
        from cpmkit.study.storage.postgres import PostgresSchema
    except ImportError as error:
        raise UnsupportedError(
            "A study on PostgreSQL needs psycopg. Install cpmkit with its extra: cpmkit[postgres]."
        ) from error
    return Storage(PostgresSchema(str(location), name, create=create, timeout=timeout))


def copy(source: Storage, location: Location, name: str | None) -> None:
    """Copy a study to a free place, inside a transaction that only reads. A copy that fails leaves nothing."""

    def copy_rows(place: Location) -> None:
        target = connect(place, name, create=True, timeout=source.connection.timeout)
        with closing(target.connection):
            source.copy_into(target)

    if is_url(location):
        copy_rows(location)
    elif isinstance(source.connection, SqliteFile):
        source.connection.backup(_as_file(location, name))
    else:
        with replacing(path := _as_file(location, name)) as draft:
            if path.exists():
                raise taken(path)
            copy_rows(draft)


def check_place(location: Location, name: str | None) -> None:
    """Refuse what is neither a URL nor the name of a file."""
    if not is_url(location):
        _as_file(location, name)


def _as_file(location: Location, name: str | None) -> Path:
    path = as_path(location)
    if name is not None:
        raise InputError("name= picks one of the studies on a server. A file holds only one, so leave it out.")
    return path
