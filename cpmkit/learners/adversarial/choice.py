"""Which learner to use when outcomes may be chosen against it."""

from collections.abc import Collection

from cpmkit.core.abilities import HasHull
from cpmkit.core.feedback.models import traits_of
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.learners.adversarial.exp2 import Exp2
from cpmkit.learners.adversarial.fpl import FPL
from cpmkit.learners.adversarial.mirror_descent import MirrorDescent
from cpmkit.learners.listing import list_actions

# Exp2's own default.
_MOST_LISTED = 10_000
# Up to this many elements, projecting by oracle calls takes under a millisecond.
_FEW_ELEMENTS = 64


def adversarial_kind(oracle: OracleSpec, options: Collection[str]) -> type[Learner]:
    """Return the adversarial learner that measured best for this kind of oracle, among those with such options."""
    shows = traits_of(oracle.feedback).shows
    if "rules" in options or oracle.has_objective:
        return FPL
    if shows == "total":
        return Exp2 if "max_actions" in options or list_actions(oracle, _MOST_LISTED) else FPL
    # Exact chances beat resampled ones. Under full information none are needed, and FPL is the quickest.
    if shows == "chosen":
        holder = oracle.ability(HasHull)  # type: ignore[type-abstract]
        if oracle.dim <= _FEW_ELEMENTS or (holder is not None and holder.hull() is not None):
            return MirrorDescent
    return FPL
