"""Converting the lines of one Codex rollout: the model's items, and events that echo their text."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from apeira.backend import Item, from_model, kind_of, reasoning_text, text_of
from apeira_gitstore.format import injected, items
from apeira_gitstore.format.edits import reports_failure
from apeira_gitstore.format.foreign_items import CODEX_ITEM
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common import resumed
from apeira_gitstore.sources.common.conversation import NewEntry
from apeira_gitstore.sources.common.source_file import Line, SourceFile, count_of

DEFAULT_PROVIDER = "openai"
# Rows that only the thread can turn into entries, since they depend on what came before.
ROLLBACK, FAILURE, ABORT, COMPACTION, DROPPED = "rollback", "failure", "abort", "compact", "dropped"

_WORKDIR = re.compile(r'(?<!\\)"workdir": ?"([^"\\]+)"')
_EXIT_STATUS = re.compile(r'"metadata": ?\{"exit_code": ?-?[1-9]')
_ECHOES = {"user_message": "user", "agent_message": "assistant", "agent_reasoning": "reasoning"}
_ABOUT = ("id", "cwd", "git", "cli_version", "model_provider", "instructions", "base_instructions")
_COUNTS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cached_tokens": "cached_input_tokens",
    "reasoning_tokens": "reasoning_output_tokens",
    "cache_write_tokens": "cache_write_input_tokens",
}


@dataclass
class State:
    """What a rollout's earlier lines say about the later ones.

    `total` is the last running total of tokens. `reported` is a request's usage that has had a
    record of its own, and that the next running total repeats.
    """

    model: Any = None
    total: Any = None
    reported: Any = None
    provider: Any = None
    folder: str = ""


@dataclass
class Row:
    """A converted line, with the state after it.

    `is_echo` marks an event that shows an item's text on the screen. `gist` is a digest of the
    content.
    """

    number: int
    ordinal: int
    time: int
    entry: NewEntry
    state: State
    is_echo: bool = False
    gist: str = field(init=False)

    def __post_init__(self) -> None:
        # An event and the item that later repeats it get the same gist.
        data, is_input = self.entry.data, self.entry.type in ("input", DROPPED)
        text = is_input and _text(data).strip()
        plain = {k: v for k, v in data.items() if k != "phase"} if is_input else data
        self.gist = digest(f"{kind_of(data)} {text}" if text else items.as_text(plain))


class Rollout:
    def __init__(self, source: SourceFile, state: State) -> None:
        self.time = 0
        self._source, self._state = source, state
        self._rows: list[Row] = []
        self._failed_calls: set[object] = set()
        self._has_header = bool(source.bookmark)
        self._ordinal = -1

    def add(self, number: int, line: Line) -> None:
        self.time = make.milliseconds(line.get("timestamp")) or self.time
        self._ordinal = int(line.get("ordinal", self._ordinal + 1))
        kind, payload = line.get("type"), line.get("payload")
        if not isinstance(payload, dict):  # Early rollouts have a header, then bare items.
            payload = line
            if kind:
                kind = "response_item"
            elif "id" in line:
                kind = "session_meta"
            else:
                kind = "state"
        entry = self._entry_for(kind, payload)
        if entry is None:
            name = payload.get("type") if kind == "event_msg" else kind
            self._source.bookkeeping[f"Codex {name} line"] += 1
            return
        if (line.get("metadata") or {}).get("compaction_output"):  # The summary repeats it.
            entry = entry._replace(type=DROPPED)
        if entry.type in ("event", FAILURE) or (entry.type == "input" and from_model(entry.data)):
            entry.meta.update(make.present(model=entry.meta.get("model") or self._state.model))
        if kind == "compacted" or entry.type == CODEX_ITEM or "encrypted_content" in payload:
            entry.meta.update(make.present(sealedBy=self._state.provider))
        is_echo = kind == "event_msg" and entry.type == "input"
        for each in resumed.with_own_id([entry], line):
            self._rows.append(
                Row(number, self._ordinal, self.time, each, State(**vars(self._state)), is_echo)
            )

    def rows(self) -> Iterator[Row]:
        """Yield the rows, without the events that only repeat an item's text."""
        said: Counter[tuple[str, str]] = Counter()
        for row in self._rows:
            if row.entry.type == "input" and not row.is_echo:
                item = row.entry.data
                parts = item.get("summary") or item.get("content")
                texts = [text_of([part]) for part in parts] if isinstance(parts, list) else []
                said.update({(kind_of(item), text.strip()) for text in (_text(item), *texts)})
        for at, row in enumerate(self._rows):
            if not row.is_echo:
                yield row
                continue
            kind, text = kind_of(row.entry.data), _text(row.entry.data).strip()
            near = (each.entry for each in self._rows[max(0, at - 1) : at + 2] if not each.is_echo)
            if said[kind, text] > 0 or not text or any(_begins_with(e, kind, text) for e in near):
                said[kind, text] -= 1
                self._source.bookkeeping["Codex event that repeats an item"] += 1
            else:
                yield row

    def _entry_for(self, kind: object, payload: Line) -> NewEntry | None:
        state = self._state
        match kind, payload:
            case "response_item", _:
                return self._item(payload)
            case "session_meta", _ if not self._has_header:
                self._has_header, state.model = True, payload.get("model") or state.model
                state.provider = payload.get("model_provider") or DEFAULT_PROVIDER
                about = {key: payload[key] for key in _ABOUT if payload.get(key)}
                return None if payload.get("history_base") else NewEntry("import/source", about, {})
            case "compacted", _:
                kept = [self._item(each) for each in payload.get("replacement_history") or ()]
                sent = {"replacement": [each.data for each in kept]}
                return NewEntry(COMPACTION, str(payload.get("message") or ""), sent)
            case "token_usage_record", {"usage": dict(counts)}:
                state.reported = _usage(counts)
                model = make.present(model=payload.get("model"))
                return make.usage_event("codex", make.usage_meta(state.reported) | model)
            case "turn_context", _:
                state.model = payload.get("model") or state.model
                state.folder = str(payload.get("cwd"))
                self._source.folders.add(state.folder)
            case "event_msg", _:
                return self._event(payload)
        return None

    def _event(self, event: Line) -> NewEntry | None:
        match event:
            case {"type": str(name)} if name in _ECHOES:
                text, role = event.get("message") or event.get("text") or "", _ECHOES[name]
                said = items.message(role, [items.text_part(text)])
                return NewEntry(
                    "input", items.reasoning([text]) if role == "reasoning" else said, {}
                )
            case {"type": "token_count", "info": dict(info)}:
                usage = self._new_usage(info)
                if usage:
                    return make.usage_event("codex", make.usage_meta(usage))
            case {"type": "thread_rolled_back", "num_turns": int(turns)}:
                return NewEntry(ROLLBACK, turns, {})
            case {"type": "error", "message": text} | {"error": {"message": text}}:
                if event["type"] in ("error", "task_complete"):
                    return NewEntry(FAILURE, {"failure": str(text)}, {})
            case {"type": "turn_aborted"}:
                return NewEntry(ABORT, {"abort": True}, {})
            case {"item": {"status": "failed", "id": str(id)}} | {
                "success": False,
                "call_id": str(id),
            }:
                self._failed_calls.add(id)
            case {"thread_settings": {"model": str(model), **others}}:
                self._state.model = model
                self._state.provider = others.get("model_provider_id") or self._state.provider
        return None

    def _new_usage(self, info: Line) -> dict[str, int] | None:
        """Return the last request's usage, or `None` if it has been counted."""
        state = self._state
        before, state.total = state.total, info.get("total_token_usage")
        if before and before == state.total:
            return None
        earlier, total = _usage(before or {}), _usage(state.total or {})
        gained = {key: max(0, total[key] - earlier[key]) for key in total}
        last = info.get("last_token_usage")
        usage = _usage(last) if last else gained
        reported, state.reported = state.reported, None
        return usage if usage != reported and any(usage.values()) else None

    def _item(self, fields: Line) -> NewEntry:
        call_id, kind = str(fields.get("call_id") or fields.get("id") or ""), fields.get("type")
        meta: dict[str, Any] = {}
        match kind:
            case "message":
                item = items.message(fields["role"], list(self._parts(fields.get("content"))))
                item = {**item, **make.present(phase=from_model(item) and fields.get("phase"))}
                meta = _authorship(fields)
            case "reasoning":
                parts = [*(fields.get("summary") or ()), *(fields.get("content") or ())]
                sealed = make.present(encrypted_content=fields.get("encrypted_content"))
                item = {**items.reasoning(each.get("text") or "" for each in parts), **sealed}
            case "function_call" | "custom_tool_call":
                arguments = fields.get("arguments", fields.get("input"))
                item = items.call(call_id, fields["name"], arguments)
                for workdir in _WORKDIR.findall(item["arguments"]):
                    folder = posixpath.join(self._state.folder, workdir)
                    self._source.folders.add(posixpath.normpath(folder))
            case "local_shell_call":
                item = items.call(call_id, "local_shell", fields.get("action"))
            case "function_call_output" | "custom_tool_call_output":
                item = items.result(call_id, list(self._parts(fields.get("output"))))
                has_failed = call_id in self._failed_calls or _has_exit_status(item["output"])
                meta = make.present(error=has_failed)
            case _:
                return NewEntry(CODEX_ITEM, fields, {})
        # What `resume` needs to write the item back as it was.
        original = make.present(
            id=fields.get("id") if from_model(item) else None,
            namespace=fields.get("namespace"),
            type=kind if str(kind).startswith("custom_") else None,
        )
        return NewEntry("input", item, meta | make.present(source=original))

    def _parts(self, content: object) -> Iterator[Item]:
        for part in content if isinstance(content, list) else [content or ""]:
            match part:
                case {"type": "input_text" | "output_text" | "text", "text": str(text)}:
                    yield items.text_part(text)
                case {"type": "input_image", "image_url": str(url)}:
                    yield items.image_part(url)
                case {"type": "input_image"}:
                    self._source.left_out["image that is not in the file"] += 1
                case dict({"type": "input_file"}):
                    yield part
                case _:
                    yield items.text_part(items.as_text(part))


