"""Several learners, several seeds, the same draws."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.learner import Learner
from cpmkit.experiments.environments.base import Environment, check_environment
from cpmkit.experiments.plotting.plots import Bound, plot_regret
from cpmkit.experiments.regret.optimum import Best
from cpmkit.experiments.results import ComparedRun, Failure
from cpmkit.experiments.running.jobs import JobResult, Maker, Setup, Trial
from cpmkit.experiments.running.trials import announce_failures, check_learners, run_trials
from cpmkit.experiments.simulation import as_horizon
from cpmkit.experiments.summaries import tables
from cpmkit.experiments.summaries.metrics import Metrics, as_metrics, measure
from cpmkit.experiments.summaries.statistics import mean_and_margin

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_COSTS = ("oracle_calls", "seconds", "observations")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The result of `compare`.

    Attributes:
        runs: Each learner's finished runs, in the order of the seeds.
        failures: The runs that did not finish. They count in no mean.
        horizon: The rounds in each run.
        versions: The versions of Python, the libraries and the plugins where the runs were made.
    """

    runs: dict[str, list[ComparedRun]]
    failures: list[Failure]
    horizon: int
    versions: dict[str, str]

    @property
    def best(self) -> str:
        """The learner of least mean regret, among those that finished the most runs."""
        most = max(map(len, self.runs.values()))
        means = {name: np.mean([run.final_regret for run in runs]) for name, runs in self.runs.items() if runs}
        return min((name for name in means if len(self.runs[name]) == most), key=means.__getitem__)

    def summary(self, *, confidence: float = 0.95, metrics: Metrics | None = None) -> pd.DataFrame:
        """Return one row per learner, indexed by name.

        `regret_mean`, `regret_low` and `regret_high` are the mean final regret and its Student-t interval. The three
        `difference_` columns are the same for the excess over `best`, paired by seed. `oracle_calls`, `seconds` and
        `observations` are means per run. `runs` and `failed` count the runs. One run gives no interval: NaN.

        `metrics` maps names to functions from a run to a number. Each adds a mean and an interval.
        """
        import pandas as pd

        leader = {run.seed: run.final_regret for run in self.runs[self.best]}
        further = {} if metrics is None else as_metrics(metrics)
        if "difference" in further:
            raise InputError("The summary has columns of its own called 'difference'. Rename the metric.")
        rows = []
        for name, runs in self.runs.items():
            row: dict[str, float] = {}
            for column, samples in (
                ("regret", [run.final_regret for run in runs]),
                ("difference", [run.final_regret - leader[run.seed] for run in runs if run.seed in leader]),
            ):
                mean, margin = map(float, mean_and_margin(np.array(samples), confidence))
                row |= {f"{column}_mean": mean, f"{column}_low": mean - margin, f"{column}_high": mean + margin}
            for column in further:
                found = measure(further, column, runs, confidence)
                ends = {"mean": found.mean, "low": found.mean - found.margin, "high": found.mean + found.margin}
                row |= {f"{column}_{end}": value for end, value in ends.items()}
            row |= {cost: float(np.mean([getattr(run, cost) for run in runs] or [np.nan])) for cost in _COSTS}
            rows.append(row | {"runs": len(runs), "failed": sum(each.learner == name for each in self.failures)})
        return pd.DataFrame(rows, index=pd.Index(list(self.runs), name="learner"))

    def to_frame(self) -> pd.DataFrame:
        """Return the raw runs: one row per learner, seed and checkpoint. The costs are those of the whole run."""
        import pandas as pd

        named = [(name, run) for name, runs in self.runs.items() for run in runs]
        whole = pd.DataFrame(
            [{"learner": name, "seed": run.seed} | {cost: getattr(run, cost) for cost in _COSTS} for name, run in named]
        )
        frame = whole.loc[whole.index.repeat([len(run.rounds) for _, run in named])].reset_index(drop=True)
        frame.insert(2, "round", np.concatenate([run.rounds for _, run in named]))
        frame.insert(3, "regret", np.concatenate([run.regret for _, run in named]))
        return frame

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write `to_frame()`. A name that a spreadsheet would run as a formula gets a leading apostrophe."""
        tables.write_csv(self.to_frame(), path)

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write `to_frame()`. This needs the extra `cpmkit[parquet]`."""
        tables.write_parquet(self.to_frame(), path)

    def to_markdown(self, *, confidence: float = 0.95, metrics: Metrics | None = None) -> str:
        """Return a table of each learner's mean regret, or of these `metrics`, with intervals."""
        return tables.markdown(self._rows(confidence, metrics))

    def to_latex(self, *, confidence: float = 0.95, metrics: Metrics | None = None) -> str:
        """Return the table of `to_markdown` as a LaTeX `tabular`."""
        return tables.latex(self._rows(confidence, metrics))

    def _rows(self, confidence: float, metrics: Metrics | None) -> tables.Rows:
        chosen = as_metrics(metrics)
        rows: list[list[str | tables.Interval]] = [["learner", *chosen]]
        for name, runs in self.runs.items():
            rows.append([name, *(measure(chosen, each, runs, confidence) for each in chosen)])
        return rows

    def plot(
        self, *, ax: Axes | None = None, log: bool = False, bound: Bound | None = None, confidence: float = 0.95
    ) -> Axes:
        """Draw each learner's regret with its band. The options are those of `plot_regret`."""
        return plot_regret(self, ax=ax, log=log, bound=bound, confidence=confidence)

    def __repr__(self) -> str:
        failed = f", {len(self.failures):,} failed" if self.failures else ""
        leader = np.mean([run.final_regret for run in self.runs[self.best]])
        return (
            f"<Comparison: {sum(map(len, self.runs.values())):,} runs of {self.horizon:,} rounds{failed}; "
            f"best of {len(self.runs)} is {self.best!r}, with mean regret {leader:,.4g}>"
        )


