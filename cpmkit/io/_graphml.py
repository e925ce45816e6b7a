"""GraphML, read as a stream. networkx's reader is not used because it reorders the edges and swaps their ends."""

from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.limits import check_elements
from cpmkit.io._graphs import WEIGHT_NAMES, Graph, check_count, real
from cpmkit.io._text import read_bytes
from cpmkit.io.names import fold


@dataclass(slots=True)
class _Edge:
    ends: tuple[str, str]
    directed: bool
    line: int
    data: dict[str, str] = field(default_factory=dict)


class _Reader:
    """Collects the edges, and their values for the attributes in `wanted`."""

    def __init__(self, file: Path, wanted: tuple[str, ...]) -> None:
        self.file, self.wanted = file, wanted
        self.edges: list[_Edge] = []
        self.attributes: dict[str, str] = {}
        self.defaults: dict[str, str] = {}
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
        if tag == "key" and attributes.get("for", "all") in ("edge", "all") and "id" in attributes:
            self.attributes[attributes["id"]] = fold(attributes.get("attr.name", attributes["id"]))
        elif tag == "graph":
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
        if tag == "graph":
            self._directed.pop()
        elif (parent, tag) == ("edge", "data") and (name := self.attributes.get(attributes.get("key", ""))):
            if name in self.wanted:
                self.edges[-1].data[name] = "".join(self._text).strip()
        elif (parent, tag) == ("key", "default") and (name := self.attributes.get(outer.get("id", ""))):
            self.defaults[name] = "".join(self._text).strip()


def read_graphml(file: Path, weight: str | bool) -> Graph:
    """Read the edges in order. `weight` names the attribute with the costs; True looks for a usual name."""
    wanted = (fold(weight),) if isinstance(weight, str) else WEIGHT_NAMES if weight else ()
    reader = _Reader(file, wanted)
    check_count(len(reader.edges), None, "edges", file)
    directed = reader.edges[0].directed
    for edge in reader.edges:
        if edge.directed != directed:
            raise InputError(f"{file}, line {edge.line}: directed and undirected edges are mixed. Use one kind.")
    present = [each for each in wanted if each in reader.attributes.values()]
    if isinstance(weight, str) and not present:
        known = sorted(set(reader.attributes.values()))
        raise InputError(f"{file} has no edge attribute {weight!r}.{did_you_mean(weight, known)} It has {known}.")
    if len(present) > 1 and "weight" not in present:
        raise InputError(f"{file} does not say which attribute holds the costs. Set weight to one of {present}.")
    costs = [_cost(edge, present[0], reader) for edge in reader.edges] if present else None
    return Graph([edge.ends for edge in reader.edges], costs, directed)


def _cost(edge: _Edge, name: str, reader: _Reader) -> float:
    text = edge.data.get(name, reader.defaults.get(name))
    if text is None:
        raise InputError(
            f"{reader.file}, line {edge.line}: the edge {edge.ends} has no {name}. "
            "Give it one, or give the attribute a <default>."
        )
    return real(text, name, reader.file, edge.line)
