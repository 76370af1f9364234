"""Reading Claude.ai's data export: per conversation, a list of `chat_messages`."""

from collections.abc import Iterator
from functools import partial

from apeira.backend import Item, Node
from apeira_gitstore.format import items
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.common import anthropic
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.protocol import Format
from apeira_gitstore.sources.common.source_file import Line, SourceFile


def fits(fields: Line) -> bool:
    return "chat_messages" in fields and "uuid" in fields


def read(source: SourceFile) -> Iterator[Conversation]:
    return (
        each for each in source.conversations(fits, partial(_conversation, source)) if each.tips
    )


def _conversation(source: SourceFile, fields: Line) -> Conversation:
    identity = f"claude.ai {fields['uuid']}"
    name, time = f"claude-ai-{digest(identity)}", make.milliseconds(fields.get("created_at"))
    root = tip = make.new_root()
    began = time
    ends: dict[object, Node] = {}
    parents: set[Node] = set()
    for index, message in enumerate(fields["chat_messages"]):
        with source.reporting(f"Message {index + 1} of the conversation {fields['uuid']}"):
            id = message.get("uuid", index)
            # Older exports have one line of history, and name no parents.
            if "parent_message_uuid" in message:
                tip = ends.get(message["parent_message_uuid"], root)
            before = ends[id] = tip
            time = make.milliseconds(message.get("created_at")) or time
            entries = _new_entries(message, message.get("model") or fields.get("model"), source)
            ends[id] = tip = make.with_entries(tip, entries, name, f"{identity} {id}", time)
            if entries:
                parents.add(before)
    current = ends.get(fields.get("current_leaf_message_uuid"), tip)
    tips = dict.fromkeys([current, *(end for end in ends.values() if end not in parents)])
    return Conversation(
        name,
        [each for each in tips if each is not root],
        str(fields.get("name") or "") or None,
        {"source": "claude-ai"},
        began=began,
        updated=max(time, make.milliseconds(fields.get("updated_at"))),
        session=str(fields["uuid"]),
    )


def _new_entries(message: Line, model: object, source: SourceFile) -> list[NewEntry]:
    role = "user" if message["sender"] == "human" else "assistant"
    blocks = anthropic.blocks_of(message.get("content") or message.get("text") or None)
    blocks = [*_attached(message, source), *_paired(blocks, digest(str(message.get("uuid"))))]
    entries = anthropic.entries_from(role, [each for each in blocks if each.get("text") != ""])
    for entry in entries:
        if role == "assistant" and model and entry.data.get("type") != "function_call_output":
            entry.meta["model"] = model
    return entries


def _attached(message: Line, source: SourceFile) -> Iterator[Item]:
    with_text = [each for each in message.get("attachments") or () if each.get("extracted_content")]
    for each in with_text:
        label = f"Attached: {each.get('file_name') or 'pasted text'}"
        yield {"type": "text", "text": f"{label}\n{items.as_text(each['extracted_content'])}\n\n"}
    names = {each.get("file_name") for each in with_text}
    for each in message.get("files") or ():
        if each.get("file_name") not in names:
            source.left_out["image or file that is not in the export"] += 1
            yield {"type": "text", "text": f"[file: {each.get('file_name')}]\n"}


def _paired(blocks: list[Item], message_id: str) -> Iterator[Item]:
    """Give calls and results the ids that exports omit. Citations become links."""
    call_id = None
    for index, block in enumerate(blocks):
        match block.get("type"):
            case "tool_use":
                call_id = block.get("id") or f"call_{message_id}_{index}"
                yield {**block, "id": call_id}
            case "tool_result":
                yield {**block, "tool_use_id": block.get("tool_use_id") or call_id}
            case "text":
                cited = (
                    (each.get("details") or each).get("url")
                    for each in block.get("citations") or ()
                )
                links = "".join(f" <{url}>" for url in dict.fromkeys(cited) if url)
                yield {**block, "text": block["text"] + links}
            case "token_budget":
                pass
            case _:
                yield block


SOURCE = Format(name="claude-ai", label="Claude.ai", fits=fits, read=read, may_be_plain_json=True)
