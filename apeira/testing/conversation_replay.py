"""Running a stored conversation's prompts again, with the tool results that it recorded."""

import json
import uuid
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from apeira.agent.agent import create_agent
from apeira.agent.run import run
from apeira.core.entries import AgentEntry
from apeira.core.errors import SessionError
from apeira.core.hiding import without_hidden
from apeira.core.inputs import Item, kind_of
from apeira.core.repair import repair
from apeira.core.results import TurnResult
from apeira.core.tools import Tool, ToolResult, raw_tool
from apeira.runners.contract import Runner
from apeira.session.session import Session

_NOT_RECORDED = ToolResult.error("this is a replay, and the original made no such call.")


async def replay(
    session: Session,
    branch: str,
    *,
    runner: Runner,
    instructions: str | None = None,
    source: str | None = None,
) -> list[TurnResult]:
    """Rerun the prompts of `source`, by default the head, on the new branch `branch`.

    No tool runs: a call gets the result that the same call had. `instructions` default to the
    recorded ones. The session ends where it began.
    """
    path = without_hidden(await session.path(source))
    start = await session.head()
    first = next(filter(_is_prompt, path), None)
    if first is None:
        raise SessionError("not_found", "That conversation has no prompt to replay.")
    setups = _setups(path)
    results = []
    tools = _recorded_tools(path, list(setups.values()))
    await session.fork(branch, source, before=first.id)
    try:
        for each in path[path.index(first) :]:
            if _is_prompt(each):
                recorded = setups.get(each.meta.get("turn"), {}).get("instructions", "")
                own = recorded if instructions is None else instructions
                agent = create_agent(
                    runner=runner, instructions=own, storage=session.storage, tools=tools
                )
                async with agent:
                    results.append(await run(agent, each.data))
            elif each.type == "input" and kind_of(each.data) in ("user", "system", "developer"):
                await session.storage.append(replace(each, id=str(uuid.uuid4())))
    finally:
        await session.checkout(start.ref or start.target_id)
    return results


def _is_prompt(entry: AgentEntry) -> bool:
    return (
        entry.type == "input" and kind_of(entry.data) == "user" and not entry.meta.get("injected")
    )


def _setups(path: Sequence[AgentEntry]) -> dict[object, dict[str, Any]]:
    """Map each turn to its instructions and tools."""
    by_digest = {}
    for each in path:
        setup = each.meta.get("setup")
        if isinstance(setup, dict) and setup.get("digest"):
            by_digest[setup["digest"]] = setup
    by_turn = {}
    for each in path:
        if each.type == "event" and isinstance(each.data, dict):
            digest = each.data.get("setup")
            if isinstance(digest, str) and digest in by_digest:
                by_turn[each.data.get("turnId")] = by_digest[digest]
    return by_turn


def _recorded_tools(path: Sequence[AgentEntry], setups: list[dict[str, Any]]) -> list[Tool]:
    """Make a tool for each that was offered or called. Equal calls get their results in order."""
    inputs = (each for each in path if each.type == "input")
    items: Sequence[Item] = repair(
        {**each.data, "failed": each.meta.get("error")} for each in inputs
    )
    outputs = {item["call_id"]: item for item in items if kind_of(item) == "function_call_output"}
    results = defaultdict[tuple[str, str], list[ToolResult]](list)
    described: dict[str, dict[str, Any]] = {}
    for call in (each for each in items if kind_of(each) == "function_call"):
        arguments = json.loads(call["arguments"])
        output = outputs[call["call_id"]]
        results[call["name"], _canonical(arguments)].append(
            ToolResult(output["output"], bool(output.get("failed")))
        )
        # An imported conversation does not describe its tools, so infer them from the calls.
        blank = {"name": call["name"], "parameters": {"type": "object", "properties": {}}}
        description = described.setdefault(call["name"], blank)
        description["parameters"]["properties"] |= {key: {} for key in arguments}
    described |= {tool["name"]: tool for setup in setups for tool in setup.get("tools", ())}

    async def answer(name: str, arguments: dict[str, Any]) -> ToolResult:
        remaining = results[name, _canonical(arguments)]
        if not remaining:
            return _NOT_RECORDED
        if len(remaining) == 1:  # The last result also answers any further calls.
            return remaining[0]
        return remaining.pop(0)

    return [raw_tool(**each, execute=partial(answer, name)) for name, each in described.items()]


def _canonical(arguments: dict[str, Any]) -> str:
    return json.dumps(arguments, sort_keys=True)
