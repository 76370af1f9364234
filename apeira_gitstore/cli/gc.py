"""`apeira gc`."""

import click

from apeira_gitstore.cli.output import say
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator


@click.command()
@with_locator
async def gc(locator: StoreLocator) -> None:
    """Shrink the store, with `git gc`.

    It is safe beside writers, and forgets nothing.
    """
    async with locator.store() as store:
        before, after = await store.gc()
    say(f"The objects took {before / 1e6:.1f} MB, and now take {after / 1e6:.1f} MB.")
