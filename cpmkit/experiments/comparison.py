"""Several learners, several seeds, the same draws."""

from __future__ import annotations

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from cpmkit.core.arrays import as_count
from cpmkit.core.errors import InputError
from cpmkit.core.files import as_path, replacing
from cpmkit.core.learner import Learner
from cpmkit.core.limits import check_size
from cpmkit.experiments import _engines
from cpmkit.experiments._jobs import Job, Report, World
from cpmkit.experiments._optimum import Best
from cpmkit.experiments._statistics import mean_and_margin
from cpmkit.experiments._store import Store
from cpmkit.experiments.environments import Environment, check_environment
from cpmkit.experiments.plotting.plots import Bound, plot_regret
from cpmkit.experiments.results import ComparedRun, Failure
from cpmkit.experiments.simulation import as_horizon

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

MAX_RUNS = 100_000
_COSTS = ("oracle_calls", "seconds", "observations")
# A spreadsheet runs a CSV cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"^(?='*\s*[=+\-@])")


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

    def summary(self, *, confidence: float = 0.95) -> pd.DataFrame:
        """Return one row per learner, indexed by name.

        `regret_mean`, `regret_low` and `regret_high` are the mean final regret and its Student-t interval. The three
        `difference_` columns are the same for the excess over `best`, paired by seed. `oracle_calls`, `seconds` and
        `observations` are means per run. `runs` and `failed` count the runs. One run gives no interval: NaN.
        """
        import pandas as pd

        leader = {run.seed: run.final_regret for run in self.runs[self.best]}
        rows = []
        for name, runs in self.runs.items():
            row: dict[str, float] = {}
            for column, samples in (
                ("regret", [run.final_regret for run in runs]),
                ("difference", [run.final_regret - leader[run.seed] for run in runs if run.seed in leader]),
            ):
                mean, margin = map(float, mean_and_margin(np.array(samples), confidence))
                row |= {f"{column}_mean": mean, f"{column}_low": mean - margin, f"{column}_high": mean + margin}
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
        frame = self.to_frame()
        frame["learner"] = frame["learner"].map({name: _FORMULA.sub("'", name) for name in self.runs})
        with replacing(as_path(path).expanduser()) as draft:
            frame.to_csv(draft, index=False, encoding="utf-8-sig", lineterminator="\r\n")

    def to_parquet(self, path: str | os.PathLike[str]) -> None:
        """Write `to_frame()`. This needs the extra `cpmkit[parquet]`."""
        require_parquet()
        with replacing(as_path(path).expanduser()) as draft:
            self.to_frame().to_parquet(draft, index=False)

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
    from tqdm.auto import tqdm

    _check_learners(learners)
    best = list(best) if isinstance(best, Iterator) else best
    world = World(environment if callable(environment) else check_environment(environment), as_horizon(horizon), best)
    numbers, workers = as_seeds(seeds, len(learners)), _as_workers(n_jobs, dask)
    kept = None if store is None else Store(store)
    stored = {seed: kept.keys(seed) if kept else None for seed in numbers}
    # Seed by seed, so that an interrupted experiment is already a fair one.
    jobs = [Job(name, seed, stored[seed]) for seed in numbers for name in learners]
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    reports: dict[Job, Report] = {}
    total = len(jobs) * world.horizon
    with tqdm(total=total, unit=" rounds", unit_scale=True, leave=False, disable=not progress) as bar:
        if dask is not None:
            stream = _engines.on_dask(jobs, learners, world, dask)
        elif workers > 1:
            stream = _engines.on_joblib(jobs, learners, world, min(workers, max(2, len(jobs))))
        else:
            stream = _engines.in_process(jobs, learners, world, bar.update)
        with closing(stream):
            for report in stream:
                if kept and isinstance(report.outcome, ComparedRun):
                    kept.put(report.key, report.outcome)
                reports[report.job] = report
                bar.update(len(reports) * world.horizon - bar.n)
    return _gather([reports[job] for job in jobs], kept, world.horizon)


def require_parquet() -> None:
    """Refuse to go on without the library that writes Parquet."""
    if find_spec("pyarrow") is None:
        raise InputError('Parquet files need pyarrow. Install it with: pip install "cpmkit[parquet]"')


def as_seeds(seeds: int | Iterable[int], learners: int) -> list[int]:
    """Return the seeds that a count or a list stands for."""
    given = seeds if isinstance(seeds, Iterable) and not isinstance(seeds, str) else range(as_count(seeds, "seeds"))
    numbers = []
    for seed in given:
        numbers.append(as_count(seed, "Each seed", least=0))
        check_size(len(numbers) * learners, MAX_RUNS, "or more runs", "Use fewer seeds or learners.")
    if not numbers or len(set(numbers)) < len(numbers):
        raise InputError("seeds must list at least one seed, and none twice: a repeated run would narrow the interval.")
    return numbers


def _check_learners(learners: object) -> None:
    example = '{"Thompson": lambda seed: Thompson(oracle, seed=seed)}'
    if not isinstance(learners, Mapping) or not learners:
        raise InputError(f"learners must be a dict from a name to a function of the seed, such as {example}.")
    for name, maker in learners.items():
        if not isinstance(name, str):
            raise InputError(f"A learner's name must be text, not {name!r}.")
        if not callable(maker):
            raise InputError(f"Each run needs a new learner, so {name!r} must be a function of the seed: {example}.")


def _as_workers(n_jobs: int, dask: object) -> int:
    from joblib import cpu_count

    if dask is not None and n_jobs != 1:
        raise InputError("A Dask cluster has workers of its own. Give either a number of jobs or a cluster.")
    return int(cpu_count()) if n_jobs == -1 else as_count(n_jobs, "n_jobs, unless -1,")


def _gather(reports: list[Report], kept: Store | None, horizon: int) -> Comparison:
    runs: dict[str, list[ComparedRun]] = {report.job.name: [] for report in reports}
    failures = []
    versions: dict[str, dict[str, None]] = {}
    for report in reports:
        if isinstance(report.outcome, Failure):
            failures.append(report.outcome)
        elif report.outcome is not None:
            runs[report.job.name].append(report.outcome)
        elif kept:
            runs[report.job.name].append(kept.get(report.job.seed, report.key))
        for name, version in report.versions.items():
            versions.setdefault(name, {})[version] = None
    if len(failures) == len(reports):
        error = reports[0].error_class(f"No run finished. {failures[0]}")
        error.add_note(failures[0].traceback)
        raise error
    if failures:
        warnings.warn(
            f"{len(failures):,} of {len(reports):,} runs failed, and are listed in .failures. {failures[0]}",
            stacklevel=3,
        )
    by_sign = {report.sign: report.job.name for report in reversed(reports) if report.sign}
    if len(by_sign) > 1:
        warnings.warn(
            f"{by_sign[-1]!r} takes the outcomes for Rewards and {by_sign[1]!r} for Losses, so they seek opposite "
            "actions and their regrets cannot be compared. Give all oracles the same kind.",
            stacklevel=3,
        )
    return Comparison(runs, failures, horizon, {name: ", ".join(found) for name, found in versions.items()})
