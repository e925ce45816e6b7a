"""Integer programs in MPS and LP files, parsed by HiGHS."""

import re
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.core.arrays import Indices, Mask
from cpmkit.core.errors import InfeasibleError, InputError, did_you_mean
from cpmkit.core.files import Location
from cpmkit.core.labels import abridged
from cpmkit.io._models import invalid, plain_lp, plain_mps, undisguised
from cpmkit.io.cells.text import blame, existing, format_of, read_text
from cpmkit.io.instance import Instance
from cpmkit.problems.binary_program import BinaryProgram
from cpmkit.problems.models.mixed_program import MixedProgram

_MPS_ROWS = re.compile(r"^[ \t]*ROWS[ \t\r]*$", re.IGNORECASE | re.MULTILINE)
_OPTIONS = {"log_to_console": False, "small_matrix_value": 1e-12, "large_matrix_value": np.inf, "infinite_cost": np.inf}


def read_mps(
    path: Location, *, learnt: str | Iterable[str] | None = None, encoding: str | None = None
) -> Instance[BinaryProgram | MixedProgram]:
    """Read a model. The elements are its binary columns, in order, labelled by name, and the weights are their costs.

    Any other columns make it a `MixedProgram`, whose known objective holds their costs.

    Args:
        path: A `.mps` file, free or fixed, or a `.lp` file in CPLEX's format. Either may be gzipped.
        learnt: The binary columns that are to be elements, if not all: names, or patterns in which `*` is any text.
        encoding: The text's encoding, if it has no byte-order mark and is neither UTF-8 nor Windows-1252.
    """
    import highspy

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
    kinds = lp.integrality_ or [highspy.HighsVarType.kContinuous] * len(names)
    for name, each in zip(names, kinds, strict=True):
        if each not in (highspy.HighsVarType.kInteger, highspy.HighsVarType.kContinuous):
            raise InputError(f"{file}: {name!r} is semi-continuous. State it with a binary column that switches it on.")
    costs, maximise = np.array(lp.col_cost_, dtype=np.float64), lp.sense_ == highspy.ObjSense.kMaximize
    if not np.isfinite(costs).all():
        raise InputError(
            f"{file}: the cost of {names[np.isfinite(costs).argmin()]!r} is infinite. Fix the column at 0."
        )
    integer = np.array([each == highspy.HighsVarType.kInteger for each in kinds])
    with blame(file):
        problem, elements = _problem(lp, names, integer, learnt, maximise)
    sign = -1.0 if maximise else 1.0
    return Instance(problem, sign * costs[elements] + 0.0, maximise, sign * lp.offset_ + 0.0)


def _problem(
    lp: Any, names: list[str], integer: Mask, learnt: str | Iterable[str] | None, maximise: bool
) -> tuple[BinaryProgram | MixedProgram, Indices]:
    """Return the problem, and the columns that are its elements."""
    from scipy.sparse import csc_array, eye_array, vstack

    bounds, entries = np.array([lp.col_lower_, lp.col_upper_]), lp.a_matrix_
    low, high = np.where(integer, [np.ceil(bounds[0]), np.floor(bounds[1])], bounds)
    if len(empty := np.flatnonzero(low > high)):
        raise InfeasibleError(f"no value lies within the bounds of {names[empty[0]]!r}. Correct them.")
    binary = np.isin(low, (0, 1)) & np.isin(high, (0, 1)) & (integer | (low == high))
    matrix = csc_array((entries.value_, entries.index_, entries.start_), shape=(lp.num_row_, lp.num_col_))
    elements = np.flatnonzero(binary & (integer | binary.all()) if learnt is None else _matching(names, learnt))
    if binary.all() and len(elements) == len(names):
        fixed = np.flatnonzero(low == high)
        rows = vstack([matrix, eye_array(lp.num_col_, format="csr")[fixed]], format="csr")
        lower, upper = np.r_[lp.row_lower_, low[fixed]], np.r_[lp.row_upper_, high[fixed]]
        return BinaryProgram(rows, lower, upper, labels=names), elements
    if not len(elements) and learnt is None:
        raise InputError(f"none of the columns {abridged(names)} is binary. Declare those to learn as binary.")
    known = np.array(lp.col_cost_, dtype=np.float64)
    known[elements] = 0
    problem = MixedProgram(
        matrix,
        lp.row_lower_,
        lp.row_upper_,
        learnt=elements,
        names=names,
        bounds=(low, high),
        integer=integer,
        objective=known,
        maximise=maximise,
        row_names=list(map(undisguised, lp.row_names_)),
    )
    return problem, elements


def _matching(names: list[str], learnt: str | Iterable[str]) -> Mask:
    """Only `*` is special, since names often hold brackets."""
    places, marks = {name: place for place, name in enumerate(names)}, np.zeros(len(names), dtype=bool)
    for given in map(str, learnt if isinstance(learnt, Iterable) and not isinstance(learnt, str) else [learnt]):
        pattern = re.compile(".*".join(map(re.escape, given.split("*"))))
        found = [places[given]] if given in places else [at for name, at in places.items() if pattern.fullmatch(name)]
        if not found:
            hint = did_you_mean(given, names) or f" The columns are {abridged(names)}."
            raise InputError(f"learnt has {given!r}, which matches no column.{hint}")
        marks[found] = True
    return marks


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
