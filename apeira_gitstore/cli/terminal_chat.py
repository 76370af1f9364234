"""A chat in a terminal: its settings, its turns, approvals, and Ctrl-C to interrupt."""

import asyncio
import signal
import sys
import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, Self

import click

import apeira
from apeira import (
    AbortError,
    AgentEntry,
    AgentInput,
    ApeiraError,
    ContextOverflowError,
    Decision,
    ModelError,
    Plugin,
    Session,
    TurnResult,
)
from apeira.backend import Item, hide_entry, printable
from apeira_gitstore import GitStore
from apeira_gitstore.cli.chat_settings import CHANNEL, ChatSettings, choose, recorded_in, trust
from apeira_gitstore.cli.output import note
from apeira_gitstore.cli.reply_printer import ReplyPrinter
from apeira_gitstore.cli.targets import as_target
from apeira_gitstore.format import items
from apeira_gitstore.format.injected import is_prompt

_SETTINGS = ("model", "baseUrl", "api", "instructions", "contextLength")
_NOTHING_GIVEN = dict.fromkeys(("model", "base_url", "api", "instructions"))


class TerminalChat:
    """Runs an agent's turns for a person at a terminal. `attachments` go with the next prompt."""

    def __init__(
        self,
        store: GitStore,
        session: Session,
        plugins: Sequence[Plugin],
        settings: ChatSettings,
        configured: Mapping[str, str | None],
    ) -> None:
        self.session = session
        self.settings = settings
        self.attachments: list[Item] = []
        self._store = store
        self._configured = configured
        length = configured["contextLength"] or "128000"
        if not length.isdecimal() or int(length) == 0:
            raise click.ClickException("Set apeira.contextLength to a number of tokens.")
        self._agent = apeira.create_agent(
            runner=settings.runner(),
            storage=session.storage,
            plugins=[session.plugin, apeira.compact(context_length=int(length)), *plugins],
        )
        self._printer = ReplyPrinter()
        self._agent.subscribe("apeira", self._printer)

    @classmethod
    async def open(
        cls,
        store: GitStore,
        session: Session,
        plugins: Sequence[Plugin],
        given: Mapping[str, Any],
        is_new: bool,
    ) -> Self:
        configured = await store.backend.run(
            lambda history: {key: history.settings.get("apeira", key) for key in _SETTINGS}
        )
        recorded = recorded_in(await session.path())
        if is_new:
            settings = choose(given, {}, configured.get, previous=recorded)
        else:
            settings = choose(given, recorded, configured.get)
        terminal = cls(store, session, plugins, settings, configured)
        if is_new:
            await terminal.begin_another()
        return terminal

    async def __aenter__(self) -> Self:
        await self._agent.init()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._agent.stop()

    @property
    def description(self) -> str:
        return f"{self.settings.model} at {self.settings.host}"

    def use_model(self, model: str) -> None:
        self.settings = replace(self.settings, model=model)

    async def begin_another(self) -> None:
        name = f"chat-{time.strftime('%Y-%m-%d')}-{uuid.uuid4().hex[:6]}"
        await self.session.checkout(None)
        await self.session.fork(f"{name}/main")
        note(f"Began the conversation {name}.")

    async def checkout(self, target: str) -> None:
        """Move to a target, and take up the settings that the conversation has there."""
        own_branch = await self.branch_name(target)
        is_own = own_branch in await self.session.refs()
        target = own_branch if is_own else await as_target(self._store, target)
        if own := recorded_in(await self.session.path(target)):
            given = dict(_NOTHING_GIVEN)
            if own.get("base_url") == self.settings.for_history()["base_url"]:
                # Ours may have a login, which the record leaves out.
                given["base_url"] = self.settings.base_url
            self.settings = choose(given, own, self._configured.get)
        await self.session.checkout(target)

    async def branch_name(self, name: str) -> str:
        """Return the full name that keeps a new branch in the current conversation."""
        head = (await self.session.head()).ref or ""
        return name if "/" in name else head[: head.rfind("/") + 1] + name

    async def turn(self, text: str | None) -> bool:
        """Run a turn. Return `False` if the user interrupted it, and raise if it failed."""
        parts, self.attachments = self.attachments, []
        prompt: Any = None
        if text is not None:
            prompt = items.message("user", [items.text_part(text), *parts])
        try:
            result = await self._answer(prompt, has_attachments=bool(parts))
            await self._ask_about_calls(result)
        except AbortError:
            note("Interrupted.")
            return False
        self._printer.check()
        return True

    async def take_up_waiting_calls(self) -> None:
        if await self._agent.pending():
            try:
                await self.turn(None)
            except ApeiraError as error:
                note(f"Error: {error} To approve an MCP tool, pass --mcp again.", "red")

    async def retry(self) -> None:
        """Resume a failed turn, or answer the last prompt again, forking to keep any answer."""
        path = await self.session.path()
        asked = _last_prompt(path)
        if not asked:
            note("There is no prompt to answer again.")
            return
        if path[-1].id != asked.id and not _is_failure(path[-1]):
            taken = await self.session.refs()
            stem = await self.branch_name("retry")
            candidates = (f"{stem}-{number}" for number in count(1))
            name = next(each for each in candidates if each not in taken)
            await self.session.fork(name, from_=asked.id)
            note(f"Answering again on the new branch {name}.")
        await self.turn(None)

    async def _answer(self, prompt: AgentInput | None, has_attachments: bool) -> TurnResult:
        """Run a turn. A prompt that the server cannot take is hidden, so that later ones can go."""
        try:
            try:
                return await self._run(prompt)
            except ContextOverflowError:  # The agent has compacted since.
                return await self._run(None)
        except ModelError as error:
            is_refused = has_attachments and error.status in (400, 413, 415, 422, 500)
            if is_refused or isinstance(error, ContextOverflowError):
                await self._hide_last_prompt()
            raise

    async def _hide_last_prompt(self) -> None:
        path = await self.session.path()
        asked = _last_prompt(path)
        turn = path[path.index(asked) :] if asked else []
        # The summaries that were written to make room for it are not needed either.
        refused = (each for each in turn if each.type in ("input", "compact"))
        await self.session.storage.append(hide_entry("refused", refused))
        note("That message stays in the history, but will not be sent again.")

    async def _ask_about_calls(self, result: TurnResult) -> None:
        while result.stop_reason == "approval":
            call, *_ = await self._agent.pending()
            if not sys.stdin.isatty():
                note(f"{call.name} waits. To decide, run `apeira chat --mcp FILE` in a terminal.")
                return
            try:
                is_approved = click.confirm(
                    printable(f"Run {call.name}({call.arguments})?"), err=True
                )
            except click.Abort:
                raise AbortError from None
            decide = apeira.approve if is_approved else apeira.reject
            result = await self._run(decide(call.call_id))
        if result.stop_reason != "stop":
            note(f"The reply stopped early ({result.stop_reason}).")
        elif not result.text:
            note("The model sent an empty reply.")

    async def _run(self, input: AgentInput | Decision | None) -> TurnResult:
        agent = self._agent
        settings = self.settings
        loop = asyncio.get_running_loop()
        agent.runner = settings.runner()
        agent.instructions = settings.instructions
        trust(settings)
        path = await self.session.path()
        recorded = recorded_in(path)
        current = settings.for_history()
        if recorded != current:
            if _last_prompt(path) and recorded.get("base_url") != current["base_url"]:
                note(f"This conversation goes on with {self.description}.")
            agent.save_with_next_write(CHANNEL, current)
        loop.add_signal_handler(signal.SIGINT, agent.interrupt)
        try:
            return await apeira.run(agent, input)
        finally:
            loop.remove_signal_handler(signal.SIGINT)


def _last_prompt(path: Sequence[AgentEntry]) -> AgentEntry | None:
    for entry in reversed(path):
        if entry.type == "input" and is_prompt(entry.data, entry.meta):
            return entry
    return None


def _is_failure(last: AgentEntry) -> bool:
    return last.type == "event" and isinstance(last.data, dict) and "error" in last.data
