"""A study's TOML file: creating the study that it describes, and migrating to it."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cpmkit.config.problem import build_problem
from cpmkit.config.rules import read_plan, read_rules
from cpmkit.config.schema import build_oracle, read_learner
from cpmkit.config.sections import Section
from cpmkit.config.values import amounts
from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError
from cpmkit.core.files import Location
from cpmkit.core.learner import Learner
from cpmkit.core.state import State
from cpmkit.io.elements import ElementColumns
from cpmkit.io.tables import name_unused
from cpmkit.saving.packing import pack
from cpmkit.study.control import setting as control_setting
from cpmkit.study.migrating import Migration
from cpmkit.study.study import Study


class _DryRunError(Exception):
    """Rolls a transaction back."""


class StudyFile:
    """A checked study file, with the tables that it names read.

    Those may still name anyone who is only among the `former` labels. `check_headings` refuses names for the elements'
    columns that the caller has another use for.

    Attributes:
        automatic: Whether the file leaves the kind of learner open.
        headings: Those of the columns that name an element.
        notes: What else the commands need: the fields of a context whose numbers are `categories`, the standing
            `volumes`, and the names of the `limits`.
        control: The live control's old plan, its share and its planned rounds, or None.
        chances: Whether each decision's chances are recorded.
    """

    def __init__(
        self, toml: Path, check_headings: Callable[[Sequence[str]], None], former: Callable[[], Iterable[Label]] = tuple
    ) -> None:
        root = Section.load(toml)
        named = build_problem(root, former)
        self.toml, self.headings = toml, list(named.columns.names)
        with root.blame("problem.label_columns"):
            check_headings(self.headings)
        with root.blame("problem"):
            named.columns.check_distinct()
        oracle = build_oracle(root, named)
        recipe = read_learner(root.section("learner", required=False), named, oracle.outcomes)
        if "rules" in root:
            if "rules" in recipe.options:
                raise root.error("rules", "The table [learner] has rules too. Keep them in one place.")
            recipe.options["rules"] = read_rules(root, named)
        self.max_open, self.chances = root.get("max_open", int, None), root.get("chances", bool, False)
        self.notes: State = {"categories": root.texts("categories", []), "limits": list(named.limits), "volumes": {}}
        if "volumes" in root:
            given = amounts(root, "volumes", named.columns, named.weights, math.nan)
            with root.blame("volumes"):
                self.notes["volumes"] = named.columns.volumes(given)
        self.control = None
        if "control" in root:
            items = read_plan(section := root.section("control"), "items", named.columns)
            self.control = items, section.get("share", float, 0.1), section.get("rounds", int, None)
            section.finish()
        root.finish()
        self.learner, self.automatic = recipe.build(oracle), recipe.type == "auto"
        # Checked here, so that a refusal leaves no study behind.
        if self.chances:
            with root.blame("chances"):
                self.learner.chances()
        if self.notes["volumes"]:
            with root.blame("volumes"):
                self.learner.check_situation(volumes=self.notes["volumes"])
        if self.control is not None:
            with root.blame("control"), warnings.catch_warnings(action="ignore"):
                control_setting(self.learner, None, *self.control)
        name_unused(*root.tables)

    def create(self, location: Location, name: str | None = None) -> object:
        """Create the study, and return its place as messages give it."""
        notes = {"columns": self.headings} | {name: each for name, each in self.notes.items() if each}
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
            study.notes |= {name: each for name, each in self.notes.items() if each or study.notes.get(name)}
            if self.max_open is not None:
                study.max_open = self.max_open
            changed = [part for part, now in _settings(study).items() if now != before[part]]
            if dry_run:
                raise _DryRunError
        texts = {
            "rules": _rules_text(learner),
            "control": self._control_text(),
            "volumes": "The standing volumes have changed.",
            "chances": f"Chances are {'' if self.chances else 'not '}recorded.",
        }
        notes = done.lapsed + [texts[each] for each in changed if each in texts]
        return replace(done, changed=done.changed or bool(changed)), notes

    def _set_evidence(self, study: Study) -> None:
        if self.control is not None:
            study.control(self.control[0], share=self.control[1], rounds=self.control[2])
        study.keeps_chances = self.chances

    def _control_text(self) -> str:
        if self.control is None:
            return "There is no live control."
        _, share, rounds = self.control
        return f"A live control gives {100 * share:g}% of {f'{rounds:,}' if rounds else 'the'} rounds to the old plan."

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


def _rules_text(learner: Learner) -> str:
    names = [each.rule for each in learner.standing()]
    return f"The rules are: {', '.join(names)}." if names else "There are no rules."


def _settings(study: Study) -> dict[str, bytes]:
    """Return what the file sets beside the problem, in a form that compares."""
    notes = study.notes
    parts = {
        "rules": study.to_learner(pending=False).rules,
        "control": study.old_plan and [study.old_plan, study.gain().ends_after],
        "volumes": notes.get("volumes", {}),
        "chances": study.keeps_chances,
        "others": [notes.get("columns"), notes.get("categories", []), study.max_open],
    }
    return {name: pack(each) for name, each in parts.items()}
