"""`study backtest`: what a log says of the learner's plan, beside the one in use."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from cpmkit.cli.output import together
from cpmkit.cli.study.options import log_options, reading_options
from cpmkit.core.errors import InputError
from cpmkit.core.labels import abridged
from cpmkit.evidence.evaluation import METHODS, Evaluation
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
    click.option(
        "--chance", "chances", metavar="COLUMN", help="Each row's chance of being seen, unless it is headed chance."
    ),
    reading_options,
)


def run_backtest(
    study: Study,
    confidence: float,
    *,
    log: Path | None,
    against: Sequence[str],
    plan: Sequence[str],
    method: str,
    reading: dict[str, Any],
    **form: Any,
) -> tuple[Evaluation, list[str]]:
    """Return the result, and sentences that say what was compared. Without a `log`, the study's own rounds serve.

    `form` holds the keywords of `read_log` that the user may give.
    """
    from cpmkit.evidence.evaluate import evaluate
    from cpmkit.sheets.evidence import read_log, read_team

    learner = study.to_learner()
    columns = layout.naming(study, learner.oracle.problem)
    new, old = (read_team(each, columns, **reading | {"sheet": None}) if each else None for each in (plan, against))
    if log is not None:
        categories = study.notes.get("categories", ())
        rounds = read_log(log, learner.oracle, columns=columns.names, categories=categories, **form, **reading)
    elif any(form.values()):
        raise InputError("The options that name columns need a log. Give one, or leave them out.")
    elif not len(rounds := study.log()):
        raise InputError("No decision of this study has been scored yet. Give a log of past rounds.")
    found = evaluate(rounds, learner if new is None else new, against=old, confidence=confidence, method=method)
    source = "the study's own rounds" if log is None else log.name
    judged = f"what {learner.name} would recommend from that log alone" if new is None else some_of(new)
    other = [] if old is None else [f"The old plan is {some_of(old)}."]
    return found, [f"The log is {source}. The new plan is {judged}.", *other]


def sentences(found: Evaluation) -> list[str]:
    """Word a result with plans for policies, and with names as the sheets give them."""
    text = str(found).replace(abridged(found.unsupported), "\0") if found.unsupported else str(found)
    text = re.sub(r"(?<=[Tt]he )policy", "new plan", text).replace("than the other", "than the old one")
    return [line.replace("\0", some_of(found.unsupported)) for line in text.splitlines()]
