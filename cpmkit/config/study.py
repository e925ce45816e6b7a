"""A study's TOML file: creating the study that it describes, and migrating to it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cpmkit.config.problem import build_problem
from cpmkit.config.schema import build_oracle, read_learner
from cpmkit.config.sections import Section
from cpmkit.core.errors import InputError
from cpmkit.core.learner import Learner
from cpmkit.io.elements import ElementColumns
from cpmkit.study._migration import Migration
from cpmkit.study.study import Study


class _DryRunError(Exception):
    """Rolls a transaction back."""


@dataclass(frozen=True, eq=False)
class StudyFile:
    """A checked study file, with the tables that it names read.

    Attributes:
        automatic: Whether the file leaves the kind of learner open.
        headings: Those of the columns that name an element.
    """

    toml: Path
    learner: Learner
    automatic: bool
    headings: list[str]
    max_open: int | None

    def create(self, path: Path) -> None:
        """Create the study."""
        Study.create(path, self.learner, max_open=self.max_open, notes={"columns": self.headings}).close()

    def migrate(self, study: Study, *, dry_run: bool) -> Migration:
        """Move the study to what the file describes now. Other headings or another `max_open` count as a change."""
        learner = self.learner
        with suppress(_DryRunError), study.transaction():
            name = study.learner_name
            if learner.name != name and not self.automatic:
                raise InputError(
                    f"{self.toml}, learner: the study's learner is {name}, and cannot become {learner.name}."
                )
            done = study.migrate(learner.oracle, **(learner._options() if learner.name == name else {}))
            self._check_spelling(done)
            settings = study.notes.get("columns"), study.max_open
            study.notes |= {"columns": self.headings}
            if self.max_open is not None:
                study.max_open = self.max_open
            done = replace(done, changed=done.changed or settings != (self.headings, study.max_open))
            if dry_run:
                raise _DryRunError
        return done

    def _check_spelling(self, done: Migration) -> None:
        """Refuse to take a respelt name for a newcomer. A spreadsheet that opens a roster saves 007 as 7."""
        identity = ElementColumns(self.learner.oracle.problem, self.headings).identity
        gone = {identity(each): each for each in done.removed}
        for label in done.added:
            if (old := gone.get(identity(label))) is not None:
                raise InputError(
                    f"{self.toml} or its tables now spell {old!r} as {label!r}, which would lose what is known of it. "
                    "Nothing was changed. Restore the spelling. If they do differ, remove one, migrate, then add the "
                    "other."
                )


def read_study(toml: Path, check_headings: Callable[[Sequence[str]], None]) -> StudyFile:
    """Read the file. `check_headings` refuses names for the elements' columns that the caller has another use for."""
    root = Section.load(toml)
    named = build_problem(root)
    with root.blame("problem.label_columns"):
        check_headings(named.columns.names)
    with root.blame("problem"):
        named.columns.check_distinct()
    oracle = build_oracle(root, named)
    recipe = read_learner(root.section("learner", required=False), named, oracle.outcomes)
    max_open = root.get("max_open", int, None)
    root.finish()
    return StudyFile(toml, recipe.build(oracle), recipe.type == "auto", list(named.columns.names), max_open)
