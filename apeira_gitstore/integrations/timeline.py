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
    """An index of one conversation, kept current at the cost of what is new.

    A subclass indexes its framework's values in `note`. Use it only inside a query or a rule.
    """

    def __init__(self) -> None:
        self.tips: dict[str, Node] = {}
        self.natives: dict[str, Native] = {}
        self.last_written = 0
        self._records: dict[str, Record] = {}
        self._seen: set[Node] = set()
        self._listed: tuple[Node | None, set[str]] = None, set()

    def note(self, native: Native) -> None:
        """Index a value. It comes after all that was before it on its branch."""

    def is_continued_by(self, tips: dict[str, Node]) -> bool:
        """Whether the branches have only grown, unlike after a purge or some pulls."""
        return all(n in tips and tips[n].since(old) is not None for n, old in self.tips.items())

    def extend(self, tips: dict[str, Node]) -> None:
        self.tips = tips
        for node in nodes_of(tips.values(), self._seen):
            for record in (each for each in node.records if each.id not in self._records):
                self._records[record.id] = record
                if native := native_ending_in(record, self._records):
                    self.natives[native.id] = native
                    self.last_written = max(self.last_written, native.written)
                    self.note(native)

    def node_of(self, id: str) -> Node:
        return next(node for node in self._seen if any(each.id == id for each in node.records))

    def ids_up_to(self, tip: Node) -> set[str]:
        last, ids = self._listed
        if last is None or (new := tip.since(last)) is None:
            new, ids = tip.path(), set()
        ids.update(record.id for node in new for record in node.records)
        self._listed = tip, ids
        return ids


class Draft:
    """The additions of one write. They go to the active branch, until another is chosen."""

    def __init__(self, view: View, timeline: Timeline) -> None:
        self._view, self._timeline = view, timeline
        self._tips = dict(timeline.tips)
        head = view.head()
        self._active = head if isinstance(head, str) and head in self._tips else MAIN
        self._branch = self._active
        self._tips.setdefault(self._branch, view.root)
        self._waiting: list[Record] = []
        self._changed: set[str] = set()
        self._written = timeline.last_written
        self._on_branch: tuple[set[str], set[str]] | None = None

    @property
    def tip(self) -> Node:
        self._attach_waiting()
        return self._tips[self._branch]

    def has(self, id: str) -> bool:
        """Whether the chosen branch has an entry."""
        if self._on_branch is None:
            stored = next(each for each in self.tip.ancestry() if each.key)
            new = {each.id for node in self.tip.since(stored) or () for each in node.records}
            self._on_branch = self._timeline.ids_up_to(stored), new
        return id in self._on_branch[0] or id in self._on_branch[1]

    def choose_branch_with(self, id: str) -> None:
        """Choose a branch that has this entry, if any does."""
        if not self.has(id):
            for name in self._candidates():
                if any(each.id == id for each in self._tips[name].latest_first()):
                    return self._choose(name)
        return None

    def continue_after(self, id: str | None, is_next: Callable[[Record], bool]) -> None:
        """Choose a branch on which nothing that `is_next` follows this entry, or fork one there."""
        fork_point = None
        for name in self._candidates():
            point, is_taken = _place_after(self._tips[name], id, is_next)
            if point and not is_taken:
                return self._choose(name)
            fork_point = fork_point or point
        if fork_point:
            name = side_branch_name(str(uuid.uuid4()))
            self._tips[name] = fork_point
            self._choose(name)
        return None

    def add(
        self, kind: str, value: Any, entries: Sequence[NewEntry] = (), timestamp: int = 0
    ) -> Native:
        native = new_native(kind, value, entries, self._written, timestamp)
        self._written = native.written
        self.add_records([self._view.prepare_for_storage(each) for each in native.records])
        return native

    def add_records(self, records: Sequence[Record]) -> None:
        self._waiting += records
        if self._on_branch:
            self._on_branch[1].update(each.id for each in records)

    def change(self, *, activate: bool = True) -> Change:
        self._attach_waiting()
        branches = {name: self._tips[name] for name in sorted(self._changed)}
        if activate and branches and self._branch != self._active:
            return Change("checkout", branches, new_head=self._branch)
        return Change("append", branches)

    def _candidates(self) -> list[str]:
        self._attach_waiting()
        return list(dict.fromkeys([self._branch, *self._tips]))

    def _choose(self, name: str) -> None:
        if name != self._branch:
            self._branch, self._on_branch = name, None

    def _attach_waiting(self) -> None:
        if self._waiting:
            self._tips[self._branch] = self._tips[self._branch].extended(grouped(self._waiting))
            self._changed.add(self._branch)
            self._waiting = []


