"""What `cpmkit run` prints and writes."""

import json
import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

from cpmkit.cli.output import aligned
from cpmkit.config.experiment import Experiment
from cpmkit.config.sweep import Experiments
from cpmkit.core.arrays import Label
from cpmkit.core.decision import Estimate
from cpmkit.core.oracle import OracleSpec
from cpmkit.experiments.comparison import Comparison
from cpmkit.experiments.environments.sequences import Replay
from cpmkit.experiments.plotting.drawing import SIZE, shown
from cpmkit.experiments.plotting.panels import MAX_PANELS, plot_panels
from cpmkit.experiments.plotting.plots import plot_matching, plot_route
from cpmkit.experiments.results import ComparedRun, point_text, value_text
from cpmkit.experiments.sweeps import Sweep
from cpmkit.io.names import label_text
from cpmkit.io.tables import write_table

FILES = (
    "summary.csv",
    "runs.csv",
    "runs.parquet",
    "rounds.csv",
    "table.md",
    "table.tex",
    "regret.png",
    "regret-log.png",
    "sweep.png",
    "matching.png",
    "route.png",
    "versions.json",
    "failures.txt",
)
_TITLE_WIDTH = 80
_METRICS = {"switches": attrgetter("switches"), "moves": attrgetter("moves")}

Writers = dict[str, Callable[[Path], object]]


@dataclass(frozen=True)
class _Finished:
    """Stands in for a run's learner, which may have lived in another process, or on another day."""

    oracle: OracleSpec
    run: ComparedRun

    def recommend(self) -> list[Label]:
        return self.oracle.labels.take(self.run.recommended)

    def estimate(self) -> Estimate:
        assert self.run.estimate is not None
        return self.run.estimate


def text(plan: Experiments, result: Comparison | Sweep) -> str:
    """Return what the command prints of the results."""
    parts = _parts(result)
    runs = {id(run): run for _, part in parts for each in part.runs.values() for run in each}.values()
    reused = sum(run.reused for run in runs)
    horizons = " or ".join(dict.fromkeys(f"{part.horizon:,}" for _, part in parts))
    benchmarks = " or ".join(dict.fromkeys(run.benchmark for run in runs))
    several = len(plan.first.seeds) > 1
    spread = "Figures are means per run, ± their 95% interval." if several else "One seed shows no spread."
    tables = [f"{point_text(point)}\n{_table(part)}".lstrip() for point, part in parts]
    head = f"Runs of {horizons} rounds: {len(runs) - reused:,} new, {reused:,} reused."
    return "\n\n".join([f"{head}\nRegret is against {benchmarks}. {spread}", *tables])


def _parts(result: Comparison | Sweep) -> list[tuple[dict[str, Any], Comparison]]:
    return list(zip(result.points, result.comparisons, strict=True)) if isinstance(result, Sweep) else [({}, result)]


def _table(result: Comparison) -> str:
    """Return the summary in a few columns, best first."""
    lines = [["learner", "regret", "above the best", "switches", "values seen", "oracle calls", "seconds"]]
    summary = result.summary(metrics=_METRICS).sort_values("regret_mean", kind="stable")
    # Four significant digits of the largest, so that the decimal points line up.
    digits = max(0, 3 - math.floor(math.log10(summary["regret_mean"].abs().max() or 1)))
    for name, row in summary.iterrows():
        cells = [_interval(row[f"{each}_mean"], row[f"{each}_high"], digits) for each in ("regret", "difference")]
        cells += [f"{row[each]:,.0f}" for each in ("switches_mean", "observations", "oracle_calls")]
        cells.append(f"{row['seconds']:.2f}")
        cells[1] = "-" if name == result.best else cells[1]
        lines.append([str(name), *(cells if row["runs"] else ["failed", *"-----"])])
    firsts = [(name, runs[0]) for name, runs in result.runs.items() if runs]
    rules = [f"{name} with seed {run.seed}, {each}" for name, run in firsts for each in run.standing]
    return "\n".join([aligned(lines, "<>>>>>>"), *rules])


def _interval(mean: float, high: float, digits: int) -> str:
    return f"{mean:,.{digits}f}" + (f" ± {high - mean:,.{digits}f}" if math.isfinite(high) else "")


