"""`GitSessionStore`: the Claude Agent SDK's `SessionStore`, on Git."""

import re
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from claude_agent_sdk import fold_session_summary
from claude_agent_sdk.types import (
    SessionKey,
    SessionListSubkeysKey,
    SessionStore,
    SessionStoreEntry,
    SessionStoreListEntry,
    SessionSummaryEntry,
)

from apeira import SessionError
from apeira.backend import Change, Node, Record, check_input, json_copy
from apeira_gitstore.format.framework_names import id_in, part_for
from apeira_gitstore.format.imported import digest
from apeira_gitstore.integrations.native import Native
from apeira_gitstore.integrations.timeline import Conversations, Draft, Place, Timeline
from apeira_gitstore.sources.claude_code import lines as claude_lines
from apeira_gitstore.sources.claude_code.lines import LineConverter, as_message, is_message
from apeira_gitstore.sources.common.conversation import NewEntry, milliseconds
from apeira_gitstore.sources.common.source_file import Line

_LINE = "claude-agent-sdk.line"
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, SessionError)


class _Transcript(Timeline):
    """An index of one session's transcript lines: by uuid, by reply, and which are prompts."""

    def __init__(self) -> None:
        super().__init__()
        self.by_uuid: dict[str, list[Native]] = defaultdict(list)
        self.by_reply: dict[str, list[Native]] = defaultdict(list)
        self.prompts: set[str] = set()

    def note(self, native: Native) -> None:
        if native.kind == _LINE:
            line = native.value
            if id := line.get("uuid"):
                self.by_uuid[str(id)].append(native)
            reply = claude_lines.reply_id(line) if is_message(line) else None
            if reply:
                self.by_reply[reply].append(native)
            if _is_prompt(line):
                self.prompts.add(native.id)

    def lines(self) -> list[Any]:
        found = (each for each in self.natives.values() if each.kind == _LINE)
        return [each.value for each in sorted(found, key=lambda each: each.written)]


