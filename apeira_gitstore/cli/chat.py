"""`apeira chat`."""

import sys

import click

import apeira
from apeira.backend import Summaries
from apeira_gitstore import auto_sync
from apeira_gitstore.cli.conversation import TerminalChat
from apeira_gitstore.cli.output import note
from apeira_gitstore.cli.store_locator import StoreLocator, with_locator

_RUNNERS = {"responses": apeira.responses, "chat": apeira.chat}
_INTERRUPTED = 130


@click.command()
@click.argument("prompt", required=False)
@click.option(
    "--model", envvar="APEIRA_MODEL", default="gpt-5.5", show_default=True, show_envvar=True
)
@click.option("--base-url", metavar="URL", help="Default: $OPENAI_BASE_URL, else OpenAI's.")
@click.option(
    "--api",
    type=click.Choice(list(_RUNNERS)),
    envvar="APEIRA_API",
    default="responses",
    show_default=True,
    show_envvar=True,
)
@click.option("--instructions", default="", help="The system prompt.")
@click.option("--sync", is_flag=True, help="Pull before each turn, and push after it.")
@with_locator
async def chat(
    locator: StoreLocator,
    prompt: str | None,
    model: str,
    base_url: str | None,
    api: str,
    instructions: str,
    sync: bool,
) -> None:
    """Talk to a model on the current branch.

    With PROMPT or piped input, run one turn. The API key comes from $OPENAI_API_KEY.
    """
    runner = _RUNNERS[api](model, base_url=base_url)
    text = _single_prompt(prompt)
    async with locator.creating() as store:
        if sync and (await store.status(fetch=False)).remote is None:
            await store.pull()  # Fail now, with advice on adding a remote.
        session = apeira.create_session(store, default_ref="main")
        agent = apeira.create_agent(
            instructions=instructions,
            runner=runner,
            storage=session.storage,
            plugins=[session.plugin, Summaries(), *([auto_sync(store)] if sync else [])],
        )
        async with agent:
            conversation = TerminalChat(agent, session)
            if text is None:
                from apeira_gitstore.cli.repl import repl  # The line editor is slow to import.

                note(f"{model}, recorded in {locator.path}. /help lists the commands.")
                await repl(conversation)
            elif not await conversation.turn(text):
                raise click.exceptions.Exit(_INTERRUPTED)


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
