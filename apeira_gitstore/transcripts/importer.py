"""Writing imported conversations into a store. Blocking I/O."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

from apeira import SessionError, entry
from apeira.backend import Change, Node, Position, Record, View, branches, control, nodes_of
from apeira_gitstore.checks.scanned import Range
from apeira_gitstore.format import info
from apeira_gitstore.format.erasure_record import ErasureIndex, ErasureRecord
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.format.imported import imported_from
from apeira_gitstore.format.info import Info
from apeira_gitstore.history.changes import stage_change
from apeira_gitstore.history.erasure_records import in_force
from apeira_gitstore.history.gate import redacted
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.info_changes import stage_info
from apeira_gitstore.history.reader import oid_of
from apeira_gitstore.history.ref_names import tracking_ref
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.history.view import GitView
from apeira_gitstore.repo.refs import RefMoved
from apeira_gitstore.sources.common.conversation import MAIN, Conversation, Log
from apeira_gitstore.transcripts.imported_info import info_changes
from apeira_gitstore.transcripts.merge_import import Merged, merge_import
from apeira_gitstore.transcripts.merge_log import merge_log


class Imported(NamedTuple):
    """What importing one conversation changed. `branches` are those created or moved.

    `namespace` is relative to the store's, and empty if the branches went directly into that.
    """

    namespace: str
    entries: int
    branches: list[str]


class ErasedContent(NamedTuple):
    """What must not come back: the records of purges, and redacted texts by their erasures' ids."""

    purges: list[ErasureRecord]
    texts: dict[str, Fingerprint]

    @classmethod
    def of(cls, history: GitHistory) -> Self:
        purges = [each for each in in_force(history.erasures.known()) if each.kind == "purge"]
        return cls(purges, history.erasures.notes.fingerprints())


