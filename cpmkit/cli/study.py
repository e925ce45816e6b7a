"""`cpmkit study`: the daily job of asking for a decision and feeding its scores back."""

from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import click

from cpmkit.cli import study_reports as reports
from cpmkit.cli import study_status
from cpmkit.cli.output import Report, json_option, show
from cpmkit.core.errors import InputError
from cpmkit.sheets import answers, asking, imports, layout, logs
from cpmkit.sheets.absences import Absences
from cpmkit.sheets.history import export
from cpmkit.sheets.wording import counted
from cpmkit.study.study import Study

Command = TypeVar("Command", bound=Callable[..., Any])

_FILE = click.Path(dir_okay=False, path_type=Path)
_study_argument = click.argument("path", metavar="STUDY", type=_FILE)
_decimal_option = click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, if numbers leave it open."
)


def _reading_options(function: Command) -> Command:
    for option in (
        click.option(
            "--encoding", metavar="NAME", help="The encoding of a CSV file read, if not UTF-8 or Windows-1252."
        ),
        click.option(
            "--tab", "sheet", metavar="NAME", help="The sheet of a workbook read, if several have such a table."
        ),
    ):
        function = option(function)
    return function


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group("study", cls=_InOrderOfUse)
def command() -> None:
    """Run a real job from one file: ask for decisions, feed scores back, see what is known.

    \b
      cpmkit study new crew.study crew.toml
      cpmkit study ask crew.study monday.xlsx --key 2027-03-01 --absent ana
      cpmkit study tell crew.study monday.xlsx
      cpmkit study status crew.study --picture crew.png

    A command that fails changes nothing, and one that is run twice does no harm (give `ask` a key).
    """


@command.command()
@_study_argument
@click.argument("toml", type=_FILE)
@json_option
def new(path: Path, toml: Path, as_json: bool) -> None:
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
    from cpmkit.config.study import read_study

    file = read_study(toml, layout.check_headings)
    file.create(path)
    show(reports.created(path, file), as_json)


@command.command()
@_study_argument
@click.argument("target", metavar="[SHEET]", required=False, type=_FILE)
@click.option("--key", help="A name for the round, such as its date. The same key gives the same decision again.")
@click.option(
    "--absent",
    multiple=True,
    metavar="NAME",
    help="A worker, task, node or item that is unavailable, or one pair or link as 'a->b'. May be repeated.",
)
@click.option("--absent-file", type=_FILE, help="A table of the absent, headed like a column of the sheet.")
@_reading_options
@click.option(
    "--audits", type=click.IntRange(0), metavar="N", help="Under Audit feedback, how many to check this round."
)
@click.option("--decision", "number", type=int, metavar="ID", help="Decide nothing, and write this one's sheet again.")
@json_option
def ask(
    path: Path,
    target: Path | None,
    key: str | None,
    absent: tuple[str, ...],
    absent_file: Path | None,
    audits: int | None,
    number: int | None,
    as_json: bool,
    **reading: str | None,
) -> None:
    """Make the next decision, and write its sheet.

    SHEET is a .csv or .xlsx file with an empty last column to fill in. An existing one is never overwritten.
    """
    if number is not None and (key is not None or absent or absent_file or audits is not None):
        raise click.UsageError("--decision repeats an earlier decision, so it takes no --key, --audits or absences.")
    with Study.open(path) as study:
        done = asking.ask(study, target, key, Absences(absent, absent_file, reading), number, audits)
    show(reports.asked(done, target), as_json)


@command.command()
@_study_argument
@click.argument("sheets", metavar="SHEET...", nargs=-1, required=True, type=_FILE)
@click.option("--replace", is_flag=True, help="Correct values that were told before, or tell an expired decision.")
@_reading_options
@_decimal_option
@json_option
def tell(path: Path, sheets: tuple[Path, ...], replace: bool, as_json: bool, **reading: str | None) -> None:
    """Feed filled sheets back, all or nothing.

    An empty cell says nothing, and may be filled in and fed back later. NA says that there is no value. A value that
    differs from the one told before is refused without --replace. A column headed count says how many outcomes each
    value averages.
    """
    with Study.open(path) as study:
        show(reports.told(answers.tell(study, sheets, replace, reading)), as_json)


