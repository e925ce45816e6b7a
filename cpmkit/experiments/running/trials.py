"""Runs every trial with every seed, for `compare` and `sweep` alike."""

import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

from cpmkit.core.arrays import as_count
from cpmkit.core.errors import InputError
from cpmkit.core.limits import check_size
from cpmkit.experiments.results import ComparedRun, Failure
from cpmkit.experiments.running import engines
from cpmkit.experiments.running.jobs import Job, JobResult, Trial, work
from cpmkit.experiments.running.store import RunStore

MAX_RUNS = 100_000


def run_trials(
    trials: Sequence[Trial],
    seeds: int | Iterable[int],
    n_jobs: int,
    dask: Any,
    store: str | os.PathLike[str] | None,
    progress: bool | None,
) -> list[JobResult]:
    """Return a report with an outcome for each seed and trial, seed by seed."""
    from tqdm.auto import tqdm

    numbers, workers = as_seeds(seeds, len(trials)), _as_workers(n_jobs, dask)
    kept = None if store is None else RunStore(store)
    stored = {seed: kept.keys(seed) if kept else None for seed in numbers}
    # Seed by seed, so that an interrupted experiment is already a fair one.
    jobs = [Job(place, each.name, seed, stored[seed]) for seed in numbers for place, each in enumerate(trials)]
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    reports: dict[Job, JobResult] = {}
    done, total = 0, len(numbers) * sum(each.world.horizon for each in trials)
    with tqdm(total=total, unit=" rounds", unit_scale=True, leave=False, disable=not progress) as bar:
        if dask is not None:
            stream = engines.on_dask(jobs, trials, dask)
        elif workers > 1:
            stream = engines.on_joblib(jobs, trials, min(workers, max(2, len(jobs))))
        else:
            stream = (work(job, trials[job.trial].maker, trials[job.trial].world, bar.update) for job in jobs)
        with closing(stream):
            for report in stream:
                if kept and isinstance(report.outcome, ComparedRun):
                    kept.put(report.key, report.outcome)
                reports[report.job] = report
                if kept and report.outcome is None:
                    reports[report.job] = replace(report, outcome=kept.get(report.job.seed, report.key))
                done += trials[report.job.trial].world.horizon
                bar.update(done - bar.n)
    return [reports[job] for job in jobs]


def announce_failures(reports: Sequence[JobResult]) -> None:
    """Raise if every run failed, and warn the caller's caller if some did."""
    failures = [each.outcome for each in reports if isinstance(each.outcome, Failure)]
    if len(failures) == len(reports):
        error = reports[0].error_class(f"No run finished. {failures[0]}")
        error.add_note(failures[0].traceback)
        raise error
    if failures:
        warnings.warn(
            f"{len(failures):,} of {len(reports):,} runs failed, and are listed in .failures. {failures[0]}",
            stacklevel=3,
        )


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


def check_learners(learners: object) -> None:
    """Refuse what is not a mapping from names to functions."""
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
