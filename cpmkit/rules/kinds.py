"""Rules by name, as saved learners and TOML files give them."""

from collections.abc import Callable, Mapping

from cpmkit.core.errors import InputError, did_you_mean
from cpmkit.core.rules.rule import Rule
from cpmkit.rules.baseline import Baseline
from cpmkit.rules.budget import Budget
from cpmkit.rules.quota import Quota
from cpmkit.rules.switching import Switching

KINDS: dict[str, Callable[..., Rule]] = {kind.__name__: kind for kind in (Budget, Quota, Switching, Baseline)}


def as_rule(given: object) -> Rule:
    """Return a rule as it is, or the one that plain data describe: its name under `"rule"`, and its arguments."""
    if isinstance(given, Rule):
        return given
    if not isinstance(given, Mapping) or "rule" not in given:
        raise InputError(
            f"rules must list rules such as Switching(0.5), not {given!r:.60}. There are {', '.join(KINDS)}."
        )
    arguments = dict(given)
    stored = arguments.pop("stored", "")
    if not isinstance(name := arguments.pop("rule"), str) or name not in KINDS:
        raise InputError(f"There is no rule {name!r}.{did_you_mean(name, KINDS)} There are {', '.join(KINDS)}.")
    try:
        rule = KINDS[name](**arguments)
    except TypeError as error:
        raise InputError(f"{name} cannot be built from {', '.join(arguments) or 'nothing'}: {error}.") from None
    rule.stored = stored
    return rule
