"""A comparison at every point of a grid of parameters."""

from __future__ import annotations

import inspect
import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.limits import check_size
from cpmkit.experiments.comparison import Comparison, check_hidden, gather, trials_of
from cpmkit.experiments.plotting.panels import plot_sweep
from cpmkit.experiments.results import Failure, point_text, value_text
from cpmkit.experiments.running.jobs import JobResult, Trial
from cpmkit.experiments.running.trials import announce_failures, as_seeds, run_trials
from cpmkit.experiments.summaries import tables
from cpmkit.experiments.summaries.metrics import Metrics, as_metrics, measure

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

MAX_POINTS = 10_000
_COLUMNS = ("learner", "seed", "round", "regret", "oracle_calls", "seconds", "observations", "runs", "failed")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep:
    """The result of `sweep`.

    Attributes:
        points: Each point's parameters, with the last one changing fastest. One where no run finished is left out.
        comparisons: The comparison at each of those points.
        failures: The runs that did not finish, at any point.
    """

    points: list[dict[str, Any]]
    comparisons: list[Comparison]
    failures: list[Failure]

    def at(self, **point: Any) -> Comparison:
        """Return the comparison at the one point that has these values."""
        found = [
            comparison
            for each, comparison in zip(self.points, self.comparisons, strict=True)
            if all(name in each and _plain(each[name]) == _plain(value) for name, value in point.items())
        ]
        if len(found) != 1:
            raise InputError(
                f"{len(found):,} points have {point_text(point) or 'no condition'}. "
                f"Name exactly one, such as {point_text(self.points[0])}."
            )
        return found[0]

    def summary(self, *, confidence: float = 0.95, metrics: Metrics | None = None) -> pd.DataFrame:
        """Return each point's `Comparison.summary`, indexed by the parameters and the learner."""
        frames = [each.summary(confidence=confidence, metrics=metrics).reset_index() for each in self.comparisons]
        return self._stacked(frames).set_index([*self.points[0], "learner"])

    def to_frame(self) -> pd.DataFrame:
        """Return the raw runs, as `Comparison.to_frame` does, with a column for each parameter."""
        return self._stacked([each.to_frame() for each in self.comparisons])

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `to_frame()`. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
        tables.write_csv(self.to_frame(), path)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write `to_frame()`. This needs the extra `cpmkit[parquet]`."""
        tables.write_parquet(self.to_frame(), path)

    def to_markdown(self, *, confidence: float = 0.95, metrics: Metrics | None = None) -> str:
        """Return mean regrets, or these `metrics`, with intervals: a row for each point, a column for each learner."""
        return tables.markdown(self._rows(confidence, metrics))

    def to_latex(self, *, confidence: float = 0.95, metrics: Metrics | None = None) -> str:
        """Return the table of `to_markdown` as a LaTeX `tabular`."""
        return tables.latex(self._rows(confidence, metrics))

    def plot(
        self,
        against: str | None = None,
        *,
        metrics: Metrics | None = None,
        log: bool = False,
        confidence: float = 0.95,
        columns: int | None = None,
        width: float = 7,
    ) -> Figure:
        """Draw final regret, or these `metrics`, against one parameter, in a panel for each value of the others.

        `against` is the first parameter by default. The other options are those of `plot_panels`.
        """
        names = list(self.points[0])
        if against is not None and against not in names:
            hint = did_you_mean(str(against), names)
            raise InputError(f"There is no parameter {against!r}.{hint} Choose from {', '.join(names)}.")
        return plot_sweep(self, against or names[0], as_metrics(metrics), log, confidence, columns, width)

    def _rows(self, confidence: float, metrics: Metrics | None) -> tables.Rows:
        chosen = as_metrics(metrics)
        learners = list(dict.fromkeys(name for each in self.comparisons for name in each.runs))
        named = list(chosen) != ["regret"]
        rows: list[list[str | tables.Interval]] = [[*self.points[0], *["metric"] * named, *learners]]
        for metric, (point, comparison) in product(chosen, zip(self.points, self.comparisons, strict=True)):
            cells = [measure(chosen, metric, comparison.runs.get(name, []), confidence) for name in learners]
            rows.append([*map(value_text, point.values()), *[metric] * named, *cells])
        return rows

    def _stacked(self, frames: list[pd.DataFrame]) -> pd.DataFrame:
        import pandas as pd

        stacked = pd.concat(frames, ignore_index=True)
        for place, name in enumerate(self.points[0]):
            if name in stacked:
                raise InputError(f"The parameter {name!r} has the name of a column of results. Rename one of them.")
            values = [each[name] for each in self.points]
            # One kind to a column, which sorting and Parquet need.
            values = values if all(isinstance(each, Real) for each in values) else list(map(value_text, values))
            stacked.insert(place, name, np.repeat(values, list(map(len, frames))))
        return stacked

    def __repr__(self) -> str:
        runs = sum(len(each) for comparison in self.comparisons for each in comparison.runs.values())
        failed = f", {len(self.failures):,} failed" if self.failures else ""
        return f"<Sweep over {', '.join(self.points[0])}: {len(self.points):,} points, {runs:,} runs{failed}>"


def sweep(
    setup: Callable[..., tuple[Any, ...]],
    grid: Mapping[str, Iterable[Any]],
    horizon: int | None = None,
    *,
    seeds: int | Iterable[int],
    n_jobs: int = 1,
    dask: Any = None,
    store: str | os.PathLike[str] | None = None,
    keep: bool = False,
    hide_context: Collection[str] = (),
    progress: bool | None = None,
) -> Sweep:
    """Run `compare` at every combination of the parameters' values. The other options are those of `compare`.

    All runs share one pool of workers. Points that return the very same learner's function and environment share
    that learner's runs.

    Args:
        setup: Takes one point's parameters as keywords, and returns `(learners, environment)` as `compare` takes them,
            or `(learners, environment, best)`.
        grid: Each parameter's values.
        horizon: The rounds in each run. Leave it out if the grid has a parameter `horizon`.

    Examples:
        >>> import cpmkit as ck
        >>> def setup(arms):
        ...     oracle = ck.make_oracle(ck.TopK(arms, 2), outcomes=ck.Rewards())
        ...     return {"FPL": lambda seed: ck.FPL(oracle, seed=seed)}, ck.Bernoulli(np.linspace(0, 1, arms))
        >>> sweep(setup, {"arms": [4, 8]}, 100, seeds=3, progress=False)
        <Sweep over arms: 2 points, 6 runs>
    """
    points = points_of(grid)
    numbers = as_seeds(seeds, len(points))
    if (horizon is None) != ("horizon" in grid):
        raise InputError("Give the number of rounds once: as horizon, or as a parameter 'horizon' of the grid.")
    _check_setup(setup, points[0])
    trials: list[Trial] = []
    places: dict[object, int] = {}
    wanted = []
    for point in points:
        own = _trials_at(setup, point, point["horizon"] if horizon is None else horizon, keep, hide_context)
        for trial in own:
            if places.setdefault(trial.identity(), len(trials)) == len(trials):
                trials.append(trial)
        wanted.append([places[trial.identity()] for trial in own])
    check_hidden(hide_context, trials)
    reports = run_trials(trials, numbers, n_jobs, dask, store, progress)
    by_point = [
        [_at(point, reports[start + place]) for start in range(0, len(reports), len(trials)) for place in own]
        for point, own in zip(points, wanted, strict=True)
    ]
    every = [report for each in by_point for report in each]
    announce_failures(every)
    result = Sweep(
        points=[], comparisons=[], failures=[each.outcome for each in every if isinstance(each.outcome, Failure)]
    )
    for point, own_places, own_reports in zip(points, wanted, by_point, strict=True):
        if not all(isinstance(each.outcome, Failure) for each in own_reports):
            result.points.append(point)
            result.comparisons.append(gather(own_reports, trials[own_places[0]].world.horizon))
    return result


def points_of(grid: Mapping[str, Iterable[Any]]) -> list[dict[str, Any]]:
    """Return every combination of a grid's values."""
    if not isinstance(grid, Mapping) or not grid or not all(isinstance(name, str) for name in grid):
        raise InputError('grid must be a dict from each parameter\'s name to its values, such as {"size": [10, 100]}.')
    lists = []
    for name, given in grid.items():
        if name in _COLUMNS:
            raise InputError(f"{name!r} is a column of the results, so no parameter may have that name. Rename it.")
        if isinstance(given, str | Mapping) or not np.iterable(given):
            raise InputError(f"{name} must list its values, as in [{given!r:.40}].")
        values: dict[object, Any] = {}
        for value in given:
            check_size(len(values) + 1, MAX_POINTS, f"or more values of {name}", "Use fewer.")
            if _plain(value) in values:
                raise InputError(f"{name} has the value {value_text(value)} twice. Keep one, or list names for them.")
            values[_plain(value)] = value.item() if isinstance(value, np.generic) else value
        if not values:
            raise InputError(f"{name} has no values. Give at least one.")
        lists.append(list(values.values()))
    check_size(math.prod(map(len, lists)), MAX_POINTS, "points", "Use fewer parameters or values.")
    return [dict(zip(grid, each, strict=True)) for each in product(*lists)]


def _plain(value: object) -> object:
    return value if isinstance(value, Real) else value_text(value)


def _check_setup(setup: Callable[..., object], point: dict[str, Any]) -> None:
    try:
        inspect.signature(setup).bind(**point)
    except (TypeError, ValueError) as error:
        raise InputError(f"setup must be a function of the grid's parameters: {', '.join(point)} ({error}).") from None


def _trials_at(
    setup: Callable[..., tuple[Any, ...]], point: dict[str, Any], horizon: int, keep: bool, hidden: Collection[str]
) -> list[Trial]:
    try:
        made = setup(**point)
        if not isinstance(made, tuple) or len(made) not in (2, 3):
            raise InputError(f"setup must return (learners, environment), not {made!r:.80}.")
        return trials_of(made[0], made[1], horizon, made[2] if len(made) == 3 else None, keep, hidden)
    except Exception as error:
        error.add_note(f"This was at {point_text(point)}. Nothing has run.")
        raise


def _at(point: dict[str, Any], report: JobResult) -> JobResult:
    if isinstance(report.outcome, Failure):
        return replace(report, outcome=replace(report.outcome, point=point))
    return report
