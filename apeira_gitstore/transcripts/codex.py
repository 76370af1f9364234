"""Reading Codex CLI's rollouts: the items that the model saw, and events that echo their text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from apeira.backend import Item, Node, from_model, kind_of, reasoning_text, text_of
from apeira_gitstore.format.imported import digest
from apeira_gitstore.transcripts import conversation as make
from apeira_gitstore.transcripts.conversation import Conversation, NewEntry
from apeira_gitstore.transcripts.source import Source

Line = dict[str, Any]

_KINDS = ("session_meta", "turn_context", "response_item", "event_msg", "compacted")
_ROLLBACK = "rollback"
_CONTEXT = ("<environment_context>", "<user_instructions>", "<turn_aborted>", "# AGENTS.md")
_ECHOES = {"user_message": "user", "agent_message": "assistant", "agent_reasoning": "reasoning"}
_ABOUT = ("id", "cwd", "git", "cli_version", "model_provider", "instructions", "base_instructions")
_COUNTS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cached_input_tokens",
    "reasoning_tokens": "reasoning_output_tokens",
}


@dataclass
class _Row:
    number: int
    time: int
    entry: NewEntry
    is_echo: bool = False


def fits(first: Line) -> bool:
    is_early_header = {"id", "timestamp", "instructions"} <= first.keys()
    is_line = "payload" in first and first.get("type") in _KINDS
    return is_early_header or is_line or "record_type" in first


def read(source: Source) -> Iterator[Conversation]:
    rollout = _Rollout(source)
    for number, line in source.lines():
        with source.reporting(f"Line {number}"):
            rollout.add(number, line)
    rows = list(_without_echoes(rollout.rows, source))
    if not any(row.entry.type == "input" for row in rows):
        return
    identity = f"codex {rollout.session_id or (rows[0].time, _content_digest(rows[0].entry))}"
    name, tip, copies = f"codex-{digest(identity)}", make.new_root(), Counter[str]()
    before_prompts: list[Node] = []
    undone: list[Node] = []
    for row in rows:
        if row.entry.type == _ROLLBACK:
            if row.entry.data > 0 and (taken_back := before_prompts[-row.entry.data :]):
                undone.append(tip)
                tip, before_prompts = taken_back[0], before_prompts[: -len(taken_back)]
            continue
        before_prompts += [tip] * _is_prompt(row.entry)
        # Ids derive from content, so an event and the item that later repeats it get the same id.
        copies[gist := _content_digest(row.entry)] += 1
        with source.reporting(f"Line {row.number}"):
            entry = make.summary(row.entry.data, tip) if row.entry.type == "compact" else row.entry
            tip = make.with_entries(
                tip, [entry], name, f"{identity} {copies[gist]} {gist}", row.time
            )
    yield Conversation(name, make.named_branches(tip, undone))


class _Rollout:
    def __init__(self, source: Source) -> None:
        self.rows: list[_Row] = []
        self.session_id: object = None
        self._source = source
        self._model: object = None
        self._time = 0
        self._total: object = None

    def add(self, number: int, line: Line) -> None:
        self._time = make.milliseconds(line.get("timestamp")) or self._time
        kind, payload = line.get("type"), line.get("payload")
        if not isinstance(payload, dict):  # Early rollouts have a header, then bare items.
            kind = "response_item" if kind else "session_meta" if "id" in line else "state"
            payload = line
        if entry := self._entry_for(kind, payload):
            if entry.type == "event" or (entry.type == "input" and from_model(entry.data)):
                entry.meta.update({"model": self._model} if self._model else {})
            is_echo = kind == "event_msg" and entry.type == "input"
            self.rows.append(_Row(number, self._time, entry, is_echo))

    def _entry_for(self, kind: object, payload: Line) -> NewEntry | None:
        match kind, payload:
            case "response_item", _:
                return self._item(payload)
            case "session_meta", _ if self.session_id is None:
                self.session_id = payload.get("id") or ""
                return NewEntry(
                    "import/source", {k: payload[k] for k in _ABOUT if payload.get(k)}, {}
                )
            case "compacted", {"message": str(text)} if text:
                return NewEntry("compact", text, {})
            case "event_msg", {"type": str(name)} if name in _ECHOES:
                text, role = payload.get("message") or payload.get("text") or "", _ECHOES[name]
                said = make.message(role, [make.text_part(text)])
                return NewEntry(
                    "input", make.reasoning([text]) if role == "reasoning" else said, {}
                )
            case "event_msg", {"type": "token_count", "info": dict(info)}:
                if usage := self._usage(info):
                    return NewEntry("event", {"type": "codex.usage"}, {"usage": usage})
            case "event_msg", {"type": "thread_rolled_back", "num_turns": int(turns)}:
                return NewEntry(_ROLLBACK, turns, {})
            case "turn_context", _:
                self._model = payload.get("model") or self._model
        self._source.left_out[
            f"Codex {payload.get('type') if kind == 'event_msg' else kind} line"
        ] += 1
        return None

    def _usage(self, info: Line) -> dict[str, int] | None:
        """Return the last request's usage, or `None` if it is missing or repeats a report."""
        before, self._total = self._total, info.get("total_token_usage")
        if not (last := info.get("last_token_usage")) or (before and before == self._total):
            return None
        return {ours: int(last.get(theirs) or 0) for ours, theirs in _COUNTS.items()}

    def _item(self, fields: Line) -> NewEntry:
        call_id = str(fields.get("call_id") or fields.get("id") or "")
        match fields.get("type"):
            case "message":
                item = make.message(fields["role"], list(self._parts(fields.get("content"))))
            case "reasoning":
                parts = [*(fields.get("summary") or ()), *(fields.get("content") or ())]
                sealed = {key: fields[key] for key in ["encrypted_content"] if fields.get(key)}
                item = {**make.reasoning(each.get("text") or "" for each in parts), **sealed}
            case "function_call" | "custom_tool_call":
                item = make.call(
                    call_id, fields["name"], fields.get("arguments", fields.get("input"))
                )
            case "local_shell_call":
                item = make.call(call_id, "local_shell", fields.get("action"))
            case "function_call_output" | "custom_tool_call_output":
                item = make.result(call_id, list(self._parts(fields.get("output"))))
            case _:
                return NewEntry("codex/item", fields, {})
        return NewEntry("input", item, {})

    def _parts(self, content: object) -> Iterator[Item]:
        for part in content if isinstance(content, list) else [content or ""]:
            match part:
                case {"type": "input_text" | "output_text" | "text", "text": str(text)}:
                    yield make.text_part(text)
                case {"type": "input_image", "image_url": str(url)}:
                    yield {"type": "input_image", "image_url": url, "detail": "auto"}
                case {"type": "input_image"}:
                    self._source.left_out["Codex image with no data"] += 1
                case _:
                    yield make.text_part(make.as_text(part))


