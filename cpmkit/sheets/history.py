"""A study's recorded values as a table."""

from pathlib import Path

import numpy as np

from cpmkit.io.names import label_text
from cpmkit.io.tables import write_table
from cpmkit.sheets import layout
from cpmkit.study.study import Study


def export(study: Study, path: Path) -> int:
    """Write one row per value, and return how many there are."""
    frame = study.observations()
    rows = [
        [number, key, f"{at:%Y-%m-%d %H:%M:%S}", " + ".join(map(label_text, probe)), value]
        for number, key, at, probe, value in np.where(frame.notna(), frame.to_numpy(dtype=object), np.array(None))
    ]
    write_table(path, [layout.DECISION, "round or log", "recorded (UTC)", "probe", "value"], rows)
    return len(rows)
