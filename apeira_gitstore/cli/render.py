"""A conversation as lines of text."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from rich.text import Text

from apeira import AgentEntry
from apeira_gitstore.cli.output import styled
from apeira_gitstore.format.description import first_words, kind_of_entry, text_of_entry

_STYLES = {"user": "bold green", "assistant": "bold blue", "call": "magenta", "result": "magenta"}
_NOTABLE_EVENTS = ("turn.failed", "turn.aborted", "agent.reset")
_INDENT = " " * 21


class Row(NamedTuple):
    id: str
    kind: str
    text: str
    timestamp: int

    def label(self) -> Text:
        style = _STYLES.get(self.kind, "dim")
        return styled(
            (f"{first_words(self.id, 256)[:8]:8}  ", "yellow"), (f"{self.kind:9}  ", style)
        )

    def brief(self) -> Text:
        return self.label() + styled(first_words(self.text, 60))


def rows(entries: Iterable[AgentEntry], start: int = 0) -> Iterator[Row]:
    """The entries worth reading, which leaves out the events of a turn that went well."""
    tools: dict[str, str] = {}
    for index, each in enumerate(entries):
        kind = kind_of_entry(each.type, each.data)
        if kind == "call":
            tools[each.data["call_id"]] = each.data["name"]
        if index < start:
            continue
        tool = tools.get(each.data["call_id"]) if kind == "result" else None
        text = text_of_entry(each.type, each.data, tool)
        if kind != "event" or text.startswith(_NOTABLE_EVENTS):
            yield Row(each.id, kind, text, each.timestamp)


def conversation(entries: Iterable[AgentEntry], start: int = 0) -> Iterator[Text]:
    shown_time = ""
    for row in rows(entries, start):
        if row.kind == "user" and (when := _minute(row.timestamp)) != shown_time:
            shown_time = when
            yield styled((when, "dim"))
        text = first_words(row.text, 58) if row.kind == "custom" else row.text
        first, *rest = text.replace("\r\n", "\n").split("\n")
        yield row.label() + styled(first)
        yield from (styled(_INDENT + line if line else "") for line in rest)


def _minute(timestamp: int) -> str:
    with suppress(OverflowError, OSError, ValueError):
        if timestamp:
            return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp / 1000))
    return ""
