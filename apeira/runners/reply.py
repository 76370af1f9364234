"""A model's reply as it streams in, whatever the wire format."""

import uuid
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, cast

from apeira.core import events
from apeira.core.billing import billing_meta
from apeira.core.inputs import (
    AgentInput,
    Item,
    assistant,
    check_input,
    kind_of,
    reasoning_text,
    text_of,
)
from apeira.core.results import Usage
from apeira.core.values import json_copy, well_formed


class ReplyFailed(Exception):
    """A stream that began well has ended in a failure."""


class Reply:
    """Collects finished items, and emits each one's start, deltas and end in that order."""

    def __init__(self, turn_id: str, emit: Callable[[events.AgentEvent], None]) -> None:
        self.items: list[AgentInput] = []
        self.entry_ids: list[str] = []  # One for each item.
        self.usage: Usage | None = None
        self.billing: dict[str, Any] = {}
        self.stop_reason = "stop"
        self._turn_id = turn_id
        self._emit = emit
        self._streamed: dict[str, list[str]] = {"text": [], "reasoning": []}
        self._started_calls: set[str] = set()
        # An item's entry id is made at its first event, so that all of its events can carry it.
        self._unfinished_ids = defaultdict[str, str](lambda: str(uuid.uuid4()))

    def note_openai_usage(self, body: dict[str, Any], sent: str, received: str) -> None:
        """Take the usage from a body of either OpenAI API, which differ in these two words."""
        usage = body.get("usage")
        if not usage:
            return
        input_details = usage.get(f"{sent}_tokens_details") or {}
        output_details = usage.get(f"{received}_tokens_details") or {}
        self.usage = Usage(
            input_tokens=usage.get(f"{sent}_tokens") or 0,
            output_tokens=usage.get(f"{received}_tokens") or 0,
            cached_tokens=input_details.get("cached_tokens") or 0,
            reasoning_tokens=output_details.get("reasoning_tokens") or 0,
        )
        writes = input_details.get("cache_write_tokens")
        self.billing = billing_meta(writes, service_tier=body.get("service_tier"))

    @property
    def has_begun(self) -> bool:
        return bool(self.items or self._unfinished_ids)

    def stream(self, kind: Literal["text", "reasoning"], delta: str) -> None:
        """Add a piece of text or reasoning, and emit its event."""
        if not delta:
            return
        is_text = kind == "text"
        id = self._unfinished_ids[kind]
        if not self._streamed[kind]:
            start: Literal["text.start", "reasoning.start"]
            start = "text.start" if is_text else "reasoning.start"
            self._emit(events.Signal(start, self._turn_id, entry_id=id))
        self._streamed[kind].append(delta)
        name: Literal["text.delta", "reasoning.delta"]
        name = "text.delta" if is_text else "reasoning.delta"
        self._emit(events.TextDelta(name, self._turn_id, well_formed(delta), entry_id=id))

    def streamed(self, kind: Literal["text", "reasoning"]) -> str:
        """Return the text streamed since the last finished item of this kind."""
        return "".join(self._streamed[kind])

    def start_call(self, call_id: str, name: str) -> None:
        self._started_calls.add(call_id)
        id = self._unfinished_ids[f"call {call_id}"]
        self._emit(
            events.ToolCallStart("tool-call.start", self._turn_id, call_id, name, entry_id=id)
        )

    def stream_arguments(self, call_id: str, delta: str) -> None:
        if delta:
            delta = well_formed(delta)
            id = self._unfinished_ids[f"call {call_id}"]
            self._emit(
                events.ToolCallDelta("tool-call.delta", self._turn_id, call_id, delta, entry_id=id)
            )

    def finish(self, finished: Item) -> None:
        """Add a finished item and emit its end. If it was not streamed, emit it whole first."""
        item = json_copy(finished, "reply")
        check_input(item)
        self.items.append(cast(AgentInput, item))
        kind = kind_of(item)
        if kind == "assistant":
            key = "text"
        elif kind == "function_call":
            key = f"call {item['call_id']}"
        else:
            key = kind
        id = self._unfinished_ids[key]
        self.entry_ids.append(id)
        match kind:
            case "assistant":
                self._close("text", "text.done", text_of(item["content"]))
            case "reasoning":
                self._close("reasoning", "reasoning.done", reasoning_text(item))
            case "function_call":
                call_id, name, arguments = item["call_id"], item["name"], item["arguments"]
                if call_id not in self._started_calls:
                    self.start_call(call_id, name)
                    self.stream_arguments(call_id, arguments)
                self._emit(
                    events.ToolCallDone(
                        "tool-call.done", self._turn_id, call_id, name, arguments, entry_id=id
                    )
                )
        del self._unfinished_ids[key]

    def finish_incomplete(self) -> None:
        """Add any unfinished text as a message with the status `incomplete`."""
        if text := self.streamed("text"):
            self.finish({**assistant(text), "status": "incomplete"})

    def _close(
        self,
        kind: Literal["text", "reasoning"],
        done: Literal["text.done", "reasoning.done"],
        text: str,
    ) -> None:
        if not self._streamed[kind]:
            self.stream(kind, text)
        if self._streamed[kind]:
            self._emit(
                events.TextDone(done, self._turn_id, text, entry_id=self._unfinished_ids[kind])
            )
            self._streamed[kind].clear()
