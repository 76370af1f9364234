"""The REPL of `apeira chat`: line editing and slash commands."""

import re

import click
from prompt_toolkit import PromptSession
from prompt_toolkit.history import InMemoryHistory

from apeira import ApeiraError
from apeira.backend import kind_of, printable, text_of
from apeira_gitstore.cli.branches import describe_head, show_branches
from apeira_gitstore.cli.log import show_conversation
from apeira_gitstore.cli.output import note, say
from apeira_gitstore.cli.terminal_chat import TerminalChat

_HELP = """\
/new                 begin a new conversation
/model [NAME]        show the model, or change it
/fork NAME [TARGET]  start a branch here, or at TARGET
/checkout TARGET     move to a branch or an entry
/branch              list the branches
/log [TARGET]        show the conversation
/retry               answer the last prompt again
/exit                leave, as Ctrl-D does
Ctrl-C interrupts a reply."""


async def repl(conversation: TerminalChat) -> None:
    session = conversation.session
    earlier = await session.build_input()
    prompts = [text_of(item.get("content")) for item in earlier if kind_of(item) == "user"]
    editor: PromptSession[str] = PromptSession(history=InMemoryHistory(prompts))
    await conversation.take_up_waiting_calls()
    ref = (await session.head()).ref
    while True:
        try:
            line = await editor.prompt_async(f"{printable(ref or '(no branch)')}> ")
        except KeyboardInterrupt:
            continue
        except EOFError:
            return
        if line.strip() in ("/exit", "/quit"):
            return
        try:
            if re.match(r"/[a-z]+(\s|$)", line):
                await _command(conversation, line.split())
            elif line.strip():
                await conversation.turn(line)
            ref = (await session.head()).ref
        except (ApeiraError, click.ClickException) as error:
            note(f"Error: {error}", "red")


async def _command(conversation: TerminalChat, words: list[str]) -> None:
    session = conversation.session
    match words:
        case ["/new"]:
            await conversation.begin_another()
        case ["/model"]:
            say(conversation.description)
        case ["/model", model]:
            conversation.use_model(model)
            say(conversation.description)
        case ["/fork", name] | ["/fork", name, _]:
            start = words[2] if len(words) > 2 else None
            await session.fork(await conversation.branch_name(name), from_=start)
            say(await describe_head(session))
        case ["/checkout", target]:
            await conversation.checkout(target)
            say(await describe_head(session))
        case ["/branch"]:
            await show_branches(session)
        case ["/log"]:
            await show_conversation(session, None)
        case ["/log", target]:
            await show_conversation(session, target)
        case ["/retry"]:
            await conversation.retry()
        case ["/help"]:
            say(_HELP)
        case [
            "/new" | "/model" | "/fork" | "/checkout" | "/branch" | "/log" | "/retry" as name,
            *_,
        ]:
            usage = next(line for line in _HELP.splitlines() if line.startswith(name))
            note(f"Usage: {usage}", "red")
        case _:
            note("That is not a command, and was not sent. Start with a space to send it.", "red")
            say(_HELP)
