"""`apeira ls`."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click

from apeira.backend import first_words
from apeira_gitstore import audit
from apeira_gitstore.cli.output import (
    count,
    json_option,
    minute,
    note,
    page,
    progress_bar,
    show_json,
    table,
)
from apeira_gitstore.cli.store_locator import StoreLocator, store_of_project, with_locator
from apeira_gitstore.store.locating import enclosing_code

Row = list[str | tuple[str, str]]


@click.command()
@click.option("--here", is_flag=True, help="Only the sessions of the project in this folder.")
@click.option(
    "--branches", "by_branch", is_flag=True, help="A row for each branch, subagents' too."
)
@json_option
@with_locator
async def ls(locator: StoreLocator, here: bool, by_branch: bool, as_json: bool) -> None:
    """List the conversations, the latest first."""
    locator, project = await store_of_project(locator, Path.cwd()) if here else (locator, None)
    if not (as_json or here):
        _point_to_conversations_beside_code(locator)
    async with locator.readable_part() as store:
        with progress_bar("Reading") as progress:
            found = await audit.list_conversations(store, project, progress)
        branches = [branch for each in found for branch in each.branches]
        if as_json:
            show_json(branches)
        elif not found and not project and any(await store.names()):
            note(f"The conversations of {store.path} are only fetched. Run `apeira pull`.")
        elif not found:
            note(f"{store.path} has no conversation{f' of {project.name}' if project else ''}.")
        elif by_branch:
            page(table(list(map(_branch_row, branches)), numbers=(1, 2)))
        else:
            page(table(list(_rows(found))))


def _rows(conversations: list[audit.ConversationSummary]) -> Iterator[Row]:
    names = {each.namespace for each in conversations}
    subagents = Counter(each.parent for each in conversations if each.parent in names)
    has_projects = any(each.project for each in conversations)
    for each in conversations:
        if each.parent in names and not each.is_current:
            continue
        extras = [count(len(each.branches), "branch", "branches")] * (len(each.branches) > 1)
        extras += [count(subagents[each.namespace], "subagent", "subagents")] * (
            each.namespace in subagents
        )
        yield [
            (f"{'*' if each.is_current else ' '} {each.name}", "bold cyan" * each.is_current),
            (minute(each.updated), "dim"),
            first_words(each.source, 20),
            *[first_words(each.project or "", 24)] * has_projects,
            *[(e.ref, "dim") for e in each.branches if e.is_active and _is_private(e.ref)],
            first_words(each.title, 60) + f" ({', '.join(extras)})" * bool(extras),
        ]


def _branch_row(branch: audit.BranchSummary) -> Row:
    return [
        (f"{'*' if branch.is_head else ' '} {branch.branch}", "bold cyan" * branch.is_head),
        count(branch.entries, "entry", "entries"),
        f"{-(-branch.bytes // 1000):,} kB",
        (minute(branch.last_activity), "dim"),
        *[(branch.ref, "dim")] * _is_private(branch.ref),
        branch.first_words,
    ]


def _is_private(ref: str) -> bool:
    """Whether plain Git needs a branch's whole ref name."""
    return not ref.startswith("refs/heads/")


def _point_to_conversations_beside_code(locator: StoreLocator) -> None:
    if not (found := enclosing_code((locator.given or Path.cwd()).expanduser().absolute())):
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
