"""Reading ATIF trajectories, with those of subagents that they embed.

Neither of a trajectory's ids need be there or be unique, so its steps identify it too.
"""

import hashlib
from collections.abc import Iterator
from typing import Any

import orjson

from apeira.backend import Item, Node, billing_meta, json_copy, text_of
from apeira_gitstore.format import injected, items
from apeira_gitstore.format.imported import digest
from apeira_gitstore.sources.common import conversation as make
from apeira_gitstore.sources.common.conversation import Conversation, NewEntry
from apeira_gitstore.sources.common.source_file import Line, SourceFile, count_of, text_in

_MOST_REQUESTS = 1000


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
        entries = list(_entries(step, step.get("model_name") or agent.get("model_name"), tip))
        tip = make.with_entries(tip, entries, name, key, time)
    totals = _usage_from_totals(trajectory, agent.get("model_name"))
    tip = make.with_entries(tip, totals, name, f"{key} totals", time)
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


def _entries(step: Line, model: object, before: Node) -> Iterator[NewEntry]:
    """Convert a step. One that was copied from another trajectory is no turn, and costs nothing."""
    parts = _parts(step["message"])
    is_copy = bool(step.get("is_copied_context"))
    extra = step.get("extra") or {}
    if step["source"] == "agent":
        yield from _reply(step, parts, make.present(model=model), is_copy)
    elif step["source"] == "user":
        is_context = is_copy or bool(extra.get(injected.KEY))
        yield NewEntry("input", items.message("user", parts), make.present(injected=is_context))
    elif step["source"] != "system":
        raise ValueError(f"a step has the source {step['source']!r}, which ATIF does not have")
    elif parts and (extra.get("context_management") or {}).get("boundary") == "replace":
        yield make.summary(text_of(parts), [items.message("user", parts)], before)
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
    if is_copy:
        return entries
    requests = _requests(step.get("metrics") or {}, count_of(step.get("llm_call_count")))
    if entries and requests:
        entries[-1].meta.update(requests.pop())
    return entries + [make.usage_event("atif", each | model) for each in requests]


def _usage_from_totals(trajectory: Line, model: object) -> list[NewEntry]:
    """Count a trajectory's totals, if no step has counts of its own and no subagent is in them."""
    replies = [each for each in trajectory["steps"] if each["source"] == "agent"]
    if trajectory.get("subagent_trajectories") or any(each.get("metrics") for each in replies):
        return []
    totals = trajectory.get("final_metrics") or {}
    metrics = {key.removeprefix("total_"): value for key, value in totals.items()}
    requests = _requests(metrics, len(replies))
    return [make.usage_event("atif", each | make.present(model=model)) for each in requests]


def _requests(metrics: Line, number: int) -> list[Line]:
    """Build the meta of each request. A size sets its price, so several share the counts evenly."""
    number = min(max(number, 1), _MOST_REQUESTS)
    extra = metrics.get("extra") or {}

    def share(fields: Line, key: str, index: int) -> int:
        return (count_of(fields.get(key)) + index) // number

    requests = []
    for index in range(number):
        meta = make.request_meta(
            share(metrics, "prompt_tokens", index),
            share(metrics, "completion_tokens", index),
            cached=share(metrics, "cached_tokens", index),
            reasoning=share(extra, "reasoning_tokens", index),
        )
        billing = billing_meta(
            share(extra, "cache_creation_input_tokens", index),
            share(extra, "ephemeral_1h_input_tokens", index),
            text_in(extra, "speed"),
            text_in(extra, "service_tier"),
            share(extra, "web_search_requests", index),
        )
        if meta:
            requests.append(meta | billing)
    return requests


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
