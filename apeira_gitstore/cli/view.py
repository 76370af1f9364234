"""`apeira view`."""

import asyncio
import signal
import sys
import tempfile
import threading
from pathlib import Path

import click

from apeira_gitstore import GitStore
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.cli.importing import personal_option, tell_what_was_left_out
from apeira_gitstore.cli.integrity import tell_of_credentials
from apeira_gitstore.cli.output import count, json_option, note, progress_bar, say, show_json
from apeira_gitstore.cli.parameters import Target
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.cli.targets import conversation_and_branch
from apeira_gitstore.viewer.page import Written, command_for, write_page
from apeira_gitstore.viewer.selection import Part

_STOPS = (signal.SIGINT, signal.SIGTERM)


@click.command()
@click.argument("name", required=False, type=Target())
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write this file. Default: one in the store's cache.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="N",
    help="Serve on this port, also without a terminal. 0 is any that is free.",
)
@click.option(
    "--open/--no-open", "launch", default=True, help="Open it in a browser. Default: yes."
)
@personal_option
@json_option
@with_locator
async def view(
    locator: StoreLocator,
    name: str | None,
    output: Path | None,
    port: int | None,
    launch: bool,
    personal: bool,
    as_json: bool,
) -> None:
    """Browse the conversations as they go on, or write them to one HTML file.

    On a terminal, it serves the store to your browser until you press Ctrl-C. With -o or --json,
    or in a pipe, it writes a file. With NAME, the file has only that conversation or branch and
    its subagents, to share.
    """
    wants_a_file = bool(name or output)
    if port is not None and wants_a_file:
        raise click.UsageError("--port serves the whole store. Leave out NAME and -o.")
    if port is not None or (sys.stdout.isatty() and not wants_a_file and not as_json):
        async with locator.store() as store:
            await _serve(store, _command(locator, store), port or 0, launch, as_json)
        return
    async with (await locator.having(name)).readable_part() as store:
        context = None if personal else PersonalContext()
        part = Part(*await conversation_and_branch(store, name), context) if name else None
        with progress_bar("Reading") as progress:
            path, written = await write_page(
                store, output and output.absolute(), _command(locator, store), part, progress
            )
        if as_json:
            show_json({"path": str(path), "conversations": written.conversations})
        else:
            say(f"Wrote {path}")
            note(_what_it_holds(written, part, store.namespace))
        tell_of_credentials(sorted(written.credentials))
        tell_what_was_left_out(context)
        if launch:
            _open(path, "file")


async def _serve(
    store: GitStore, command: list[str], port: int, launch: bool, as_json: bool
) -> None:
    from apeira_gitstore.viewer.server import Viewer  # Slow to import.

    viewer = Viewer(store, command, port)
    serving = asyncio.create_task(viewer.serve())
    # Once it has shut down, the server raises the signal again. Stopping it is no failure.
    for each in _STOPS:
        signal.signal(each, lambda *_: None)
    await asyncio.sleep(0)  # From here on, the server hears the signals.
    if as_json:
        show_json({"url": viewer.url})
    else:
        say(f"Serving {store.path} at {viewer.url}")
        note("Anyone on this machine who has that address can read the store. Ctrl-C stops it.")
    # Other users can read a browser's command line, so it gets a private file that leads on.
    with tempfile.NamedTemporaryFile("w", prefix="apeira-", suffix=".html", buffering=1) as file:
        file.write(f'<!doctype html><meta http-equiv="refresh" content="0; url={viewer.url}">\n')
        if launch:  # Some browsers return only when they are closed.
            threading.Thread(target=_open, args=(Path(file.name), "address"), daemon=True).start()
        await serving
    for each in _STOPS:  # Closing the store may wait for long work, which one more then ends.
        signal.signal(each, signal.SIG_DFL)


def _command(locator: StoreLocator, store: GitStore) -> list[str]:
    """Return how a command that the page suggests begins. The user's own store needs no name."""
    if not locator.options and store.path == locator.settings.own_store.path:
        return ["apeira"]
    return command_for(store)


def _what_it_holds(written: Written, part: Part | None, namespace: str | None) -> str:
    if part is None:
        amount = count(len(written.conversations), "conversation", "conversations")
        scope = f"all of {namespace}" if namespace else "the whole store"
        return (
            f"It holds {scope}: {amount}, with deleted work and any personal context. "
            "NAME writes one to share."
        )
    name, *subagents = written.conversations
    if part.branch:
        named = "the branch " + "/".join(filter(None, [name, part.branch]))
    elif name:
        named = f"every branch of {name}"
    else:
        named = "every branch that is outside a namespace"
    if subagents:
        named += f", with {count(len(subagents), 'subagent', 'subagents')}"
    told = f"It holds {named}, and nothing else."
    if written.left_out:
        others = count(written.left_out, "conversation", "conversations")
        told += f" Left out: {others} inside it that none of its calls is known to have started."
    if written.cut_short:
        subagents_cut = count(written.cut_short, "subagent", "subagents")
        told += f" Cut short: {subagents_cut}, at a message that none of its calls sent."
    return told


def _open(file: Path, what: str) -> None:
    import webbrowser

    if not webbrowser.open(file.as_uri()):
        note(f"No browser could be started. Open the {what} yourself.")
