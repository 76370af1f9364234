"""`apeira ls`."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import click

from apeira.backend import first_words
from apeira_gitstore import audit
from apeira_gitstore.cli.output import (
    count,
    json_option,
    note,
    page,
    progress_bar,
    show_json,
    table,
)
from apeira_gitstore.cli.parameters import since_option, until_option
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.format.description import minute
from apeira_gitstore.locator.stores import enclosing_code

Row = list[str | tuple[str, str]]


@click.command()
@click.option("--here", is_flag=True, help="Only the sessions of the project in this folder.")
@click.option(
    "--branches", "by_branch", is_flag=True, help="A row for each branch, subagents' too."
)
@click.option("-n", "--limit", type=click.IntRange(min=0), metavar="N", help="Only the latest N.")
@since_option
@until_option
@json_option
@with_locator
async def ls(
    locator: StoreLocator,
    here: bool,
    by_branch: bool,
    limit: int | None,
    since: datetime | None,
    until: datetime | None,
    as_json: bool,
) -> None:
    """List the conversations, the latest first.

    --since and --until select those that went on during that time.
    """
    project = None
    if here:
        locator, project = await locator.of_project(Path.cwd())
    if not (as_json or here):
        _point_to_conversations_beside_code(locator)
    async with locator.readable_part() as store:
        with progress_bar("Reading") as progress:
            found = await audit.list_conversations(
                store, project, progress, since=since, until=until
            )
        is_empty = not found
        found = _latest(found, limit)
        branches = [branch for each in found for branch in each.branches]
        if as_json:
            show_json(branches)
        elif is_empty:
            whose = f" of {project.name}" if project else ""
            when = " from that time" if since or until else ""
            note(f"{store.path} has no conversation{whose}{when}.")
        elif by_branch:
            page(table(list(_branch_rows(branches)), numbers=(1, 2)))
        else:
            page(table(list(_rows(found))))


def _latest(
    conversations: list[audit.ConversationSummary], limit: int | None
) -> list[audit.ConversationSummary]:
    """Keep the first few conversations, with their subagents, which do not count."""
    if limit is None:
        return conversations
    parents = {each.namespace: each.parent for each in conversations}
    top_level = [name for name, parent in parents.items() if parent not in parents]
    kept = set(top_level[:limit])
    return [each for each in conversations if each.namespace in kept or each.parent in kept]


def _rows(conversations: list[audit.ConversationSummary]) -> Iterator[Row]:
    names = {each.namespace for each in conversations}
    subagents = Counter(each.parent for each in conversations if each.parent in names)
    has_projects = any(each.project for each in conversations)
    has_refs = any(_is_private(branch.ref) for each in conversations for branch in each.branches)
    for each in conversations:
        if each.parent in names and not each.is_current:
            continue
        row: Row = [
            _name_cell(each.name, each.is_current),
            (minute(each.updated), "dim"),
            first_words(each.source, 20),
        ]
        if has_projects:
            row.append(first_words(each.project or "", 24))
        if has_refs:
            row.append((next((e.ref for e in each.branches if e.is_active), ""), "dim"))
        extras = []
        if len(each.branches) > 1:
            extras.append(count(len(each.branches), "branch", "branches"))
        if each.namespace in subagents:
            extras.append(count(subagents[each.namespace], "subagent", "subagents"))
        title = first_words(each.title, 60)
        yield [*row, f"{title} ({', '.join(extras)})" if extras else title]


def _branch_rows(branches: list[audit.BranchSummary]) -> Iterator[Row]:
    has_refs = any(_is_private(each.ref) for each in branches)
    for each in branches:
        row: Row = [
            _name_cell(each.branch, each.is_head),
            count(each.entries, "entry", "entries"),
            f"{math.ceil(each.bytes / 1000):,} kB",
            (minute(each.last_activity), "dim"),
        ]
        if has_refs:
            row.append((each.ref, "dim"))
        yield [*row, each.first_words]


def _name_cell(name: str, is_current: bool) -> tuple[str, str]:
    return (f"* {name}", "bold cyan") if is_current else (f"  {name}", "")


def _is_private(ref: str) -> bool:
    """Whether plain Git needs a branch's whole ref name."""
    return not ref.startswith("refs/heads/")


def _point_to_conversations_beside_code(locator: StoreLocator) -> None:
    folder = (locator.given or Path.cwd()).expanduser().absolute()
    found = enclosing_code(folder)
    if not found:
        return
    command = shlex.join(["apeira", "-C", str(found.path)])
    if not found.has_conversations:
        hint = f"Git does not clone conversations. `{command} pull` gets any that the remote has."
        if locator.path.resolve() == found.path:
            raise click.ClickException(hint)
        if not locator.exists:
            note(hint)
    elif locator.path.resolve() != found.path:
        note(f"This repository has conversations of its own. `{command} ls` lists them.")
