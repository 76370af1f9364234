"""Telling what has failed in a conversation: whole turns, and single tool calls."""

from apeira_gitstore.catalog.section import Contents, Section
from apeira_gitstore.history.turns import EntryInContext


def failed_entries(entries: list[EntryInContext]) -> list[EntryInContext]:
    """Select the entries of failed turns, and each failed tool result with its call."""
    calls, failed = {}, set()
    for at, each in enumerate(entries):
        if each.kind == "call":
            calls[each.entry.data["call_id"]] = at
        elif _is_tool_error(each):
            failed |= {at, calls.get(each.entry.data["call_id"], at)}
        if _is_in_failed_turn(each):
            failed.add(at)
    return [entries[at] for at in sorted(failed)]


def is_failure(each: EntryInContext) -> bool:
    """Whether an entry is the one that reports the failure of a call or a turn."""
    match each.kind, each.entry.data:
        case "event", {"type": "turn.failed"}:
            return _is_in_failed_turn(each)
    return _is_tool_error(each)


def _is_tool_error(each: EntryInContext) -> bool:
    return each.kind == "result" and each.entry.meta.get("error") is True


def _is_in_failed_turn(each: EntryInContext) -> bool:
    return each.turn is not None and each.turn.outcome == "failed"


def _failure_ids(contents: Contents) -> list[str]:
    return [each.entry.id for each in contents.entries if is_failure(each)]


FAILURES = Section("failures", _failure_ids)
