"""`auto_learner`: the learner that has measured best for each kind of oracle."""

import inspect
from typing import Any

from cpmkit.core.abilities import HasHull
from cpmkit.core.arrays import Seed
from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.learners.listing import list_actions
from cpmkit.learners.stochastic.thompson.learner import Thompson

# Up to this many elements, projecting by oracle calls takes under a millisecond.
_FEW_ELEMENTS = 64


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
        kind = _adversarial_kind(oracle, options)
    elif not oracle.linear:
        from cpmkit.learners.observing.gcb import GCB

        kind = GCB
    if options:
        known = list(inspect.signature(kind).parameters)[1:]
        for name in options.keys() - known:
            hint = did_you_mean(name, known) or f" It takes {', '.join(known)}."
            raise InputError(f"auto_learner picks {kind.name} here, which has no option {name!r}.{hint}")
    return kind(oracle, seed=seed, **options)


def _adversarial_kind(oracle: OracleSpec, options: dict[str, Any]) -> type[Learner]:
    """Return the adversarial learner that measured best for this kind of oracle, among those with such options."""
    from cpmkit.learners.adversarial.exp2 import MAX_ACTIONS, Exp2
    from cpmkit.learners.adversarial.fpl import FPL
    from cpmkit.learners.adversarial.mirror_descent import MirrorDescent

    shows = oracle.traits.shows
    if "rules" in options or oracle.has_objective:
        return FPL
    if shows == "total":
        return Exp2 if "max_actions" in options or list_actions(oracle, MAX_ACTIONS) else FPL
    # Exact chances beat resampled ones. Under full information none are needed, and FPL is the quickest.
    if shows == "chosen":
        holder = oracle.ability(HasHull)  # type: ignore[type-abstract]
        if oracle.dim <= _FEW_ELEMENTS or (holder is not None and holder.hull() is not None):
            return MirrorDescent
    return FPL
