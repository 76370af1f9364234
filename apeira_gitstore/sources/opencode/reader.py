"""Reading a session of OpenCode, from its database or from what `opencode export` wrote.

A fork copies its session's messages with new ids and the same times. So a message is known by
its time, and sessions whose first prompt and reply have the same times are one conversation.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from apeira.backend import Item, Node, text_of
from apeira_gitstore.format import items
from apeira_gitstore.format.imported import digest, ending_of
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common import resumed
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.protocol import Beginning
from apeira_gitstore.sources.common.source_file import Line, SourceFile, count_of, text_in
from apeira_gitstore.sources.opencode import database

_ASKS_FOR_A_SUMMARY = "What did we do so far?"
_RAN_A_COMMAND = "The following tool was executed by the user"
_INTERRUPTED = "[Tool execution was interrupted]"
_MADE_UP_TITLE = re.compile(r"^(?:New|Child) session - | \(fork #\d+\)$")
_SENT_AS_TEXT = ("text/plain", "application/x-directory")


def fits(fields: Line) -> bool:
    match fields:
        case {"info": {"id": str(), "directory": _}, "messages": list()}:
            return True
    return False


def beginning_of(source: SourceFile) -> Beginning:
    session = _load(source.path, only_the_start=True)
    info = session["info"]
    parent = _parent_path(source.path, info)
    return Beginning(
        text_in(info, "id"),
        text_in(info, "directory"),
        first_message=identity_of(session["messages"]) if session["messages"] else None,
        made_from=(parent.name, parent) if parent else None,
    )


def relatives(source: SourceFile) -> set[str]:
    session = _load(source.path, only_the_start=True)
    info = session["info"]
    return set(filter(None, [info["id"], info.get("parentID"), identity_of(session["messages"])]))


def identity_of(messages: list[Line]) -> str:
    """Return the id that a session has in common with its forks."""
    return "opencode " + " ".join(str(each["info"]["time"]["created"]) for each in messages[:2])


def read(source: SourceFile) -> Iterator[Conversation]:
    session = _load(source.path)
    info, messages = session["info"], _finished(session["messages"])
    if len(messages) < len(session["messages"]):
        source.left_out["last message that is not finished"] += 1
    if not messages:
        return
    name, parent = _names(source.path, session)
    origin = _origin(session)
    # Subagents that start together may have the same times.
    history = _History(name, info["id"] if parent else identity_of(session["messages"]))
    if origin is None:
        history.begin(count_of(messages[0]["info"]["time"]["created"]))
    undone_from = (info.get("revert") or {}).get("messageID")
    for number, message in enumerate(messages, 1):
        with source.reporting(f"Message {number}"):
            history.add(message)
    source.folders.update(filter(None, _working_folders(session)))
    yield Conversation(
        name,
        list(dict.fromkeys([history.before.get(undone_from, history.tip), history.tip])),
        _title(info),
        make.present(source="opencode", folder=info.get("directory"), parent=parent),
        began=count_of(messages[0]["info"]["time"]["created"]),
        updated=history.time,
        session=info["id"],
        branch=origin.branch if origin else None,
    )


class _History:
    """Converts messages in order. `before` has the history before each, by its id."""

    def __init__(self, name: str, identity: str) -> None:
        self.tip, self.time = make.new_root(), 0
        self.before: dict[object, Node] = {}
        self._name, self._identity = name, identity
        self._at_same_time = Counter[int]()
        self._compaction: Line = {}
        self._follows_a_command = False

    def begin(self, time: int) -> None:
        """Add an entry that stays if every message is undone, so that a purge goes on holding."""
        start = NewEntry("import/source", {"program": "opencode"}, {})
        key = f"opencode {ending_of(self._name)}"
        self.tip = make.with_entries(self.tip, [start], self._name, key, time)

    def add(self, message: Line) -> None:
        info, parts = message["info"], message["parts"]
        self.before[info["id"]] = self.tip
        self.time = count_of(info["time"]["created"])
        self._at_same_time[self.time] += 1
        entries = self._prompt(parts) if info["role"] == "user" else self._reply(info, parts)
        key = f"{self._identity} {self.time} {self._at_same_time[self.time]}"
        self.tip = make.with_entries(self.tip, entries, self._name, key, self.time)

    def _prompt(self, parts: list[Line]) -> list[NewEntry]:
        """Convert a user's message. The parts that the program added become context."""
        self._compaction = next((each for each in parts if each["type"] == "compaction"), {})
        sent = [each for each in parts if _is_sent(each)]
        is_command = [each.get("text") for each in sent] == [_RAN_A_COMMAND]
        self._follows_a_command = is_command and bool(sent[0].get("synthetic"))
        if self._follows_a_command:
            return []
        typed = [_part(each) for each in sent if not each.get("synthetic")]
        added = [_part(each) for each in sent if each.get("synthetic")]
        entries = [NewEntry("input", items.message("user", typed), {})] if typed else []
        if added:
            entries.append(make.context(added))
        return resumed.with_own_id(entries, _metadata(sent[0])) if sent else []

    def _reply(self, info: Line, parts: list[Line]) -> list[NewEntry]:
        model = make.present(model=info.get("modelID"))
        usage = model | _usage(info.get("tokens") or {})
        error = info.get("error")
        if self._follows_a_command:
            self._follows_a_command = False
            return [_command(each) for each in parts if each["type"] == "tool"]
        if error and error.get("name") != "MessageAbortedError":
            # The program shows what there is of such a reply, and never sends it.
            text = str((error.get("data") or {}).get("message") or error.get("name"))
            failure = make.failure(text, self.tip, info.get("modelID"))
            said = [each for each in parts if each["type"] in ("text", "tool")]
            shown = [NewEntry("opencode/message", {"parts": said}, {})] if said else []
            return [*shown, failure._replace(meta=usage)]
        if info.get("summary") and not error:
            return [self._summary(parts)._replace(meta=usage)]
        entries = [entry for step in _steps(parts) for entry in _step_entries(step, model)]
        if "usage" in usage:
            entries.append(make.usage_event("opencode", usage))
        if error:
            entries.append(make.abort(self.tip))
        return entries

    def _summary(self, parts: list[Line]) -> NewEntry:
        text = text_of([_part(each) for each in parts if each["type"] == "text"])
        sent = [
            items.message("user", [items.text_part(_ASKS_FOR_A_SUMMARY)]),
            items.message("assistant", [items.text_part(text)]),
        ]
        kept_after = self.before.get(self._compaction.get("tail_start_id"), self.tip)
        return make.summary(text, sent, self.tip, make.inputs_between(kept_after, self.tip))


