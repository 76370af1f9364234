"""Reading ChatGPT's data export: per conversation, a `mapping` of nodes linked by `parent`."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

from apeira.backend import Item, Node, text_of
from apeira_gitstore.format import injected, items
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.chatgpt.citations import with_links
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.source_file import SourceFile

_ROLES = ("user", "assistant", "system", "developer")
_WORTH_KEEPING = (
    "attachments",
    "citations",
    "content_references",
    "is_visually_hidden_from_conversation",
)


def fits(first: dict[str, Any]) -> bool:
    return "mapping" in first and bool({"title", "current_node", "create_time"} & first.keys())


def read(source: SourceFile) -> Iterator[Conversation]:
    return source.conversations(fits, partial(_conversation, source))


def _conversation(source: SourceFile, fields: dict[str, Any]) -> Conversation:
    mapping = fields["mapping"]
    id = fields.get("conversation_id") or fields.get("id")
    identity = f"chatgpt {id or sorted(mapping)[:1]}"
    children: dict[str | None, list[str]] = defaultdict(list)
    for key, node in mapping.items():
        children[node.get("parent") if node.get("parent") in mapping else None].append(key)

    name, model = f"chatgpt-{digest(identity)}", fields.get("default_model_slug")
    began = updated = make.milliseconds(fields.get("create_time"))
    start = make.new_root()
    ends: dict[str, Node] = {}
    # Order by links, not times: a child can be older than its parent, or have no time.
    pending: list[tuple[str, Node, int, str | None]] = [
        (key, start, began, None) for key in reversed(children[None])
    ]
    while pending:
        key, tip, time, call_id = pending.pop()
        absorbed = [key]
        with source.reporting(f"The message {key!r} of the conversation {id}"):
            message = mapping[key].get("message")
            if message:
                time = make.milliseconds(message.get("create_time")) or time
                updated = max(updated, time)
                entries = _new_entries(message, key, call_id, model, source)
                first = key
                while _is_result(entries) and (later := _next_result(mapping, children[key])):
                    key, message = later
                    entries = _joined(entries, _new_entries(message, "", call_id, model, source))
                    absorbed.append(key)
                tip = make.with_entries(tip, entries, name, f"{identity} {first}", time)
                if entries and entries[0].type == "input":
                    call_id = entries[0].data.get("call_id")
        ends |= dict.fromkeys(absorbed, tip)
        pending += ((child, tip, time, call_id) for child in reversed(children[key]))
    unreached = len(mapping) - len(ends)
    if unreached:
        source.left_out["ChatGPT message in a loop of parents"] += unreached

    leaves = [tip for key, tip in ends.items() if not children[key]]
    main = ends.get(fields.get("current_node") or "") or (leaves or [start])[-1]
    return Conversation(
        name,
        list(dict.fromkeys([main, *leaves])),
        str(fields.get("title") or "") or None,
        make.present(source="chatgpt", gpt=fields.get("gizmo_id")),
        began=began,
        updated=max(updated, make.milliseconds(fields.get("update_time"))),
        session=id and str(id),
    )


def _is_result(entries: list[NewEntry]) -> bool:
    return bool(entries) and entries[0].data.get("type") == "function_call_output"


def _next_result(mapping: dict[str, Any], keys: list[str]) -> tuple[str, dict[str, Any]] | None:
    match [mapping[key].get("message") for key in keys]:
        case [{"author": {"role": "tool"}} as message]:
            return keys[0], message
    return None


def _joined(entries: list[NewEntry], later: list[NewEntry]) -> list[NewEntry]:
    """Join two messages from a tool into one result, since a model takes one per call."""
    [(type, item, meta, _)], [(_, more, more_meta, _)] = entries, later
    texts = (text_of(each["output"]) for each in (item, more))
    if "source" in more_meta:
        meta.setdefault("source", {}).setdefault("more", []).append(more_meta["source"])
    return [NewEntry(type, {**item, "output": "\n\n".join(filter(None, texts))}, meta)]


def _new_entries(
    message: dict[str, Any], key: str, call_id: str | None, model: object, source: SourceFile
) -> list[NewEntry]:
    role, content = message["author"]["role"], message.get("content") or {}
    details, recipient = message.get("metadata") or {}, message.get("recipient") or "all"
    meta: dict[str, Any] = {}
    model = details.get("model_slug") or details.get("default_model_slug") or model
    if role == "assistant" and model and model != "auto":
        meta["model"] = model
    if role == "user" and details.get("is_visually_hidden_from_conversation"):
        meta[injected.KEY] = True
    extra = {key: details[key] for key in _WORTH_KEEPING if details.get(key)}
    media = [part for part in content.get("parts") or () if isinstance(part, dict)]
    if media:
        extra["parts"] = media
    if extra:
        meta["source"] = extra

    parts = list(_parts(content))
    if role == "assistant" and recipient == "all":
        parts = [items.text_part(with_links(each["text"], details)) for each in parts]
    images = sum("asset_pointer" in each for each in media)
    if images:
        source.left_out["image or file that is not in the export's JSON"] += images
    thoughts = content.get("thoughts")
    if thoughts:
        item = items.reasoning(_lines(each, "summary", "content") for each in thoughts)
    elif role == "assistant" and recipient != "all":
        item = items.call(
            f"call_{digest(key)}", recipient, "\n".join(part["text"] for part in parts)
        )
    elif role == "tool" and call_id:
        item = items.result(call_id, parts)
    elif role in _ROLES and parts:
        item = items.message(role, parts)
    elif parts or any(
        value for key, value in content.items() if key not in ("content_type", "parts")
    ):
        return [
            NewEntry("chatgpt/message", {"author": message["author"], "content": content}, meta)
        ]
    elif extra.keys() - {"is_visually_hidden_from_conversation"}:
        return [NewEntry("chatgpt/message", {"author": message["author"]}, meta)]
    else:
        source.bookkeeping["empty ChatGPT message"] += 1
        return []
    return [NewEntry("input", item, meta)]


def _lines(fields: dict[str, Any], *keys: str) -> str:
    return "\n".join(items.as_text(fields[key]) for key in keys if fields.get(key))


def _parts(content: dict[str, Any]) -> Iterator[Item]:
    """Yield content as text parts. An image becomes a placeholder: exports only point to it."""
    text = _lines(content, "title", "url", "text", "result", "summary")
    for part in content.get("parts") or [text]:
        if isinstance(part, dict):
            kind = str(part.get("content_type", "file")).removesuffix("_asset_pointer")
            part = part.get("text") or f"[{kind}: {part.get('asset_pointer', 'not in the export')}]"
        if part:
            yield items.text_part(items.as_text(part))
