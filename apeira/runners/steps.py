"""The step loop: ask the model, run its tools, and ask again."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import asdict, dataclass, replace
from typing import Any, Protocol

import orjson

from apeira import events
from apeira.inputs import AgentInput, Item
from apeira.repair import repair
from apeira.results import RunnerResult, Step, Usage
from apeira.runners.contract import RunnerContext, StepRequest
from apeira.runners.reply import Reply
from apeira.tools import ToolCall

StopCondition = Callable[[Sequence[Step]], bool]
Respond = Callable[[StepRequest, Reply], Awaitable[None]]

_PORTABLE_TYPES = ("message", "function_call", "function_call_output")


def step_count(limit: int) -> StopCondition:
    """Stop after `limit` model requests."""
    return lambda steps: len(steps) >= limit


class Model(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def provider(self) -> str:
        """Who serves the model, and in which format."""

    def connect(self) -> AbstractAsyncContextManager[Respond]: ...


@dataclass(frozen=True)
class StepRunner:
    model: Model
    stop_when: StopCondition | None = None

    async def __call__(self, context: RunnerContext) -> RunnerResult:
        stop_when = self.stop_when or step_count(20)
        history = self._readable_history(context)
        steps: list[Step] = []
        stop_reason = None
        async with self.model.connect() as respond:
            while stop_reason is None:
                request = StepRequest(
                    len(steps) + 1, [*history], context.instructions, context.tools
                )
                step = await self._step(context, respond, request)
                steps.append(step)
                history += step.output
                if step.stop_reason != "tool_calls" or context.turn.has_queued_input:
                    stop_reason = step.stop_reason
                elif stop_when(steps):
                    stop_reason = "stop_when"
        output = [item for step in steps for item in step.output]
        usage = sum((step.usage for step in steps if step.usage), Usage())
        return RunnerResult(output, usage, stop_reason)

    async def _step(self, context: RunnerContext, respond: Respond, request: StepRequest) -> Step:
        turn = context.turn
        request = await turn.prepare_step(request)
        turn.emit(events.Signal("step.start", context.turn_id))
        reply = Reply(context.turn_id, turn.emit)
        try:
            await respond(replace(request, input=repair(request.input)), reply)
        finally:
            reply.break_off()
            for item in reply.items:
                usage = reply.usage if item is reply.items[-1] else None
                turn.add(item, self._meta(item, request, usage))

        calls = [
            ToolCall(item["call_id"], item["name"], item["arguments"])
            for item in reply.items
            if item["type"] == "function_call"
        ]
        results = await turn.call_tools(calls, request.tools) if calls else []
        stop_reason = "tool_calls" if calls else reply.stop_reason
        step = Step(request.number, [*reply.items, *results], reply.usage, stop_reason)
        await turn.finish_step(step)
        return step

    def _meta(self, item: Item, request: StepRequest, usage: Usage | None) -> dict[str, Any]:
        meta: dict[str, Any] = {"model": request.options.get("model", self.model.name)}
        if not _is_portable(item):
            meta["provider"] = self.model.provider
        if usage:
            meta["usage"] = asdict(usage)
        return meta

    def _readable_history(self, context: RunnerContext) -> list[AgentInput]:
        """Leave out reasoning and the like from other models, which this one would refuse."""
        own = (self.model.provider, self.model.name)
        foreign = {
            orjson.dumps(each.data)
            for each in context.entries
            if each.type == "input"
            and ("provider" in each.meta or each.data.get("type") == "reasoning")
            and (each.meta.get("provider"), each.meta.get("model")) != own
        }
        return [i for i in context.input if _is_portable(i) or orjson.dumps(i) not in foreign]


def _is_portable(item: Item) -> bool:
    return item.get("type", "message") in _PORTABLE_TYPES
