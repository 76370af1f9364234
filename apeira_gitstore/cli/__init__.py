"""The `apeira` command. Each subcommand parses, calls the library and prints."""

import io
import logging
import sys
from pathlib import Path

import click

from apeira import ApeiraError
from apeira_gitstore.cli import branches, chat, clone, importing, log, sync
from apeira_gitstore.cli.place import Place
from apeira_gitstore.format.description import printable


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this.
        except (ApeiraError, OSError) as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-C",
    "path",
    metavar="PATH",
    envvar="APEIRA_REPO",
    type=click.Path(file_okay=False, path_type=Path),
    help="The store. Default: $APEIRA_REPO, else the store that holds the current folder, "
    "else one in your data folder.",
)
@click.option("--namespace", metavar="N", help="One conversation among many in the store.")
@click.version_option(package_name="apeira")
@click.pass_context
def main(context: click.Context, path: Path | None, namespace: str | None) -> None:
    """Conversations with a model, kept as Git history."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logging.basicConfig(format="%(message)s")
    context.obj = Place(path, namespace)


for _command in (
    chat.chat,
    log.log,
    importing.import_,
    *branches.COMMANDS,
    clone.clone,
    *sync.COMMANDS,
):
    main.add_command(_command)
