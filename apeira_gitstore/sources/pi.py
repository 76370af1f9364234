"""Reading pi's session files: a header, then entries linked by `parentId`.

A fork copies its session's entries, so a conversation is named after its first message.
"""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from apeira.backend import Item, Node
from apeira_gitstore.format import items
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.common import anthropic
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.protocol import Beginning, Program, files_matching, folder_from
from apeira_gitstore.sources.common.source_file import Line, SourceFile, count_of, text_in


def fits(line: Line) -> bool:
    is_header = line.get("type") == "session" and {"id", "cwd"} <= line.keys()
    return is_header or {"type", "id", "parentId", "timestamp"} <= line.keys() - {"data"}


def relatives(source: SourceFile) -> set[str]:
    return {_identity(source.first_line(lambda line: line.get("type") == "message"))}


def read(source: SourceFile) -> Iterator[Conversation]:
    lines = list(source.lines(fits))
    header = next((line for _, line in lines if line.get("type") == "session"), {})
    first = next((line for _, line in lines if line.get("type") == "message"), None)
    if first is None:
        return
    name, title, time = f"pi-{digest(_identity(first))}", None, 0
    root = tip = make.new_root()
    starts: dict[object, Node] = {}  # The history before each entry, and after it.
    ends: dict[object, Node] = {None: root}
    for index, (number, line) in enumerate(each for each in lines if each[1] is not header):
        with source.reporting(f"Line {number}"):
            id = line.get("id", index)  # The first version has no ids, and one line of history.
            starts[id] = ends[id] = tip = ends.get(line.get("parentId", object()), tip)
            time = make.milliseconds(line.get("timestamp")) or time
            title = line.get("name") if line.get("type") == "session_info" else title
            entries = _new_entries(line, tip, starts.get(_first_kept(line)), source)
            ends[id] = tip = make.with_entries(tip, entries, name, _identity(line, index), time)
    parents = {start for id, start in starts.items() if ends[id] is not start}
    yield Conversation(
        name,
        list(dict.fromkeys([tip, *(end for end in ends.values() if end not in parents)])),
        title and str(title),
        make.present(source="pi", folder=header.get("cwd")),
        began=make.milliseconds(header.get("timestamp")),
        updated=time,
        session=header.get("id") and str(header["id"]),
    )


def _identity(line: Line, index: int = 0) -> str:
    return f"pi {line.get('id', index)} {line.get('timestamp')}"


def _first_kept(line: Line) -> object:
    """Identify the first entry that a compaction keeps. Version 1 counts from the header."""
    index = line.get("firstKeptEntryIndex")
    return line.get("firstKeptEntryId", index - 1 if isinstance(index, int) else None)


def _new_entries(
    line: Line, tip: Node, kept_after: Node | None, source: SourceFile
) -> list[NewEntry]:
    match line:
        case {"type": "message", "message": dict(message)}:
            return _message_entries(message, tip, source)
        case {"type": "compaction", "summary": str(text)}:
            ids = make.inputs_between(kept_after or tip, tip)
            sent = items.message("user", [items.text_part(f"A summary of the above:\n\n{text}")])
            entry = make.summary(text, [sent], tip, ids)
            return [entry._replace(meta=_usage(line))]
        case {"type": "branch_summary", "summary": str(text)}:
            return [_context(f"A summary of a branch that was left:\n\n{text}")]
        case {"type": "custom_message", "content": content}:
            return [_context(content)]
    source.bookkeeping[f"pi {line.get('type')} line"] += 1
    return []


def _message_entries(message: Line, tip: Node, source: SourceFile) -> list[NewEntry]:
    match message["role"]:
        case "user":
            return [NewEntry("input", items.message("user", _parts(message["content"])), {})]
        case "assistant":
            return _reply(message, tip)
        case "toolResult":
            result = items.result(str(message["toolCallId"]), _parts(message.get("content")))
            return [NewEntry("input", result, make.present(error=bool(message.get("isError"))))]
        case "bashExecution" if not message.get("excludeFromContext"):
            return [make.shell_command(message["command"], message.get("output") or "")]
        case "custom" | "hookMessage":
            return [_context(message["content"])]
    return [NewEntry("pi/message", message, {})]


def _reply(message: Line, tip: Node) -> list[NewEntry]:
    model, usage = make.present(model=message.get("model")), _usage(message)
    reason = message.get("stopReason")
    if reason in ("error", "aborted"):
        # pi shows what there is of such a reply, and never sends it.
        failure = make.failure(str(message.get("errorMessage")), tip, message.get("model"))
        end = failure if reason == "error" else make.abort(tip)
        partial = [NewEntry("pi/message", message, {})] if message.get("content") else []
        return [*partial, end._replace(meta=model | usage)]
    entries: list[Item] = []
    for kind, blocks in groupby(anthropic.blocks_of(message["content"]), lambda b: b["type"]):
        if kind == "thinking":
            entries.append(items.reasoning(each.get("thinking") or "" for each in blocks))
        elif kind == "toolCall":
            entries += (items.call(str(b["id"]), b["name"], b.get("arguments", {})) for b in blocks)
        else:
            entries.append(items.message("assistant", _parts(list(blocks))))
    replies = [NewEntry("input", item, dict(model)) for item in entries]
    replies = replies or [make.usage_event("pi", model)]
    replies[-1].meta.update(usage)
    return replies


def _context(content: object) -> NewEntry:
    return make.context(_parts(content))


def _parts(content: object) -> list[Item]:
    return [
        items.media_part(block["mimeType"], block["data"])
        if block["type"] == "image"
        else items.text_part(items.as_text(block.get("text", block)))
        for block in anthropic.blocks_of(content)
    ]


def _usage(holder: Line) -> Line:
    usage = holder.get("usage") or {}
    fresh, output, cached, written = (
        count_of(usage.get(key)) for key in ("input", "output", "cacheRead", "cacheWrite")
    )
    return make.request_meta(fresh + cached + written, output, cached=cached, cache_writes=written)


def _beginning(source: SourceFile) -> Beginning:
    header = source.first_line(lambda line: "cwd" in line)
    return Beginning(text_in(header, "id"), text_in(header, "cwd"))


def _home() -> Path:
    return folder_from("PI_CODING_AGENT_DIR", Path.home() / ".pi/agent")


SOURCE = Program(
    name="pi",
    label="pi",
    executable="pi",
    home=_home,
    places=lambda: [folder_from("PI_CODING_AGENT_SESSION_DIR", _home() / "sessions")],
    sessions_in=files_matching("**/*.jsonl"),
    fits=fits,
    read=read,
    relatives=relatives,
    beginning=_beginning,
)
