"""Binary programs in MPS and LP files, parsed by HiGHS."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.core.arrays import Floats
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.files import Location
from cpmkit.core.labels import abridged
from cpmkit.io._models import invalid, plain_lp, plain_mps, undisguised
from cpmkit.io.cells.text import existing, format_of, read_text
from cpmkit.io.instance import Instance
from cpmkit.problems.binary_program import BinaryProgram

_MPS_ROWS = re.compile(r"^[ \t]*ROWS[ \t\r]*$", re.IGNORECASE | re.MULTILINE)
_OPTIONS = {"log_to_console": False, "small_matrix_value": 1e-12, "large_matrix_value": np.inf, "infinite_cost": np.inf}


def read_mps(path: Location, *, encoding: str | None = None) -> Instance[BinaryProgram]:
    """Read a model whose columns are all binary. The elements are the columns, in order, labelled by name.

    Args:
        path: A `.mps` file, free or fixed, or a `.lp` file in CPLEX's format. Either may be gzipped.
        encoding: The text's encoding, if it has no byte-order mark and is neither UTF-8 nor Windows-1252.
    """
    import highspy
    from scipy.sparse import csc_array, eye_array, vstack

    file = existing(path)
    kind = format_of(file)
    if kind not in ("mps", "lp") and file.suffix.lower() != ".gz":
        raise InputError(f"{file} must end in .mps or .lp, with or without .gz, to say which format it has.")
    text = read_text(file, encoding)
    if kind not in ("mps", "lp"):
        kind = "mps" if _MPS_ROWS.search(text) else "lp"
    model = _parse(file, kind, plain_mps(text, file) if kind == "mps" else plain_lp(text))
    lp = model.lp_
    if not lp.num_col_:
        raise InputError(f"{file} defines no columns. Check that it is an MPS or LP model.")
    if model.hessian_.dim_:
        raise InputError(f"{file} has a quadratic objective. Only linear ones can be read.")
    names = list(map(undisguised, lp.col_names_))
    if len(names) != lp.num_col_:
        raise InputError(f"{file} uses one column name twice. List all the entries of a column together.")
    integer = np.array([each == highspy.HighsVarType.kInteger for each in lp.integrality_] or [False] * len(names))
    low, high = _binary_bounds(file, names, np.array(lp.col_lower_), np.array(lp.col_upper_), integer)

    entries = lp.a_matrix_
    matrix = csc_array((entries.value_, entries.index_, entries.start_), shape=(lp.num_row_, lp.num_col_))
    fixed = np.flatnonzero(low == high)
    rows = vstack([matrix, eye_array(lp.num_col_, format="csr")[fixed]], format="csr")
    try:
        problem = BinaryProgram(rows, np.r_[lp.row_lower_, low[fixed]], np.r_[lp.row_upper_, high[fixed]], labels=names)
    except InputError as error:
        raise type(error)(f"{file}: {error}") from None
    costs = np.array(lp.col_cost_, dtype=np.float64)
    if not np.isfinite(costs).all():
        raise InputError(
            f"{file}: the cost of {names[np.isfinite(costs).argmin()]!r} is infinite. Fix the column at 0."
        )
    maximise = lp.sense_ == highspy.ObjSense.kMaximize
    sign = -1.0 if maximise else 1.0
    return Instance(problem, sign * costs + 0.0, maximise, sign * lp.offset_ + 0.0)


def _parse(file: Path, kind: str, lines: Iterable[str]) -> Any:
    import highspy

    highs, log = highspy.Highs(), []
    for option, value in _OPTIONS.items():
        highs.setOptionValue(option, value)
    highs.cbLogging.subscribe(lambda event: log.append(event.message))
    with tempfile.TemporaryDirectory() as folder:
        # HiGHS reads only from a file, by its extension, and knows no byte-order marks.
        copy = Path(folder, f"model.{kind}")
        with copy.open("w", encoding="utf-8", newline="\n") as stream:
            stream.writelines(line + "\n" for line in lines)
        failed = highs.readModel(str(copy)) == highspy.HighsStatus.kError
    # HiGHS drops an entry with a misspelt row, and carries on with what is then another model.
    faults = [each for each in log if each.startswith("ERROR") or (each.startswith("WARNING") and "ignored" in each)]
    if failed or faults:
        reason = faults[0].partition(":")[2].strip().replace(str(copy), str(file)) if faults else "it gave no reason"
        raise invalid(file, kind, f"HiGHS says: {undisguised(reason[:600])}")
    return highs.getModel()


def _binary_bounds(file: Path, names: list[str], lower: Floats, upper: Floats, integer: Any) -> tuple[Floats, Floats]:
    low, high = np.where(integer, np.ceil(lower), lower), np.where(integer, np.floor(upper), upper)
    if len(empty := np.flatnonzero(low > high)):
        raise InfeasibleError(f"{file}: no value lies within the bounds of {names[empty[0]]!r}. Correct them.")
    binary = np.isin(low, (0, 1)) & np.isin(high, (0, 1)) & (integer | (low == high))
    if len(others := np.flatnonzero(~binary)):
        first = others[0]
        raise InputError(
            f"{file} has columns that are not binary: {abridged([names[each] for each in others])}. "
            f"{names[first]!r} is {'integer' if integer[first] else 'continuous'} from {lower[first]:g} to "
            f"{upper[first]:g}. Declare them binary, or write a Problem whose formulation() has them as auxiliaries."
        )
    return low, high
