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
    """The keyword arguments that `responses`, `chat` and `messages` take."""

    api_key: str | None
    base_url: str | None
    options: Mapping[str, Any] | None
    headers: Mapping[str, str] | None
    stop_when: StopCondition | None
    timeout: float
    max_retries: int
    http_client: httpx.AsyncClient | None


def responses(model: str, **settings: Unpack[RunnerSettings]) -> Runner:
    """Create a runner for `model` on OpenAI's Responses API, or on a server that offers it.

    The key and the address default to `OPENAI_API_KEY` and `OPENAI_BASE_URL`.
    """
    return _runner(ResponsesWire, model, **settings)


def chat(model: str, **settings: Unpack[RunnerSettings]) -> Runner:
    """Create a runner for `model` on the Chat Completions API, which most model servers offer.

    The key and the address default to `OPENAI_API_KEY` and `OPENAI_BASE_URL`.
    """
    return _runner(ChatWire, model, **settings)


def messages(model: str, **settings: Unpack[RunnerSettings]) -> Runner:
    """Create a runner for `model` on Anthropic's Messages API.

    The key and the address default to `ANTHROPIC_API_KEY` and `ANTHROPIC_BASE_URL`.
    """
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

    if api_key is None:
        api_key = os.environ.get(wire.service.key_variable, "")
    endpoint = Endpoint(
        service=wire.service,
        base_url=wire.service.base_url(base_url),
        path=wire.path,
        api_key=api_key.strip(),
        headers=headers or {},
        timeout=timeout,
        max_retries=max_retries,
        client=http_client,
    )
    return StepRunner(HttpModel(model, wire, endpoint, options or {}), stop_when)