class GitSessionStore(SessionStore):
    """A `SessionStore` for the Claude Agent SDK that keeps its sessions in Git.

    `path` is a folder or a `GitStore`. Each session is the conversation
    `claude-agent-sdk/<project>/<session_id>`. Sync them through the attribute `store`.
    """

    def __init__(self, path: Place) -> None:
        self._sessions = Conversations(path, "claude-agent-sdk", _Transcript)
        self.store = self._sessions.store

    async def append(self, key: SessionKey, entries: list[SessionStoreEntry]) -> None:
        lines = json_copy(entries, "entries")
        if lines:
            await self._sessions.write(_name(key), partial(_append, lines=lines))
            await self._update_info(key, lines)

    async def load(self, key: SessionKey) -> list[SessionStoreEntry] | None:
        return await self._sessions.read(_name(key), _Transcript.lines) or None

    async def list_sessions(self, project_key: str) -> list[SessionStoreListEntry]:
        sessions: list[SessionStoreListEntry] = []
        for name, part in await self._children(_project_name(project_key)):
            microseconds = await self._sessions.read(name, lambda each: each.last_written)
            if microseconds:
                sessions.append({"session_id": id_in(part), "mtime": microseconds // 1000})
        return sessions

    async def list_session_summaries(self, project_key: str) -> list[SessionSummaryEntry]:
        summaries = []
        for session in await self.list_sessions(project_key):
            key: SessionKey = {"project_key": project_key, "session_id": session["session_id"]}
            summary = fold_session_summary(None, key, await self.load(key) or [])
            summary["mtime"] = session["mtime"]
            summaries.append(summary)
        return summaries

    async def list_subkeys(self, key: SessionListSubkeysKey) -> list[str]:
        return sorted(id_in(part) for _, part in await self._children(_session_name(key)))

    async def delete(self, key: SessionKey) -> None:
        """Purge a session with its subagents, or one subagent."""
        await self._sessions.purge(_name(key), nested=True)

    async def _children(self, parent: str) -> list[tuple[str, str]]:
        """List the conversations directly under a name, each with the last part of its own."""
        names = await self._sessions.names(f"{parent}/")
        return [
            (name, name.rpartition("/")[2]) for name in names if name.rpartition("/")[0] == parent
        ]

    async def _update_info(self, key: SessionKey, lines: Sequence[Line]) -> None:
        """Store the title that these lines give, and tie a subagent to its session."""
        titles = [each["customTitle"] for each in lines if isinstance(each.get("customTitle"), str)]
        if titles:
            await self._sessions.conversation(_name(key)).update_info(title=titles[-1])
        if any("forkedFrom" in each for each in lines):
            await self._sessions.conversation(_name(key)).update_info(meta={"fork": True})
        if key.get("subpath"):
            parent = f"{self.store.namespace}/{_session_name(key)}"
            await self._sessions.conversation(_name(key)).update_info(meta={"parent": parent})


def _append(transcript: _Transcript, draft: Draft, lines: Sequence[Line]) -> Change:
    """Add the lines that are new, each on the branch of its parent. An edited prompt forks."""
    converter = LineConverter()
    added: dict[str, list[Native]] = {}  # By uuid.
    prompts: set[str] = set()  # Among those added.
    replies = {claude_lines.reply_id(each) for each in lines if is_message(each)}
    for reply in filter(None, replies):
        for earlier in transcript.by_reply.get(reply, ()):
            # This tells the converter which of the reply's tokens have been counted already.
            _entries(converter, earlier.value, draft.tip)

    def is_stored_prompt(record: Record) -> bool:
        return record.id in transcript.prompts or record.id in prompts

    def stored(id: object) -> list[Native]:
        return [*transcript.by_uuid.get(str(id), ()), *added.get(str(id), ())] if id else []

    for line in lines:
        if any(each.value == line for each in stored(line.get("uuid"))):
            continue  # The SDK repeats a batch that seemed to fail.
        if parents := stored(line.get("parentUuid")):
            if _is_prompt(line):
                draft.continue_after(parents[-1].id, is_stored_prompt)
            else:
                draft.choose_branch_with(parents[-1].id)
        entries = _entries(converter, line, draft.tip) if is_message(as_message(line)) else []
        native = draft.add(_LINE, line, entries, milliseconds(line.get("timestamp")))
        added.setdefault(str(line.get("uuid")), []).append(native)
        if _is_prompt(line):
            prompts.add(native.id)
    return draft.change()


def _entries(converter: LineConverter, line: Line, before: Node) -> list[NewEntry]:
    """Convert a message. One of an unknown shape gives no entries, and is kept as an event."""
    with suppress(*_MALFORMED):
        entries = converter.entries(as_message(line), before, [])
        first_id = (line.get("forkedFrom") or {}).get("messageUuid") or line.get("uuid")
        for number, each in enumerate(entries):
            if each.type == "input":
                check_input(each.data)
            if first_id:  # A forked session repeats lines, whose tokens must count once.
                each.meta["origin"] = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{first_id} {number}"))
        return entries
    return []


def _is_prompt(line: Line) -> bool:
    if line.get("type") != "user" or not is_message(line) or line.get("isMeta"):
        return False
    content = line["message"].get("content")
    if not isinstance(content, list):
        return True
    return not any(isinstance(each, dict) and each.get("type") == "tool_result" for each in content)


def _project_name(project_key: str) -> str:
    """Shorten a project's key, which is usually its whole path."""
    ending = re.sub(r"[^a-z0-9]+", "-", project_key.lower())[-24:].strip("-")
    return f"{ending or 'project'}-{digest(ascii(project_key))}"


def _session_name(key: SessionKey | SessionListSubkeysKey) -> str:
    return f"{_project_name(key['project_key'])}/{part_for(key['session_id'])}"


def _name(key: SessionKey) -> str:
    subpath = key.get("subpath")
    return f"{_session_name(key)}/{part_for(subpath)}" if subpath else _session_name(key)
