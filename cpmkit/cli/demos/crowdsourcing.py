"""The crowdsourcing demo: give each category of task a worker, day after day."""

import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.cli.demos.by_hand import OptimisticMeans
from cpmkit.cli.demos.office import ITEMS, Office, office_story
from cpmkit.cli.demos.race import GREEDY, Finish, Scenario, Truth, published_rivals
from cpmkit.cli.output import aligned
from cpmkit.core.arrays import Floats
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.feedback.models import Aggregate
from cpmkit.core.feedback.outcomes import Rewards
from cpmkit.experiments.environments.distributions import Bernoulli, Empirical
from cpmkit.io._rosters import listed_names
from cpmkit.io.named_rows import VALUE_HEADINGS
from cpmkit.io.names import one_spelling
from cpmkit.io.tables import name_unused, read_table, scaled_numbers
from cpmkit.learners.observing.gcb import GCB
from cpmkit.problems.matching import Matching
from cpmkit.registry.oracles import make_oracle

_CATEGORIES = ["audio", "images", "maps", "text", "video"]
_WORKERS = ["ana", "bo", "cy", "dev", "eli", "fay", "gus", "hal"]
_WORKING_YEAR, _LONG_RUN = 250, 5000
# Of the rates 0.02, 0.05, 0.1, 0.2, 0.3 and 0.5, this loses least in the office.
_RATE = 0.05
_ALIASES = {"category": ("task",), "worker": ("annotator", "name"), "correct": VALUE_HEADINGS}


def office_scenario(backend: str) -> Scenario:
    """Set the demo up on made-up workers whose accuracy moves."""
    problem = Matching(_CATEGORIES, _WORKERS)
    oracle = make_oracle(problem, outcomes=Rewards(0, ITEMS), backend=backend)

    def truth(seed: int, rounds: int) -> Truth:
        office = Office(oracle, seed, rounds)
        return Truth(office, office.expected[-1])

    return Scenario(
        title=f"Assigning {len(_WORKERS)} workers, who change, to {len(_CATEGORIES)} categories",
        story=textwrap.fill(
            f"Each day, {len(_CATEGORIES)} categories get one of {len(_WORKERS)} workers. {office_story()}", 110
        ),
        unit="day",
        regret_unit="correct answers",
        oracle=oracle,
        truth=truth,
        rounds=_WORKING_YEAR,
        runs=20,
        rivals={"moving average": partial(OptimisticMeans, rate=_RATE), "hand-written greedy": OptimisticMeans},
        notes=[
            "Greedy plays the best running means, which start at the best value.",
            f"The moving average gives a new score a weight of at least {_RATE}, the best of six tried in this world.",
        ],
        describe=lambda finishes: f"{_describe(problem, finishes)}\n\n{_noticed(finishes)}",
    )


def still_scenario(data: Path | None, backend: str, **reading: Any) -> Scenario:
    """Set the demo up as in the paper, with fixed accuracies: those of a table of past answers, or made-up ones."""
    recorded = None
    if data is None:
        problem, outcomes = Matching(_CATEGORIES, _WORKERS), Rewards()
        origin, unit = "with accuracies that never change, drawn between 20% and 95% for each run", "correct answers"
    else:
        problem, samples = _read_answers(data, reading)
        values = np.concatenate(samples)
        recorded, outcomes = Empirical(samples), Rewards(min(values.min(), 0), max(values.max(), 1))
        origin = f"replaying {len(values):,} answers from {data.name}"
        unit = "correct answers" if np.isin(values, (0, 1)).all() else "points"

    def truth(seed: int, rounds: int) -> Truth:
        crowd = recorded or Bernoulli(np.random.default_rng([seed, 1]).uniform(0.2, 0.95, problem.dim))
        return Truth(crowd, crowd.means)

    # A sum over all the pairs of a smaller assignment could not tell every assignment apart.
    size = 2 if len(problem.left) > 2 and problem.complete else 1
    seen = "the sum of two of their scores" if size == 2 else "one of their scores"
    return Scenario(
        title=f"Assigning {len(problem.right):,} workers to {len(problem.left):,} categories",
        story=f"{len(problem.left):,} categories and {len(problem.right):,} workers, {origin}.\n"
        f"Each day every category gets a worker, and the learner sees only {seen}.",
        unit="day",
        regret_unit=unit,
        oracle=make_oracle(problem, feedback=Aggregate(size), outcomes=outcomes, backend=backend),
        truth=truth,
        rounds=_LONG_RUN if data is None else _WORKING_YEAR,
        runs=4 if data is None else 20,
        rivals=published_rivals(GCB),
        notes=[GREEDY],
        describe=partial(_describe, problem),
    )