def _without_echoes(rows: list[_Row], source: Source) -> Iterator[_Row]:
    """Drop the events that only repeat an item's text."""
    said: Counter[tuple[str, str]] = Counter()
    for row in rows:
        if row.entry.type == "input" and not row.is_echo:
            item = row.entry.data
            parts = item.get("summary") or item.get("content")
            texts = [text_of([part]) for part in parts] if isinstance(parts, list) else []
            said.update({(kind_of(item), text.strip()) for text in (_text(item), *texts)})
    for index, row in enumerate(rows):
        key = (kind_of(row.entry.data), _text(row.entry.data).strip()) if row.is_echo else None
        near = (each.entry for each in rows[max(0, index - 1) : index + 2] if not each.is_echo)
        if key and (said[key] > 0 or not key[1] or any(_begins_with(each, *key) for each in near)):
            said[key] -= 1
            source.left_out["Codex event that repeats an item"] += 1
        else:
            yield row


def _begins_with(entry: NewEntry, kind: str, text: str) -> bool:
    """Whether an item starts with an event's text. It may add more, such as citations."""
    is_alike = entry.type == "input" and kind_of(entry.data) == kind
    return is_alike and _text(entry.data).strip().startswith(text)


def _is_prompt(entry: NewEntry) -> bool:
    is_users = entry.type == "input" and kind_of(entry.data) == "user"
    return is_users and not _text(entry.data).lstrip().startswith(_CONTEXT)


def _text(item: Item) -> str:
    return reasoning_text(item) if kind_of(item) == "reasoning" else text_of(item.get("content"))


def _content_digest(entry: NewEntry) -> str:
    text = entry.type == "input" and _text(entry.data).strip()
    return digest(f"{kind_of(entry.data)} {text}" if text else make.as_text(entry.data))
