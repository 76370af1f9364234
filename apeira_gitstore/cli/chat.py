"""`apeira chat`."""

import base64
import mimetypes
import sys
from pathlib import Path
from typing import Any

import click

import apeira
from apeira.backend import Item
from apeira_gitstore import auto_sync
from apeira_gitstore.cli.chat_settings import RUNNERS
from apeira_gitstore.cli.output import note
from apeira_gitstore.cli.parameters import Target
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator
from apeira_gitstore.cli.targets import as_target
from apeira_gitstore.cli.terminal_chat import TerminalChat
from apeira_gitstore.format import items

_INTERRUPTED = 130
_LARGEST_ATTACHMENT = 20 * 2**20

_file = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command()
@click.argument("prompt", required=False)
@click.option("-c", "--conversation", metavar="NAME", type=Target(), help="Move to this one first.")
@click.option("--new", "is_new", is_flag=True, help="Begin a new conversation.")
@click.option("-m", "--model", help="Default: $APEIRA_MODEL, else gpt-5.5.")
@click.option("--base-url", metavar="URL", help="Default: $OPENAI_BASE_URL, else OpenAI's.")
@click.option(
    "--api", type=click.Choice(list(RUNNERS)), help="Default: $APEIRA_API, else responses."
)
@click.option("-s", "--instructions", help="The system prompt.")
@click.option(
    "-a", "--attach", "files", multiple=True, type=_file, help="A text file, an image or a PDF."
)
@click.option(
    "--mcp",
    metavar="FILE",
    type=_file,
    help="Use the servers of an .mcp.json, asking before each call.",
)
@click.option("--sync", is_flag=True, help="Pull before each turn, and push after it.")
@with_locator
async def chat(
    locator: StoreLocator,
    /,
    prompt: str | None,
    conversation: str | None,
    is_new: bool,
    files: tuple[Path, ...],
    mcp: Path | None,
    sync: bool,
    **given: Any,
) -> None:
    """Talk to a model on the current branch.

    With PROMPT or piped input, run one turn. A conversation keeps its model, server and
    instructions. The API key comes from $OPENAI_API_KEY, or for messages $ANTHROPIC_API_KEY.
    """
    if conversation and is_new:
        raise click.UsageError("Give either --conversation or --new.")
    if given["base_url"]:
        apeira.chat("", base_url=given["base_url"])  # Refuse a bad address before making a store.
    text = _single_prompt(prompt)
    attachments = [*map(_attachment, files)]
    plugins: list[apeira.Plugin] = []
    if mcp:
        plugins.append(apeira.mcp_tools(mcp, needs_approval=True))
    async with locator.creating() as store:
        if sync and (await store.status(fetch=False)).remote is None:
            await store.pull()  # Fail now, with advice on adding a remote.
        session = apeira.create_session(store, default_ref="main")
        if conversation:
            await session.checkout(await as_target(store, conversation))
        if sync:
            plugins.append(auto_sync(store))
        async with await TerminalChat.open(store, session, plugins, given, is_new) as terminal:
            terminal.attachments = attachments
            if text is None:
                from apeira_gitstore.cli.repl import repl  # The line editor is slow to import.

                note(
                    f"{terminal.description}, recorded in {locator.path}. /help lists the commands."
                )
                await repl(terminal)
            elif not await terminal.turn(text):
                raise click.exceptions.Exit(_INTERRUPTED)


def _attachment(file: Path) -> Item:
    if file.stat().st_size > _LARGEST_ATTACHMENT:
        raise click.ClickException(f"{file} is over 20 MiB. Attach a part of it.")
    kind = mimetypes.guess_type(file)[0] or ""
    content = file.read_bytes()
    if kind in ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"):
        return items.media_part(kind, base64.b64encode(content).decode(), file.name)
    try:
        return items.text_part(
            f"\n\nAttached: {file.name}\n{content.decode('utf-8-sig')}".replace("\r\n", "\n")
        )
    except UnicodeDecodeError:
        raise click.ClickException(
            f"{file} is no image, PDF or UTF-8 text. Convert it first."
        ) from None


def _single_prompt(argument: str | None) -> str | None:
    """Join the argument and any piped input into a prompt. `None` means start the REPL."""
    if argument is None and sys.stdin.isatty():
        return None
    try:
        piped = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.ClickException("The piped input is not UTF-8 text. Convert it first.") from None
    parts = (part.strip("\r\n") for part in (argument or "", piped) if part.strip())
    if text := "\n\n".join(parts):
        return text
    raise click.UsageError("The prompt is empty.")
