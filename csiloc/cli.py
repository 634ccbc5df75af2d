"""The command line: the table of commands, and how a user's mistake is reported."""

import io
import logging
import os
import signal
import sys

import typer

from csiloc.commands import bus, captures, charts, demo, field, models, outputs
from csiloc_proto.errors import CsilocError

_REMEDIES = {
    FileNotFoundError: "; check the path",
    IsADirectoryError: "; name a file in it, or a survey table that lists its files",
}

app = typer.Typer(
    help="Live indoor positions from Wi-Fi channel state information.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # importing rich would triple the time that --help takes
    pretty_exceptions_enable=False,
)

for group in (demo, field, captures, models, charts, bus, outputs):
    for command in group.COMMANDS:
        app.command()(command)


def main() -> None:
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show
    # Stopping a service unwinds it as Ctrl+C does, so that files and remote programs are cleaned up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(prog_name="csiloc")
    except CsilocError as error:
        sys.exit(f"csiloc: {error}")
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        sys.exit(f"csiloc: {where}{error.strerror or error}{_REMEDIES.get(type(error), '')}")
