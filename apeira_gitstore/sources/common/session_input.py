"""Choosing what a resumed session gives its model, and which entry each item stands for."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from apeira import AgentEntry
from apeira.backend import (
    Item,
    disk,
    is_portable,
    kind_of,
    repair,
    text_of,
    with_summaries,
    without_hidden,
)
from apeira_gitstore.checks.personal_context import PersonalContext
from apeira_gitstore.format.foreign_items import as_portable
from apeira_gitstore.format.injected import is_injected
from apeira_gitstore.format.redaction import MARK, MASK
from apeira_gitstore.sources.common import resumed
from apeira_gitstore.sources.common.resumed import Origin

_LAST_MS = 2**32 * 1000


class Media(NamedTuple):
    """An image or a file, as a `data:` address."""

    url: str

    @property
    def type(self) -> str:
        return self.url.removeprefix("data:").partition(";")[0]

    @property
    def base64(self) -> str:
        return self.url.partition(",")[2]


class Sent(NamedTuple):
    """An item to write, its entry unless repair has made it up, and its line's mark."""

    item: Item
    entry: AgentEntry | None
    mark: dict[str, Any]

    @property
    def meta(self) -> dict[str, Any]:
        return self.entry.meta if self.entry else {}

    @property
    def text(self) -> str:
        return text_of(self._content)

    @property
    def media(self) -> list[Media]:
        parts = self._content if isinstance(self._content, list) else []
        urls = (str(each.get("image_url") or each.get("file_data")) for each in parts)
        return [Media(url) for url in urls if url.startswith("data:")]

    @property
    def is_error(self) -> bool:
        return self.meta.get("error") is True and kind_of(self.item) == "function_call_output"

    @property
    def is_context(self) -> bool:
        """Whether it is a message that no person typed and no model wrote."""
        return kind_of(self.item) in ("system", "developer") or is_injected(self.item, self.meta)

    @property
    def _content(self) -> Any:
        return self.item.get("content", self.item.get("output"))


def session_input(
    path: Sequence[AgentEntry],
    origin: Origin,
    own_item: Callable[[AgentEntry], Item | None] = lambda entry: None,
) -> list[Sent]:
    """List the items of a conversation, summarised and repaired.

    `own_item` converts reasoning and other entries that only their own provider can read.
    """
    converted = (_converted(each, own_item) for each in without_hidden(path))
    summarised = with_summaries([*filter(None, converted)])
    personal = PersonalContext()
    visible = [each for each in summarised if _is_sent(each, personal)]
    # Repair keeps an item's `id`, which leads back to its entry.
    items: Sequence[Item] = repair({**each.data, "id": at} for at, each in enumerate(visible))
    entries = [visible[item["id"]] if "id" in item else None for item in items]
    written = {each.id for each in entries if each}
    omitted = defaultdict(list)  # By the written entry that they follow.
    last = None
    for each in with_summaries(path):
        if each.id in written:
            last = each.id
        elif each.type in ("input", "compact"):
            omitted[last].append(each.id)

    found = []
    for item, entry in zip(items, entries, strict=True):
        id = entry.id if entry and entry.id in written else None
        written.discard(id or "")  # A summary may be several items.
        after = [*omitted.pop(None, ()), *omitted.pop(id, ())]
        plain = {key: value for key, value in item.items() if key != "id"}
        found.append(Sent(plain, entry, resumed.mark(origin, id, after)))
    return found


def saving_lines(file: Path, lines: Iterable[dict[str, Any]]) -> Callable[[], None]:
    """Return the function that writes a file of JSON Lines."""
    content = b"".join(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE) for line in lines)
    return partial(disk.replace_durably, file, content)


def iso_time(entry: AgentEntry | None = None) -> str:
    is_known = entry and 0 < entry.timestamp < _LAST_MS
    moment = (
        datetime.fromtimestamp(entry.timestamp / 1000, UTC)
        if entry and is_known
        else datetime.now(UTC)
    )
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _converted(
    entry: AgentEntry, own_item: Callable[[AgentEntry], Item | None]
) -> AgentEntry | None:
    if entry.type == "compact" or (entry.type == "input" and is_portable(entry.data)):
        return entry
    # A provider refuses sealed or signed reasoning that has been changed.
    text = str(entry.data)
    item = None if MARK.search(text) or MASK.search(text) else own_item(entry)
    if item:
        return replace(entry, type="input", data=item)
    portable = as_portable(entry)
    return None if portable is entry else portable


def _is_sent(entry: AgentEntry, personal: PersonalContext) -> bool:
    """Leave out a program's account of its tools and its user, which it writes anew."""
    if entry.type != "input":
        return False
    return "imported" not in entry.meta or not personal.is_in_message(entry.data, entry.meta)
