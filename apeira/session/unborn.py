"""A session's view of a history before its first write, which creates the default branch."""

from collections.abc import Iterator
from typing import Any

from apeira.core.records import Record
from apeira.session.history import Position, View
from apeira.session.nodes import Node


class WithUnbornBranch:
    """Shows an empty branch, checked out, that is not stored yet. Git calls that "unborn"."""

    def __init__(self, view: View, name: str) -> None:
        self._view = view
        self._name = name

    def head(self) -> Position:
        return self._name

    def names(self) -> list[str]:
        return [*self._view.names(), self._name]

    def branch(self, name: str) -> Node | None:
        return self._view.root if name == self._name else self._view.branch(name)

    def tip_key(self, name: str) -> str | None:
        return self._view.root.key if name == self._name else self._view.tip_key(name)

    def latest_first(self, name: str) -> Iterator[Record]:
        return iter(()) if name == self._name else self._view.latest_first(name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._view, name)