class Importer:
    """Stores conversations, without what has been erased. `left_out` counts that."""

    def __init__(
        self, history: GitHistory, left_out: Counter[str], elsewhere: Sequence[ErasedContent] = ()
    ) -> None:
        self.scanned: dict[str, Range] = {}  # By ref, the commits that were masked.
        self._history, self._left_out = history, left_out
        # The check at each write does not know a purge that has only been fetched.
        known = (ErasedContent.of(history), *elsewhere)
        self._purges = ErasureIndex(purge for each in known for purge in each.purges)
        self._texts_elsewhere = {id: text for each in elsewhere for id, text in each.texts.items()}

    def store_new(self, conversations: list[Conversation]) -> list[Imported | None] | None:
        """Write conversations that the store lacks in one step. `None` if that cannot be done."""
        left_out = self._left_out.copy()
        # Planned without the writers' lock. The commit fails if one of them exists by then.
        with suppress(SessionError, RefMoved), Transaction(self._history.repository) as transaction:
            outcomes = [self._stage(transaction, each) for each in conversations]
            transaction.commit()
            return outcomes
        self._left_out.clear()
        self._left_out.update(left_out)
        return None

    def store(self, conversation: Conversation) -> Imported | None:
        """Merge a conversation into its namespace. `None` if all of it has been purged."""
        self._history.inside(conversation.name).check_may_write()
        return self._history.transact(partial(self._stage, conversation=conversation))

    def store_log(self, log: Log, is_alone: bool) -> Imported | None:
        """Merge a log into its namespace. `is_alone`: only one file is imported."""
        return self._history.transact(partial(self._stage_log, log=log, is_alone=is_alone))

    def _stage_log(self, transaction: Transaction, log: Log, is_alone: bool) -> Imported | None:
        refs = transaction.before
        log = self._cleaned_log(transaction, log)
        if not log.branches:
            return None
        name = "" if _keeps_its_names(self._history.view(refs), log, is_alone) else log.name
        within = self._history.inside(name)
        within.check_may_write()
        last_tips = {each: refs.commit(within.ref_names.deleted(each)) for each in log.branches}
        deleted = {each: within.reader.load(tip) for each, tip in last_tips.items() if tip}
        change = merge_log(within.view(refs), log, deleted)
        nodes = nodes_of([*filter(None, change.branches.values()), *change.keep])
        new_records = (record for node in nodes if node.key is None for record in node.records)
        new_ids = {record.id for record in new_records if not record.is_event}
        _claim(within, transaction, change.branches)
        for folder in log.infos.keys() & {each.rpartition("/")[0] for each in change.branches}:
            _fill_in_info(within.inside(folder), transaction, log.infos[folder])
        stage_change(within, transaction, change)
        return Imported(name, len(new_ids), list(change.branches))

    def _cleaned_log(self, transaction: Transaction, log: Log) -> Log:
        """Return a log without what is erased. If its head goes, the first branch takes over."""
        unnamed = [each for each in (*log.kept, log.head) if isinstance(each, Node)]
        copies = self._without_erased(transaction, log.name, [*log.branches.values(), *unnamed])
        named = {name: copies[tip] for name, tip in log.branches.items() if tip in copies}
        kept = tuple(copies[tip] for tip in log.kept if tip in copies)
        head: Position = next(iter(named), MAIN)
        if isinstance(log.head, Node):
            head = copies.get(log.head, head)
        elif log.head in named:
            head = log.head
        return replace(log, branches=named, head=head, kept=kept)

    def _stage(self, transaction: Transaction, conversation: Conversation) -> Imported | None:
        conversation = self._cleaned(transaction, conversation)
        if not conversation.tips:
            return None
        history = self._history.inside(conversation.name)
        view = history.view(transaction.before)
        stored = view.conversation
        named = stored.branches()
        unnamed = [*view.kept(), *_deleted_tips(history, view)]
        is_fork = _is_fork(conversation, stored.info)
        merged = merge_import(
            view.root, named, unnamed, conversation, is_fork=is_fork, sources=stored.import_marks
        )
        _claim(history, transaction, merged.branches.keys() & named)

        active = stored.checked_out() or MAIN
        is_latest = conversation.updated >= _time_of_last_import(named.get(active, view.root))
        # Outside a namespace the head is the user's checkout, which an import leaves alone.
        follows_source = is_latest and bool(stored.namespace) and _has_moved_on(view, merged)
        new_head = None
        if follows_source and (merged.current != active or not named):
            new_head = merged.current

        if named or merged.branches:
            has_added = bool(merged.branches)
            changes = info_changes(conversation, stored.info, is_latest, has_added=has_added)
            times = (record.timestamp for tip in conversation.tips for record in tip.records)
            stage_info(history, transaction, changes, max(times, default=0))
        is_append = not new_head and merged.branches.keys() <= named.keys()
        change = Change("append" if is_append else "import", merged.branches, new_head=new_head)
        staged = stage_change(history, transaction, change)
        if conversation.is_masked:
            ranges = dict(_scanned_ranges(history, conversation, change, staged))
            transaction.afterwards(partial(self.scanned.update, ranges))
        changed_branches = list(merged.branches)
        if new_head and not changed_branches:
            changed_branches = [new_head]
        return Imported(conversation.name, merged.new_entries, changed_branches)

    def _cleaned(self, transaction: Transaction, conversation: Conversation) -> Conversation:
        copies = self._without_erased(transaction, conversation.name, conversation.tips)
        has_changed = any(copies.get(tip) is not tip for tip in conversation.tips)
        if has_changed and any(
            self._purges_of(transaction, e) for e in nodes_of(conversation.tips)
        ):
            conversation = replace(conversation, title=None)  # It may sum up what is gone.
        if self._texts_elsewhere:  # This store's own are taken out as the title is written.
            about = Record.of(entry(info.TYPE, [conversation.title, conversation.meta]))
            title, meta = redacted(about, self._texts_elsewhere).value
            conversation = replace(conversation, title=title, meta=meta)
        return replace(conversation, tips=list(filter(None, map(copies.get, conversation.tips))))

    def _without_erased(
        self, transaction: Transaction, name: str, tips: list[Node]
    ) -> Mapping[Node, Node]:
        """Map each tip to a copy without what is erased, unless that leaves nothing of it.

        What follows a purged entry goes with it. What follows an expired one is new work.
        """
        gate = self._history.erasures.gate(transaction.before)
        texts = self._texts_elsewhere | gate.texts
        if not (texts or gate.index.records or self._purges.records):
            return {tip: tip for tip in tips}
        namespace = self._history.ref_names.folder + name
        copies: dict[Node, Node] = {}
        expired: set[Node] = set()
        for node in nodes_of(tips):
            if node.parent and node.parent not in copies:
                continue
            parent = copies[node.parent] if node.parent else None
            purges = self._purges_of(transaction, node)
            if not purges:
                copies[node] = Node(parent, tuple(redacted(each, texts) for each in node.records))
            elif all(each.is_expiry or each.expired(namespace) for each in purges):
                copies[node] = parent or Node(None, ())
                expired.add(node)
        left = {tip: copies[tip] for tip in tips if tip in copies and tip not in expired}
        purged = set(tips) - left.keys()
        if purged:
            self._left_out["branch that was purged from this store"] += len(purged)
        return left

    def _purges_of(self, transaction: Transaction, node: Node) -> list[ErasureRecord]:
        indexes = self._purges, self._history.erasures.gate(transaction.before).index
        found = (each for record in node.records for i in indexes for each in i.naming(record.id))
        return [each for each in found if each.kind == "purge"]


