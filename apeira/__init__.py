"""A small async agent runtime with branching history."""

from typing import TYPE_CHECKING

from apeira.core.late_imports import late_imports

# Type checkers read these imports. At run time, each name is imported at its first use.
if TYPE_CHECKING:
    from apeira.agent.agent import Agent, create_agent
    from apeira.agent.background import BackgroundTurn, run_in_background
    from apeira.agent.children import as_tool, fork
    from apeira.agent.hooks import Hooks
    from apeira.agent.plugins import Plugin, Turn
    from apeira.agent.run import Run, run
    from apeira.compaction import compact
    from apeira.core.approvals import Decision, approve, reject
    from apeira.core.entries import AgentEntry, AgentState, entry, to_agent_input
    from apeira.core.errors import (
        AbortError,
        ApeiraError,
        ContextOverflowError,
        ModelError,
        OutputError,
        SessionError,
    )
    from apeira.core.events import AgentEvent, BranchEvent, TurnEnd
    from apeira.core.inputs import (
        AgentAssistantMessageInput,
        AgentDeveloperMessageInput,
        AgentFunctionCallInput,
        AgentFunctionCallOutputInput,
        AgentInput,
        AgentReasoningInput,
        AgentSystemMessageInput,
        AgentUserMessageInput,
        ContentPart,
        assistant,
        developer,
        system,
        user,
    )
    from apeira.core.results import RunnerResult, Step, TurnResult, Usage
    from apeira.core.tool_context import ToolContext, tool_context
    from apeira.core.tools import Tool, ToolCall, ToolResult, raw_tool, tool
    from apeira.mcp import mcp_tools
    from apeira.runners.builtin import chat, messages, responses
    from apeira.runners.contract import Runner, RunnerContext, StepRequest
    from apeira.runners.steps import step_count
    from apeira.session.session import Head, MoveResult, Session, create_session
    from apeira.storage.jsonl import jsonl
    from apeira.storage.memory import mem, none
    from apeira.storage.protocols import AgentStorage
else:
    _NAMES = {
        "agent.agent": "Agent create_agent",
        "agent.children": "as_tool fork",
        "agent.hooks": "Hooks",
        "agent.plugins": "Plugin Turn",
        "agent.background": "BackgroundTurn run_in_background",
        "agent.run": "Run run",
        "compaction": "compact",
        "core.approvals": "Decision approve reject",
        "core.entries": "AgentEntry AgentState entry to_agent_input",
        "core.errors": (
            "AbortError ApeiraError ContextOverflowError ModelError OutputError SessionError"
        ),
        "core.events": "AgentEvent BranchEvent TurnEnd",
        "core.inputs": (
            "AgentAssistantMessageInput AgentDeveloperMessageInput "
            "AgentFunctionCallInput AgentFunctionCallOutputInput AgentInput "
            "AgentReasoningInput AgentSystemMessageInput AgentUserMessageInput "
            "ContentPart assistant developer system user"
        ),
        "core.results": "RunnerResult Step TurnResult Usage",
        "core.tool_context": "ToolContext tool_context",
        "core.tools": "Tool ToolCall ToolResult raw_tool tool",
        "mcp": "mcp_tools",
        "runners.builtin": "chat messages responses",
        "runners.contract": "Runner RunnerContext StepRequest",
        "runners.steps": "step_count",
        "session.session": "Head MoveResult Session create_session",
        "storage.jsonl": "jsonl",
        "storage.memory": "mem none",
        "storage.protocols": "AgentStorage",
    }
    __getattr__, __dir__ = late_imports(__name__, "apeira", _NAMES)

__all__ = [
    "AbortError",
    "Agent",
    "AgentAssistantMessageInput",
    "AgentDeveloperMessageInput",
    "AgentEntry",
    "AgentEvent",
    "AgentFunctionCallInput",
    "AgentFunctionCallOutputInput",
    "AgentInput",
    "AgentReasoningInput",
    "AgentState",
    "AgentStorage",
    "AgentSystemMessageInput",
    "AgentUserMessageInput",
    "ApeiraError",
    "BackgroundTurn",
    "BranchEvent",
    "ContentPart",
    "ContextOverflowError",
    "Decision",
    "Head",
    "Hooks",
    "ModelError",
    "MoveResult",
    "OutputError",
    "Plugin",
    "Run",
    "Runner",
    "RunnerContext",
    "RunnerResult",
    "Session",
    "SessionError",
    "Step",
    "StepRequest",
    "Tool",
    "ToolCall",
    "ToolContext",
    "ToolResult",
    "Turn",
    "TurnEnd",
    "TurnResult",
    "Usage",
    "approve",
    "as_tool",
    "assistant",
    "chat",
    "compact",
    "create_agent",
    "create_session",
    "developer",
    "entry",
    "fork",
    "jsonl",
    "mcp_tools",
    "mem",
    "messages",
    "none",
    "raw_tool",
    "reject",
    "responses",
    "run",
    "run_in_background",
    "step_count",
    "system",
    "to_agent_input",
    "tool",
    "tool_context",
    "user",
]
