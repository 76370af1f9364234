"""An agent's state: a JSON object that is stored whenever it changes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from apeira.agent.loop_bridge import LoopBridge
from apeira.core.entries import AgentEntry, AgentState, entry
from apeira.core.records import checked
from apeira.core.values import json_copy

StateEdit = Callable[[AgentState], Mapping[str, Any]]


class State:
    """Before the stored state is read, and while the branch moves, a change is only noted.

    It is then made again, on the state that is found there.
    """

    def __init__(
        self, initial: Mapping[str, Any], save: Callable[[AgentEntry], None], bridge: LoopBridge
    ) -> None:
        self._initial: AgentState = checked(entry("state", dict(initial))).data
        self._value = self._initial
        self._save = save
        self._bridge = bridge
        self._loaded = False
        self._moving = False
        self._deferred: list[StateEdit] = []
        self.revision = 0

    def get(self) -> AgentState:
        """A copy of the state."""
        value: AgentState = json_copy(self._value, "state")
        return value

    def set(self, value: Mapping[str, Any]) -> None:
        """Replace the state."""
        fixed = json_copy(value, "state")
        self._bridge.call(lambda: self._change(lambda _: fixed))

    def update(self, values: Mapping[str, Any]) -> None:
        """Replace the given keys and keep the others."""
        fixed = json_copy(values, "state")
        self._bridge.call(lambda: self._change(lambda state: {**state, **fixed}))

    @property
    def awaits_load(self) -> bool:
        return bool(self._deferred) and not self._loaded

    def load(self, stored: AgentState | None) -> None:
        """Begin at the stored state, else store the initial one."""
        self._loaded = True
        self.follow(stored)
        if stored is None and self._initial:
            self._save(checked(entry("state", self._initial)))
        self._redo()

    def follow(self, stored: AgentState | None) -> None:
        """Take on the state of a history, without storing anything."""
        self._value = self._initial if stored is None else json_copy(stored, "state")

    @contextmanager
    def moving(self) -> Iterator[None]:
        self._moving = True
        try:
            yield
        finally:
            self._moving = False
            self._redo()

    def _redo(self) -> None:
        deferred, self._deferred = self._deferred, []
        for change in deferred:
            self._change(change)

    def _change(self, change: StateEdit) -> None:
        saved = checked(entry("state", change(self._value)))
        self._value = json_copy(saved.data, "state")
        self.revision += 1
        if self._loaded and not self._moving:
            self._save(saved)
        else:
            self._deferred.append(change)
