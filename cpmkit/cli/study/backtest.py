"""`study backtest`: what a log says of the learner's plan, beside the one in use."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from cpmkit.cli.study.options import log_options, reading_options, together
from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError
from cpmkit.core.labels import abridged
from cpmkit.evidence.evaluation import METHODS, Evaluation
from cpmkit.io.elements import ElementColumns
from cpmkit.sheets import layout
from cpmkit.sheets.wording import some_of
from cpmkit.study.study import Study

backtest_options = together(
    click.option(
        "--against",
        multiple=True,
        metavar="TEAM",
        help="The plan in use: a table with a row for each element. Or repeat it with names such as 'a->b'.",
    ),
    click.option("--plan", multiple=True, metavar="TEAM", help="Judge this plan, in place of the learner's."),
    click.option("--method", type=click.Choice(["auto", *METHODS]), default="auto", help="How to estimate."),
    log_options,
    click.option("--round", "rounds", metavar="COLUMN", help="Tells rounds apart, unless headed round, date or day."),
    click.option("--chance", metavar="COLUMN", help="Each row's chance of being seen, unless it is headed chance."),
    reading_options,
)


@dataclass(frozen=True, kw_only=True)
class Backtest:
    """The options of a backtest. Without a `log`, it uses the study's own rounds."""

    log: Path | None
    against: Sequence[str]
    plan: Sequence[str]
    method: str
    value: str | None
    group: str | None
    context: Sequence[str]
    skip_unknown: bool
    rounds: str | None
    chance: str | None
    reading: dict[str, Any]

    def run(self, study: Study, confidence: float) -> tuple[Evaluation, list[str]]:
        """Return the result, and sentences that say what was compared."""
        from cpmkit.evidence.evaluate import evaluate
        from cpmkit.sheets.evidence import read_log

        learner = study.to_learner()
        columns = layout.naming(study, learner.oracle.problem)
        plan, against = self._team(self.plan, columns), self._team(self.against, columns)
        if self.log is not None:
            log = read_log(
                self.log,
                learner.oracle,
                columns=columns.names,
                value=self.value,
                rounds=self.rounds,
                group=self.group,
                chances=self.chance,
                context=self.context,
                categories=study.notes.get("categories", ()),
                skip_unknown=self.skip_unknown,
                **self.reading,
            )
        elif self.value or self.group or self.context or self.rounds or self.chance or self.skip_unknown:
            raise InputError("The options that name columns need a log. Give one, or leave them out.")
        elif not len(log := study.log()):
            raise InputError("No decision of this study has been scored yet. Give a log of past rounds.")
        policy = learner if plan is None else plan
        found = evaluate(log, policy, against=against, confidence=confidence, method=self.method)
        source = "the study's own rounds" if self.log is None else self.log.name
        judged = f"what {learner.name} would recommend from that log alone" if plan is None else some_of(plan)
        other = [] if against is None else [f"The old plan is {some_of(against)}."]
        return found, [f"The log is {source}. The new plan is {judged}.", *other]

    def _team(self, given: Sequence[str], columns: ElementColumns) -> list[Label] | None:
        from cpmkit.sheets.evidence import read_team

        if not given:
            return None
        return columns.problem.labels.take(read_team(given, columns, **self.reading | {"sheet": None}))


def sentences(found: Evaluation) -> list[str]:
    """Word a result with plans for policies, and with names as the sheets give them."""
    text = str(found).replace(abridged(found.unsupported), "\0") if found.unsupported else str(found)
    text = re.sub(r"(?<=[Tt]he )policy", "new plan", text).replace("than the other", "than the old one")
    return [line.replace("\0", some_of(found.unsupported)) for line in text.splitlines()]
