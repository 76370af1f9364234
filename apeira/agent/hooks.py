"""The hooks that a plugin may have: their types, and a check of their names."""

import difflib
import re
from collections.abc import Awaitable, Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

if TYPE_CHECKING:
    from apeira.agent.agent import Agent
    from apeira.agent.plugins import Turn
    from apeira.core.entries import AgentEntry
    from apeira.core.events import TurnEnd
    from apeira.core.results import Step, TurnResult
    from apeira.core.tools import Tool, ToolCall, ToolResult
    from apeira.runners.contract import StepRequest

T = TypeVar("T")
Answer: TypeAlias = T | Awaitable[T | None] | None

NAMES = (
    "before_init",
    "init",
    "stop",
    "before_turn",
    "on_finish",
    "on_turn_finish",
    "extend_instructions",
    "extend_tools",
    "transform_entries",
    "prepare_step",
    "on_step_finish",
    "pre_tool_call",
    "post_tool_call",
    "before_approval",
    "after_approval",
)
_HOOK_LIKE = re.compile(r"(pre|post|before|after|on)_(tool|turn|step|init)")


class Hooks:
    """An optional base class for a plugin, with which a type checker can check its hooks."""

    name: str

    # Declared for type checkers only. A real default would cost a call for each hook, and for
    # `transform_entries` a copy of the history.
    if TYPE_CHECKING:

        def before_init(self, agent: Agent, /) -> Answer[None]:
            """Prepare for an agent, before it first reads its history."""

        def init(self, agent: Agent, /) -> Answer[None]:
            """Start the plugin, once the agent has loaded its state."""

        def stop(self, agent: Agent, /) -> Answer[None]:
            """Release the plugin's resources when the agent stops."""

        def before_turn(self, turn: Turn, /) -> Answer[None]:
            """Prepare for a turn, before it locks its branch and reads the history."""

        def on_finish(self, turn: Turn, result: TurnResult, /) -> Answer[None]:
            """React to a successful turn, which is stored and still has its branch locked."""

        def on_turn_finish(self, turn: Turn, end: TurnEnd, /) -> Answer[None]:
            """React to the end of a turn, whether it succeeded, failed or was aborted."""

        def extend_instructions(self, turn: Turn, /) -> Answer[str]:
            """Return text to add to the agent's instructions."""

        def extend_tools(self, turn: Turn, /) -> Answer[Iterable[Tool]]:
            """Return tools to offer besides the agent's own."""

        def transform_entries(
            self, turn: Turn, entries: Sequence[AgentEntry], /
        ) -> Answer[list[AgentEntry]]:
            """Return the entries for the model to see. The stored history does not change."""

        def prepare_step(self, turn: Turn, request: StepRequest, /) -> Answer[StepRequest]:
            """Return a changed model request, or `None` to send this one."""

        def on_step_finish(self, turn: Turn, step: Step, /) -> Answer[None]:
            """React to a model's reply and the results of its tool calls."""

        def before_approval(self, turn: Turn, call: ToolCall, /) -> Answer[None]:
            """Check an approval before it is stored. If this raises, the call goes on waiting."""

        def after_approval(self, turn: Turn, call: ToolCall, /) -> Answer[None]:
            """React to a stored approval, before its tool runs."""

        def pre_tool_call(self, turn: Turn, call: ToolCall, /) -> Answer[ToolCall | ToolResult]:
            """Return another call to run instead, or a result with which to skip the tool."""

        def post_tool_call(
            self, turn: Turn, call: ToolCall, result: ToolResult, /
        ) -> Answer[ToolResult]:
            """Return a changed result for a tool call, or `None` to store this one."""


def check_hook_names(plugin: object, plugin_name: str) -> None:
    """Raise if a plugin's method looks like a misspelt hook, since it would never be called."""
    missing = {name.replace("_", ""): name for name in NAMES if not hasattr(plugin, name)}
    has_no_hook = len(missing) == len(NAMES)
    for name in dir(plugin):
        if name.startswith("_") or name in NAMES:
            continue
        # In a plugin that does have hooks, an `on_` method may well be an event listener.
        may_be_listener = name.startswith("on_") and not has_no_hook
        is_hook_like = _HOOK_LIKE.match(name) and not may_be_listener
        cutoff = 0.5 if is_hook_like else 0.85
        similar = difflib.get_close_matches(_normalised(name), missing, n=1, cutoff=cutoff)
        if similar and callable(getattr(plugin, name, None)):
            raise TypeError(
                f"The plugin {plugin_name} has `{name}`, which is no hook. Name it "
                f"`{missing[similar[0]]}`, or start its name with an underscore."
            )


def _normalised(name: str) -> str:
    """Remove the usual differences in spelling: case, underscores, and "before" for "pre"."""
    name = name.lower().replace("before_tool", "pre_tool").replace("after_tool", "post_tool")
    return name.replace("_", "")
