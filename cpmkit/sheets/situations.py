"""A round's situation, from options and tables."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.problem import Problem
from cpmkit.io._header import heading_key
from cpmkit.io.contexts import Fields, read_contexts, typed_field, typed_number
from cpmkit.io.days import DATE_HEADINGS
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import label_text
from cpmkit.io.tables import Table, name_unused, read_table
from cpmkit.io.unread import refuse_denials
from cpmkit.sheets import layout, shortage
from cpmkit.sheets.attendance import absent_rows, off_roster
from cpmkit.sheets.dated import Today, data_columns
from cpmkit.sheets.settings import Setting, changes_of, read_settings
from cpmkit.sheets.spelling import Spelling
from cpmkit.sheets.wording import some_of
from cpmkit.study.study import Study

_COST_HEADINGS = ("cost", "costs", layout.KNOWN_COST)
_VOLUME_HEADINGS = (layout.VOLUME, "volumes", "items")


@dataclass(frozen=True, kw_only=True)
class RoundOptions:
    """What the user said of a round. The fields are the options of `cpmkit study ask`."""

    key: str | None = None
    date: str | None = None
    absent: Sequence[str] = ()
    absent_file: Path | None = None
    roster: Path | None = None
    pin: Sequence[str] = ()
    pin_file: Path | None = None
    volume: Sequence[str] = ()
    volumes: Path | None = None
    extra_budget: float | None = None
    audit: Sequence[str] = ()
    context: Sequence[str] = ()
    context_file: Path | None = None
    cost: Sequence[str] = ()
    costs: Path | None = None
    settings: Sequence[str] = ()
    set_file: Path | None = None
    at_most: Sequence[tuple[Path, str, str]] = ()
    at_least: Sequence[tuple[Path, str, str]] = ()
    spread: bool = False
    reading: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def _today(self) -> Today:
        return Today(self.date or self.key, self.reading)

    @property
    def goes_beyond_absences(self) -> bool:
        """Whether it says more than who is away."""
        files = self.pin_file or self.context_file or self.costs or self.set_file or self.volumes
        typed = self.volume or self.extra_budget or self.audit
        return bool(
            files or typed or self.pin or self.context or self.cost or self.settings or self.at_most or self.at_least
        )

    @property
    def is_usual(self) -> bool:
        """Whether it says nothing."""
        return not (self.goes_beyond_absences or self.absent or self.absent_file or self.roster or self.spread)

    def excluded(self, columns: ElementColumns, *, since: ElementColumns | None = None) -> Indices:
        """Return the elements that are ruled out. A name that only the later problem `since` has rules out none."""
        lookups = [partial(ElementColumns.involving, text=name) for name in self.absent]
        if self.absent_file is not None:
            named, rows = absent_rows(self.absent_file, since or columns, self._today)
            lookups += [partial(named.elements, row) for row in rows]
        found = [NO_INDICES]
        for lookup in lookups:
            try:
                found.append(lookup(columns))
            except InputError:
                if since is None:
                    raise
                lookup(since)
        if self.roster is not None:
            off = (since or columns).problem.labels.take(off_roster(self.roster, since or columns, self._today))
            found.append(np.array([at for at in map(columns.problem.labels.find, off) if at is not None], np.int64))
        return np.unique(np.concatenate(found))

    def keywords(self, study: Study, problem: Problem) -> dict[str, Any]:
        """Return the keywords of `ask` for a round of this problem, without those that are as usual."""
        columns, labels = layout.naming(study, problem), problem.labels
        exclude = self.excluded(columns)
        pins = _pins(
            self._listed_pins(columns) + [(each, columns.involving(each)) for each in self.pin], columns, exclude
        )
        audits = _pins([(each, columns.involving(each)) for each in self.audit], columns, exclude)
        given = {
            "exclude": labels.take(exclude) or None,
            "include": pins or None,
            "audits": audits or None,
            "problem": self._problem(
                columns, np.unique(labels.locate([each for each in pins + audits if each in labels])), exclude
            ),
            "volumes": self._volumes(columns, study.notes.get("volumes", {})),
            "extra_budget": self.extra_budget,
            "costs": self._costs(columns, study.oracle.outcomes),
            "context": self._context(study) or None,
        }
        return {name: value for name, value in given.items() if value is not None}

    def in_its_terms(self, error: InfeasibleError, study: Study) -> str:
        """Word a refusal with the limits' names, and with options in place of keywords."""
        usual, standing = len(study.oracle.problem.sum_limits), study.notes.get("limits", [])
        names = dict(enumerate(standing if len(standing) == usual else (), 1))
        own = [
            f"--{side} {path} {column}"
            for side, each in (("at-most", self.at_most), ("at-least", self.at_least))
            for path, column, _ in each
        ]
        names |= dict(enumerate(own, usual + 1))
        text = re.sub(r"limit (\d+)(?= \(a sum)", lambda found: names.get(int(found[1]), found[0]), str(error))
        return text.replace("extra_budget=", "--extra-budget").replace("Only exclude= excuses", "Only absence excuses")

    def _listed_pins(self, columns: ElementColumns) -> list[tuple[str, Indices]]:
        if self.pin_file is None:
            return []
        named = self._today.read(self.pin_file, columns)
        named.require_names()
        rows = self._today.rows(named.table, needed=False)
        refuse_denials(named.table, rows, "pinned")
        name_unused(named.table, cure=" Every row of the day is pinned.")
        return [(named.table.where(row), named.elements(row)) for row in rows]

    def _volumes(self, columns: ElementColumns, standing: dict[Label, float]) -> dict[Label, float] | None:
        """Lay the day's volumes over the standing ones."""
        if not (standing or self.volumes or self.volume):
            return None
        own = np.full(columns.problem.dim, np.nan)
        if self.volumes is not None:
            own = self._today.amounts(self.volumes, columns, _VOLUME_HEADINGS, needed=not standing)
        for each in self.volume:
            name, amount = _split(each, "--volume", "audio=900", last=True)
            own[columns.involving(name)] = typed_number(amount, f"--volume {name}")
        given, wanted = standing | columns.volumes(own), columns.volumes(np.zeros(len(own)))
        if lacking := [name for name in wanted if name not in given]:
            raise InputError(f"There is no volume for {some_of(lacking)}. Give one, with 0 if it has no work.")
        return {name: given[name] for name in wanted}

    def _problem(self, columns: ElementColumns, include: Indices, exclude: Indices) -> Problem | None:
        usual = problem = columns.problem
        settings = [Setting(*_split(each, "--set", "demand.audio=5"), f"--set {each}") for each in self.settings]
        if self.set_file is not None:
            settings += read_settings(self.set_file, columns, self._today)
        changes = changes_of(usual, settings) if settings else {}
        try:
            if self.spread:
                changes = shortage.spread(usual, changes, include, exclude)
            elif changes or len(include) or len(exclude):
                shortage.refuse_shortage(columns, changes, include, exclude)
            problem = usual.replace(**changes) if changes else usual
        except InputError:
            raise
        except (TypeError, ValueError) as error:
            # A plugin's constructor may refuse a value with Python's own errors.
            raise InputError(f"--set gives {usual.name} a value of the wrong kind ({error}).") from error
        tables: list[Table] = []
        for side, limits in (("at_most", self.at_most), ("at_least", self.at_least)):
            for path, column, bound in limits:
                limit = typed_number(bound, f"--{side.replace('_', '-')}")
                problem = problem.subject_to(self._weights(path, column, columns, exclude, tables), **{side: limit})
        name_unused(*tables)
        return None if problem is usual else problem

    def _weights(
        self, path: Path, column: str, columns: ElementColumns, exclude: Indices, tables: list[Table]
    ) -> Floats:
        named = self._today.read(path, columns, [column])
        named.table.skip(column)
        weights = named.amounts(column, self._today.rows(named.table))
        tables.append(named.table)
        # Someone who is missing from the table would slip past the limit.
        if len(lacking := np.setdiff1d(np.flatnonzero(np.isnan(weights)), exclude)):
            name = label_text(columns.problem.labels[lacking[0]])
            raise InputError(f"{path} gives no {column} for {name!r}. Add a row, with 0 if it counts nothing.")
        return np.nan_to_num(weights)

    def _costs(self, columns: ElementColumns, outcomes: Outcomes | None) -> Floats | None:
        if self.costs is None and not self.cost:
            return None
        costs = np.zeros(columns.problem.dim)
        if self.costs is not None:
            costs += np.nan_to_num(self._today.amounts(self.costs, columns, _COST_HEADINGS, outcomes))
        for each in self.cost:
            name, amount = _split(each, "--cost", "ana=0.1", last=True)
            costs[columns.involving(name)] += typed_number(amount, f"--cost {name}", outcomes)
        return costs

    def _context(self, study: Study) -> Fields:
        if self.context_file is None and not self.context:
            return {}
        spelling, typed = Spelling(study), Fields()
        for each in self.context:
            name, text = _split(each, "--context", "weather=rain")
            if heading_key(name) in map(heading_key, typed):
                raise InputError(f"--context gives {name} twice. Keep one.")
            typed |= {name: typed_field(name, text, spelling.categories)} if text else {}
        return spelling.of(self._listed_context(spelling.categories)) | spelling.of(typed)

    def _listed_context(self, categories: Collection[str]) -> Fields:
        if self.context_file is None:
            return {}
        table = read_table(self.context_file, (), DATE_HEADINGS, **self._today.reading)
        first, *others = self._today.rows(table)
        if others:
            raise table.error(others[0], None, "A round has one context. Keep one row, or one for each date.")
        context = read_contexts(table, data_columns(table), categories)[first]
        name_unused(table)
        return context


def _pins(named: list[tuple[str, Indices]], columns: ElementColumns, exclude: Indices) -> list[Label]:
    """Return each one's label, or a worker's name for any of their pairs."""
    pins = []
    for place, elements in named:
        if (pin := columns.member(elements)) is None:
            fault = (
                f"Name one element, by its {' and '.join(columns.required)}" if len(elements) else "This one has left"
            )
            raise InputError(f"{place}: {fault}.")
        if np.isin(elements, exclude).all():
            raise InputError(f"{label_text(pin)} is both pinned and absent. Leave out one of the two.")
        pins.append(pin)
    return list(dict.fromkeys(pins))


def _split(text: str, option: str, example: str, *, last: bool = False) -> tuple[str, str]:
    """Split at the first `=`, or at the `last` where a name may be like `task=audio`."""
    name, equals, value = text.rpartition("=") if last else text.partition("=")
    if not (equals and name.strip()):
        raise InputError(f"{option} {text} lacks a name or a value. Write it like {example}.")
    return name.strip(), value.strip()
