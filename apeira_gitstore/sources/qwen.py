"""Qwen Code. Its lines are linked by `parentUuid` as Claude Code's are, and hold Gemini's parts.

A fork copies its session's lines, so a conversation is named after its first message.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from apeira.backend import Node, text_of
from apeira_gitstore.format import injected, items
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common import gemini_parts
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.json_hooks import hook_in_one_file
from apeira_gitstore.sources.common.protocol import Beginning, Program, files_matching, folder_from
from apeira_gitstore.sources.common.source_file import Line, SourceFile, count_of, text_in

_REFERENCED_FILES = "\n--- Content from referenced files ---"
_SKILL = re.compile(r"Base directory for this skill: .*/([^/\n]+)")
_RESPONSE = "qwen-code.api_response"
_ERROR = "qwen-code.api_error"


def fits(line: Line) -> bool:
    match line:
        case {"uuid": _, "sessionId": _, "message": {"parts": list()}}:
            return True
    return {"uuid", "sessionId", "systemPayload"} <= line.keys()


def read(source: SourceFile) -> Iterator[Conversation]:
    lines = [(number, line) for number, line in source.lines(fits) if "uuid" in line]
    first = next((line for _, line in lines if _is_message(line)), None)
    if first is None:
        return
    source.folders.update(str(line["cwd"]) for _, line in lines if "cwd" in line)
    name, parent, title = _name(first), None, None
    if first.get("isSidechain"):
        parent = _name_of_parent(source, str(first.get("sessionId")))
        name = f"{parent}/agent-{digest(str(first['uuid']))}"
        title = _description_of_subagent(source.path)
    tree = _Tree(name, [line for _, line in lines], source)
    for number, line in lines:
        with source.reporting(f"Line {number}"):
            tree.add(line)
            if line.get("subtype") == "custom_title":
                title = text_in(line["systemPayload"], "customTitle")
    branch = lines[-1][1].get("gitBranch")
    yield Conversation(
        name,
        tree.tips(),
        title,
        make.present(source="qwen", folder=first.get("cwd"), git_branch=branch, parent=parent),
        began=make.milliseconds(first.get("timestamp")),
        updated=tree.time,
        session=text_in(first, "sessionId"),
    )


class _Tree:
    """Follows the lines. The program goes on from the last, so a rewind leaves a branch behind."""

    def __init__(self, name: str, lines: list[Line], source: SourceFile) -> None:
        self.time = 0
        self._name, self._source = name, source
        self._tip = make.new_root()
        self._ends: dict[object, Node] = {None: self._tip}
        self._continued: set[Node] = set()
        self._pieces = Counter[str]()
        self._failures = _unanswered_errors(lines)
        # Its records of requests cover summaries and subagents too, which its replies do not.
        self._lists_requests = any(
            _event_name(e) == _RESPONSE or e.get("isSidechain") for e in lines
        )

    def tips(self) -> list[Node]:
        leaves = (each for each in self._ends.values() if each not in self._continued)
        return list(dict.fromkeys([self._tip, *leaves]))

    def add(self, line: Line) -> None:
        id = str(line["uuid"])
        if str(line.get("subtype")).startswith("session_artifact"):  # These hang off the history.
            return
        # A message may come in several lines that have one id.
        follows = id if id in self._ends else line.get("parentUuid")
        before = self._ends[id] = self._tip = self._ends.get(follows, self._tip)
        self._pieces[id] += 1
        self.time = make.milliseconds(line.get("timestamp")) or self.time
        entries = self._entries(line, before)
        if entries:
            key = f"qwen {id} {self._pieces[id]}"
            self._tip = make.with_entries(before, entries, self._name, key, self.time)
            self._ends[id] = self._tip
            self._continued.add(before)

    def _entries(self, line: Line, before: Node) -> list[NewEntry]:
        if _is_message(line):
            entries = list(_message_entries(line))
            if entries and not self._lists_requests:
                entries[-1].meta.update(_usage_of_reply(line.get("usageMetadata") or {}))
            return entries
        match line.get("systemPayload"):
            case {"compressedHistory": [first, *_] as history}:
                sent = [e.data for each in history for e in _message_entries({"message": each})]
                return [make.summary(text_of(gemini_parts.converted(first["parts"])), sent, before)]
            case {"uiEvent": event} if _event_name(line) == _RESPONSE:
                return [make.usage_event("qwen", _usage_of_request(event))]
            case {"uiEvent": event} if line["uuid"] in self._failures:
                return [make.failure(str(event.get("error_message")), before, event.get("model"))]
        self._source.bookkeeping[f"Qwen Code {line.get('subtype') or line.get('type')} line"] += 1
        return []


def _message_entries(line: Line) -> Iterator[NewEntry]:
    parts = gemini_parts.parts_of(line["message"]["parts"])
    if line["message"].get("role") == "model":
        thoughts = [each.get("text", "") for each in parts if each.get("thought")]
        reply = [items.reasoning(thoughts) if thoughts else None]
        reply.append(gemini_parts.assistant_message(parts))
        reply += (gemini_parts.call(e["functionCall"]) for e in parts if "functionCall" in e)
        for item in filter(None, reply):
            yield NewEntry("input", item, make.present(model=line.get("model")))
        return
    for answer in (each["functionResponse"] for each in parts if "functionResponse" in each):
        response = answer.get("response") or {}
        output = response.get("output", response.get("error", response))
        result = gemini_parts.result(str(answer.get("id")), output, answer)
        yield NewEntry("input", result, make.present(error="error" in response))
    texts = [each.get("text") for each in parts]
    end = texts.index(_REFERENCED_FILES) if _REFERENCED_FILES in texts else len(parts)
    skill = _SKILL.match(str(texts[0])) if texts else None
    if skill:  # The file has the skill's text in place of the command that was typed.
        yield NewEntry("input", items.message("user", [items.text_part(f"/{skill[1]}")]), {})
        end = 0
    is_typed = line.get("type") == "user" and line.get("provenance", "real_user") == "real_user"
    for own_parts, is_context in ((parts[:end], not is_typed), (parts[end:], True)):
        entry = gemini_parts.user_entry(own_parts)
        if entry:
            yield entry._replace(meta={injected.KEY: True}) if is_context else entry


def _unanswered_errors(lines: list[Line]) -> set[object]:
    """Find the errors that ended a turn: the last of it, and not one that a retry got past."""
    found, is_settled = set[object](), False
    for line in reversed(lines):
        if _is_message(line):
            is_settled = line.get("type") == "assistant"
        elif _event_name(line) == _ERROR and not is_settled and _is_for_a_turn(line):
            found.add(line["uuid"])
            is_settled = True
    return found


def _is_for_a_turn(line: Line) -> bool:
    """Whether a request was a turn's own, and not one that the program made on the side."""
    return "########" in str(line["systemPayload"]["uiEvent"].get("prompt_id"))