class Conversations(Generic[L]):
    """One framework's conversations in a store, with the timelines of those used lately."""

    def __init__(self, path: Place, framework: str, new_timeline: Callable[[], L]) -> None:
        self.store = store_at(path, framework)
        self._new_timeline = new_timeline
        self._open: OrderedDict[str, _Open[L]] = OrderedDict()

    async def name_of(self, id: object) -> str:
        """Return the name of an id's conversation. One that is stored as a single part stays so."""
        name, as_one_part = name_for(id), part_for(id)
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
        old, new = (str(self.conversation(e).namespace).partition("/")[2] for e in (source, target))

        def rule(view: View) -> Change:
            is_whole = all(
                (view.branch(f"{old}/{name}") or view.root).descends_from(tip)
                for name, tip in tips.items()
            )
            branches = {f"{new}/{name}": tip for name, tip in chosen.items()}
            is_free = not any(map(view.branch, branches))
            return Change("append", branches if is_whole and is_free else {})

        if (await self.store.backend.only(source, target).update(rule)).is_empty:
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
        """Purge the conversations of these ids, however they are spelt, and none inside them."""
        older = () if self.store.backend.is_shared_by_servers else map(part_for, ids)
        await self.purge(*{*older, *[await self.name_of(each) for each in ids]})

    def _opened(self, name: str) -> "_Open[L]":
        # Removed and put back, which is safe from any thread.
        opened = self._open.pop(name, None)
        opened = self._open[name] = opened or _Open(
            self.store.conversation(name), self._new_timeline
        )
        if len(self._open) > _KEPT_OPEN:
            self._open.popitem(last=False)
        return opened


class _Open(Generic[L]):
    def __init__(self, store: GitStore, new_timeline: Callable[[], L]) -> None:
        self.store, self._new_timeline = store, new_timeline
        self._timeline: L | None = None

    def timeline_at(self, view: View) -> L:
        tips = {name: tip for name in view.own_names() if (tip := view.branch(name))}
        timeline, self._timeline = self._timeline, None  # One that fails halfway is not kept.
        if timeline is None or not timeline.is_continued_by(tips):
            timeline = self._new_timeline()
        timeline.extend(tips)
        self._timeline = timeline
        return timeline


def store_at(place: Place, framework: str, only_id: str | None = None) -> GitStore:
    if isinstance(place, GitStore):
        return type(place)(place.path, place.backend.for_framework(framework, only_id))
    if os.fspath(place) == ":memory:":
        raise ValueError("A Git store is kept on disk. Give it the path of a folder.")
    return git_storage(place, namespace=framework)


def _place_after(
    tip: Node, id: str | None, is_next: Callable[[Record], bool]
) -> tuple[Node | None, bool]:
    """Find where a fork after an entry would start, and whether the branch goes on from there."""
    is_taken = False
    for node in tip.ancestry():
        is_taken_in_node = False
        for record in reversed(node.records):
            if record.id == id:
                return node.parent if is_taken_in_node else node, is_taken
            if is_next(record):
                is_taken = is_taken_in_node = True
    return None if id else node, is_taken
