"""A round whose demands cannot be met: what is missing where, and spreading that evenly."""

from typing import Any

from cpmkit.core.arrays import Indices
from cpmkit.core.errors import InfeasibleError, InputError
from cpmkit.core.problem import Problem
from cpmkit.io.elements import ElementColumns
from cpmkit.problems.matching import Matching
from cpmkit.sheets.wording import some_of

_MOST_PLACES = 8


def spread(problem: Problem, changes: dict[str, Any], include: Indices, exclude: Indices) -> dict[str, Any]:
    """Return the changes, with the demands lowered as evenly as can be until they can be met."""
    if not isinstance(problem, Matching):
        raise InputError(f"--spread lowers the demands of a Matching, and this is a {problem.name}. Leave it out.")
    wanted, labels = problem.replace(**changes | {"partial": True}), problem.labels
    lowered = wanted.spread_shortage(labels.take(exclude), include=labels.take(include)).demands
    return changes if (lowered == wanted.demands).all() else changes | {"demand": lowered.tolist()}


def refuse_shortage(columns: ElementColumns, changes: dict[str, Any], include: Indices, exclude: Indices) -> None:
    """Say how many partners a matching lacks, and where, if it lacks any."""
    problem = columns.problem
    if not isinstance(problem, Matching) or problem.alters_actions or changes.get("partial", problem.partial):
        return
    # Without `partial`, a demand that is too high could not even be stated.
    wanted = problem.replace(**changes | {"partial": True})
    supply, pinned = wanted.supply_for(wanted.demands, include, exclude)
    places = [
        f"{missing:,} of {wanted.demands[members].sum():,} missing for {some_of(wanted.left.take(members))}"
        + " together" * (len(members) > 1)
        for members, missing in supply.shortages(wanted.demands - pinned)
    ]
    if places:
        more = f"; and more in {len(places) - _MOST_PLACES:,} other places" * (len(places) > _MOST_PLACES)
        raise InfeasibleError(
            f"Not every {columns.names[0]} can be staffed: {'; '.join(places[:_MOST_PLACES])}{more}. Add --spread to "
            "share the shortage evenly, or lower a demand with --set demand.NAME=N. To allow gaps every day, set "
            "partial = true in the TOML file and run `cpmkit study migrate`."
        )
