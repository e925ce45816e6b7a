"""Moving a study to another problem, and saying what that changed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cpmkit.core.arrays import Label
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.migration import lapses
from cpmkit.core.oracle import OracleSpec
from cpmkit.core.problem import check_problem
from cpmkit.core.state import State
from cpmkit.saving import recipes
from cpmkit.saving.packing import pack
from cpmkit.study import control
from cpmkit.study.history.epochs import describe
from cpmkit.study.migration.ancestry import Ancestry
from cpmkit.study.session import Session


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


def migrate(session: Session, target: Any, outcomes: Outcomes | None, changes: State) -> Migration:
    """Do as `Study.migrate`, inside a turn that writes."""
    epochs, moment = session.epochs, session.timeline.present
    learner, old, then = moment.learner, moment.learner.oracle, epochs[moment.epoch]
    if target is None:
        target = old if outcomes is None else old.problem
    problem = target.problem if isinstance(target, OracleSpec) else check_problem(target)
    ancestry = Ancestry(session.roster, problem, moment.archive)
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
    if not report.changed:
        return report
    standings = learner.standing()
    epochs.add(moment.epoch + 1, oracle, describe(oracle, stacklevel=4), options, donor=ancestry.donor)
    session.timeline.cross()
    heir = session.timeline.present.learner
    report.lapsed.extend(lapses(old.problem, standings, heir, report.added))
    if setting := control.running(heir, moment.settings):
        control.check_learner(heir)
        if not len(control.stayers(oracle.labels, setting["items"])):
            report.lapsed.append("Nothing is left of the control's old plan. Give control() another, to go on.")
    return report
