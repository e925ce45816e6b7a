"""A study's recorded values as a table."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from cpmkit.io.names import label_text
from cpmkit.io.tables import write_table
from cpmkit.sheets import layout
from cpmkit.study._history import values
from cpmkit.study.study import Study


def export(study: Study, path: Path) -> int:
    """Write one row per value as it is read, and return how many there are."""
    count = 0
    counted = any(times != 1 for *_, times in values(study._ledger, study.snapshot))

    def rows() -> Iterator[list[Any]]:
        nonlocal count
        for number, key, at, probe, value, times in values(study._ledger, study.snapshot):
            count += 1
            time = f"{datetime.fromtimestamp(at, UTC):%Y-%m-%d %H:%M:%S}"
            yield [number, key, time, " + ".join(map(label_text, probe)), value, *[times] * counted]

    write_table(
        path, [layout.DECISION, "round or log", "recorded (UTC)", "probe", "value", *["count"] * counted], rows()
    )
    return count
