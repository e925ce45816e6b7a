"""The `[[rules]]` of a TOML file, and the plans that they and a control name."""

from typing import Any

from cpmkit.config.groups import read_grouping
from cpmkit.config.problem import NamedProblem, call, choose, keywords
from cpmkit.config.sections import Section
from cpmkit.config.values import amounts, named_rows
from cpmkit.core.arrays import Label
from cpmkit.core.rules.rule import Rule
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import NameFinder
from cpmkit.problems.matching import Matching
from cpmkit.rules.baseline import Baseline
from cpmkit.rules.budget import Budget
from cpmkit.rules.quota import Quota
from cpmkit.rules.switching import Switching


def read_rules(holder: Section, named: NamedProblem) -> list[Rule]:
    """Build the rules of a table that has the key `rules`."""
    return [_rule(each, named) for each in holder.sections("rules")] if holder.get("rules", list) else []


def read_plan(section: Section, key: str, columns: ElementColumns) -> list[Label]:
    """Read a list of elements, or a file with a row for each."""
    given, labels = section.get(key, (list, dict)), columns.problem.labels
    if isinstance(given, list):
        with section.blame(key):
            return [
                labels[columns.find(each) if isinstance(each, list) else columns.parse(str(each))] for each in given
            ]
    source = section.section(key)
    with source.blame():
        return labels.take(named_rows(source, columns, [], by=source.get("column", str, None)).plan())


def _rule(section: Section, named: NamedProblem) -> Rule:
    kind, columns = choose(section, Budget, Quota, Switching, Baseline), named.columns
    options: dict[str, Any] = {}
    for key in keywords(section, kind):
        if key == "spend":
            options[key] = amounts(section, key, columns, named.weights)
        elif key == "groups":
            options[key] = _groups(section, columns)
        elif key == "items":
            options[key] = read_plan(section, key, columns)
        else:
            options[key] = section.get(key, int if key == "max_moves" else float)
    return call(section, kind, **options)


def _groups(section: Section, columns: ElementColumns) -> Any:
    """A column's heading makes a group of each name in it."""
    given = section.get("groups", (str, dict))
    if isinstance(given, dict):
        return read_grouping(section.section("groups"), columns)
    matching = isinstance(columns.problem, Matching)
    if matching and given in ("left", "right"):
        return given
    with section.blame("groups"):
        place = NameFinder(columns.required, "column").position(given)
    if matching:
        return ("left", "right")[place]
    labels = columns.problem.labels
    return {name: [labels[each] for each in held] for name, held in columns.holding[place].items() if held}
