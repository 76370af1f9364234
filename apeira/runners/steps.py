"""The step loop: ask the model, run its tools, and ask again."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from apeira.core import events
from apeira.core.approvals import AwaitingApproval
from apeira.core.inputs import is_portable
from apeira.core.results import RunnerResult, Step, Usage
from apeira.core.tools import ToolCall
from apeira.core.values import is_json_object
from apeira.runners.contract import RunnerContext, StepRequest, TurnControl
from apeira.runners.reply import Reply

StopCondition = Callable[[Sequence[Step]], bool]
Respond = Callable[[StepRequest, Reply], Awaitable[None]]


def step_count(limit: int) -> StopCondition:
    """Make a `stop_when` condition that stops a runner after `limit` model requests."""
    return lambda steps: len(steps) >= limit


class Model(Protocol):
    """What the step loop needs from a model. `connect` gives a function that streams a reply."""

    @property
    def name(self) -> str: ...

    @property
    def provider(self) -> str:
        """The model's host and API, such as `api.openai.com/responses`."""

    def connect(self) -> AbstractAsyncContextManager[Respond]: ...


@dataclass(frozen=True)
class StepRunner:
    """A runner that asks its model, and runs the tools it calls, until it has no more calls."""

    model: Model
    stop_when: StopCondition | None = None

    async def __call__(self, context: RunnerContext) -> RunnerResult:
        stop_when = self.stop_when or step_count(20)
        history = list(context.input)
        steps: list[Step] = []
        stop_reason = None
        async with self.model.connect() as respond:
            while stop_reason is None:
                request = StepRequest(
                    number=len(steps) + 1,
                    input=history.copy(),
                    instructions=context.instructions,
                    tools=context.tools,
                    output_schema=context.output_schema,
                    has_missed_schema=context.has_missed_schema,
                    is_paused=_is_paused(steps),
                )
                steps.append(await self._step(context, respond, request))
                history += steps[-1].output
                if not _needs_another_step(steps) or context.turn.has_queued_input:
                    stop_reason = steps[-1].stop_reason
                elif stop_when(steps):
                    stop_reason = "stop_when"
        output = [item for step in steps for item in step.output]
        usage = sum((step.usage for step in steps if step.usage), Usage())
        return RunnerResult(output, usage, stop_reason)

    async def _step(self, context: RunnerContext, respond: Respond, request: StepRequest) -> Step:
        turn = context.turn
        request = await turn.prepare_step(request)
        provider = self.model.provider
        model = request.options.get("model", self.model.name)
        turn.note_model(model)
        turn.emit(events.Signal("step.start", context.turn_id))
        reply = Reply(context.turn_id, turn.emit)
        try:
            await turn.send(request, provider, model, lambda sent: respond(sent, reply))
        finally:  # What has arrived is kept, even after a failure or an abort.
            reply.finish_incomplete()
            _add_to_history(turn, reply, provider, model)

        calls = _calls_in(reply)
        try:
            results = await turn.call_tools(calls, request.tools) if calls else []
        except AwaitingApproval:
            await turn.finish_step(Step(request.number, reply.items, reply.usage, "approval"))
            raise
        calls_complete = calls and not any(call.cut_off for call in calls)
        stop_reason = "tool_calls" if calls_complete else reply.stop_reason
        step = Step(request.number, [*reply.items, *results], reply.usage, stop_reason)
        await turn.finish_step(step)
        return step


def _add_to_history(turn: TurnControl, reply: Reply, provider: str, model: str) -> None:
    """Add a reply's items with their meta. The last one carries the request's tokens."""
    for item, id in zip(reply.items, reply.entry_ids, strict=True):
        meta: dict[str, Any] = {"model": model}
        if not is_portable(item):
            meta["provider"] = provider
        if reply.usage and item is reply.items[-1]:
            meta |= {"usage": asdict(reply.usage), **reply.billing}
        turn.add(item, meta, id)
    if reply.usage and not reply.items:
        turn.add_usage(reply.usage)


def _calls_in(reply: Reply) -> list[ToolCall]:
    return [
        ToolCall(
            item["call_id"],
            item["name"],
            item["arguments"],
            cut_off=reply.stop_reason == "length" and not is_json_object(item["arguments"]),
        )
        for item in reply.items
        if item["type"] == "function_call"
    ]


def _is_paused(steps: Sequence[Step]) -> bool:
    return bool(steps) and steps[-1].stop_reason == "pause_turn"


def _needs_another_step(steps: Sequence[Step]) -> bool:
    """Whether the model has paused, or has results to read and has not been cut off twice."""
    if _is_paused(steps):
        return True
    answered = any(item["type"] == "function_call_output" for item in steps[-1].output)
    return answered and [step.stop_reason for step in steps[-2:]] != ["length", "length"]
