"""A scripted model for your own tests. Tools, plugins and storage run for real around it."""

import inspect
import json
import re
import uuid
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from apeira.core.errors import ModelError
from apeira.core.inputs import AgentFunctionCallInput, AgentInput, assistant
from apeira.core.results import RunnerResult, Usage
from apeira.runners.contract import RunnerContext, StepRequest
from apeira.runners.reply import Reply
from apeira.runners.steps import Respond, StepRunner, StopCondition

Part = str | AgentInput | Usage | Exception
Answer = Part | Sequence[Part]
Cue = Answer | Callable[[StepRequest], Answer | Awaitable[Answer]]


def scripted(*replies: Cue, stop_when: StopCondition | None = None) -> "ScriptedRunner":
    """Create a runner whose model gives these replies, one for each request.

    A reply is text, an item such as a `tool_call`, a `Usage` to report, an exception to raise,
    a list of those, or a function from the request to one of those.
    """
    return ScriptedRunner(replies, stop_when)


def tool_call(name: str, /, **arguments: Any) -> AgentFunctionCallInput:
    """Build a model's call of the tool `name`."""
    return {
        "type": "function_call",
        "call_id": f"call_{uuid.uuid4().hex}",
        "name": name,
        "arguments": json.dumps(arguments),
    }


class ScriptedRunner:
    """A runner that plays back scripted replies. `requests` holds what the model was sent."""

    name = provider = "scripted"

    def __init__(self, replies: Sequence[Cue], stop_when: StopCondition | None) -> None:
        self.requests: list[StepRequest] = []
        self._replies = deque(replies)
        self._stop_when = stop_when

    async def __call__(self, context: RunnerContext) -> RunnerResult:
        return await StepRunner(self, self._stop_when)(context)

    def connect(self) -> AbstractAsyncContextManager[Respond]:
        """Internal: give the step loop the function that plays back the next reply."""
        return nullcontext(self._respond)

    async def _respond(self, request: StepRequest, reply: Reply) -> None:
        self.requests.append(request)
        if not self._replies:
            raise ModelError(f"The script has no reply for request {len(self.requests)}.")
        cue = self._replies.popleft()
        answer = cue(request) if callable(cue) else cue
        if inspect.isawaitable(answer):
            answer = await answer
        parts: Sequence[Any] = answer if isinstance(answer, (list, tuple)) else [answer]
        for part in parts:
            if isinstance(part, Exception):
                raise part
            if isinstance(part, Usage):
                reply.usage = part
            elif isinstance(part, str):
                for word in re.split(r"(?=\s)", part):
                    reply.stream("text", word)
                reply.finish(assistant(part))
            else:
                reply.finish(part)
