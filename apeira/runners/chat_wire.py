"""The wire format of the Chat Completions API."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar

from apeira.core.errors import ModelError
from apeira.core.inputs import Item, assistant, kind_of, text_of
from apeira.core.repair import from_model
from apeira.core.results import Usage
from apeira.runners.contract import StepRequest
from apeira.runners.reply import Reply


@dataclass
class _Call:
    id: str
    name: str
    fragments: list[str] = field(default_factory=list)


class ChatWire:
    path: ClassVar[str] = "chat/completions"

    def __init__(self, reply: Reply) -> None:
        self.finished = False
        self._reply = reply
        self._calls: list[_Call] = []
        self._call_at: dict[int | None, _Call] = {}
        self._wants_reasoning_back = False

    @staticmethod
    def encode(request: StepRequest) -> dict[str, Any]:
        system = [{"role": "system", "content": request.instructions}]
        return {
            "messages": [*(system if request.instructions else ()), *chat_messages(request.input)],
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
            "stream_options": {"include_usage": True},
        }

    def decode(self, event: dict[str, Any]) -> None:
        if usage := event.get("usage"):
            self._reply.usage = Usage(
                usage.get("prompt_tokens") or 0,
                usage.get("completion_tokens") or 0,
                (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0,
                (usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0,
            )
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._take_delta(choice.get("delta") or {})
                if reason := choice.get("finish_reason"):
                    self._finish(reason)

    def _take_delta(self, delta: dict[str, Any]) -> None:
        self._wants_reasoning_back |= bool(delta.get("reasoning_content"))
        self._reply.stream(
            "reasoning", delta.get("reasoning_content") or delta.get("reasoning", "")
        )
        if text := delta.get("content") or delta.get("refusal"):
            self._finish_reasoning()
            self._reply.stream("text", text)
        for fragment in delta.get("tool_calls") or ():
            self._finish_reasoning()
            self._take_call_fragment(fragment)

    def _take_call_fragment(self, fragment: dict[str, Any]) -> None:
        function = fragment.get("function") or {}
        call = self._call_at.get(fragment.get("index"))
        # Some servers number every call 0, so a new id with a name also starts a call.
        if call is None or (function.get("name") and (fragment.get("id") or call.id) != call.id):
            call = _Call(fragment.get("id") or f"call_{uuid.uuid4().hex}", function["name"])
            self._call_at[fragment.get("index")] = call
            self._calls.append(call)
            self._reply.start_call(call.id, call.name)
        call.fragments.append(function.get("arguments") or "")
        self._reply.stream_arguments(call.id, call.fragments[-1])

    def _finish_reasoning(self) -> None:
        """Finish the reasoning item that is being streamed, if any.

        Servers that send `reasoning_content` expect it back, and others refuse it. So for the
        others the text goes in `summary`, which is not sent back.
        """
        if text := self._reply.streamed("reasoning"):
            item: dict[str, Any] = {"type": "reasoning", "summary": []}
            if self._wants_reasoning_back:
                item["content"] = [{"type": "reasoning_text", "text": text}]
            else:
                item["summary"] = [{"type": "summary_text", "text": text}]
            self._reply.finish(item)

    def _finish(self, reason: str) -> None:
        self.finished = True
        self._finish_reasoning()
        if reason not in ("stop", "tool_calls"):
            self._reply.stop_reason = reason
        if reason in ("length", "content_filter"):
            self._reply.finish_incomplete()
        elif text := self._reply.streamed("text"):
            self._reply.finish(assistant(text))
        for call in self._calls:
            arguments = "".join(call.fragments)
            self._reply.finish(
                {"type": "function_call", "call_id": call.id, "name": call.name}
                | {"arguments": arguments}
            )
        self._calls.clear()


def chat_messages(history: Sequence[Item]) -> Iterator[dict[str, Any]]:
    for kind, items in groupby(history, lambda item: from_model(item) or kind_of(item)):
        if kind is True:
            yield from _assistant_message(list(items))
        elif kind == "function_call_output":
            yield from _tool_messages(list(items))
        else:
            # Many servers have no developer role, and OpenAI treats it like system.
            role = "user" if kind == "user" else "system"
            yield from ({"role": role, "content": _content(item["content"])} for item in items)


def _assistant_message(reply: Sequence[Item]) -> Iterator[dict[str, Any]]:
    """Encode a reply as one message, since servers refuse parallel calls spread over several."""

    def text(kind: str) -> str:
        texts = (text_of(item.get("content")) for item in reply if kind_of(item) == kind)
        return "\n\n".join(filter(None, texts))

    message: dict[str, Any] = {"role": "assistant", "content": text("assistant") or None}
    calls = [
        {
            "id": item["call_id"],
            "type": "function",
            "function": {"name": item["name"], "arguments": item["arguments"]},
        }
        for item in reply
        if kind_of(item) == "function_call"
    ]
    if calls:
        message["tool_calls"] = calls
    if reasoning := text("reasoning"):
        message["reasoning_content"] = reasoning
    if calls or message["content"]:
        yield message


def _tool_messages(results: Sequence[Item]) -> Iterator[dict[str, Any]]:
    """Encode tool results. Tool messages hold only text, so media follow in a user message."""
    media: list[Item] = []
    for result in results:
        output = result["output"]
        yield {"role": "tool", "tool_call_id": result["call_id"], "content": text_of(output)}
        if isinstance(output, list):
            media += (part for part in output if "text" not in part)
    if media:
        note = {"type": "input_text", "text": "Attachments from the tool results above:"}
        yield {"role": "user", "content": _content([note, *media])}


def _content(content: str | Iterable[Item]) -> str | list[Item]:
    return content if isinstance(content, str) else [_part(part) for part in content]


def _part(part: Item) -> Item:
    def fields(*keys: str) -> dict[str, Any]:
        return {key: part[key] for key in keys if part.get(key)}

    match part["type"]:
        case "input_text" | "output_text":
            return {"type": "text", "text": part["text"]}
        case "input_image" if part.get("image_url"):
            return {
                "type": "image_url",
                "image_url": {"url": part["image_url"], **fields("detail")},
            }
        case "input_file" if fields("file_data", "file_id"):
            return {"type": "file", "file": fields("filename", "file_data", "file_id")}
        case "input_image" | "input_file":
            raise ModelError(
                "The chat API takes neither an image by file_id nor a file by file_url, "
                "and this conversation holds one. Continue it with responses()."
            )
    return part
