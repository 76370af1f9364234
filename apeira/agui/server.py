"""`AgUiServer`: a request's answer, as a stream of AG-UI's events."""

import asyncio
import logging
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial

from ag_ui import core as agui
from ag_ui.encoder import EventEncoder
from pydantic import ValidationError
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from apeira.agent.agent import Agent
from apeira.agent.run import run
from apeira.agui.messages import messages_of, prompt_of
from apeira.agui.work import TurnFailed, Work
from apeira.core.approvals import Decision, approve, pending_calls, reject
from apeira.core.entries import AgentEntry
from apeira.core.errors import SessionError
from apeira.core.inputs import AgentInput, kind_of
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
        self._live: dict[str, Work] = {}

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
        """End the turn that this process is running in a conversation, if it is."""
        if work := self._live.get(name):
            work.abort()

    async def finish(self) -> None:
        """Wait for the running turns, as a server should before it exits."""
        if self._live:
            await asyncio.wait([each.task for each in self._live.values()])

    async def _turn_events(
        self, name: str, session: Session, asked: agui.RunAgentInput, author: str | None
    ) -> AsyncIterator[agui.BaseEvent]:
        work, before = self._live.get(name), _option(asked, "before")
        last = asked.messages[-1] if asked.messages else None
        prompt = last if isinstance(last, agui.UserMessage) and not asked.resume else None
        entries = await session.path()
        if prompt and (
            (work and work.prompt_id == prompt.id) or await session.storage.knows(prompt.id)
        ):
            prompt = None  # The client has come back, or sends its request again.
        waiting = {each.call_id for each in pending_calls(entries)}
        decisions = [_decision(e) for e in asked.resume or () if e.interrupt_id in waiting]

        if prompt or decisions or before:
            if before:
                await session.fork(f"edit-{uuid.uuid4().hex[:8]}", before=before)
            given: list[AgentInput | Decision | None]
            given = [prompt_of(prompt)] if prompt else [*decisions] or [None]
            prompt_id = prompt.id if prompt else None
            turns = (
                run(self._make_agent(session), each, author=author, entry_id=prompt_id)
                for each in given
            )
            work = self._live[name] = Work(turns, prompt_id)
            work.task.add_done_callback(partial(self._forget, name, work))
        elif work:  # The events begin again from the start of the work, so its entries must not.
            earlier = [
                e for e in entries if e.meta.get("turn") not in work.turn_ids or _is_prompt(e)
            ]
            yield agui.MessagesSnapshotEvent(messages=list(messages_of(earlier)))
        if work:
            async for event in work.events():
                yield event

    def _forget(self, name: str, work: Work, _: object) -> None:
        if self._live.get(name) is work:
            del self._live[name]


def _option(asked: agui.RunAgentInput, key: str) -> str | None:
    value = asked.forwarded_props.get(key) if isinstance(asked.forwarded_props, dict) else None
    return value if isinstance(value, str) else None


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


def _is_prompt(entry: AgentEntry) -> bool:
    return entry.type == "input" and kind_of(entry.data) == "user"
