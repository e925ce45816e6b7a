"""The records that the compiled filter shares with Python. The names of their fields are part of the file format."""

from functools import cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.bundle import Bundle

Records: TypeAlias = NDArray[Any]


def _floats(*names: str | tuple[str, int]) -> np.dtype[Any]:
    return np.dtype([(each, "f8") if isinstance(each, str) else (each[0], "f8", each[1:]) for each in names])


# A row is from a known round, from one unrelated to any other, or a summary of old rows that have been judged already.
# A provisional one is so recent that a late click may yet take its place, and counts as undated until then.
DATED, UNDATED, SUMMARY, PROVISIONAL = 0.0, 1.0, 2.0, 3.0

# An element's single values, as they were told.
TALLY = _floats(
    "count",  # The weighted number of outcomes.
    "reports",  # That of the values, which may each average several.
    "average",
    "squares",  # About the average.
)

ROW = _floats(
    "round",
    "kind",
    "value",
    "count",  # The outcomes that it averages.
    "precision",  # The inverse of its noise, at a noise level of 1.
    # The filter fills in the rest.
    "steady",  # The value without jumps, and cut down if it is wild.
    "cleaned",  # That, without what moved all elements or a group at the time.
    "weight",  # The precision of that as evidence on the parts that stay.
    "noise",  # Its variance, given all the parts.
    "score",  # The innovation, in standard deviations.
)

# What is followed of an element, a group or the level, beside its Gaussian parts.
WATCH = _floats(
    "unit",  # The element, or -1 less the shared factor.
    "last",  # The round of the latest value.
    "drifted",  # The variance that drift had added since the one before.
    "visits",
    "squares",  # Of its standardised innovations,
    "freedom",  # and their weighted number.
    "held_noise",  # While a fit replays the values, the ratio of those two that it found last time. Else 0.
    "wild_sum",  # Of what was cut off its wild values, in widths.
    "wild_squares",
    "wild_count",
    "earlier_jumps",  # The sum of those that have held, in spreads.
    "jump",  # The latest.
    "jump_variance",
    "chance",  # That the latest jump was real, and still holds.
    "onset",
    "sightings",  # The values that bear it out.
    "blame",  # This part's share in the first of them.
    "excess",  # What that value adds to `wild_sum`, if it turns out to have been no jump.
    "first_count",  # The outcomes that it averaged, or 0 if too little was known before it to speak of a change.
    # Page's test for a rise, and for a fall.
    ("odds", 2),
    ("odds_onset", 2),
    ("odds_pull", 2),
    ("odds_precision", 2),
)

# A jump that held, and is over or was followed by another.
JUMP = _floats("unit", "round", "size")

# A column of the contexts. Its standardised value is (raw - centre * raw[given]) * scale.
COLUMN = _floats(
    "given",
    "centre",
    "scale",
    "least",  # A raw value beyond these two is wild.
    "most",
    "own",  # The prior variance of an element's own response.
    "category",  # 1 if the noise may differ with it.
    "squares",
    "freedom",
)

# A shared factor: the level, a group, a feature, or the own part of an element that sums have tied to others.
FACTOR = np.dtype(
    [
        ("responses", "i8"),  # Where its responses to the context start in the shared state, or -1.
        ("moving", "i8"),  # Where its drift is, or -1.
        ("slot", "i8"),  # Its place among the watches, or 0.
        ("blame", "f8"),  # How readily a jump is put down to it, beside one element.
        ("variance", "f8"),  # Of its effect, beforehand.
        ("effect", "f8"),  # The rest are for `marginals` to work in.
        ("passing", "f8"),
        ("passing_variance", "f8"),
        ("jumped", "f8"),  # The sum of its jumps that hold.
        ("witnesses", "f8"),  # The weighted number of its members that were seen,
        ("undone", "f8"),  # the same for the shares of those jumps that their own take back,
        ("credited", "f8"),  # the same where a share may be more than all,
        ("undone_at", "f8"),  # and the latest round in which one of these began.
        ("polled_at", "f8"),  # The number of values that the last five rest on.
    ]
)

# An entry of the shared state: the variance about zero that it returns to, and how fast.
MOTION = _floats("variance", "rate")

