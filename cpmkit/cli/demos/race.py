"""Runs a demo's learners on the same draws, several times over, and reports what they found."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from cpmkit.cli.demos.by_hand import OptimisticMeans, RandomPlay
from cpmkit.cli.output import aligned, echo
from cpmkit.core.arrays import Floats
from cpmkit.core.errors import InputError
from cpmkit.core.files import check_folder
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.experiments.environments.base import Environment
from cpmkit.experiments.plotting.plots import plot_regret
from cpmkit.experiments.simulation import Run, simulate
from cpmkit.experiments.summaries.statistics import mean_and_margin
from cpmkit.learners.auto import auto_learner

_PICTURES = (".png", ".svg", ".pdf")


Maker = Callable[..., Learner]
GREEDY = "Greedy plays the best running means, which start at the best value. It shares a sum out equally."


class Truth(NamedTuple):
    """One run's source of outcomes, and its true means in the last round."""

    environment: Environment
    means: Floats


class Finish(NamedTuple):
    """A learner after a run."""

    learner: Learner
    truth: Truth
    run: Run


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """One demo.

    Attributes:
        title: Heads the plot.
        story: Tells the reader what is simulated.
        unit: What a round is called.
        regret_unit: What regret is counted in.
        oracle: The problem with its feedback and outcomes.
        truth: Gives a run's world, from its seed and the number of rounds.
        rounds: The default number of rounds.
        runs: The default number of runs.
        rivals: By name, what races `auto_learner` and random play. Each takes the oracle, `seed` and `horizon`.
        notes: Sentences on the rivals.
        describe: Turns how `auto_learner` ended each run into text.
        trips: For a fleet, the trips on which the final choices are judged.
    """

    title: str
    story: str
    unit: str
    regret_unit: str
    oracle: OracleSpec
    truth: Callable[[int, int], Truth]
    rounds: int
    runs: int
    rivals: Mapping[str, Maker]
    notes: Sequence[str]
    describe: Callable[[Sequence[Finish]], str]
    trips: Sequence[Problem] = ()


def published_rivals(kind: type[Learner], *, paper: bool = True) -> dict[str, Maker]:
    """Return a published learner in its default tuning and its paper's, and greedy play."""
    rivals: dict[str, Maker] = {f"{kind.name}, default tuning": lambda oracle, seed, horizon: kind(oracle, seed=seed)}
    if paper:
        rivals[f"{kind.name}, paper's tuning"] = partial(cast("Maker", kind), tuning="paper")
    return rivals | {"hand-written greedy": OptimisticMeans}


def check_plot_path(plot: Path) -> None:
    """Refuse a place where the plot cannot go, before any time is spent."""
    if plot.suffix.lower() not in _PICTURES or plot.is_dir():
        raise InputError(f"--plot must name a file that ends in {' or '.join(_PICTURES)}, not {plot}.")
    check_folder(plot)


def race(scenario: Scenario, rounds: int | None, runs: int | None, seed: int, plot: Path) -> None:
    """Play every learner, print the decisions and the regrets, and save the plot."""
    oracle, rounds, runs, unit = scenario.oracle, rounds or scenario.rounds, runs or scenario.runs, scenario.unit
    times = "once" if runs == 1 else f"{runs:,} times, with the seeds {seed} to {seed + runs - 1}"
    echo(f"{scenario.story}\nPlaying {rounds:,} {unit}s {times}, on the {oracle.backend} backend.\n")
    makers: dict[str, Maker] = {
        f"auto_learner ({auto_learner(oracle).name})": lambda oracle, seed, horizon: auto_learner(oracle, seed=seed),
        **scenario.rivals,
        "random play": RandomPlay,
    }
    finishes = {
        name: _play(f"[{place}/{len(makers)}] {name}", make, scenario, rounds, range(seed, seed + runs))
        for place, (name, make) in enumerate(makers.items(), 1)
    }
    echo(f"\n{scenario.describe(next(iter(finishes.values())))}\n")

    results = {name: [each.run for each in listed] for name, listed in finishes.items()}
    naive = np.mean([run.final_regret for run in results["random play"]])
    rows = [["learner", "regret", "give or take", "of random", "final choice", "seconds"]]
    for name, listed in finishes.items():
        regret, margin = mean_and_margin(np.array([each.run.final_regret for each in listed]), 0.95)
        gap = None if name == "random play" else np.mean([_shortfall(each, scenario) for each in listed])
        verdict = "" if gap is None else f"{gap:.3g} worse" if gap else "the best"
        spread, share = f"{margin:,.1f}" if runs > 1 else "-", f"{regret / naive:.1%}" if naive > 0 else "-"
        rows.append([name, f"{regret:,.1f}", spread, share, verdict, f"{sum(each.run.seconds for each in listed):.1f}"])
    echo(aligned(rows, "<>>>>>"))
    echo(f"\nRegret: {scenario.regret_unit} lost in a run, against always knowing the best, with its 95% interval.")
    judged = f", on {len(scenario.trips)} more trips" if scenario.trips else ""
    echo(f"Final choice: what the last recommendation loses in one {unit}, on average{judged}.")
    for note in (*scenario.notes, "Random play guesses every value at random within its range, and acts on the guess."):
        echo(note)
    # The paper's tuning goes last, so that the others have the same colours whether or not it ran.
    _save_plot(dict(sorted(results.items(), key=lambda each: "paper" in each[0])), scenario, plot)
    echo(f"Saved the regret plot to {plot}")


def _shortfall(finish: Finish, scenario: Scenario) -> float:
    """Return how far the recommendation falls short of the best, on average over the scenario's trips."""
    oracle, means, gaps = scenario.oracle, finish.truth.means, []
    for trip in scenario.trips or [oracle.problem]:
        best = (oracle.under(trip) if scenario.trips else oracle).best(means)[0]
        items = finish.learner.recommend(problem=trip) if scenario.trips else finish.learner.recommend()
        gap = abs(oracle.value(oracle.index(items), means) - best.cost)
        gaps.append(gap if gap > 1e-9 * abs(best.cost) else 0.0)
    return sum(gaps) / len(gaps)


def _play(label: str, make: Maker, scenario: Scenario, rounds: int, seeds: range) -> list[Finish]:
    from tqdm import tqdm

    if not sys.stderr.isatty():
        echo(label, err=True)
    shape = "{desc:<32}{percentage:4.0f}% |{bar:24}| {elapsed}"
    # The size is given because tqdm draws nothing on a terminal that reports none.
    with tqdm(total=rounds * len(seeds), desc=label, bar_format=shape, ncols=79, nrows=24, disable=None) as bar:
        finishes = []
        for seed in seeds:
            learner, truth = make(scenario.oracle, seed=seed, horizon=rounds), scenario.truth(seed, rounds)
            run = simulate(learner, truth.environment, rounds, seed=seed, progress=bar.update)
            finishes.append(Finish(learner, truth, run))
    return finishes


def _save_plot(runs: dict[str, list[Run]], scenario: Scenario, plot: Path) -> None:
    # A bare figure needs no display and no pyplot.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.2, 4.4), layout="constrained")
    ax = plot_regret(runs, ax=figure.subplots())
    ax.set_title(scenario.title, parse_math=False)
    ax.set(xlabel=scenario.unit.capitalize(), ylabel=f"Total regret ({scenario.regret_unit})")
    figure.savefig(plot, dpi=130)
