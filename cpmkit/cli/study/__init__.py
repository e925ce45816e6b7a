"""`cpmkit study`: the daily job of asking for a decision and feeding its scores back."""

import click

from cpmkit.cli.study import changing, queries, upkeep


class _InOrderOfUse(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group("study", cls=_InOrderOfUse, commands=[*changing.COMMANDS, *queries.COMMANDS, *upkeep.COMMANDS])
def command() -> None:
    """Run a real job from one file: ask for decisions, feed scores back, see what is known.

    \b
      cpmkit study new crew.study crew.toml
      cpmkit study ask crew.study monday.xlsx --key 2027-03-01 --absent ana
      cpmkit study tell crew.study monday.xlsx
      cpmkit study status crew.study --picture crew.png

    STUDY is a file, or a URL such as postgresql://user@host/database together with --name.

    A command that fails changes nothing, and one that is run twice does no harm (give `ask` a key).
    """
