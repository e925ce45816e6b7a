"""Road networks in the TNTP format of the Transportation Networks for Research collection."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cpmkit.core.arrays import as_option
from cpmkit.core.errors import InputError
from cpmkit.core.files import Location
from cpmkit.core.limits import check_elements
from cpmkit.io._graphs import Graph, check_count, paths_between, real, whole
from cpmkit.io.cells.text import existing, placed_lines
from cpmkit.io.instance import Instance
from cpmkit.problems.paths import Paths

_WEIGHTS = ("free_flow_time", "length", "toll")
_USUAL_COLUMNS = ["tail", "head", "capacity", "length", "free_flow_time", "b", "power", "speed", "toll"]
_USUAL_FLOW_COLUMNS = ["tail", "head", "volume", "cost"]
_HEADINGS = {
    name: re.compile(rf"\b(?:{spellings})\b".replace(" ", "[ _-]?"))
    for name, spellings in {
        "tail": "(init|initial|tail|from|start)( node)?|a node|source",
        "head": "(term|terminal|head|to|end)( node)?|b node|target",
        "free_flow_time": "(free flow|ff)( travel)?( time)?|fftt?|t0",
        "time": "travel time",
        "length": "(link )?length|len|dist(ance)?",
        "speed": "speed limit",
        "type": "link type",
    }.items()
}
_EMPTY_FIELD = re.compile(r"\t *\t")
_TAG = re.compile(r"<([^>]*)>\s*([^\s~]*)")


def read_tntp(
    path: Location,
    source: int | str,
    target: int | str,
    *,
    weight: str = "free_flow_time",
    flow: Location | None = None,
    encoding: str | None = None,
) -> Instance[Paths]:
    """Read a TNTP network file as the routes from `source` to `target`, with links labelled `(tail, head)`.

    Nodes below the file's `FIRST THRU NODE` may start or end a route, but no route passes through them.
    A link of infinite time is closed, and left out. The file's `~` header, if it has one, says where the fields are.

    Args:
        path: The `*_net.tntp` file, which may be gzipped.
        source: The first node's number.
        target: The last node's number.
        weight: The field that gives the weights: `"free_flow_time"`, `"length"` or `"toll"`.
        flow: The network's `*_flow.tntp` file. If given, the weights are its costs: travel times in traffic.
        encoding: The text's encoding, if it has no byte-order mark and is neither UTF-8 nor Windows-1252.
    """
    as_option(weight, "weight", _WEIGHTS)
    file = existing(path)
    tags: dict[str, int | None] = {}
    links: list[tuple[int, int]] = []
    costs: list[float] = []
    for place, header, fields in _records(file, encoding, tags):
        if "NUMBER OF LINKS" not in tags:
            break
        columns = header or _USUAL_COLUMNS
        if weight not in columns:
            raise InputError(f"{file} has no {weight}. Its header lists {header}. Set weight, or correct the header.")
        if len(fields) < (needed := 1 + max(map(columns.index, ("tail", "head", weight)))):
            raise InputError(f"{place}: a link needs {needed} fields, {columns[:needed]}, but has {len(fields)}.")
        if len(fields) < len(columns) and columns[:needed] != _USUAL_COLUMNS[:needed]:
            raise InputError(f"{place}: {len(fields)} fields stand under {columns}. Give each a heading.")
        record = dict(zip(columns, fields, strict=False))
        links.append(_link(record, place))
        closed = _is_infinite(record.get("free_flow_time", ""))
        costs.append(math.inf if closed else _cost(record[weight], weight, place))
        check_elements(len(links))
    if "NUMBER OF LINKS" not in tags:
        raise InputError(
            f"{file} is not a TNTP network: it has no <NUMBER OF LINKS> at its top. Give the _net.tntp file."
        )
    check_count(len(links), tags["NUMBER OF LINKS"], "links", file)
    if flow is not None:
        costs = _flow_costs(existing(flow), links, costs, encoding)
    links = [link for link, cost in zip(links, costs, strict=True) if cost < math.inf]
    zones = sorted({end for link in links for end in link if end < (tags.get("FIRST THRU NODE") or 0)})
    graph = Graph(links, None, directed=True)
    return Instance(
        paths_between(file, graph, source, target, zones), np.array([each for each in costs if each < math.inf])
    )


def _records(
    file: Path, encoding: str | None, tags: dict[str, int | None]
) -> Iterator[tuple[str, list[str], list[str]]]:
    """Yield each line of data as its place, the headings if any, and its fields. Note the counts in `tags`."""
    header: list[str] = []
    started = False
    for place, text in placed_lines(file, encoding):
        if tag := _TAG.match(text):
            name = " ".join(tag[1].upper().split())
            if name in ("NUMBER OF LINKS", "FIRST THRU NODE"):
                # -1 stands for "not known".
                tags[name] = None if tag[2] == "-1" else whole(tag[2], f"<{name}>", place)
                check_elements(tags.get("NUMBER OF LINKS") or 0)
        elif not started and not text[0].isdigit() and (headings := _headings(text)):
            header = headings
        elif fields := (data := text.partition("~")[0]).replace(";", " ").replace(":", " ").split():
            if len(fields) < len(header) and _EMPTY_FIELD.search(data.rstrip("; \t")):
                raise InputError(f"{place}: a field is empty, which shifts the others. Write 0 there.")
            started = started or text[0].isdigit()
            yield place, header, fields


def _headings(text: str) -> list[str] | None:
    """Return the names in a header, by their usual spelling, or None for any other comment."""
    text = re.sub(r"\(.*?\)|\[.*?\]|[~;:]", " ", text.lower()).strip()
    for name, pattern in _HEADINGS.items():
        text = pattern.sub(name, text)
    cells = text.split("\t") if "\t" in text else text.split()
    names = [cell.strip() for cell in cells if cell.strip()]
    if "time" in names and "free_flow_time" not in names:
        names[names.index("time")] = "free_flow_time"
    return names if {"tail", "head"} <= set(names[:3]) and names.count("tail") == names.count("head") == 1 else None


def _link(record: dict[str, str], place: str) -> tuple[int, int]:
    return whole(record["tail"], "the tail", place), whole(record["head"], "the head", place)


def _is_infinite(text: str) -> bool:
    return text.lower().removeprefix("+") in ("inf", "infinity")


def _cost(text: str, what: str, place: str) -> float:
    return math.inf if _is_infinite(text) else real(text, what, place)


def _flow_costs(file: Path, links: list[tuple[int, int]], free: list[float], encoding: str | None) -> list[float]:
    """Return each link's cost in traffic. One whose `free` cost is infinite stays closed."""
    costs: dict[tuple[int, int], list[float]] = {}
    for place, header, fields in _records(file, encoding, {}):
        if not costs and not fields[0].isdigit():
            continue
        # Some published headers name a column that the file does not have.
        columns = header if "cost" in header and len(header) == len(fields) else _USUAL_FLOW_COLUMNS
        if len(fields) != len(columns):
            raise InputError(f"{place}: expected from, to, volume and cost. Give the _flow.tntp file.")
        record = dict(zip(columns, fields, strict=True))
        costs.setdefault(_link(record, place), []).append(_cost(record["cost"], "the cost", place))
    # Parallel links take their costs in order.
    remaining = {link: iter(each) for link, each in costs.items()}
    ordered = []
    for link, free_cost in zip(links, free, strict=True):
        cost = next(remaining.get(link, iter(())), None)
        if (cost := math.inf if free_cost == math.inf else cost) is None:
            raise InputError(f"{file} has no cost for the link {link}. Give the flow file of the same network.")
        ordered.append(cost)
    return ordered
