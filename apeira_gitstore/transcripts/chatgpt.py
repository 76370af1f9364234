"""Reading ChatGPT's data export: per conversation, a `mapping` of nodes linked by `parent`."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from apeira.backend import Item, Node, text_of
from apeira_gitstore.format.imported import digest
from apeira_gitstore.transcripts import conversation as make
from apeira_gitstore.transcripts.conversation import Conversation, NewEntry
from apeira_gitstore.transcripts.source import Source

_ROLES = ("user", "assistant", "system", "developer")
_ABOUT = ("title", "conversation_id", "gizmo_id", "default_model_slug")
_WORTH_KEEPING = (
    "attachments",
    "citations",
    "content_references",
    "is_visually_hidden_from_conversation",
)


def fits(first: dict[str, Any]) -> bool:
    return "mapping" in first and bool({"title", "current_node", "create_time"} & first.keys())


def read(source: Source) -> Iterator[Conversation]:
    for number, fields in enumerate(source.values(), 1):
        found = None
        with source.reporting(f"Conversation {number}"):
            found = _conversation(fields, source, number)
        if found:
            yield found


def _conversation(fields: dict[str, Any], source: Source, number: int) -> Conversation:
    mapping = fields["mapping"]
    identity = f"chatgpt {fields.get('conversation_id') or fields.get('id') or sorted(mapping)[:1]}"
    children: dict[str | None, list[str]] = defaultdict(list)
    for key, node in mapping.items():
        children[node.get("parent") if node.get("parent") in mapping else None].append(key)

    name = f"{make.slug(str(fields.get('title') or ''))}-{digest(identity)}"
    began = make.milliseconds(fields.get("create_time")) or 0
    about = NewEntry("import/source", {key: fields[key] for key in _ABOUT if fields.get(key)}, {})
    start = make.with_entries(make.new_root(), [about], name, identity, began)
    ends: dict[str, Node] = {}
    # Order by links, not times: a child can be older than its parent, or have no time.
    pending: list[tuple[str, Node, int, str | None]] = [
        (key, start, began, None) for key in reversed(children[None])
    ]
    while pending:
        key, tip, time, call_id = pending.pop()
        absorbed = [key]
        with source.reporting(f"The message {key!r} of conversation {number}"):
            if message := mapping[key].get("message"):
                time = make.milliseconds(message.get("create_time")) or time
                entries = _new_entries(message, digest(key), call_id, source)
                first = key
                while _is_result(entries) and (later := _next_result(mapping, children[key])):
                    entries, key = (
                        _joined(entries, _new_entries(later[1], "", call_id, source)),
                        later[0],
                    )
                    absorbed.append(key)
                tip = make.with_entries(tip, entries, name, f"{identity} {first}", time)
                if entries and entries[0].type == "input":
                    call_id = entries[0].data.get("call_id")
        ends |= dict.fromkeys(absorbed, tip)
        pending += ((child, tip, time, call_id) for child in reversed(children[key]))
    if unreached := len(mapping) - len(ends):
        source.left_out["ChatGPT message in a loop of parents"] += unreached

    leaves = [tip for key, tip in ends.items() if not children[key]]
    main = ends.get(fields.get("current_node") or "") or (leaves or [start])[-1]
    return Conversation(name, make.named_branches(main, leaves))


def _is_result(entries: list[NewEntry]) -> bool:
    return bool(entries) and entries[0].data.get("type") == "function_call_output"


def _next_result(mapping: dict[str, Any], keys: list[str]) -> tuple[str, dict[str, Any]] | None:
    match [mapping[key].get("message") for key in keys]:
        case [{"author": {"role": "tool"}} as message]:
            return keys[0], message
    return None


def _joined(entries: list[NewEntry], later: list[NewEntry]) -> list[NewEntry]:
    """Join two messages from a tool into one result, since a model takes one per call."""
    [(type, item, meta)], [(_, more, more_meta)] = entries, later
    texts = (text_of(each["output"]) for each in (item, more))
    if "source" in more_meta:
        meta.setdefault("source", {}).setdefault("more", []).append(more_meta["source"])
    return [NewEntry(type, {**item, "output": "\n\n".join(filter(None, texts))}, meta)]


def _new_entries(
    message: dict[str, Any], own_id: str, call_id: str | None, source: Source
) -> list[NewEntry]:
    role, content = message["author"]["role"], message.get("content") or {}
    details, recipient = message.get("metadata") or {}, message.get("recipient") or "all"
    meta: dict[str, Any] = {}
    if role == "assistant" and details.get("model_slug"):
        meta["model"] = details["model_slug"]
    extra = {key: details[key] for key in _WORTH_KEEPING if details.get(key)}
    if media := [part for part in content.get("parts") or () if isinstance(part, dict)]:
        extra["parts"] = media
    if extra:
        meta["source"] = extra

    parts = list(_parts(content))
    if thoughts := content.get("thoughts"):
        item = make.reasoning(_lines(each, "summary", "content") for each in thoughts)
    elif role == "assistant" and recipient != "all":
        item = make.call(f"call_{own_id}", recipient, "\n".join(part["text"] for part in parts))
    elif role == "tool" and call_id:
        item = make.result(call_id, parts)
    elif role in _ROLES and parts:
        item = make.message(role, parts)
    elif parts or any(
        value for key, value in content.items() if key not in ("content_type", "parts")
    ):
        return [
            NewEntry("chatgpt/message", {"author": message["author"], "content": content}, meta)
        ]
    elif extra.keys() - {"is_visually_hidden_from_conversation"}:
        return [NewEntry("chatgpt/message", {"author": message["author"]}, meta)]
    else:
        source.left_out["empty ChatGPT message"] += 1
        return []
    return [NewEntry("input", item, meta)]


def _lines(fields: dict[str, Any], *keys: str) -> str:
    return "\n".join(make.as_text(fields[key]) for key in keys if fields.get(key))


def _parts(content: dict[str, Any]) -> Iterator[Item]:
    """Yield content as text parts. An image becomes a placeholder: exports only point to it."""
    text = _lines(content, "title", "url", "text", "result", "summary")
    for part in content.get("parts") or [text]:
        if isinstance(part, dict):
            kind = str(part.get("content_type", "file")).removesuffix("_asset_pointer")
            part = part.get("text") or f"[{kind}: {part.get('asset_pointer', 'not in the export')}]"
        if part:
            yield make.text_part(make.as_text(part))
