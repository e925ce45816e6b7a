"""`cpmkit plugins`: what is installed, and what is wrong with it."""

import json
from dataclasses import asdict

import click

from cpmkit.cli.output import echo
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
    name_width = max(len(each.name) for each in found)
    origin_width = max(len(_origin(each)) for each in found)
    sections = []
    for kind, heading in _HEADINGS.items():
        lines = [
            f"  {each.name:{name_width}}  {_origin(each):{origin_width}}  {_verdict(each)}".rstrip()
            for each in found
            if each.kind == kind
        ]
        if lines:
            sections.append("\n".join([heading, *lines]))
    echo("\n\n".join(sections))


def _origin(info: PluginInfo) -> str:
    return f"{info.distribution} {info.version}" if info.distribution else "this program"


def _verdict(info: PluginInfo) -> str:
    if info.unusable is None:
        return ""
    return info.unusable if info.kind == "plugin" else f"unusable: {info.unusable}"
