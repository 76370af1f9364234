"""Writing a conversation as a session file of Claude Code."""

import re
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from apeira import AgentEntry
from apeira.backend import (
    ANTHROPIC_BLOCK,
    Item,
    anthropic_blocks,
    anthropic_signature,
    from_model,
)
from apeira_gitstore.sources.claude_code import settings
from apeira_gitstore.sources.common.anthropic import UNKNOWN_BLOCK
from apeira_gitstore.sources.common.protocol import NewSession, Resumption
from apeira_gitstore.sources.common.session_input import Sent, iso_time, saving_lines, session_input

_OWN_BLOCKS = re.compile(r"redacted_thinking|server_tool_use|\w+_tool_result")
_ANTHROPICS = re.compile(r"claude|^(?:opus|sonnet|haiku|default|best)", re.IGNORECASE)
_LONGEST_FOLDER_NAME = 200


def write(resumption: Resumption) -> NewSession:
    entries, origin, id, folder, title = resumption
    common = {"sessionId": id, "cwd": str(folder), "isSidechain": False, "userType": "external"}
    own_item = partial(_own_item, maker=_maker(settings.configured_model(folder)))
    lines = [line | common for line in _lines(session_input(entries, origin, own_item))]
    first_message = str(lines[0]["uuid"]) if lines else None
    if title:
        lines.append({"type": "ai-title", "aiTitle": title, "sessionId": id})
    file = settings.home() / "projects" / _folder_name(folder) / f"{id}.jsonl"
    command = ["claude", "--resume", id]
    return NewSession(id, file, saving_lines(file, lines), command, first_message)


def _lines(items: list[Sent]) -> Iterator[dict[str, Any]]:
    parent = reply = None
    for sent in items:
        blocks = anthropic_blocks(sent.item) or [{"type": "text", "text": "(empty)"}]
        if sent.is_error:
            blocks = [{**blocks[0], "is_error": True}]
        message: dict[str, Any] = {"role": "user", "content": blocks}
        # The lines of one reply share an id, by which the program joins them again.
        if not from_model(sent.item):
            reply = None
        else:
            reply = reply or f"msg_{uuid.uuid4().hex}"
            message |= {"role": "assistant", "id": reply, "type": "message", "model": _model(sent)}
        line: dict[str, Any] = {
            "parentUuid": parent,
            "uuid": str(uuid.uuid4()),
            "type": message["role"],
            "message": message,
            "timestamp": iso_time(sent.entry),
        }
        if sent.is_context and not reply:
            line["isMeta"] = True
        yield line | sent.mark
        parent = line["uuid"]


def _model(sent: Sent) -> str:
    """Name the model that spoke. The program would try to go on with one that it does not have."""
    model = str(sent.meta.get("model"))
    return model if model.startswith("claude") else "<synthetic>"


def _maker(model: object) -> str:
    """Name who can read a model's reasoning. Claude Code is also used with other makers' models."""
    return "anthropic" if not model or _ANTHROPICS.search(str(model)) else str(model).lower()


def _own_item(entry: AgentEntry, maker: str) -> Item | None:
    if _maker(entry.meta.get("model")) != maker:
        return None
    if entry.type == UNKNOWN_BLOCK and _OWN_BLOCKS.fullmatch(str(entry.data.get("type"))):
        return {"type": ANTHROPIC_BLOCK, "block": entry.data}
    if entry.type != "input":
        return None
    signature = anthropic_signature(entry.data, entry.meta)
    if signature:
        return {**entry.data, "signature": signature}
    is_anthropics = entry.meta.get("provider") == "api.anthropic.com/messages"
    return entry.data if is_anthropics and entry.data.get("type") == ANTHROPIC_BLOCK else None


def _folder_name(folder: Path) -> str:
    """Name a project's folder as the program does. It counts in UTF-16, and hashes a long path."""
    units = memoryview(str(folder).encode("utf-16-le", "surrogatepass")).cast("H")
    name = re.sub(r"[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(name) <= _LONGEST_FOLDER_NAME:
        return name
    number, digits = 0, ""
    for unit in units:
        number = (number * 31 + unit + 2**31) % 2**32 - 2**31
    number = abs(number)
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{name[:_LONGEST_FOLDER_NAME]}-{digits}"
