"""The commands that list, make and move branches."""

import shlex
from functools import partial
from pathlib import Path

import click
from rich.text import Text

from apeira import MoveResult, Session, SessionError, create_session
from apeira.backend import printable
from apeira_gitstore import GitStore, audit
from apeira_gitstore.cli import render
from apeira_gitstore.cli.erasing import dry_run_option, yes_option
from apeira_gitstore.cli.erasure_dialogue import Work, erase_in_each
from apeira_gitstore.cli.output import count, json_option, say, show, styled
from apeira_gitstore.cli.parameters import Target
from apeira_gitstore.cli.store_locator import StoreLocator, opened, with_locator
from apeira_gitstore.cli.targets import (
    as_target,
    conversation_name,
    narrowed,
    optional_target,
)
from apeira_gitstore.locator.stores import name_of


@click.command()
@click.argument("name", required=False, type=Target())
@with_locator
async def branch(locator: StoreLocator, name: str | None) -> None:
    """List the branches, and work that has none."""
    async with locator.store() as store:
        await show_branches(create_session(await narrowed(store, name)))


@click.command()
@click.argument("name")
@click.option("--from", "from_", type=Target(), help="Where it starts. Default: the head.")
@click.option("--checkout/--no-checkout", default=True, help="Move to it. Default: yes.")
@with_locator
async def fork(locator: StoreLocator, name: str, from_: str | None, checkout: bool) -> None:
    """Start the branch NAME."""
    async with locator.store() as store:
        session = create_session(store)
        await session.fork(name, await optional_target(store, from_), checkout)
        say(await describe_head(session) if checkout else f"Created the branch {name}.")


@click.command()
@click.argument("target", required=False, type=Target())
@click.option("--empty", is_flag=True, help="Begin an empty conversation, on no branch.")
@with_locator
async def checkout(locator: StoreLocator, target: str | None, empty: bool) -> None:
    """Move to a branch, an entry, a tag or a commit."""
    if empty == (target is not None):
        raise click.UsageError("Give either TARGET or --empty.")
    async with locator.store() as store:
        session = create_session(store)
        await session.checkout(await optional_target(store, target))
        say(await describe_head(session))


@click.command()
@click.argument("name", type=Target())
@click.argument("onto", type=Target())
@with_locator
async def rebase(locator: StoreLocator, name: str, onto: str) -> None:
    """Put the entries of the branch NAME after those of ONTO."""
    async with locator.store() as store:
        name = await as_target(store, name)
        onto = await as_target(store, onto)
        result = await create_session(store).rebase(name, onto)
    say(f"{name} now follows {onto}: {_moved(result)} moved." if result.changed else _NOTHING)


@click.command()
@click.argument("name", type=Target())
@with_locator
async def merge(locator: StoreLocator, name: str) -> None:
    """Add the entries of NAME that the head lacks."""
    async with locator.store() as store:
        session = create_session(store)
        name = await as_target(store, name)
        result = await session.merge(name)
    say(f"Added {_moved(result)} from {name}." if result.changed else _NOTHING)


@click.command()
@click.argument("name", type=Target())
@click.option(
    "--purge", is_flag=True, help="Erase its entries for good. NAME may be a conversation."
)
@yes_option
@dry_run_option
@json_option
@with_locator
async def delete(
    locator: StoreLocator, name: str, purge: bool, yes: bool, dry_run: bool, as_json: bool
) -> None:
    """Remove the branch NAME. Its entries are kept, unless you purge them.

    Without -C, a purge covers every store that capture writes to.
    """
    if not purge and (dry_run or as_json):
        raise click.UsageError("--dry-run and --json go with --purge.")
    if purge:
        async with opened(locator.with_all_of_captures()) as stores:
            await erase_in_each(await _purges(stores, name, yes), yes, dry_run, as_json)
        return
    async with locator.store() as store:
        session = create_session(store)
        name = await as_target(store, name)
        await session.delete(name)
    say(f"Deleted the branch {name}. `apeira branch` shows any work that only it had.")


async def _purges(stores: list[GitStore], text: str, yes: bool) -> dict[Path, Work]:
    """Find the name that `text` means, and plan its purge in each store that has it."""
    if len(stores) == 1 and await audit.find_conversation(stores[0], text, exactly=True):
        return {stores[0].path: partial(stores[0].purge, name_of(text))}
    name = text
    having = [each for each in stores if await _can_purge(each, text)]
    if not having:
        name = await _whole_name(stores, text, yes)
        having = [each for each in stores if await _can_purge(each, name)] or stores[:1]
    return {each.path: partial(each.purge, name_of(name)) for each in having}


async def _whole_name(stores: list[GitStore], text: str, yes: bool) -> str:
    """Complete part of a conversation's name. With `yes` it is refused, as nobody confirms it."""
    found = [await audit.find_conversation(store, text) for store in stores]
    names = sorted({name for name in found if name and name != text})
    if len(names) > 1 or (names and yes):
        advice = "With --yes, give" if yes else "Give"
        raise click.UsageError(f"{advice} the whole name: {', '.join(names)}")
    return names[0] if names else text


async def _can_purge(store: GitStore, name: str) -> bool:
    try:
        await store.purge(name_of(name), dry_run=True)
    except SessionError as error:
        if error.code != "not_found":
            raise
        return False
    return True


@click.command()
@click.argument("name", type=Target())
@click.argument("new_name")
@with_locator
async def rename(locator: StoreLocator, name: str, new_name: str) -> None:
    """Give the branch or conversation NAME another name.

    A conversation takes along its branches, its title and the conversations inside it.
    """
    async with locator.store() as store:
        conversation = await conversation_name(store, name)
        if conversation is not None:
            name = conversation
            await store.rename(name, new_name)
        else:
            session = create_session(store)
            name = await as_target(store, name)
            await session.rename(name, new_name)
    say(f"Renamed {printable(name)} to {printable(new_name)}.")


_NOTHING = "Nothing to do."


async def show_branches(session: Session) -> None:
    head = await session.head()
    names = list(await session.refs())
    width = max(map(len, names), default=0)
    for name in names:
        mark, style = ("*", "bold cyan") if name == head.ref else (" ", "")
        show([styled((f"{mark} {name:{width}}  ", style)) + await _last_words(session, name)])
    if head.ref is None:
        say(await describe_head(session))
    kept = await session.kept()
    if kept:
        say("\nWork on no branch, with the command that gives it one:")
    for tip in kept:
        show([styled("  ") + await _last_words(session, tip), styled("    ", fork_command(tip))])


async def describe_head(session: Session) -> str:
    head = await session.head()
    if head.ref:
        return f"On the branch {head.ref}."
    at = f"the entry {head.target_id[:8]}" if head.target_id else "an empty conversation"
    return f"At {at}, on no branch. `fork NAME` starts one here."


def fork_command(tip: str) -> str:
    """Return a command, ready to paste, that starts a branch at `tip` in this store."""
    locator = StoreLocator.current()
    return shlex.join(["apeira", *locator.options, "fork", "NAME", "--from", tip[:12]])


async def _last_words(session: Session, target: str) -> Text:
    said = [row for row in render.rows(await session.path(target)) if row.kind != "event"]
    return said[-1].brief() if said else styled(("(empty)", "dim"))


def _moved(result: MoveResult) -> str:
    return count(len(result.entries), "entry", "entries")
