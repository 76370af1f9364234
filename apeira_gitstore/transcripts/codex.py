"""Codex CLI's rollouts: the items that the model saw, mixed with events that repeat their text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from apeira.inputs import Item, kind_of, reasoning_text, text_of
from apeira.repair import from_model
from apeira_gitstore.transcripts import conversation as make
from apeira_gitstore.transcripts.conversation import Conversation, Draft
from apeira_gitstore.transcripts.source import Source

Line = dict[str, Any]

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
    draft: Draft
    is_echo: bool = False


def fits(first: Line) -> bool:
    is_early_header = {"id", "timestamp", "instructions"} <= first.keys()
    return is_early_header or "record_type" in first or {"type", "payload"} <= first.keys()


def read(source: Source) -> Iterator[Conversation]:
    rollout = _Rollout(source)
    for number, line in source.lines():
        with source.reporting(f"Line {number}"):
            rollout.add(number, line)
    rows = list(_without_echoes(rollout.rows, source))
    if not any(row.draft.type == "input" for row in rows):
        return
    identity = f"codex {rollout.session_id or (rows[0].time, _gist(rows[0].draft))}"
    tip, copies = make.new_root(), Counter[str]()
    for row in rows:
        # By content, so that an event and the item that repeats it later are one entry.
        copies[gist := _gist(row.draft)] += 1
        with source.reporting(f"Line {row.number}"):
            draft = make.summary(row.draft.data, tip) if row.draft.type == "compact" else row.draft
            tip = make.grown(tip, [draft], f"{identity} {copies[gist]} {gist}", row.time)
    yield Conversation(f"codex-{make.digest(identity)}", {make.MAIN: tip})


class _Rollout:
    def __init__(self, source: Source) -> None:
        self.rows: list[_Row] = []
        self.session_id: object = None
        self._source = source
        self._model: object = None
        self._time = 0
        self._total: object = None
        self._last_output: Draft | None = None

    def add(self, number: int, line: Line) -> None:
        self._time = make.milliseconds(line.get("timestamp")) or self._time
        kind, payload = line.get("type"), line.get("payload")
        if not isinstance(payload, dict):  # Early rollouts have a header, then bare items.
            kind = "response_item" if kind else "session_meta" if "id" in line else "state"
            payload = line
        if draft := self._draft(kind, payload):
            if draft.type == "input" and from_model(draft.data):
                draft.meta.update({"model": self._model} if self._model else {})
                self._last_output = draft if kind == "response_item" else self._last_output
            self.rows.append(_Row(number, self._time, draft, kind == "event_msg"))

    def _draft(self, kind: object, payload: Line) -> Draft | None:
        match kind, payload:
            case "response_item", _:
                return self._item(payload)
            case "session_meta", _ if self.session_id is None:
                self.session_id = payload.get("id") or ""
                return Draft("import/source", {k: payload[k] for k in _ABOUT if payload.get(k)}, {})
            case "compacted", {"message": str(text)} if text:
                return Draft("compact", text, {})
            case "event_msg", {"type": str(name)} if name in _ECHOES:
                text, role = payload.get("message") or payload.get("text") or "", _ECHOES[name]
                said = make.message(role, [make.text_part(text)])
                return Draft("input", make.reasoning([text]) if role == "reasoning" else said, {})
            case "event_msg", {"type": "token_count", "info": dict(info)}:
                self._note_usage(info)
            case "turn_context", _:
                self._model = payload.get("model") or self._model
        self._source.left_out[
            f"Codex {payload.get('type') if kind == 'event_msg' else kind} line"
        ] += 1
        return None

    def _note_usage(self, info: Line) -> None:
        """The same count is often sent again."""
        total, last = info.get("total_token_usage"), info.get("last_token_usage")
        if last and self._last_output and (total is None or total != self._total):
            usage = self._last_output.meta.setdefault("usage", dict.fromkeys(_COUNTS, 0))
            for ours, theirs in _COUNTS.items():
                usage[ours] += int(last.get(theirs) or 0)
        self._total = total

    def _item(self, fields: Line) -> Draft:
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
                return Draft("codex/item", fields, {})
        return Draft("input", item, {})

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
    """An event counts only where no item has its text."""
    said: Counter[tuple[str, str]] = Counter()
    for row in rows:
        if row.draft.type == "input" and not row.is_echo:
            item = row.draft.data
            parts = item.get("summary") or item.get("content")
            texts = [text_of([part]) for part in parts] if isinstance(parts, list) else []
            said.update({(kind_of(item), text.strip()) for text in (_text(item), *texts)})
    for row in rows:
        key = (kind_of(row.draft.data), _text(row.draft.data).strip()) if row.is_echo else None
        if key and (said[key] > 0 or not key[1]):
            said[key] -= 1
            source.left_out["Codex event that repeats an item"] += 1
        else:
            yield row


def _text(item: Item) -> str:
    return reasoning_text(item) if kind_of(item) == "reasoning" else text_of(item.get("content"))


def _gist(draft: Draft) -> str:
    text = draft.type == "input" and _text(draft.data).strip()
    return make.digest(f"{kind_of(draft.data)} {text}" if text else make.as_text(draft.data))
