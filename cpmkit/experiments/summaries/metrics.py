"""Figures that a user computes from each run, and their intervals over seeds."""

from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from operator import attrgetter
from typing import TypeAlias

import numpy as np

from cpmkit.core.errors import InputError
from cpmkit.experiments.results import ComparedRun
from cpmkit.experiments.summaries.statistics import mean_and_margin
from cpmkit.experiments.summaries.tables import Interval

Metrics: TypeAlias = Mapping[str, Callable[[ComparedRun], float]]


def as_metrics(metrics: Metrics | None) -> Metrics:
    """Return the user's metrics or, without any, the final regret."""
    if metrics is None:
        return {"regret": attrgetter("final_regret")}
    named = isinstance(metrics, Mapping) and all(isinstance(name, str) for name in metrics)
    if not (named and metrics and all(map(callable, metrics.values()))):
        raise InputError(
            'metrics must be a dict from a name to a function of a run, such as {"switches": lambda run: run.switches}.'
        )
    return metrics


def measure(metrics: Metrics, name: str, runs: Sequence[ComparedRun], confidence: float) -> Interval:
    """Return the interval of one metric over these runs."""
    values: list[float] = []
    for run in runs:
        try:
            value = metrics[name](run)
        except (TypeError, AttributeError, IndexError) as error:
            cure = " Runs have actions and payoffs only with keep=True." if run.payoffs is None else ""
            raise InputError(f"The metric {name!r} failed with seed {run.seed} ({error}).{cure}") from error
        if not isinstance(value, Real | np.bool_):
            raise InputError(f"The metric {name!r} must return one number, not {value!r:.80}.")
        values.append(float(value))
    return Interval(*map(float, mean_and_margin(np.array(values), confidence)))
