"""The commands that say what a study knows, and change nothing."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from cpmkit.cli.output import Output, aligned, plain
from cpmkit.cli.study import status as statuses
from cpmkit.cli.study.backtest import backtest_options, run_backtest, sentences
from cpmkit.cli.study.knowledge import Knowledge
from cpmkit.cli.study.options import (
    FILE,
    Place,
    check_new,
    confidence_option,
    find_record,
    situation_options,
    study_command,
)
from cpmkit.cli.study.reports import explained, why_not_in_old_plan
from cpmkit.core.errors import InputError
from cpmkit.core.files import check_folder, replacing
from cpmkit.core.problem import same_labels
from cpmkit.io.tables import write_table
from cpmkit.sheets import history as histories
from cpmkit.sheets import layout
from cpmkit.sheets.situations import RoundOptions
from cpmkit.sheets.wording import counted


@study_command("status")
@click.option("--picture", type=FILE, help="Draw what is known in this .png, .svg or .pdf file.")
@click.option("--all", "everything", is_flag=True, help="List every estimate and every pending decision.")
@confidence_option
@situation_options
def status(place: Place, picture: Path | None, everything: bool, confidence: float, **situation: Any) -> Output:
    """Show the best decision, estimates, rules and what is pending."""
    everything = everything or click.get_current_context().params["as_json"]
    with place.open() as study:
        return statuses.status(study, RoundOptions(**situation), picture, everything, confidence)


@study_command("recommend")
@click.argument("table", metavar="[TABLE]", required=False, type=FILE)
@situation_options
def recommend(place: Place, table: Path | None, **situation: Any) -> Output:
    """Show the best decision so far, without making one.

    TABLE is a new .csv or .xlsx file to write it to.
    """
    if table is not None:
        check_new(table)
    with place.open() as study, study.snapshot():
        problem = study.oracle.problem
        best = study.recommend(**RoundOptions(**situation).keywords(study, problem))
        columns = layout.naming(study, problem)
    header, *rows = layout.plan_table(columns, best)
    if table is not None:
        write_table(table, header, rows)
    lines = ["Best so far:", aligned([header, *rows], indent="  "), *[f"Wrote {table}."] * (table is not None)]
    return Output({"best": best, "table": table and str(table)}, lines)


@study_command("explain")
@click.argument("which", metavar="ID")
@click.option("--why-not", "names", multiple=True, metavar="NAME", help="Say only why this one was not chosen.")
def explain(place: Place, which: str, names: tuple[str, ...]) -> Output:
    """Say why a decision was made, from what was known then.

    ID is the decision's number, or else its key.
    """
    with place.open() as study:
        record = find_record(study, which)
        columns = layout.naming(study, record.problem)
        why, answers = None if record.controlled else study.explain(record.decision.id), {}
        if not names:
            return explained(why, record, columns)
        for name in names:
            if (label := columns.member(elements := columns.involving(name))) is None:
                raise InputError(f"--why-not {name}: name one element, or one worker who had not left by that round.")
            answers[name] = why_not_in_old_plan(label, elements, record) if why is None else why.why_not(label)
        return Output({"id": record.decision.id, "why_not": answers}, list(answers.values()))


@study_command("backtest")
@click.argument("log", metavar="[LOG]", required=False, type=FILE)
@backtest_options
@confidence_option
def backtest(place: Place, confidence: float, **options: Any) -> Output:
    """Estimate from a log what the learner's plan would gain.

    LOG is a table as for `import`, and is not learnt from. Without one, the study's own rounds serve.
    """
    with place.open() as study:
        found, subjects = run_backtest(study, confidence, **options)
    return Output(plain(asdict(found)), [*sentences(found), "", *subjects])


@study_command("report")
@click.argument("target", metavar="FILE.html", type=FILE)
@click.option("--title", help="The page's heading. By default, the study's name.")
@click.option("--measure", metavar="NAME", help="What the scores are. By default, a matching's shares are 'accuracy'.")
@click.option("--log", type=FILE, help="The log for a backtest. By default, the study's own rounds.")
@backtest_options
@confidence_option
def report(
    place: Place, target: Path, title: str | None, measure: str | None, confidence: float, **options: Any
) -> Output:
    """Write a page for a manager: the verdict, the weeks, the people and the rules.

    It is one file, which needs no network, and it takes the place of an earlier one. The gain is that of the live
    control, and with --against also that of a backtest.
    """
    from cpmkit.cli.study.page import render

    if target.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{target} must end in .html.")
    check_folder(target)
    wanted = options["log"] or options["against"] or options["plan"]
    with place.open() as study:
        found = run_backtest(study, confidence, **options) if wanted else None
        with study.snapshot():
            usual = RoundOptions().keywords(study, problem := study.oracle.problem)
            for record in study.records(last=1):
                # Without standing volumes, the plan is for the latest ones, which go with that round's demand.
                latest = record.decision.situation
                if "volumes" in latest and same_labels(problem.labels, record.problem.labels):
                    usual = usual or {name: latest[name] for name in ("volumes", "problem") if name in latest}
            known = Knowledge(study, usual, confidence)
        text = render(study, known, title or place.name or Path(place.location).stem, measure, found)
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8", errors="xmlcharrefreplace")
    return Output({"report": str(target)}, [f"Wrote {target}."])


@study_command("history")
@click.argument("table", type=FILE)
@click.option("--all", "everything", is_flag=True, help="Write every row of every decision, with or without a value.")
def history(place: Place, table: Path, everything: bool) -> Output:
    """Write every recorded or imported value to a new .csv or .xlsx file, as a table that pivots."""
    check_new(table)
    with place.open() as study:
        count, noun = histories.export(study, table, everything), "row" if everything else "value"
    return Output({"table": str(table), f"{noun}s": count}, [f"Wrote {counted(count, noun)} to {table}."])


COMMANDS = [status, recommend, explain, backtest, report, history]
