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
from apeira.core.tasks import await_uncancellable
from apeira.core.tool_context import ToolContext, running_call
from apeira.core.tools import Tool, ToolCall, ToolResult
from apeira.runners.contract import StepRequest

if TYPE_CHECKING:
    from apeira.agent.running_turn import RunningTurn


class RunnerCall:
    """Implements `TurnControl`, which documents the methods, for one call of the runner."""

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
        full_meta = {**(meta or {}), **metadata.unstored_setup()}
        added = self._turn.input_entry(item, full_meta, entry_id)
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

        async def try_without(indexes: Set[int]) -> ModelError | None:
            """Send the request without these items. Return the server's refusal, if any."""
            sent = self._model_input.repair_again(omissions.without(indexes))
            try:
                await ask(replace(request, input=sent))
            except ModelError as error:
                if is_refusal(error):
                    return error
                raise
            return None

        known = omissions.indexes_of(refused_before(self._turn.history, provider, model))
        refusal = await try_without(known)
        if refusal is None:
            return
        for indexes in omissions.wider_than(known):
            if await try_without(indexes) is None:
                added = indexes - known
                ids = omissions.origins_at(added)
                self._turn.stage_entry(LEFT_OUT, {"provider": provider, "model": model, "ids": ids})
                self._turn.for_plugins.warn(f"{omissions.describe(added)} {refusal}")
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
            *(self._run_call(call, by_name) for call in calls), return_exceptions=True
        )
        # A real error is raised in preference to a wait for approval.
        for outcome in sorted(outcomes, key=lambda each: isinstance(each, AwaitingApproval)):
            if isinstance(outcome, BaseException):
                raise outcome
        return [each for each in outcomes if not isinstance(each, BaseException)]

    async def run_approved(self, call: ToolCall, tools: Sequence[Tool]) -> None:
        await self._run_call(call, {tool.name: tool for tool in tools}, is_approved=True)

    def add_rejection(self, call: ToolCall, reason: str) -> None:
        self._add_result(call, ToolResult.error(f"{REJECTED} {reason}".strip()), {})

    async def _run_call(
        self, asked: ToolCall, tools: Mapping[str, Tool], *, is_approved: bool = False
    ) -> AgentFunctionCallOutputInput:
        """Run one call, through the hooks and the tool's guard, and store its result."""
        if is_approved:  # The hooks have seen it already, and what was approved is what must run.
            call, result = asked, None
        else:
            call, result = await self._check_call(asked, tools)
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
        return await await_uncancellable(self._record_result(asked, call, result))

    def _context_of(self, call: ToolCall) -> ToolContext:
        # An origin is the same in every fork and copy, so the key is too.
        key = uuid.uuid5(uuid.NAMESPACE_OID, f"{self._origin_of(call)} {call.call_id}")
        return ToolContext(call.call_id, self._turn.conversation, str(key), self._turn.id)

    def _origin_of(self, call: ToolCall) -> str:
        """Return the origin of the entry that holds a call, or the turn's id if none does."""
        for each in reversed(self._turn.history):
            if each.type != "input":
                continue
            for item in (each.data, *calls_in(each.data)):
                if item.get("call_id") == call.call_id and "arguments" in item:
                    return each.origin
        return self._turn.id

    async def _record_result(
        self, asked: ToolCall, call: ToolCall, result: ToolResult
    ) -> AgentFunctionCallOutputInput:
        result = await self._plugins.chain(
            "post_tool_call", self._turn.for_plugins, call, value=result
        )
        meta = {}
        if call != asked:  # The history keeps the model's call, so note the plugin's substitute.
            meta["ran"] = {"name": call.name, "arguments": call.arguments}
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

    async def _check_call(
        self, call: ToolCall, tools: Mapping[str, Tool]
    ) -> tuple[ToolCall, ToolResult | None]:
        """Pass a call through the hooks. Return the call to run, and a result if none is to run."""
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
        if result.is_error:
            meta = {**meta, "error": True}
        self.add(item, meta)
        return item
