"""An agent's state: a JSON object that is stored whenever it changes."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from apeira.entries import AgentEntry, AgentState, entry
from apeira.records import checked
from apeira.values import json_copy

Change = Callable[[AgentState], Mapping[str, Any]]


class State:
    """Safe to use from the threads in which plain tools run."""

    def __init__(self, initial: Mapping[str, Any], save: Callable[[AgentEntry], None]) -> None:
        self._initial: AgentState = checked(entry("state", dict(initial))).data
        self._value = self._initial
        self._save = save
        self._lock = threading.RLock()
        self._early: list[Change] | None = []  # Changes made before the stored state was read.
        self.revision = 0

    def get(self) -> AgentState:
        """A copy of the state."""
        value: AgentState = json_copy(self._value, "state")
        return value

    def set(self, value: Mapping[str, Any]) -> None:
        """Replace the state."""
        fixed = json_copy(value, "state")
        self._change(lambda _: fixed)

    def update(self, values: Mapping[str, Any]) -> None:
        """Replace the given keys and keep the others."""
        fixed = json_copy(values, "state")
        self._change(lambda state: {**state, **fixed})

    @property
    def awaits_load(self) -> bool:
        return bool(self._early)

    def load(self, stored: AgentState | None) -> None:
        """Begin at the stored state, else store the initial one, then redo any early changes."""
        with self._lock:
            early, self._early = self._early or [], None
            self.follow(stored)
            if stored is None and self._initial:
                self._save(checked(entry("state", self._initial)))
            for change in early:
                self._change(change)

    def follow(self, stored: AgentState | None) -> None:
        """Take on the state of a history, without storing anything."""
        with self._lock:
            self._value = self._initial if stored is None else json_copy(stored, "state")

    def _change(self, change: Change) -> None:
        with self._lock:
            saved = checked(entry("state", change(self._value)))
            self._value = json_copy(saved.data, "state")
            self.revision += 1
            if self._early is None:
                self._save(saved)
            else:
                self._early.append(change)
