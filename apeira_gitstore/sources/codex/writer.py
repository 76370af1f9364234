"""Writing a conversation as a rollout of Codex."""

import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from apeira import AgentEntry
from apeira.backend import Item, from_model, kind_of, text_of, without_hidden
from apeira_gitstore.format.foreign_items import CODEX_ITEM
from apeira_gitstore.format.injected import is_injected, typed_text
from apeira_gitstore.sources.codex import settings
from apeira_gitstore.sources.codex.lines import DEFAULT_PROVIDER
from apeira_gitstore.sources.common import resumed
from apeira_gitstore.sources.common.conversation import present
from apeira_gitstore.sources.common.protocol import NewSession, Resumption
from apeira_gitstore.sources.common.session_input import Sent, iso_time, saving_lines, session_input


def write(resumption: Resumption) -> NewSession:
    path, origin, id, folder, _ = resumption
    filler, now, provider = resumed.mark(origin), iso_time(), settings.configured_provider()
    header = {"id": id, "timestamp": now, "cwd": str(folder), "source": "cli"}
    header |= {"originator": "apeira", "cli_version": "0.0.0", "model_provider": provider}
    own = {id for id, maker in _providers(path) if maker == provider}
    readable = [_readable(each) if each.id in own else _without_sealed(each) for each in path]
    items = session_input(readable, origin, lambda e: _own_item(e) if e.id in own else None)
    rows = [
        ("session_meta", header, filler),
        *(("event_msg", event, filler) for event in _screen(path)),
        *(("response_item", item, sent.mark) for sent, item in _payloads(items)),
    ]
    lines = ({"timestamp": now, "type": kind, "payload": each, **mark} for kind, each, mark in rows)
    name = time.strftime(f"%Y/%m/%d/rollout-%Y-%m-%dT%H-%M-%S-{id}.jsonl")
    file = settings.home() / "sessions" / name
    return NewSession(id, file, saving_lines(file, lines), ["codex", "resume", id])


def _screen(path: Sequence[AgentEntry]) -> Iterator[dict[str, Any]]:
    """Yield the events from which the program draws the earlier turns."""
    for each in without_hidden(path):
        if each.type == "input" and not is_injected(each.data, each.meta):
            if kind_of(each.data) == "user":
                yield {"type": "user_message", "message": typed_text(each.data) or "[attachment]"}
            elif kind_of(each.data) == "assistant" and (text := text_of(each.data.get("content"))):
                yield {"type": "agent_message", "message": text}


def _payloads(items: list[Sent]) -> Iterator[tuple[Sent, Item]]:
    custom_calls, after_reasoning = set(), False
    for sent in items:
        item, source = dict(sent.item), sent.meta.get("source")
        source = source if isinstance(source, dict) else {}
        kind = kind_of(item)
        # An id ties an item to the reasoning before it, and is refused without that.
        after_reasoning = kind == "reasoning" or (after_reasoning and from_model(item))
        own_id = source.get("id") or (sent.entry and sent.entry.data.get("id"))
        item |= present(id=after_reasoning and own_id, namespace=source.get("namespace"))
        if kind == "function_call" and source.get("type") == "custom_tool_call":
            custom_calls.add(item["call_id"])
            item |= {"type": "custom_tool_call", "input": _raw_input(item.pop("arguments"))}
        elif kind == "function_call_output":
            output = item["output"]
            item["output"] = output if isinstance(output, str) else _parts(output, "input_text")
            item["type"] = "custom_tool_call_output" if item["call_id"] in custom_calls else kind
        elif kind in ("user", "assistant", "system", "developer"):
            content = _parts(
                item["content"], "output_text" if kind == "assistant" else "input_text"
            )
            item |= {
                "type": "message",
                "role": kind.replace("system", "developer"),
                "content": content,
            }
        yield sent, item


def _raw_input(arguments: str) -> str:
    match json.loads(arguments):
        case {"input": str(text), **others} if not others:
            return text
    return arguments


def _parts(content: str | list[Item], text_type: str) -> list[Item]:
    def converted(part: Item) -> Item:
        if part.get("type") == "input_image" and part.get("image_url"):
            return {"type": "input_image", "image_url": part["image_url"]}
        is_text = "text" in part or "refusal" in part
        lost = f"[{part.get('filename') or 'file'}, which this program cannot send]"
        return {"type": text_type, "text": text_of([part]) if is_text else lost}

    return [*map(converted, [{"text": content}] if isinstance(content, str) else content)]


def _readable(entry: AgentEntry) -> AgentEntry:
    """Let an encrypted summary apply, since Codex's provider can read it."""
    match entry.type, entry.data:
        case "compact", {"summary": "", "replacement": [{"type": _}, *_] as kept}:
            if any("encrypted_content" in each for each in kept):
                return replace(entry, data={**entry.data, "summary": "(encrypted)"})
    return entry


def _without_sealed(entry: AgentEntry) -> AgentEntry:
    """Take out of a summary the items that only another provider can read."""
    match entry.type, entry.data:
        case "compact", {"replacement": list(kept)}:
            plain = [each for each in kept if "encrypted_content" not in each]
            return replace(entry, data={**entry.data, "replacement": plain})
    return entry


def _providers(path: Sequence[AgentEntry]) -> Iterator[tuple[str, object]]:
    """Yield each entry's id with the provider that made it, by Codex's name for that."""
    of_the_session: object = DEFAULT_PROVIDER
    for each in path:
        if each.type == "import/source" and isinstance(each.data, dict):
            of_the_session = each.data.get("model_provider", DEFAULT_PROVIDER)
        runners = each.meta.get("provider")
        if runners == "api.openai.com/responses":
            runners = DEFAULT_PROVIDER
        yield each.id, each.meta.get("sealedBy") or runners or of_the_session


def _own_item(entry: AgentEntry) -> Item | None:
    is_sealed = entry.type == "input" and entry.data.get("encrypted_content")
    return dict(entry.data) if is_sealed or entry.type == CODEX_ITEM else None
