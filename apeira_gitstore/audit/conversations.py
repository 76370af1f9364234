"""Listing a store's conversations and branches, and finding one by a part of its name or title."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from apeira import SessionError
from apeira.backend import first_words
from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.period import Period
from apeira_gitstore.catalog.summaries import SUMMARIES, Summary
from apeira_gitstore.history.conversation_names import SHORTENED, name_of, relative_name
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import RefNames
from apeira_gitstore.locator.projects import Project
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore

_MOST_NAMED = 5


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
    store: GitStore,
    project: Project | None = None,
    progress: Progress | None = None,
    *,
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[ConversationSummary]:
    """Summarise the conversations, most recently active first.

    `project` selects that one's. `since` and `until` select those that went on in that time.
    """

    def work(history: GitHistory) -> list[ConversationSummary]:
        catalog, period = Catalog(history, progress), Period(since, until)
        found = dict(catalog.latest_first(SUMMARIES, None))
        catalog.report_errors()
        metas = (each["meta"] for each in found.values())
        known_project = project.as_known_to(metas) if project else None
        chosen = {
            namespace: each
            for namespace, each in found.items()
            if period.overlaps(each["created"], each["updated"])
            if not known_project or known_project.owns(each["meta"])
        }
        return summarise(history, chosen)

    return await store.backend.run(work)


async def list_branches(store: GitStore, progress: Progress | None = None) -> list[BranchSummary]:
    """Summarise every branch, grouped by conversation, most recently active first."""
    conversations = await list_conversations(store, None, progress)
    return [branch for each in conversations for branch in each.branches]


async def find_conversation(store: GitStore, text: str, *, exactly: bool = False) -> str | None:
    """Return the namespace, within the store's, that `text` means. Raise if it is ambiguous."""

    def work(history: GitHistory) -> str | None:
        for found in _matches(history, text, exactly):
            # A subagent's name has its parent's in it.
            found = [
                name for name in found if not any(name.startswith(f"{e}/") for e in found[:50])
            ]
            if len(found) > 1:
                names = ", ".join(first_words(each or "main", 60) for each in found[:_MOST_NAMED])
                more = ", …" if len(found) > _MOST_NAMED else ""
                raise SessionError(
                    "ambiguous", f"{text!r} could be {names}{more}. Give more of it."
                )
            if found:
                return found[0]
        return None

    return await store.backend.run(work) if text else None


def summarise(history: GitHistory, summaries: dict[str, Summary]) -> list[ConversationSummary]:
    """Convert the catalog's summaries, naming each from the store's namespace."""
    head = history.conversation().head()
    return [_summary(history.ref_names, *each, head) for each in summaries.items()]


def _summary(
    ref_names: RefNames, full_namespace: str, summary: Summary, head: str | bytes | None
) -> ConversationSummary:
    namespace = ref_names.relative(full_namespace)
    meta, title = summary["meta"], summary["title"]
    folder = f"{namespace}/" if namespace else ""
    source, project, parent = (
        str(meta[key]) if meta.get(key) else None for key in ("source", "project", "parent")
    )
    source = source or summary["framework"] or "apeira"
    branches = [
        BranchSummary(
            folder + each["name"],
            namespace,
            folder + each["name"] == head,
            each["first_words"],
            each["entries"],
            each["bytes"],
            each["last_activity"],
            each["ref"],
            each["name"] == summary["active_branch"],
            title,
            source,
            project,
            parent,
        )
        for each in summary["branches"]
    ]
    branches.sort(key=lambda each: -each.last_activity)
    is_detached_here = isinstance(head, bytes) and not namespace
    is_current = is_detached_here or any(each.is_head for each in branches)
    name = relative_name(ref_names, summary["name"])
    name = name or summary["active_branch"] or str(summary["head"])[:12]
    return ConversationSummary(
        name, namespace, title, source, project, parent, summary["updated"], is_current, branches
    )


def _matches(history: GitHistory, text: str, exactly: bool) -> Iterator[list[str]]:
    """Yield the matches of each kind, from the surest and cheapest on."""
    names = history.ref_names
    top = history.conversation()
    part = text.casefold()
    nested = {names.relative(each): top.at(each) for each in top.nested_namespaces()}
    yield [name for name in nested if name == text and nested[name].listed_names]
    yield [name for name in nested if name_of(name) == text and nested[name].listed_names]
    shortened = (name for name in nested if SHORTENED in name and nested[name].listed_names)
    yield [name for name in shortened if relative_name(names, nested[name].name) == text]
    if exactly:
        return
    found = {names.relative(name): each for name, each in Catalog(history).read(SUMMARIES)}
    yield [name for name in found if part in name_of(name).casefold()]
    yield [name for name, each in found.items() if text in (each["meta"].get("sessions") or ())]
    yield [name for name, each in found.items() if part == each["title"].casefold()]
    yield [name for name, each in found.items() if part in each["title"].casefold()]