def _has_exit_status(output: object) -> bool:
    """Whether what the program wraps around a command's output says that it failed."""
    if not isinstance(output, str):
        return False
    if output.startswith('{"output":'):
        return bool(_EXIT_STATUS.search(output[-200:]))
    header, has_header, _ = output[:300].partition("\nOutput:\n")
    return bool(has_header) and reports_failure(header)


def _authorship(message: Line) -> dict[str, bool]:
    """Say whether the program wrote a message, where the rollout tells."""
    match message:
        case {"role": "developer" | "system"}:
            return {injected.KEY: True}
        case {
            "role": "user",
            "internal_chat_message_metadata_passthrough": {"content_item_kinds": list(kinds)},
        }:
            known = set(map(str, kinds)) - {"unknown"}
            if known:
                return {injected.KEY: not any(each.startswith("user.") for each in known)}
    return {}


def _usage(counts: Line) -> dict[str, int]:
    return {ours: count_of(counts.get(theirs)) for ours, theirs in _COUNTS.items()}


def _begins_with(entry: NewEntry, kind: str, text: str) -> bool:
    """Whether an item starts with an event's text. It may add more, such as citations."""
    is_alike = entry.type == "input" and kind_of(entry.data) == kind
    return is_alike and _text(entry.data).strip().startswith(text)


def _text(item: Item) -> str:
    return reasoning_text(item) if kind_of(item) == "reasoning" else text_of(item.get("content"))