def _usage_of_request(event: Line) -> Line:
    keys = ("input", "output", "cached_content", "thoughts", "total")
    usage = _usage(*(count_of(event.get(f"{key}_token_count")) for key in keys))
    return usage | make.present(model=event.get("model"))


def _usage_of_reply(counts: Line) -> Line:
    keys = ("prompt", "candidates", "cachedContent", "thoughts", "total")
    return _usage(*(count_of(counts.get(f"{key}TokenCount")) for key in keys))


def _usage(sent: int, said: int, cached: int, thought: int, total: int) -> Line:
    # Some providers count thoughts among the output and others apart, which only the total shows.
    output = max(said, total - sent)
    return make.request_meta(sent, output, cached=cached, reasoning=thought)


def _is_message(line: Line) -> bool:
    return isinstance(line.get("message"), dict) and line.get("subtype") != "realtime_message"


def _event_name(line: Line) -> object:
    match line:
        case {"systemPayload": {"uiEvent": {"event.name": name}}}:
            return name
    return None


def _name(first_message: Line) -> str:
    id = first_message["uuid"]
    return f"qwen-{digest(f'qwen {id}')}"


def _name_of_parent(source: SourceFile, session: str) -> str:
    """Name the conversation of the session whose `subagents` folder a file is in."""
    chats = source.path.parent.parent.parent / "chats"
    for file in chats.glob(f"**/{source.path.parent.name}.jsonl"):
        first = SourceFile(file).first_line(_is_message)
        if "uuid" in first:
            return _name(first)
    return f"qwen-{digest(f'qwen {session}')}"


def _description_of_subagent(path: Path) -> str | None:
    values = SourceFile(path.with_suffix(".meta.json")).values()
    return next((text_in(each, "description") for each in values if isinstance(each, dict)), None)


def _relatives(source: SourceFile) -> set[str]:
    first = source.first_line(_is_message)
    return {str(first[key]) for key in ("uuid", "sessionId") if key in first}


def _beginning(source: SourceFile) -> Beginning:
    line = source.first_line(lambda line: "cwd" in line)
    return Beginning(
        text_in(line, "sessionId"),
        text_in(line, "cwd"),
        was_in_a_repository=bool(line.get("gitBranch")),
        first_message=text_in(line, "uuid"),
    )


def _home() -> Path:
    return folder_from("QWEN_HOME", Path.home() / ".qwen")


SOURCE = Program(
    name="qwen",
    label="Qwen Code",
    executable="qwen",
    home=_home,
    places=lambda: [folder_from("QWEN_RUNTIME_DIR", _home()) / "projects"],
    sessions_in=files_matching("*/chats/**/*.jsonl", "*/subagents/*/agent-*.jsonl"),
    fits=fits,
    read=read,
    relatives=_relatives,
    beginning=_beginning,
    hook=hook_in_one_file(lambda: _home() / "settings.json", ("Stop", "SessionEnd")),
)
