"""An experiment file: a study file's problem, feedback, outcomes and learners, and an environment to play in."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from cpmkit.config.problem import NamedProblem, build_problem, call, choose, keywords
from cpmkit.config.rules import read_rules
from cpmkit.config.schema import LearnerRecipe, build_oracle, build_outcomes, read_learner
from cpmkit.config.sections import REQUIRED, Section
from cpmkit.config.situations import labelled_table, trips
from cpmkit.config.values import per_element, table_options
from cpmkit.core.arrays import Floats, as_count, as_floats
from cpmkit.core.feedback.outcomes import Outcomes
from cpmkit.core.learner import Learner
from cpmkit.core.oracle import OracleSpec
from cpmkit.experiments.environments.base import Environment
from cpmkit.experiments.environments.conditions import Absences, Delayed, Drift, Lossy
from cpmkit.experiments.environments.distributions import Bernoulli, Beta, Categorical, Empirical, Gaussian
from cpmkit.experiments.environments.sequences import Replay
from cpmkit.experiments.environments.situations import LabelledTable, Trips
from cpmkit.experiments.regret.optimum import Best, Optimum
from cpmkit.experiments.running.trials import as_seeds
from cpmkit.experiments.simulation import Simulation, as_horizon
from cpmkit.io.outcomes import read_outcome_table, read_samples
from cpmkit.io.tables import name_unused
from cpmkit.learners import bounds

_TABLES = ("problem", "feedback", "outcomes", "backend", "environment", "conditions", "learners", "rules", "sweep")
_SETTINGS = ("horizon", "seeds", "best", "title", "keep")
_DEFAULT_SEEDS = 10
_THEOREMS: dict[str, Callable[..., float]] = {"GCB": bounds.gcb_bound, "FPL": bounds.fpl_bound}
_PUBLISHED: dict[str, object] = {"variant": "standard", "resamples": None, "alpha": None}


class Experiment:
    """An experiment file, with the files that it names read, and every check made that needs no run.

    Attributes:
        bounds: The theorems' bounds to draw, by the name to show.
        inputs: Every file that was read.
        title: The heading of the regret plots, or None for the usual one.
        keep: Whether runs keep their actions and payoffs.
        hide_context: The learners that are not told the contexts.
    """

    def __init__(self, root: Section, horizon: int | None, seeds: int | None) -> None:
        root.finish(also=_TABLES + _SETTINGS)
        _refuse_misplaced(root)
        named = build_problem(root)
        stating = [each for each in (root, *root.sections("learners")) if "outcomes" in each]
        scale = build_outcomes(stating[0].section("outcomes"), named) if stating else named.problem.outcomes
        self.environment = base = _environment(root.section("environment"), named, scale)
        layers = [(root.section("environment"), base)]
        for section in root.sections("conditions") if "conditions" in root else ():
            self.environment = _condition(section, self.environment, named, scale)
            layers.append((section, self.environment))
        with root.blame("horizon"):
            length = len(base.table) if isinstance(base, Replay) else REQUIRED
            self.horizon = as_horizon(horizon or root.get("horizon", int, length))
        sections = root.sections("learners")
        with root.blame("seeds"):
            self.seeds = as_seeds(seeds or root.get("seeds", (int, list), _DEFAULT_SEEDS), len(sections))
        self.title, self.keep = root.get("title", str, None), root.get("keep", bool, False)
        self.best, self.inputs = _best(root, named), root.inputs
        self.makers: dict[str, Callable[[int], Learner]] = {}
        self.oracles: dict[str, OracleSpec] = {}
        self.bounds: dict[str, Callable[[int], float]] = {}
        self.hide_context: list[str] = []
        signs = set()
        for section in sections:
            hidden = section.get("hide_context", bool, False)
            learner = _add_learner(self, root, section, named)
            if hidden:
                self.hide_context.append([*self.makers][-1])
            for source, layer in layers:
                with source.blame():
                    layer.check_fit(learner, self.horizon)
            signs.add(learner.sign)
            if len(signs) > 1:
                raise section.error(
                    "outcomes", "An earlier learner seeks the opposite. Give all Rewards, or all Losses."
                )
            with root.blame("best"):
                Optimum(learner.oracle, self.best)
            with root.blame("best" if isinstance(self.best, Real) else "environment"):
                Simulation(learner, self.environment, self.horizon, self.seeds[0], self.best, self.keep, hidden)
        name_unused(*root.tables)


def _refuse_misplaced(root: Section) -> None:
    """Catch single brackets, and a setting that was added at the end of the file, and so belongs to the last table."""
    for key in ("conditions", "learners"):
        if isinstance(root.values.get(key), dict):
            raise root.error(key, f"There may be several, so write [[{key}]], with double brackets.")
    conditions = root.sections("conditions") if "conditions" in root else []
    for section in (root.section("environment"), *conditions, *root.sections("learners")):
        for key in _SETTINGS:
            # A learner may have a horizon of its own.
            if key in section.values and not (key == "horizon" and key in root):
                raise section.error(
                    key, "Move it above the first [table], since TOML puts each key in the table that it follows."
                )


def _add_learner(experiment: Experiment, root: Section, section: Section, named: NamedProblem) -> Learner:
    kind = section.get("type", str, "auto")
    name, wants_bound = section.get("name", str, kind), section.get("bound", bool, False)
    if name in experiment.makers:
        raise section.error("name", f'An earlier learner is also called {name!r}. Give this one name = "...".')
    if "seed" in section:
        raise section.error("seed", "Each run has a seed of its own. Remove this, and set seeds at the top.")
    oracle = build_oracle(root, named, section)
    recipe = read_learner(section, named, oracle.outcomes)
    if "rules" in root:
        recipe = replace(recipe, options={"rules": read_rules(root, named)} | recipe.options)
    if recipe.options.get("tuning") == "paper":
        recipe = replace(recipe, options={"horizon": experiment.horizon} | recipe.options)
    learner = recipe.build(oracle, experiment.seeds[0])
    experiment.makers[name], experiment.oracles[name] = partial(LearnerRecipe.build, recipe, oracle), oracle
    if wants_bound:
        if learner.name not in _THEOREMS or recipe.options.get("tuning") != "paper":
            raise section.error("bound", f'The theorems are about {" and ".join(_THEOREMS)} with tuning = "paper".')
        for key, published in (_PUBLISHED | {"horizon": experiment.horizon}).items():
            if recipe.options.get(key, published) != published:
                raise section.error("bound", f"The theorem does not cover this {key}. Remove one of the two keys.")
        bound = partial(_THEOREMS[learner.name], oracle)
        with section.blame("bound"):
            bound(experiment.horizon)
        experiment.bounds[f"bound for {name}"] = bound
    return learner


def _best(root: Section, named: NamedProblem) -> Best:
    """Return the optimal payoff, or an oracle with the exact backend that `best` names."""
    given = root.get("best", (float, str), None)
    if not isinstance(given, str):
        return given  # type: ignore[no-any-return]
    return build_oracle(root, named, Section({"backend": given}, root.file, "best"))


def _environment(section: Section, named: NamedProblem, scale: Outcomes | None) -> Environment:
    kind = choose(section, Empirical, Replay, Bernoulli, Beta, Gaussian, Categorical, LabelledTable)
    if kind is LabelledTable:
        return labelled_table(section, named, scale)
    if kind in (Empirical, Replay):
        options = table_options(section)
        if kind is Empirical:
            options |= {
                "columns": section.texts("columns", named.columns.names),
                "value": section.get("value", str, None),
            }
        path = section.path("file")
        section.finish()
        # The reader names this file's unused columns, of which a list of names from it knows nothing.
        section.tables[:] = [each for each in section.tables if not each.origin.startswith(str(path))]
        with section.blame("file"):
            reader: Any = read_samples if kind is Empirical else read_outcome_table
            return kind(reader(path, named.problem, outcomes=scale, **options))
    options = {
        key: section.get(key, float) if key == "concentration" else _values(section, key, named, scale)
        for key in keywords(section, kind)
    }
    return call(section, kind, **options)


def _values(section: Section, key: str, named: NamedProblem, scale: Outcomes | None) -> float | Floats:
    """Return values per element. `uniform` draws them, for a problem of any size."""
    given = section.get(key)
    if not isinstance(given, dict) or "uniform" not in given:
        return per_element(section, key, named.columns, named.weights, scale)
    source = section.section(key)
    with source.blame("uniform"):
        low, high = np.sort(as_floats(source.get("uniform", list), "uniform", shape=(2,)))
    with source.blame("seed"):
        # Apart from the stream of a learner with the same seed.
        rng = np.random.default_rng([as_count(source.get("seed", int, 0), "seed", least=0), *key.encode()])
    source.finish()
    return rng.uniform(low, high, named.problem.outcome_dim)


def _condition(section: Section, inner: Environment, named: NamedProblem, scale: Outcomes | None) -> Environment:
    kind = choose(section, Delayed, Lossy, Absences, Drift, Trips)
    if kind is Trips:
        return trips(section, inner, named)
    options = {
        key: _environment(section.section(key), named, scale)
        if key == "to"
        else section.get(key, bool if key == "randomised" else object)
        for key in keywords(section, kind, skip=("environment",))
    }
    return call(section, kind, inner, **options)
