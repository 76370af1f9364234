"""Listing a store's conversations and branches, with a summary of each."""

from collections import defaultdict
from dataclasses import dataclass

from apeira.backend import Node
from apeira_gitstore.audit.tips import NamedTip, named_tips
from apeira_gitstore.format.imported import framework_of
from apeira_gitstore.history.conversation import Conversation, first_prompt
from apeira_gitstore.history.conversation_names import relative_name
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.locator.projects import Project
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

    def work(history: GitHistory) -> list[ConversationSummary]:
        return summarise(history, named_tips(history, progress), project)

    return await store.backend.run(work)


async def list_branches(store: GitStore, progress: Progress | None = None) -> list[BranchSummary]:
    """Summarise every branch, grouped by conversation, most recently active first."""
    conversations = await list_conversations(store, None, progress)
    return [branch for each in conversations for branch in each.branches]


def summarise(
    history: GitHistory, tips: list[NamedTip], project: Project | None = None
) -> list[ConversationSummary]:
    """Summarise the conversations that these tips are in."""
    groups = defaultdict[str, list[NamedTip]](list)
    for named in tips:
        groups[named.namespace].append(named)
    view, found = history.view(), []
    conversations = view.conversation.with_nested()
    project = project and project.as_known_to(each.info.meta for each in conversations)
    for conversation in conversations:
        namespace = history.ref_names.relative(conversation.namespace)
        if namespace not in groups:
            continue
        with view.skipping_unreadable(namespace):
            if conversation.exists and (not project or project.owns(conversation.info.meta)):
                found.append(_summary(history, conversation, groups[namespace]))
    return sorted(found, key=lambda each: -each.updated)


def _summary(
    history: GitHistory, conversation: Conversation, tips: list[NamedTip]
) -> ConversationSummary:
    namespace, info = tips[0].namespace, conversation.describe()
    assert info
    folder = f"{namespace}/" if namespace else ""
    active = next((each for each in tips if each.name == f"{folder}{info.active_branch}"), tips[0])
    title = info.title
    source, project_name, parent = (
        str(info.meta[key]) if info.meta.get(key) else None
        for key in ("source", "project", "parent")
    )
    source = source or next(map(framework_of, active.tip.all_records()), None) or "apeira"
    branches = [
        BranchSummary(
            named.name,
            namespace,
            named.is_head,
            first_prompt(named.tip.all_records()),
            *_size(named.tip),
            str(conversation.ref_of(named.name.removeprefix(folder))),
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
    is_current = any(named.is_head for named in tips)
    name = relative_name(history.ref_names, info.name) or active.name
    return ConversationSummary(
        name, namespace, title, source, project_name, parent, info.updated, is_current, branches
    )


def _size(tip: Node) -> tuple[int, int, int]:
    """Count a branch's entries and bytes, and find its latest time."""
    records = tip.all_records()
    return (
        sum(not record.is_event for record in records),
        sum(len(record.data) for record in records),
        max((record.timestamp for record in records), default=0),
    )
