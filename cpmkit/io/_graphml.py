"""GraphML. networkx's reader is not used because it reorders the edges and swaps their ends."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree as ET

from cpmkit.core.arrays import Label
from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.limits import check_elements
from cpmkit.io._costs import cost_name, spelt
from cpmkit.io._graphs import Graph, check_count, real
from cpmkit.io.cells.text import read_bytes
from cpmkit.io.names import fold


def read_graphml(file: Path, weight: str | bool, directed: bool | None) -> Graph:
    """Read the edges in order. `weight` names the attribute with the costs; True looks for one."""
    root = _parse(file)
    edges, graphs = list(root.iter("edge")), list(root.iter("graph"))
    check_count(len(edges), None, "edges", file)
    ends = [(each.get("source", "").strip(), each.get("target", "").strip()) for each in edges]
    defaults = {edge: graph.get("edgedefault", "") for graph in graphs for edge in graph.iterfind("edge")}
    if not all(map(all, ends)) or len(defaults) < len(edges):
        raise InputError(f"{file}: each edge needs a source and a target, and must stand inside a graph.")
    one_way = [fold(each.get("directed", defaults[each])) in ("true", "1", "directed") for each in edges]
    if directed is None and len(set(one_way)) > 1:
        odd = ends[one_way.index(not one_way[0])]
        raise InputError(f"{file}, edge {odd}: directed and undirected edges are mixed. Use one kind.")
    # A node that holds a graph only groups others.
    nodes = [each for each in root.iter("node") if each.find("graph") is None]
    ids, touched = [each.get("id", "").strip() for each in nodes], {end for edge in ends for end in edge}
    named = [cells for name, cells in _attributes(root, "node", nodes).items() if fold(name) in ("name", "label")]
    names: list[tuple[str, Label]] = [pair for cells in named for pair in zip(cells, ids, strict=True) if pair[0]]
    columns = _attributes(root, "edge", edges)
    name = cost_name(file, columns) if weight is True else weight
    costs = list(_costs(file, columns, name, ends)) if name else None
    lone: list[Label] = [each for each in ids if each not in touched]
    return Graph(ends, costs, one_way[0] if directed is None else directed, lone, list(dict.fromkeys(names)))


def _parse(file: Path) -> ET.Element:
    """Return the document, with its tags stripped of their namespaces."""
    content = read_bytes(file).lstrip()
    check_elements(content.count(b"<edge "))
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise InputError(f"{file}: GraphML needs no entity declarations. Remove the DOCTYPE.")
    try:
        root = ET.fromstring(content)
    except (ET.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{file} is not well-formed XML ({error}). Export it again, as UTF-8.") from None
    for each in root.iter():
        each.tag = each.tag.rpartition("}")[2]
    if root.tag != "graphml":
        raise InputError(f"{file} is not GraphML, as it starts with <{root.tag}>.")
    if len(root.findall("graph")) > 1:
        raise InputError(f"{file} holds several graphs. Save each in a file of its own.")
    if root.find(".//hyperedge") is not None:
        raise InputError(f"{file}: a hyperedge cannot be read. Replace it with edges.")
    return root


def _attributes(root: ET.Element, kind: str, owners: list[ET.Element]) -> dict[str, list[str]]:
    """Return each attribute of the nodes or the edges as a column, with its default or nothing in the gaps."""
    keys = {each.get("id", ""): each for each in root.iter("key") if each.get("for", "all") in (kind, "all")}
    names = {code: key.get("attr.name", code).strip() for code, key in keys.items()}
    columns = {names[code]: [key.findtext("default", "").strip()] * len(owners) for code, key in keys.items()}
    for place, owner in enumerate(owners):
        for data in owner.findall("data"):
            # yEd keeps what a picture shows in elements of its own.
            if len(data) and (shown := data.findtext(f".//{kind.title()}Label")):
                columns["label"] = columns.get("label") or [""] * len(owners)
                columns["label"][place] = shown.strip()
            elif (name := names.get(data.get("key", ""))) is not None:
                columns[name][place] = (data.text or "").strip()
    return columns


def _costs(file: Path, columns: dict[str, list[str]], name: str, ends: list[tuple[str, str]]) -> Iterator[float]:
    if len(found := spelt(name, columns)) != 1:
        hint = did_you_mean(name, columns)
        raise InputError(f"{file} has no edge attribute {name!r}.{hint} It has {sorted(columns)}.")
    for edge, text in zip(ends, columns[found[0]], strict=True):
        if not text:
            raise InputError(f"{file}: the edge {edge} has no {name}. Give it one, or give the attribute a <default>.")
        yield real(text, name, f"{file}, edge {edge}")
