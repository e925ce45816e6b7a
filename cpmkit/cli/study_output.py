"""What a study command prints: text for people, or JSON for programs."""

import io
import json
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click

from cpmkit.core.arrays import Label
from cpmkit.io.names import label_text

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")

_MOST_NAMED = 6


@dataclass(frozen=True)
class Report:
    """A command's result in both forms."""

    data: dict[str, Any]
    lines: list[str]


def show(report: Report, as_json: bool) -> None:
    """Print one of the forms."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The work is done by now, so a name that a Windows job's log cannot spell must not fail the command.
        sys.stdout.reconfigure(errors="backslashreplace")
    click.echo(json.dumps(report.data, default=str, allow_nan=False) if as_json else "\n".join(report.lines))


def finite(number: float) -> float | None:
    """Return None for NaN and infinity, which JSON lacks."""
    return float(number) if math.isfinite(number) else None


def counted(count: int, noun: str) -> str:
    """Return `1 value` or `2 values`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(labels: Sequence[Label]) -> str:
    """Name the first few."""
    more = f" and {len(labels) - _MOST_NAMED:,} more" if len(labels) > _MOST_NAMED else ""
    return ", ".join(map(label_text, labels[:_MOST_NAMED])) + more


def aligned(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    """Return an indented table with its columns lined up."""
    cells = [["" if cell is None else label_text(cell) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