def _working_folders(session: Line) -> Iterator[str]:
    """Yield the session's folder, and each in which one of its commands ran."""
    home = text_in(session["info"], "directory") or ""
    yield home
    for message in session["messages"]:
        current = text_in(message["info"].get("path") or {}, "cwd") or home
        yield current
        for tool in (each for each in message["parts"] if each.get("type") == "tool"):
            workdir = text_in(tool.get("state", {}).get("input") or {}, "workdir")
            if workdir:
                yield posixpath.normpath(posixpath.join(current, workdir))


def _steps(parts: list[Line]) -> list[list[Line]]:
    """Split a reply's parts by the request that they came from."""
    steps: list[list[Line]] = [[]]
    for part in parts:
        if part["type"] == "step-start":
            steps.append([])
        steps[-1].append(part)
    return steps


def _step_entries(parts: list[Line], model: Line) -> list[NewEntry]:
    """Convert one request's parts, with the results after all that the model said."""
    said, results = [], []
    for part in parts:
        match part:
            case {"type": "reasoning", "text": str(text)}:
                item = items.reasoning([text])
            case {"type": "text", "text": str(text)} if text:
                item = items.message("assistant", [items.text_part(text)])
            case {"type": "tool", "callID": str(id), "state": state}:
                item = items.call(id, part["tool"], state.get("input", {}))
                results += resumed.with_own_id([_result(id, state)], _metadata(state))
            case _:
                continue
        said += resumed.with_own_id([NewEntry("input", item, dict(model))], _metadata(part))
    return said + results


