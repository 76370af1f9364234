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
from apeira_gitstore.sources.atif.writer import trajectory

Convert = Callable[[Record], Record]


def export(history: GitHistory, tips: list[NamedTip], convert: Convert, as_lines: bool) -> bytes:
    """Write one indented trajectory that embeds its subagents', or else a line for each branch."""
    top, found = history.view().conversation, []
    for each in tips:
        conversation, _ = top.owner_of(each.name)
        subagents = [] if as_lines else list(_subagents(conversation, convert))
        found.append(_trajectory(conversation, each.tip, convert, subagents))
    if not any(found):
        raise SessionError("not_found", "There is no message to export. Name a conversation.")
    options = orjson.OPT_APPEND_NEWLINE | (0 if as_lines else orjson.OPT_INDENT_2)
    return b"".join(orjson.dumps(each, option=options) for each in found if each)


def _subagents(parent: Conversation, convert: Convert) -> Iterator[dict[str, Any]]:
    for each in parent.with_nested():
        is_child = each.namespace.rpartition("/")[0] == parent.namespace
        if is_child and "parent" in each.info.meta and each.exists:
            found = _trajectory(each, each.active_tip(), convert, list(_subagents(each, convert)))
            if found:
                yield found


def _trajectory(
    conversation: Conversation, tip: Node, convert: Convert, subagents: list[dict[str, Any]]
) -> dict[str, Any] | None:
    info = conversation.info
    entries = converted([tip], convert)[tip].entries()
    agent = str(info.meta.get("agent") or info.meta.get("source") or "apeira")
    return trajectory(entries, conversation.name, str(tip.target_id), agent, info.title, subagents)
