"""`apeira clone`: clone a URL, or copy this store."""

import re
from pathlib import Path

import click

from apeira import jsonl
from apeira_gitstore import clone_store, git_storage
from apeira_gitstore.cli.output import count, say
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.cli.sync import may_prompt
from apeira_gitstore.format.addresses import is_url
from apeira_gitstore.locator.stores import is_repository


@click.command()
@click.argument("first", metavar="[URL]")
@click.argument("second", metavar="[DESTINATION]", required=False)
@click.option("--all", "everything", is_flag=True, help="Copy every branch.")
@click.option("--ref", "refs", metavar="NAME", multiple=True, help="Copy this branch too.")
@click.option("--bare", is_flag=True, help="Create a store with no working tree.")
@with_locator
async def clone(
    locator: StoreLocator,
    first: str,
    second: str | None,
    everything: bool,
    refs: tuple[str, ...],
    bare: bool,
) -> None:
    """Clone the store at URL, or copy this one.

    With URL, take every branch into DESTINATION, else into -C, else into a folder of the same
    name. With DESTINATION alone, copy the current branch to a new store or a .jsonl file.
    """
    if second is not None or _is_address(first):
        if refs:
            raise click.UsageError("A clone of a URL takes every branch. Leave out --ref.")
        destination = Path(second or locator.given or _name_in(first))
        store = await clone_store(
            first,
            destination,
            namespace=locator.given_namespace,
            bare=bare,
            interactive=may_prompt(),
        )
        async with store:
            branches = len(await store.backend.query(lambda view: view.names()))
    else:
        destination = Path(first)
        is_log = destination.suffix == ".jsonl"
        copy = jsonl(destination) if is_log else git_storage(destination, bare=bare)
        async with locator.session() as session:
            current = (await session.head()).ref
            chosen = [*refs, current] if current else refs
            made = await session.clone(copy, refs="all" if everything else chosen)
            branches = len(await made.refs())
    say(f"Created {destination.absolute()} with {count(branches, 'branch', 'branches')}.")


def _is_address(text: str) -> bool:
    """Whether `text` is a source to clone: a URL (colon before any slash), repository or bundle."""
    path = Path(text)
    is_source = is_url(text) or path.is_file() or is_repository(path)
    return bool(is_source) and path.suffix != ".jsonl"


def _name_in(url: str) -> str:
    path = re.sub(r"[?#].*|/*(\.git|\.bundle)?/*$", "", url)
    if name := re.split(r"[/:@]", path)[-1].strip("."):
        return name
    raise click.UsageError("Name a DESTINATION too.")
