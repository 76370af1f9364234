"""`AgUiServer`, which answers an AG-UI request with a stream of events."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace

from ag_ui import core as agui
from ag_ui.encoder import EventEncoder
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from apeira.agent.agent import Agent
from apeira.agent.run import run
from apeira.agui.messages import entry_id_for, messages_of, prompt_of
from apeira.agui.repeats import (
    branch_of_edit,
    check_out_edit,
    entry_to_edit,
    forwarded_option,
    has_failed,
    is_prompt,
)
from apeira.agui.work import TurnFailed, Work
from apeira.core.approvals import Decision, approve, pending_calls, reject
from apeira.core.entries import AgentEntry, entry
from apeira.core.errors import SessionError
from apeira.core.inputs import AgentInput
from apeira.core.records import validated_copy
from apeira.core.state_updates import current_state
from apeira.session.session import Session

logger = logging.getLogger("apeira")

# What clients are told. An error's own text may reveal the server's paths and remotes.
_FAILED = "The turn failed."
_MESSAGES = {
    "busy": "Another turn is running. Try again.",
    "conflict": "The conversation has changed. Load it again.",
    "not_found": "There is no such message.",
    "invalid_entry": "That message cannot be stored.",
}
_APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class AgUiServer:
    """Serves stored conversations to AG-UI clients, which can add to a history but not rewrite it.

    `open_session` gives the session for a conversation's name, and `make_agent` a new agent on it.
    """

    def __init__(
        self, open_session: Callable[[str], Session], make_agent: Callable[[Session], Agent]
    ) -> None:
        self._open_session = open_session
        self._make_agent = make_agent
        self._running: dict[Work, str] = {}  # With its conversation's name, the latest last.

    async def respond(
        self, request: Request, *, prefix: str = "", author: str | None = None
    ) -> Response:
        """Answer an AG-UI POST with a stream. The conversation is `prefix` plus the thread id."""
        try:
            asked = agui.RunAgentInput.model_validate_json(await request.body())
        except ValidationError:
            return JSONResponse({"error": "The body is no AG-UI RunAgentInput."}, 422)
        encoder = EventEncoder()
        stream = self.events(asked, prefix=prefix, author=author)
        lines = (encoder.encode(each) async for each in stream)
        return StreamingResponse(lines, media_type="text/event-stream")

    async def events(
        self, asked: agui.RunAgentInput, *, prefix: str = "", author: str | None = None
    ) -> AsyncIterator[agui.BaseEvent]:
        """Yield the events that answer a request, ending with snapshots of the stored history.

        Use this instead of `respond` with a transport of your own.
        """
        name = prefix + asked.thread_id
        ids = {"thread_id": asked.thread_id, "run_id": asked.run_id}
        yield agui.RunStartedEvent.model_validate(ids)
        try:
            session = self._open_session(name)
            async for event in self._turn_events(name, session, asked, author):
                yield event
            entries = await self._open_session(name).path()
        except SessionError as error:
            logger.info("A request failed: %s", error)
            yield agui.RunErrorEvent(message=_MESSAGES.get(error.code, _FAILED), code=error.code)
            return
        except TurnFailed:
            yield agui.RunErrorEvent(message=_FAILED, code="failed")
            return
        yield agui.MessagesSnapshotEvent(messages=list(messages_of(entries)))
        yield agui.StateSnapshotEvent(snapshot=current_state(reversed(entries)) or {})
        yield agui.RunFinishedEvent.model_validate(ids | {"outcome": _outcome(entries)})

    def abort(self, name: str) -> None:
        """End the turns that this process is running in a conversation."""
        for work in self._work_in(name):
            work.abort()

    async def finish(self) -> None:
        """Wait for the running turns, as a server should before it exits."""
        while self._running:
            await asyncio.wait([each.task for each in self._running])

    async def _turn_events(
        self, name: str, session: Session, asked: agui.RunAgentInput, author: str | None
    ) -> AsyncIterator[agui.BaseEvent]:
        """Start the turns that a request asks for, or rejoin running ones, and yield the events."""
        entries = await session.path()
        prompt = await _prompt_to_run(name, session, asked, entries)
        prompt_id = entry_id_for(name, prompt.id) if prompt else None
        branch = branch_of_edit(asked, prompt_id)
        is_forked = bool(branch) and branch in await session.refs()
        before = None if is_forked else entry_to_edit(name, asked, entries, prompt is not None)
        decisions = _decisions(asked, entries)

        running = self._work_in(name)
        is_running = prompt_id is not None and any(each.prompt_id == prompt_id for each in running)
        if (prompt or decisions or before) and not is_running:
            inputs = _turn_inputs(prompt, prompt_id, decisions)
            is_edit = before or (prompt and is_forked)
            if branch and is_edit:
                is_new_branch = await check_out_edit(session, branch, before)
                if not is_new_branch and not prompt:
                    return  # Another server has begun this regeneration.
            turns = (
                run(self._make_agent(session), each, author=author, entry_id=prompt_id)
                for each in inputs
            )
            work = Work(turns, prompt_id)
            self._running[work] = name
            work.task.add_done_callback(lambda _: self._running.pop(work))
        elif running:
            work = running[-1]
            # Its events are replayed from the start, so the snapshot leaves out its output.
            earlier = [
                each
                for each in entries
                if each.meta.get("turn") not in work.turn_ids or is_prompt(each)
            ]
            yield agui.MessagesSnapshotEvent(messages=list(messages_of(earlier)))
        else:
            return
        async for event in work.events():
            yield event

    def _work_in(self, name: str) -> list[Work]:
        return [work for work, its_name in self._running.items() if its_name == name]


async def _prompt_to_run(
    name: str, session: Session, asked: agui.RunAgentInput, entries: Sequence[AgentEntry]
) -> agui.UserMessage | None:
    """Return the request's last message, if it is a new prompt or retries a failed one."""
    prompt = asked.messages[-1] if asked.messages else None
    if not isinstance(prompt, agui.UserMessage) or asked.resume:
        return None
    if any(each.id == prompt.id for each in entries):  # Stored as it is, as without AG-UI.
        return None
    prompt_id = entry_id_for(name, prompt.id)
    if not await session.storage.knows(prompt_id):
        return prompt
    before = forwarded_option(asked, "before")
    if before in (prompt.id, prompt_id):
        raise SessionError("invalid_entry", "An edited message needs a new id.")
    if not before and has_failed(entries, prompt_id):
        return prompt
    return None  # The client has reconnected, or is repeating its request.


