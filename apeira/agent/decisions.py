"""Apply a person's decision, within a turn, to a tool call that waits for approval."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from apeira.agent.history import HistoryReader
from apeira.core.approvals import (
    APPROVAL,
    Decision,
    decision_data,
    first_decision,
    pending_calls,
    reject,
)
from apeira.core.entries import AgentEntry
from apeira.core.errors import ApeiraError, SessionError
from apeira.core.inputs import AgentInput
from apeira.core.tools import ToolCall

if TYPE_CHECKING:
    from apeira.agent.running_turn import RunningTurn


async def call_to_decide(turn: "RunningTurn", decision: Decision) -> ToolCall:
    """Find the waiting call that a decision is about, or raise before anything is stored."""
    calls = {each.call_id: each for each in pending_calls(turn.history)}
    waiting = calls.get(decision.call_id)
    if waiting is None:
        raise _not_waiting(turn.history, decision.call_id)
    if decision.is_approved:
        tool_names = [tool.name for tool in await turn.tools()]
        if waiting.name not in tool_names:
            raise ApeiraError(f"This agent has no tool {waiting.name!r}, so the call still waits.")
        await turn.call_hooks("before_approval", waiting)
    return waiting


async def apply_decision(
    turn: "RunningTurn", stored: HistoryReader, decision: Decision, waiting: ToolCall
) -> list[AgentInput]:
    """Store a decision, then run or reject its call. Return the call's result.

    In that order, a process that is killed in between cannot run the tool twice.
    """
    control = turn.control()
    tools = await turn.tools()
    own = turn.stage_entry(APPROVAL, decision_data(waiting, decision), **turn.author_meta)
    await turn.flush(discard_on_failure=True)  # A call that has not run must go on waiting.
    # A storage without a lock lets several decisions in. The first one counts.
    history = await stored.read()
    first = first_decision(history, waiting.call_id)
    if first and first.id != own.id:
        raise _not_waiting(history, waiting.call_id)
    if decision.is_approved:
        await turn.call_hooks("after_approval", waiting)
        await control.run_approved(waiting, tools)
    else:
        control.add_rejection(waiting, decision.reason)
    return control.output


def reject_waiting_calls(turn: "RunningTurn") -> None:
    """Reject every call that waits for approval, because new input has come instead."""
    for waiting in pending_calls(turn.history):
        decision = reject(waiting.call_id, "New input came instead.")
        turn.stage_entry(APPROVAL, decision_data(waiting, decision))
        turn.control().add_rejection(waiting, decision.reason)


def _not_waiting(history: Sequence[AgentEntry], call_id: str) -> SessionError:
    if decided := first_decision(history, call_id):
        return SessionError(
            "conflict", f"The call {call_id!r} has been {decided.data.get('status')} already."
        )
    return SessionError(
        "not_found", f"No call {call_id!r} is waiting. `agent.pending()` lists those that are."
    )
