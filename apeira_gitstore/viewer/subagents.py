"""Finding a conversation's subagents, and the call that started each. Blocking I/O.

No stored entry links the two. So a call counts as the start if it has the subagent's prompt as an
argument, or if its result names the subagent's session.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from apeira.backend import from_model, kind_of, parse_json, text_of
from apeira_gitstore.format.foreign_items import as_portable
from apeira_gitstore.format.injected import typed_text
from apeira_gitstore.history.turns import EntryInContext
from apeira_gitstore.viewer.selection import Selection, parent_of

_SENDS_A_MESSAGE = re.compile("agent|task|send|message", re.IGNORECASE)  # By the tool's name.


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
    return [
        Subagent(child.ending_before(calls.unexplained_in(child, shown)), call)
        for child, call in found
        if call in shown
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
        self._messages: list[tuple[EntryInContext, str]] = []
        self._taken: set[str] = set()
        by_id: dict[str, EntryInContext] = {}
        for each in parent.contents.entries:
            item = each.entry.data
            if each.kind == "call":
                by_id[item["call_id"]] = each
                texts = _text_arguments(item["arguments"])
                for text in texts:
                    self._by_argument[text].append(each)
                if texts and _SENDS_A_MESSAGE.search(item["name"]):
                    self._messages.append((each, max(texts, key=len)))
            elif each.kind == "result" and item["call_id"] in by_id:
                self._outputs.append((by_id[item["call_id"]], text_of(item["output"])))

    def take_start_of(self, child: Selection) -> str | None:
        """Return the origin of the call that started a subagent. No later one gets that call."""
        call = self._naming(child) or self._prompting(child)
        if call is None:
            return None
        self._taken.add(call.entry.origin)
        return call.entry.origin

    def unexplained_in(self, child: Selection, shown: set[str]) -> set[str]:
        """Return the origins of a subagent's later instructions that no shown call has given.

        A message after a finished reply has to come from one. One in the middle of its work is
        usually the program's own, unless a call that is not shown has its words.
        """
        unexplained, last_kind = set(), None
        for each in child.entries:
            entry = as_portable(each.entry)
            if entry.type != "input" or entry.origin in shown:  # It may repeat its parent's.
                continue
            kind = kind_of(entry.data)
            if kind != "user" and (from_model(entry.data) or last_kind):
                last_kind = kind
            elif kind == "user" and last_kind:
                sender = self._take_sender_of(text_of(entry.data["content"]), entry.timestamp)
                needs_a_sender = last_kind == "assistant" or each.kind == "user"
                if sender not in shown and (sender or needs_a_sender):
                    unexplained.add(entry.origin)
                last_kind = kind
        return unexplained

    def _take_sender_of(self, message: str, timestamp: int) -> str | None:
        """Return the origin of the latest unused call whose longest argument is in a message."""
        senders = [
            call.entry
            for call, text in self._messages
            if call.entry.timestamp <= timestamp and call.entry.origin not in self._taken
            if text in message
        ]
        if not senders:
            return None
        origin = max(senders, key=lambda each: each.timestamp).origin
        self._taken.add(origin)
        return origin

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
