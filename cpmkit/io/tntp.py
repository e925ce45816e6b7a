"""Road networks in the TNTP format of the Transportation Networks for Research collection."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cpmkit.core.arrays import as_option
from cpmkit.core.errors import InputError
from cpmkit.core.files import Location
from cpmkit.core.limits import check_elements
from cpmkit.io._graphs import check_count, paths_between, real, whole
from cpmkit.io._text import existing, numbered_lines, read_text
from cpmkit.io.instance import Instance
from cpmkit.problems.paths import Paths

_FIELDS = {"length": 3, "free_flow_time": 4, "toll": 8}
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

    Args:
        path: The `*_net.tntp` file, which may be gzipped.
        source: The first node's number.
        target: The last node's number.
        weight: The field that gives the weights: `"free_flow_time"`, `"length"` or `"toll"`.
        flow: The network's `*_flow.tntp` file. If given, the weights are its costs: travel times in traffic.
        encoding: The text's encoding, if it has no byte-order mark and is neither UTF-8 nor Windows-1252.
    """
    field = _FIELDS[as_option(weight, "weight", tuple(_FIELDS))]
    file = existing(path)
    tags: dict[str, int] = {}
    links: list[tuple[int, int]] = []
    costs: list[float] = []
    for line, fields in _records(file, encoding, tags):
        if "NUMBER OF LINKS" not in tags:
            break
        if len(fields) <= field:
            raise InputError(
                f"{file}, line {line}: a link needs {field + 1} fields up to its {weight}, but has {len(fields)}. "
                "The first are tail, head, capacity, length and free-flow time."
            )
        links.append((whole(fields[0], "the tail", file, line), whole(fields[1], "the head", file, line)))
        costs.append(real(fields[field], weight, file, line))
        check_elements(len(links))
    if "NUMBER OF LINKS" not in tags:
        raise InputError(
            f"{file} is not a TNTP network: it has no <NUMBER OF LINKS> at its top. Give the _net.tntp file."
        )
    check_count(len(links), tags["NUMBER OF LINKS"], "links", file)
    zones = sorted({end for link in links for end in link if end < tags.get("FIRST THRU NODE", 0)})
    problem = paths_between(file, links, source, target, no_through=zones)
    return Instance(problem, np.array(costs if flow is None else _flow_costs(existing(flow), links, encoding)))


def _records(file: Path, encoding: str | None, tags: dict[str, int]) -> Iterator[tuple[int, list[str]]]:
    """Yield the fields of each line of data, and note the counts that the metadata gives in `tags`."""
    for line, text in numbered_lines(read_text(file, encoding)):
        if tag := _TAG.match(text):
            name = " ".join(tag[1].upper().split())
            if name in ("NUMBER OF LINKS", "FIRST THRU NODE"):
                tags[name] = whole(tag[2], f"<{name}>", file, line)
                check_elements(tags.get("NUMBER OF LINKS", 0))
        elif fields := text.partition("~")[0].replace(";", " ").replace(":", " ").split():
            yield line, fields


def _flow_costs(file: Path, links: list[tuple[int, int]], encoding: str | None) -> list[float]:
    costs: dict[tuple[int, int], list[float]] = {}
    for line, fields in _records(file, encoding, {}):
        if not costs and not fields[0].isdigit():
            continue
        if len(fields) != 4:
            raise InputError(f"{file}, line {line}: expected from, to, volume and cost. Give the _flow.tntp file.")
        link = whole(fields[0], "the tail", file, line), whole(fields[1], "the head", file, line)
        costs.setdefault(link, []).append(real(fields[3], "the cost", file, line))
    # Parallel links take their costs in order.
    remaining = {link: iter(each) for link, each in costs.items()}
    ordered = []
    for link in links:
        if (cost := next(remaining.get(link, iter(())), None)) is None:
            raise InputError(f"{file} has no cost for the link {link}. Give the flow file of the same network.")
        ordered.append(cost)
    return ordered
