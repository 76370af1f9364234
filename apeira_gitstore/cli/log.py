"""`apeira log`."""

from collections.abc import Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from itertools import groupby, takewhile
from typing import Any

import click
from rich.text import Text

from apeira import Head, Session, SessionError, create_session
from apeira.backend import is_valid_name
from apeira_gitstore import GitStore, audit
from apeira_gitstore.cli import graph, render
from apeira_gitstore.cli.branches import fork_command
from apeira_gitstore.cli.output import (
    json_option,
    note,
    page,
    progress_bar,
    show,
    show_json,
    styled,
)
from apeira_gitstore.cli.parameters import Target, since_option, until_option
from apeira_gitstore.cli.review import show_review
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.cli.targets import optional_target

_ROLES = (
    "user",
    "assistant",
    "system",
    "developer",
    "context",
    "reasoning",
    "tool",
    "approval",
    "state",
    "event",
)


@click.command()
@click.argument("target", required=False, type=Target())
@click.option("--all", "everything", is_flag=True, help="Every branch, and work that has none.")
@click.option("--role", "roles", type=click.Choice(_ROLES), multiple=True, help="Only these.")
@click.option("--tool", "tools", metavar="NAME", multiple=True, help="Its calls and results.")
@click.option("--author", metavar="TEXT", help="What someone said, by part of the name or address.")
@click.option("--model", metavar="NAME", help="The turns of this model.")
@since_option
@until_option
@click.option("--failed", is_flag=True, help="The turns that failed, and the calls that did.")
@click.option("--full", "in_full", is_flag=True, help="Unfold context and long instructions.")
@click.option("--commit", metavar="REV", help="The conversations behind a commit of code, or A..B.")
@click.option("--markdown", is_flag=True, help="With --commit: for a pull request.")
@click.option("-n", "last", type=click.IntRange(min=0), metavar="N", help="The last N entries.")
@click.option("--graph", "as_graph", is_flag=True, help="Draw a tree, one line for each entry.")
@click.option("-f", "--follow", is_flag=True, help="Go on to show entries as they arrive.")
@json_option
@with_locator
async def log(
    locator: StoreLocator,
    /,
    target: str | None,
    everything: bool,
    commit: str | None,
    markdown: bool,
    in_full: bool,
    as_graph: bool,
    follow: bool,
    as_json: bool,
    **parts: Any,
) -> None:
    """Show the conversation at the head, or at TARGET."""
    where = audit.Filter(**parts)
    is_filtered = where != audit.Filter()
    if commit is not None:
        if is_filtered or target or everything or as_graph or follow or (as_json and markdown):
            raise click.UsageError("--commit goes only with --json or --markdown.")
        await show_review(locator, commit, as_json, markdown)
        return
    if markdown:
        raise click.UsageError("--markdown needs --commit. `export --format markdown` does not.")
    if target and everything:
        raise click.UsageError("Give either TARGET or --all.")
    if as_graph and (is_filtered or as_json or follow):
        raise click.UsageError("--graph draws whole conversations. Give it only TARGET or --all.")
    if follow and (everything or as_json):
        raise click.UsageError(
            "--follow shows one conversation as text. Leave out --all and --json."
        )
    locator = await locator.having(target)
    opening = locator.readable_part() if everything else locator.store()
    async with opening as store:
        session = create_session(store)
        target = await optional_target(store, target)
        if follow:
            await _follow(store, target, where)
        elif locator.namespace and await _is_empty(session):
            raise click.ClickException(
                f"The namespace {locator.namespace!r} holds no conversation. "
                "`apeira ls` without --namespace lists them all."
            )
        elif is_filtered or as_json or (in_full and not as_graph):
            with progress_bar("Reading") as progress:
                found = await audit.select(
                    store, target, where, everything=everything, progress=progress
                )
            _show_found(found, as_json, everything, in_full)
        elif everything or as_graph:
            await _show_whole(session, target, everything, as_graph)
        else:
            await show_conversation(session, target)


async def _is_empty(session: Session) -> bool:
    return not await session.refs() and await session.head() == Head(None, None)


async def show_conversation(session: Session, target: str | None) -> None:
    if rows := list(render.rows(await session.path(target))):
        page(render.conversation(rows))
    else:
        note("This conversation is empty. `apeira ls` lists the others, and `log NAME` shows one.")


def _show_found(
    found: list[audit.Detail], as_json: bool, with_branches: bool, in_full: bool
) -> None:
    def lines() -> Iterator[Text]:
        for branch, details in groupby(found, lambda each: each.branch):
            if with_branches:
                yield styled((branch, "bold cyan"))
            yield from render.conversation(map(render.Row.of, details), in_full=in_full)

    if as_json:
        show_json(found)
    elif found:
        page(lines())
    elif with_branches:
        note("Nothing matches.")
    else:
        note("Nothing matches here. --all looks everywhere.")


async def _show_whole(
    session: Session, target: str | None, everything: bool, as_graph: bool
) -> None:
    if everything:
        labelled = await _every_tip(session)
    else:
        label = target or _label(await session.head())
        labelled = {label: target}
    paths = [(label, render.rows(await session.path(tip))) for label, tip in labelled.items()]
    lines = (
        line
        for label, rows in paths
        for line in (styled((label, "bold cyan")), *render.conversation(rows), styled())
    )
    page(graph.draw(paths) if as_graph else lines)


async def _follow(store: GitStore, target: str | None, where: audit.Filter) -> None:
    """Print entries as they arrive. With no target, follow the head across checkouts."""
    shown: list[render.Row] | None = None
    unlimited = replace(where, last=None)
    async with aclosing(store.backend.wakeups()) as wakeups:
        async for _ in wakeups:
            try:
                if target:
                    target = await _current_name(store, target)
                rows = list(map(render.Row.of, await audit.select(store, target, unlimited)))
            except SessionError as error:
                if shown is None:
                    raise
                note(str(error), "red")
                continue
            if shown is None:
                shown = [] if where.last is None else rows[: max(0, len(rows) - where.last)]
            pairs = zip(shown, rows, strict=False)
            same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            if same < len(shown):
                after = f"the entry {shown[same - 1].id[:8]}" if same else "the start"
                note(f"The conversation has changed. From {after}, it now reads:", "yellow")
            show(render.conversation(rows[same:]))
            shown = rows


async def _current_name(store: GitStore, target: str) -> str:
    if not is_valid_name(target):
        return target
    return str(await store.backend.query(lambda view: view.follow_renames(target)))


def _label(head: Head) -> str:
    return f"HEAD -> {head.ref}" if head.ref else "HEAD"


async def _every_tip(session: Session) -> dict[str, str | None]:
    """Map a label to a target for the head, then each other branch, then kept work."""
    head = None
    with suppress(SessionError):  # The head's branch may be unreadable.
        head = await session.head()
    tips: dict[str, str | None] = {_label(head): None} if head else {}
    tips |= {name: name for name in await session.refs() if not head or name != head.ref}
    return tips | {f"no branch: {fork_command(tip)}": tip for tip in await session.kept()}
