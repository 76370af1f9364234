"""Running turns in a terminal, with streamed output and Ctrl-C to interrupt."""

import asyncio
import os
import signal
import sys
from itertools import count

import click

from apeira import AbortError, Agent, AgentEntry, AgentEvent, Session, run, user
from apeira.backend import kind_of, printable
from apeira_gitstore.cli.output import note


class TerminalChat:
    def __init__(self, agent: Agent, session: Session) -> None:
        self.session = session
        self._agent = agent
        agent.subscribe("apeira", _print_event)

    async def turn(self, text: str | None) -> bool:
        """Run a turn. Return `False` if the user interrupted it, and raise if it failed."""
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGINT, self._agent.interrupt)
        try:
            result = await run(self._agent, None if text is None else user(text))
        except AbortError:
            note("Interrupted.")
            return False
        finally:
            loop.remove_signal_handler(signal.SIGINT)
        if result.stop_reason != "stop":
            note(f"The reply stopped early ({result.stop_reason}).")
        elif not result.text:
            note("The model sent an empty reply.")
        return True

    async def retry(self) -> None:
        """Resume a failed turn, or answer the last prompt again, forking to keep any answer."""
        path = await self.session.path()
        asked = [each for each in path if each.type == "input" and kind_of(each.data) == "user"]
        if not asked:
            note("There is no prompt to answer again.")
            return
        if path[-1].id != asked[-1].id and not _is_failure(path[-1]):
            taken = await self.session.refs()
            name = next(name for n in count(1) if (name := f"retry-{n}") not in taken)
            await self.session.fork(name, from_=asked[-1].id)
            note(f"Answering again on the new branch {name}.")
        await self.turn(None)


def _is_failure(last: AgentEntry) -> bool:
    return last.type == "event" and isinstance(last.data, dict) and "error" in last.data


def _print_event(event: AgentEvent) -> None:
    if event.type == "text.delta":
        _write(event.delta)
    elif event.type == "text.done":
        _write("\n")
    elif event.type == "reasoning.delta" and sys.stderr.isatty():
        note(event.delta, end="")
    elif event.type == "reasoning.done" and sys.stderr.isatty():
        note("")
    elif event.type == "tool-call.done":
        note(f"{event.name}({event.arguments})")


def _write(text: str) -> None:
    try:
        click.echo(printable(text), nl=False)
    except BrokenPipeError:  # The pipe has closed, but the reply should still be recorded.
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
