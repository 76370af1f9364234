"""`apeira resume`."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import click

from apeira.backend import first_words
from apeira_gitstore import GitStore, audit
from apeira_gitstore.capture import resuming
from apeira_gitstore.cli.output import note, table
from apeira_gitstore.cli.parameters import Target
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.cli.sync import may_prompt
from apeira_gitstore.cli.targets import conversation_and_branch
from apeira_gitstore.format.description import minute
from apeira_gitstore.locator.projects import Project

_MOST_OFFERED = 10


@click.command()
@click.argument("name", required=False, type=Target())
@click.option(
    "--in",
    "program",
    type=click.Choice(list(resuming.WRITERS)),
    help="Default: the program that it began in.",
)
@click.option("--at", metavar="TARGET", help="An entry to start a new branch at, or a branch.")
@click.option(
    "--print", "only_print", is_flag=True, help="Only write the session, and print the command."
)
@with_locator
async def resume(
    locator: StoreLocator, name: str | None, program: str | None, at: str | None, only_print: bool
) -> None:
    """Continue a conversation in a coding agent, in this project.

    It pulls the conversation first. Without NAME, choose among the project's latest sessions.
    """
    own = locator
    locator, project = await own.of_project(Path.cwd())
    if (
        name
        and own.path != locator.path
        and not await locator.meaning_of(name)
        and await own.meaning_of(name)
    ):
        locator = own
    async with locator.store() as store:
        namespace, branch, warnings = await _brought_up_to_date(store, name, project)
        resumed = await resuming.resume(store, namespace, Path.cwd(), program, at or branch)
    _warn(resumed.warnings)
    warnings += resumed.warnings
    if resumed.branch != "main":
        note(f"This is the branch {resumed.branch}. --at chooses another.")
    command = shlex.join(resumed.command)
    if only_print:
        click.echo(command)
    elif shutil.which(resumed.command[0]):
        if warnings:  # The program is about to take over the screen.
            click.pause("Press any key to go on.", err=True)
        os.execvp(resumed.command[0], resumed.command)
    else:
        raise click.ClickException(
            f"{resumed.command[0]} is not on the PATH. Install it, and run `{command}`."
        )


async def _brought_up_to_date(
    store: GitStore, name: str | None, project: Project
) -> tuple[str, str | None, list[str]]:
    """Find the conversation and any branch that was named, with every turn from here and there.

    Also return the warnings that were shown.
    """
    is_known = bool(name and await audit.find_conversation(store, name.rpartition("/")[0] or name))
    if not is_known:  # Another machine may have begun it.
        warnings = await resuming.pull(store, may_prompt())
        _warn(warnings)
    namespace, branch = await conversation_and_branch(store, name or await _chosen(store, project))
    await resuming.capture_own_files(store, namespace)
    if is_known:
        warnings = await resuming.pull(store.within(namespace), may_prompt())
        _warn(warnings)
    return namespace, branch, warnings


def _warn(warnings: list[str]) -> None:
    for each in warnings:
        note(each, "yellow")


async def _chosen(store: GitStore, project: Project) -> str:
    found = await audit.list_conversations(store, project)
    offered = [each for each in found if each.parent is None][:_MOST_OFFERED]
    if not offered:
        raise click.ClickException(
            f"{store.path} has no session of {project.name}. Run `apeira sync` or "
            "`apeira capture`, or name any conversation that `apeira ls` lists."
        )
    rows = [
        (str(number), minute(each.updated), each.name, first_words(each.title, 60))
        for number, each in enumerate(offered, 1)
    ]
    for line in table(rows, numbers=[0]):
        note(line, "")
    note("Resume which? [1] ", "bold", end="")
    answer = sys.stdin.readline()
    if not answer:
        raise click.UsageError("Give one of these as NAME.")
    answer = answer.strip() or "1"
    if answer not in (row[0] for row in rows):
        raise click.UsageError(f"Answer with a number from 1 to {len(rows)}.")
    return offered[int(answer) - 1].name
