"""Tool calls that wait for approval. Only the history records them, so any process can decide."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from apeira.core.entries import AgentEntry
from apeira.core.inputs import calls_in, kind_of
from apeira.core.tools import ToolCall

APPROVAL = "apeira/approval"


@dataclass(frozen=True, slots=True)
class Decision:
    """An answer to a waiting call, to pass to `run`. Made by `approve` or `reject`."""

    call_id: str
    is_approved: bool
    reason: str = ""
    by: str | None = None


def approve(call_id: str, *, by: str | None = None) -> Decision:
    """Approve a waiting tool call. Pass the decision to `run`, which then runs the tool.

    `by` records who decided, where that is not the Git identity.
    """
    return Decision(call_id, True, by=by)


def reject(call_id: str, reason: str = "", *, by: str | None = None) -> Decision:
    """Reject a waiting tool call. Pass the decision to `run`, which tells the model the reason."""
    return Decision(call_id, False, reason, by)


class AwaitingApproval(Exception):
    """Ends a runner's call: every tool that could run has run, and the others wait."""


def request_data(call: ToolCall) -> dict[str, Any]:
    return {
        "status": "requested",
        "callId": call.call_id,
        "name": call.name,
        "arguments": call.arguments,
    }


def decision_data(call: ToolCall, decision: Decision) -> dict[str, Any]:
    data = request_data(call)
    data["status"] = "approved" if decision.is_approved else "rejected"
    if decision.reason:
        data["reason"] = decision.reason
    if decision.by:
        data["by"] = decision.by
    return data


def pending_calls(history: Sequence[AgentEntry]) -> list[ToolCall]:
    """List the calls that have a request, and no decision, result or prompt after it.

    They are in the model's order. Their requests are stored in whichever order the guards finish.
    """
    waiting = []
    settled = set()
    calls_after: dict[str, int] = {}  # For each call's id, how many calls the model made later.
    for each in reversed(history):
        match each.type, each.data:
            case "input", item if kind_of(item) == "user":
                break
            case "input", {"type": "function_call_output", "call_id": call_id}:
                settled.add(call_id)
            case "input", item:
                calls = [item] if kind_of(item) == "function_call" else calls_in(item)
                for call in reversed(calls):
                    calls_after.setdefault(call["call_id"], len(calls_after))
            case type, {"callId": str(id), "name": str(name), "arguments": str(text)} if (
                type == APPROVAL
            ):
                if id not in settled and each.data.get("status") == "requested":
                    waiting.append(ToolCall(id, name, text))
                settled.add(id)
    waiting.reverse()
    return sorted(waiting, key=lambda call: -calls_after.get(call.call_id, 0))


def first_decision(history: Sequence[AgentEntry], call_id: str) -> AgentEntry | None:
    """Return the first decision since a call's latest request. Only that one counts."""
    found = None
    for each in reversed(history):
        if (
            each.type == APPROVAL
            and isinstance(each.data, dict)
            and each.data.get("callId") == call_id
        ):
            if each.data.get("status") == "requested":
                break
            found = each
    return found
