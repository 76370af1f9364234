"""`apeira log`."""

from contextlib import aclosing
from itertools import takewhile

import click

from apeira import AgentEntry, Head, Session, create_session
from apeira_gitstore import GitStore
from apeira_gitstore.cli import graph, render
from apeira_gitstore.cli.branches import rescue_command
from apeira_gitstore.cli.output import note, show, styled
from apeira_gitstore.cli.place import Place, with_place


@click.command()
@click.argument("target", required=False)
@click.option("--all", "everything", is_flag=True, help="Every branch, and work that has none.")
@click.option("--graph", "as_graph", is_flag=True, help="Draw a tree, one line for each entry.")
@click.option("-f", "--follow", is_flag=True, help="Go on to show entries as they arrive.")
@with_place
async def log(
    place: Place, target: str | None, everything: bool, as_graph: bool, follow: bool
) -> None:
    """Show the conversation at the head, or at TARGET."""
    if target and everything:
        raise click.UsageError("Give either TARGET or --all.")
    if follow:
        if everything or as_graph:
            raise click.UsageError("--follow shows one conversation. Leave out --all and --graph.")
        async with place.store() as store:
            await _follow(store, target)
        return
    async with place.session() as session:
        if (
            place.namespace
            and await session.head() == Head(None, None)
            and not await session.refs()
        ):
            raise click.ClickException(
                f"The namespace {place.namespace!r} holds no conversation. "
                "`apeira branch` without --namespace lists them all."
            )
        if not everything and not as_graph:
            await show_conversation(session, target)
            return
        labelled = (
            await _every_tip(session)
            if everything
            else {target or _label(await session.head()): target}
        )
        paths = [(label, await session.path(tip)) for label, tip in labelled.items()]
    if as_graph:
        show(graph.draw((label, render.rows(path)) for label, path in paths))
        return
    for label, path in paths:
        show([styled((label, "bold cyan")), *render.conversation(path), styled()])


async def show_conversation(session: Session, target: str | None) -> None:
    lines = list(render.conversation(await session.path(target)))
    show(lines)
    if not lines:
        note("Nothing has been said here. `apeira branch` lists the branches.")


async def _follow(store: GitStore, target: str | None) -> None:
    """With no target, it goes where the head goes."""
    shown: list[AgentEntry] = []
    async with aclosing(store.wakeups()) as wakeups:
        async for _ in wakeups:
            path = await create_session(store).path(target)
            pairs = zip(shown, path, strict=False)
            same = sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
            if same < len(shown):
                after = f"the entry {shown[same - 1].id[:8]}" if same else "the start"
                note(f"The conversation has changed. From {after}, it now reads:", "yellow")
            show(render.conversation(path, start=same))
            shown = path


def _label(head: Head) -> str:
    return f"HEAD -> {head.ref}" if head.ref else "HEAD"


async def _every_tip(session: Session) -> dict[str, str | None]:
    """Targets by label, the head first."""
    head = await session.head()
    tips: dict[str, str | None] = {_label(head): None}
    tips |= {name: name for name in await session.refs() if name != head.ref}
    return tips | {f"no branch: {rescue_command(tip)}": tip for tip in await session.kept()}
