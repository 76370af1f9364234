"""Reading Claude Code's session files: one line per message block, linked by `parentUuid`.

Two lines with the same parent are usually not a fork, but parallel tool calls or metadata.
A fork is a new prompt or reply at a point that already has one after it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from apeira.backend import Item, Node
from apeira_gitstore.format.imported import digest
from apeira_gitstore.transcripts import conversation as make
from apeira_gitstore.transcripts.conversation import Conversation, NewEntry
from apeira_gitstore.transcripts.source import Source

Line = dict[str, Any]


@dataclass(eq=False)
class _Link:
    """A message line, linked to the next in its thread. `starts`: it begins a prompt or reply."""

    tip: Node
    starts: bool = False
    reply_id: str | None = None
    next: "_Link | None" = None

    def end(self, *, before_a_start: bool) -> "_Link":
        link = self
        while link.next and not (before_a_start and link.next.starts):
            link = link.next
        return link


def fits(first: Line) -> bool:
    return "type" in first and bool({"sessionId", "parentUuid", "leafUuid"} & first.keys())


def read(source: Source) -> Iterator[Conversation]:
    lines = [(number, _unqueued(line)) for number, line in source.lines()]
    name = _name(next((line for _, line in lines if _is_message(line)), {}))
    tree = _Tree(source, name)
    for number, line in _parents_first(lines):
        with source.reporting(f"Line {number}"):
            tree.add(line)
    if tree.main:
        main, *leaves = (each.end(before_a_start=False).tip for each in (tree.main, *tree.forks))
        yield Conversation(name, make.named_branches(main, leaves))


class _Tree:
    def __init__(self, source: Source, name: str) -> None:
        self.main: _Link | None = None
        self._name = name
        self._source = source
        self._root = _Link(make.new_root())
        self.forks = [self._root]
        self._links: dict[object, _Link] = {}
        self._last: dict[bool, _Link] = {}  # The latest link, keyed by `isSidechain`.
        self._seen: dict[object, list[object]] = defaultdict(list)
        self._time = 0
        self._counted: dict[str, Counter[str]] = defaultdict(Counter)

    def add(self, line: Line) -> None:
        is_side, uuid = bool(line.get("isSidechain")), line.get("uuid")
        self._time = make.milliseconds(line.get("timestamp")) or self._time
        parent = self._parent_of(line, is_side)
        if not _is_message(line):
            kind = " ".join(filter(None, map(str, [line.get("type"), line.get("subtype") or ""])))
            self._source.left_out[f"Claude Code {kind} line"] += 1
            self._links.setdefault(uuid or object(), parent)
            return
        if line["message"] in (earlier := self._seen[uuid]) and uuid:
            self._source.left_out["repeated Claude Code line"] += 1
            return
        blocks, reply_id = _blocks(line["message"].get("content")), _reply_id(line)
        last = parent.end(before_a_start=True)
        continues_reply = any(each.get("type") == "tool_result" for each in blocks) or (
            reply_id is not None and reply_id in (parent.reply_id, last.reply_id)
        )
        if continues_reply:
            last = last.end(before_a_start=False)
        entries = list(self._new_entries(line, blocks, last.tip))
        tip = make.with_entries(
            last.tip,
            entries,
            self._name,
            f"claude {uuid or self._time} {len(earlier)}",
            self._time,
        )
        earlier.append(line["message"])
        starts = not (continues_reply or line.get("isMeta"))
        link = _Link(tip, starts, last.reply_id if continues_reply else reply_id)
        if last.next:
            self.forks.append(link)
        else:
            last.next = link
        self._links[uuid or object()] = self._last[is_side] = link
        self.main = self._last.get(False, link)

    def _parent_of(self, line: Line, is_side: bool) -> _Link:
        """Find a line's parent. If it is missing, use the previous line to keep the thread."""
        parent_id = line.get("parentUuid") or line.get("logicalParentUuid")
        if parent_id is None and line.get("type") == "user" and "parentUuid" in line:
            return self._root
        return self._links.get(parent_id) or self._last.get(is_side) or self._root

    def _new_entries(self, line: Line, blocks: list[Item], before: Node) -> Iterator[NewEntry]:
        role, message = line["type"], line["message"]
        if line.get("isCompactSummary"):
            yield make.summary("\n".join(each.get("text", "") for each in blocks), before)
            return
        entries: list[NewEntry] = []
        parts: list[Item] = []
        for block in [*blocks, {}]:
            if part := _part(block):
                parts.append(part)
                continue
            if parts:
                entries.append(NewEntry("input", make.message(role, parts), {}))
                parts = []
            entries += [_block_entry(block, line)] if block else []
        if not entries:
            self._source.left_out["empty Claude Code message"] += 1
        for entry in entries:
            if role == "assistant" and message.get("model") not in (None, "<synthetic>"):
                entry.meta["model"] = message["model"]
            if entry is entries[-1] and (usage := self._new_usage(line)):
                entry.meta["usage"] = usage
            yield entry

    def _new_usage(self, line: Line) -> dict[str, int]:
        """Return the usage that this line adds to its reply's running total.

        Storing increments keeps an entry the same when the file later grows.
        """
        counted = self._counted[reply_id] if (reply_id := _reply_id(line)) else Counter()
        new = Counter(_usage(line["message"].get("usage") or {})) - counted
        counted += new
        return dict(new)


