"""`responses()`, `chat()` and `messages()`: the step loop over each wire format."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from apeira.runners.chat_wire import ChatWire
from apeira.runners.contract import Runner
from apeira.runners.messages_wire import MessagesWire
from apeira.runners.responses_wire import ResponsesWire
from apeira.runners.steps import StepRunner, StopCondition

if TYPE_CHECKING:
    import httpx

    from apeira.runners.http_model import Wire


class RunnerSettings(TypedDict, total=False):
    api_key: str | None
    base_url: str | None
    options: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    stop_when: StopCondition | None
    timeout: float
    max_retries: int
    http_client: httpx.AsyncClient | None


def responses(model: str, **settings: Unpack[RunnerSettings]) -> Runner:
    """Create a runner for the Responses API."""
    return _runner(ResponsesWire, model, **settings)


def chat(model: str, **settings: Unpack[RunnerSettings]) -> Runner:
    """Create a runner for the Chat Completions API."""
    return _runner(ChatWire, model, **settings)


def messages(model: str, **settings: Unpack[RunnerSettings]) -> Runner:
    """Create a runner for Anthropic's Messages API."""
    return _runner(MessagesWire, model, **settings)


def _runner(
    wire: type[Wire],
    model: str,
    *,
    api_key: str | None = None,
    base_url: str | None = None,
    options: Mapping[str, Any] | None = None,
    headers: Mapping[str, str] | None = None,
    stop_when: StopCondition | None = None,
    timeout: float = 600.0,
    max_retries: int = 2,
    http_client: httpx.AsyncClient | None = None,
) -> Runner:
    # httpx takes longer to import than all of Apeira, and reading history does not need it.
    from apeira.runners.endpoint import Endpoint
    from apeira.runners.http_model import HttpModel

    endpoint = Endpoint(
        wire.service,
        wire.service.base_url(base_url),
        wire.path,
        (os.environ.get(wire.service.key_variable, "") if api_key is None else api_key).strip(),
        headers or {},
        timeout,
        max_retries,
        http_client,
    )
    return StepRunner(HttpModel(model, wire, endpoint, options or {}), stop_when)
