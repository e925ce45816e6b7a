"""Which learner to use when outcomes may be chosen against it."""

from cpmkit.core.abilities import HasHull
from cpmkit.core.feedback.models import traits_of
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.learners.adversarial.exp2 import Exp2
from cpmkit.learners.adversarial.fpl import FPL
from cpmkit.learners.adversarial.mirror_descent import MirrorDescent

# Up to this many elements, projecting by oracle calls takes under a millisecond.
_FEW_ELEMENTS = 64


def adversarial_kind(oracle: OracleSpec) -> type[Learner]:
    """Return the adversarial learner that measured best for this kind of oracle."""
    shows = traits_of(oracle.feedback).shows
    if shows == "total":
        return Exp2
    # Exact chances beat resampled ones. Under full information none are needed, and FPL is the quickest.
    if shows == "chosen":
        holder = oracle.ability(HasHull)  # type: ignore[type-abstract]
        if oracle.dim <= _FEW_ELEMENTS or (holder is not None and holder.hull() is not None):
            return MirrorDescent
    return FPL
