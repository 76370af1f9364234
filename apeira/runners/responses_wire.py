"""The wire format of the Responses API."""

from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from apeira.core.inputs import Item, is_portable, kind_of, text_of
from apeira.core.repair import INTERRUPTED, from_model
from apeira.runners.contract import StepRequest
from apeira.runners.reply import Reply
from apeira.runners.services import OPENAI, Service

_EXITED = {"type": "exit", "exit_code": 1}
_INTERRUPTED_OUTPUTS: dict[str, Item] = {
    "custom_tool_call": {"output": INTERRUPTED},
    "apply_patch_call": {"status": "failed", "output": INTERRUPTED},
    "shell_call": {"output": [{"stdout": "", "stderr": INTERRUPTED, "outcome": _EXITED}]},
}


class ResponsesWire:
    """Implements `Wire` for the Responses API."""

    path: ClassVar[str] = "responses"
    service: ClassVar[Service] = OPENAI
    optional_fields: ClassVar[tuple[str, ...]] = ("json_schema", "tool_choice")
    any_tool: ClassVar[object] = "required"

    def __init__(self, reply: Reply) -> None:
        self.finished = False
        self._reply = reply
        self._call_ids: dict[str, str] = {}  # By the id of the call's item.

    @staticmethod
    def encode(request: StepRequest, objected: set[str]) -> dict[str, Any]:
        schema = {"type": "json_schema", "name": "reply", "schema": request.output_schema}
        is_typed = request.output_schema and "json_schema" not in objected
        return {
            "instructions": request.instructions or None,
            "input": list(_items(_paired(request.input))),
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
            "text": {"format": {**schema, "strict": False}} if is_typed else None,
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

    def end(self) -> None:
        """Do nothing: only a terminal event ends a reply."""

    def _finish(self, response: dict[str, Any]) -> None:
        self.finished = True
        self._reply.note_openai_usage(response, "input", "output")


def _items(history: Sequence[Item]) -> Iterator[Item]:
    """Encode a history as input items.

    A reply item's id ties it to the reasoning before it, so it is sent only with that reasoning.
    """
    after_reasoning = False
    for index, item in enumerate(history):
        kind = kind_of(item)
        if kind == "reasoning":
            after_reasoning = _can_send_reasoning(history, index)
            if not after_reasoning:
                continue
        elif not from_model(item):
            after_reasoning = False
        yield _encoded(item, after_reasoning)


def _can_send_reasoning(history: Sequence[Item], index: int) -> bool:
    """Whether the reasoning at `index` can be sent back to a server that has stored nothing.

    It must have its content, or be encrypted and followed by an item with an id.
    """
    if not history[index].get("encrypted_content"):
        return bool(history[index].get("content"))
    for later in range(index + 1, len(history)):
        if kind_of(history[later]) != "reasoning":
            return bool(history[later].get("id"))
    return False


def _encoded(item: Item, with_id: bool) -> Item:
    """Give an item the fields that servers which check against OpenAI's types ask for."""
    sent = {"type": "message", **item}
    kind = kind_of(item)
    if kind in ("assistant", "function_call") and not with_id:
        sent.pop("id", None)
    if kind == "assistant" and "id" not in sent:  # Only the plain form needs no id.
        sent.pop("status", None)
        return sent | {"content": text_of(item["content"])}
    if kind == "assistant":
        text = {"type": "output_text", "text": text_of(item["content"]), "annotations": []}
        return {"status": "completed", **sent, "content": [text]}
    if kind == "user" and isinstance(item["content"], list):
        sent["content"] = [
            {"detail": "auto", **part} if part["type"] == "input_image" else part
            for part in item["content"]
        ]
    return sent


def _paired(history: Sequence[Item]) -> Sequence[Item]:
    """Give an output to each call of a kind that `repair` does not know, or else drop the call."""
    others = [item for item in history if not is_portable(item) and item.get("call_id")]
    calls = {each["call_id"] for each in others if each["type"].endswith("_call")}
    answered = {each["call_id"] for each in others if each["type"].endswith("_output")}
    if calls == answered:
        return history
    unpaired = calls ^ answered
    paired: list[Item] = []
    for item in history:
        if is_portable(item) or item.get("call_id") not in unpaired:
            paired.append(item)
        elif output := _INTERRUPTED_OUTPUTS.get(item["type"]):
            paired.append(item)
            paired.append({"type": f"{item['type']}_output", "call_id": item["call_id"], **output})
    return paired
