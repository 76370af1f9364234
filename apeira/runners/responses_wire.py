"""The wire format of the Responses API."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from apeira.core.inputs import Item, assistant, kind_of
from apeira.core.repair import from_model
from apeira.core.results import Usage
from apeira.runners.contract import StepRequest
from apeira.runners.reply import Reply


class ResponsesWire:
    path: ClassVar[str] = "responses"

    def __init__(self, reply: Reply) -> None:
        self.finished = False
        self._reply = reply
        self._call_ids: dict[str, str] = {}

    @staticmethod
    def encode(request: StepRequest) -> dict[str, Any]:
        return {
            "instructions": request.instructions or None,
            "input": list(_items(request.input)),
            "tools": [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                    "strict": False,  # Strict mode would make optional parameters required.
                }
                for tool in request.tools
            ],
            "store": False,
        }

    def decode(self, event: dict[str, Any]) -> None:
        reply = self._reply
        match event.get("type", "").removeprefix("response."):
            case "output_text.delta" | "refusal.delta":
                reply.stream("text", event["delta"])
            case "reasoning_text.delta" | "reasoning_summary_text.delta":
                reply.stream("reasoning", event["delta"])
            case "output_item.added" if event["item"]["type"] == "function_call":
                call = event["item"]
                self._call_ids[call.get("id")] = call["call_id"]
                reply.start_call(call["call_id"], call["name"])
            case "function_call_arguments.delta":
                # llama.cpp gives calls no item id, and names the call here instead.
                item_id = event["item_id"]
                reply.stream_arguments(self._call_ids.get(item_id, item_id), event["delta"])
            case "output_item.done":
                reply.finish(event["item"])
            case "completed":
                self._finish(event["response"])
            case "incomplete":
                reason = (event["response"].get("incomplete_details") or {}).get("reason")
                reply.stop_reason = "length" if reason in (None, "max_output_tokens") else reason
                self._finish(event["response"])

    def _finish(self, response: dict[str, Any]) -> None:
        self.finished = True
        if usage := response.get("usage"):
            self._reply.usage = Usage(
                usage.get("input_tokens") or 0,
                usage.get("output_tokens") or 0,
                (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0,
                (usage.get("output_tokens_details") or {}).get("reasoning_tokens") or 0,
            )


def _items(history: Sequence[Item]) -> Iterator[Item]:
    """Encode a history as input items.

    A reply item's id ties it to the reasoning before it, so it is sent only with that reasoning.
    """
    after_reasoning = False
    for index, item in enumerate(history):
        kind = kind_of(item)
        if kind == "reasoning":
            following = (history[i] for i in range(index, len(history)))
            next_item = next(each for each in following if kind_of(each) != "reasoning")
            # The server stores nothing, so reasoning with only an id cannot be sent back.
            after_reasoning = bool(
                next_item.get("id") if item.get("encrypted_content") else item.get("content")
            )
            if not after_reasoning:
                continue
        elif not from_model(item):
            after_reasoning = False
        sent = {"type": "message", **item}
        if kind == "assistant" and isinstance(item["content"], str):
            sent["content"] = assistant(item["content"])["content"]
        if kind in ("assistant", "function_call") and not after_reasoning:
            sent.pop("id", None)
        yield sent
