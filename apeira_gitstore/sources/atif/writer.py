"""Writing a conversation as an ATIF trajectory. A step of the agent is one request to a model."""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import orjson

from apeira import AgentEntry
from apeira.backend import Item, from_model, kind_of, reasoning_text, text_of, without_hidden
from apeira_gitstore.format import injected
from apeira_gitstore.format.foreign_items import as_portable
from apeira_gitstore.format.tool_names import calls_of
from apeira_gitstore.history.turns import usage_in
from apeira_gitstore.sources.common.conversation import present
from apeira_gitstore.sources.common.session_input import iso_time

Fields = dict[str, Any]

_VERSION = "ATIF-v1.7"
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_COUNTS = ("prompt_tokens", "completion_tokens", "cached_tokens")


class About(NamedTuple):
    conversation: str
    id: str
    agent: str
    title: str | None


def trajectory(entries: Sequence[AgentEntry], about: About, written: set[str]) -> Fields | None:
    """Build the trajectory of all that was said, summarised or not, or `None` if nothing was.

    `written` has the ids of the entries in earlier trajectories, whose steps are marked as copies.
    """
    steps = _Steps(written)
    for entry in without_hidden(entries):
        steps.add(as_portable(entry))
    written.update(each.id for each in entries)
    if not steps.all:
        return None
    models = [each["model_name"] for each in steps.all if "model_name" in each]
    metrics = [each.get("metrics", {}) for each in steps.all]
    totals = {f"total_{key}": sum(each.get(key, 0) for each in metrics) for key in _COUNTS}
    return {
        "schema_version": _VERSION,
        "session_id": about.conversation or about.id,
        "trajectory_id": about.id,
        "agent": {
            "name": about.agent,
            "version": "unknown",
            **present(model_name=next(iter(models), "")),
        },
        "steps": steps.all,
        "final_metrics": totals | {"total_steps": len(steps.all)},
        **present(extra=present(title=about.title)),
    }


class _Steps:
    def __init__(self, copied: Set[str]) -> None:
        self.all: list[Fields] = []
        self._copied = copied
        self._reply: Fields | None = None  # The agent's step, until something else is said.
        self._is_answered = False
        self._step_of_call: dict[str, Fields] = {}

    def add(self, entry: AgentEntry) -> None:
        kind = kind_of(entry.data) if entry.type == "input" else entry.type
        if kind == "function_call_output":
            self._add_result(entry)
        elif entry.type == "input" and from_model(entry.data):
            self._add_to_reply(entry)
        elif kind in ("user", "system", "developer"):
            step = self._start(entry, "user" if kind == "user" else "system")
            step["message"] = _content(entry.data["content"])
            if injected.is_injected(entry.data, entry.meta):
                step["extra"] = {injected.KEY: True}
        elif kind == "compact":
            step = self._start(entry, "system")
            step["message"] = str(entry.data.get("summary", ""))
            step["extra"] = {"context_management": {"type": "compaction", "boundary": "replace"}}
        self._add_metrics(entry)

    def _add_to_reply(self, entry: AgentEntry) -> None:
        if self._reply is None or self._is_answered:
            self._start_reply(entry)
        step, item = self.all[-1], entry.data
        step |= present(model_name=entry.meta.get("model"))
        if kind_of(item) == "reasoning":
            _add_text(step, "reasoning_content", reasoning_text(item))
        elif kind_of(item) == "assistant":
            _add_text(step, "message", text_of(item.get("content")))
        for call in calls_of(item):
            self._step_of_call[call["call_id"]] = step
            step.setdefault("tool_calls", []).append(_call(call))

    def _add_result(self, entry: AgentEntry) -> None:
        """Add a result to its call's step. One without a call becomes a step of its own."""
        self._is_answered = True
        call_id = entry.data["call_id"]
        result: Fields = {"content": _content(entry.data["output"])}
        step = self._step_of_call.get(call_id)
        if step:
            result["source_call_id"] = call_id
        else:
            step = self._start(entry, "system")
        if entry.meta.get("error"):
            result["extra"] = {"is_error": True}
        step.setdefault("observation", {"results": []})["results"].append(result)

    def _add_metrics(self, entry: AgentEntry) -> None:
        """Give a request's tokens to its reply. Some programs record them before it, or apart."""
        usage = usage_in(entry.meta)
        if not usage or entry.id in self._copied:
            return
        is_apart = entry.type != "input"
        if self._reply is None or (is_apart and "metrics" in self._reply):
            self._start_reply(entry)
        step = self.all[-1]
        step |= present(model_name=step.get("model_name") or entry.meta.get("model"))
        metrics = step.setdefault("metrics", {})
        counts = usage.input_tokens, usage.output_tokens, usage.cached_tokens
        _add_counts(metrics, dict(zip(_COUNTS, counts, strict=True)))
        extra = present(
            cache_creation_input_tokens=entry.meta.get("cacheWrites"),
            ephemeral_1h_input_tokens=entry.meta.get("cacheWrites1h"),
            web_search_requests=entry.meta.get("webSearches"),
            reasoning_tokens=usage.reasoning_tokens,
        )
        rates = present(speed=entry.meta.get("speed"), service_tier=entry.meta.get("serviceTier"))
        if extra or rates:
            _add_counts(metrics.setdefault("extra", {}), extra)
            metrics["extra"] |= rates

    def _start_reply(self, entry: AgentEntry) -> None:
        self._reply, self._is_answered = self._start(entry, "agent"), False

    def _start(self, entry: AgentEntry, source: str) -> Fields:
        self._reply = None
        step = {"step_id": len(self.all) + 1, "source": source, "message": ""}
        if entry.timestamp:
            step["timestamp"] = iso_time(entry)
        if entry.id in self._copied:
            step["is_copied_context"] = True
        self.all.append(step)
        return step


def _add_text(step: Fields, key: str, text: str) -> None:
    if text:
        step[key] = f"{step[key]}\n\n{text}" if step.get(key) else text


def _add_counts(counts: Fields, more: dict[str, int]) -> None:
    for key, number in more.items():
        counts[key] = counts.get(key, 0) + number


def _call(call: Item) -> Fields:
    try:
        arguments = orjson.loads(call["arguments"])
    except orjson.JSONDecodeError:
        arguments = None
    if not isinstance(arguments, dict):
        arguments = {"input": call["arguments"]}
    return {"tool_call_id": call["call_id"], "function_name": call["name"], "arguments": arguments}


def _content(content: Any) -> str | list[Fields]:
    if not isinstance(content, list) or all("text" in part for part in content):
        return text_of(content)
    return [_part(each) for each in content]


def _part(part: Item) -> Fields:
    url = str(part.get("image_url"))
    media_type = url.removeprefix("data:").partition(";")[0]
    if media_type in _IMAGE_TYPES:
        return {"type": "image", "source": {"media_type": media_type, "path": url}}
    placeholder = f"[{part.get('filename') or part.get('image_url') or 'file'}]"
    return {"type": "text", "text": text_of([part]) if "text" in part else placeholder[:500]}
