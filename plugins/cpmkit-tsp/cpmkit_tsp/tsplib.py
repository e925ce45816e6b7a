"""Distances from a TSPLIB file (Reinelt, 1991), rounded as its published optima assume."""

import gzip
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

import cpmkit as ck

MAX_CITIES = 2_000

# Each format's cells in the order listed. The columns of one triangle are the rows of the other.
_TRIANGLES: dict[tuple[str, str], Callable[[int], tuple[ck.Indices, ck.Indices]]] = {
    ("UPPER_ROW", "LOWER_COL"): lambda count: np.triu_indices(count, 1),
    ("LOWER_ROW", "UPPER_COL"): lambda count: np.tril_indices(count, -1),
    ("UPPER_DIAG_ROW", "LOWER_DIAG_COL"): np.triu_indices,
    ("LOWER_DIAG_ROW", "UPPER_DIAG_COL"): np.tril_indices,
}
_CELLS = {name: cells for names, cells in _TRIANGLES.items() for name in names}
# Any other section, such as a list of the edges that exist, would change the problem.
_SECTIONS = ("NODE_COORD_SECTION", "EDGE_WEIGHT_SECTION", "DISPLAY_DATA_SECTION", "TOUR_SECTION")


def check_cities(count: int) -> None:
    """Refuse too few cities for a tour, or so many that the legs would not fit in memory."""
    if count < 3:
        raise ck.InputError(f"A tour needs at least 3 cities, not {count}.")
    ck.check_size(count, MAX_CITIES, "cities", "Split the region.")


def read_distances(path: Path) -> tuple[ck.Floats, bool]:
    """Return the matrix of distances, and whether the file is of the directed type."""
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "rt", encoding="utf-8-sig", errors="replace"
        ) as file:
            header, sections = _parse(file)
        count = int(header["DIMENSION"])
        if header["EDGE_WEIGHT_TYPE"] == "EXPLICIT":
            distances = _explicit(header["EDGE_WEIGHT_FORMAT"], sections["EDGE_WEIGHT_SECTION"], count)
        else:
            distances = _from_coordinates(header["EDGE_WEIGHT_TYPE"], sections["NODE_COORD_SECTION"], count)
        directed = header.get("TYPE") == "ATSP"
        if not directed and not np.array_equal(distances, distances.T):
            raise ValueError("its distances differ by direction. Write TYPE: ATSP")
    except KeyError as error:
        raise ck.InputError(f"{path} is no whole TSPLIB file: it has no {error.args[0]}.") from None
    except (ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ck.InputError(f"{path} cannot be read as TSPLIB: {str(error).rstrip('.')}.") from None
    return distances, directed


def _parse(lines: Iterable[str]) -> tuple[dict[str, str], dict[str, ck.Floats]]:
    header: dict[str, str] = {}
    sections: dict[str, list[ck.Floats]] = {}
    rows = None
    for number, line in enumerate(lines, 1):
        key, colon, value = (part.strip().upper() for part in line.partition(":"))
        if key == "EOF":
            break
        if key == "FIXED_EDGES_SECTION":
            raise ValueError("it fixes edges. Remove that section, and pass those legs to argmin as include=")
        if key.endswith("_SECTION"):
            if key not in _SECTIONS or key in sections:
                raise ValueError(f"its {key} on line {number} is repeated or not supported. Remove it")
            rows = sections[key] = [np.empty(0)]
        elif colon and value:
            header[key] = value.split()[0]
            _check_header(key, header[key])
        elif key and not colon:
            try:
                numbers = np.array(key.split(), dtype=np.float64)
            except ValueError:
                numbers = None
            if rows is None or numbers is None:
                raise ValueError(f"line {number} is neither a `KEY: value` nor a section's numbers")
            rows.append(ck.as_floats(numbers, f"line {number}"))
    return header, {key: np.concatenate(rows) for key, rows in sections.items()}


def _check_header(key: str, value: str) -> None:
    if key == "DIMENSION":
        check_cities(int(value))
    elif key == "TYPE" and value not in ("TSP", "ATSP"):
        raise ValueError(f"its TYPE is {value}, not TSP or ATSP")


def _explicit(layout: str, numbers: ck.Floats, count: int) -> ck.Floats:
    if layout != "FULL_MATRIX" and layout not in _CELLS:
        raise ValueError(f"its EDGE_WEIGHT_FORMAT is {layout}, not one of FULL_MATRIX, {', '.join(_CELLS)}")
    rows, columns = np.divmod(np.arange(count**2), count) if layout == "FULL_MATRIX" else _CELLS[layout](count)
    if len(numbers) != len(rows):
        raise ValueError(f"{layout} for {count} cities needs {len(rows):,} distances, but it has {len(numbers):,}")
    distances = np.zeros((count, count))
    distances[columns, rows] = numbers
    distances[rows, columns] = numbers
    return distances


def _from_coordinates(metric: str, numbers: ck.Floats, count: int) -> ck.Floats:
    if metric not in _METRICS:
        raise ValueError(f"its EDGE_WEIGHT_TYPE is {metric}, not one of EXPLICIT, {', '.join(_METRICS)}")
    width = 4 if metric.endswith("3D") else 3
    if len(numbers) != count * width or sorted(numbers[::width]) != list(range(1, count + 1)):
        raise ValueError(f"NODE_COORD_SECTION must list the cities 1 to {count}, each with {width - 1} coordinates")
    table = numbers.reshape(count, width)
    return _METRICS[metric](table[table[:, 0].argsort(), 1:])


def _norms(points: ck.Floats, order: float) -> ck.Floats:
    return np.asarray(np.linalg.norm(points[:, None] - points, order, axis=2))


def _rounded(order: float) -> Callable[[ck.Floats], ck.Floats]:
    return lambda points: np.floor(_norms(points, order) + 0.5)


def _pseudo_euclidean(points: ck.Floats) -> ck.Floats:
    return np.asarray(np.ceil(np.sqrt(np.square(points[:, None] - points).sum(axis=2) / 10)))


def _geographical(points: ck.Floats) -> ck.Floats:
    # Coordinates are degrees.minutes. The short π and the earth's radius are those of TSPLIB's definition.
    degrees = np.trunc(points)
    latitude, longitude = (3.141592 * (degrees + 5 * (points - degrees) / 3) / 180).T
    across = np.cos(longitude[:, None] - longitude)
    apart, mirrored = np.cos(latitude[:, None] - latitude), np.cos(latitude[:, None] + latitude)
    cosine = np.clip(((1 + across) * apart - (1 - across) * mirrored) / 2, -1, 1)
    return np.asarray(np.floor(6378.388 * np.arccos(cosine) + 1))


_METRICS: dict[str, Callable[[ck.Floats], ck.Floats]] = {
    **{
        f"{name}_{axes}D": _rounded(order) for name, order in (("EUC", 2), ("MAN", 1), ("MAX", np.inf)) for axes in "23"
    },
    "CEIL_2D": lambda points: np.ceil(_norms(points, 2)),
    "ATT": _pseudo_euclidean,
    "GEO": _geographical,
}
