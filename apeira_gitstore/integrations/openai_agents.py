"""`GitSession`: the OpenAI Agents SDK's `Session`, on Git."""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from agents.items import ModelResponse, TResponseInputItem
from agents.memory import SessionSettings
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.result import RunResultBase

from apeira import AgentEntry, SessionError, entry
from apeira.backend import (
    Change,
    Node,
    ReadCache,
    Record,
    View,
    billing_meta,
    grouped,
    hide_entry,
    without_hidden,
)
from apeira_gitstore.format.framework_names import OPENAI_AGENTS, SESSION_ID, session_name
from apeira_gitstore.integrations.timeline import Place, store_at
from apeira_gitstore.sources.common.conversation import MAIN, present

_OTHER_ITEM = "openai-agents/item"
_USAGE = "openai-agents.usage"


@dataclass
class _Snapshot:
    """What the SDK's compaction asks of a session, to replace its last items in one step."""

    items: list[TResponseInputItem]
    complete: bool
    replace_suffix: Callable[[int, list[TResponseInputItem]], Awaitable[bool]]
    replacement_tail: None = None
    tail_id: None = None


class GitSession:
    """A `Session` for the OpenAI Agents SDK that keeps its items in Git.

    It replaces `SQLiteSession`. `path` is a folder or a `GitStore`. Sync this conversation through
    the attribute `store`.
    """

    def __init__(
        self,
        session_id: str | int,
        path: Place,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        self.session_id = str(session_id)
        self.session_settings: SessionSettings | None = coerce_session_settings(
            session_settings or {}
        )
        self._sessions = store_at(path, OPENAI_AGENTS, self.session_id)
        self.store = self._sessions.within(session_name(self.session_id))
        self._read_cache = ReadCache()

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the last `limit` items, or by default as many as `session_settings` allows."""
        items = [each.data for each in await self.store.backend.query(self._items)]
        count = resolve_session_limit(limit, self.session_settings)
        if count is None or not 0 <= count < len(items):
            return items
        items = items[len(items) - count :]
        # The SDK passes a limit only where it wants the exact tail, or drops orphans itself.
        return _without_orphaned_results(items) if limit is None else items

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """Append items to the conversation's active branch."""
        await self._append([_record(item) for item in items])
        if items and session_name(self.session_id) != self.session_id:  # A purge finds it by this.
            await self.store.update_info(meta={SESSION_ID: self.session_id})

    async def pop_item(self) -> TResponseInputItem | None:
        """Hide the last item and return it. It stays in the history."""
        hidden = await self._hide("pop", lambda view: self._items(view)[-1:])
        return hidden[0].data if hidden else None

    async def clear_session(self) -> None:
        """Hide every item, and every summary of them. They stay in the history."""
        await self._hide("clear", lambda view: self._items(view, "compact"))

    async def record_run(self, result: RunResultBase, *, model: str | None = None) -> None:
        """Store the tokens of a finished run's requests. `model` defaults to its last agent's.

        A request that has been recorded is skipped, as when a run goes on after an approval.
        """
        if not model:
            chosen = result.last_agent.model
            model = chosen if isinstance(chosen, str) else getattr(chosen, "model", None)
        events = [_usage_event(response, model) for response in result.raw_responses]

        def rule(view: View) -> Change:
            _, tip = _active_branch(view)
            stored = self._read_cache.entries(tip)
            known = {each.data.get("request") for each in stored if _is_usage_event(each)}
            new = [Record.of(each) for each in events if each.data["request"] not in known]
            return _appending(view, new) if new else Change("append")

        await self.store.backend.update(rule)

    async def purge(self) -> None:
        """Delete this conversation and destroy its items, hidden ones included."""
        await self._sessions.purge(session_name(self.session_id), missing_ok=True, nested=False)
        self._read_cache = ReadCache()

    def close(self) -> None:
        """Do nothing, as writes are already durable. For compatibility with `SQLiteSession`."""

    async def _get_compaction_snapshot(self, limit: int, **_: object) -> _Snapshot:
        """Let the SDK compact a session of which the model has seen only the end."""
        entries = await self.store.backend.query(self._items)
        last = entries[max(0, len(entries) - limit) :]

        async def replace_suffix(start: int, summary: list[TResponseInputItem]) -> bool:
            replaced = last[start:]
            records = [_record(each) for each in summary]

            def rule(view: View) -> Change:
                if not replaced or self._items(view)[-len(replaced) :] != replaced:
                    return Change("append")
                return _appending(view, [Record.of(hide_entry("compact", replaced)), *records])

            return not (await self.store.backend.update(rule)).is_empty

        return _Snapshot([each.data for each in last], len(entries) <= limit, replace_suffix)

    async def _append(self, records: Sequence[Record]) -> None:
        if records:
            await self.store.backend.update(lambda view: _appending(view, records))

    async def _hide(
        self, operation: str, choose: Callable[[View], list[AgentEntry]]
    ) -> list[AgentEntry]:
        hidden: list[AgentEntry] = []

        def rule(view: View) -> Change:
            hidden[:] = choose(view)
            records = [Record.of(hide_entry(operation, hidden))]
            return _appending(view, records) if hidden else Change("append")

        await self.store.backend.update(rule)
        return hidden

    def _items(self, view: View, *other_types: str) -> list[AgentEntry]:
        """Return the active branch's visible items, and its entries of the other types."""
        _, tip = _active_branch(view)
        entries = without_hidden(self._read_cache.entries(tip))
        types = ("input", _OTHER_ITEM, *other_types)
        return [each for each in entries if each.type in types]


def _usage_event(response: ModelResponse, model: object) -> AgentEntry:
    usage = response.usage
    tokens = present(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cached_tokens=usage.input_tokens_details.cached_tokens,
        reasoning_tokens=usage.output_tokens_details.reasoning_tokens,
    )
    meta = present(model=str(model) if model else None, usage=tokens)
    meta |= billing_meta(getattr(usage.input_tokens_details, "cache_write_tokens", 0))
    return entry("event", {"type": _USAGE, "request": _key_of(response)}, meta=meta)


def _is_usage_event(each: AgentEntry) -> bool:
    return each.type == "event" and isinstance(each.data, dict) and each.data.get("type") == _USAGE


def _key_of(response: ModelResponse) -> str:
    """Identify a request by the provider's id, or where there is none, by a mark on the object."""
    if response.response_id and response.response_id != FAKE_RESPONSES_ID:
        return response.response_id
    return str(vars(response).setdefault("_apeira_key", uuid.uuid4()))


def _active_branch(view: View) -> tuple[str, Node]:
    head = view.head()
    name = head if isinstance(head, str) else MAIN
    return name, view.branch(name) or view.root


def _appending(view: View, records: Sequence[Record]) -> Change:
    name, tip = _active_branch(view)
    return Change("append", {name: tip.extended(grouped(records))})


def _without_orphaned_results(items: list[Any]) -> list[TResponseInputItem]:
    """Drop the results whose calls the limit has cut off."""

    def is_result(item: Any) -> bool:
        return str(item.get("type")).endswith("_output") and "call_id" in item

    calls = {each.get("call_id") for each in items if not is_result(each)}
    return [each for each in items if not is_result(each) or each["call_id"] in calls]


def _record(item: TResponseInputItem) -> Record:
    try:
        return Record.of(entry("input", item))
    except SessionError:  # The SDK allows items that are not valid inputs for Apeira.
        return Record.of(entry(_OTHER_ITEM, item))
