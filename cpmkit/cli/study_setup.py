"""`study new` and `study migrate`: from a TOML file to a study."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cpmkit.cli.study_layout import check_headings
from cpmkit.cli.study_output import Report, counted, some_of
from cpmkit.core.errors import InputError
from cpmkit.core.learner import Learner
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
        study.notes, study.max_open = study.notes | {"columns": headings}, max_open or study.max_open
        changed = done.changed or settings != (headings, study.max_open)
        if dry_run:
            raise _DryRunError
    changes = {"added": done.added, "returned": done.returned, "removed": done.removed}
    lines = [f"{counted(len(each), 'element')} {how}: {some_of(each)}" for how, each in changes.items() if each]
    if not changed:
        lines.append(f"{study.path} already fits {toml}. Nothing was changed.")
    elif dry_run:
        lines.append("This was a dry run. Nothing was changed.")
    else:
        lines.append(f"Migrated {study.path} to {repr(learner.oracle.problem).strip('<>')}.")
    return Report({"changed": changed, "dry_run": dry_run, **changes}, lines)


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
