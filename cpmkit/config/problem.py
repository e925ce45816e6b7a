"""The `[problem]` table of a TOML file."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from cpmkit.config.sections import Section
from cpmkit.config.values import amounts, from_columns, is_reference
from cpmkit.core.arrays import Floats, Label
from cpmkit.core.errors import CpmkitError, did_you_mean
from cpmkit.core.labels import as_label
from cpmkit.core.problem import Problem, check_problem
from cpmkit.io.cells.text import existing, format_of
from cpmkit.io.elements import ElementColumns
from cpmkit.io.names import NameFinder, fold
from cpmkit.problems.binary_program import BinaryProgram
from cpmkit.problems.models.mixed_program import MixedProgram
from cpmkit.problems.paths import Paths
from cpmkit.problems.slate import Slate
from cpmkit.problems.spanning_trees import SpanningTrees
from cpmkit.registry.catalogue import problem_class, supplied
from cpmkit.registry.plugin import Kind, name_of

Made = TypeVar("Made")
# Lists of names in which a repeated name means nothing, so that they can be taken from a log.
_SETS = ("left", "right", "items", "slots", "n", "allowed", "no_through")
_NUMBERS = ("demand", "capacity", "sizes", "matrix", "lower", "upper", "loss")
_NUMERIC_ANNOTATION = re.compile(r"ArrayLike|ndarray|NDArray|Floats|\bfloat\b")
_PATH_ANNOTATION = re.compile(r"\b(Path|PathLike)\b")


@dataclass(frozen=True, eq=False)
class NamedProblem:
    """A problem as a TOML file describes it.

    Attributes:
        problem: The problem.
        columns: How its elements are named in tables. `ElementColumns(problem, columns.names)` builds it again.
        weights: The objective of the file that it was read from, in that file's own sense, or None.
        limits: What a message calls each of the problem's limits.
    """

    problem: Problem
    columns: ElementColumns
    weights: Floats | None = None
    limits: Sequence[str] = ()


def build_problem(root: Section, former: Callable[[], Iterable[Label]] = tuple) -> NamedProblem:
    """Build the problem of the `[problem]` table, from keywords or from `file`, within any `[[limits]]`."""
    section = root.section("problem")
    with section.blame("type"):
        kind = problem_class(registered_name("problem", section.get("type", str)))
    headings = section.texts("label_columns", None)
    weights = None
    if "file" in section:
        made = _from_file(section, kind)
        problem = getattr(made, "problem", made)
        if problem is not made and getattr(made, "weights", None) is not None:
            weights = -made.weights if getattr(made, "maximise", False) else made.weights
    else:
        arguments = _arguments(section, kind)
        _align_names(section, arguments)
        problem = call(section, kind, **arguments)
    with section.blame("label_columns"):
        columns = ElementColumns(check_problem(problem), headings or _headings_of_files(section, problem), former)
    names = []
    for number, limit in enumerate(root.sections("limits") if root.get("limits", list, None) else (), 1):
        summed = amounts(limit, "weights", columns, weights)
        bounds = {side: limit.get(side, float, None) for side in ("at_most", "at_least")}
        limit.finish()
        column = given.get("column") if isinstance(given := limit.values["weights"], dict) else None
        name = f"[[limits]] number {number}{f' on {column}' if column else ''}"
        names += [name for each in bounds.values() if each is not None]
        problem = call(limit, problem.subject_to, summed, **bounds)
    return NamedProblem(problem, ElementColumns(problem, columns.names, former), weights, names)


def choose(section: Section, *kinds: type[Made]) -> type[Made]:
    """Return the class that the table's `type` names, whatever its letter case and hyphens."""
    name = section.get("type", str)
    for kind in kinds:
        if type_key(kind.__name__) == type_key(name):
            return kind
    known = [each.__name__ for each in kinds]
    raise section.error("type", f"There is no {name!r}.{did_you_mean(name, known)} Choose from {', '.join(known)}.")


def type_key(name: str) -> str:
    """Fold the name of a class, so that `TopK`, `top-k` and `top_k` are one."""
    return re.sub(r"[ _-]", "", fold(name))


def registered_name(kind: Kind, typed: str) -> str:
    """Return the name as the registry spells it, or as it was typed if there is no single match."""
    alike = [name_of(item) for _, item in supplied(kind) if type_key(name_of(item)) == type_key(typed)]
    return alike[0] if len(alike) == 1 else typed


def keywords(section: Section, function: Callable[..., Any], skip: Collection[str] = ()) -> dict[str, Any]:
    """Check the keys that are still unread against the function's parameters. Returns each one's annotation."""
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name not in skip]
    named = {each.name: each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)}
    given = section.unread()
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        section.finish(also=named)
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in section.values:
            raise section.missing(name)
    return {key: named[key].annotation if key in named else None for key in given}


