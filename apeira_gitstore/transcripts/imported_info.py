"""The pure rule for what an import changes in a conversation's title and metadata."""

from typing import Any

from apeira_gitstore.format.info import Info
from apeira_gitstore.format.redaction import MARK
from apeira_gitstore.sources.common.conversation import Conversation

_GROWING = ("project_folders", "other_repositories", "other_folders")


def info_changes(
    conversation: Conversation, stored: Info, is_latest: bool, *, has_added: bool
) -> dict[str, Any]:
    """Return the changes. An older file only fills gaps, and a redacted value stays.

    `source_title` remembers the source's title, so that one given here holds until that changes.
    """
    offered = {**conversation.meta, "source_title": conversation.title}
    gained = {key: offered.pop(key, []) for key in _GROWING}
    replaceable = _replaceable_keys(conversation, is_latest, has_added)
    meta = {}
    for key, value in offered.items():
        old = stored.meta.get(key)
        may_set = old is None or (key in replaceable and not MARK.search(str(old)))
        if value and value != old and may_set:
            meta[key] = value
    for key, values in gained.items():
        had = _list_at(stored, key)
        new = [each for each in values if each not in had]
        if new:
            meta[key] = had + new

    sessions = _list_at(stored, "sessions")
    is_new_session = conversation.session and conversation.session not in sessions
    if is_new_session and (has_added or not stored.meta.get("sessions")):
        meta["sessions"] = [*sessions, conversation.session]

    changes: dict[str, Any] = {"meta": meta}
    is_titled_here = stored.title is not None and "source_title" not in stored.meta
    if "source_title" in meta and not is_titled_here:
        changes["title"] = conversation.title
    return changes


def _replaceable_keys(conversation: Conversation, is_latest: bool, has_added: bool) -> set[str]:
    """Return the keys of the metadata whose stored values this file may overwrite."""
    keys: set[str] = set()
    if is_latest and conversation.updated and not conversation.branch:
        keys |= {"source_title", "git_branch"}
    if is_latest and has_added:
        keys |= {"git_branch", "git_commit"}
    return keys


def _list_at(info: Info, key: str) -> list[Any]:
    value = info.meta.get(key)
    return value if isinstance(value, list) else []
