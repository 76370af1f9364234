"""The agent's side of a runner call: it records output and runs tools through the plugins."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Mapping, Sequence, Set
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from apeira.agent.authors import CallsMadeBy, FailedResults, readable_by
from apeira.agent.plugins import Plugins
from apeira.agent.plugins import call as call_hook
from apeira.agent.refusals import LEFT_OUT, Omissions, is_refusal, refused_before
from apeira.core import events
from apeira.core.approvals import APPROVAL, AwaitingApproval, request_data
from apeira.core.entries import AgentEntry
from apeira.core.errors import ModelError, SessionError
from apeira.core.inputs import AgentFunctionCallOutputInput, AgentInput, calls_in
from apeira.core.model_input import ModelInput
from apeira.core.repair import REJECTED
from apeira.core.results import Step, Usage
from apeira.core.tasks import to_the_end
from apeira.core.tool_context import ToolContext, running_call
from apeira.core.tools import Tool, ToolCall, ToolResult
from apeira.runners.contract import StepRequest

if TYPE_CHECKING:
    from apeira.agent.running_turn import RunningTurn


class RunnerCall:
    """Implements `TurnControl` for one call of the runner."""

    def __init__(
        self,
        turn: RunningTurn,
        plugins: Plugins,
        model_input: ModelInput,
        entries: Sequence[AgentEntry],
    ) -> None:
        self._model_input = model_input
        self._entries = list(entries)  # Those that the model sees.
        self._turn = turn
        self._plugins = plugins
        self.output: list[AgentInput] = []
        self.usage = Usage()
        self.last_usage: Usage | None = None

    @property
    def has_queued_input(self) -> bool:
        return self._turn.has_queued_input

    def emit(self, event: events.AgentEvent) -> None:
        self._turn.emit(event)

    def add(
        self, item: AgentInput, meta: Mapping[str, Any] | None = None, entry_id: str | None = None
    ) -> None:
        metadata = self._turn.metadata
        added = self._turn.input_entry(
            item, {**(meta or {}), **metadata.unstored_setup()}, entry_id
        )
        self._turn.stage(added)
        metadata.note_output(added.meta)
        self._entries.append(added)
        self.output.append(item)

    def add_missing(self, output: Sequence[AgentInput]) -> None:
        """Add the items of a runner's result that it has not already passed to `add`."""
        added = self.output[:]
        for item in output:
            if item in added:
                added.remove(item)
            else:
                self.add(item)

    async def prepare_step(self, request: StepRequest) -> StepRequest:
        request = await self._plugins.chain("prepare_step", self._turn.for_plugins, value=request)
        self._turn.metadata.note_setup(request.instructions, request.tools)
        return request

    def note_model(self, name: str) -> None:
        self._turn.metadata.model = name

    async def send(
        self,
        request: StepRequest,
        provider: str,
        model: str,
        ask: Callable[[StepRequest], Awaitable[None]],
    ) -> None:
        items = readable_by(provider, model, request.input, self._entries)
        request = replace(
            request,
            own_call_ids=CallsMadeBy(model, self._entries),
            failed_results=FailedResults(self._entries),
        )

        omissions = Omissions(items, self._entries, self._turn.id)

        async def refusal_without(places: Set[int]) -> ModelError | None:
            sent = self._model_input.repair_again(omissions.without(places))
            try:
                await ask(replace(request, input=sent))
            except ModelError as error:
                if is_refusal(error):
                    return error
                raise
            return None

        usual = omissions.places_of(refused_before(self._turn.history, provider, model))
        if not (refusal := await refusal_without(usual)):
            return
        for places in omissions.wider_than(usual):
            if not await refusal_without(places):
                ids = omissions.origins_at(places - usual)
                self._turn.stage_entry(LEFT_OUT, {"provider": provider, "model": model, "ids": ids})
                self._turn.for_plugins.warn(f"{omissions.describe(places - usual)} {refusal}")
                return
        raise refusal

    def add_usage(self, usage: Usage) -> None:
        self._turn.metadata.note_output({"usage": asdict(usage)})

    async def finish_step(self, step: Step) -> None:
        self.usage += step.usage or Usage()
        self.last_usage = step.usage
        self.emit(events.StepDone("step.done", self._turn.id, step))
        await self._plugins.collect("on_step_finish", self._turn.for_plugins, step)

    async def call_tools(
        self, calls: Sequence[ToolCall], tools: Sequence[Tool]
    ) -> list[AgentFunctionCallOutputInput]:
        await self._turn.flush()
        by_name = {tool.name: tool for tool in tools}
        # If one call fails, let the others finish: their effects must be recorded.
        outcomes = await asyncio.gather(
            *(self._answer(call, by_name) for call in calls), return_exceptions=True
        )
        for outcome in sorted(outcomes, key=lambda each: isinstance(each, AwaitingApproval)):
            if isinstance(outcome, BaseException):
                raise outcome
        return [each for each in outcomes if not isinstance(each, BaseException)]

    async def run_approved(self, call: ToolCall, tools: Sequence[Tool]) -> None:
        await self._answer(call, {tool.name: tool for tool in tools}, is_approved=True)

    def add_rejection(self, call: ToolCall, reason: str) -> None:
        self._add_result(call, ToolResult.error(f"{REJECTED} {reason}".strip()), {})

    async def _answer(
        self, asked: ToolCall, tools: Mapping[str, Tool], *, is_approved: bool = False
    ) -> AgentFunctionCallOutputInput:
        # The hooks have seen an approved call, and what was approved is what runs.
        call, result = (asked, None) if is_approved else await self._checked(asked, tools)
        if result is None:
            tool = tools[call.name]
            if not is_approved and await tool.needs_approval(call.arguments):
                self._turn.stage_entry(APPROVAL, request_data(replace(call, call_id=asked.call_id)))
                raise AwaitingApproval
            if self._turn.aborted:
                raise asyncio.CancelledError
            token = running_call.set(self._context_of(asked))
            try:
                result = await tool.call(call.arguments)
            finally:
                running_call.reset(token)
        return await to_the_end(self._record(asked, call, result))

    def _context_of(self, call: ToolCall) -> ToolContext:
        """Key a call by the entry that holds it, whose origin every fork and copy shares."""
        inputs = (each for each in reversed(self._turn.history) if each.type == "input")
        holders = (
            each.origin
            for each in inputs
            for item in (each.data, *calls_in(each.data))
            if item.get("call_id") == call.call_id and "arguments" in item
        )
        key = uuid.uuid5(uuid.NAMESPACE_OID, f"{next(holders, self._turn.id)} {call.call_id}")
        return ToolContext(call.call_id, self._turn.conversation, str(key), self._turn.id)

    async def _record(
        self, asked: ToolCall, call: ToolCall, result: ToolResult
    ) -> AgentFunctionCallOutputInput:
        result = await self._plugins.chain(
            "post_tool_call", self._turn.for_plugins, call, value=result
        )
        # The history keeps the model's call, so note it if a plugin substituted another.
        meta = {} if call == asked else {"ran": {"name": call.name, "arguments": call.arguments}}
        try:
            item = self._add_result(asked, result, meta)
        except SessionError as error:
            result = ToolResult.error(f"the tool ran, but its result cannot be stored. {error}")
            item = self._add_result(asked, result, meta)
        entry_id = self._entries[-1].id
        await self._turn.flush()
        self.emit(
            events.ToolResultDone(
                "tool-result.done",
                self._turn.id,
                asked.call_id,
                asked.name,
                result.output,
                result.is_error,
                entry_id=entry_id,
            )
        )
        return item

    async def _checked(
        self, call: ToolCall, tools: Mapping[str, Tool]
    ) -> tuple[ToolCall, ToolResult | None]:
        """Pass a call through the hooks. Return it with its result, if no tool is to run."""
        if call.cut_off:
            return call, ToolResult.error("the reply hit its token limit inside these arguments")
        for hook in self._plugins.hooks("pre_tool_call"):
            match await call_hook(hook, self._turn.for_plugins, call):
                case ToolResult() as answer:
                    return call, answer
                case ToolCall() as replacement:
                    call = replacement
                case other if other is not None:
                    # A guard that returns False or "denied" must not let the call through.
                    raise TypeError("pre_tool_call must return a ToolCall, a ToolResult or None.")
        if call.name not in tools:
            known = ", ".join(tools) or "none"
            return call, ToolResult.error(f"there is no tool {call.name!r}. Tools: {known}.")
        return call, None

    def _add_result(
        self, call: ToolCall, result: ToolResult, meta: dict[str, Any]
    ) -> AgentFunctionCallOutputInput:
        item: AgentFunctionCallOutputInput = {
            "type": "function_call_output",
            "call_id": call.call_id,
            "output": result.output,
        }
        self.add(item, {**meta, "error": True} if result.is_error else meta)
        return item
