"""`apeira gc`."""

import click

from apeira_gitstore.cli.output import say
from apeira_gitstore.cli.place import Place, with_place


@click.command()
@with_place
async def gc(place: Place) -> None:
    """Shrink the store, with `git gc`.

    It is safe beside writers, and forgets nothing.
    """
    async with place.store() as store:
        before, after = await store.gc()
    say(f"The objects took {before / 1e6:.1f} MB, and now take {after / 1e6:.1f} MB.")
