"""`apeira import` and `apeira export`."""

import asyncio
import sys
from collections import Counter
from pathlib import Path
from typing import get_args

import click

from apeira.backend import disk, first_words, printable
from apeira_gitstore.capture.capturing import leave_out_excluded
from apeira_gitstore.capture.session_files import SessionFiles
from apeira_gitstore.checks.personal_context import PersonalContext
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
from apeira_gitstore.cli.targets import optional_target
from apeira_gitstore.locator.known_projects import KnownProjects
from apeira_gitstore.sources.registry import FORMATS
from apeira_gitstore.transcripts import exporting
from apeira_gitstore.transcripts.import_plan import recognise
from apeira_gitstore.transcripts.importing import ImportReport, check_out_first, import_files

_MOST_LISTED = 5

verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Also list each conversation, and bookkeeping."
)
personal_option = click.option(
    "--personal", is_flag=True, help="Keep your global instructions and memory in it."
)


@click.command("import")
@click.argument(
    "paths",
    metavar="PATH...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, path_type=Path),
)
@click.option("--format", type=click.Choice(list(FORMATS)), help="Default: whatever each file is.")
@verbose_option
@json_option
@with_locator
async def import_(
    locator: StoreLocator, paths: tuple[Path, ...], format: str | None, verbose: bool, as_json: bool
) -> None:
    """Bring in the conversations of transcript files, or of folders of them.

    Importing again adds only what is new. It exits with 1 if some part could not be read.
    """
    plan, is_new = recognise(paths, format), not locator.exists
    plan.meta_of = SessionFiles(KnownProjects()).meta_of
    plan.is_shared = locator.settings.is_teams(locator.path)
    is_captures = locator.path.resolve() in (e.path.resolve() for e in locator.settings.stores)
    if is_captures and locator.settings.excludes_any:
        named = {each.absolute() for each in paths} | {*paths}
        number = await asyncio.to_thread(leave_out_excluded, locator.settings, plan, named)
        if number:
            files = count(number, "file", "files")
            note(f"Left out {files} of excluded projects. Name a file to import it anyway.")
    async with locator.creating() as store:
        with progress_bar("Importing") as progress:
            report = await import_files(store, plan, progress)
        if is_new:
            await check_out_first(store, report)
    if as_json:
        show_json({**vars(report), "changed": [each._asdict() for each in report.changed]})
    else:
        summarise(report, locator.namespace, verbose)
    if report.problems:
        raise click.exceptions.Exit(1)


def summarise(report: ImportReport, namespace: str | None, verbose: bool) -> None:
    added = Counter[str]()
    for each in report.changed:  # Several files may add to one conversation.
        added[each.namespace] += each.entries
    if verbose or len(added) <= _MOST_LISTED:
        names = ("/".join(filter(None, (namespace, each))) or "(no namespace)" for each in added)
        sizes = (count(number, "new entry", "new entries") for number in added.values())
        show(table(list(zip(names, sizes, strict=True))))
    known = f"; {report.unchanged:,} already in the store" if report.unchanged else ""
    say(f"Imported {count(len(added), 'conversation', 'conversations')}{known}.")
    if report.masked:
        say(f"Masked {count(report.masked, 'credential', 'credentials')} on the way in.")
    for heading, kinds in (("Left out:", report.left_out), ("Bookkeeping:", report.bookkeeping)):
        if kinds and (verbose or kinds is report.left_out):
            say(heading)
            show(table([(f"  {n:,}", first_words(k, 80)) for k, n in kinds.most_common()], [0]))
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
@personal_option
@with_locator
async def export(
    locator: StoreLocator,
    target: str | None,
    format: exporting.Format,
    everything: bool,
    output: Path | None,
    personal: bool,
) -> None:
    """Write the conversation at the head, or at TARGET, for another program."""
    if target and everything:
        raise click.UsageError("Give either TARGET or --all.")
    is_backup = format == "apeira" and not (target or locator.given_namespace)
    context = None if personal or is_backup else PersonalContext()
    async with (await locator.having(target)).store() as store:
        target = await optional_target(store, target)
        content = await exporting.export(store, format, target, everything, context)
        tell_what_was_left_out(context)
        await warn_of_credentials(store, content.decode())
    if output:
        disk.replace_durably(output.absolute(), content)
    else:
        click.echo(printable(content.decode()) if sys.stdout.isatty() else content, nl=False)


def tell_what_was_left_out(context: PersonalContext | None) -> None:
    if context and context.found:
        entries = count(len(context.found), "entry", "entries")
        note(f"Personal context was left out of {entries}. --personal keeps it.")
