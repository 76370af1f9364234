"""Exporting branches as ATIF trajectories."""

from collections.abc import Callable, Iterator
from typing import Any

import orjson

from apeira import SessionError
from apeira.backend import Node, Record
from apeira_gitstore.audit.tips import NamedTip
from apeira_gitstore.format.copies import converted
from apeira_gitstore.history.conversation import Conversation
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.sources.atif.writer import About, trajectory

Convert = Callable[[Record], Record]


def export(history: GitHistory, tips: list[NamedTip], convert: Convert, as_lines: bool) -> bytes:
    """Write one indented trajectory, or a line for each branch. Subagents' are embedded."""
    top = history.view().conversation
    trajectories = _Trajectories(convert)
    owners = [(top.owner_of(each.name)[0], each.tip) for each in tips]
    owners.sort(key=lambda pair: pair[0].namespace)  # A parent comes before its subagents.
    found = list(filter(None, (trajectories.of(*each) for each in owners)))
    if not found:
        raise SessionError("not_found", "There is no message to export. Name a conversation.")
    options = orjson.OPT_APPEND_NEWLINE | (0 if as_lines else orjson.OPT_INDENT_2)
    return b"".join(orjson.dumps(each, option=options) for each in found)


class _Trajectories:
    """Builds trajectories, each branch's once. What an earlier one has is marked as a copy."""

    def __init__(self, convert: Convert) -> None:
        self._convert = convert
        self._tips: set[tuple[str, Node]] = set()
        self._entries: set[str] = set()

    def of(self, conversation: Conversation, tip: Node) -> dict[str, Any] | None:
        if (conversation.namespace, tip) in self._tips:
            return None
        self._tips.add((conversation.namespace, tip))
        info = conversation.info
        agent = str(info.meta.get("agent") or info.meta.get("source") or "apeira")
        about = About(conversation.name, str(tip.target_id), agent, info.title)
        entries = converted([tip], self._convert)[tip].entries()
        own = trajectory(entries, about, self._entries)
        subagents = (self.of(each, each.active_tip()) for each in _subagents(conversation))
        embedded = list(filter(None, subagents))
        if own and embedded:
            own["subagent_trajectories"] = embedded
        return own


def _subagents(parent: Conversation) -> Iterator[Conversation]:
    for each in parent.with_nested():
        is_child = each.namespace.rpartition("/")[0] == parent.namespace
        if is_child and "parent" in each.info.meta and each.exists:
            yield each
