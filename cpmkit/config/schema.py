"""The TOML schema that `cpmkit study` and `cpmkit run` share. A command uses it so:

```py
root = Section.load("study.toml")
named = build_problem(root)                      # .problem, .columns, .weights
oracle = build_oracle(root, named)               # reads feedback, outcomes and backend
learner = read_learner(root.section("learner", required=False), named, oracle.outcomes).build(oracle)
root.finish()                                    # refuses keys that nothing asked for
```
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from cpmkit.config.groups import read_groups
from cpmkit.config.problem import NamedProblem, call, choose, keywords, registered_name, type_key
from cpmkit.config.rules import read_rules
from cpmkit.config.sections import TOP_LEVEL, Section
from cpmkit.config.values import element_table, per_element
from cpmkit.core.arrays import Seed
from cpmkit.core.feedback.models import Feedback
from cpmkit.core.feedback.outcomes import Losses, Outcomes, Rewards
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.registry.catalogue import feedback_class, learner_class
from cpmkit.registry.oracles import make_oracle
from cpmkit.registry.plugin import Kind

_PLAIN_KINDS = {kind.__name__: kind for kind in (int, float, bool, str)}


def build_feedback(section: Section) -> Feedback:
    """Build the feedback model of a `[feedback]` table."""
    with section.blame("type"):
        kind = feedback_class(registered_name("feedback", section.get("type", str)))
    options = {
        key: section.get(key, _PLAIN_KINDS.get(str(getattr(hint, "__name__", hint)), object))
        for key, hint in keywords(section, kind).items()
    }
    return call(section, kind, **options)


def build_outcomes(section: Section, named: NamedProblem) -> Outcomes:
    """Build the outcomes of an `[outcomes]` table."""
    kind = choose(section, Rewards, Losses)
    options = {
        key: per_element(section, key, named.columns, named.weights) if key in ("low", "high") else section.get(key)
        for key in keywords(section, kind)
    }
    return call(section, kind, **options)


def build_oracle(root: Section, named: NamedProblem, overrides: Section | None = None) -> OracleSpec:
    """Join the problem with `feedback`, `outcomes` and `backend`, each from `overrides` if it is there, else `root`."""

    def holder(key: str) -> Section:
        root.get(key, default=None)  # Asked in any case, so that `root.finish()` accepts it.
        return overrides if overrides is not None and key in overrides else root

    feedback = outcomes = None
    if "feedback" in (source := holder("feedback")):
        feedback = build_feedback(source.section("feedback"))
    if "outcomes" in (source := holder("outcomes")) or named.problem.outcomes is None:
        outcomes = build_outcomes(source.section("outcomes"), named)
    backend = holder("backend").section("backend", required=False)
    name = _named(backend, "backend")
    options = {key: backend.get(key) for key in backend.unread()}
    if taken := sorted(options.keys() & {"problem", "feedback", "outcomes", "backend"}):
        raise backend.error(taken[0], "This is no option of a backend. Move it above the first [table].")
    blamed = backend if backend.values else root
    return call(blamed, make_oracle, named.problem, feedback=feedback, outcomes=outcomes, backend=name, **options)


@dataclass(frozen=True, eq=False)
class LearnerRecipe:
    """A learner's table, checked and with its files read. It pickles.

    Attributes:
        type: The registered name, or `"auto"`.
        options: The constructor's keywords, without the seed.
        seed: The table's `seed`, or None.
        section: The table, for messages.
    """

    type: str
    options: dict[str, Any]
    seed: int | None
    section: Section

    def build(self, oracle: OracleSpec, seed: Seed = None) -> Learner:
        """Build the learner, with `seed` if one is given, else the table's."""
        chosen = self.seed if seed is None else seed
        return call(self.section, _learner_maker(self.type), oracle, seed=chosen, **self.options)


def read_learner(section: Section, named: NamedProblem, scale: Outcomes | None = None) -> LearnerRecipe:
    """Read a learner's table. Ask it first for any keys of your own, since all that are unread are options."""
    name, seed = _named(section, "learner"), section.get("seed", int, None)
    with section.blame("type"):
        maker = _learner_maker(name)
    if name == "auto":
        # The learner that is picked checks its own options.
        section.finish(also=set(section.unread()) - set(TOP_LEVEL))
    options: dict[str, Any] = {}
    for key in keywords(section, maker, skip=("oracle", "seed")):
        if key == "prior" and isinstance(section.get(key), dict):
            options[key] = _prior(section.section(key), named, scale)
        elif key == "features" and isinstance(section.get(key), dict):
            source = section.section(key)
            options[key] = element_table(source, source.texts("columns"), named.columns)
        elif key == "groups" and name in ("auto", "Thompson"):
            options[key] = read_groups(section, key, named.columns)
        elif key == "rules":
            options[key] = read_rules(section, named)
        else:
            options[key] = section.get(key)
    return LearnerRecipe(name, options, seed, section)


def _named(section: Section, kind: Kind) -> str:
    typed = section.get("type", str, "auto")
    return "auto" if type_key(typed) in ("auto", "autolearner") else registered_name(kind, typed)


def _learner_maker(name: str) -> Callable[..., Learner]:
    if name != "auto":
        return learner_class(name)
    from cpmkit.learners.auto import auto_learner

    return auto_learner


def _prior(section: Section, named: NamedProblem, scale: Outcomes | None) -> tuple[Any, Any]:
    if "file" in section:
        headings = [section.get(key, str, key) for key in ("mean", "sd")]
        mean, sd = element_table(section, headings, named.columns, scale).T
        return mean, sd
    section.finish(also=("mean", "sd"))
    prior = [per_element(section, key, named.columns, named.weights, scale) for key in ("mean", "sd")]
    return prior[0], prior[1]
