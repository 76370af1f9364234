"""Describing an entry as text, for commit messages and the terminal."""

import json
import time
from contextlib import suppress
from typing import Any

from apeira import AgentEntry
from apeira.backend import (
    APPROVAL,
    Item,
    calls_in,
    control,
    is_hiding,
    kind_of,
    reasoning_text,
    text_of,
)
from apeira_gitstore.format.injected import is_injected

_INPUT_KINDS = {
    "user": "user",
    "assistant": "assistant",
    "system": "system",
    "developer": "developer",
    "reasoning": "reasoning",
    "function_call": "call",
    "function_call_output": "result",
}


def kind_of_entry(type: str, data: Any) -> str:
    """Classify an entry with a fixed word, so that a custom entry cannot pose as a message."""
    if type == "input":
        return _INPUT_KINDS.get(kind_of(data), "item")
    if type.startswith(control.PREFIX):
        return "branch"
    return type if type in ("state", "event", "compact") else "custom"


def shown_kind(entry: AgentEntry) -> str:
    """Classify an entry for people, to whom a message that a program injected is `context`."""
    if entry.type == APPROVAL:
        return "approval"
    is_context = entry.type == "input" and is_injected(entry.data, entry.meta)
    return "context" if is_context else kind_of_entry(entry.type, entry.data)


def text_of_entry(type: str, data: Any, tool: str | None = None) -> str:
    """Render an entry as text. `tool` is the name of the tool that a result came from."""
    match kind_of_entry(type, data), data:
        case "call", _:
            return _call(data)
        case "result", _:
            return f"{tool or data['call_id']} → {_content(data['output'])}"
        case "reasoning", _:
            return reasoning_text(data) or "(encrypted)"
        case (("user" | "assistant" | "system" | "developer"), _):
            lines = [_content(data.get("content")), *map(_call, calls_in(data))]
            return "\n".join(filter(None, lines))
        case "event", {"type": str(name), "error": {"message": str(message)}}:
            return f"{name}: {message}"
        case "event", {"type": "turn.input_queued", "input": {"content": content}}:
            return f"turn.input_queued: {text_of(content)}"
        case "event", {"type": str(name)}:
            return name
        case "compact", {"summary": str(summary)}:
            return summary or "(encrypted)"
        case "branch", _:
            return _operation(data)
        case "custom", {"status": status, "name": _, "arguments": _} if type == APPROVAL:
            return _approval(status, data)
        case "custom", {"ids": []} if is_hiding(type):
            return "messages put back in order"
        case "custom", {"operation": operation, "ids": list(ids)} if is_hiding(type):
            return f"{operation}: hidden from the model: {' '.join(str(id)[:8] for id in ids)}"
        case "custom", {"output": str(output)} if type == "import/tool-output":
            return output
        case "custom", _:
            return f"{type} {_json(data)}"
    return _json(data)


def is_notable(type: str, data: Any) -> bool:
    """Whether an entry is worth showing. Of events, only failures, aborts and resets are."""
    name = data.get("type") if isinstance(data, dict) else None
    return type != "event" or name in ("turn.failed", "turn.aborted", "agent.reset")


def minute(timestamp: int) -> str:
    """Render a time in milliseconds, or nothing for one that is unknown."""
    with suppress(OverflowError, OSError, ValueError):
        if timestamp:
            return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp / 1000))
    return ""


def _call(call: Item) -> str:
    return f"{call['name']}({call['arguments']})"


def _approval(status: object, data: dict[str, Any]) -> str:
    text = str(status)
    if who := data.get("by"):
        text += f" by {who}"
    text += f": {_call(data)}"
    if reason := data.get("reason"):
        text += f": {reason}"
    return text


def _operation(data: dict[str, Any]) -> str:
    target = data.get("target", data)
    return f"{data.get('operation')} {target.get('name') or target.get('id') or '(no branch)'}"


def _content(content: object) -> str:
    if not isinstance(content, list):
        return text_of(content)
    return "\n".join(text_of([part]) or _placeholder(part) for part in content)


def _placeholder(part: Item) -> str:
    kind = str(part["type"]).removeprefix("input_")
    return "" if kind.endswith("text") else f"[{part.get('filename') or kind}]"


def _json(data: Any) -> str:
    return json.dumps(data, ensure_ascii=False)
