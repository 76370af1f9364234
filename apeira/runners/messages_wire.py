"""The wire format of Anthropic's Messages API."""

from itertools import takewhile
from typing import Any, ClassVar

from apeira.core.billing import billing_meta
from apeira.core.inputs import Item, assistant, kind_of, text_of
from apeira.core.results import Usage
from apeira.core.values import parse_json
from apeira.runners.anthropic_replies import anthropic_item, anthropic_tokens
from apeira.runners.anthropic_requests import CITATION, request_messages
from apeira.runners.anthropic_schemas import output_schema, tool_schema
from apeira.runners.contract import StepRequest
from apeira.runners.reply import Reply
from apeira.runners.services import ANTHROPIC, Service

_MAX_TOKENS = 16_000  # The API has no default.
_TOKENS_AFTER_THINKING = 4_000  # The limit must be above the budget for thinking.
_CACHED = {"cache_control": {"type": "ephemeral"}}
_STOP_REASONS = {
    "end_turn": "stop",
    "tool_use": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class MessagesWire:
    """Implements `Wire` for Anthropic's Messages API."""

    path: ClassVar[str] = "messages"
    service: ClassVar[Service] = ANTHROPIC
    optional_fields: ClassVar[tuple[str, ...]] = ("output_config", "cache_control", "tool_choice")
    any_tool: ClassVar[object] = {"type": "any"}

    def __init__(self, reply: Reply) -> None:
        self.finished = False
        self._reply = reply
        # By index, each block that is streaming, with the fragments of its text or JSON.
        self._open_blocks: dict[int, tuple[dict[str, Any], list[str]]] = {}
        self._cited: list[dict[str, Any]] = []  # The current text's blocks that have citations.
        self._usage: dict[str, Any] = {}

    @staticmethod
    def encode(request: StepRequest, objected: set[str]) -> dict[str, Any]:
        leading = list(takewhile(_is_instruction, request.input))
        texts = [request.instructions, *(text_of(dict(each)["content"]) for each in leading)]
        system: list[Item] = [{"type": "text", "text": each} for each in texts if each.strip()]
        messages = request_messages(request.input[len(leading) :], request)
        if "cache_control" not in objected:
            # One breakpoint caches the tools and instructions, and the other the conversation.
            for blocks in (system, messages[-1]["content"]):
                if blocks and blocks[-1]["type"] not in ("thinking", "redacted_thinking"):
                    blocks[-1] = {**blocks[-1], **_CACHED}
        output_config = None
        if request.output_schema and "output_config" not in objected:
            schema = output_schema(request.output_schema)
            output_config = {"format": {"type": "json_schema", "schema": schema}}
        budget = (request.options.get("thinking") or {}).get("budget_tokens") or 0
        return {
            "max_tokens": max(_MAX_TOKENS, budget + _TOKENS_AFTER_THINKING),
            "system": system or None,
            "messages": messages,
            "tools": [
                {
                    "name": each.name,
                    "description": each.description,
                    "input_schema": tool_schema(each.parameters),
                }
                for each in request.tools
            ],
            "output_config": output_config,
        }

    def decode(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "message_start":
                self._note_usage(event["message"].get("usage"))
            case "content_block_start":
                self._start(event["index"], dict(event["content_block"]))
            case "content_block_delta":
                self._take_delta(*self._open_blocks[event["index"]], event["delta"])
            case "content_block_stop":
                self._stop(*self._open_blocks.pop(event["index"]))
            case "message_delta":
                self._note_usage(event.get("usage"))
                if reason := event["delta"].get("stop_reason"):
                    self._reply.stop_reason = _STOP_REASONS.get(reason, reason)
            case "message_stop":
                self.finished = True
                for block, fragments in self._open_blocks.values():
                    self._stop(block, fragments)
                if self._reply.stop_reason in ("length", "content_filter"):
                    self._reply.finish_incomplete()
                self._finish_text()

    def end(self) -> None:
        """Do nothing: only `message_stop` ends a reply."""

    def _start(self, index: int, block: dict[str, Any]) -> None:
        self._open_blocks[index] = block, []
        if block["type"] != "text":  # Citations split one text into several blocks.
            self._finish_text()
        if block["type"] == "tool_use":
            self._reply.start_call(block["id"], block["name"])
        self._reply.stream("text", block.get("text") or "")
        self._reply.stream("reasoning", block.get("thinking") or "")

    def _take_delta(
        self, block: dict[str, Any], fragments: list[str], delta: dict[str, Any]
    ) -> None:
        self._reply.stream("text", delta.get("text") or "")
        self._reply.stream("reasoning", delta.get("thinking") or "")
        if text := delta.get("text"):
            fragments.append(text)
        if citation := delta.get("citation"):
            block["citations"] = [*(block.get("citations") or ()), citation]
        for key in ("signature", "content", "encrypted_content"):  # The last two: a compaction.
            if piece := delta.get(key):
                block[key] = (block.get(key) or "") + piece
        if fragment := delta.get("partial_json"):
            fragments.append(fragment)
            if block["type"] == "tool_use":
                self._reply.stream_arguments(block["id"], fragment)

    def _stop(self, block: dict[str, Any], fragments: list[str]) -> None:
        streamed = "".join(fragments)
        match block["type"]:
            case "text":  # Whether it was cut off is known only later.
                block["text"] = (block.get("text") or "") + streamed
                if block.get("citations") and block["text"].strip():
                    self._cited.append(block)
                return
            case "thinking":
                block["thinking"] = self._reply.streamed("reasoning")
            case "tool_use" if streamed:  # Kept as text, since a limit may have cut it off.
                block["input"] = streamed
            case _ if streamed:
                block["input"] = parse_json(streamed)
        self._reply.finish(anthropic_item(block))

    def _finish_text(self) -> None:
        if text := self._reply.streamed("text"):
            self._reply.finish(assistant(text))
            for block in self._cited:
                self._reply.finish({"type": CITATION, "block": block})
        self._cited = []

    def _note_usage(self, usage: dict[str, Any] | None) -> None:
        self._usage |= {key: value for key, value in (usage or {}).items() if value}
        tokens = anthropic_tokens(self._usage)
        writes = tokens.pop("cache_write_tokens", 0)
        writes_1h = tokens.pop("cache_write_1h_tokens", 0)
        searches = tokens.pop("web_searches", 0)
        speed = self._usage.get("speed")
        self._reply.billing = billing_meta(writes, writes_1h, speed, web_searches=searches)
        self._reply.usage = Usage(**tokens)


def _is_instruction(item: Item) -> bool:
    return kind_of(item) in ("system", "developer")
