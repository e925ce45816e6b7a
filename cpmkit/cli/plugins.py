"""`cpmkit plugins`: what is installed, and what is wrong with it."""

import json
from dataclasses import asdict

import click

from cpmkit.cli.output import aligned, echo
from cpmkit.registry.catalogue import PluginInfo, list_plugins

_HEADINGS = {
    "problem": "Problems",
    "backend": "Backends",
    "learner": "Learners",
    "feedback": "Feedback models",
    "plugin": "Broken plugins",
}


@click.command("plugins")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, one object a line of the table.")
def command(as_json: bool) -> None:
    """List problems, backends, learners and feedback models, and why any is unusable."""
    found = list_plugins()
    if as_json:
        echo(json.dumps([asdict(each) for each in found], indent=2))
        return
    lines = aligned([[each.name, _origin(each), _verdict(each)] for each in found], indent="  ").split("\n")
    sections: dict[str, list[str]] = {}
    for each, line in zip(found, lines, strict=True):
        sections.setdefault(each.kind, [_HEADINGS[each.kind]]).append(line)
    echo("\n\n".join(map("\n".join, sections.values())))


def _origin(info: PluginInfo) -> str:
    return f"{info.distribution} {info.version}" if info.distribution else "this program"


def _verdict(info: PluginInfo) -> str | None:
    return f"unusable: {info.unusable}" if info.unusable and info.kind != "plugin" else info.unusable