def _scanned_ranges(
    history: GitHistory, conversation: Conversation, change: Change, staged: Change
) -> Iterator[tuple[str, Range]]:
    """Yield each branch's new commits, unless they copy an entry that was stored unmasked."""
    masked = {id(record) for node in nodes_of(conversation.tips) for record in node.records}
    for name, tip in change.branches.items():
        while tip and tip.parent and not tip.key and masked.issuperset(map(id, tip.records)):
            tip = tip.parent
        end = staged.branches[name]
        if tip and tip.key and end:
            yield history.ref_names.branches + name, (oid_of(tip), oid_of(end))


def _fill_in_info(history: GitHistory, transaction: Transaction, exported: dict[str, Any]) -> None:
    """Give a conversation the title and the metadata from an export, where it has none."""
    stored = history.conversation(transaction.before).info
    changes = {"meta": {k: v for k, v in exported["meta"].items() if k not in stored.meta}}
    if stored.title is None and "title" in exported:
        changes["title"] = exported["title"]
    stage_info(history, transaction, changes, imported_at=0)


def _deleted_tips(history: GitHistory, view: GitView) -> Iterator[Node]:
    """Yield the last tips of the branches that were deleted, here or on a remote."""
    names = history.ref_names
    refs = [names.deleted(name) for name in {MAIN, *_deleted_names(view)}]
    dropped = view.conversation.listed_names - {*view.conversation.branch_names, "HEAD"}
    for remote in view.refs.remotes:
        refs += (names.tracking(remote) + name for name in dropped)
        if names.namespace:
            trash = tracking_ref(names.trash, remote)
            refs += (trash + name for name in history.names_under(trash))
    tips = (tip for tip in map(view.refs.commit, refs) if tip and history.is_ours(tip))
    return map(history.reader.load, tips)


def _deleted_names(view: GitView) -> Iterator[str]:
    """Yield the branches that were deleted here, or through a namespace that encloses this one."""
    parts = view.conversation.namespace.split("/")
    for depth in range(len(parts) + 1):
        enclosing = view.conversation.at("/".join(parts[:depth]))
        for each in enclosing.log().latest_first():
            if each.type == control.DELETE:
                full_name = enclosing.ref_names.folder + each.value["name"]
                if full_name.startswith(view.ref_names.folder):
                    yield full_name.removeprefix(view.ref_names.folder)


def _is_fork(conversation: Conversation, info: Info) -> bool:
    """Whether a file is a new session that shares the start of a stored one, and no resumption."""
    sessions = info.meta.get("sessions")
    if not isinstance(sessions, list) or conversation.session is None or conversation.branch:
        return False
    return conversation.session not in sessions


def _has_moved_on(view: GitView, merged: Merged) -> bool:
    """Whether the source has added to its current line, or has switched since the last import."""
    checkouts = (
        each.value for each in view.operations().latest_first() if each.type == control.CHECKOUT
    )
    imported = (
        each["target"].get("name") for each in checkouts if each.get("operation") == "import"
    )
    return merged.current in merged.branches or merged.current != next(imported, MAIN)


def _time_of_last_import(tip: Node) -> int:
    imported = (each for each in tip.latest_first() if not each.is_event and imported_from(each))
    return next((each.timestamp for each in imported), 0)


def _claim(history: GitHistory, transaction: Transaction, names: Iterable[str]) -> None:
    for name in names:
        if not transaction.claim(history.ref_names.folder + name):
            raise SessionError("busy", f"A turn is running on {name!r}. Import again later.")


def _keeps_its_names(view: View, log: Log, is_alone: bool) -> bool:
    """Whether a log needs no namespace: it came from here, or is the store's only conversation."""
    tips = [view.branch(name) for name in log.branches]
    ids = {record.id for node in nodes_of(log.branches.values()) for record in node.records}
    if any(record.id in ids for node in nodes_of(filter(None, tips)) for record in node.records):
        return True
    return is_alone and not any(tip.target_id for tip in branches(view).values())