@command.command("import")
@_study_argument
@click.argument("log", type=_FILE)
@click.option("--value", metavar="COLUMN", help="The column of values, unless it is headed value, score or the like.")
@click.option("--group", metavar="COLUMN", help="Rows that agree in this column share one value: their total.")
@click.option("--skip-unknown", is_flag=True, help="Leave out rows that name someone or something not in the study.")
@click.option("--replace", is_flag=True, help="Take this in place of the whole log that was imported under its name.")
@click.option("--again", is_flag=True, help="Count every row as new, even if the log looks like an earlier one.")
@_reading_options
@_decimal_option
@json_option
def import_(
    path: Path,
    log: Path,
    value: str | None,
    group: str | None,
    skip_unknown: bool,
    replace: bool,
    again: bool,
    as_json: bool,
    **reading: str | None,
) -> None:
    """Learn from a past log, all or nothing.

    LOG is a table with a row per value, which names its element as the sheets do. A log that was imported before is
    recognised by its content, and of one that has grown, at either end, only the new rows count. A column
    headed count says how many outcomes each value averages.
    """
    if replace and again:
        raise click.UsageError("Give --replace or --again, not both.")
    with Study.open(path) as study, study.transaction():
        entries = logs.read(study, log, value, group, reading, empty=replace)
        done = imports.learn(study, log, entries, replace=replace, again=again, skip_unknown=skip_unknown)
    show(reports.imported(done, log, replace), as_json)


@command.command()
@_study_argument
@click.argument("toml", type=_FILE)
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@json_option
def migrate(path: Path, toml: Path, dry_run: bool, as_json: bool) -> None:
    """Add or remove workers, tasks or links.

    Edit the TOML file or the tables that it names, then run this. What is known carries over by name, also for someone
    who comes back, and sheets that are still out can be fed back as they are.
    """
    from cpmkit.config.study import read_study

    with Study.open(path) as study:
        file = read_study(toml, layout.check_headings)
        show(reports.migrated(path, file, file.migrate(study, dry_run=dry_run), dry_run), as_json)


@command.command()
@_study_argument
@click.option("--picture", type=_FILE, help="Draw what is known in this .png, .svg or .pdf file.")
@click.option("--all", "everything", is_flag=True, help="List every estimate and every pending decision.")
@click.option(
    "--confidence",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="The level of the intervals.",
)
@json_option
def status(path: Path, picture: Path | None, everything: bool, confidence: float, as_json: bool) -> None:
    """Show the best decision, the estimates and what is pending."""
    with Study.open(path) as study:
        show(study_status.status(study, picture, everything or as_json, confidence), as_json)


@command.command()
@_study_argument
@click.argument("numbers", metavar="[ID]...", nargs=-1, type=int)
@click.option("--older-than", type=click.FloatRange(0, 1e6), metavar="DAYS", help="All that were made this long ago.")
@json_option
def expire(path: Path, numbers: tuple[int, ...], older_than: float | None, as_json: bool) -> None:
    """Stop waiting for sheets that will never come back."""
    if bool(numbers) == (older_than is not None) or not (older_than or 0) >= 0:
        raise click.UsageError("Give either the ids of decisions, or --older-than with a number of days.")
    with Study.open(path) as study:
        expired = study.expire(numbers) if older_than is None else study.expire(older_than=timedelta(days=older_than))
    show(Report({"expired": expired}, [f"{counted(len(expired), 'decision')} expired."]), as_json)


@command.command()
@_study_argument
@click.argument("table", type=_FILE)
@json_option
def history(path: Path, table: Path, as_json: bool) -> None:
    """Write every recorded value to a new .csv or .xlsx file."""
    if table.exists():
        raise InputError(f"{table} exists already, and is never overwritten. Choose another name.")
    with Study.open(path) as study:
        count = export(study, table)
    show(Report({"table": str(table), "values": count}, [f"Wrote {counted(count, 'value')} to {table}."]), as_json)


@command.command()
@_study_argument
@json_option
def check(path: Path, as_json: bool) -> None:
    """Read the whole study, and fail if any of it is damaged."""
    with Study.open(path) as study:
        study.check()
        rounds = study.rounds
    show(Report({"sound": True, "decisions": rounds}, [f"{path} is sound: {counted(rounds, 'decision')}."]), as_json)


@command.command()
@_study_argument
@click.argument("copy", type=_FILE)
@json_option
def backup(path: Path, copy: Path, as_json: bool) -> None:
    """Check the study and copy it to a new file, even while it is in use."""
    with Study.open(path) as study:
        study.backup(copy)
    show(Report({"copy": str(copy)}, [f"Copied {path} to {copy}."]), as_json)
