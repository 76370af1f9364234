"""An agent's state: a JSON object that is stored whenever it changes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from apeira.agent.loop_bridge import LoopBridge
from apeira.core.entries import AgentEntry, AgentState, entry
from apeira.core.records import validated_copy
from apeira.core.state_updates import state_update
from apeira.core.values import json_copy


class State:
    """An agent's state, which is saved on every change.

    Changes made before the stored state is loaded, or during a branch operation, are not saved
    yet. They are reapplied afterwards, on top of the state found there.
    """

    def __init__(
        self, initial: Mapping[str, Any], save: Callable[[AgentEntry], None], bridge: LoopBridge
    ) -> None:
        self._initial: AgentState = validated_copy(entry("state", dict(initial))).data
        self._value = self._initial
        self._save = save
        self._bridge = bridge
        self._loaded = False
        self._moving = False
        self._deferred: list[tuple[AgentState, bool]] = []
        self.revision = 0  # Counts the changes that this agent has made.

    def get(self) -> AgentState:
        """Return a copy of the state."""
        value: AgentState = json_copy(self._value, "state")
        return value

    def set(self, value: Mapping[str, Any]) -> None:
        """Replace the state."""
        copied = json_copy(value, "state")
        self._bridge.call(lambda: self._change(copied, is_whole=True))

    def update(self, values: Mapping[str, Any]) -> None:
        """Replace the given keys and keep the others, even those that another agent has stored."""
        copied = json_copy(values, "state")
        self._bridge.call(lambda: self._change(copied, is_whole=False))

    @property
    def awaits_load(self) -> bool:
        """Whether changes are waiting to be saved until the stored state has been loaded."""
        return bool(self._deferred) and not self._loaded

    def load(self, stored: AgentState | None) -> None:
        """Start from the stored state or, if there is none, store the initial one."""
        self._loaded = True
        self.follow(stored)
        if stored is None and self._initial:
            # It changes no key, so it yields to a state that another clone has stored first.
            self._save(validated_copy(state_update(self._initial, ())))
        self._apply_deferred()

    def follow(self, stored: AgentState | None) -> None:
        """Adopt a history's state (the initial one for `None`) without storing anything."""
        self._value = self._initial if stored is None else json_copy(stored, "state")

    @contextmanager
    def moving(self) -> Iterator[None]:
        """Defer saving during a branch operation, then reapply the changes made meanwhile."""
        self._moving = True
        try:
            yield
        finally:
            self._moving = False
            self._apply_deferred()

    def _apply_deferred(self) -> None:
        deferred = self._deferred
        self._deferred = []
        for values, is_whole in deferred:
            self._change(values, is_whole)

    def _change(self, values: AgentState, is_whole: bool) -> None:
        if is_whole:
            saved = validated_copy(entry("state", values))
        else:
            saved = validated_copy(state_update(self._value | values, values))
        self._value = json_copy(saved.data, "state")
        self.revision += 1
        if not self._loaded or self._moving:
            self._deferred.append((values, is_whole))
        else:
            self._save(saved)
