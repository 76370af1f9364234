"""The entries of a conversation as the page draws them: a tree, in one list."""

from collections.abc import Iterator, Mapping
from typing import Any

from apeira import AgentEntry
from apeira.backend import USAGE_EVENT, Item, Node, calls_in
from apeira_gitstore.catalog.failures import is_failure
from apeira_gitstore.format.description import is_notable, shown_kind, text_of_entry
from apeira_gitstore.history.turns import EntryInContext
from apeira_gitstore.viewer import markup, tool_use
from apeira_gitstore.viewer.selection import Selection

Shown = dict[str, Any]


class EntryTree:
    """An entry's `parent` is its place in `entries`, or -1. `ends` has each node's last place.

    `started` maps the origin of a call to the namespace of the subagent that it started.
    """

    def __init__(self, selection: Selection, started: Mapping[str, str]) -> None:
        self.entries: list[Shown] = []
        self.ends: dict[Node | None, int] = {None: -1}
        self._folder, self._started = selection.folder, started
        self._edits = set(selection.edits)
        self._contexts = {each.entry.origin: each for each in reversed(selection.entries)}
        self._places: dict[tuple[int, str, bytes], int] = {}
        self._counted_events: set[str] = set()
        for node in selection.nodes:
            self._add(node)

    def _add(self, node: Node) -> None:
        last = self.ends[node.parent]
        for record in node.records:
            context = self._contexts[record.origin]
            entry = record.to_entry()
            for shown in self._shown(entry, context):
                key = last, shown["id"], record.data  # Copies that are alike are one entry.
                if key not in self._places:
                    self._places[key] = len(self.entries)
                    fields = {name: value for name, value in shown.items() if value}
                    self.entries.append({**fields, "parent": last})
                last = self._places[key]
            if last >= 0 and not is_notable(entry.type, entry.data):
                self._add_tokens_of_event(context, self.entries[last])
        self.ends[node] = last

    def _add_tokens_of_event(self, event: EntryInContext, before: Shown) -> None:
        """Show the tokens that only a hidden event reports on the entry before it."""
        tokens = _tokens(event)
        if tokens and event.entry.origin not in self._counted_events:
            self._counted_events.add(event.entry.origin)
            before["tokens"] = before.get("tokens", 0) + tokens

    def _shown(self, entry: AgentEntry, context: EntryInContext) -> Iterator[Shown]:
        match entry.meta:
            case {"setup": {"instructions": text}} if text:
                yield {"id": f"{entry.id}-setup", "kind": "instructions", "text": str(text)}
        if not is_notable(entry.type, entry.data) or entry.type == "import/source":
            return
        kind = shown_kind(entry)
        about = {"id": entry.id, "kind": kind, "time": entry.timestamp, "tokens": _tokens(context)}
        about["trouble"] = _trouble(context)
        if kind in ("assistant", "call", "reasoning"):
            about["model"] = str(entry.meta.get("model") or "")
        if kind == "call":
            yield about | self._call(entry, entry.data)
        elif kind == "result":
            answer = {"call": entry.data["call_id"], "tool": context.tool}
            yield about | answer | tool_use.shown_result(entry.data["output"])
        elif kind == "assistant" and calls_in(entry.data):
            yield from self._message_with_calls(entry, about)
        else:
            yield about | _message(entry.type, entry.data, kind)

    def _message_with_calls(self, entry: AgentEntry, about: Shown) -> Iterator[Shown]:
        """Split a Chat Completions message into its words and its calls. The first has its id."""
        words = _message("input", {**entry.data, "tool_calls": []}, "assistant")
        pieces = [words] if words["text"] else []
        pieces += (self._call(entry, each) for each in calls_in(entry.data))
        yield about | pieces[0]
        for number, piece in enumerate(pieces[1:], 1):
            yield about | piece | {"id": f"{entry.id}-{number}", "tokens": 0}

    def _call(self, entry: AgentEntry, call: Item) -> Shown:
        asked = tool_use.edited_paths(call)
        changed = (each for each in asked if (entry.origin, each) in self._edits)
        return {
            "kind": "call",
            "call": call["call_id"],
            "tool": call["name"],
            "files": [tool_use.relative_path(each, self._folder) for each in changed],
            "subagent": self._started.get(entry.origin),
            **tool_use.shown_call(call, self._folder),
        }


def _message(type: str, data: Any, kind: str) -> Shown:
    text = text_of_entry(type, data)
    html = None
    if kind == "user":
        html = markup.prompt(text)
    elif kind in ("assistant", "reasoning", "compact"):
        html = markup.markdown(text)
    images = markup.images_in(data.get("content")) if type == "input" else []
    return {"text": text, "html": html, "images": images}


def _tokens(context: EntryInContext) -> int:
    match context.kind, context.entry.data:
        case "event", {"type": type} if type == USAGE_EVENT:
            return 0  # Those are a child agent's.
    return context.usage.total_tokens if context.usage else 0


def _trouble(context: EntryInContext) -> str | None:
    if is_failure(context):
        return "failed"
    match context.kind, context.entry.data:
        case "event", {"type": "turn.aborted"}:
            return "interrupted"
        case "user", _ if context.turn and context.turn.outcome == "unfinished":
            return "unfinished"
    return None
