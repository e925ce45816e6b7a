"""Runs a demo's learners on the same draws, and reports what they found."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cpmkit.cli.demos.by_hand import OptimisticMeans, RandomPlay
from cpmkit.cli.output import aligned, echo
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import InputError
from cpmkit.core.files import check_folder
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import Problem
from cpmkit.experiments.environments.base import Environment
from cpmkit.experiments.plotting.plots import plot_regret
from cpmkit.experiments.simulation import Run, simulate
from cpmkit.learners.auto import auto_learner

_PICTURES = (".png", ".svg", ".pdf")


@dataclass(frozen=True, kw_only=True)
class Scenario:
    """One demo.

    Attributes:
        title: Heads the plot.
        story: Tells the reader what is simulated.
        unit: What a round is called.
        regret_unit: What regret is counted in.
        oracle: The problem with its feedback and outcomes.
        environment: The source of outcomes.
        means: Its true means.
        rounds: The default number of rounds.
        learner: The learner that is run in its default tuning.
        without_paper: Why its paper's tuning is not run, or None if it is.
        describe: Turns the learned and the best action into text.
        trips: For a fleet, the trips on which the final choices are judged.
    """

    title: str
    story: str
    unit: str
    regret_unit: str
    oracle: OracleSpec
    environment: Environment
    means: Floats
    rounds: int
    learner: Callable[..., Learner]
    without_paper: str | None = None
    describe: Callable[[Indices, Indices], str]
    trips: Sequence[Problem] = ()


def check_plot_path(plot: Path) -> None:
    """Refuse a place where the plot cannot go, before any time is spent."""
    if plot.suffix.lower() not in _PICTURES or plot.is_dir():
        raise InputError(f"--plot must name a file that ends in {' or '.join(_PICTURES)}, not {plot}.")
    check_folder(plot)


def race(scenario: Scenario, rounds: int | None, seed: int, plot: Path) -> None:
    """Play every learner, print the decisions and the regrets, and save the plot."""
    oracle, rounds = scenario.oracle, rounds or scenario.rounds
    echo(f"{scenario.story}\nPlaying {rounds:,} {scenario.unit}s on the {oracle.backend} backend.\n")
    leader, default = auto_learner(oracle, seed=seed), scenario.learner(oracle, seed=seed)
    learners = {f"auto_learner ({leader.name})": leader, f"{default.name}, default tuning": default}
    if scenario.without_paper is None:
        learners[f"{default.name}, paper's tuning"] = scenario.learner(
            oracle, seed=seed, tuning="paper", horizon=rounds
        )
    learners["hand-written greedy"] = OptimisticMeans(oracle, seed=seed)
    learners["random play"] = RandomPlay(oracle, seed=seed)
    runs = {
        name: _play(f"[{place}/{len(learners)}] {name}", learner, scenario, rounds, seed)
        for place, (name, learner) in enumerate(learners.items(), 1)
    }
    best = oracle.best(scenario.means)[0]
    echo(f"\n{scenario.describe(oracle.index(leader.recommend()), best.action)}\n")

    naive = runs["random play"].final_regret
    rows = [["learner", "regret", "of random", "final choice", "seconds"]]
    for name, run in runs.items():
        gap = None if name == "random play" else _shortfall(learners[name], scenario)
        verdict = "" if gap is None else "the best" if gap <= 1e-9 * abs(best.cost) else f"{gap:.3g} worse"
        share = f"{run.final_regret / naive:.1%}" if naive > 0 else "-"
        rows.append([name, f"{run.final_regret:,.1f}", share, verdict, f"{run.seconds:.1f}"])
    echo(aligned(rows, "<>>>>"))
    echo(f"\nRegret: {scenario.regret_unit} lost over all {scenario.unit}s, against knowing the best from the start.")
    if scenario.trips:
        echo(f"Final choice: the mean time that the recommended route loses, on {len(scenario.trips)} more trips.")
    echo("Greedy plays the best running means, which start at the best value. It shares a sum out equally.")
    echo("Random play guesses every value at random within its range, and acts on the guess.")
    if scenario.without_paper:
        echo(scenario.without_paper)
    # The paper's tuning goes last, so that the others have the same colours whether or not it ran.
    _save_plot(dict(sorted(runs.items(), key=lambda each: "paper" in each[0])), scenario, plot)
    echo(f"Saved the regret plot to {plot}")


def _shortfall(learner: Learner, scenario: Scenario) -> float:
    """Return how far the recommendation falls short of the best, on average over the scenario's trips."""
    oracle, gaps = scenario.oracle, []
    for trip in scenario.trips or [oracle.problem]:
        best = (oracle.under(trip) if scenario.trips else oracle).best(scenario.means)[0]
        items = learner.recommend(problem=trip) if scenario.trips else learner.recommend()
        gaps.append(abs(oracle.value(oracle.index(items), scenario.means) - best.cost))
    return sum(gaps) / len(gaps)


def _play(label: str, learner: Learner, scenario: Scenario, rounds: int, seed: int) -> Run:
    from tqdm import tqdm

    if not sys.stderr.isatty():
        echo(label, err=True)
    shape = "{desc:<32}{percentage:4.0f}% |{bar:24}| {elapsed}"
    # The size is given because tqdm draws nothing on a terminal that reports none.
    with tqdm(total=rounds, desc=label, bar_format=shape, ncols=79, nrows=24, disable=None) as bar:
        return simulate(learner, scenario.environment, rounds, seed=seed, progress=bar.update)


def _save_plot(runs: dict[str, Run], scenario: Scenario, plot: Path) -> None:
    # A bare figure needs no display and no pyplot.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.2, 4.4), layout="constrained")
    ax = plot_regret(runs, ax=figure.subplots())
    ax.set_title(scenario.title, parse_math=False)
    ax.set(xlabel=scenario.unit.capitalize(), ylabel=f"Total regret ({scenario.regret_unit})")
    figure.savefig(plot, dpi=130)
