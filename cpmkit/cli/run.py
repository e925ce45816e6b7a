"""`cpmkit run`: compare the learners of an experiment file."""

import warnings
from pathlib import Path

import click

from cpmkit.core.errors import InputError


@click.command("run")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--data",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder of the files that FILE names. By default, its own.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the results. By default, FILE's name with -results, in the current folder.",
)
@click.option("--jobs", default=1, show_default=True, help="Processes on this machine; -1 is one per core.")
@click.option("--dask", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler.")
@click.option("--horizon", type=click.IntRange(1), help="The rounds in each run, in place of the file's.")
@click.option("--seeds", type=click.IntRange(1), help="How many seeds, in place of the file's.")
@click.option("--parquet", is_flag=True, help="Also write the raw runs as Parquet.")
def command(
    file: Path,
    data: Path | None,
    out: Path | None,
    jobs: int,
    dask: str | None,
    horizon: int | None,
    seeds: int | None,
    parquet: bool,
) -> None:
    """Compare the learners of an experiment file.

    Writes a table, the raw runs, plots and the versions used. Each run is stored as it ends, so the same command goes
    on after an interruption, and runs only what is new after a change.
    """
    from cpmkit.cli import run_report
    from cpmkit.config.experiment import read_experiment
    from cpmkit.experiments._store import FILE_NAME
    from cpmkit.experiments.comparison import compare, require_parquet

    if parquet:
        require_parquet()
    if jobs < 1 and jobs != -1:
        raise click.BadParameter("Give 1 or more, or -1 for one per core.", param_hint="--jobs")
    experiment = read_experiment(file, data=data, horizon=horizon, seeds=seeds)
    folder = out or Path(f"{file.stem}-results")
    inputs = {each.resolve() for each in experiment.inputs}
    for path in (folder / name for name in run_report.FILES):
        if path.resolve() in inputs or (path.exists() and not (folder / FILE_NAME).exists()):
            raise InputError(f"{path} is no earlier result, and would be replaced. Choose another folder with --out.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".* runs failed, and are listed in")
        result = compare(
            experiment.makers,
            experiment.environment,
            experiment.horizon,
            seeds=experiment.seeds,
            n_jobs=jobs,
            dask=dask,
            store=folder,
            best=experiment.best,
        )
    runs = [run for each in result.runs.values() for run in each]
    reused = sum(run.reused for run in runs)
    click.echo(f"Runs of {result.horizon:,} rounds: {len(runs) - reused:,} new, {reused:,} reused.")
    spread = (
        "Figures are means per run, ± their 95% interval." if len(experiment.seeds) > 1 else "One seed shows no spread."
    )
    click.echo(f"Regret is against {runs[0].benchmark}. {spread}\n")
    click.echo(run_report.table(result))
    click.echo(f"\nWrote to {folder}: {', '.join(run_report.write(experiment, result, folder, parquet=parquet))}")
    if result.failures:
        raise click.ClickException(
            f"{len(result.failures):,} of the runs failed; see {folder / 'failures.txt'}. {result.failures[0]}"
        )
