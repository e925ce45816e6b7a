"""GraphML, read as a stream. networkx's reader is not used because it reorders the edges and swaps their ends."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from xml.parsers import expat

from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.limits import check_elements
from cpmkit.io._costs import cost_name, spelt
from cpmkit.io._graphs import Graph, check_count, real
from cpmkit.io.cells.text import read_bytes
from cpmkit.io.names import fold


@dataclass(slots=True)
class _Edge:
    ends: tuple[str, str]
    directed: bool
    line: int


class _GraphmlReader:
    """Collects the edges with their values, and the nodes with their names."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.edges: list[_Edge] = []
        self.nodes: dict[str, None] = {}
        self.names: dict[tuple[str, Label], None] = {}
        # For each attribute of edges, its values by the edge's position.
        self.values: dict[str, dict[int, str]] = {}
        self.defaults: dict[str, str] = {}
        self._keys: dict[tuple[str, str], str] = {}
        self._node = ""
        self._open: list[tuple[str, dict[str, str]]] = []
        self._text: list[str] = []
        self._directed: list[bool] = []
        self._graphs = 0
        self._parser = expat.ParserCreate(namespace_separator=" ")
        self._parser.StartElementHandler = self._start
        self._parser.EndElementHandler = self._end
        self._parser.CharacterDataHandler = self._text.append
        self._parser.EntityDeclHandler = self._refuse_entity
        try:
            self._parser.Parse(read_bytes(file).lstrip(), True)
        except InputError:
            raise
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise InputError(f"{file} is not well-formed XML ({error}). Export it again, as UTF-8.") from None

    def _error(self, fault: str) -> InputError:
        return InputError(f"{self.file}, line {self._parser.CurrentLineNumber}: {fault}")

    def _refuse_entity(self, *_: object) -> None:
        raise self._error("GraphML needs no entity declarations. Remove the DOCTYPE.")

    def _start(self, qualified: str, attributes: dict[str, str]) -> None:
        tag = qualified.rpartition(" ")[2]
        if not self._open and tag != "graphml":
            raise self._error(f"this is not GraphML, as it starts with <{tag}>.")
        if tag == "key" and "id" in attributes:
            name, owner = attributes.get("attr.name", attributes["id"]).strip(), attributes.get("for", "all")
            for kind in ("node", "edge") if owner == "all" else (owner,):
                self._keys[kind, attributes["id"]] = name
            if owner in ("edge", "all"):
                self.values.setdefault(name, {})
        elif tag == "node":
            self._node = attributes.get("id", "").strip()
            self.nodes[self._node] = None
        elif tag == "graph":
            if self._open[-1][0] == "node":  # Such a node only groups others.
                self.nodes.pop(self._node, None)
            self._graphs += len(self._open) == 1
            if self._graphs > 1:
                raise self._error("a second graph starts here. Save each in a file of its own.")
            self._directed.append(fold(attributes.get("edgedefault", "undirected")) == "directed")
        elif tag == "hyperedge":
            raise self._error("a hyperedge cannot be read. Replace it with edges.")
        elif tag == "edge":
            ends = attributes.get("source", "").strip(), attributes.get("target", "").strip()
            if not all(ends) or not self._directed:
                raise self._error("an edge needs a source and a target, and must stand inside a graph.")
            directed = fold(attributes.get("directed", str(self._directed[-1]))) in ("true", "1")
            self.edges.append(_Edge(ends, directed, self._parser.CurrentLineNumber))
            check_elements(len(self.edges))
        self._open.append((tag, attributes))
        self._text.clear()

    def _end(self, _: str) -> None:
        tag, attributes = self._open.pop()
        parent, outer = self._open[-1] if self._open else ("", {})
        text = "".join(self._text).strip()
        name = self._keys.get((parent, attributes.get("key", "")), "") if tag == "data" else ""
        if tag == "graph":
            self._directed.pop()
        # yEd keeps what a picture shows in elements of its own.
        elif (name and parent == "edge") or (tag == "EdgeLabel" and self.edges):
            self.values.setdefault(name or "label", {})[len(self.edges) - 1] = text
        elif text and ((parent == "node" and fold(name) in ("name", "label")) or tag == "NodeLabel"):
            self.names[text, self._node] = None
        elif (parent, tag) == ("key", "default") and (name := self._keys.get(("edge", outer.get("id", "")), "")):
            self.defaults[name] = text

    def texts(self, name: str) -> Iterable[str]:
        return chain(self.values[name].values(), [self.defaults.get(name, "")])


def read_graphml(file: Path, weight: str | bool, directed: bool | None) -> Graph:
    """Read the edges in order. `weight` names the attribute with the costs; True looks for one."""
    reader = _GraphmlReader(file)
    edges, known = reader.edges, list(reader.values)
    check_count(len(edges), None, "edges", file)
    if directed is None:
        directed = edges[0].directed
        for edge in edges:
            if edge.directed != directed:
                raise InputError(f"{file}, line {edge.line}: directed and undirected edges are mixed. Use one kind.")
    if isinstance(weight, str):
        if len(found := spelt(weight, known)) != 1:
            hint = did_you_mean(weight, known)
            raise InputError(f"{file} has no edge attribute {weight!r}.{hint} It has {sorted(known)}.")
        name: str | None = found[0]
    else:
        name = cost_name(file, known, reader.texts) if weight else None
    costs = [_cost(position, name, reader) for position in range(len(edges))] if name else None
    touched = {end for edge in edges for end in edge.ends}
    lone: list[Label] = [node for node in reader.nodes if node not in touched]
    return Graph([edge.ends for edge in edges], costs, directed, lone, list(reader.names))


def _cost(position: int, name: str, reader: _GraphmlReader) -> float:
    edge, text = reader.edges[position], reader.values[name].get(position, reader.defaults.get(name))
    if text is None:
        raise InputError(
            f"{reader.file}, line {edge.line}: the edge {edge.ends} has no {fold(name)}. "
            "Give it one, or give the attribute a <default>."
        )
    return real(text, name, reader.file, edge.line)
