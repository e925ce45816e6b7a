"""What the commands that change a study say of it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cpmkit.cli.output import Output, aligned, plain
from cpmkit.core.arrays import Indices, Label
from cpmkit.core.explanation import Explanation
from cpmkit.io.elements import ElementColumns
from cpmkit.io.named_rows import COUNT
from cpmkit.io.names import label_text
from cpmkit.sheets.answers import ToldSheet
from cpmkit.sheets.asking import AskedSheet
from cpmkit.sheets.captions import caption
from cpmkit.sheets.imports import Imported
from cpmkit.sheets.layout import AUDIT, SITUATION, shows_symbols
from cpmkit.sheets.wording import counted, some_of
from cpmkit.study.history.frames import Record
from cpmkit.study.migrating import Migration

if TYPE_CHECKING:
    from cpmkit.config.study import StudyFile

_CONTROLLED = "The live control gave this round to the old plan."
_MOST_ROWS_SHOWN = 50


def created(path: object, file: StudyFile) -> Output:
    """Describe a new study."""
    learner, oracle = file.learner, file.learner.oracle
    data = {
        "study": str(path),
        "problem": oracle.problem.name,
        "elements": oracle.dim,
        "columns": file.headings,
        "learner": learner.name,
        "backend": oracle.backend,
    }
    lines = [
        f"Created {path}: {repr(oracle.problem).strip('<>')}, {oracle.feedback!r}, {oracle.outcomes!r}.",
        f"The learner is {learner.name}, on the {oracle.backend} backend.",
        *file.commitments(),
    ]
    return Output(data, lines)


def migrated(path: object, file: StudyFile, done: Migration, notes: list[str], dry_run: bool) -> Output:
    """List who came and who left."""
    changes = {"added": done.added, "returned": done.returned, "removed": done.removed}
    lines = [f"{counted(len(each), 'element')} {how}: {some_of(each)}" for how, each in changes.items() if each]
    lines += notes
    if done.changed and not lines:
        lines.append("The elements stay, but a constraint or a setting differs.")
    if not done.changed:
        lines.append(f"{path} already fits {file.toml}. Nothing was changed.")
    elif dry_run:
        lines.append("This was a dry run. Nothing was changed.")
    else:
        lines.append(f"Migrated {path} to {repr(file.learner.oracle.problem).strip('<>')}.")
    return Output({"changed": done.changed, "dry_run": dry_run, **changes, "notes": notes}, lines)


def asked(done: AskedSheet, path: Path | None) -> Output:
    """Show a decision, and say where its sheet is."""
    record, decision = done.record, done.record.decision
    title = _title(record) + ("" if done.new else ", made earlier")
    if path is not None and len(done.rows) > _MOST_ROWS_SHOWN:
        lines = [f"{title}: {counted(len(decision.action), 'element')}."]
    else:
        to_fill = 2 if done.header[-3:-1] == [AUDIT, COUNT] else 1
        shown = [at for at in range(1 + bool(record.key), len(done.header) - to_fill) if done.header[at] != SITUATION]
        lines = [f"{title}:", aligned([[row[at] for at in shown] for row in [done.header, *done.rows]], indent="  ")]
    if done.situation:
        lines.append(f"Situation: {done.situation}.")
    if record.controlled:
        lines.append(_CONTROLLED)
    if path is not None:
        lines.append(f"Wrote {path}." if done.written else f"{path} is its sheet, and was left as it is.")
    if not decision.view.size:
        lines.append("It wants no feedback, so nothing needs to be fed back.")
    if record.status == "expired":
        lines.append("It has expired, so its sheet is fed back only with --replace. To decide anew, give another key.")
    data = {"id": decision.id, "key": record.key, "new": done.new, "items": decision.items, "probes": decision.probes}
    data |= {"situation": done.situation, "controlled": record.controlled}
    return Output(data | {"sheet": None if path is None else str(path), "written": done.written}, lines)


def told(results: list[ToldSheet]) -> Output:
    """Give a line to each decision on the sheets."""
    data = [
        {"id": each.record.decision.id, "key": each.record.key}
        | {name: value for name, value in vars(each).items() if name != "record"}
        for each in results
    ]
    return Output({"decisions": data}, [f"{_title(each.record)}: {_outcome(each)}." for each in results])


def imported(done: Imported, path: Path, replace: bool) -> Output:
    """Say how many of a log's values were new."""
    lines = [f"Imported {counted(done.imported, 'value')} from {path}."] * bool(done.imported)
    before = counted(done.repeated, "value")
    if replace:
        lines.append(f"Replaced the {before} imported before.")
        lines += [f"Withdrew {counted(done.withdrawn, 'value')} that it no longer has."] * bool(done.withdrawn)
    elif done.earlier:
        lines.append(f"Left out {before} imported before, from {done.earlier}. --again counts them anew.")
    elif done.namesake:
        lines.append(f"An earlier log named {path.name} had other rows, so all of these count as new.")
    if unknown := done.unknown.total():
        lines.append(f"Left out {counted(unknown, 'value')} of unknown names: {some_of(sorted(done.unknown))}.")
    data = {"imported": done.imported, "repeated": done.repeated * (not replace), "replaced": done.repeated * replace}
    return Output(data | {"unknown": unknown, "withdrawn": done.withdrawn}, lines)


