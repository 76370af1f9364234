"""The wire format of the Chat Completions API. `chat_requests` encodes the messages."""

import json
import re
import uuid
from dataclasses import dataclass, field
from typing import Any, ClassVar

from apeira.core.inputs import assistant, text_of
from apeira.core.values import is_json_object
from apeira.runners.chat_requests import ATTACHED, REASONING_FIELDS, request_messages
from apeira.runners.contract import StepRequest
from apeira.runners.reply import Reply, ReplyFailed
from apeira.runners.services import OPENAI, Service

_FAILURES = re.compile(r"error|insufficient|malformed|abort|fail")
_CUT_OFF = {
    "length": "length",
    "model_length": "length",
    "max_tokens": "length",
    "content_filter": "content_filter",
    "safety": "content_filter",
    "recitation": "content_filter",
    "sensitive": "content_filter",
}
_FINISHED = re.compile(r"stop|tool|function_call|eos|end_turn|complete")


@dataclass
class _Call:
    """A tool call that is streaming. `attached` holds the fields that only its server knows."""

    id: str
    name: str
    fragments: list[str] = field(default_factory=list)
    attached: dict[str, Any] = field(default_factory=dict)


class ChatWire:
    """Implements `Wire` for the Chat Completions API."""

    path: ClassVar[str] = "chat/completions"
    service: ClassVar[Service] = OPENAI
    any_tool: ClassVar[object] = None
    optional_fields: ClassVar[tuple[str, ...]] = (
        "reasoning_content",
        "reasoning",
        "response_format",
        "stream_options",
    )

    def __init__(self, reply: Reply) -> None:
        self.finished = False
        self._reply = reply
        self._calls: list[_Call] = []
        self._call_by_index: dict[int | None, _Call] = {}
        self._reasoning_field: str | None = None
        self._attached: dict[str, Any] = {}

    @staticmethod
    def encode(request: StepRequest, objected: set[str]) -> dict[str, Any]:
        response_format = None
        if request.output_schema:
            schema = {"name": "reply", "schema": request.output_schema}
            response_format = {"type": "json_schema", "json_schema": schema}
        options = {"stream_options": {"include_usage": True}, "response_format": response_format}
        return {
            "messages": request_messages(request, objected),
            "tools": [
                {
                    "type": "function",
                    "function": {
                        "name": tool.name,
                        "description": tool.description,
                        "parameters": tool.parameters,
                    },
                }
                for tool in request.tools
            ],
            **{key: value for key, value in options.items() if key not in objected},
        }

    def decode(self, event: dict[str, Any]) -> None:
        self._reply.note_openai_usage(event, "prompt", "completion")
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._take_delta(choice.get("delta") or {})
                if reason := choice.get("finish_reason"):
                    self._finish(reason.lower())

    def end(self) -> None:
        """Finish at `[DONE]`. Some servers give no finish reason, or give it before their calls."""
        self._finish("stop")

    def _take_delta(self, delta: dict[str, Any]) -> None:
        for name in REASONING_FIELDS:
            if delta.get(name):
                self._reasoning_field = name
                self._reply.stream("reasoning", delta[name])
                break
        if extra := delta.get("extra_content"):
            self._attached["extra_content"] = extra
        for detail in delta.get("reasoning_details") or ():
            _join_detail(self._attached.setdefault("reasoning_details", []), detail)
        content = delta.get("content") or delta.get("refusal") or ()
        parts = [{"text": content}] if isinstance(content, str) else content
        for part in parts:
            self._reply.stream("reasoning", text_of(part.get("thinking")))
            if text := part.get("text"):
                self._finish_reasoning()
                self._reply.stream("text", text)
        for fragment in delta.get("tool_calls") or ():
            self._finish_reasoning()
            self._take_call_fragment(fragment)

    def _take_call_fragment(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        index = fragment.get("index")
        call = self._call_by_index.get(index)
        if call is None or _starts_another_call(fragment, call):
            call = _Call(fragment.get("id") or f"call_{uuid.uuid4().hex}", function["name"])
            self._call_by_index[index] = call
            self._calls.append(call)
            self._reply.start_call(call.id, call.name)
        arguments = function.get("arguments")
        if isinstance(arguments, dict):
            arguments = json.dumps(arguments)
        call.fragments.append(arguments or "")
        self._reply.stream_arguments(call.id, call.fragments[-1])
        for key, value in fragment.items():
            if value and key not in ("index", "id", "type", "function"):
                call.attached[key] = value

    def _finish_reasoning(self) -> None:
        """Finish the reasoning that is being streamed. `content` is sent back, `summary` is not."""
        if text := self._reply.streamed("reasoning"):
            item: dict[str, Any] = {"type": "reasoning", "summary": []}
            if self._reasoning_field:
                item["content"] = [{"type": "reasoning_text", "text": text}]
            else:
                item["summary"] = [{"type": "summary_text", "text": text}]
            if self._reasoning_field == "reasoning":
                item[ATTACHED] = {"field": "reasoning"}
            self._reply.finish(item)

    def _finish(self, reason: str) -> None:
        if _FAILURES.search(reason):
            raise ReplyFailed(f"stopped in the middle of its reply, with the reason {reason!r}")
        self.finished = True
        self._finish_reasoning()
        calls = [each.attached for each in self._calls]
        if self._attached or any(calls):
            attached = {"message": self._attached, "calls": calls}
            self._reply.finish({"type": "reasoning", "summary": [], ATTACHED: attached})
        if not _FINISHED.search(reason):
            self._reply.stop_reason = _CUT_OFF.get(reason, reason)
            self._reply.finish_incomplete()
        elif text := self._reply.streamed("text"):
            self._reply.finish(assistant(text))
        for call in self._calls:
            item = {"type": "function_call", "call_id": call.id, "name": call.name}
            item["arguments"] = "".join(call.fragments)
            self._reply.finish(item)
        self._calls = []
        self._call_by_index = {}
        self._attached = {}


def _starts_another_call(fragment: dict[str, Any], call: _Call) -> bool:
    """Whether a fragment with the index of `call` begins a new call all the same.

    Some servers number every call 0, or not at all, or give no ids.
    """
    function = fragment.get("function") or {}
    if not function.get("name"):
        return False
    if fragment.get("id") and fragment["id"] != call.id:
        return True
    return bool(function.get("arguments")) and is_json_object("".join(call.fragments))


def _join_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """Add a piece of OpenRouter's `reasoning_details`.

    The pieces of one text are joined, because its signature covers the whole text.
    """
    last = details[-1] if details else {}
    is_text = piece.get("type") in ("reasoning.text", "reasoning.summary")
    if is_text and all(last.get(name) == piece.get(name) for name in ("type", "index")):
        key = piece["type"].removeprefix("reasoning.")
        text = (last.get(key) or "") + (piece.get(key) or "")
        last |= {name: value for name, value in piece.items() if value}
        last[key] = text
    else:
        details.append(dict(piece))
