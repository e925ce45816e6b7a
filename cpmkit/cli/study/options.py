"""The arguments and options that several commands share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

import click

from cpmkit.cli.output import Decorator, Output, json_option, show, together
from cpmkit.core.errors import InputError
from cpmkit.sheets.wording import counted
from cpmkit.study.history.frames import Record
from cpmkit.study.storage import is_url
from cpmkit.study.study import Study

FILE = click.Path(dir_okay=False, path_type=Path)


@dataclass(frozen=True, repr=False)
class Place:
    """Where a study is. A URL stays text, which `Path` would mangle, and is never shown: it may hold a password."""

    location: str
    name: str | None

    def __post_init__(self) -> None:
        if is_url(self.location) and self.name is None:
            raise InputError("A server can hold many studies. Say which one, with --name.")
        if not is_url(self.location) and self.name is not None:
            raise InputError("--name picks a study at a URL that begins with postgresql://. For a file, leave it out.")

    def open(self) -> Study:
        """Open the study."""
        return Study.open(self.location, name=self.name)


def study_command(name: str) -> Callable[[Callable[..., Output]], click.Command]:
    """Make a command of a function that takes a `Place` and returns an `Output`.

    It gets any `reading_options` as one argument, `reading`.
    """

    def decorate(function: Callable[..., Output]) -> click.Command:
        @wraps(function)
        def run(path: str, name: str | None, as_json: bool, **options: Any) -> None:
            if "ignore" in options:
                options["reading"] = {key: options.pop(key) for key in ("ignore", "sheet", "encoding", "decimal")}
            show(function(Place(path, name), **options), as_json)

        command = click.command(name)(click.argument("path", metavar="STUDY")(run))
        click.option("--name", help="If STUDY is a server's URL, the study's name there.")(command)
        json_option(command)
        return command

    return decorate


def find_record(study: Study, which: str) -> Record:
    """Return the decision with this number, or else with this key."""
    numbered = which.isdecimal() and len(which) < 19 and 0 < int(which) <= study.rounds
    if (decision := int(which) if numbered else study.find(which)) is None:
        made = counted(study.rounds, "decision")
        raise InputError(f"No decision has the number or the key {which!r}. The study has made {made}.")
    return study.record(decision)


def check_new(path: Path) -> None:
    """Refuse to write over a file."""
    if path.exists():
        raise InputError(f"{path} exists already, and is never overwritten. Choose another name.")


def _repeated(name: str, *names: str, metavar: str, text: str) -> Decorator:
    return click.option(name, *names, multiple=True, metavar=metavar, help=f"{text} May be repeated.")


def _limit(side: str) -> Decorator:
    text = f"This round, the chosen rows of that column add up to {side.replace('-', ' ')} N. May be repeated."
    return click.option(f"--{side}", multiple=True, type=(FILE, str, str), metavar="FILE COLUMN N", help=text)


reading_options = together(
    _repeated("--ignore", metavar="COLUMN", text="A column to leave out of any table read."),
    click.option("--tab", "sheet", metavar="NAME", help="The sheet of a workbook read, if several have such a table."),
    click.option("--encoding", metavar="NAME", help="The encoding of a CSV file read, if not UTF-8 or Windows-1252."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if numbers leave it open."),
)
confidence_option = click.option(
    "--confidence",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    show_default=True,
    help="The level of the intervals.",
)
log_options = together(
    click.option(
        "--value", metavar="COLUMN", help="The column of values, unless it is headed value, score or the like."
    ),
    click.option("--group", metavar="COLUMN", help="Rows that agree in this column share one value: their total."),
    _repeated("--context", metavar="COLUMN", text="A column that describes each row's round, such as the weather."),
    click.option(
        "--skip-unknown", is_flag=True, help="Leave out rows that name someone or something not in the study."
    ),
)
situation_options = together(
    _repeated("--absent", metavar="NAME", text="An unavailable worker, task, node or item, or a pair or link: 'a->b'."),
    click.option("--absent-file", type=FILE, help="A table of the absent, headed like a column of the sheet."),
    click.option("--roster", type=FILE, help="A table of who is available on each day. All others are absent."),
    _repeated(
        "--pin", metavar="ELEMENT", text="Must be chosen: an item, a worker anywhere, or a pair or link: 'a->b'."
    ),
    click.option("--pin-file", type=FILE, help="A table of such elements."),
    _repeated("--volume", metavar="NAME=N", text="How much work a queue has, or how often an item's outcome counts."),
    click.option("--volumes", type=FILE, help="A table of names, with a column 'volume'."),
    click.option("--extra-budget", type=float, metavar="N", help="Add this to the Budget, this once."),
    _repeated("--context", metavar="FIELD=VALUE", text="Something known of the round: hour=8, weather=rain."),
    click.option("--context-file", type=FILE, help="A table with a column for each field."),
    _repeated("--cost", metavar="NAME=N", text="A known cost of choosing this, in the outcomes' units."),
    click.option("--costs", type=FILE, help="A table of names, with a column 'cost'."),
    _repeated("--set", "settings", metavar="KEY=VALUE", text="A key of [problem], for one round: demand.audio=5."),
    click.option("--set-file", type=FILE, help="A table with a column for each such key."),
    _limit("at-most"),
    _limit("at-least"),
    click.option("--spread", is_flag=True, help="If a matching is short of people, lower its demands evenly."),
    click.option("--date", metavar="DAY", help="In tables with a column of dates, only this day's rows count."),
    reading_options,
)
