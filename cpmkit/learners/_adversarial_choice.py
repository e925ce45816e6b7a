"""Which learner to use when outcomes may be chosen against it."""

from cpmkit.core.arrays import Seed
from cpmkit.core.feedback import FullBandit
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.learners.exp2 import Exp2
from cpmkit.learners.fpl import FPL


def adversarial_learner(oracle: OracleSpec, seed: Seed) -> Learner:
    """Return the adversarial learner that measured best for this kind of oracle."""
    if isinstance(oracle.feedback, FullBandit):
        return Exp2(oracle, seed=seed)
    return FPL(oracle, seed=seed)
