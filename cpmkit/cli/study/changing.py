"""The commands that change a study."""

from datetime import timedelta
from pathlib import Path
from typing import Any

import click
import numpy as np

from cpmkit.cli.output import Output
from cpmkit.cli.study import reports
from cpmkit.cli.study.changes import change_lines, dated_changes
from cpmkit.cli.study.options import (
    FILE,
    Place,
    find_record,
    log_options,
    reading_options,
    situation_options,
    study_command,
)
from cpmkit.core.errors import FeedbackError
from cpmkit.sheets import answers, asking, imports, layout, logs
from cpmkit.sheets.situations import RoundOptions
from cpmkit.sheets.wording import counted


@study_command("new")
@click.argument("toml", type=FILE)
def new(place: Place, toml: Path) -> Output:
    """Create a study from a TOML file.

    An existing file is never overwritten. TOML names the problem, the feedback, the outcomes, the learner and the
    backend, of which only the problem and the outcomes are needed:

    \b
      backend = "auto"
      feedback = "SemiBandit"
      learner = "auto"
      [problem]
      type = "Matching"
      left = { file = "categories.csv", column = "category" }
      right = { file = "workers.csv", column = "worker" }
      demand = 3
      [outcomes]
      type = "Rewards"
      low = 0
      high = 1
    """
    from cpmkit.config.study import StudyFile

    file = StudyFile(toml, layout.check_headings)
    return reports.created(file.create(place.location, place.name), file)


@study_command("ask")
@click.argument("target", metavar="[SHEET]", required=False, type=FILE)
@click.option("--key", help="A name for the round, such as its date. The same key gives the same decision again.")
@situation_options
@click.option(
    "--audits", type=click.IntRange(0), metavar="N", help="Under Audit feedback, how many to check this round."
)
@click.option(
    "--audit", multiple=True, metavar="NAME", help="A worker, pair or item to choose and check. May be repeated."
)
@click.option("--decision", "number", type=int, metavar="ID", help="Decide nothing, and write this one's sheet again.")
def ask(place: Place, target: Path | None, audits: int | None, number: int | None, **situation: Any) -> Output:
    """Make the next decision, and write its sheet.

    SHEET is a .csv or .xlsx file with an empty last column to fill in. An existing one is never overwritten, unless
    it is the unfilled sheet of a cancelled decision. Without --date, the key picks the rows of all dated tables.
    """
    described = RoundOptions(**situation)
    if number is not None and (described.key is not None or not described.is_usual or audits is not None):
        raise click.UsageError("--decision repeats an earlier decision, so it takes no --key, --audits or situation.")
    with place.open() as study:
        return reports.asked(asking.ask(study, target, described, number, audits), target)


@study_command("tell")
@click.argument("sheets", metavar="SHEET...", nargs=-1, required=True, type=FILE)
@click.option("--replace", is_flag=True, help="Correct values that were told before, or tell an expired decision.")
@reading_options
def tell(place: Place, sheets: tuple[Path, ...], replace: bool, reading: dict[str, Any]) -> Output:
    """Feed filled sheets back, all or nothing.

    An empty cell says nothing, and may be filled in and fed back later. NA says that there is no value. A value that
    differs from the one told before is refused without --replace. A column headed count says how many outcomes each
    value averages, and so does a score such as 47/50. If someone stood in, write their name over the other's.
    """
    with place.open() as study, study.transaction():
        before = dated_changes(study)
        told = reports.told(answers.tell(study, sheets, replace, reading))
        news = [each for each in dated_changes(study) if not any(map(each.repeats, before))]
    return Output(told.data | {"changes": [each.data for each in news]}, [*change_lines(news, "New"), *told.lines])


@study_command("forget")
@click.argument("names", metavar="NAME...", nargs=-1, required=True)
def forget(place: Place, names: tuple[str, ...]) -> Output:
    """Say that a worker, pair or item has changed.

    Use it after training or a repair. What was told of them so far no longer counts, and they are tried like newcomers.
    The history keeps their values.
    """
    with place.open() as study, study.transaction():
        columns = layout.naming(study, problem := study.oracle.problem)
        items = problem.labels.take(np.unique(np.concatenate([columns.involving(name) for name in names])))
        study.forget(items)
    return Output({"forgotten": items}, [f"Forgot the past of {', '.join(names)}: {counted(len(items), 'element')}."])


@study_command("cancel")
@click.argument("which", metavar="ID")
def cancel(place: Place, which: str) -> Output:
    """Take back a decision that was never carried out.

    ID is its number, or else its key. No rule counts it any more, and its key can be used again.
    """
    with place.open() as study, study.transaction():
        try:
            news = study.cancel(number := find_record(study, which).decision.id)
        except FeedbackError as error:
            raise FeedbackError(str(error).replace("played= and replace=True", "its sheet and --replace")) from None
    text = f"Decision {number} is cancelled." if news else f"Decision {number} was cancelled before."
    return Output({"cancelled": number, "changed": news}, [text])


@study_command("import")
@click.argument("log", type=FILE)
@log_options
@click.option("--replace", is_flag=True, help="Take this in place of the whole log that was imported under its name.")
@click.option("--again", is_flag=True, help="Count every row as new, even if the log looks like an earlier one.")
@reading_options
def import_(place: Place, log: Path, skip_unknown: bool, replace: bool, again: bool, **form: Any) -> Output:
    """Learn from a past log, all or nothing.

    LOG is a table with a row per value, which names its element as the sheets do. A log that was imported before is
    recognised by its content, and of one that has grown, at either end, only the new rows count. A column
    headed count says how many outcomes each value averages, and one headed date how old it is.
    """
    if replace and again:
        raise click.UsageError("Give --replace or --again, not both.")
    with place.open() as study, study.transaction():
        entries = logs.read(study, log, logs.Form(**form), empty=replace)
        done = imports.learn(study, log, entries, replace=replace, again=again, skip_unknown=skip_unknown)
    return reports.imported(done, log, replace)


@study_command("migrate")
@click.argument("toml", type=FILE)
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
def migrate(place: Place, toml: Path, dry_run: bool) -> Output:
    """Add or remove workers, tasks, links or rules.

    Edit the TOML file or the tables that it names, then run this. What is known carries over by name, also for someone
    who comes back, and sheets that are still out can be fed back as they are.
    """
    from cpmkit.config.study import StudyFile

    with place.open() as study:
        file = StudyFile(toml, layout.check_headings, lambda: [*study.departed, *study.oracle.labels])
        return reports.migrated(study.path, file, *file.migrate(study, dry_run=dry_run), dry_run)


@study_command("expire")
@click.argument("numbers", metavar="[ID]...", nargs=-1, type=int)
@click.option("--older-than", type=click.FloatRange(0, 1e6), metavar="DAYS", help="All that were made this long ago.")
@click.option("--value", type=float, help="Learn this value from their silence, such as 0 for no click.")
def expire(place: Place, numbers: tuple[int, ...], older_than: float | None, value: float | None) -> Output:
    """Stop waiting for sheets that will never come back."""
    if bool(numbers) == (older_than is not None) or not (older_than or 0) >= 0:
        raise click.UsageError("Give either the ids of decisions, or --older-than with a number of days.")
    age = None if older_than is None else timedelta(days=older_than)
    with place.open() as study:
        expired = study.expire(numbers or None, older_than=age, value=value)
    assumed = "" if value is None or not expired else f", with {value:g} for each value"
    return Output({"expired": expired}, [f"{counted(len(expired), 'decision')} expired{assumed}."])


COMMANDS = [new, ask, tell, cancel, forget, import_, migrate, expire]