def explained(why: Explanation | None, record: Record, columns: ElementColumns) -> Output:
    """Give a round's situation and its explanation, with names as the sheets spell them. A control's round has none."""
    situation = caption(record.decision.circumstances, columns)
    lines = [f"Situation: {situation}."] * bool(situation)
    about = {"key": record.key, "situation": situation, "controlled": record.controlled}
    if why is None:
        decision = record.planned or record.decision
        return Output({"id": decision.id, "items": decision.items} | about, [*lines, _CONTROLLED])
    text = str(why)
    for label in why.means:
        text = text.replace(repr(label), label_text(label)) if isinstance(label, tuple) else text
    # JSON's keys are text, and a label may be a pair.
    data = {
        name: each for name, each in vars(why).items() if name not in ("reasons", "means", "rules", "_alternatives")
    }
    data["elements"] = [
        {"label": label, "mean": mean, "reason": why.reasons.get(label), "rules": why.rules.get(label, [])}
        for label, mean in why.means.items()
    ]
    return Output(plain(data) | about, [*lines, text])


def why_not_in_old_plan(name: Label, elements: Indices, record: Record) -> str:
    """Say why none of these elements was chosen in a round that went to a control."""
    decision = record.planned or record.decision
    if len(own := np.intersect1d(elements, decision.action)):
        return f"{name!r} was chosen: {some_of(decision.labels.take(own))}."
    if np.isin(elements, decision.circumstances.exclude).all():
        return f"{name!r} was absent, or ruled out for that round."
    return f"{_CONTROLLED} It had no place for {name!r}."


def _title(record: Record) -> str:
    return f"Decision {record.decision.id}" + (f" ({record.key})" if record.key else "")


def _outcome(done: ToldSheet) -> str:
    record, missing = done.record, done.missing
    if not done.values and not done.changed:
        return "wants no feedback"
    if not done.changed:
        return "nothing new" if record.status == "told" else f"nothing filled in, so it is still {record.status}"
    shown = 1 if done.recorded and shows_symbols(record.problem) else done.recorded
    parts = [f"recorded {counted(shown, 'value')}"] * (bool(done.recorded) or not done.corrected)
    parts += [f"corrected {counted(done.corrected, 'value')}"] * bool(done.corrected)
    changes = {"stood in": done.stood_in, "did not work": done.did_not_work, "also audited": done.further_audits}
    said = [f"; {how}: {some_of(labels)}" for how, labels in changes.items() if labels]
    return ", ".join(parts + [f"{missing:,} missing"] * bool(missing)) + "".join(said)
