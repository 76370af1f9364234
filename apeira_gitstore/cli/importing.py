"""`apeira import` and `apeira export`."""

import sys
from pathlib import Path
from typing import get_args

import click

from apeira import create_session
from apeira.backend import disk, first_words, printable
from apeira_gitstore.cli.integrity import warn_of_credentials
from apeira_gitstore.cli.output import (
    count,
    json_option,
    note,
    progress_bar,
    say,
    show,
    show_json,
    table,
)
from apeira_gitstore.cli.parameters import Target
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.store.git_store import git_storage
from apeira_gitstore.transcripts import exporting
from apeira_gitstore.transcripts.importing import FORMATS, ImportReport, import_files, recognise

_MOST_LISTED = 20


@click.command("import")
@click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
@click.option("--format", type=click.Choice(list(FORMATS)), help="Default: whatever each file is.")
@json_option
@with_locator
async def import_(
    locator: StoreLocator, paths: tuple[Path, ...], format: str | None, as_json: bool
) -> None:
    """Bring in the conversations of transcript files, or of folders of them.

    Importing again adds only what is new. It exits with 1 if some part could not be read.
    """
    plan, is_new = recognise(paths, format), not locator.exists
    async with locator.creating() as store:
        with progress_bar("Importing") as progress:
            report = await import_files(store, plan, progress)
        # Check out the first conversation, so `log`, `chat` and plain Git have something to show.
        if is_new and report.changed and (first := report.changed[0].namespace):
            inner = "/".join(filter(None, (locator.namespace, first)))
            if branch := (
                await create_session(git_storage(locator.path, namespace=inner)).head()
            ).ref:
                await create_session(store).checkout(f"{first}/{branch}")
    if as_json:
        show_json({**vars(report), "changed": [each._asdict() for each in report.changed]})
    else:
        _summarise(report, locator.namespace)
    if report.problems:
        raise click.exceptions.Exit(1)


def _summarise(report: ImportReport, namespace: str | None) -> None:
    rows = [
        (
            "/".join(filter(None, (namespace, each.namespace))) or "(no namespace)",
            count(each.entries, "entry", "entries"),
            first_words(", ".join(each.branches), 60),
        )
        for each in report.changed[:_MOST_LISTED]
    ]
    show(table(rows + [("…", "", "")] * (len(report.changed) > _MOST_LISTED)))
    changed = {each.namespace for each in report.changed}  # Several files may add to one.
    summary = f"Imported {count(len(changed), 'conversation', 'conversations')}"
    say(
        f"{summary}; {report.unchanged:,} already in the store."
        if report.unchanged
        else f"{summary}."
    )
    if report.left_out:
        say("Left out:")
        show(
            table(
                [(f"  {n:,}", first_words(kind, 80)) for kind, n in report.left_out.most_common()],
                [0],
            )
        )
    for problem in report.problems:
        note(problem, "red")


@click.command()
@click.argument("target", required=False, type=Target())
@click.option("--format", required=True, type=click.Choice(get_args(exporting.Format)))
@click.option("--all", "everything", is_flag=True, help="Every branch. The default for apeira.")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Default: standard output.",
)
@with_locator
async def export(
    locator: StoreLocator,
    target: str | None,
    format: exporting.Format,
    everything: bool,
    output: Path | None,
) -> None:
    """Write the conversation at the head, or at TARGET, for another program."""
    if target and everything:
        raise click.UsageError("Give either TARGET or --all.")
    async with locator.store() as store:
        content = await exporting.export(store, format, target, everything=everything)
        await warn_of_credentials(store, content.decode())
    if output:
        disk.replace_durably(output.absolute(), content)
    else:
        click.echo(printable(content.decode()) if sys.stdout.isatty() else content, nl=False)
