"""Writing a conversation as a session of Copilot CLI, in the events that its SDK publishes."""

import json
import uuid
from collections.abc import Iterator
from typing import Any

from apeira.backend import kind_of
from apeira_gitstore.sources.common import resumed
from apeira_gitstore.sources.common.protocol import NewSession, Resumption
from apeira_gitstore.sources.common.session_input import (
    Sent,
    iso_time,
    saving_lines,
    session_input,
)
from apeira_gitstore.sources.copilot.settings import sessions_folder

Event = dict[str, Any]


def write(resumption: Resumption) -> NewSession:
    id = resumption.id
    start = {
        "sessionId": id,
        "version": 1,
        "producer": "apeira",
        "copilotVersion": "0.0.0",
        "startTime": iso_time(),
        "context": {"cwd": str(resumption.folder)},
    }
    events = [_event("session.start", start) | resumed.mark(resumption.origin)]
    for sent in session_input(resumption.entries, resumption.origin):
        if kind_of(sent.item) == "function_call":
            _add_call(events, sent)
        else:
            events.append(_message(sent) | sent.mark)
    first_prompt = next((each["id"] for each in events if each["type"] == "user.message"), None)
    file = sessions_folder() / id / "events.jsonl"
    command = ["copilot", f"--resume={id}"]
    return NewSession(id, file, saving_lines(file, _linked(events)), command, first_prompt)


def _add_call(events: list[Event], sent: Sent) -> None:
    """Add a call to the reply that it is part of."""
    if events[-1]["type"] != "assistant.message":
        events.append(_reply("", sent))
    call = sent.item
    request = {
        "toolCallId": call["call_id"],
        "name": call["name"],
        "arguments": json.loads(call["arguments"]),
    }
    events[-1]["data"]["toolRequests"].append(request | sent.mark)


def _message(sent: Sent) -> Event:
    kind = kind_of(sent.item)
    if kind == "assistant":
        return _reply(sent.text, sent)
    media = [{"mimeType": each.type, "data": each.base64} for each in sent.media]
    if kind == "function_call_output":
        outcome: Event = {"toolCallId": sent.item["call_id"], "success": not sent.is_error}
        if sent.is_error:
            outcome["error"] = {"message": sent.text}
        else:
            binary = [{"type": "image", **each} for each in media]
            outcome["result"] = {"content": sent.text, "binaryResultsForLlm": binary}
        return _event("tool.execution_complete", outcome, sent)
    prompt = {"content": sent.text, "attachments": [{"type": "blob", **each} for each in media]}
    if sent.is_context:
        prompt["source"] = "system"
    return _event("user.message", prompt, sent)


def _reply(text: str, sent: Sent) -> Event:
    data = {"messageId": str(uuid.uuid4()), "content": text, "toolRequests": []}
    return _event("assistant.message", data, sent)


def _event(type: str, data: Event, sent: Sent | None = None) -> Event:
    time = iso_time(sent.entry if sent else None)
    return {"type": type, "data": data, "id": str(uuid.uuid4()), "timestamp": time}


def _linked(events: list[Event]) -> Iterator[Event]:
    parent = None
    for event in events:
        yield event | {"parentId": parent}
        parent = event["id"]