def _result(call_id: str, state: Line) -> NewEntry:
    parts = [items.text_part(_output(state)), *map(_part, state.get("attachments") or ())]
    has_failed = state["status"] != "completed" or bool(_metadata(state).get("exit"))
    return NewEntry("input", items.result(call_id, parts), make.present(error=has_failed))


def _output(state: Line) -> str:
    if state["status"] == "completed":
        return str(state.get("output", ""))
    metadata = _metadata(state)
    if metadata.get("interrupted") and "output" in metadata:
        return str(metadata["output"])
    return str(state.get("error", _INTERRUPTED))


def _command(tool: Line) -> NewEntry:
    """Convert a command that the user ran with `!`."""
    command = tool["state"].get("input", {}).get("command")
    return make.shell_command(command, _output(tool["state"]))


def _is_sent(part: Line) -> bool:
    if part["type"] == "file":
        return part["mime"] not in _SENT_AS_TEXT
    if part["type"] == "subtask":
        return True
    return part["type"] == "text" and bool(part["text"]) and not part.get("ignored")


def _part(part: Line) -> Item:
    if part["type"] != "file":
        return items.text_part(part.get("text") or part.get("prompt") or "")
    header, _, content = part["url"].partition(",")
    if header.startswith("data:"):
        return items.media_part(part["mime"], content, part.get("filename"))
    return items.text_part(f"[{part.get('filename') or part['url']}]")


def _usage(tokens: Line) -> Line:
    cache = tokens.get("cache") or {}
    cached, written = count_of(cache.get("read")), count_of(cache.get("write"))
    sent = count_of(tokens.get("input")) + cached + written
    thought = count_of(tokens.get("reasoning"))
    output = count_of(tokens.get("output")) + thought
    if tokens.get("total") == sent + output - thought:  # Its output had the reasoning already.
        output -= thought
    return make.request_meta(sent, output, cached=cached, cache_writes=written, reasoning=thought)


def _finished(messages: list[Line]) -> list[Line]:
    """Leave out a last message that the program may still be writing the parts of."""
    if messages and "completed" not in messages[-1]["info"]["time"]:
        return messages[:-1]
    return messages


def _names(path: Path, session: Line) -> tuple[str, str | None]:
    """Return the names of a session's conversation, and of its parent's if it is a subagent."""
    origin = _origin(session)
    if origin:
        return origin.namespace, None
    parent_path = _parent_path(path, session["info"])
    if parent_path is None:
        return f"opencode-{digest(_id_of_original(path, session))}", None
    parent, _ = _names(parent_path, _load(parent_path, only_the_start=True))
    return f"{parent}/agent-{digest(session['info']['id'])}".lstrip("/"), parent


def _id_of_original(path: Path, session: Line) -> str:
    """Return a session's id. For a fork, return that of the oldest session with the same start."""
    info, messages = session["info"], session["messages"]
    began = messages[0]["info"]["time"]["created"]
    is_fork = began < info.get("time", {}).get("created", 0)
    if is_fork and database.is_in_a_database(path):
        for other in database.sessions_with_a_message_at(path.parent, began):
            if identity_of(_load(other, only_the_start=True)["messages"]) == identity_of(messages):
                return other.name
    return str(info["id"])


def _title(info: Line) -> str | None:
    title = text_in(info, "title")
    return None if title is None or _MADE_UP_TITLE.search(title) else title


def _parent_path(path: Path, info: Line) -> Path | None:
    if info.get("parentID") and database.is_in_a_database(path):
        parent = path.with_name(info["parentID"])
        if database.has(parent):
            return parent
    return None


def _origin(session: Line) -> resumed.Origin | None:
    first_parts = (part for message in session["messages"][:1] for part in message["parts"])
    return next(filter(None, (resumed.origin_of(_metadata(each)) for each in first_parts)), None)


def _metadata(holder: Line) -> Line:
    return holder.get("metadata") or {}


def _load(path: Path, *, only_the_start: bool = False) -> Line:
    if database.is_in_a_database(path):
        return database.load(path, only_the_start=only_the_start)
    source = SourceFile(path)
    session: Line | None = next(source.values(), None)
    if session is None:
        raise ValueError("it is not a whole JSON object")
    return session
