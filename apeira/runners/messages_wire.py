"""The wire format of Anthropic's Messages API."""

import json
from collections.abc import Sequence
from itertools import takewhile
from typing import Any, ClassVar

from apeira.core.inputs import Item, assistant, kind_of, text_of
from apeira.core.repair import from_model
from apeira.core.results import Usage
from apeira.core.values import parse_json
from apeira.runners.anthropic_blocks import ANTHROPIC_BLOCK, anthropic_blocks
from apeira.runners.contract import StepRequest
from apeira.runners.reply import Reply
from apeira.runners.services import ANTHROPIC, Service

_MAX_TOKENS = 16_000  # The API has no default.
_CACHED = {"cache_control": {"type": "ephemeral"}}
_STOP_REASONS = {
    **dict.fromkeys(("end_turn", "tool_use", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
    "refusal": "content_filter",
}


class MessagesWire:
    path: ClassVar[str] = "messages"
    service: ClassVar[Service] = ANTHROPIC
    optional_fields: ClassVar[tuple[str, ...]] = ("output_config", "cache_control", "tool_choice")
    any_tool: ClassVar[object] = {"type": "any"}

    def __init__(self, reply: Reply) -> None:
        self.finished = False
        self._reply = reply
        self._open: dict[int, tuple[dict[str, Any], list[str]]] = {}  # With fragments of JSON.
        self._counts: dict[str, Any] = {}

    @staticmethod
    def encode(request: StepRequest, objected: set[str]) -> dict[str, Any]:
        leading = list(takewhile(lambda e: kind_of(e) in ("system", "developer"), request.input))
        texts = [request.instructions, *(text_of(dict(each)["content"]) for each in leading)]
        system: list[Item] = [{"type": "text", "text": each} for each in texts if each.strip()]
        messages = _messages(request.input[len(leading) :])
        if "cache_control" not in objected:
            # One mark keeps the tools and the instructions, and one all that has been said.
            for blocks in (system, messages[-1]["content"]):
                if blocks and blocks[-1]["type"] not in ("thinking", "redacted_thinking"):
                    blocks[-1] = {**blocks[-1], **_CACHED}
        schema = "output_config" not in objected and request.output_schema
        return {
            "max_tokens": _MAX_TOKENS,
            "system": system or None,
            "messages": messages,
            "tools": [
                {
                    "name": each.name,
                    "description": each.description,
                    "input_schema": each.parameters,
                }
                for each in request.tools
            ],
            "output_config": {"format": {"type": "json_schema", "schema": _closed(schema)}}
            if schema
            else None,
        }

    def decode(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "message_start":
                self._count(event["message"].get("usage"))
            case "content_block_start":
                self._start(event["index"], dict(event["content_block"]))
            case "content_block_delta":
                self._take_delta(*self._open[event["index"]], event["delta"])
            case "content_block_stop":
                self._stop(*self._open.pop(event["index"]))
            case "message_delta":
                self._count(event.get("usage"))
                if reason := event["delta"].get("stop_reason"):
                    self._reply.stop_reason = _STOP_REASONS.get(reason, reason)
            case "message_stop":
                self.finished = True
                for block, fragments in self._open.values():
                    self._stop(block, fragments)
                if self._reply.stop_reason in ("length", "content_filter"):
                    self._reply.finish_incomplete()
                self._finish_text()

    def end(self) -> None:
        """Do nothing: only `message_stop` ends a reply."""

    def _start(self, index: int, block: dict[str, Any]) -> None:
        self._open[index] = block, []
        if block["type"] != "text":  # Citations split one text into several blocks.
            self._finish_text()
        if block["type"] == "tool_use":
            self._reply.start_call(block["id"], block["name"])
        self._take_delta(block, [], {key: block.get(key) for key in ("text", "thinking")})

    def _take_delta(
        self, block: dict[str, Any], fragments: list[str], delta: dict[str, Any]
    ) -> None:
        self._reply.stream("text", delta.get("text") or "")
        self._reply.stream("reasoning", delta.get("thinking") or "")
        if signature := delta.get("signature"):
            block["signature"] = (block.get("signature") or "") + signature
        if fragment := delta.get("partial_json"):
            fragments.append(fragment)
            if block["type"] == "tool_use":
                self._reply.stream_arguments(block["id"], fragment)

    def _stop(self, block: dict[str, Any], fragments: list[str]) -> None:
        reply, arguments = self._reply, "".join(fragments)
        match block["type"]:
            case "text":
                pass  # Whether it was cut off is known only later.
            case "thinking":
                summary = [{"type": "summary_text", "text": reply.streamed("reasoning")}]
                reply.finish(
                    {"type": "reasoning", "summary": summary, "signature": block.get("signature")}
                )
            case "tool_use":
                call = {"call_id": block["id"], "name": block["name"]}
                arguments = arguments or json.dumps(block.get("input") or {})
                reply.finish({"type": "function_call", **call, "arguments": arguments})
            case _:
                given = {"input": parse_json(arguments)} if arguments else {}
                reply.finish({"type": ANTHROPIC_BLOCK, "block": block | given})

    def _finish_text(self) -> None:
        if text := self._reply.streamed("text"):
            self._reply.finish(assistant(text))

    def _count(self, usage: dict[str, Any] | None) -> None:
        self._counts |= {key: value for key, value in (usage or {}).items() if value}
        fresh, written, cached, output = (
            self._counts.get(f"{kind}_tokens", 0)
            for kind in ("input", "cache_creation_input", "cache_read_input", "output")
        )
        thinking = self._counts.get("output_tokens_details", {}).get("thinking_tokens") or 0
        self._reply.usage = Usage(fresh + written + cached, output, cached, thinking)
        self._reply.cache_writes = written


def _messages(history: Sequence[Item]) -> list[dict[str, Any]]:
    """Encode a history as messages that alternate, and begin with the user's."""
    messages: list[dict[str, Any]] = [{"role": "user", "content": []}]
    for item in history:
        role = "assistant" if from_model(item) else "user"
        if (blocks := anthropic_blocks(item)) and role != messages[-1]["role"]:
            messages.append({"role": role, "content": []})
        messages[-1]["content"] += blocks
    messages[0]["content"] = messages[0]["content"] or [{"type": "text", "text": "(Begin.)"}]
    return messages


def _closed(schema: Any) -> Any:
    """Forbid other keys in each object of a schema, as the API requires."""
    if isinstance(schema, list):
        return list(map(_closed, schema))
    if not isinstance(schema, dict):
        return schema
    copy = {key: _closed(value) for key, value in schema.items()}
    return {"additionalProperties": False, **copy} if schema.get("type") == "object" else copy
