"""The crowdsourcing demo: assign workers to categories, and see one sum of scores a day."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cpmkit.cli.demos.race import Scenario
from cpmkit.cli.output import aligned
from cpmkit.core.arrays import Floats, Indices
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.feedback.models import Aggregate
from cpmkit.core.feedback.outcomes import Rewards
from cpmkit.experiments.environments.base import Environment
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
_WORKING_YEAR = 250
_ALIASES = {"category": ("task",), "worker": ("annotator", "name"), "correct": VALUE_HEADINGS}


def crowd_scenario(data: Path | None, seed: int, backend: str, **reading: Any) -> Scenario:
    """Set the demo up on a table of past answers, or else on a made-up crowd."""
    environment: Environment
    if data is None:
        problem = Matching(_CATEGORIES, _WORKERS)
        environment = Bernoulli(np.random.default_rng([seed, 1]).uniform(0.2, 0.95, problem.dim))
        outcomes, origin, unit = Rewards(), "with made-up accuracies", "correct answers"
    else:
        problem, samples = _read_answers(data, reading)
        values = np.concatenate(samples)
        environment, outcomes = Empirical(samples), Rewards(min(values.min(), 0), max(values.max(), 1))
        origin = f"replaying {len(values):,} answers from {data.name}"
        unit = "correct answers" if np.isin(values, (0, 1)).all() else "points"
    assert environment.means is not None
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
        environment=environment,
        means=environment.means,
        rounds=_WORKING_YEAR,
        learner=GCB,
        describe=partial(_describe, problem, environment.means),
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


def _describe(problem: Matching, means: Floats, learned: Indices, best: Indices) -> str:
    rows = [["category", "learned", "true mean", "best", "true mean"]]
    for pair in zip(np.sort(learned), np.sort(best), strict=True):
        cells = [text for each in pair for text in (str(problem.right[problem.columns[each]]), f"{means[each]:.3f}")]
        rows.append([str(problem.left[problem.rows[pair[0]]]), *cells])
    rows.append(["total", "", f"{means[learned].sum():.3f}", "", f"{means[best].sum():.3f}"])
    return f"What auto_learner learned, beside the best assignment:\n\n{aligned(rows, '<<><>')}"
