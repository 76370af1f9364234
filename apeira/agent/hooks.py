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
    *("before_init", "init", "stop", "before_turn", "on_finish", "on_turn_finish"),
    *("extend_instructions", "extend_tools", "transform_entries"),
    *("prepare_step", "on_step_finish", "pre_tool_call", "post_tool_call"),
    *("before_approval", "after_approval"),
)
_HOOK_LIKE = re.compile(r"(pre|post|before|after|on)_(tool|turn|step|init)")


class Hooks:
    """An optional base class for a plugin, with which a type checker can check its hooks."""

    name: str

    if TYPE_CHECKING:  # A hook that did exist would cost a call, and some a copy of the history.

        def before_init(self, agent: Agent, /) -> Answer[None]: ...
        def init(self, agent: Agent, /) -> Answer[None]: ...
        def stop(self, agent: Agent, /) -> Answer[None]: ...
        def before_turn(self, turn: Turn, /) -> Answer[None]: ...
        def on_finish(self, turn: Turn, result: TurnResult, /) -> Answer[None]: ...
        def on_turn_finish(self, turn: Turn, end: TurnEnd, /) -> Answer[None]: ...
        def extend_instructions(self, turn: Turn, /) -> Answer[str]: ...
        def extend_tools(self, turn: Turn, /) -> Answer[Iterable[Tool]]: ...
        def transform_entries(
            self, turn: Turn, entries: Sequence[AgentEntry], /
        ) -> Answer[list[AgentEntry]]: ...
        def prepare_step(self, turn: Turn, request: StepRequest, /) -> Answer[StepRequest]: ...
        def on_step_finish(self, turn: Turn, step: Step, /) -> Answer[None]: ...
        def before_approval(self, turn: Turn, call: ToolCall, /) -> Answer[None]: ...
        def after_approval(self, turn: Turn, call: ToolCall, /) -> Answer[None]: ...
        def pre_tool_call(self, turn: Turn, call: ToolCall, /) -> Answer[ToolCall | ToolResult]: ...
        def post_tool_call(
            self, turn: Turn, call: ToolCall, result: ToolResult, /
        ) -> Answer[ToolResult]: ...


def check_hook_names(plugin: object, plugin_name: str) -> None:
    """Refuse a method that is nearly a hook which the plugin lacks: it would never be called."""
    lacking = {name.replace("_", ""): name for name in NAMES if not hasattr(plugin, name)}
    has_no_hook = len(lacking) == len(NAMES)  # Otherwise an `on_` method may be a listener.
    for name in dir(plugin):
        if name.startswith("_") or name in NAMES:
            continue
        is_hook_like = _HOOK_LIKE.match(name) and (has_no_hook or not name.startswith("on_"))
        spelling = (
            name.lower().replace("before_tool", "pre_tool").replace("after_tool", "post_tool")
        )
        least_alike = 0.5 if is_hook_like else 0.85
        near = difflib.get_close_matches(spelling.replace("_", ""), lacking, 1, least_alike)
        if near and callable(getattr(plugin, name, None)):
            raise TypeError(
                f"The plugin {plugin_name} has `{name}`, which is no hook. Name it "
                f"`{lacking[near[0]]}`, or start its name with an underscore."
            )
