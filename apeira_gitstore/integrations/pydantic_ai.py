"""`GitConversationStore`: pydantic-ai's `ConversationStore`, on Git."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

from apeira.backend import Change, Node
from apeira_gitstore.format.framework_names import id_in
from apeira_gitstore.integrations.native import Native, damaged
from apeira_gitstore.integrations.pydantic_ai_messages import Values, decode, encode, entries_for
from apeira_gitstore.integrations.timeline import Conversations, Draft, Place, Timeline
from apeira_gitstore.sources.common.conversation import MAIN, milliseconds

_MESSAGE = "pydantic-ai.message"
_RECORD = "pydantic-ai.record"
_DETAILS = {"title": "given_title", "metadata": "metadata"}  # Their keys in a conversation's meta.
_REMEMBERED_ENTRIES = 10_000


_VALUES = Values()
_RECORDS = TypeAdapter(ConversationRecord)


class _Log(Timeline):
    """One conversation's messages by pydantic-ai's ids, and the versions of its record."""

    def __init__(self) -> None:
        super().__init__()
        self.entries: dict[str, Native] = {}
        self._records_of: dict[str, dict[str, Native]] = {}
        self._replaced: set[str] = set()

    def note(self, native: Native) -> None:
        if native.kind == _MESSAGE:
            self.entries[native.value["id"]] = native
        elif native.kind == _RECORD:
            value = native.value
            # A fork's commits also hold the records of its source.
            versions = self._records_of.setdefault(value["record"]["conversation_id"], {})
            versions[native.id] = native
            self._replaced.update(value["replaces"])
            for id in self._replaced.intersection(versions):
                del versions[id]

    def versions(self, conversation_id: str) -> list[Native]:
        """List the records that none replaces, the latest last: one for each machine that saved.

        Those of another scope than the latest are left out, since they are someone else's.
        """
        found = self._records_of.get(conversation_id, {}).values()
        ordered = sorted(found, key=lambda each: (each.written, each.id))
        scopes = [each.value["record"]["scope"] for each in ordered]
        return [each for each, scope in zip(ordered, scopes, strict=True) if scope == scopes[-1]]

    def record(self, conversation_id: str) -> ConversationRecord | None:
        """Return the latest record, with the other machines' histories among its `branches`."""
        values = (_VALUES.decode(each.value["record"]) for each in self.versions(conversation_id))
        records = [_RECORDS.validate_python(each) for each in values]
        if not records:
            return None
        *others, record = records
        for other in others:
            heads = dict.fromkeys([*record.branches, *other.branches, other.head_id])
            record.branches = [head for head in heads if head and head != record.head_id]
            waiting = record.branch_deferred_tool_requests
            waiting |= other.branch_deferred_tool_requests
            if other.head_id and other.deferred_tool_requests:
                waiting[other.head_id] = other.deferred_tool_requests
        return record

    def history(self, head_id: str | None, limit: int | None) -> list[dict[str, Any]]:
        """Return the stored messages up to `head_id`, oldest first, or only the last `limit`."""
        found: list[dict[str, Any]] = []
        while head_id and len(found) != limit:
            if head_id not in self.entries or len(found) > len(self.entries):
                raise damaged(head_id)
            value = self.entries[head_id].value
            found.append(value)
            head_id = value["parent"]
        return found[::-1]


