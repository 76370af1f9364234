"""Applying a person's decisions to the calls that wait, within a turn."""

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
    """Find the waiting call, or raise before anything is stored."""
    calls = {each.call_id: each for each in pending_calls(turn.history)}
    if (waiting := calls.get(decision.call_id)) is None:
        raise _not_waiting(turn.history, decision.call_id)
    if decision.is_approved and all(waiting.name != each.name for each in await turn.tools()):
        raise ApeiraError(f"This agent has no tool {waiting.name!r}, so the call still waits.")
    if decision.is_approved:
        await turn.call_hooks("before_approval", waiting)
    return waiting


async def carry_out(
    turn: "RunningTurn", stored: HistoryReader, decision: Decision, waiting: ToolCall
) -> list[AgentInput]:
    """Store a decision, and only then act on it, so that a kill cannot repeat the tool."""
    control, tools = turn.control(), await turn.tools()
    own = turn.stage_entry(APPROVAL, decision_data(waiting, decision), **turn.author_meta)
    await turn.flush(discard_on_failure=True)  # A call that has not run must go on waiting.
    # A storage without a lock lets several decisions in. The first one counts.
    history = await stored.read()
    if (first := first_decision(history, waiting.call_id)) and first.id != own.id:
        raise _not_waiting(history, waiting.call_id)
    if decision.is_approved:
        await turn.call_hooks("after_approval", waiting)
        await control.run_approved(waiting, tools)
    else:
        control.add_rejection(waiting, decision.reason)
    return control.output


def reject_waiting_calls(turn: "RunningTurn") -> None:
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
