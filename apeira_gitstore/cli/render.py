"""Rendering a conversation as lines of text."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rich.text import Text

from apeira import AgentEntry
from apeira.backend import first_words
from apeira_gitstore.audit import Detail
from apeira_gitstore.cli.output import short_id, styled
from apeira_gitstore.format.description import is_notable, minute, shown_kind, text_of_entry
from apeira_gitstore.format.tool_names import ToolNames

_STYLES = {"user": "bold green", "assistant": "bold blue", "call": "magenta", "result": "magenta"}
_MOST_LINES = 8
_INDENT = " " * 21


class Row(NamedTuple):
    id: str
    kind: str
    text: str
    timestamp: int

    @classmethod
    def of(cls, detail: Detail) -> "Row":
        return cls(detail.entry.id, detail.kind, detail.text, detail.entry.timestamp)

    def label(self) -> Text:
        style = _STYLES.get(self.kind, "dim")
        return styled((f"{short_id(self.id):8}  ", "yellow"), (f"{self.kind:9}  ", style))

    def brief(self) -> Text:
        return self.label() + styled(first_words(self.text, 60))


def rows(entries: Iterable[AgentEntry]) -> Iterator[Row]:
    """Yield a row for each entry, leaving out routine events."""
    tools = ToolNames()
    for each in entries:
        kind = shown_kind(each)
        tool = tools.of(each.type, each.data)
        if is_notable(each.type, each.data):
            yield Row(each.id, kind, text_of_entry(each.type, each.data, tool), each.timestamp)


def conversation(shown: Iterable[Row], *, in_full: bool = False) -> Iterator[Text]:
    """Yield the lines of a conversation, with the time before a prompt or a new day."""
    shown_time = ""
    for row in shown:
        when = minute(row.timestamp)
        is_new_day = when[:10] != shown_time[:10]
        if when != shown_time and (row.kind == "user" or is_new_day):
            shown_time = when
            yield styled((when or "(no time)", "dim"))
        text = row.text if in_full else _folded(row)
        first, *rest = text.replace("\r\n", "\n").split("\n")
        yield row.label() + styled(first)
        yield from (styled(_INDENT + line if line else "") for line in rest)


def _folded(row: Row) -> str:
    """Shorten to one line what few people read: context, long instructions and custom entries."""
    lines = row.text.strip().count("\n") + 1
    is_long = lines > _MOST_LINES or len(row.text) > 80 * _MOST_LINES
    if row.kind in ("context", "custom") or (row.kind in ("system", "developer") and is_long):
        text = row.text.removeprefix("<system-reminder>")
        return f"{first_words(text, 45)} ({lines:,} lines)" if lines > 1 else first_words(text, 58)
    return row.text
