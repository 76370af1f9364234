"""Reading what a framework has stored on all of a conversation's branches, and adding to them."""

import os
import uuid
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from apeira import SessionError
from apeira.backend import Change, Node, Record, View, grouped, nodes_of
from apeira_gitstore import GitStore, git_storage
from apeira_gitstore.format.framework_names import name_for, part_for
from apeira_gitstore.format.imported import side_branch_name
from apeira_gitstore.integrations.native import Native, native_ending_in, new_native
from apeira_gitstore.sources.common.conversation import MAIN, NewEntry

T = TypeVar("T")
L = TypeVar("L", bound="Timeline")

Place = str | os.PathLike[str] | GitStore
"""Where a framework keeps its conversations: a folder, or a store such as a remote one."""

_KEPT_OPEN = 128


class Timeline:
    """An index of all of one conversation's branches, updated by reading only what is new.

    A subclass indexes its framework's values in `note`. Use it only inside a query or a rule.
    """

    def __init__(self) -> None:
        self.tips: dict[str, Node] = {}
        self.natives: dict[str, Native] = {}
        self.last_written = 0
        self._records: dict[str, Record] = {}
        self._seen: set[Node] = set()
        self._last_listed: tuple[Node | None, set[str]] = None, set()  # A cache for `ids_up_to`.

    def note(self, native: Native) -> None:
        """Index a value. All that precede it on its branch have been noted already."""

    def is_continued_by(self, tips: dict[str, Node]) -> bool:
        """Whether the branches have only grown, unlike after a purge or some pulls."""
        return all(
            name in tips and tips[name].since(old) is not None for name, old in self.tips.items()
        )

    def extend(self, tips: dict[str, Node]) -> None:
        """Index the nodes up to these tips that have not been seen yet."""
        self.tips = tips
        for node in nodes_of(tips.values(), self._seen):
            for record in node.records:
                if record.id in self._records:  # A copy, from another branch.
                    continue
                self._records[record.id] = record
                if native := native_ending_in(record, self._records):
                    self.natives[native.id] = native
                    self.last_written = max(self.last_written, native.written)
                    self.note(native)

    def node_of(self, id: str) -> Node:
        return next(node for node in self._seen if any(each.id == id for each in node.records))

    def ids_up_to(self, tip: Node) -> set[str]:
        """Return the ids of the records up to a stored tip. A later call may add to this set."""
        last, ids = self._last_listed
        new = tip.since(last) if last else None
        if new is None:
            new = tip.path()
            ids = set()
        ids.update(record.id for node in new for record in node.records)
        self._last_listed = tip, ids
        return ids


class Draft:
    """The additions of one write. They go to the active branch, until another is chosen."""

    def __init__(self, view: View, timeline: Timeline) -> None:
        self._view = view
        self._timeline = timeline
        self._tips = dict(timeline.tips)
        head = view.head()
        self._active = head if isinstance(head, str) and head in self._tips else MAIN
        self._branch = self._active
        self._tips.setdefault(self._branch, view.root)
        self._unattached: list[Record] = []  # Added, but not yet made into nodes.
        self._changed: set[str] = set()
        self._written = timeline.last_written
        # The ids on the chosen branch, once `has` has asked: the stored ones, and those added here.
        self._on_branch: tuple[set[str], set[str]] | None = None

    @property
    def tip(self) -> Node:
        self._attach_records()
        return self._tips[self._branch]

    def has(self, id: str) -> bool:
        """Whether the chosen branch has an entry."""
        if self._on_branch is None:
            stored = next(each for each in self.tip.ancestry() if each.key)
            new = {each.id for node in self.tip.since(stored) or () for each in node.records}
            self._on_branch = self._timeline.ids_up_to(stored), new
        stored_ids, added_ids = self._on_branch
        return id in stored_ids or id in added_ids

    def choose_branch_with(self, id: str) -> None:
        """Choose a branch that has this entry, if any does."""
        if self.has(id):
            return
        for name in self._candidates():
            if any(each.id == id for each in self._tips[name].latest_first()):
                self._choose(name)
                return

    def continue_after(self, id: str | None, is_next: Callable[[Record], bool]) -> None:
        """Choose a branch on which to add what comes next after the entry `id`.

        `is_next` tells which records count as such a continuation. If every branch with the entry
        has one already, fork a new branch at the entry. An `id` of `None` means the beginning.
        """
        fork_point = None
        for name in self._candidates():
            point, is_continued = _place_after(self._tips[name], id, is_next)
            if point and not is_continued:
                self._choose(name)
                return
            if fork_point is None:
                fork_point = point
        if fork_point:
            name = side_branch_name(str(uuid.uuid4()))
            self._tips[name] = fork_point
            self._choose(name)

    def add(
        self, kind: str, value: Any, entries: Sequence[NewEntry] = (), timestamp: int = 0
    ) -> Native:
        """Add a framework's value, with its readable entries, to the chosen branch."""
        native = new_native(kind, value, entries, self._written, timestamp)
        self._written = native.written
        self.add_records([self._view.prepare_for_storage(each) for each in native.records])
        return native

    def add_records(self, records: Sequence[Record]) -> None:
        self._unattached += records
        if self._on_branch:
            self._on_branch[1].update(each.id for each in records)

    def change(self, *, activate: bool = True) -> Change:
        """Return the additions as a change. With `activate`, it checks out the chosen branch."""
        self._attach_records()
        branches = {name: self._tips[name] for name in sorted(self._changed)}
        if activate and branches and self._branch != self._active:
            return Change("checkout", branches, new_head=self._branch)
        return Change("append", branches)

    def _candidates(self) -> list[str]:
        self._attach_records()
        return list(dict.fromkeys([self._branch, *self._tips]))

    def _choose(self, name: str) -> None:
        if name != self._branch:
            self._branch = name
            self._on_branch = None

    def _attach_records(self) -> None:
        if self._unattached:
            self._tips[self._branch] = self._tips[self._branch].extended(grouped(self._unattached))
            self._changed.add(self._branch)
            self._unattached = []


