"""The routing demo: drive a route each day, and see the time of each link on it."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from cpmkit.cli.demos.race import GREEDY, Finish, Scenario, Truth, published_rivals
from cpmkit.config.situations import read_demand
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import InputError
from cpmkit.core.feedback.outcomes import Losses
from cpmkit.experiments.environments.base import Environment
from cpmkit.experiments.environments.situations import Trips
from cpmkit.io.tntp import read_tntp
from cpmkit.learners.adversarial.fpl import FPL
from cpmkit.problems.paths import Paths
from cpmkit.registry.oracles import make_oracle

_BLOCKS = "ABCDEF"
_MOST_CONGESTION = 3.0
_JUDGED_TRIPS = 100
_FLEET_ROUNDS = 1000
_WITHOUT_PAPER = "The paper's tuning is left out: its negative weights are NP-hard on a network with cycles."


class Traffic(Environment):
    """A link takes its free-flow time, plus a delay between none and twice its mean delay."""

    means: Floats

    def __init__(self, free_flow: Floats, means: Floats) -> None:
        super().__init__(means)
        self.free_flow = free_flow

    def draw(self, rng: np.random.Generator, rounds: int) -> Floats:
        return self.free_flow + 2 * (self.means - self.free_flow) * rng.random((rounds, len(self.means)))


def city_scenario(seed: int, backend: str, *, two_way: bool = False) -> Scenario:
    """Set the demo up on a made-up grid of streets."""
    corners = [[f"{letter}{number}" for number in range(1, len(_BLOCKS) + 1)] for letter in _BLOCKS]
    streets = [pair for line in [*corners, *zip(*corners, strict=True)] for pair in pairwise(line)]
    streets += [(head, tail) for tail, head in streets] * two_way
    problem = Paths(streets, corners[0][0], corners[-1][-1])
    free_flow = np.random.default_rng([seed, 1]).uniform(2, 3, problem.dim).round(1)
    return _scenario(
        f"a made-up grid of {'two' if two_way else 'one'}-way streets", problem, free_flow, None, seed, backend
    )


def network_scenario(
    network: Path, source: str, target: str, flow: Path | None, encoding: str | None, seed: int, backend: str
) -> Scenario:
    """Set the demo up on a TNTP network, with the traffic of its flow file or made-up traffic."""
    roads = read_tntp(network, source, target, encoding=encoding)
    means = None if flow is None else read_tntp(network, source, target, flow=flow, encoding=encoding).weights
    if roads.weights.min() < 0 or not roads.weights.any():
        raise InputError(f"The free-flow times in {network} must be at least 0, and not all 0. Correct them.")
    return _scenario(network.name, roads.problem, roads.weights, means, seed, backend)


def fleet_scenario(single: Scenario, demand: Path | None, encoding: str | None, seed: int) -> Scenario:
    """Give each trip ends of its own: by the demand in a file, or else between any two nodes."""
    roads = single.oracle.problem
    assert isinstance(roads, Paths)
    traffic, means = single.truth(seed, 1)
    trips = Trips(traffic, None if demand is None else read_demand(demand, roads, encoding=encoding))
    rng = np.random.default_rng([seed, 3])
    judged = [trips.draw_trip(roads, rng) for _ in range(_JUDGED_TRIPS)]
    place, _, rest = single.story.partition(" on ")[2].partition("\n")
    ends = "any two nodes" if demand is None else f"drawn by the demand in {demand.name}"
    return replace(
        single,
        title=f"A fleet on {single.title.partition(' on ')[2]}",
        story=f"A fleet on {place}\nOne learner serves all trips, whose ends are {ends}.\n{rest}",
        truth=lambda seed, rounds: Truth(trips, means),
        rounds=min(single.rounds, _FLEET_ROUNDS),
        trips=judged,
    )


def _scenario(name: str, problem: Paths, free_flow: Floats, means: Floats | None, seed: int, backend: str) -> Scenario:
    if means is None:
        traffic = (
            f"Made-up traffic slows each link by its own hidden factor, from 1 to {_MOST_CONGESTION:g} on average."
        )
        means = free_flow * np.random.default_rng([seed, 2]).uniform(1, _MOST_CONGESTION, problem.dim)
    else:
        traffic = "The flow file gives each link's mean time in traffic, which the learner is not told."
        means = np.maximum(means, free_flow)
    # One factor for all links, so that the ranges give no hint of which links are congested.
    base = np.where(free_flow > 0, free_flow, means)
    worst = float(((2 * means - free_flow)[base > 0] / base[base > 0]).max())
    oracle = make_oracle(problem, outcomes=Losses(free_flow, max(worst, 1.1) * base), backend=backend)
    truth, acyclic = Truth(Traffic(free_flow, means), means), not oracle.wants_nonnegative
    return Scenario(
        title=f"Routing from {problem.source} to {problem.target} on {name}",
        story=f"From {problem.source} to {problem.target} on {name}: {len(problem.node_labels):,} nodes, "
        f"{problem.dim:,} links.\n{traffic}\nAfter each trip, the learner sees the time of every link that it drove.",
        unit="trip",
        regret_unit="travel time",
        oracle=oracle,
        truth=lambda seed, rounds: truth,
        rounds=int(np.clip(round(3_000_000 // problem.dim, -2), 100, 3000)),
        runs=5,
        rivals=published_rivals(FPL, paper=acyclic),
        notes=[GREEDY] if acyclic else [GREEDY, _WITHOUT_PAPER],
        describe=partial(_describe, problem, free_flow, oracle.argmin(free_flow).action),
    )


def _describe(problem: Paths, free_flow: Floats, mapped: Indices, finishes: Sequence[Finish]) -> str:
    learner, (_, means), _ = finishes[0]
    learned, best = learner.oracle.index(learner.recommend()), learner.oracle.best(means)[0].action
    lines = ["What auto_learner learned in the first run, beside the best route and the fastest on empty roads:", ""]
    lines.append(f"{'':<11}  {'in traffic':>10}  {'free-flow':>9}  route")
    for name, route in (("learned", learned), ("best", best), ("empty roads", mapped)):
        head = f"{name:<11}  {means[route].sum():>10.2f}  {free_flow[route].sum():>9.2f}  "
        nodes = " ".join(map(str, problem.nodes(route)))
        lines += textwrap.wrap(nodes, 100, initial_indent=head, subsequent_indent=" " * len(head))
    return "\n".join(lines)