def write(plan: Experiments, result: Comparison | Sweep, folder: Path, *, parquet: bool) -> list[str]:
    """Write the tables, the pictures and the versions, and return the files' names."""
    summary = result.summary(metrics=_METRICS).reset_index()
    writers: Writers = {
        "summary.csv": partial(write_table, columns=list(summary.columns), rows=summary.itertuples(index=False)),
        "runs.csv": result.to_csv,
        "table.md": partial(_write_text, result.to_markdown()),
        "table.tex": partial(_write_text, result.to_latex()),
        "versions.json": partial(_write_text, json.dumps(_parts(result)[0][1].versions, indent=2)),
    }
    writers |= _panels(plan.first.title, result) if isinstance(result, Sweep) else _pictures(plan.first, result)
    if parquet:
        writers["runs.parquet"] = result.to_parquet
    if plan.first.keep:
        columns = [*plan.grid, "learner", "seed", "round", "payoff", "items"]
        writers["rounds.csv"] = partial(write_table, columns=columns, rows=_rounds(plan, result))
    if result.failures:
        details = "\n\n".join(f"{each}\n{each.traceback}" for each in result.failures)
        writers["failures.txt"] = partial(_write_text, details)
    for name, writer in writers.items():
        writer(folder / name)
    # What an earlier experiment left would pass for a result of this one.
    for name in set(FILES) - set(writers):
        (folder / name).unlink(missing_ok=True)
    return list(writers)


def _write_text(content: str, path: Path) -> None:
    path.write_text(content + "\n", encoding="utf-8")


def _rounds(plan: Experiments, result: Comparison | Sweep) -> Iterator[list[Any]]:
    for point, part in _parts(result):
        values = [each if isinstance(each, int | float) else value_text(each) for each in point.values()]
        for name, oracle in plan.at(point).oracles.items():
            for run in part.runs[name]:
                assert run.actions is not None
                assert run.payoffs is not None
                for number, (action, payoff) in enumerate(zip(run.actions, run.payoffs, strict=True), 1):
                    items = "; ".join(map(label_text, oracle.labels.take(action)))
                    yield [*values, name, run.seed, number, payoff, items]


def _pictures(experiment: Experiment, result: Comparison) -> Writers:
    from matplotlib.figure import Figure

    def picture(draw: Callable[..., object], title: str, path: Path) -> None:
        figure = Figure(figsize=SIZE, layout="constrained")
        draw(ax=figure.subplots())
        figure.suptitle(textwrap.fill(title, _TITLE_WIDTH), parse_math=False)
        figure.savefig(path, dpi=150)

    first = result.runs[result.best][0]
    title = experiment.title or f"Regret against {first.benchmark}"
    writers: Writers = {
        "regret.png": partial(picture, result.plot, title),
        "regret-log.png": partial(picture, partial(result.plot, log=True, bound=experiment.bounds), title),
    }
    learner, environment = _Finished(experiment.oracles[result.best], first), experiment.environment
    truth = environment.table[: result.horizon].mean(axis=0) if isinstance(environment, Replay) else environment.means
    title = f"{shown(result.best)}, after {result.horizon:,} rounds with seed {first.seed}"
    if hasattr(learner.oracle.problem, "left") and first.estimate is not None:
        writers["matching.png"] = partial(picture, partial(plot_matching, learner, truth), title)
    if hasattr(learner.oracle.problem, "tails"):
        writers["route.png"] = partial(picture, partial(plot_route, learner, truth), title)
    return writers


def _panels(title: str | None, result: Sweep) -> Writers:
    from matplotlib import pyplot

    def picture(draw: Callable[[], Any], path: Path) -> None:
        figure = draw()
        if title:
            figure.suptitle(textwrap.fill(title, _TITLE_WIDTH), parse_math=False, fontsize=10)
        figure.savefig(path, dpi=200)
        pyplot.close(figure)

    writers: Writers = {}
    if len({point_text(dict(list(point.items())[1:])) for point in result.points}) <= MAX_PANELS:
        writers["sweep.png"] = partial(picture, result.plot)
    if len(result.points) <= MAX_PANELS:
        writers["regret.png"] = partial(picture, partial(plot_panels, result))
        writers["regret-log.png"] = partial(picture, partial(plot_panels, result, log=True))
    return writers
