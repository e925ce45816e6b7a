"""`save` and `load`: a learner, with its oracle, in one file."""

import re
from pathlib import Path

from cpmkit.core.errors import InputError
from cpmkit.core.files import Location, StorageError, as_path, replacing
from cpmkit.core.learner import Learner
from cpmkit.core.limits import check_size
from cpmkit.core.oracle import OracleSpec
from cpmkit.saving import recipes
from cpmkit.saving.packing import damaged, unpack

FORMAT_VERSION = 3
MAX_SAVED_BYTES = 2_000_000_000

_SIGNATURE = b"cpmkit learner, format "
_FIRST_LINE = re.compile(re.escape(_SIGNATURE) + rb"([1-9][0-9]*)\n")


def save(learner: Learner, path: Location) -> None:
    """Write a learner to a file, with its oracle, its random state and its open decisions.

    The file is replaced in one step, so a crash or a full disk leaves the previous one whole.
    """
    recipes.check_learner(learner)
    path = as_path(path)
    if _is_a_database(path):
        raise InputError(f"{path} is a study or another database, which saving would destroy. Choose another name.")
    document = {"oracle": recipes.proven_recipe(learner.oracle), "learner": recipes.learner_recipe(learner)}
    content = recipes.pack_learner(document, learner)
    check_size(len(content), MAX_SAVED_BYTES, "bytes of saved state", "Tell the open decisions, or split the problem.")
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(b"%s%d\n" % (_SIGNATURE, FORMAT_VERSION))
        file.write(content)


def load(path: Location, *, oracle: OracleSpec | None = None) -> Learner:
    """Read a learner that goes on exactly as the saved one would. No code from the file is run.

    Args:
        path: A file that `save` wrote.
        oracle: Needed if the saved oracle held what cannot be stored, such as a `LinearFeedback` function or a solver
            object. It must have the saved problem, feedback and outcomes, and may have another backend.
    """
    path = as_path(path)
    try:
        with path.open("rb") as file:
            _check_first_line(file.readline(64), path)
            size = path.stat().st_size - file.tell()
            check_size(size, MAX_SAVED_BYTES, f"bytes in {path}", "save() writes no such file.")
            document = unpack(file.read(), path)
    except StorageError:
        raise
    except OSError as error:
        raise StorageError(f"{path} could not be read ({error.strerror}).") from error
    with recipes.rebuilding(path):
        stored = document["oracle"]
        oracle = recipes.build_oracle(stored, path) if oracle is None else recipes.check_oracle(stored, oracle, path)
        return recipes.build_learner(document["learner"], oracle, path)


def _is_a_database(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(6) == b"SQLite"
    except OSError as error:
        raise StorageError(f"{path} could not be written ({error.strerror}), and is unchanged.") from error


def _check_first_line(line: bytes, path: object) -> None:
    if line.startswith(b"SQLite"):
        raise InputError(f"{path} is a database, not a saved learner. If it is a study, use Study.open.")
    found = _FIRST_LINE.fullmatch(line)
    if found is None:
        if _SIGNATURE.startswith(line[: len(_SIGNATURE)]):
            raise damaged(path, "its first line is incomplete")
        if not any(line):
            raise damaged(path, "it starts with zeros")
        raise InputError(f"{path} is not a saved cpmkit learner. load reads only files that save wrote.")
    if (version := int(found[1])) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than this cpmkit's {FORMAT_VERSION}. Upgrade cpmkit."
        )
