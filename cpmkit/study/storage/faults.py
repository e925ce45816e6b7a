"""The refusals that every storage words alike."""

from cpmkit.core.errors import InputError
from cpmkit.core.files import StorageError
from cpmkit.study.storage.base import FORMAT_VERSION

WRITE_IN_SNAPSHOT = "A snapshot only reads. To change the study in the block, use transaction()."


def taken(place: object) -> InputError:
    """Return the error for a place that holds something."""
    return InputError(f"{place} exists already, and is never overwritten. Open it, or choose another name.")


def already_closed(place: object) -> InputError:
    """Return the error for a call after `close`."""
    return InputError(f"The study {place} is closed. Open it again with Study.open.")


def closed_inside() -> InputError:
    """Return the error for `close` in a transaction."""
    return InputError("A study cannot be closed inside its own transaction. Leave the block first.")


def too_new(place: object, version: int) -> InputError:
    """Return the error for a study that a later release wrote."""
    return InputError(
        f"{place} has format version {version}, newer than this cpmkit's {FORMAT_VERSION}. Upgrade cpmkit."
    )


def busy(place: object, timeout: float) -> StorageError:
    """Return the error for a turn that did not come."""
    return StorageError(
        f"Another process has held {place} for over {timeout:g} s. Nothing was recorded. "
        "Try again, or open the study with a longer timeout."
    )
