"""`study ask`: absences in, a sheet out."""

from contextlib import nullcontext
from pathlib import Path

from cpmkit.cli import study_layout as layout
from cpmkit.cli.study_absences import Absences
from cpmkit.cli.study_output import Report, aligned, counted, some_of
from cpmkit.core.arrays import Label
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.files import replacing
from cpmkit.io.tables import read_table, write_table
from cpmkit.study._history import Record
from cpmkit.study.study import Study

_MOST_ROWS_SHOWN = 50


class _WrittenError(Exception):
    """The sheet is there already, so the draft is dropped."""


def ask(study: Study, path: Path | None, key: str | None, absences: Absences, number: int | None) -> Report:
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
                record, new = (study.record(number), False) if number is not None else _decide(study, key, absences)
                header, rows = layout.sheet(record, layout.naming(study, record.problem))
                if path is not None and draft is not None:
                    _check_free(path, None if new else record)
                    write_table(draft, header, rows)
            if path is not None:
                _check_free(path, record)
                written = True
    except _WrittenError:
        pass
    decision = record.decision
    title = f"Decision {decision.id}" + (f" ({record.key})" if record.key else "") + ("" if new else ", made earlier")
    lines = [f"{title}:", *aligned(header[1 + bool(record.key) : -1], [row[1 + bool(record.key) : -1] for row in rows])]
    if path is not None and len(rows) > _MOST_ROWS_SHOWN:
        lines = [f"{title}: {counted(len(decision.action), 'element')}."]
    if path is not None:
        lines.append(f"Wrote {path}." if written else f"{path} is its sheet, and was left as it is.")
    if not decision.view.size:
        lines.append("It wants no feedback, so nothing needs to be fed back.")
    if record.status == "expired":
        lines.append("It has expired, so its sheet is fed back only with --replace. To decide anew, give another key.")
    data = {"id": decision.id, "key": record.key, "new": new, "items": decision.items, "probes": decision.probes}
    return Report(data | {"sheet": None if path is None else str(path), "written": written}, lines)


def _decide(study: Study, key: str | None, absences: Absences) -> tuple[Record, bool]:
    present = layout.naming(study, study.oracle.problem)
    earlier = None if key is None else study.find(key)
    if earlier is not None:
        record = study.record(earlier)
        _check_still_possible(record, absences.labels(layout.naming(study, record.problem), since=present))
        return record, False
    exclude = absences.labels(present)
    try:
        decision = study.ask(key=key, exclude=exclude)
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
