"""Finding a conversation's subagents, and the call that started each. Blocking I/O.

No stored entry links the two. So a call counts as the start if it has the subagent's prompt as an
argument, or if its result names the subagent's session.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from apeira.backend import parse_json, text_of
from apeira_gitstore.format.injected import typed_text
from apeira_gitstore.history.turns import EntryInContext
from apeira_gitstore.viewer.selection import Selection, parent_of


class Subagent(NamedTuple):
    """`call` is the origin of the entry that started it, if that can be told."""

    selection: Selection
    call: str | None


def subagents_of(parent: Selection) -> list[Subagent]:
    """List the subagents in the order of their start. A part has only those that it started."""
    children = [
        each
        for each in parent.nested
        if parent_of(each.namespace, each.meta) == parent.namespace and each.entries
    ]
    if not children:
        return []
    children.sort(key=lambda each: each.entries[0].entry.timestamp)
    calls = _Calls(parent)
    found = [Subagent(each, calls.take_start_of(each)) for each in children]
    if parent.part is None:
        return found
    # One whose call cannot be told may be of another branch, or of one that was deleted.
    shown = {each.entry.origin for each in parent.entries}
    hidden_prompts = calls.arguments_only_outside(shown)
    return [
        Subagent(each.selection.without_prompts(hidden_prompts), each.call)
        for each in found
        if each.call in shown
    ]


def with_subagents(selection: Selection) -> Iterator[Selection]:
    """Yield a conversation, its subagents, and theirs."""
    yield selection
    for each in subagents_of(selection):
        yield from with_subagents(each.selection)


class _Calls:
    """All of a conversation's calls, also those that the page leaves out."""

    def __init__(self, parent: Selection) -> None:
        self._own_sessions = _sessions_of(parent)
        self._by_argument = defaultdict[str, list[EntryInContext]](list)
        self._outputs: list[tuple[EntryInContext, str]] = []
        self._taken: set[str] = set()
        by_id: dict[str, EntryInContext] = {}
        for each in parent.contents.entries:
            item = each.entry.data
            if each.kind == "call":
                by_id[item["call_id"]] = each
                for text in _text_arguments(item["arguments"]):
                    self._by_argument[text].append(each)
            elif each.kind == "result" and item["call_id"] in by_id:
                self._outputs.append((by_id[item["call_id"]], text_of(item["output"])))

    def take_start_of(self, child: Selection) -> str | None:
        """Return the origin of the call that started a subagent. No later one gets that call."""
        call = self._naming(child) or self._prompting(child)
        if call is None:
            return None
        self._taken.add(call.entry.origin)
        return call.entry.origin

    def arguments_only_outside(self, shown: set[str]) -> set[str]:
        """Return the texts that none of the shown calls has, but another does."""
        return {
            text
            for text, calls in self._by_argument.items()
            if shown.isdisjoint(each.entry.origin for each in calls)
        }

    def _naming(self, child: Selection) -> EntryInContext | None:
        for session in _sessions_of(child) - self._own_sessions:
            for call, output in self._outputs:
                if session in output:
                    return call
        return None

    def _prompting(self, child: Selection) -> EntryInContext | None:
        for prompt in (each.entry for each in child.entries if each.kind == "user"):
            alike = self._by_argument.get(typed_text(prompt.data), [])
            free = [each for each in alike if each.entry.origin not in self._taken]
            earlier = [each for each in free if each.entry.timestamp <= prompt.timestamp]
            if earlier:  # The same task may be given again, on this branch or another.
                return max(earlier, key=lambda each: each.entry.timestamp)
        return None


def _sessions_of(selection: Selection) -> set[str]:
    sessions = selection.meta.get("sessions")
    return set(map(str, sessions)) if isinstance(sessions, list) else set()


def _text_arguments(arguments: str) -> set[str]:
    with suppress(ValueError, RecursionError):
        values = parse_json(arguments)
        if isinstance(values, dict):
            return {each.strip() for each in values.values() if isinstance(each, str)} - {""}
    return set()
