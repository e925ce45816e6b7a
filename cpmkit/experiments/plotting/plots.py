"""Pictures. Each function takes an optional matplotlib `Axes`, draws on it, and returns it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from cpmkit.core.arrays import Floats, Indices, Label
from cpmkit.core.decision import Estimate
from cpmkit.core.errors import InputError
from cpmkit.core.oracle import OracleSpec
from cpmkit.experiments.plotting import drawing as look
from cpmkit.experiments.plotting.matching import draw_grid, draw_scatter
from cpmkit.experiments.plotting.routes import draw_network
from cpmkit.experiments.results import ComparedRun
from cpmkit.experiments.simulation import Run
from cpmkit.experiments.summaries.statistics import mean_and_margin

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

Bound: TypeAlias = Callable[[int], float] | Mapping[str, Callable[[int], float]]
# The rounds, the mean regret after each, and the half-width of its interval.
Curve: TypeAlias = tuple[Indices, Floats, Floats]


class Compared(Protocol):
    """A `Comparison`."""

    @property
    def runs(self) -> Mapping[str, Sequence[ComparedRun]]: ...


class Informed(Protocol):
    """A learner or a study."""

    @property
    def oracle(self) -> OracleSpec: ...
    def recommend(self) -> list[Label]: ...
    def estimate(self) -> Estimate: ...


def plot_regret(
    results: Compared | Run | Mapping[str, Run | Sequence[Run]],
    *,
    ax: Axes | None = None,
    log: bool = False,
    bound: Bound | None = None,
    confidence: float = 0.95,
) -> Axes:
    """Draw each learner's mean regret over the rounds, with a confidence band where it has several runs.

    Args:
        results: A comparison, one run, or a mapping from a name to a run or a list of runs.
        ax: Where to draw. By default, a new figure.
        log: Make both axes logarithmic, so that the slope shows the rate. Regret of zero or less is left out.
        bound: A function of the round, such as `lambda t: ck.fpl_bound(oracle, t)`, or a mapping from names to some.
        confidence: The level of the bands.
    """
    curves = curves_of(results, confidence)
    longest = max((rounds for rounds, _, _ in curves.values()), key=lambda rounds: rounds[-1])
    limits = _bounds(bound, longest)
    ax = look.axes(ax)
    entries: list[tuple[Artist, str]] = [
        (draw_curve(ax, name, curve, look.style(place) | {"linewidth": 2}, log), str(name))
        for place, (name, curve) in enumerate(curves.items())
    ]
    # The legend lists the curves in the order in which they end, from the top.
    entries = [entries[place] for place in np.argsort([-mean[-1] for _, mean, _ in curves.values()], kind="stable")]
    for place, (name, values) in enumerate(limits.items()):
        dashes = look.DASHES[place % len(look.DASHES)]
        entries.insert(place, (ax.plot(longest, values, color=look.GREY, linestyle=dashes, linewidth=1)[0], name))
    label_regret(ax, log, curves)
    banded = any(np.isfinite(margin).all() for _, _, margin in curves.values())
    ax.set_ylabel(look.with_interval("Total regret", confidence, banded))
    # Rising curves leave the upper left free, unless a bound runs through it.
    crowded = limits or any(mean.min() < 0 for _, mean, _ in curves.values())
    look.legend(ax, entries, loc="best" if crowded else "upper left", handlelength=3)
    return ax


def plot_matching(learner: Informed, true_means: ArrayLike | None = None, *, ax: Axes | None = None) -> Axes:
    """Show what a stochastic learner, or a study, has learnt about a matching.

    With `true_means`, one per pair, it draws learned against true means. Without, it draws the learned means as a
    grid. Both mark the recommended pairs, and show a pair that the feedback has not identified as unmeasured.
    """
    oracle = _oracle_of(learner, "plot_matching", "a Matching", ("left", "right", "rows", "columns"))
    truth = None if true_means is None else oracle.as_means(true_means, "true_means")
    estimate, chosen = learner.estimate(), oracle.index(learner.recommend())
    ax = look.axes(ax)
    if truth is None:
        draw_grid(ax, oracle.problem, estimate.mean, chosen)
    else:
        draw_scatter(ax, oracle.labels, estimate, truth, chosen, _best(oracle, truth))
    return ax


def plot_route(
    learner: Informed,
    true_means: ArrayLike | None = None,
    *,
    positions: Mapping[Hashable, Iterable[float]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the route that a learner, or a study, recommends on its network. A spanning tree works too.

    Args:
        learner: Its problem is `Paths` or `SpanningTrees`.
        true_means: One per link. If given, the truly best route is drawn underneath.
        positions: Each node's `(x, y)`. By default, they are laid out from the links.
        ax: Where to draw. By default, a new figure.
    """
    oracle = _oracle_of(learner, "plot_route", "Paths or SpanningTrees", ("node_labels", "tails", "heads"))
    truth = None if true_means is None else oracle.as_means(true_means, "true_means")
    best = None if truth is None else _best(oracle, truth)
    return draw_network(ax, oracle.problem, oracle.index(learner.recommend()), best, positions)


