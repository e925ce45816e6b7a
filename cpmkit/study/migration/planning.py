"""Planning a move to another problem: which elements stay, and what their ranges and options become."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cpmkit.core.arrays import Label
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import check_problem
from cpmkit.core.state import State
from cpmkit.saving import recipes
from cpmkit.saving.packing import pack
from cpmkit.study.migration.ancestry import Ancestry, Roster


@dataclass(frozen=True, kw_only=True)
class Migration:
    """What `Study.migrate` did.

    Attributes:
        added: The labels that the study has never had before.
        returned: Those that an earlier migration had removed.
        removed: Those that are gone. What is known of them stays in the file.
        changed: False if the study already had this problem and these settings.
        lapsed: A sentence for each limit, account or control that no longer holds as it did.
    """

    added: list[Label]
    returned: list[Label]
    removed: list[Label]
    changed: bool
    lapsed: list[str]


class NextEpoch(NamedTuple):
    """The next epoch. `donor` is the latest epoch whose learner had forgotten nothing of the new problem's elements."""

    oracle: OracleSpec
    options: State
    donor: int
    report: Migration


def plan(roster: Roster, learner: Learner, target: Any, outcomes: Outcomes | None, changes: State) -> NextEpoch:
    """Check a migration, and work out its oracle and its learner's options."""
    old, then = learner.oracle, roster.epochs[roster.epochs.last]
    problem = target.problem if isinstance(target, OracleSpec) else check_problem(target)
    ancestry = Ancestry(roster, problem)
    oracle, options = learner.planned(ancestry.lineage(), target, outcomes, changes)
    # An epoch of an earlier release lacks the options that have been added since.
    same = recipes.difference(then.recipe, oracle) is None and pack(options) == pack(learner.options() | then.options)
    before, after = then.recipe["backend"], recipes.oracle_recipe(oracle)["backend"]
    same = same and all(pack(before[part]) == pack(after[part]) for part in ("name", "state"))
    report = Migration(
        added=problem.labels.take(np.flatnonzero(ancestry.epoch < 0)),
        returned=problem.labels.take(np.flatnonzero((ancestry.epoch >= 0) & (ancestry.source < 0))),
        removed=old.labels.take(np.setdiff1d(np.arange(old.dim), ancestry.source)),
        # What cannot be stored cannot be compared either.
        changed=not same or (then.recipe["problem"]["state"] is None and problem is not old.problem),
        lapsed=[],
    )
    return NextEpoch(oracle, options, ancestry.donor, report)
