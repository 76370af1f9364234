"""`GitSession`: the OpenAI Agents SDK's `Session`, on Git. Needs the extra `openai-agents`."""

import os
import re
from collections.abc import Sequence
from typing import Any

from agents.items import TResponseInputItem
from agents.memory import SessionSettings
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit

from apeira import AgentEntry, SessionError, entry
from apeira.backend import Change, ReadCache, Record, View, grouped, hide_entry, without_hidden
from apeira_gitstore.format.imported import digest
from apeira_gitstore.store.git_store import git_storage

_BRANCH = "main"
_OTHER_ITEM = "openai-agents/item"


class GitSession:
    """A replacement for `SQLiteSession`. Sync through `store`, which has its own namespace."""

    def __init__(
        self,
        session_id: str,
        path: str | os.PathLike[str],
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        if os.fspath(path) == ":memory:":
            raise ValueError("A GitSession is kept on disk. Give it the path of a folder.")
        self.session_id = session_id
        self.session_settings: SessionSettings | None = coerce_session_settings(
            session_settings or {}
        )
        self.store = git_storage(path, namespace=_namespace(session_id))
        self._read_cache = ReadCache()

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        items = [each.data for each in await self.store.backend.query(self._visible)]
        limit = resolve_session_limit(limit, self.session_settings)
        return items if limit is None or limit < 0 else items[max(0, len(items) - limit) :]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        if records := [_record(item) for item in items]:
            await self.store.backend.update(lambda view: _appending(view, records))

    async def pop_item(self) -> TResponseInputItem | None:
        """Hide the last item and return it. It stays in the history."""
        hidden = await self._hide("pop", slice(-1, None))
        return hidden[0].data if hidden else None

    async def clear_session(self) -> None:
        await self._hide("clear", slice(None))

    def close(self) -> None:
        """Do nothing, as writes are already durable. For compatibility with `SQLiteSession`."""

    async def _hide(self, operation: str, which: slice) -> list[AgentEntry]:
        hidden: list[AgentEntry] = []

        def rule(view: View) -> Change:
            hidden[:] = self._visible(view)[which]
            records = [Record.of(hide_entry(operation, hidden))]
            return _appending(view, records) if hidden else Change("append")

        await self.store.backend.update(rule)
        return hidden

    def _visible(self, view: View) -> list[AgentEntry]:
        entries = self._read_cache.entries(view.branch(_BRANCH) or view.root)
        return [each for each in without_hidden(entries) if each.type in ("input", _OTHER_ITEM)]


def _appending(view: View, records: Sequence[Record]) -> Change:
    return Change(
        "append", {_BRANCH: (view.branch(_BRANCH) or view.root).extended(grouped(records))}
    )


def _record(item: TResponseInputItem) -> Record:
    try:
        return Record.of(entry("input", item))
    except SessionError:  # The SDK allows items that are not valid inputs for Apeira.
        return Record.of(entry(_OTHER_ITEM, item))


def _namespace(session_id: str) -> str:
    """Map a session id to a unique namespace, even on a case-insensitive file system.

    Ids that need escaping get a digest after a dot, which no plain id contains.
    """
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", session_id):
        return f"agents/{session_id}"
    words = re.sub(r"[\W_]+", "-", session_id.lower())[:40].strip("-") or "chat"
    return f"agents/{words}.{digest(ascii(session_id))}"
