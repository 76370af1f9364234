"""Listing a store's conversations and branches, with a summary of each."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from apeira.backend import Node
from apeira_gitstore.audit.tips import NamedTip, named_tips
from apeira_gitstore.format.imported import framework_of
from apeira_gitstore.history.conversation_names import name_of
from apeira_gitstore.history.conversations import describe, first_prompt
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.projects import Project
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore


@dataclass(frozen=True, slots=True)
class BranchSummary:
    """An overview of one branch.

    `conversation` is the branch's name up to its last slash, and the last four fields are of that.
    `is_active` marks its active branch. `entries` does not count events.
    """

    branch: str
    conversation: str
    is_head: bool
    first_words: str
    entries: int
    bytes: int
    last_activity: int
    ref: str
    is_active: bool
    title: str
    source: str
    project: str | None
    parent: str | None


@dataclass(frozen=True, slots=True)
class ConversationSummary:
    """An overview of one conversation. `name` is what a command takes to mean it.

    The branches outside any namespace are one conversation, which goes by its active branch.
    """

    name: str
    namespace: str
    title: str
    source: str
    project: str | None
    parent: str | None
    updated: int
    is_current: bool
    branches: list[BranchSummary]


async def list_conversations(
    store: GitStore, project: Project | None = None, progress: Progress | None = None
) -> list[ConversationSummary]:
    """Summarise every conversation, or those of one project, most recently active first."""
    return await store.backend.run(
        lambda history: summarise(history, named_tips(history, progress), project)
    )


async def list_branches(store: GitStore, progress: Progress | None = None) -> list[BranchSummary]:
    """Summarise every branch, grouped by conversation, most recently active first."""
    conversations = await list_conversations(store, None, progress)
    return [branch for each in conversations for branch in each.branches]


def summarise(
    history: GitHistory, tips: list[NamedTip], project: Project | None = None
) -> list[ConversationSummary]:
    groups = defaultdict[str, list[NamedTip]](list)
    for named in tips:
        if named.is_branch or named.is_head:
            groups[named.name.rpartition("/")[0]].append(named)
    found = (_conversation(history, name, group, project) for name, group in groups.items())
    return sorted(filter(None, found), key=lambda each: -each.updated)


def _conversation(
    history: GitHistory, namespace: str, tips: list[NamedTip], project: Project | None
) -> ConversationSummary | None:
    folder = f"{namespace}/" if namespace else ""
    names = [named.name.removeprefix(folder) for named in tips if named.is_branch]
    inside = history.within((history.ref_names.folder + namespace).rstrip("/") or None)
    info = describe(inside, names)
    meta: dict[str, Any] = info.meta if info else {}
    if project and not project.owns(meta):
        return None
    active = next(
        (named for named in tips if named.is_head and not namespace),
        next((e for e in tips if info and e.name == f"{folder}{info.active_branch}"), tips[0]),
    )
    title = info.title if info else first_prompt(active.tip.all_records())
    source, project_name, parent = (
        str(meta[key]) if meta.get(key) else None for key in ("source", "project", "parent")
    )
    source = source or next(map(framework_of, active.tip.all_records()), None) or "apeira"
    branches = [
        BranchSummary(
            named.name,
            namespace,
            named.is_head,
            first_prompt(named.tip.all_records()),
            *_size(named.tip),
            history.ref_names.branches + named.name,
            named is active,
            title,
            source,
            project_name,
            parent,
        )
        for named in tips
        if named.is_branch
    ]
    branches.sort(key=lambda each: -each.last_activity)
    updated = max(_size(active.tip)[2], info.updated if info else 0)
    is_current = any(named.is_head for named in tips)
    name = name_of(namespace) or active.name
    return ConversationSummary(
        name, namespace, title, source, project_name, parent, updated, is_current, branches
    )


def _size(tip: Node) -> tuple[int, int, int]:
    """Count a branch's entries and bytes, and find its latest time."""
    records = tip.all_records()
    return (
        sum(not record.is_event for record in records),
        sum(len(record.data) for record in records),
        max((record.timestamp for record in records), default=0),
    )
