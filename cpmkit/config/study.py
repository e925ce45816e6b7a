"""A study's TOML file: creating the study that it describes, and migrating to it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cpmkit.config.problem import build_problem
from cpmkit.config.rules import read_plan, read_rules
from cpmkit.config.schema import build_oracle, read_learner
from cpmkit.config.sections import Section
from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError
from cpmkit.core.files import Location
from cpmkit.core.learner import Learner
from cpmkit.io.elements import ElementColumns
from cpmkit.io.tables import name_unused
from cpmkit.saving.packing import pack
from cpmkit.study.control import setting as control_setting
from cpmkit.study.migration.planning import Migration
from cpmkit.study.study import Study


class _DryRunError(Exception):
    """Rolls a transaction back."""


@dataclass(frozen=True, eq=False)
class StudyFile:
    """A checked study file, with the tables that it names read.

    Attributes:
        automatic: Whether the file leaves the kind of learner open.
        headings: Those of the columns that name an element.
        categories: The fields of a context whose numbers are names.
        control: The live control's old plan and its share, or None.
        chances: Whether each decision's chances are recorded.
    """

    toml: Path
    learner: Learner
    automatic: bool
    headings: list[str]
    max_open: int | None
    categories: list[str]
    control: tuple[list[Label], float] | None
    chances: bool

    def create(self, location: Location, name: str | None = None) -> object:
        """Create the study, and return its place as messages give it."""
        notes = {"columns": self.headings} | ({"categories": self.categories} if self.categories else {})
        with Study.create(location, self.learner, name=name, max_open=self.max_open, notes=notes) as study:
            if self.control or self.chances:
                with study.transaction():
                    self._set_evidence(study)
            return study.path

    def commitments(self) -> list[str]:
        """Say in sentences which rules and which control the study has."""
        return [
            *[_rules_text(self.learner)] * bool(self.learner.standing()),
            *[self._control_text()] * bool(self.control),
        ]

    def migrate(self, study: Study, *, dry_run: bool) -> tuple[Migration, list[str]]:
        """Move the study to what the file describes now. Also returns sentences on rules and evidence that changed."""
        learner, options = self.learner, self.learner.options()
        with suppress(_DryRunError), study.transaction():
            name, before = study.learner_name, _settings(study)
            if learner.name != name and not self.automatic:
                raise InputError(
                    f"{self.toml}, learner: the study's learner is {name}, and cannot become {learner.name}."
                )
            if learner.name != name:
                options = {"rules": options.get("rules")} if options.get("rules") or study.standing() else {}
            if self.control is None:
                study.control(None)
            done = study.migrate(learner.oracle, **options)
            self._check_spelling(done)
            self._set_evidence(study)
            study.notes |= {"columns": self.headings}
            if self.categories or study.notes.get("categories"):
                study.notes |= {"categories": self.categories}
            if self.max_open is not None:
                study.max_open = self.max_open
            changed = [part for part, now in _settings(study).items() if now != before[part]]
            if dry_run:
                raise _DryRunError
        texts = {
            "rules": _rules_text(learner),
            "control": self._control_text(),
            "chances": f"Chances are {'' if self.chances else 'not '}recorded.",
        }
        notes = done.lapsed + [texts[each] for each in changed if each in texts]
        return replace(done, changed=done.changed or bool(changed)), notes

    def _set_evidence(self, study: Study) -> None:
        if self.control is not None:
            study.control(self.control[0], share=self.control[1])
        study.keeps_chances = self.chances

    def _control_text(self) -> str:
        if self.control is None:
            return "There is no live control."
        return f"A live control gives {100 * self.control[1]:g}% of the rounds to the old plan."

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
    if "rules" in root:
        if "rules" in recipe.options:
            raise root.error("rules", "The table [learner] has rules too. Keep them in one place.")
        recipe = replace(recipe, options=recipe.options | {"rules": read_rules(root, named)})
    max_open, chances = root.get("max_open", int, None), root.get("chances", bool, False)
    categories, control = root.texts("categories", []), None
    if "control" in root:
        section = root.section("control")
        control = read_plan(section, "items", named.columns), section.get("share", float, 0.1)
        section.finish()
    root.finish()
    learner, automatic = recipe.build(oracle), recipe.type == "auto"
    # Checked here, so that a refusal leaves no study behind.
    if chances:
        with root.blame("chances"):
            learner.chances()
    if control is not None:
        with root.blame("control"):
            control_setting(learner, None, *control)
    name_unused(*root.tables)
    return StudyFile(toml, learner, automatic, list(named.columns.names), max_open, categories, control, chances)


def _rules_text(learner: Learner) -> str:
    names = [each.rule for each in learner.standing()]
    return f"The rules are: {', '.join(names)}." if names else "There are no rules."


def _settings(study: Study) -> dict[str, bytes]:
    """Return what the file sets beside the problem, in a form that compares."""
    notes = study.notes
    parts = {
        "rules": study.to_learner(pending=False).rules,
        "control": study.old_plan,
        "chances": study.keeps_chances,
        "others": [notes.get("columns"), notes.get("categories", []), study.max_open],
    }
    return {name: pack(each) for name, each in parts.items()}