def compare(
    learners: Mapping[str, Callable[[int], Learner]],
    environment: Environment | Callable[[int], Environment],
    horizon: int,
    *,
    seeds: int | Iterable[int],
    n_jobs: int = 1,
    dask: Any = None,
    store: str | os.PathLike[str] | None = None,
    best: Best = None,
    keep: bool = False,
    hide_context: Collection[str] = (),
    progress: bool | None = None,
) -> Comparison:
    """Simulate each learner with each seed. All face the same draws, and results do not depend on where they run.

    A run that fails gives a warning and an entry in `failures`, and the others go on. If all fail, this raises.

    Args:
        learners: For each name, a function that builds a new learner from a seed. Each may have its own oracle.
        environment: The source of outcomes, or a function that builds one from a seed, for random instances.
        horizon: The rounds in each run.
        seeds: The seeds, or how many, from 0.
        n_jobs: How many processes on this machine. -1 is one per core.
        dask: A `distributed.Client` or a scheduler's address, to run there instead.
        store: A folder in which each run is kept as it ends. A later call reuses those whose set-up is the same.
        best: The exact optimum, as for `simulate`.
        keep: Whether each run keeps its `actions` and `payoffs`, for metrics of your own.
        hide_context: The names of learners that are not told the rounds' contexts.
        progress: Whether to show a progress bar. By default, only on a terminal and in a notebook.

    Examples:
        >>> import cpmkit as ck
        >>> oracle = ck.make_oracle(ck.TopK(5, 2), outcomes=ck.Rewards())
        >>> learners = {
        ...     "default": lambda seed: ck.FPL(oracle, seed=seed),
        ...     "paper": lambda seed: ck.FPL(oracle, seed=seed, tuning="paper", horizon=500),
        ... }
        >>> compare(learners, ck.Bernoulli([0.9, 0.8, 0.3, 0.2, 0.1]), 500, seeds=3, progress=False).best
        'default'
    """
    trials = trials_of(learners, environment, horizon, best, keep, hide_context)
    check_hidden(hide_context, trials)
    reports = run_trials(trials, seeds, n_jobs, dask, store, progress)
    announce_failures(reports)
    return gather(reports, trials[0].world.horizon)


def trials_of(
    learners: Mapping[str, Maker],
    environment: Environment | Callable[[int], Environment],
    horizon: int,
    best: Best,
    keep: bool,
    hide_context: Collection[str],
) -> list[Trial]:
    """Check a comparison's set-up, and return a trial for each learner."""
    check_learners(learners)
    best = list(best) if isinstance(best, Iterator) else best
    source = environment if callable(environment) else check_environment(environment)
    world = Setup(source, as_horizon(horizon), best, bool(keep), hide_context=False)
    if isinstance(hide_context, str) or not isinstance(hide_context, Collection):
        raise InputError(f"hide_context must list learners' names, such as {[*learners][:1]}, not {hide_context!r}.")
    blind = replace(world, hide_context=True)
    return [Trial(name, maker, blind if name in hide_context else world) for name, maker in learners.items()]


def check_hidden(names: Collection[str], trials: Sequence[Trial]) -> None:
    """Refuse a name that is no learner's."""
    known = list(dict.fromkeys(each.name for each in trials))
    for name in names:
        if name not in known:
            raise InputError(f"hide_context lists {name!r}, which is no learner.{did_you_mean(str(name), known)}")


def gather(reports: Sequence[JobResult], horizon: int) -> Comparison:
    """Return the comparison that these reports make."""
    runs: dict[str, list[ComparedRun]] = {report.job.name: [] for report in reports}
    failures = []
    versions: dict[str, dict[str, None]] = {}
    for report in reports:
        if isinstance(report.outcome, Failure):
            failures.append(report.outcome)
        elif report.outcome is not None:
            runs[report.job.name].append(report.outcome)
        for name, version in report.versions.items():
            versions.setdefault(name, {})[version] = None
    by_sign = {report.sign: report.job.name for report in reversed(reports) if report.sign}
    if len(by_sign) > 1:
        warnings.warn(
            f"{by_sign[-1]!r} takes the outcomes for Rewards and {by_sign[1]!r} for Losses, so they seek opposite "
            "actions and their regrets cannot be compared. Give all oracles the same kind.",
            stacklevel=3,
        )
    benchmarks = {each[0].benchmark: name for name, each in runs.items() if each}
    if len(benchmarks) > 1:
        measured = " and ".join(f"{name!r} against {benchmark}" for benchmark, name in benchmarks.items())
        warnings.warn(f"The learners have different rules, so regret measures {measured}.", stacklevel=3)
    return Comparison(runs, failures, horizon, {name: ", ".join(found) for name, found in versions.items()})
