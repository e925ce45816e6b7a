"""`cpmkit run`: compare the learners of an experiment file."""

import warnings
from pathlib import Path

import click

from cpmkit.cli.output import echo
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
    """Compare the learners of an experiment file, at every point of its sweep if it has one.

    Writes a table, the raw runs, plots and the versions used. Each run is stored as it ends, so the same command goes
    on after an interruption, and runs only what is new after a change.
    """
    from cpmkit.cli import run_report
    from cpmkit.config.sweep import read_plan
    from cpmkit.experiments.running.store import FILE_NAME
    from cpmkit.experiments.summaries.tables import require_parquet

    if parquet:
        require_parquet()
    if jobs < 1 and jobs != -1:
        raise click.BadParameter("Give 1 or more, or -1 for one per core.", param_hint="--jobs")
    plan = read_plan(file, data=data, horizon=horizon, seeds=seeds)
    folder = out or Path(f"{file.stem}-results")
    inputs = {each.resolve() for each in plan.first.inputs}
    for path in (folder / name for name in run_report.FILES):
        if path.resolve() in inputs or (path.exists() and not (folder / FILE_NAME).exists()):
            raise InputError(f"{path} is no earlier result, and would be replaced. Choose another folder with --out.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".* runs failed, and are listed in")
        result = plan.run(n_jobs=jobs, dask=dask, store=folder)
    echo(run_report.text(plan, result))
    echo(f"\nWrote to {folder}: {', '.join(run_report.write(plan, result, folder, parquet=parquet))}")
    if result.failures:
        raise click.ClickException(
            f"{len(result.failures):,} of the runs failed; see {folder / 'failures.txt'}. {result.failures[0]}"
        )