class GitConversationStore(ConversationStore):
    """A `ConversationStore` for pydantic-ai that keeps its conversations in Git.

    `path` is a folder or a `GitStore`. Each conversation is named `pydantic-ai/<conversation_id>`.
    Sync them through the attribute `store`.
    """

    def __init__(self, path: Place) -> None:
        self._logs = Conversations(path, "pydantic-ai", _Log)
        self._last_seen_in: OrderedDict[str, str] = OrderedDict()  # Conversation names by entry id.
        self.store = self._logs.store

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        name = await self._logs.name_of(conversation_id)
        record = await self._logs.read(name, lambda log: log.record(conversation_id))
        if record is None:
            return None
        info = await self._logs.conversation(name).info()
        meta = info.meta if info else {}
        self._remember(name, [record.head_id, *record.branches])
        details = {field: _VALUES.decode(meta.get(key)) for field, key in _DETAILS.items()}
        return replace(record, **details)

    async def read_records(
        self, *, scope: str | None = None, limit: int | None = None
    ) -> Sequence[ConversationRecord]:
        records = [await self.read_record(id_in(name)) for name in await self._logs.names()]
        found = [each for each in records if each and scope in (None, each.scope)]
        return sorted(found, key=lambda each: each.updated_at, reverse=True)[:limit]

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def read_history(
        self, head_id: str | None, *, limit: int | None = None
    ) -> list[ConversationEntry]:
        """Read the entries up to one, or raise `KeyError` if no conversation has it."""
        if head_id is None or limit == 0:
            return []
        async for name in self._likely_holders(head_id):
            values = await self._logs.read(
                name, lambda log: log.history(head_id, limit) if head_id in log.entries else []
            )
            if values:
                self._remember(name, [values[0]["parent"]])
                return await asyncio.to_thread(_entries_from, values)
        raise KeyError(head_id)

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        id = record.conversation_id
        name = await self._logs.name_of(id)
        start = new_entries[0].parent_id if new_entries else record.head_id
        stored = _VALUES.encode(_RECORDS.dump_python(replace(record, title=None, metadata=None)))
        messages = [(_value_of(each), each.message) for each in new_entries]

        def rule(log: _Log, draft: Draft) -> Change:
            current = log.record(id)
            revision = current.revision if current else None
            if revision != expected_revision:
                raise ConversationConflict(id)
            if start and start not in log.entries:
                raise ConversationConflict(id)
            message_ends = {each.id for each in log.entries.values()}
            start_id = log.entries[start].id if start else None
            draft.continue_after(start_id, lambda each: each.id in message_ends)
            for value, message in messages:
                seconds = message.timestamp.timestamp() if message.timestamp else None
                draft.add(_MESSAGE, value, entries_for(message), milliseconds(seconds))
            replaced = [each.id for each in log.versions(id)]
            draft.add(_RECORD, {"record": stored, "replaces": replaced})
            return draft.change()

        async with self._locked(name):
            if start and expected_revision is None:
                await self._share_history(record, start)
            await self._logs.write(name, rule)
            if expected_revision is None and (record.title or record.metadata is not None):
                await self._store_details(
                    name, {"title": record.title, "metadata": record.metadata}
                )

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        name = await self._logs.name_of(conversation_id)
        async with self._locked(name):
            record = await self._expect(conversation_id, expected_revision)
            if any(getattr(record, key) != value for key, value in (expected or {}).items()):
                raise ConversationConflict(conversation_id)
            await self._store_details(name, details)
            return await self._expect(conversation_id, expected_revision)

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        """Purge a conversation. The messages that a fork shares stay with the fork."""
        async with self._locked(await self._logs.name_of(conversation_id)):
            await self._expect(conversation_id, expected_revision)
            await self._logs.purge_ids(conversation_id)

    async def _expect(self, conversation_id: str, revision: str) -> ConversationRecord:
        record = await self.read_record(conversation_id)
        if record is None or record.revision != revision:
            raise ConversationConflict(conversation_id)
        return record

    async def _store_details(self, name: str, details: ConversationDetails) -> None:
        meta = {_DETAILS[key]: _VALUES.encode(value) for key, value in details.items()}
        await self._logs.conversation(name).update_info(title=details.get("title", ...), meta=meta)

    async def _share_history(self, fork: ConversationRecord, entry_id: str) -> None:
        """Start a fork's branch at its source's commit of an entry."""
        target = await self._logs.name_of(fork.conversation_id)

        def choose(log: _Log) -> dict[str, Node]:
            return {MAIN: log.node_of(log.entries[entry_id].id)} if entry_id in log.entries else {}

        async for name in self._likely_holders(entry_id, fork.forked_from):
            if await self._logs.start_from(name, target, choose):
                return

    @asynccontextmanager
    async def _locked(self, name: str) -> AsyncIterator[None]:
        """Keep out other writers, in any process, since a record and its details are two refs."""
        while True:
            release = await self._logs.conversation(name).backend.claim(":record")
            if release:
                break
            await asyncio.sleep(0.005)
        try:
            yield
        finally:
            release()

    async def _likely_holders(self, entry_id: str, first: str | None = None) -> AsyncIterator[str]:
        """Yield every conversation's name, starting with those that probably have an entry."""
        likely = [await self._logs.name_of(first)] if first else []
        if last_seen := self._last_seen_in.get(entry_id):
            likely.append(last_seen)
        for name in likely:
            yield name
        for name in await self._logs.names():
            yield name

    def _remember(self, name: str, entry_ids: Sequence[str | None]) -> None:
        for id in filter(None, entry_ids):
            self._last_seen_in.pop(id, None)
            self._last_seen_in[id] = name
        while len(self._last_seen_in) > _REMEMBERED_ENTRIES:
            self._last_seen_in.popitem(last=False)


def _value_of(entry: ConversationEntry) -> dict[str, Any]:
    return {"id": entry.id, "parent": entry.parent_id, "message": encode(entry.message)}


def _entries_from(values: list[dict[str, Any]]) -> list[ConversationEntry]:
    return [
        ConversationEntry(id=each["id"], parent_id=each["parent"], message=decode(each["message"]))
        for each in values
    ]
