"""`study new` and `study migrate`: from a TOML file to a study."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cpmkit.cli.study_layout import check_headings, naming
from cpmkit.cli.study_output import Report, counted, some_of
from cpmkit.core.errors import InputError
from cpmkit.core.learner import Learner
from cpmkit.study._migration import Migration
from cpmkit.study.study import Study


class _Described(NamedTuple):
    learner: Learner
    automatic: bool
    headings: list[str]
    max_open: int | None


class _DryRunError(Exception):
    """Rolls a transaction back."""


def create(path: Path, toml: Path) -> Report:
    """Create the study that the file describes."""
    learner, _, headings, max_open = _read(toml)
    Study.create(path, learner, max_open=max_open, notes={"columns": headings}).close()
    oracle = learner.oracle
    data = {
        "study": str(path),
        "problem": oracle.problem.name,
        "elements": oracle.dim,
        "columns": headings,
        "learner": learner.name,
        "backend": oracle.backend,
    }
    lines = [
        f"Created {path}: {repr(oracle.problem).strip('<>')}, {oracle.feedback!r}, {oracle.outcomes!r}.",
        f"The learner is {learner.name}, on the {oracle.backend} backend.",
    ]
    return Report(data, lines)


def migrate(study: Study, toml: Path, dry_run: bool) -> Report:
    """Move the study to what the file describes now."""
    learner, automatic, headings, max_open = _read(toml)
    with suppress(_DryRunError), study.transaction():
        name = study.learner_name
        if learner.name != name and not automatic:
            raise InputError(f"{toml}, learner: the study's learner is {name}, and cannot become {learner.name}.")
        done = study.migrate(learner.oracle, **(learner._options() if learner.name == name else {}))
        settings = study.notes.get("columns"), study.max_open
        study.notes |= {"columns": headings}
        _check_spelling(study, done, toml)
        if max_open is not None:
            study.max_open = max_open
        changed = done.changed or settings != (headings, study.max_open)
        if dry_run:
            raise _DryRunError
    changes = {"added": done.added, "returned": done.returned, "removed": done.removed}
    lines = [f"{counted(len(each), 'element')} {how}: {some_of(each)}" for how, each in changes.items() if each]
    if changed and not lines:
        lines.append("The elements stay, but a constraint or a setting differs.")
    if not changed:
        lines.append(f"{study.path} already fits {toml}. Nothing was changed.")
    elif dry_run:
        lines.append("This was a dry run. Nothing was changed.")
    else:
        lines.append(f"Migrated {study.path} to {repr(learner.oracle.problem).strip('<>')}.")
    return Report({"changed": changed, "dry_run": dry_run, **changes}, lines)


def _check_spelling(study: Study, done: Migration, toml: Path) -> None:
    """Refuse to take a respelt name for a newcomer. A spreadsheet that opens a roster saves 007 as 7."""
    identity = naming(study, study.oracle.problem).identity
    gone = {identity(each): each for each in done.removed}
    for label in done.added:
        if (old := gone.get(identity(label))) is not None:
            raise InputError(
                f"{toml} or its tables now spell {old!r} as {label!r}, which would lose what is known of it. "
                "Nothing was changed. Restore the spelling. If they do differ, remove one, migrate, then add the other."
            )


def _read(toml: Path) -> _Described:
    from cpmkit.cli import config

    root = config.Section.load(toml)
    named = config.build_problem(root)
    with root.blame("problem.label_columns"):
        check_headings(named.columns.names)
    oracle = config.build_oracle(root, named)
    recipe = config.read_learner(root.section("learner", required=False), named)
    max_open = root.get("max_open", int, None)
    root.finish()
    return _Described(recipe.build(oracle), recipe.type.casefold() == "auto", list(named.columns.names), max_open)
