"""How the elements of a problem are named in a table."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cpmkit.core.arrays import NO_INDICES, Floats, Indices, Label
from cpmkit.core.errors import InputError
from cpmkit.core.problem import Problem
from cpmkit.io.cells.grid import tidy
from cpmkit.io.names import NameFinder, label_text, loosest
from cpmkit.problems.matching import Matching
from cpmkit.problems.ranking import Ranking
from cpmkit.problems.spanning_trees import SpanningTrees

EDGE_ALIASES = {
    "source": ("from", "tail", "origin", "start", "src", "u", "init node", "from node"),
    "target": ("to", "head", "destination", "end", "dst", "v", "term node", "to node"),
}
_ALIASES = {**EDGE_ALIASES, "item": ("name", "label", "element")}
_JOINTS = re.compile(r"\s*(?:->|→)\s*")


class ElementColumns:
    """The columns that name one element of a problem, and the way from rows to element indices and back.

    By default they are `worker` and `task` for a matching; `item` and `slot` for a ranking; `source` and `target`
    for a graph, with `key` if it has parallel edges; `part 1`, `part 2` and so on for other tuples; else `item`.

    `former` gives the labels of a study's earlier problems. A name that only they have stands for no element.

    Attributes:
        names: The headings.
        required: Those that a table must have.
        aliases: Other headings that are understood.
        is_graph: Whether the elements are edges.
    """

    def __init__(
        self, problem: Problem, names: Sequence[str] | None = None, former: Callable[[], Iterable[Label]] = tuple
    ) -> None:
        self.problem, self.former = problem, former
        # Plugins' graphs count too, so this asks for the members and not for the class.
        self.is_graph = hasattr(problem, "tails") and hasattr(problem, "heads") and isinstance(problem.labels[0], tuple)
        self._directed = getattr(problem, "directed", not isinstance(problem, SpanningTrees))
        usual = self._usual_names()
        if names is not None and self.is_graph and len(names) in (2, 3):
            names = [*names, "key"][: len(usual)]
        if names is not None and (len(names) != len(usual) or len(set(names)) != len(names)):
            raise InputError(f"An element of {problem.name} is named by columns like {list(usual)}, not {list(names)}.")
        self.names = usual if names is None else tuple(names)
        self.required = self.names[:2] if self.is_graph else self.names
        self.aliases = {name: _ALIASES.get(name, ()) for name in self.names}
        if isinstance(problem, Matching):
            self.aliases = {self.names[0]: ("left",), self.names[1]: ("right",)}

    def _usual_names(self) -> tuple[str, ...]:
        labels = self.problem.labels
        if isinstance(self.problem, Matching):
            return ("worker", "task")
        if isinstance(self.problem, Ranking):
            return ("item", "slot")
        if not isinstance(labels[0], tuple):
            return ("item",)
        sizes = {len(each) if isinstance(each, tuple) else 0 for each in labels}
        if self.is_graph:
            return ("source", "target", "key")[: max(sizes)]
        return (
            tuple(f"part {each + 1}" for each in range(max(sizes))) if len(sizes) == 1 and max(sizes) > 1 else ("item",)
        )

    def cells(self, label: Label) -> list[Any]:
        """Return a label as one cell per column."""
        parts = list(label) if isinstance(label, tuple) and len(self.names) > 1 else [label]
        return parts + [None] * (len(self.names) - len(parts))

    def rows(self, elements: Iterable[int]) -> list[list[Any]]:
        """Return the cells that name each of these elements."""
        return [self.cells(each) for each in self.problem.labels.take(np.fromiter(elements, dtype=np.int64))]

    def identity(self, label: Label) -> str:
        """Return one text for all spellings of a label, or of a tuple of cells, even if the problem lacks it."""
        texts = [each for each in _JOINTS.split(label_text(label)) if each]
        parts = [tidy(each) if (loose := loosest(each)) in self._confusable else loose for each in texts]
        if self.is_graph and not self._directed:
            parts[:2] = sorted(parts[:2])
        return "->".join(parts)

    def check_distinct(self) -> None:
        """Refuse names that differ only by outer spaces, which no table can tell apart."""
        for place, names in enumerate(self._parts):
            for name in names:
                if isinstance(name, str) and name != tidy(name):
                    self.finders[place].find(name)

    def find(self, texts: Sequence[Label]) -> int:
        """Return the element that these cells name, one for each column."""
        given = [each for each in texts if each not in ("", None)]
        if not len(self.required) <= len(given) <= len(self.names):
            raise InputError(f"{list(texts)} does not name an element. Give its {' and '.join(self.required)}.")
        return self._element([finder.label(text) for finder, text in zip(self.finders, given, strict=False)])

    def match(self, texts: Sequence[Label]) -> int | None:
        """Return what `find` does, or None. It is quick for an unknown name, as it looks for no hint."""
        given = [each for each in texts if each not in ("", None)]
        try:
            known = all(finder.find(text) is not None for finder, text in zip(self.finders, given, strict=False))
            return self.find(given) if known else None
        except InputError:
            return None

    def parse(self, text: str) -> int:
        """Return the element that one piece of text names, such as `ana->audio`."""
        if len(self.names) == 1:
            return self.find([text])
        parts = _JOINTS.split(text)
        if len(parts) < len(self.required):
            raise InputError(
                f"{text!r} does not name an element. Write it like {label_text(self.problem.labels[0])!r}."
            )
        if len(parts) > len(self.names):  # A name itself holds an arrow.
            return self._whole_labels.position(text)
        return self.find(parts)

    def named_by(self, text: str) -> int | None:
        """Return what `parse` does, or None, quickly, for text that names no element."""
        parts = _JOINTS.split(text) if len(self.names) > 1 else [text]
        try:
            return self._whole_labels.find(text) if len(parts) > len(self.names) else self.match(parts)
        except InputError:
            return None

    def involving(self, text: str) -> Indices:
        """Return the elements that one name is part of, such as a worker's pairs or a node's edges.

        `task=audio` says which column is meant, and `ana->audio` names one element.
        """
        column, equals, rest = text.partition("=")
        meant = NameFinder(self.names, "column").find(column) if equals else None
        name = text if meant is None else rest.strip()
        searched = range(len(self.required)) if meant is None else [meant]
        hits = {each: at for each in searched if (at := self.finders[each].find(name)) is not None}
        if not hits:
            if self.has_left(name):
                return NO_INDICES
            if len(self.names) > 1 and _JOINTS.search(text):
                return np.array([self.parse(text)], dtype=np.int64)
            everyone = list(dict.fromkeys(label for each in searched for label in self._parts[each]))
            NameFinder(everyone, " or ".join(self.names[each] for each in searched)).position(name)
        if len(hits) > 1 and not self.is_graph:
            choices = " or ".join(f"'{self.names[each]}={name}'" for each in hits)
            raise InputError(f"{name!r} is in more than one column. Write {choices}.")
        if isinstance(self.problem, Matching):
            ((side, at),) = hits.items()
            return np.flatnonzero((self.problem.columns if side else self.problem.rows) == at)
        found = [self.holding[each][self._parts[each][at]] for each, at in hits.items()]
        return np.unique(np.array([element for each in found for element in each], dtype=np.int64))

    def volumes(self, amounts: Floats) -> dict[Label, float]:
        """Return volumes as `ask` takes them, without those that are NaN. A matching's go by its left members."""
        names, places = self.problem.labels, np.arange(len(amounts))
        if isinstance(problem := self.problem, Matching):
            names, places = problem.left, problem.rows
        shared = np.full(len(names), np.nan)
        shared[places] = amounts
        if not np.array_equal(shared[places], amounts, equal_nan=True):
            raise InputError(f"Volumes go by {self.names[0]}. Give one for each, whoever works on it.")
        return {name: each for name, each in zip(names, shared.tolist(), strict=True) if not np.isnan(each)}

    def has_left(self, name: Label) -> bool:
        """Return whether a name, or a tuple of cells, is one that only an earlier problem had."""
        return not self.knows(label_text(name)) and self.identity(name) in self._former_names

    def knows(self, text: str) -> bool:
        """Return whether a text names an element, or someone who is part of one."""
        return self.named_by(text) is not None or any(each.find(text) is not None for each in self.finders)

    @cached_property
    def _former_names(self) -> set[str]:
        return {self.identity(name) for label in self.former() for name in (label, *self.cells(label))}

    def member(self, elements: Indices) -> Label | None:
        """Return the label of a single element, or the name of the member of a matching whose pairs these are."""
        if len(elements) != 1 and isinstance(problem := self.problem, Matching):
            for names, places in ((problem.right, problem.columns), (problem.left, problem.rows)):
                if len(own := np.unique(places[elements])) == 1:
                    return names[int(own[0])]
        return self.problem.labels[int(elements[0])] if len(elements) == 1 else None

    @cached_property
    def holding(self) -> list[dict[Label, list[int]]]:
        """For each column, the elements that have each name in it."""
        holding: list[dict[Label, list[int]]] = [defaultdict(list) for _ in self.names]
        for element, label in enumerate(self.problem.labels):
            for column, name in zip(holding, self.cells(label), strict=True):
                column[name].append(element)
        return holding

    @cached_property
    def _confusable(self) -> set[str]:
        """The loose spellings that stand for several names of one column, such as that of `Ab` and `AB`."""
        counts = [Counter(loosest(label_text(name)) for name in names) for names in self._parts]
        return {loose for each in counts for loose, count in each.items() if count > 1}

    @cached_property
    def _parts(self) -> list[Sequence[Label]]:
        """The names that may stand in each column."""
        problem = self.problem
        if isinstance(problem, Matching):
            return [problem.left, problem.right]
        if isinstance(problem, Ranking):
            return [problem.items, problem.slots]
        if len(self.names) == 1:
            return [problem.labels]
        rows = [self.cells(each) for each in problem.labels]
        parts = [dict.fromkeys(each for each in column if each is not None) for column in zip(*rows, strict=True)]
        if self.is_graph:
            parts[0] = parts[1] = parts[0] | parts[1]
        return [list(each) for each in parts]

    @cached_property
    def finders(self) -> list[NameFinder]:
        """For each column, what finds a name in it."""
        return [NameFinder(labels, name) for labels, name in zip(self._parts, self.names, strict=True)]

    @cached_property
    def _whole_labels(self) -> NameFinder:
        return NameFinder(self.problem.labels, "element")

    def _element(self, parts: list[Label]) -> int:
        labels = self.problem.labels
        spellings: list[Any] = [parts[0] if len(self.names) == 1 else tuple(parts)]
        if self.is_graph and not self._directed:
            spellings.append((parts[1], parts[0], *parts[2:]))
        for spelling in spellings:
            if (element := labels.find(spelling)) is not None:
                return element
        if self.is_graph and len(parts) == 2:
            leaving = sorted({at for start, _ in spellings for at in self.holding[0][start]})
            parallel = [at for at in leaving if tuple(self.cells(labels[at])[:2]) in spellings]
            if len(parallel) == 1:
                return parallel[0]
            if parallel:
                options = ", ".join(label_text(labels[each]) for each in parallel[:6])
                raise InputError(f"Several edges join {parts[0]!r} and {parts[1]!r}. Add the key of one: {options}.")
        raise InputError(
            f"{label_text(spellings[0])!r} is not one of the problem's {'edges' if self.is_graph else 'elements'}."
        )
