"""Translate a turn's events into AG-UI events."""

from collections.abc import Iterator

from ag_ui import core as agui

from apeira.core import events
from apeira.core.inputs import text_of


class Translator:
    """Translates the events of one turn in order, and can close what they have left open."""

    def __init__(self) -> None:
        # For each entry that is still streaming, the events that will end it.
        self._closing: dict[str, list[agui.BaseEvent]] = {}

    def translate(self, event: events.AgentEvent) -> Iterator[agui.BaseEvent]:
        id = str(getattr(event, "entry_id", None))
        match event:
            case events.Signal(type="text.start"):
                self._closing[id] = [agui.TextMessageEndEvent(message_id=id)]
                yield agui.TextMessageStartEvent(message_id=id, role="assistant")
            case events.Signal(type="reasoning.start"):
                self._closing[id] = [
                    agui.ReasoningMessageEndEvent(message_id=id),
                    agui.ReasoningEndEvent(message_id=id),
                ]
                yield agui.ReasoningStartEvent(message_id=id)
                yield agui.ReasoningMessageStartEvent(message_id=id)
            case events.TextDelta(type="text.delta"):
                yield agui.TextMessageContentEvent(message_id=id, delta=event.delta)
            case events.TextDelta():
                yield agui.ReasoningMessageContentEvent(message_id=id, delta=event.delta)
            case events.ToolCallStart(call_id=call, name=name):
                self._closing[id] = [agui.ToolCallEndEvent(tool_call_id=call)]
                yield agui.ToolCallStartEvent(
                    tool_call_id=call, tool_call_name=name, parent_message_id=id
                )
            case events.ToolCallDelta():
                yield agui.ToolCallArgsEvent(tool_call_id=event.call_id, delta=event.delta)
            case events.TextDone() | events.ToolCallDone():
                yield from self._closing.pop(id, ())
            case events.ToolResultDone(call_id=call, output=output):
                yield agui.ToolCallResultEvent(
                    message_id=id, tool_call_id=call, content=text_of(output), role="tool"
                )
            case events.TurnWarning():
                yield agui.CustomEvent(name="warning", value=event.message)

    def close(self) -> Iterator[agui.BaseEvent]:
        while self._closing:
            _, end_events = self._closing.popitem()
            yield from end_events
