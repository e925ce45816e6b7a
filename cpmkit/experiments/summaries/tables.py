"""Results as text: Markdown, LaTeX and CSV. Names stay text in each."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

from cpmkit.core import csv_cells
from cpmkit.core.errors import InputError
from cpmkit.core.files import as_path, replacing

if TYPE_CHECKING:
    import pandas as pd

_MARKDOWN = str.maketrans({each: f"\\{each}" for each in "\\`*_[]{}|"} | {each: f"&#{ord(each)};" for each in "&<>$~"})
_LATEX = str.maketrans(
    {each: f"\\{each}" for each in "&%$#_{}"}
    # At the start of a row, these two would be read as options of the line break before it.
    | {"[": "{[}", "*": "{*}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)
_BREAKS = re.compile(r"[\s\x00-\x1f\x7f]+")
_MOST_DECIMALS = 12


@dataclass(frozen=True)
class Interval:
    """A mean over seeds, and the half-width of its interval. Each is NaN where there are too few runs."""

    mean: float
    margin: float

    def written(self, plus_minus: str = " ± ", comma: str = ",") -> str:
        """Round both to two significant digits of the margin or, without one, to four of the mean."""
        if math.isnan(self.mean):
            return "-"
        size, digits = (self.margin, 2) if self.margin > 1e-9 * abs(self.mean) else (abs(self.mean), 4)
        decimals = digits - 1 - math.floor(math.log10(size)) if 0 < size < math.inf else 0
        numbers = [self.mean] if math.isnan(self.margin) else [self.mean, self.margin]
        form = f",.{min(max(decimals, 0), _MOST_DECIMALS)}f"
        return plus_minus.join(format(each, form) for each in numbers).replace(",", comma)


Rows = Sequence[Sequence[str | Interval]]


def markdown(rows: Rows) -> str:
    """Return a pipe table. The first row is the header."""
    cells = [
        [_BREAKS.sub(" ", cell).translate(_MARKDOWN) if isinstance(cell, str) else cell.written() for cell in row]
        for row in rows
    ]
    cells.insert(1, [":--" if isinstance(cell, str) else "--:" for cell in rows[1]])
    return "\n".join(f"| {' | '.join(row)} |" for row in cells)


def latex(rows: Rows) -> str:
    """Return a `tabular` that needs no package. The first row is the header."""

    def written(cell: str | Interval) -> str:
        if isinstance(cell, str):
            return _BREAKS.sub(" ", cell).translate(_LATEX)
        return "--" if math.isnan(cell.mean) else "$" + cell.written(r" \pm ", "{,}") + "$"

    header, *body = (" & ".join(map(written, row)) + r" \\" for row in rows)
    sides = "".join("l" if isinstance(cell, str) else "r" for cell in rows[1])
    return "\n".join(
        [rf"\begin{{tabular}}{{{sides}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    )


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a frame, with an empty cell for each gap."""
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    with replacing(as_path(path).expanduser()) as draft:
        csv_cells.write_csv(draft, [list(frame.columns), *rows])


def write_parquet(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a frame as Parquet."""
    require_parquet()
    with replacing(as_path(path).expanduser()) as draft:
        frame.to_parquet(draft, index=False)


def require_parquet() -> None:
    """Refuse to go on without the library that writes Parquet."""
    if find_spec("pyarrow") is None:
        raise InputError('Parquet files need pyarrow. Install it with: pip install "cpmkit[parquet]"')
