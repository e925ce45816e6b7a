"""What all commands share: joining options, and printing text for people or JSON for programs."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import click

from cpmkit.core.errors import printable
from cpmkit.io.names import label_text

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")


@dataclass(frozen=True)
class Output:
    """A command's result in both forms."""

    data: dict[str, Any]
    lines: list[str]


def together(*decorators: Decorator) -> Decorator:
    """Join decorators, in the order in which they would be written."""
    return lambda function: reduce(lambda inner, each: each(inner), reversed(decorators), function)


def echo(text: str, *, err: bool = False) -> None:
    """Print text that may hold users' names. All that the commands say goes through here."""
    click.echo(printable(text), err=err)


def show(output: Output, as_json: bool) -> None:
    """Print one of the forms."""
    echo(json.dumps(output.data, default=str, allow_nan=False) if as_json else "\n".join(output.lines))


def finite(number: float) -> float | None:
    """Return None for NaN and infinity, which JSON lacks."""
    return float(number) if math.isfinite(number) else None


def plain(value: Any) -> Any:
    """Return nested data as JSON can hold it: with text for keys, and None for NaN."""
    if isinstance(value, Mapping):
        return {label_text(key): plain(each) for key, each in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return finite(value) if isinstance(value, float) else value


def aligned(rows: Sequence[Sequence[Any]], sides: str = "", *, indent: str = "") -> str:
    """Lay out rows in columns, each flush left (`<`) or right (`>`). Those past the end of `sides` are flush left."""
    cells = [["" if cell is None else _in_one_line(label_text(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    forms = [f"{side}{width}" for side, width in zip(sides.ljust(len(widths), "<"), widths, strict=True)]
    return "\n".join(indent + "  ".join(map(format, row, forms)).rstrip() for row in cells)


def _in_one_line(text: str) -> str:
    return printable(text).replace("\n", "\\n").replace("\t", "\\t")
