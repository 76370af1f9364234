"""The wire format of the Chat Completions API. `chat_requests` encodes the messages."""

import json
import re
import uuid
from dataclasses import dataclass, field
from typing import Any, ClassVar

from apeira.core.billing import billing_meta
from apeira.core.inputs import assistant, text_of
from apeira.core.results import Usage
from apeira.core.values import is_json_object
from apeira.runners.chat_requests import ATTACHED, REASONING_FIELDS, request_messages
from apeira.runners.contract import StepRequest
from apeira.runners.reply import Reply, ReplyFailed
from apeira.runners.services import OPENAI, Service

_FAILURES = re.compile(r"error|insufficient|malformed|abort|fail")
_CUT_OFF = {
    **dict.fromkeys(("length", "model_length", "max_tokens"), "length"),
    **dict.fromkeys(("content_filter", "safety", "recitation", "sensitive"), "content_filter"),
}
_FINISHED = re.compile(r"stop|tool|function_call|eos|end_turn|complete")


@dataclass
class _Call:
    id: str
    name: str
    fragments: list[str] = field(default_factory=list)
    attached: dict[str, Any] = field(default_factory=dict)


class ChatWire:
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
        self._call_at: dict[int | None, _Call] = {}
        self._reasoning_field: str | None = None
        self._attached: dict[str, Any] = {}

    @staticmethod
    def encode(request: StepRequest, objected: set[str]) -> dict[str, Any]:
        schema = {"name": "reply", "schema": request.output_schema}
        options = {
            "stream_options": {"include_usage": True},
            "response_format": request.output_schema
            and {"type": "json_schema", "json_schema": schema},
        }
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
        if usage := event.get("usage"):
            self._reply.usage = Usage(
                usage.get("prompt_tokens") or 0,
                usage.get("completion_tokens") or 0,
                (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
                (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
            )
            writes = (usage.get("prompt_tokens_details") or {}).get("cache_write_tokens")
            self._reply.billing = billing_meta(writes, service_tier=event.get("service_tier"))
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._take_delta(choice.get("delta") or {})
                if reason := choice.get("finish_reason"):
                    self._finish(reason.lower())

    def end(self) -> None:
        """Finish at `[DONE]`. Some servers give no finish reason, or give it before their calls."""
        self._finish("stop")

    def _take_delta(self, delta: dict[str, Any]) -> None:
        if name := next((each for each in REASONING_FIELDS if delta.get(each)), None):
            self._reasoning_field = name
            self._reply.stream("reasoning", delta[name])
        if extra := delta.get("extra_content"):
            self._attached["extra_content"] = extra
        for detail in delta.get("reasoning_details") or ():
            _join_detail(self._attached.setdefault("reasoning_details", []), detail)
        content = delta.get("content") or delta.get("refusal") or ()
        for part in [{"text": content}] if isinstance(content, str) else content:
            self._reply.stream("reasoning", text_of(part.get("thinking")))
            if text := part.get("text"):
                self._finish_reasoning()
                self._reply.stream("text", text)
        for fragment in delta.get("tool_calls") or ():
            self._finish_reasoning()
            self._take_call_fragment(fragment)

    def _take_call_fragment(self, fragment: dict[str, Any]) -> None:
        function, index = fragment.get("function") or {}, fragment.get("index")
        id, name, arguments = fragment.get("id"), function.get("name"), function.get("arguments")
        call = self._call_at.get(index)
        # Some servers number every call 0, or not at all, or give no ids.
        is_complete = call and arguments and name and is_json_object("".join(call.fragments))
        if call is None or is_complete or (name and id and id != call.id):
            call = self._call_at[index] = _Call(id or f"call_{uuid.uuid4().hex}", function["name"])
            self._calls.append(call)
            self._reply.start_call(call.id, call.name)
        call.fragments.append(
            json.dumps(arguments) if isinstance(arguments, dict) else arguments or ""
        )
        self._reply.stream_arguments(call.id, call.fragments[-1])
        call.attached |= {
            k: v for k, v in fragment.items() if v and k not in ("index", "id", "type", "function")
        }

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
            arguments = "".join(call.fragments)
            self._reply.finish(
                {"type": "function_call", "call_id": call.id, "name": call.name}
                | {"arguments": arguments}
            )
        self._calls, self._call_at, self._attached = [], {}, {}


def _join_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """Add a piece of OpenRouter's `reasoning_details`. A signature is of a whole text."""
    last = details[-1] if details else {}
    key = next(
        (each for each in ("text", "summary") if piece.get("type") == f"reasoning.{each}"), None
    )
    if key and all(last.get(each) == piece.get(each) for each in ("type", "index")):
        text = (last.get(key) or "") + (piece.get(key) or "")
        last |= {name: value for name, value in piece.items() if value} | {key: text}
    else:
        details.append(dict(piece))
