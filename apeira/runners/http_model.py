"""A model served over HTTP in one of the wire formats."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Protocol

import httpx

from apeira.core.errors import ModelError
from apeira.core.inputs import Item, assistant, text_of, user
from apeira.core.tools import raw_tool
from apeira.runners.contract import StepRequest
from apeira.runners.endpoint import DONE, Endpoint
from apeira.runners.reply import Reply, ReplyFailed
from apeira.runners.server_errors import implied_status
from apeira.runners.services import Service
from apeira.runners.steps import Respond


class Wire(Protocol):
    """Encodes one request and decodes its stream into a `Reply`."""

    path: ClassVar[str]
    service: ClassVar[Service]
    optional_fields: ClassVar[tuple[str, ...]]
    """Fields that some servers refuse and others need, and that a request can do either way."""

    any_tool: ClassVar[object]
    """The `tool_choice` that forces a call, for servers that ignore a schema for the reply."""

    finished: bool

    def __init__(self, reply: Reply) -> None: ...

    @staticmethod
    def encode(request: StepRequest, objected: set[str]) -> dict[str, Any]:
        """Encode a request, doing the opposite of the usual for the fields in `objected`."""

    def decode(self, event: dict[str, Any]) -> None:
        """Add one event of the stream to the reply."""

    def end(self) -> None:
        """Handle the event `[DONE]`."""


@dataclass(frozen=True)
class HttpModel:
    """Implements `Model`, and learns which optional fields its server objects to."""

    name: str
    wire: type[Wire]
    endpoint: Endpoint
    options: Mapping[str, Any]
    # The fields objected to, by output schema, since a server may refuse one and take the next.
    _objected: dict[str, set[str]] = field(default_factory=dict, init=False)

    @property
    def provider(self) -> str:
        return f"{self.endpoint.host}/{self.wire.path}"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Respond]:
        async with self.endpoint.connect() as client:
            yield partial(self._respond_typed, client)

    async def _respond_typed(
        self, client: httpx.AsyncClient, request: StepRequest, reply: Reply
    ) -> None:
        """After a reply that ignored the schema, ask for the next as the arguments of a call."""
        if not (request.has_missed_schema and request.output_schema and self.wire.any_tool):
            return await self._respond(client, request, reply)
        answer = raw_tool(
            name="final_answer",
            description="Give the answer.",
            parameters=request.output_schema,
            execute=dict,
        )
        options = {**request.options, "tool_choice": self.wire.any_tool}
        forced = Reply("", lambda event: None)
        asked = [*request.input, user("Use the tool final_answer.")]
        await self._respond(
            client, replace(request, input=asked, tools=[answer], options=options), forced
        )
        reply.usage, reply.billing = forced.usage, forced.billing
        last: Item = forced.items[-1] if forced.items else assistant("")
        reply.finish(assistant(last.get("arguments") or text_of(last.get("content"))))
        return None

    async def _respond(self, client: httpx.AsyncClient, request: StepRequest, reply: Reply) -> None:
        """Send a request. If the server objects to an optional field by name, try the other way."""
        schema = str(request.output_schema or "")
        usual = self._objected.get(schema, self._objected.get("", set()))
        objected = usual
        tried: set[str] = set()
        while True:
            try:
                await self._stream(client, self._body(request, objected), reply)
            except ModelError as error:
                words = set(re.findall(r"\w+", str(error))) - tried
                name = next((each for each in self.wire.optional_fields if each in words), None)
                if not name or error.status not in (400, 422):
                    raise
                tried.add(name)
                toggled = objected ^ {name}
                if self._body(request, objected) == self._body(request, toggled):
                    raise  # The request would be the same.
                objected = toggled
            else:
                if objected != usual:
                    self._objected[schema] = objected
                return

    async def _stream(self, client: httpx.AsyncClient, body: dict[str, Any], reply: Reply) -> None:
        """Stream a reply, again if the server reports an overload before it has said anything."""
        waits = self.endpoint.retry_waits()
        while report := await self._failure_of_stream(client, body, reply):
            status = None if reply.has_begun else implied_status(report)
            is_server_fault = status is not None and status >= 500
            wait = next(waits, None) if is_server_fault else None
            if wait is None:
                raise self.endpoint.reported_failure("failed", report, status=status)
            await asyncio.sleep(wait)

    async def _failure_of_stream(
        self, client: httpx.AsyncClient, body: dict[str, Any], reply: Reply
    ) -> object:
        """Decode a stream into the reply. Return the server's report, if it ends with an error."""
        wire = self.wire(reply)
        async with aclosing(self.endpoint.stream(client, body)) as stream:
            try:
                async for event in stream:
                    if event is DONE:
                        wire.end()
                        break
                    if report := _failure_in(event):
                        return report
                    wire.decode(event)
            except ReplyFailed as error:
                raise self.endpoint.failure(str(error), "Try again.") from None
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise self.endpoint.failure(f"sent a malformed event: {error}") from None
        if not wire.finished:
            raise self.endpoint.failure("ended the stream before the reply was complete")
        return None

    def _body(self, request: StepRequest, objected: set[str]) -> dict[str, Any]:
        """Encode a request, and merge in the user's options. One of `None` removes its field."""
        options = {**self.options, **request.options}
        encoded = self.wire.encode(replace(request, options=options), objected)
        body = {"model": self.name, "stream": True, **encoded}
        options["tools"] = [*body["tools"], *options.get("tools", ())] or None
        for key in ("text", "output_config"):  # These hold the schema beside a user's settings.
            if body.get(key) and options.get(key):
                options[key] = {**options[key], **body[key]}
        if "tool_choice" in objected and request.has_missed_schema:
            options["tool_choice"] = None
        if not options["tools"]:  # OpenAI refuses these options in a request without tools.
            options |= {"tool_choice": None, "parallel_tool_calls": None}
        return {key: value for key, value in (body | options).items() if value is not None}


def _failure_in(event: dict[str, Any]) -> object:
    if event.get("type") == "response.failed":
        return event["response"].get("error") or "no reason was given"
    return event if event.get("error") or event.get("type") == "error" else None
