"""The `[sweep]` table of an experiment file. It lists each parameter's values, and `"{name}"` elsewhere takes them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cpmkit.config.experiment import Experiment
from cpmkit.config.sections import ConfigError, Section
from cpmkit.core.errors import did_you_mean
from cpmkit.experiments.comparison import Comparison, compare
from cpmkit.experiments.results import point_text, value_text
from cpmkit.experiments.running.trials import as_seeds
from cpmkit.experiments.sweeps import Sweep, points_of, sweep

_PLACE = re.compile(r"\{([\w-]+)\}")
_SHARED = ("seeds", "title", "keep")


@dataclass(frozen=True, eq=False)
class Experiments:
    """All that a file asks for.

    Attributes:
        grid: Each parameter's values. Empty for a file without a sweep.
        experiments: The experiment at each point, by the point's text.
    """

    grid: dict[str, list[Any]]
    experiments: dict[str, Experiment]

    @property
    def first(self) -> Experiment:
        """The first experiment. Its `seeds`, `title`, `keep` and `inputs` hold for all."""
        return next(iter(self.experiments.values()))

    def at(self, point: dict[str, Any]) -> Experiment:
        """Return the experiment at a point."""
        return self.experiments[point_text(point)]

    def run(self, **options: Any) -> Comparison | Sweep:
        """Run it, with these options of `compare`."""
        first = self.first
        options |= {"seeds": first.seeds, "keep": first.keep}
        options["hide_context"] = {name for each in self.experiments.values() for name in each.hide_context}
        if not self.grid:
            return compare(first.makers, first.environment, first.horizon, best=first.best, **options)

        def setup(**point: Any) -> tuple[Any, ...]:
            return self.at(point).makers, self.at(point).environment, self.at(point).best

        return sweep(setup, self.grid, None if "horizon" in self.grid else first.horizon, **options)


def read_plan(file: Path, *, data: Path | None, horizon: int | None, seeds: int | None) -> Experiments:
    """Read the file, and check the experiment at every point. `horizon` and `seeds` replace the file's."""
    root = Section(Section.load(file).values, file, data=data or file.parent)
    if "sweep" not in root:
        return Experiments({}, {"": Experiment(root, horizon, seeds)})
    grid, template = _grid(root, horizon)
    with root.blame("sweep"):
        points = points_of(grid)
    plan, shared = Experiments(grid, {}), dict[str, Any]()
    for point in points:
        filled = Section(_filled(template, point), file, data=root.data)
        filled.inputs = root.inputs
        try:
            experiment = Experiment(filled, horizon, seeds)
        except ConfigError as error:
            raise ConfigError(f"{error} This is at {point_text(point)}.") from error
        plan.experiments[point_text(point)] = experiment
        _share(experiment, filled.values, shared)
        with root.blame("seeds"):
            as_seeds(experiment.seeds, len(points) * len(experiment.makers))
        if any(isinstance(each, dict) and isinstance(each.get("hide_context"), str) for each in template["learners"]):
            raise root.error("learners", "hide_context cannot take a parameter. List the learner twice instead.")
        if experiment.bounds:
            raise root.error("learners", "A sweep's panels show no theorems. Remove bound = true.")
        if "horizon" not in grid and experiment.horizon != plan.first.horizon:
            raise root.error("horizon", "The points differ in their rounds. Set it, or list horizon in [sweep].")
    return plan


def _grid(root: Section, horizon: int | None) -> tuple[dict[str, list[Any]], dict[str, Any]]:
    """Return the parameters' values, and the rest of the file."""
    names, section = root.get("sweep", dict), root.section("sweep")
    if not names:
        raise root.error("sweep", "This table is empty. List a parameter's values, as in size = [10, 100].")
    grid = {name: section.get(name, list) for name in names}
    template = {key: value for key, value in root.values.items() if key != "sweep"}
    if "horizon" in grid and (horizon or template.setdefault("horizon", "{horizon}") != "{horizon}"):
        raise section.error("horizon", "The rounds are also given at the top, or by --horizon. Keep one of them.")
    for key in _SHARED:
        if grid.keys() & set(_PLACE.findall(repr(template.get(key)))):
            raise root.error(key, "This holds for the whole sweep, so it cannot take a parameter.")
    used = _PLACE.findall(repr(template))
    for name in grid:
        if name not in used:
            hint = did_you_mean(name, used)
            raise section.error(name, f'Nothing uses this parameter.{hint} Write "{{{name}}}" where its values belong.')
    return grid, template


def _filled(value: Any, point: dict[str, Any]) -> Any:
    """Put the point's values in their places. One that is part of a longer text becomes text."""
    if isinstance(value, dict):
        return {key: _filled(each, point) for key, each in value.items()}
    if isinstance(value, list):
        return [_filled(each, point) for each in value]
    if not isinstance(value, str):
        return value
    if whole := _PLACE.fullmatch(value):
        return point.get(whole[1], value)
    return _PLACE.sub(lambda found: value_text(point.get(found[1], found[0])), value)


def _share(experiment: Experiment, values: dict[str, Any], shared: dict[str, Any]) -> None:
    """Take the objects of an earlier point where the file says the same, so that `sweep` runs them only once."""
    world = repr({key: value for key, value in values.items() if key != "learners"})
    experiment.environment, experiment.best = shared.setdefault(world, (experiment.environment, experiment.best))
    for (name, maker), table in zip(experiment.makers.items(), values["learners"], strict=True):
        experiment.makers[name] = shared.setdefault(f"{world}{table!r}", maker)
