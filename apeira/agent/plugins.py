"""Plugins: the order in which their hooks run, and how the results are combined."""

import inspect
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from apeira.agent.history import Copies
from apeira.agent.hooks import check_hook_names
from apeira.core import events
from apeira.core.entries import AgentEntry
from apeira.core.hiding import without_hidden

if TYPE_CHECKING:
    from apeira.agent.agent import Agent

logger = logging.getLogger("apeira")

T = TypeVar("T")
Hook = TypeVar("Hook", bound=Callable[..., Any])

_RANKS = {"pre": 0, None: 1, "post": 2}


class Plugin(Protocol):
    """An object with a `name` and any of the hooks, each sync or async."""

    @property
    def name(self) -> str:
        """The plugin's name, as error messages show it."""


@dataclass(frozen=True)
class Turn:
    """The turn that a hook is called for. Every hook of one turn gets the same object."""

    id: str
    agent: "Agent"
    warnings: list[str] = field(default_factory=list, compare=False)

    def warn(self, message: str) -> None:
        """Warn the turn's caller, with a `turn.warning` event and in the result's `warnings`."""
        self.warnings.append(message)
        self.agent.emit(events.CHANNEL, events.TurnWarning("turn.warning", self.id, message))


class Plugins:
    """An agent's plugins, in the order in which their hooks run."""

    def __init__(self, plugins: Iterable[Plugin]) -> None:
        self._plugins = sorted(plugins, key=_checked_rank)
        self._started: list[Plugin] = []

    def __iter__(self) -> Iterator[Plugin]:
        return iter(self._plugins)

    async def start(self, agent: object) -> None:
        """Call the `init` hook of each plugin that has not been started yet."""
        for plugin in self._plugins[len(self._started) :]:
            if hook := getattr(plugin, "init", None):
                await call(hook, agent)
            self._started.append(plugin)

    async def stop(self, agent: object) -> None:
        """Stop every started plugin, last first, even if one of them fails."""
        if not self._started:
            return
        plugin = self._started.pop()
        try:
            if hook := getattr(plugin, "stop", None):
                await call(hook, agent)
        finally:
            await self.stop(agent)

    def hooks(self, name: str) -> list[Callable[..., Any]]:
        return [hook for plugin in self._plugins if (hook := getattr(plugin, name, None))]

    async def collect(self, name: str, *args: object) -> list[Any]:
        """Call each plugin's hook `name`, and return the results other than `None`."""
        answers = [await call(hook, *args) for hook in self.hooks(name)]
        return [answer for answer in answers if answer is not None]

    async def chain(self, name: str, *args: object, value: T) -> T:
        """Pass a value through each hook `name`. One that returns `None` leaves it unchanged."""
        for hook in self.hooks(name):
            answer = await call(hook, *args, value)
            if answer is None:
                continue
            if not isinstance(answer, type(value)):
                raise TypeError(f"{name} must return a {type(value).__name__} or None.")
            value = answer
        return value

    @property
    def may_change_entries(self) -> bool:
        """Whether a hook may edit, even later, the entries that `visible_entries` returns."""
        return not all(hasattr(hook, "read_only") for hook in self.hooks("transform_entries"))

    async def visible_entries(
        self, turn: Turn, entries: Sequence[AgentEntry]
    ) -> Sequence[AgentEntry]:
        """Return the entries as the plugins would show them to the model."""
        entries = without_hidden(entries)
        are_copies = False
        for hook in self.hooks("transform_entries"):
            if not are_copies and not hasattr(hook, "read_only"):
                entries = list(Copies(entries))  # The hook may edit them in place.
                are_copies = True
            answer = await call(hook, turn, entries)
            if answer is None:
                continue
            if not isinstance(answer, list):
                raise TypeError("transform_entries must return a list or None.")
            entries = answer
        return entries

    async def notify(self, name: str, *args: object) -> None:
        """Call each plugin's hook `name`, logging errors instead of raising them."""
        for hook in self.hooks(name):
            try:
                await call(hook, *args)
            except Exception:
                logger.exception("The hook %r failed.", hook)


def read_only(hook: Hook) -> Hook:
    """Mark a `transform_entries` hook that edits no entry in place, and so needs no copies."""
    hook.read_only = True  # type: ignore[attr-defined]
    return hook


async def call(function: Callable[..., Any], *args: object) -> Any:
    """Call a function that may be sync or async, and return its result."""
    answer = function(*args)
    return await answer if inspect.isawaitable(answer) else answer


def _checked_rank(plugin: Plugin) -> int:
    """Validate a plugin, and return its place in the order: "pre", ordinary, then "post"."""
    if not isinstance(getattr(plugin, "name", None), str):
        raise TypeError(f"A plugin is an object with a `name` and hooks; {plugin!r} has no name.")
    check_hook_names(plugin, plugin.name)
    enforce = getattr(plugin, "enforce", None)
    if enforce not in _RANKS:
        raise ValueError(f'The plugin {plugin.name} must set enforce to "pre", "post" or None.')
    return _RANKS[enforce]