class Conversations(Generic[L]):
    """One framework's conversations in a store, with the timelines of those used lately."""

    def __init__(self, path: Place, framework: str, new_timeline: Callable[[], L]) -> None:
        self.store = store_at(path, framework)
        self._new_timeline = new_timeline
        self._open: OrderedDict[str, _OpenConversation[L]] = OrderedDict()

    async def name_of(self, id: object) -> str:
        """Return the name of the conversation for a framework's id.

        An id with slashes usually gives a nested name. If its conversation is already stored with
        the whole id as one part of a name, that name is kept.
        """
        name = name_for(id)
        as_one_part = part_for(id)
        if name == as_one_part or self.store.backend.is_shared_by_servers:
            return name
        try:
            self.conversation(name)
        except SessionError:  # It has too many long parts.
            return as_one_part
        is_one_part = not await self.exists(name) and await self.exists(as_one_part)
        return as_one_part if is_one_part else name

    def conversation(self, name: str) -> GitStore:
        return self._opened(name).store

    async def read(self, name: str, look: Callable[[L], T]) -> T:
        opened = self._opened(name)
        return await opened.store.backend.query(lambda view: look(opened.timeline_at(view)))

    async def write(self, name: str, rule: Callable[[L, Draft], Change]) -> Change:
        opened = self._opened(name)

        def with_draft(view: View) -> Change:
            timeline = opened.timeline_at(view)
            return rule(timeline, Draft(view, timeline))

        return await opened.store.backend.update(with_draft)

    async def start_from(
        self, source: str, target: str, choose: Callable[[L], dict[str, Node]]
    ) -> bool:
        """Create a conversation whose branches `choose` picks among the source's commits.

        Return false if it picks none, the target exists, or the source has been erased meanwhile.
        """
        tips, chosen = await self.read(source, lambda each: (each.tips, choose(each)))
        if not chosen or await self.exists(target):
            return False
        # The two conversations' folders of branches, within the framework's namespace.
        old = str(self.conversation(source).namespace).partition("/")[2]
        new = str(self.conversation(target).namespace).partition("/")[2]

        def rule(view: View) -> Change:
            is_source_intact = all(
                (view.branch(f"{old}/{name}") or view.root).descends_from(tip)
                for name, tip in tips.items()
            )
            branches = {f"{new}/{name}": tip for name, tip in chosen.items()}
            is_free = not any(map(view.branch, branches))
            return Change("append", branches if is_source_intact and is_free else {})

        change = await self.store.backend.only(source, target).update(rule)
        if change.is_empty:
            return False
        await self.conversation(target).update_info(meta={"fork": True})
        return True

    async def exists(self, name: str) -> bool:
        return await self.read(name, lambda each: bool(each.tips))

    async def names(self, prefix: str = "") -> list[str]:
        return [each for each in await self.store.names() if each and each.startswith(prefix)]

    async def purge(self, *names: str, nested: bool = False) -> None:
        if names:
            await self.store.purge(*names, missing_ok=True, nested=nested)
            self._open.clear()

    async def purge_ids(self, *ids: object) -> None:
        """Purge these ids' conversations under either form of name. Nested ones are kept."""
        names = {await self.name_of(each) for each in ids}
        if not self.store.backend.is_shared_by_servers:
            names.update(map(part_for, ids))
        await self.purge(*names)

    def _opened(self, name: str) -> "_OpenConversation[L]":
        # Removed and put back, to mark it as recently used in a way that is safe from any thread.
        opened = self._open.pop(name, None)
        if opened is None:
            opened = _OpenConversation(self.store.conversation(name), self._new_timeline)
        self._open[name] = opened
        if len(self._open) > _KEPT_OPEN:
            self._open.popitem(last=False)
        return opened


class _OpenConversation(Generic[L]):
    """One conversation's store, and its timeline as of the last read."""

    def __init__(self, store: GitStore, new_timeline: Callable[[], L]) -> None:
        self.store = store
        self._new_timeline = new_timeline
        self._timeline: L | None = None

    def timeline_at(self, view: View) -> L:
        tips = {name: tip for name in view.own_names() if (tip := view.branch(name))}
        timeline = self._timeline
        self._timeline = None  # A timeline that fails halfway must not be reused.
        if timeline is None or not timeline.is_continued_by(tips):
            timeline = self._new_timeline()
        timeline.extend(tips)
        self._timeline = timeline
        return timeline


def store_at(place: Place, framework: str, only_id: str | None = None) -> GitStore:
    """Return the store for a framework's namespace, in a folder or in another store."""
    if isinstance(place, GitStore):
        return type(place)(place.path, place.backend.for_framework(framework, only_id))
    if os.fspath(place) == ":memory:":
        raise ValueError("A Git store is kept on disk. Give it the path of a folder.")
    return git_storage(place, namespace=framework)


def _place_after(
    tip: Node, id: str | None, is_next: Callable[[Record], bool]
) -> tuple[Node | None, bool]:
    """Find where a fork after an entry would start, and whether the branch goes on from there."""
    is_continued = False
    for node in tip.ancestry():
        is_continued_in_node = False
        for record in reversed(node.records):
            if record.id == id:
                point = node.parent if is_continued_in_node else node
                return point, is_continued
            if is_next(record):
                is_continued = is_continued_in_node = True
    if id:  # The branch lacks that entry.
        return None, is_continued
    return node, is_continued  # The root.
