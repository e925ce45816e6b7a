"""`auto_learner`: the learner that has measured best for each kind of oracle."""

import inspect
from typing import Any

from cpmkit.core.arrays import Seed
from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.learners.stochastic.thompson.learner import Thompson


def auto_learner(oracle: OracleSpec, *, adversarial: bool = False, seed: Seed = None, **options: Any) -> Learner:
    """Return a good learner for this oracle, with its default tuning. The choice may improve between releases.

    That is `Thompson` for a linear payoff, whatever the feedback, and `GCB` for a nonlinear one.

    Args:
        oracle: From `make_oracle`, with outcomes.
        adversarial: Whether the outcomes may follow any pattern, even one that reacts to past actions, in place of
            varying around their means. The learner then competes with the best fixed action in hindsight.
        seed: Makes the run repeatable.
        **options: Passed on to the learner, such as `horizon`, `prior` or `rules`.
    """
    if not isinstance(oracle, OracleSpec):
        raise InputError(f"auto_learner needs an oracle, not a {type(oracle).__name__}. Build one with make_oracle.")
    if adversarial not in (True, False):
        raise InputError(f"adversarial must be True or False, not {adversarial!r}.")
    if options.get("rules") in (None, [], ()):
        options.pop("rules", None)
    kind: type[Learner] = Thompson
    if adversarial:
        from cpmkit.learners.adversarial.choice import adversarial_kind

        kind = adversarial_kind(oracle, options)
    elif not oracle.linear:
        from cpmkit.learners.observing.gcb import GCB

        kind = GCB
    if options:
        known = list(inspect.signature(kind).parameters)[1:]
        for name in options.keys() - known:
            hint = did_you_mean(name, known) or f" It takes {', '.join(known)}."
            raise InputError(f"auto_learner picks {kind.name} here, which has no option {name!r}.{hint}")
    return kind(oracle, seed=seed, **options)
