"""A round's decision: a situation in, a sheet out."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.files import check_folder, replacing
from cpmkit.core.problem import same_labels
from cpmkit.core.situation import Situation, check_situation
from cpmkit.io.names import fold
from cpmkit.io.tables import read_table, write_table
from cpmkit.registry.catalogue import learner_class
from cpmkit.saving.packing import pack
from cpmkit.sheets import layout
from cpmkit.sheets.captions import absent_names, caption
from cpmkit.sheets.situations import RoundOptions
from cpmkit.sheets.wording import some_of
from cpmkit.study.history.frames import Record
from cpmkit.study.study import Study


@dataclass(frozen=True)
class AskedSheet:
    """A decision and its sheet.

    Attributes:
        new: Whether it was made now, and not earlier.
        written: Whether the sheet was written, and not there already.
        situation: The round's own, in words.
    """

    record: Record
    new: bool
    header: list[str]
    rows: list[list[Any]]
    written: bool
    situation: str


class _WrittenError(Exception):
    """The sheet is there already, so the draft is dropped."""


def ask(study: Study, path: Path | None, described: RoundOptions, number: int | None, audits: int | None) -> AskedSheet:
    """Make or repeat a decision, and write its sheet."""
    if path is not None and path.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"{path} must end in .csv or .xlsx.")
    if path is not None:
        check_folder(path)
    written = False
    try:
        # The sheet is drafted inside the transaction and appears after it: no decision is made whose sheet cannot be
        # written, and no sheet is seen whose decision was lost.
        with nullcontext() if path is None else replacing(path) as draft:
            with study.transaction():
                record, new = (study.record(number), False) if number is not None else _decide(study, described, audits)
                columns = layout.naming(study, record.problem)
                header, rows = layout.sheet(record, columns, study.oracle.feedback)
                if path is not None and draft is not None:
                    _check_free(study, path, None if new else record)
                    write_table(draft, header, rows)
            if path is not None:
                _check_free(study, path, record)
                written = True
    except _WrittenError:
        pass
    return AskedSheet(record, new, header, rows, written, caption(record.decision.circumstances, columns))


def _decide(study: Study, described: RoundOptions, audits: int | None) -> tuple[Record, bool]:
    options: dict[str, Any] = {} if audits is None else {"audits": audits}
    if options and described.audit:
        raise InputError("Give --audits with a number, or --audit with names, not both.")
    if (options or described.audit) and not layout.is_audit(study.oracle.feedback):
        raise InputError(
            f"--audit{'s' * bool(options)} needs Audit feedback, not {study.oracle.feedback!r}. Leave it out."
        )
    if options and "audits" not in learner_class(study.learner_name).takes:
        raise InputError(f"{study.learner_name} audits as many each round. Leave --audits out, or use Thompson.")
    earlier = None if described.key is None else study.find(described.key)
    if earlier is not None:
        _check_still_fits(study, record := study.record(earlier), described)
        return record, False
    situation = described.keywords(study, study.oracle.problem)
    try:
        decision = study.ask(key=described.key, **situation, **options)
    except InfeasibleError as error:
        cause = described.in_its_terms(error, study)
        if "exclude" not in situation:
            raise InfeasibleError(cause) from None
        absent = absent_names(study.oracle.index(situation["exclude"]), layout.naming(study, study.oracle.problem))
        limited = situation.keys() - {"exclude", "volumes"} or study.standing() or study.oracle.problem.sum_limits
        raise InfeasibleError(
            f"No decision is possible without {some_of(absent)}. {cause if limited else 'Name fewer as absent.'}"
        ) from None
    if not decision.view.size:
        study.tell(decision, [])
    return study.record(decision), True


def _check_still_fits(study: Study, record: Record, described: RoundOptions) -> None:
    """Refuse to pass off a key's decision as the answer to another situation."""
    decision, problem = record.planned or record.decision, study.oracle.problem
    columns = layout.naming(study, record.problem)
    banned = set(described.excluded(columns, since=layout.naming(study, problem)).tolist())
    fault = None
    if clash := [record.problem.labels[each] for each in decision.action.tolist() if each in banned]:
        fault = f"uses {some_of(clash)}"
    elif described.goes_beyond_absences and same_labels(problem.labels, record.problem.labels):
        try:
            asked = check_situation(study.oracle, **described.keywords(study, problem), best=lambda *_: decision.action)
        except InfeasibleError:
            asked = None
        if asked is None or _beyond_absences(asked) != _beyond_absences(decision.circumstances):
            fault = f"was made for another situation ({caption(decision.circumstances, columns) or 'the usual one'})"
    if fault:
        raise InputError(
            f"The key {record.key!r} belongs to decision {decision.id}, which {fault}. "
            f"To decide anew, run `cpmkit study cancel` on decision {decision.id}, or give another key."
        )


def _beyond_absences(situation: Situation) -> bytes:
    state = situation.to_state()
    if isinstance(context := situation.context, dict):
        state["context"] = sorted((fold(name), fold(str(value))) for name, value in context.items())
    return pack({name: each for name, each in state.items() if name not in ("exclude", "audits", "sampled")})


def _check_free(study: Study, path: Path, record: Record | None) -> None:
    """Refuse a file in the way, but for this decision's sheet from an earlier run, or a cancelled one's unfilled."""
    if not path.exists() or not path.stat().st_size:
        return
    try:
        table = read_table(path, [layout.DECISION])
        numbers = set(table.text(layout.DECISION, blank=True)) - {""}
        if len(numbers) == 1 and (old := study.record(int(table.integers(layout.DECISION)[0]))).status == "cancelled":
            header, rows = layout.sheet(old, layout.naming(study, old.problem), study.oracle.feedback)
            if (table.columns, len(table)) == (header, len(rows)) and not any(table.text(header[-1], blank=True)):
                return
    except InputError:
        numbers = set()
    if record is not None and numbers == {str(record.decision.id)}:
        raise _WrittenError
    raise InputError(f"{path} exists already, and is never overwritten. Choose another name, or move it away.")
