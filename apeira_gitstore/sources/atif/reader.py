"""Reading ATIF trajectories, with those of subagents that they embed.

Neither of a trajectory's ids need be there or be unique, so its steps identify it too.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import orjson

from apeira.backend import Item, json_copy
from apeira_gitstore.format import injected, items
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.source_file import Line, SourceFile, count_of, text_in


def fits(fields: Line) -> bool:
    return str(fields.get("schema_version")).startswith("ATIF") and "steps" in fields


def read(source: SourceFile) -> Iterator[Conversation]:
    for place, trajectory in source.objects(fits):
        found = []
        with source.reporting(place):
            found = list(_conversations(json_copy(trajectory, "trajectory"), None))
        yield from found


def _conversations(trajectory: Line, parent: str | None) -> Iterator[Conversation]:
    steps, agent = trajectory["steps"], trajectory.get("agent") or {}
    if not steps:
        return
    # With an id, a longer copy of a trajectory adds to the same conversation.
    ids = [trajectory.get("session_id"), trajectory.get("trajectory_id")]
    identity = _hash([parent, ids, steps[0] if any(ids) else steps])
    name = f"{parent}/agent-{digest(identity)}" if parent else f"atif-{digest(identity)}"
    tip, time, key = make.new_root(), 0, identity
    for step in steps:
        time = make.milliseconds(step.get("timestamp")) or time
        key = _hash([key, step])
        entries = list(_entries(step, step.get("model_name") or agent.get("model_name")))
        tip = make.with_entries(tip, entries, name, key, time)
    yield Conversation(
        name,
        [tip],
        text_in(trajectory.get("extra") or {}, "title"),
        make.present(source="atif", agent=text_in(agent, "name"), parent=parent),
        began=make.milliseconds(steps[0].get("timestamp")),
        updated=time,
        session=text_in(trajectory, "session_id"),
    )
    for subagent in trajectory.get("subagent_trajectories") or ():
        yield from _conversations(subagent, name)


def _entries(step: Line, model: object) -> Iterator[NewEntry]:
    """Convert a step. One that was copied from another trajectory is no turn, and costs nothing."""
    parts, is_copy = _parts(step.get("message")), bool(step.get("is_copied_context"))
    if step["source"] == "agent":
        yield from _reply(step, parts, make.present(model=model), is_copy)
    elif step["source"] == "user":
        is_context = is_copy or bool((step.get("extra") or {}).get(injected.KEY))
        yield NewEntry("input", items.message("user", parts), make.present(injected=is_context))
    elif parts:
        yield NewEntry("input", items.message("system", parts), {})
    calls = [each["tool_call_id"] for each in step.get("tool_calls") or ()]
    results = (step.get("observation") or {}).get("results") or ()
    for result in results:
        call_id = result.get("source_call_id")
        if call_id is None and len(calls) == len(results) == 1:
            call_id = calls[0]
        content = _parts(result.get("content"))
        if call_id is not None:
            is_error = bool((result.get("extra") or {}).get("is_error"))
            yield NewEntry("input", items.result(call_id, content), make.present(error=is_error))
        elif content:
            yield make.context(content)


def _reply(step: Line, parts: list[Item], model: Line, is_copy: bool) -> list[NewEntry]:
    said = []
    if step.get("reasoning_content"):
        said.append(items.reasoning([step["reasoning_content"]]))
    if parts:
        said.append(items.message("assistant", parts))
    for call in step.get("tool_calls") or ():
        said.append(items.call(call["tool_call_id"], call["function_name"], call["arguments"]))
    entries = [NewEntry("input", item, dict(model)) for item in said]
    usage = {} if is_copy else _usage(step.get("metrics") or {})
    if usage:
        entries = entries or [make.usage_event("atif", dict(model))]
        entries[-1].meta.update(usage)
    return entries


def _usage(metrics: Line) -> Line:
    extra = metrics.get("extra") or {}
    return make.request_meta(
        count_of(metrics.get("prompt_tokens")),
        count_of(metrics.get("completion_tokens")),
        cached=count_of(metrics.get("cached_tokens")),
        cache_writes=count_of(extra.get("cache_creation_input_tokens")),
        reasoning=count_of(extra.get("reasoning_tokens")),
    )


def _parts(content: Any) -> list[Item]:
    if isinstance(content, list):
        return [_part(each) for each in content]
    return [items.text_part(items.as_text(content))] if content else []


def _part(part: Line) -> Item:
    """Convert a part. A file that it names is not read, since the path could lead anywhere."""
    if part["type"] == "text":
        return items.text_part(part["text"])
    path = part["source"]["path"]
    if part["type"] == "image" and path.startswith(("data:", "https://", "http://")):
        return items.image_part(path)
    return items.text_part(f"[{part['type']}: {path}]")


def _hash(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()
