"""`cpmkit demo`: the two jobs that the library was made for, from start to finish."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

_FILE = click.Path(path_type=Path)
_MOST_ROUNDS = 1_000_000


@click.group("demo")
def command() -> None:
    """Watch the learners on a made-up instance, or on your own file."""


def _shared(name: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    options = [
        click.option(
            "--rounds",
            type=click.IntRange(1, _MOST_ROUNDS),
            help="Rounds to play. By default 250 days, or the trips that fit in seconds.",
        ),
        click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Fixes all chance."),
        click.option("--backend", default="auto", show_default=True, help="The solver: see `cpmkit plugins`."),
        click.option("--plot", type=_FILE, default=f"{name}-regret.png", show_default=True, help="The plot to save."),
        click.option("--encoding", help="The file's encoding, if it is neither Unicode nor Windows-1252."),
    ]

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


@command.command()
@click.option("--data", type=_FILE, help="A CSV or xlsx table of past answers: category, worker, correct.")
@click.option("--tab", "sheet", metavar="NAME", help="The workbook's sheet, if several have those columns.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if the numbers leave it open.")
@_shared("crowdsourcing")
def crowdsourcing(data: Path | None, rounds: int | None, seed: int, backend: str, plot: Path, **reading: Any) -> None:
    """Find the best worker for each category of task, from one combined score a day."""
    from cpmkit.cli.demos.crowdsourcing import crowd_scenario
    from cpmkit.cli.demos.race import check_plot_path, race

    check_plot_path(plot)
    race(crowd_scenario(data, seed, backend, **reading), rounds, seed, plot)


@command.command()
@click.option("--network", type=_FILE, help="A TNTP road network, such as SiouxFalls_net.tntp.")
@click.option("--source", help="The node where each trip starts.")
@click.option("--target", help="The node where it ends.")
@click.option("--flow", type=_FILE, help="The network's TNTP flow file, for true mean times. By default, made up.")
@_shared("routing")
def routing(
    network: Path | None,
    source: str | None,
    target: str | None,
    flow: Path | None,
    rounds: int | None,
    seed: int,
    backend: str,
    plot: Path,
    encoding: str | None,
) -> None:
    """Find the fastest route in traffic, from the times of the links that were driven."""
    from cpmkit.cli.demos.race import check_plot_path, race
    from cpmkit.cli.demos.routing import city_scenario, network_scenario

    if network is None and (source or target or flow):
        raise click.UsageError("--source, --target and --flow need --network FILE.")
    check_plot_path(plot)
    if network is None:
        race(city_scenario(seed, backend), rounds, seed, plot)
    elif source is None or target is None:
        raise click.UsageError("--network needs both --source and --target, which are node numbers.")
    else:
        race(network_scenario(network, source, target, flow, encoding, seed, backend), rounds, seed, plot)