SETTINGS = np.dtype(
    [(name, "i8") for name in ("elements", "shock", "slots", "jumps", "errors", "listed", "parts")]
    + [(name, "?") for name in ("robust", "learns_noise", "strict", "gathers", "common_error")]
    + _floats(
        *("sign", "noise", "drift", "drift_rate", "fading", "clock"),
        *("wild", "outlying", "noisiest", "tails", "pooling"),
        *("tilt", "alarm", "patience", "shortest", "returns", "persistence"),
        *("pool_mean", "pool_squares", "pool_weight", "pool_total"),
        *("lasted", "rechecked", "seen", "log_variances", "all_squares", "scored"),
        *("round_error", "round_variance", "round_width", "news"),
    ).descr
)

# What is expected of one unit in the coming round.
MARGINAL = _floats(
    "mean",
    "shared",  # The part of it that is linear in the shared state.
    "jumped",  # The part that jumps are expected to add.
    "undone",  # How far that may be off, since some members have come back from a shared jump.
    "own",  # Its Gaussian variance, were the shared state known.
    "lasting",  # The variance of the parts that stay.
    "passing",  # That of those that drift, the level's aside.
    "noise",  # That of one outcome, shocks and wild values aside.
    "noisier",  # How many times the usual noise that is.
    "jumps",  # That which comes from jumps, in size and in whether they hold.
    "recovery",  # How much better the mean is if setbacks have passed as others of their age do.
    "wild",  # What wild values add to the mean,
    "wild_variance",  # the variance of that,
    "wild_noise",  # and what they add to the noise.
    "unchecked",  # Each part's variance times the rounds since it was last seen, summed.
)

# The heights of `Filter.work` and `Filter.marks`. The kernels name their rows.
WORK_ROWS, MARK_ROWS = 8, 3


class Design(Bundle):
    """How each unit is made of parts. The units are the elements, then any features' weights, then departed elements.

    Attributes:
        offset: What is added to the parts.
        level: The load on the level.
        spread: The load on its own part, and on its jumps.
        width: The load on its noise, on drift and on shocks.
        low: The lower end of each element's range.
        high: The upper end.
        starts: With the next two, the loads on groups and features as a CSR matrix.
    """

    offset: Floats
    level: Floats
    spread: Floats
    width: Floats
    low: Floats
    high: Floats
    starts: NDArray[np.int32]
    indices: NDArray[np.int32]
    loads: Floats


class Filter(Design):
    """A design with a Kalman filter's state, in two pieces: what is shared, and each unit's own parts given that.

    Attributes:
        settings: One record.
        tied: For each unit, the factor that holds its own parts, or 0 if they are apart.
        slot: For each unit, its place in the next three. Place 0 stands for all that were never seen.
        own_mean: The own part, its responses to the context, and its drift, were the shared factors zero.
        own_covariance: Their covariance, given those.
        watches: Also has the level and the groups.
        jumps: The latest few, as a ring.
        errors: The same for the errors of whole rounds' forecasts, in standard deviations.
        columns: Of the contexts.
        factors: The level is the first.
        mean: The shared state: each factor's effect, then their responses, the shock, the common error and the drifts.
        covariance: Of that. A single row holds its diagonal, where all of it would cost too much.
        motion: For each entry of it.
        work: Rows to compute in.
        marks: The same for integers.
    """

    settings: Records
    tied: NDArray[np.int32]
    slot: NDArray[np.int32]
    own_mean: Floats
    own_covariance: Floats
    watches: Records
    jumps: Records
    errors: Floats
    columns: Records
    factors: Records
    mean: Floats
    covariance: Floats
    motion: Records
    work: Floats
    marks: Indices


class RowArrays(Bundle):
    """Values, each of a sum of terms. A term is a unit times a load for each column of the contexts."""

    rows: Records
    starts: Indices
    units: Indices
    loads: Floats


def as_plain(records: Records) -> dict[str, Any]:
    """Return records in the form that files hold."""
    return {name: records[name].copy() for name in records.dtype.names or ()}


def as_records(plain: dict[str, Any], dtype: np.dtype[Any]) -> Records:
    """Undo `as_plain`."""
    names = dtype.names or ()
    records = np.zeros(len(plain[names[0]]), dtype)
    for name in names:
        records[name] = plain[name]
    return records


@cache
def kernels() -> Any:
    """Return the compiled filter, which is slow to import."""
    return import_module("cpmkit.beliefs.kernels")
