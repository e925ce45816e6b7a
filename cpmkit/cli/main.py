"""The entry point: finds the command, and turns cpmkit's errors into a message and an exit code."""

import gc
import importlib
import io
import re
import sys
import warnings
from typing import Any

import click

from cpmkit import __version__
from cpmkit.core.errors import CpmkitError, printable

_COMMANDS = ("demo", "plugins", "run", "study")
# A URL that stands where a file should would be repeated in the message.
_PASSWORD = re.compile(r"(:[/\\]+[^:/@\s]*?(?::|%3A))\S*(?=@)|(password\s*=\s*)[^\s&]+", re.IGNORECASE)


def _safe(text: str) -> str:
    return printable(_PASSWORD.sub(r"\1\2***", text))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(_safe(f"Warning: {message}"), err=True)


class _Commands(click.Group):
    """Imports only the command that is run, which keeps start-up quick."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"cpmkit.cli.{cmd_name}").command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A name that a Windows job's log cannot spell must not fail the command.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("default", "Not used in ")
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except click.ClickException as error:
            if (safe := _safe(message := error.format_message())) == message:
                raise
            if isinstance(error, click.UsageError):
                raise click.UsageError(safe, error.ctx) from None
            raise click.ClickException(safe) from None
        except (CpmkitError, OSError) as error:
            raise click.ClickException(_safe(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="cpmkit")
def main() -> None:
    """Learn the best combinatorial decision from limited feedback."""


def run() -> None:
    """Run the command as a process of its own."""
    # Most of a short command is importing, which makes many objects and little garbage.
    gc.set_threshold(100_000)
    try:
        main(prog_name="cpmkit")
    finally:
        gc.freeze()
