"""The commands that check and copy a study."""

from pathlib import Path

import click

from cpmkit.cli.output import Output, json_option, show
from cpmkit.cli.study.options import FILE, Place, study_command
from cpmkit.sheets.wording import counted
from cpmkit.study.storage import is_url


@study_command("check")
def check(place: Place) -> Output:
    """Read the whole study, and fail if any of it is damaged."""
    with place.open() as study:
        study.check()
        rounds = study.rounds
    return Output({"sound": True, "decisions": rounds}, [f"{study.path} is sound: {counted(rounds, 'decision')}."])


@study_command("backup")
@click.argument("copy", type=FILE)
def backup(place: Place, copy: Path) -> Output:
    """Check the study and copy it to a new file, even while it is in use."""
    with place.open() as study:
        study.backup(copy)
    return Output({"copy": str(copy)}, [f"Copied {study.path} to {copy}."])


@click.command()
@click.argument("source", metavar="STUDY")
@click.argument("target", metavar="COPY")
@click.option("--name", help="The study's name on whichever of the two is a server.")
@click.option("--to-name", metavar="NAME", help="The copy's name on its server, if that differs.")
@json_option
def copy(source: str, target: str, name: str | None, to_name: str | None, as_json: bool) -> None:
    """Copy a study between files and servers.

    The original stays as it is, and nothing is overwritten. To move a study, stop its jobs first: what they write to
    the original later does not reach the copy.
    """
    goal = Place(target, to_name or (name if is_url(target) else None))
    with Place(source, None if is_url(target) and not is_url(source) else name).open() as study:
        study.backup(goal.location, name=goal.name)
    with goal.open() as twin:
        show(Output({"copy": str(twin.path)}, [f"Copied {study.path} to {twin.path}."]), as_json)


COMMANDS = [check, backup, copy]
