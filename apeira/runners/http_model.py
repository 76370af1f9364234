"""A model served over HTTP in one of the wire formats."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol

import httpx

from apeira.runners.contract import StepRequest
from apeira.runners.endpoint import DONE, Endpoint, error_text
from apeira.runners.reply import Reply
from apeira.runners.steps import Respond


class Wire(Protocol):
    """Encodes one request and decodes its stream into a `Reply`."""

    path: ClassVar[str]
    finished: bool

    def __init__(self, reply: Reply) -> None: ...

    @staticmethod
    def encode(request: StepRequest) -> dict[str, Any]: ...

    def decode(self, event: dict[str, Any]) -> None: ...


@dataclass(frozen=True)
class HttpModel:
    name: str
    wire: type[Wire]
    endpoint: Endpoint
    options: Mapping[str, Any]

    @property
    def provider(self) -> str:
        return f"{self.endpoint.host}/{self.wire.path}"

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Respond]:
        async with self.endpoint.connect() as client:
            yield partial(self._respond, client)

    async def _respond(self, client: httpx.AsyncClient, request: StepRequest, reply: Reply) -> None:
        wire = self.wire(reply)
        async with aclosing(self.endpoint.stream(client, self._body(request))) as stream:
            try:
                async for event in stream:
                    if event is DONE:
                        break
                    if report := _failure_in(event):
                        raise self.endpoint.failure(f"failed: {error_text(report)}")
                    wire.decode(event)
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise self.endpoint.failure(f"sent a malformed event: {error!r}") from None
        if not wire.finished:
            raise self.endpoint.failure("ended the stream before the reply was complete")

    def _body(self, request: StepRequest) -> dict[str, Any]:
        body = {"model": self.name, "stream": True, **self.wire.encode(request)}
        options = {**self.options, **request.options}
        options["tools"] = [*body["tools"], *options.get("tools", ())] or None
        if not options["tools"]:  # OpenAI refuses these options in a request without tools.
            options |= {"tool_choice": None, "parallel_tool_calls": None}
        return {key: value for key, value in (body | options).items() if value is not None}


def _failure_in(event: dict[str, Any]) -> object:
    if event.get("type") == "response.failed":
        return event["response"].get("error") or "no reason was given"
    return event if event.get("error") or event.get("type") == "error" else None