def _name(first_message: Line) -> str:
    session = str(first_message.get("sessionId") or first_message.get("uuid"))
    agent = first_message.get("isSidechain") and first_message.get("agentId")
    # A subagent has its parent's session id.
    return f"claude-{digest(session)}" + f"-agent-{digest(f'{session} {agent}')}" * bool(agent)


def _unqueued(line: Line) -> Line:
    """Turn a prompt that was queued during a turn, stored as an attachment, into a user line."""
    match line.get("attachment"):
        case {"type": "queued_command", "prompt": prompt}:
            return {**line, "type": "user", "message": {"content": prompt}}
    return line


def _parents_first(lines: list[tuple[int, Line]]) -> Iterator[tuple[int, Line]]:
    """Yield the lines in file order, but delay any that precedes its parent until after it."""
    to_come = Counter(str(line.get("uuid")) for _, line in lines if line.get("uuid"))
    waiting: dict[str, list[tuple[int, Line]]] = defaultdict(list)
    for pair in lines:
        parent = str(pair[1].get("parentUuid"))
        if to_come[parent] and parent != pair[1].get("uuid"):
            waiting[parent].append(pair)
            continue
        ready = [pair]
        for each in ready:
            yield each
            to_come[uuid := str(each[1].get("uuid"))] = 0
            ready += waiting.pop(uuid, ())
    yield from sorted((pair for pairs in waiting.values() for pair in pairs), key=lambda p: p[0])


def _is_message(line: Line) -> bool:
    return line.get("type") in ("user", "assistant") and isinstance(line.get("message"), dict)


def _reply_id(line: Line) -> str | None:
    return str(line["message"].get("id") or "") or None


def _blocks(content: Any) -> list[Item]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def _part(block: Item) -> Item | None:
    match block:
        case {"type": "text", "text": str(text)}:
            return make.text_part(text)
        case {"type": "image", "source": {"media_type": str(kind), "data": str(data)}}:
            return {
                "type": "input_image",
                "image_url": f"data:{kind};base64,{data}",
                "detail": "auto",
            }
    return None


def _block_entry(block: Item, line: Line) -> NewEntry:
    match block.get("type"):
        case "thinking":
            return NewEntry("input", make.reasoning([block.get("thinking") or ""]), {})
        case "tool_use":
            item = make.call(str(block.get("id") or ""), block["name"], block.get("input") or {})
            return NewEntry("input", item, {})
        case "tool_result":
            content = block.get("content")
            inner = _blocks([content] if isinstance(content, dict) else content)
            parts = [_part(each) or make.text_part(make.as_text(each)) for each in inner]
            call_id = str(block.get("tool_use_id") or line.get("sourceToolUseID") or "")
            return NewEntry(
                "input",
                make.result(call_id, parts),
                {"error": True} if block.get("is_error") else {},
            )
    return NewEntry("claude-code/block", block, {})


def _usage(counts: dict[str, Any]) -> dict[str, int]:
    """Convert Anthropic's token counts, which exclude cached input from `input_tokens`."""
    fresh, written, cached, output = (
        int(counts.get(f"{kind}_tokens") or 0)
        for kind in ("input", "cache_creation_input", "cache_read_input", "output")
    )
    return {
        "input_tokens": fresh + written + cached,
        "output_tokens": output,
        "cached_tokens": cached,
    }
