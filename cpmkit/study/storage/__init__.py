"""Where a study is kept. All SQL is in this package, behind `Storage`."""

from cpmkit.core.files import Location, as_path
from cpmkit.study.storage.base import Storage
from cpmkit.study.storage.sqlite import SqliteStorage


def connect(location: Location, *, create: bool, timeout: float) -> Storage:
    """Reach the study at this place, or with `create` a free place for one. `timeout` bounds each wait for a turn."""
    return SqliteStorage(as_path(location), create=create, timeout=timeout)