def _turn_inputs(
    prompt: agui.UserMessage | None, prompt_id: str | None, decisions: list[Decision]
) -> Sequence[AgentInput | Decision | None]:
    """List the input of each turn to run. `None` resumes the history, to regenerate a reply."""
    if prompt and prompt_id:
        item = prompt_of(prompt)
        # Validated now, so that an edit which cannot be stored leaves no branch behind.
        validated_copy(replace(entry("input", item), id=prompt_id))
        return [item]
    if decisions:
        return decisions
    return [None]


def _decisions(asked: agui.RunAgentInput, entries: Sequence[AgentEntry]) -> list[Decision]:
    """Read the request's answers to the calls that are still waiting."""
    waiting = {call.call_id for call in pending_calls(entries)}
    return [_decision(answer) for answer in asked.resume or () if answer.interrupt_id in waiting]


def _decision(answer: agui.ResumeEntry) -> Decision:
    """Read a person's answer. Only a plain yes approves."""
    payload = answer.payload if isinstance(answer.payload, dict) else {}
    if answer.status == "resolved" and payload.get("approved") is True:
        return approve(answer.interrupt_id)
    return reject(answer.interrupt_id, str(payload.get("reason") or ""))


def _outcome(entries: Sequence[AgentEntry]) -> agui.RunFinishedInterruptOutcome | None:
    """Describe the calls that wait for approval as AG-UI interrupts, if there are any."""
    interrupts = [
        agui.Interrupt(
            id=call.call_id,
            reason="tool_call",
            message=f"Run {call.name}?",
            tool_call_id=call.call_id,
            response_schema=_APPROVAL_SCHEMA,
        )
        for call in pending_calls(entries)
    ]
    return agui.RunFinishedInterruptOutcome(interrupts=interrupts) if interrupts else None
