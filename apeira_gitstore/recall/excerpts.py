"""Choosing a part of a conversation that fits a budget. Pure functions."""

from collections.abc import Sequence
from typing import NamedTuple

_BYTES_IN_A_TOKEN = 4
# The sizes below are in bytes.
_FRAME = 400  # For the title, the mark, and the ways to get more.
_HEADING = 150
_LONGEST_TOOL_TEXT = 600
_LEAST_WORTH_SHOWING = 250


class Message(NamedTuple):
    entry_id: str
    heading: str
    text: str
    is_tool_text: bool


def excerpt(messages: Sequence[Message], centre: int, offset: int, tokens: int) -> str:
    """Show one message from an offset on, and as many around it as fit, with how to get more."""
    room = tokens * _BYTES_IN_A_TOKEN - _FRAME
    room_for_centre = room - _HEADING if offset else room * 2 // 3
    shown = {centre: _cut(messages[centre], offset, room_for_centre)}
    room -= _size(shown[centre])
    first = last = centre
    while room > _LEAST_WORTH_SHOWING and (first > 0 or last < len(messages) - 1):
        # What follows a hit is more often wanted than what led to it.
        prefers_later = first == 0 or last - centre <= 2 * (centre - first)
        if last < len(messages) - 1 and prefers_later:
            last += 1
            at = last
        else:
            first -= 1
            at = first
        message = messages[at]
        most = min(room, _LONGEST_TOOL_TEXT) if message.is_tool_text else room
        shown[at] = _cut(message, 0, most - _HEADING)
        room -= _size(shown[at])
    parts = [shown[at] for at in range(first, last + 1)]
    if first > 0:
        parts.insert(0, f"({first} earlier: read with around={messages[first - 1].entry_id})")
    if later := len(messages) - 1 - last:
        parts.append(f"({later} later: read with around={messages[last + 1].entry_id})")
    return "\n\n".join(parts)


def _cut(message: Message, offset: int, room: int) -> str:
    text = message.text[offset : offset + room].encode()[:room].decode(errors="ignore")
    end = offset + len(text)
    if end < len(message.text):
        text += f"… (more: read with around={message.entry_id} offset={end})"
    return f"[{message.entry_id} {message.heading}]\n{text}"


def _size(text: str) -> int:
    """Measure in bytes, since other scripts take more tokens for a character."""
    return len(text.encode(errors="replace"))