def _read_answers(data: Path, reading: dict[str, Any]) -> tuple[Matching, list[Floats]]:
    """Allow just the pairs that have answers, in an order that does not depend on the file's."""
    table = read_table(data, list(_ALIASES), aliases=_ALIASES, **reading)
    pairs = zip(*(one_spelling(listed_names(table, side)) for side in ("category", "worker")), strict=True)
    answers: dict[tuple[str, str], list[float]] = {}
    for pair, value in zip(pairs, scaled_numbers(table, ["correct"], blank=True)[:, 0].tolist(), strict=True):
        if not np.isnan(value):
            answers.setdefault(pair, []).append(value)
    name_unused(table)
    if not answers:
        raise InputError(f"{data} holds no answers. Give one row for each, with its category, worker and score.")
    categories, workers = (sorted({pair[side] for pair in answers}, key=str.casefold) for side in (0, 1))
    capacity = -(-len(categories) // len(workers))
    try:
        problem = Matching(categories, workers, allowed=list(answers), capacity=capacity)
        make_oracle(problem).argmin(np.zeros(problem.dim))
    except InfeasibleError:
        raise InfeasibleError(
            f"{data} has too few workers with answers in some categories to give each category its own. "
            "Add answers, or leave those categories out."
        ) from None
    ordered = [values for _, values in sorted(zip(problem.index(answers).tolist(), answers.values(), strict=True))]
    return problem, [np.sort(each) for each in ordered]


def _noticed(finishes: Sequence[Finish]) -> str:
    """Set the changes that the learner names beside the one that happened."""
    lines, found, others = list[str](), 0, 0
    for learner, (office, _), _ in finishes:
        assert isinstance(office, Office)
        changes = learner.changes()
        falls = [each for each in changes if each.item == office.faller and each.after < each.before]
        found, others = found + bool(falls), others + len(changes) - len(falls[:1])
        lines = lines or [
            f"In that run, {office.faller} fell off on day {office.fall}. learner.changes() names"
            + (":" if changes else " nothing."),
            *(
                f"  {_named(each.item)} from day {each.round}: {each.before:.1f} to {each.after:.1f} right"
                + ("" if each in falls else " (not that fall)")
                for each in changes
            ),
        ]
    summary = f"It names that worker's fall in {found} of {len(finishes)} runs, and {others} other changes in all."
    return "\n".join([*lines, summary])


def _named(item: object) -> str:
    return "everyone" if item is None else f"{item[1]} in {item[0]}" if isinstance(item, tuple) else str(item)


def _describe(problem: Matching, finishes: Sequence[Finish]) -> str:
    learner, (_, means), _ = finishes[0]
    learned, best = learner.oracle.index(learner.recommend()), learner.oracle.best(means)[0].action
    rows = [["category", "learned", "true mean", "best", "true mean"]]
    for pair in zip(np.sort(learned), np.sort(best), strict=True):
        cells = [text for each in pair for text in (str(problem.right[problem.columns[each]]), f"{means[each]:.3f}")]
        rows.append([str(problem.left[problem.rows[pair[0]]]), *cells])
    rows.append(["total", "", f"{means[learned].sum():.3f}", "", f"{means[best].sum():.3f}"])
    return f"What auto_learner recommends after the first run, beside the best assignment:\n\n{aligned(rows, '<<><>')}"
