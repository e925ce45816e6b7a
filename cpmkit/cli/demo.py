"""`cpmkit demo`: the two jobs that the library was made for, from start to finish."""

from pathlib import Path
from typing import Any

import click

from cpmkit.cli.output import Decorator, together

_FILE = click.Path(path_type=Path)
_MOST_ROUNDS = 1_000_000


@click.group("demo")
def command() -> None:
    """Watch the learners on a made-up instance, or on your own file."""


def _shared(name: str) -> Decorator:
    return together(
        click.option(
            "--rounds",
            type=click.IntRange(1, _MOST_ROUNDS),
            help="Rounds in a run. By default, as many as fit in seconds.",
        ),
        click.option("--runs", type=click.IntRange(1, 1000), help="Runs to play, each with the next seed."),
        click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Fixes all chance."),
        click.option("--backend", default="auto", show_default=True, help="The solver: see `cpmkit plugins`."),
        click.option("--plot", type=_FILE, default=f"{name}-regret.png", show_default=True, help="The plot to save."),
        click.option("--encoding", help="The file's encoding, if it is neither Unicode nor Windows-1252."),
    )


@command.command()
@click.option("--data", type=_FILE, help="A CSV or xlsx table of past answers: category, worker, correct.")
@click.option("--tab", "sheet", metavar="NAME", help="The workbook's sheet, if several have those columns.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if the numbers leave it open.")
@click.option("--still", is_flag=True, help="The paper's world: fixed accuracies, and one sum of two scores a day.")
@_shared("crowdsourcing")
def crowdsourcing(data: Path | None, still: bool, backend: str, **options: Any) -> None:
    """Find the best worker for each category of task, while workers change."""
    from cpmkit.cli.demos.crowdsourcing import office_scenario, still_scenario
    from cpmkit.cli.demos.race import check_plot_path, race

    check_plot_path(options["plot"])
    reading = {key: options.pop(key) for key in ("sheet", "encoding", "decimal")}
    race(still_scenario(data, backend, **reading) if still or data else office_scenario(backend), **options)


@command.command()
@click.option("--network", type=_FILE, help="A TNTP road network, such as SiouxFalls_net.tntp.")
@click.option("--source", help="The node where each trip starts.")
@click.option("--target", help="The node where it ends.")
@click.option("--flow", type=_FILE, help="The network's TNTP flow file, for true mean times. By default, made up.")
@click.option("--fleet", is_flag=True, help="Give each trip ends of its own. --source and --target pick the one shown.")
@click.option(
    "--trips", type=_FILE, help="The fleet's demand: a TNTP trips file, or a table of source, target, demand."
)
@_shared("routing")
def routing(
    network: Path | None,
    source: str | None,
    target: str | None,
    flow: Path | None,
    fleet: bool,
    trips: Path | None,
    seed: int,
    backend: str,
    encoding: str | None,
    **options: Any,
) -> None:
    """Find the fastest route in traffic, from the times of the links that were driven."""
    from cpmkit.cli.demos.race import check_plot_path, race
    from cpmkit.cli.demos.routing import city_scenario, fleet_scenario, network_scenario

    if network is None and (source or target or flow or trips):
        raise click.UsageError("--source, --target, --flow and --trips need --network FILE.")
    check_plot_path(options["plot"])
    fleet = fleet or trips is not None
    if fleet and source is None and target is None:
        # TNTP numbers its nodes from 1, zones first.
        source, target = "1", "2"
    if network is None:
        scenario = city_scenario(seed, backend, two_way=fleet)
    elif source is None or target is None:
        raise click.UsageError("--network needs both --source and --target, which are node numbers.")
    else:
        scenario = network_scenario(network, source, target, flow, encoding, seed, backend)
    race(fleet_scenario(scenario, trips, encoding, seed) if fleet else scenario, seed=seed, **options)
