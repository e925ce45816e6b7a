"""A round's decision: absences in, a sheet out."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpmkit.core.arrays import Label
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.files import replacing
from cpmkit.io.tables import read_table, write_table
from cpmkit.learners.stochastic.thompson import Thompson
from cpmkit.registry.catalogue import learner_class
from cpmkit.sheets import layout
from cpmkit.sheets.absences import Absences
from cpmkit.sheets.wording import some_of
from cpmkit.study._history import Record
from cpmkit.study.study import Study


@dataclass(frozen=True)
class Asked:
    """A decision and its sheet.

    Attributes:
        new: Whether it was made now, and not earlier.
        written: Whether the sheet was written, and not there already.
    """

    record: Record
    new: bool
    header: list[str]
    rows: list[list[Any]]
    written: bool


class _WrittenError(Exception):
    """The sheet is there already, so the draft is dropped."""


def ask(
    study: Study, path: Path | None, key: str | None, absences: Absences, number: int | None, audits: int | None
) -> Asked:
    """Make or repeat a decision, and write its sheet."""
    if path is not None and path.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"{path} must end in .csv or .xlsx.")
    if path is not None and not path.parent.is_dir():
        raise InputError(f"There is no folder {path.parent} to write {path.name} in. Create it first.")
    written = False
    try:
        # The sheet is drafted inside the transaction and appears after it: no decision is made whose sheet cannot be
        # written, and no sheet is seen whose decision was lost.
        with nullcontext() if path is None else replacing(path) as draft:
            with study.transaction():
                record, new = (
                    (study.record(number), False) if number is not None else _decide(study, key, absences, audits)
                )
                header, rows = layout.sheet(record, layout.naming(study, record.problem), study.oracle.feedback)
                if path is not None and draft is not None:
                    _check_free(path, None if new else record)
                    write_table(draft, header, rows)
            if path is not None:
                _check_free(path, record)
                written = True
    except _WrittenError:
        pass
    return Asked(record, new, header, rows, written)


def _decide(study: Study, key: str | None, absences: Absences, audits: int | None) -> tuple[Record, bool]:
    options: dict[str, Any] = {} if audits is None else {"audits": audits}
    if options and not layout.is_audit(study.oracle.feedback):
        raise InputError(f"--audits needs Audit feedback, not {study.oracle.feedback!r}. Leave it out.")

    if options and not issubclass(learner_class(study.learner_name), Thompson):
        raise InputError(f"{study.learner_name} audits as many each round. Leave --audits out, or use Thompson.")
    present = layout.naming(study, study.oracle.problem)
    earlier = None if key is None else study.find(key)
    if earlier is not None:
        record = study.record(earlier)
        _check_still_possible(record, absences.labels(layout.naming(study, record.problem), since=present))
        return record, False
    exclude = absences.labels(present)
    try:
        decision = study.ask(key=key, exclude=exclude, **options)
    except InfeasibleError:
        if not exclude:
            raise
        cure = "Name fewer as absent."
        if getattr(present.problem, "partial", None) is False:
            cure = (
                f"Every {present.names[0]} must get its partners, so none may be absent, and enough partners must "
                "remain. To allow gaps, set partial = true in the TOML file and run `cpmkit study migrate`."
            )
        raise InfeasibleError(f"No decision is possible without {some_of(exclude)}. {cure}") from None
    if not decision.view.size:
        study.tell(decision, [])
    return study.record(decision), True


def _check_still_possible(record: Record, exclude: list[Label]) -> None:
    banned = set(exclude)
    if clash := [each for each in record.decision.items if each in banned]:
        raise InputError(
            f"The key {record.key!r} belongs to decision {record.decision.id}, which uses {some_of(clash)}. "
            f"To decide anew, give another key, and run `cpmkit study expire` on decision {record.decision.id}."
        )


def _check_free(path: Path, record: Record | None) -> None:
    """Refuse a file that is in the way, unless it is this decision's sheet from an earlier run."""
    if not path.exists() or not path.stat().st_size:
        return
    try:
        numbers = set(read_table(path, [layout.DECISION]).text(layout.DECISION, blank=True)) - {""}
    except InputError:
        numbers = set()
    if record is not None and numbers == {str(record.decision.id)}:
        raise _WrittenError
    raise InputError(f"{path} exists already, and is never overwritten. Choose another name, or move it away.")