def curves_of(results: Any, confidence: float) -> dict[str, Curve]:
    """Return the curve of each learner that has finished a run."""
    curves = {name: _curve(name, runs, confidence) for name, runs in _by_name(results).items() if runs}
    if not curves:
        raise InputError("There is no finished run to plot.")
    return curves


def draw_curve(ax: Axes, name: str, curve: Curve, style: dict[str, Any], log: bool) -> Artist:
    """Draw a mean with its band, and return the line."""
    rounds, mean, margin = curve
    drawn = np.where(mean > 0, mean, np.nan) if log else mean
    (line,) = ax.plot(rounds, drawn, label=str(name), **style)
    if np.isfinite(margin).all():
        ax.fill_between(rounds, drawn - margin, drawn + margin, color=style["color"], alpha=0.15, linewidth=0)
    return line


def _by_name(results: Any) -> dict[str, list[Run]]:
    given = {"learner": results} if isinstance(results, Run) else getattr(results, "runs", results)
    if isinstance(given, Mapping):
        listed = {name: list(runs) if isinstance(runs, Iterable) else [runs] for name, runs in given.items()}
        if all(isinstance(run, Run) for runs in listed.values() for run in runs):
            return listed
    raise InputError("plot_regret takes a Comparison, a Run, or a dict from each name to a Run or a list of Runs.")


def _curve(name: str, runs: list[Run], confidence: float) -> Curve:
    if not all(np.array_equal(run.rounds, runs[0].rounds) for run in runs):
        raise InputError(f"The runs of {name!r} have different horizons, so they have no mean. Name them apart.")
    return runs[0].rounds, *mean_and_margin(np.array([run.regret for run in runs]), confidence)


def _bounds(bound: Bound | None, rounds: Indices) -> dict[str, list[float]]:
    named = {} if bound is None else bound if isinstance(bound, Mapping) else {"bound": bound}
    try:
        return {str(name): [float(function(each)) for each in rounds.tolist()] for name, function in named.items()}
    except TypeError as error:
        raise InputError(
            "bound must be a function of the round that returns a number, such as "
            f"lambda t: ck.fpl_bound(oracle, t) ({error})."
        ) from error


def label_regret(ax: Axes, log: bool, curves: dict[str, Curve]) -> None:
    """Scale and label the axes for these curves."""
    look.tidy(ax)
    ax.set_xlabel("Round")
    values = np.concatenate([mean for _, mean, _ in curves.values()])
    horizon = max(rounds[-1] for rounds, _, _ in curves.values())
    if log:
        ax.set_xscale("log")
        ax.set_xlim(1, max(horizon, 2))
        if values.max() > 0:
            ax.set_yscale("log")
            # A band that reaches zero would pull the axis down without end.
            ax.set_ylim(bottom=values[values > 0].min() / 2)
        return
    ax.set_xlim(0, horizon)
    if values.min() >= 0:
        # Just below zero, or the axis would hide the best curve.
        ax.set_ylim(bottom=-0.02 * ax.get_ylim()[1])
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    ax.locator_params(axis="x", nbins=6, steps=[1, 2, 2.5, 5, 10], integer=True)


def _oracle_of(learner: Informed, function: str, needed: str, members: tuple[str, ...]) -> OracleSpec:
    oracle = getattr(learner, "oracle", None)
    if not isinstance(oracle, OracleSpec):
        raise InputError(f"{function} takes a learner or a study first, not a {type(learner).__name__}.")
    if not all(hasattr(oracle.problem, member) for member in members):
        raise InputError(f"{function} needs {needed}, not {oracle.problem!r}.")
    return oracle


def _best(oracle: OracleSpec, means: Floats) -> Indices | None:
    """Return the best action, or None where the solver cannot vouch for one."""
    solution = oracle.best(means)[0]
    return solution.action if solution.optimal and oracle.guarantee.exact else None
