"""A conversation's title and metadata, as entries that each change some keys."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from apeira.backend import Record

TYPE = "apeira/info"


@dataclass
class Info:
    """`name` is stored only where the namespace is too short to hold it."""

    title: str | None = None
    meta: dict[str, Any] = field(default_factory=dict)
    name: str | None = None


def info_from(records: Iterable[Record]) -> Info:
    """Apply the changes in order. `null` removes a key, and anything malformed is passed over."""
    info = Info()
    for change in (each.value for each in records if each.type == TYPE):
        for pair in change.items() if isinstance(change, dict) else ():
            match pair:
                case ("title" | "name") as key, (str() | None) as text:
                    setattr(info, key, text)
                case "meta", dict(values):
                    info.meta |= values
    info.meta = {key: value for key, value in info.meta.items() if value is not None}
    return info
