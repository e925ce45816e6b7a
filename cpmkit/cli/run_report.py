"""What `cpmkit run` prints and writes."""

import json
import math
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from cpmkit.cli.output import aligned
from cpmkit.config.experiment import Experiment
from cpmkit.core.arrays import Label
from cpmkit.core.decision import Estimate
from cpmkit.core.oracle import OracleSpec
from cpmkit.experiments.comparison import Comparison
from cpmkit.experiments.environments import Replay
from cpmkit.experiments.plotting.drawing import SIZE, shown
from cpmkit.experiments.plotting.plots import plot_matching, plot_route
from cpmkit.experiments.results import ComparedRun
from cpmkit.io.tables import write_table

FILES = (
    "summary.csv",
    "runs.csv",
    "runs.parquet",
    "regret.png",
    "regret-log.png",
    "matching.png",
    "route.png",
    "versions.json",
    "failures.txt",
)
_TITLE_WIDTH = 80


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


def table(result: Comparison) -> str:
    """Return the summary in a few columns, best first."""
    lines = [["learner", "regret", "above the best", "values seen", "oracle calls", "seconds"]]
    summary = result.summary().sort_values("regret_mean", kind="stable")
    # Four significant digits of the largest, so that the decimal points line up.
    digits = max(0, 3 - math.floor(math.log10(summary["regret_mean"].abs().max() or 1)))
    for name, row in summary.iterrows():
        cells = [_interval(row[f"{each}_mean"], row[f"{each}_high"], digits) for each in ("regret", "difference")]
        cells += [f"{row['observations']:,.0f}", f"{row['oracle_calls']:,.0f}", f"{row['seconds']:.2f}"]
        cells[1] = "-" if name == result.best else cells[1]
        lines.append([str(name), *(cells if row["runs"] else ["failed", *"----"])])
    return aligned(lines, "<>>>>>")


def _interval(mean: float, high: float, digits: int) -> str:
    return f"{mean:,.{digits}f}" + (f" ± {high - mean:,.{digits}f}" if math.isfinite(high) else "")


def write(experiment: Experiment, result: Comparison, folder: Path, *, parquet: bool) -> list[str]:
    """Write the tables, the pictures and the versions, and return the files' names."""
    from matplotlib.figure import Figure

    def picture(draw: Callable[..., object], title: str, path: Path) -> None:
        figure = Figure(figsize=SIZE, layout="constrained")
        draw(ax=figure.subplots())
        figure.suptitle(textwrap.fill(title, _TITLE_WIDTH), parse_math=False)
        figure.savefig(path, dpi=150)

    def text(content: str, path: Path) -> None:
        path.write_text(content + "\n", encoding="utf-8")

    summary, first = result.summary().reset_index(), result.runs[result.best][0]
    title = experiment.title or f"Regret against {first.benchmark}"
    writers: dict[str, Callable[[Path], object]] = {
        "summary.csv": partial(write_table, columns=list(summary.columns), rows=summary.itertuples(index=False)),
        "runs.csv": result.to_csv,
        "versions.json": partial(text, json.dumps(result.versions, indent=2)),
        "regret.png": partial(picture, result.plot, title),
        "regret-log.png": partial(picture, partial(result.plot, log=True, bound=experiment.bounds), title),
    }
    if parquet:
        writers["runs.parquet"] = result.to_parquet
    if result.failures:
        writers["failures.txt"] = partial(text, "\n\n".join(f"{each}\n{each.traceback}" for each in result.failures))
    learner, environment = _Finished(experiment.oracles[result.best], first), experiment.environment
    truth = environment.table[: result.horizon].mean(axis=0) if isinstance(environment, Replay) else environment.means
    title = f"{shown(result.best)}, after {result.horizon:,} rounds with seed {first.seed}"
    if hasattr(learner.oracle.problem, "left") and first.estimate is not None:
        writers["matching.png"] = partial(picture, partial(plot_matching, learner, truth), title)
    if hasattr(learner.oracle.problem, "tails"):
        writers["route.png"] = partial(picture, partial(plot_route, learner, truth), title)
    for name, writer in writers.items():
        writer(folder / name)
    # What an earlier experiment left would pass for a result of this one.
    for name in set(FILES) - set(writers):
        (folder / name).unlink(missing_ok=True)
    return list(writers)
