"""Writing imported conversations into a store. Blocking I/O."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

from apeira import SessionError, entry
from apeira.backend import Change, Node, Record, View, branches, control, nodes_of
from apeira_gitstore.format import info
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.format.imported import imported_from
from apeira_gitstore.format.info import Info
from apeira_gitstore.history.changes import stage_change
from apeira_gitstore.history.erasure_log import redacted
from apeira_gitstore.history.erasure_records import in_force
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.info_changes import stage_info
from apeira_gitstore.history.ref_names import tracking_ref
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.history.view import GitView
from apeira_gitstore.repo.refs import RefMoved
from apeira_gitstore.transcripts.conversation import MAIN, Conversation, Log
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


class Erasures(NamedTuple):
    """What must not come back: the records of purges, and redacted texts by their erasures' ids."""

    purges: list[ErasureRecord]
    texts: dict[str, Fingerprint]

    @classmethod
    def of(cls, history: GitHistory, *, made_here: bool = False) -> Self:
        purges = [each for each in in_force(history.erasures.known()) if each.kind == "purge"]
        return cls(purges, history.erasure_log.fingerprints(made_here=made_here))


class Importer:
    """Stores conversations, without what has been erased. `left_out` counts that."""

    def __init__(
        self, history: GitHistory, left_out: Counter[str], elsewhere: Sequence[Erasures] = ()
    ) -> None:
        self._history, self._left_out = history, left_out
        own = Erasures.of(history, made_here=True)
        self._purges = [purge for each in (own, *elsewhere) for purge in each.purges]
        self._texts_elsewhere = {id: text for each in elsewhere for id, text in each.texts.items()}

    def store_new(self, conversations: list[Conversation]) -> list[Imported | None] | None:
        """Write conversations that the store lacks in one step. `None` if that cannot be done."""
        left_out = self._left_out.copy()
        # Planned without the writers' lock. The commit fails if one of them exists by then.
        with suppress(SessionError, RefMoved), Transaction(self._history.repository) as transaction:
            outcomes = [
                self._stage(transaction, each) if each.tips else None
                for each in map(self._without_erased, conversations)
            ]
            transaction.commit()
            return [each and self._cache(each) for each in outcomes]
        self._left_out.clear()
        self._left_out.update(left_out)
        return None

    def store(self, conversation: Conversation) -> Imported | None:
        """Merge a conversation into its namespace. `None` if all of it has been purged."""
        if not (conversation := self._without_erased(conversation)).tips:
            return None
        self._history.inside(conversation.name).check_may_write()
        return self._cache(self._history.transact(partial(self._stage, conversation=conversation)))

    def store_log(self, log: Log, is_alone: bool) -> Imported | None:
        """Merge a log into its namespace. `is_alone`: only one file is imported."""
        loose = [each for each in (*log.kept, log.head) if isinstance(each, Node)]
        clean = self._cleaner([*log.branches.values(), *loose])
        named = {name: tip for name, each in log.branches.items() if (tip := clean(each))}
        if not named:
            return None
        head = clean(log.head) if isinstance(log.head, Node) else log.head in named and log.head
        log = Log(
            log.name, named, head or next(iter(named)), tuple(filter(None, map(clean, log.kept)))
        )
        name = "" if _keeps_its_names(self._history.view(), log, is_alone) else log.name
        within = self._history.inside(name)

        def plan(transaction: Transaction) -> Imported:
            now = transaction.before
            last = {each: now.commit(within.ref_names.deleted(each)) for each in named}
            deleted = {each: within.reader.load(tip) for each, tip in last.items() if tip}
            change = merge_log(within.view(now), log, deleted)
            nodes = nodes_of([*filter(None, change.branches.values()), *change.keep])
            new = {r.id for n in nodes if n.key is None for r in n.records if not r.is_event}
            _claim(within, transaction, change.branches)
            stage_change(within, transaction, change)
            return Imported(name, len(new), list(change.branches))

        within.check_may_write()
        return self._cache(within.transact(plan))

    def _cache(self, outcome: Imported) -> Imported:
        """Save the moved branches in the disk cache while they are still loaded."""
        view = self._history.inside(outcome.namespace).view()
        for tip in filter(None, map(view.branch, outcome.branches)):
            self._history.reader.checkpoint(tip)
        return outcome

    def _stage(self, transaction: Transaction, conversation: Conversation) -> Imported:
        history = self._history.inside(conversation.name)
        view = history.view(transaction.before)
        stored = view.conversation
        named, unnamed = stored.branches(), [*view.kept(), *_deleted_tips(history, view)]
        is_fork = _is_fork(conversation, stored.info)
        merged = merge_import(
            view.root, named, unnamed, conversation, is_fork=is_fork, sources=stored.import_marks
        )
        _claim(history, transaction, merged.branches.keys() & named)
        active = stored.checked_out() or MAIN
        is_latest = conversation.updated >= _time_of_last_import(named.get(active, view.root))
        # Outside a namespace, the head is the user's checkout.
        follows = is_latest and stored.namespace and _has_moved_on(view, merged)
        head = merged.current if follows and (merged.current != active or not named) else None
        if named or merged.branches:
            has_added = bool(merged.branches)
            changes = info_changes(conversation, stored.info, is_latest, has_added=has_added)
            last = max((r.timestamp for tip in conversation.tips for r in tip.records), default=0)
            stage_info(history, transaction, changes, last)
        is_append = not head and merged.branches.keys() <= named.keys()
        change = Change("append" if is_append else "import", merged.branches, new_head=head)
        stage_change(history, transaction, change)
        moved = list(merged.branches or filter(None, [head]))
        return Imported(conversation.name, merged.new_entries, moved)

    def _without_erased(self, conversation: Conversation) -> Conversation:
        tips = filter(None, map(self._cleaner(conversation.tips), conversation.tips))
        if self._texts_elsewhere:  # This store's own are taken out as the title is written.
            about = Record.of(entry(info.TYPE, [conversation.title, conversation.meta]))
            title, meta = redacted(about, self._texts_elsewhere).value
            conversation = replace(conversation, title=title, meta=meta)
        return replace(conversation, tips=list(tips))

    def _redacted_texts(self) -> dict[str, Fingerprint]:
        return self._texts_elsewhere | self._history.erasure_log.fingerprints(made_here=True)

    def _cleaner(self, tips: list[Node]) -> Callable[[Node], Node | None]:
        """Return a function that gives a tip without redacted text, or `None` if it was purged."""
        copies = dict[Node | None, Node | None]({None: None})
        if not ((texts := self._redacted_texts()) or self._purges):
            return lambda tip: tip
        for node in nodes_of(tips):
            is_purged = any(p.names_entry(r.id) for p in self._purges for r in node.records)
            if not is_purged and node.parent in copies:
                records = tuple(redacted(each, texts) for each in node.records)
                copies[node] = Node(copies[node.parent], records)
        self._left_out.update(
            ["branch that was purged from this store"] * sum(t not in copies for t in tips)
        )
        return copies.get


def _deleted_tips(history: GitHistory, view: GitView) -> Iterator[Node]:
    names = history.ref_names
    deletions = (each for each in view.operations().latest_first() if each.type == control.DELETE)
    refs = [names.deleted(name) for name in {MAIN, *(each.value["name"] for each in deletions)}]
    dropped = view.conversation.listed_names - {*view.conversation.branch_names, "HEAD"}
    for remote in view.refs.remotes:
        refs += (names.tracking(remote) + name for name in dropped)
        if names.namespace:
            trash = tracking_ref(names.trash, remote)
            refs += (trash + name for name in history.names_under(trash))
    tips = (tip for tip in map(view.refs.commit, refs) if tip and history.is_ours(tip))
    return map(history.reader.load, tips)


def _is_fork(conversation: Conversation, info: Info) -> bool:
    sessions = info.meta.get("sessions")
    is_known = not isinstance(sessions, list) or conversation.session in sessions
    return not (is_known or conversation.branch or conversation.session is None)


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