def call(section: Section, function: Callable[..., Made], /, *arguments: Any, **options: Any) -> Made:
    """Call a constructor with the file's values, and report its refusal under the key that it names, if any."""
    try:
        return function(*arguments, **options)
    except (TypeError, ValueError) as error:
        # Plugins, and NumPy within them, refuse a value of the wrong kind with Python's own errors.
        fault = str(error) if isinstance(error, CpmkitError) else f"A value is of the wrong kind ({error})."
        key = re.split(r"[ \[]", fault, maxsplit=1)[0]
        raise section.error(key if key in section.values else None, fault) from error


def _arguments(section: Section, function: Callable[..., Any], skip: Collection[str] = ()) -> dict[str, Any]:
    arguments = {}
    for key, annotation in keywords(section, function, skip).items():
        value = section.get(key)
        if is_reference(value):
            numeric = key in _NUMBERS or (key not in _SETS and bool(_NUMERIC_ANNOTATION.search(str(annotation))))
            value = from_columns(section.section(key), numeric=numeric, distinct=key in _SETS)
        elif isinstance(value, str) and _PATH_ANNOTATION.search(str(annotation)):
            value = section.path(key)
        elif key in _SETS and isinstance(value, str) and value.lower().endswith((".csv", ".xlsx")):
            raise section.error(key, f'To read a table, write {{ file = "{value}", column = "..." }}.')
        arguments[key] = value
    return arguments


def _from_file(section: Section, kind: type[Problem]) -> Any:
    with section.blame("file"):
        path = existing(section.path("file"))
    reader: Callable[..., Any]
    if hasattr(kind, "from_file"):
        reader = kind.from_file
    elif kind is Paths and format_of(path) == "tntp":
        from cpmkit.io.tntp import read_tntp as reader
    elif kind in (Paths, SpanningTrees):
        from cpmkit.io.edges import read_edges as reader
    elif kind in (BinaryProgram, MixedProgram):
        from cpmkit.io.mps import read_mps as reader
    else:
        raise section.error(
            "file",
            f'{kind.name} is not read from one file. Point each key to a column: {{ file = "...", column = "..." }}.',
        )
    skip = [next(iter(inspect.signature(reader).parameters))]
    if kind is SpanningTrees:
        skip += ["source", "target", "directed", "no_through"]
    arguments = _arguments(section, reader, skip)
    if kind is Paths:
        arguments |= {end: section.get(end, (str, int)) for end in ("source", "target")}
    return call(section, reader, path, **arguments)


def _align_names(section: Section, arguments: dict[str, Any]) -> None:
    """Spell names as their own list does: TOML keys and cells are always text, and letter case varies."""

    def spelt(names: Any, what: str) -> Callable[[Any], Any]:
        if isinstance(names, list):
            found = NameFinder([as_label(each) for each in names], what)
            return lambda name: found.label(as_label(name))
        return lambda name: int(name) if isinstance(name, str) and name.isdecimal() else name

    if "left" in arguments and "right" in arguments:
        left, right = (spelt(arguments[side], f"{side} name") for side in ("left", "right"))
        for key, side in (("demand", left), ("capacity", right)):
            if isinstance(arguments.get(key), dict):
                with section.blame(key):
                    arguments[key] = {side(name): count for name, count in arguments[key].items()}
        if _are_rows(pairs := arguments.get("allowed", ()), (2,)):
            with section.blame("allowed"):
                arguments["allowed"] = list(dict.fromkeys((left(one), right(other)) for one, other in pairs))
    if _are_rows(edges := arguments.get("edges", ()), (2, 3)) and is_reference(section.values["edges"]):
        node = spelt(list(dict.fromkeys(end for edge in edges for end in edge[:2])), "node")
        for key in ("source", "target", "no_through"):
            if key in arguments:
                with section.blame(key):
                    given = arguments[key]
                    arguments[key] = list(map(node, given)) if isinstance(given, list) else node(given)


def _are_rows(value: Any, sizes: tuple[int, ...]) -> bool:
    return isinstance(value, list) and all(isinstance(each, list | tuple) and len(each) in sizes for each in value)


def _headings_of_files(section: Section, problem: Problem) -> list[str] | None:
    """Name the label columns as the files that listed the names did, so that the user's logs fit as they are."""
    usual = ElementColumns(problem).names
    sources = {key: value for key, value in section.values.items() if is_reference(value)}
    if isinstance(problem, Paths | SpanningTrees) and (ends := sources.get("edges", section.values).get("columns")):
        return list(ends)
    keys = [key for key in ("left", "right", "items", "slots", "n", "labels") if key in section.values]
    keys = [key for key in keys if not (key == "slots" and isinstance(problem, Slate))]
    if len(keys) != len(usual):
        return None
    own = [sources.get(key, {}).get("column") for key in keys]
    # A roster's column is often just "name", which says nothing on a sheet.
    own = [None if not each or each.casefold() in ("name", "names", "id", "label") else each for each in own]
    spare = [each for each in usual if each not in [str(name).casefold() for name in own]]
    headings = [each or (default if default in spare else spare[0]) for each, default in zip(own, usual, strict=True)]
    return headings if len(set(headings)) == len(headings) else None
