"""`AgUiServer`: a request's answer, as a stream of AG-UI's events."""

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
from apeira.agui.repeats import branch_of_edit, go_to, has_failed, is_prompt, option, place_of_edit
from apeira.agui.work import TurnFailed, Work
from apeira.core.approvals import Decision, approve, pending_calls, reject
from apeira.core.entries import AgentEntry, entry
from apeira.core.errors import SessionError
from apeira.core.inputs import AgentInput
from apeira.core.records import validated_copy
from apeira.core.state_updates import current_state
from apeira.session.session import Session

logger = logging.getLogger("apeira")

# An error's own text may name the server's paths and remotes.
_FAILED = "The turn failed."
_MESSAGES = {
    "busy": "Another turn is running. Try again.",
    "conflict": "The conversation has changed. Load it again.",
    "not_found": "There is no such message.",
    "invalid_entry": "That message cannot be stored.",
}
_ANSWER = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "reason": {"type": "string"}},
    "required": ["approved"],
}


class AgUiServer:
    """Serves conversations, whose stored history is the authority: a client only adds to it.

    `open_session` gives the session for a conversation's name, and `make_agent` a new agent on it.
    """

    def __init__(
        self, open_session: Callable[[str], Session], make_agent: Callable[[Session], Agent]
    ) -> None:
        self._open_session, self._make_agent = open_session, make_agent
        self._live: dict[Work, str] = {}  # With its conversation's name, the latest last.

    async def respond(
        self, request: Request, *, prefix: str = "", author: str | None = None
    ) -> Response:
        """Answer a POST. The conversation is `prefix` and then the thread's id."""
        try:
            asked = agui.RunAgentInput.model_validate_json(await request.body())
        except ValidationError:
            return JSONResponse({"error": "The body is no AG-UI RunAgentInput."}, 422)
        encoder, stream = EventEncoder(), self.events(asked, prefix=prefix, author=author)
        lines = (encoder.encode(each) async for each in stream)
        return StreamingResponse(lines, media_type="text/event-stream")

    async def events(
        self, asked: agui.RunAgentInput, *, prefix: str = "", author: str | None = None
    ) -> AsyncIterator[agui.BaseEvent]:
        """Run what a request adds, if anything, and yield events up to the stored result."""
        name, ids = prefix + asked.thread_id, {"thread_id": asked.thread_id, "run_id": asked.run_id}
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
        while self._live:
            await asyncio.wait([each.task for each in self._live])

    async def _turn_events(
        self, name: str, session: Session, asked: agui.RunAgentInput, author: str | None
    ) -> AsyncIterator[agui.BaseEvent]:
        last = asked.messages[-1] if asked.messages else None
        prompt = last if isinstance(last, agui.UserMessage) and not asked.resume else None
        prompt_id = entry_id_for(name, prompt.id) if prompt else None
        entries = await session.path()
        if prompt and any(each.id == prompt.id for each in entries):  # It was stored without AG-UI.
            prompt = prompt_id = None
        if prompt and prompt_id and await session.storage.knows(prompt_id):
            if option(asked, "before") in (prompt.id, prompt_id):
                raise SessionError("invalid_entry", "An edited message needs a new id.")
            if option(asked, "before") or not has_failed(entries, prompt_id):
                prompt = prompt_id = None  # The client has come back, or sends its request again.
        branch = branch_of_edit(asked, prompt_id)
        is_forked = bool(branch) and branch in await session.refs()
        before = None if is_forked else place_of_edit(name, asked, entries, prompt is not None)
        waiting = {each.call_id for each in pending_calls(entries)}
        decisions = [_decision(e) for e in asked.resume or () if e.interrupt_id in waiting]
        is_running = any(prompt_id and e.prompt_id == prompt_id for e in self._work_in(name))

        work = next(reversed(self._work_in(name)), None)
        if (prompt or decisions or before) and not is_running:
            given: list[AgentInput | Decision | None]
            given = [prompt_of(prompt)] if prompt else [*decisions] or [None]
            if prompt and prompt_id:  # A refusal must come before the fork.
                validated_copy(replace(entry("input", given[0]), id=prompt_id))
            is_edit = before or (prompt and is_forked)
            if branch and is_edit and not await go_to(session, branch, before) and not prompt:
                return  # Another server has begun this regeneration.
            turns = (
                run(self._make_agent(session), each, author=author, entry_id=prompt_id)
                for each in given
            )
            self._live[work := Work(turns, prompt_id)] = name
            work.task.add_done_callback(lambda _: self._live.pop(work))
        elif work:  # The events begin again from the start of the work, so its entries must not.
            earlier = [
                e for e in entries if e.meta.get("turn") not in work.turn_ids or is_prompt(e)
            ]
            yield agui.MessagesSnapshotEvent(messages=list(messages_of(earlier)))
        if work:
            async for event in work.events():
                yield event

    def _work_in(self, name: str) -> list[Work]:
        return [work for work, its_name in self._live.items() if its_name == name]


def _decision(answer: agui.ResumeEntry) -> Decision:
    """Read a person's answer. Only a plain yes approves."""
    payload = answer.payload if isinstance(answer.payload, dict) else {}
    if answer.status == "resolved" and payload.get("approved") is True:
        return approve(answer.interrupt_id)
    return reject(answer.interrupt_id, str(payload.get("reason") or ""))


def _outcome(entries: Sequence[AgentEntry]) -> agui.RunFinishedInterruptOutcome | None:
    interrupts = [
        agui.Interrupt(
            id=call.call_id,
            reason="tool_call",
            message=f"Run {call.name}?",
            tool_call_id=call.call_id,
            response_schema=_ANSWER,
        )
        for call in pending_calls(entries)
    ]
    return agui.RunFinishedInterruptOutcome(interrupts=interrupts) if interrupts else None
