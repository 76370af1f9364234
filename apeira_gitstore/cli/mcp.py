"""`apeira mcp`."""

from pathlib import Path

import click

from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.locator.settings import Destination
from apeira_gitstore.recall.scope import ProjectScope


@click.command()
@click.option("--all-projects", is_flag=True, help="Also those of other projects, unless excluded.")
@with_locator
async def mcp(locator: StoreLocator, all_projects: bool) -> None:
    """Let a coding agent search and read this project's conversations, over MCP.

    It speaks on standard input and output. `capture install` registers it with each program.
    """
    from apeira_gitstore.recall.server import recall_server  # Slow to import.

    is_named = locator.given or locator.given_namespace
    store = Destination(locator.path, locator.namespace) if is_named else None
    await recall_server(ProjectScope(Path.cwd(), all_projects, store)).run_stdio_async()
