"""Working out what our erasures have yet to change on a remote.

A fetch brings back erased history that the remote still has. Erasures are applied to the fetched
refs at once, so the rest of a sync sees the remote as `push --redacted` will leave it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.fetched import FetchedRefs, mirrors, texts_in_commit
from apeira_gitstore.erasure.incoming import stage_hidden
from apeira_gitstore.erasure.local_record import at_tip, digests, stage_record
from apeira_gitstore.erasure.purge_rewrite import PurgeRewrite
from apeira_gitstore.erasure.redact import TextRewrite, redact_again
from apeira_gitstore.erasure.replacement import EntryVersions, Replacement
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.erasure.selection import Share, refs_taken
from apeira_gitstore.format import root
from apeira_gitstore.format.erasure_record import (
    ErasureRecord,
    name_digest,
    origin_digest,
)
from apeira_gitstore.history.conversation_names import name_of
from apeira_gitstore.history.erasure_records import Records, in_force
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import LOGS, branch_names, parse_ref
from apeira_gitstore.history.transaction import Targets, Transaction
from apeira_gitstore.repo.objects import Oid


@dataclass
class PendingForcePush:
    """A fetched ref that was rewritten here. `on_remote` is what the remote really has."""

    on_remote: Oid | None
    erasures: set[str] = field(default_factory=set)
    is_previewed: bool = True


@dataclass
class Outgoing:
    """Changes due on a remote. `remaining` lists, by erasure, branches that keep old copies.

    `spared` are the conversations that an expiry has given back, as the remote shows them in use.
    """

    outdated: dict[str, PendingForcePush] = field(default_factory=dict)
    remaining: dict[str, set[str]] = field(default_factory=dict)
    spared: set[str] = field(default_factory=set)


def apply_to_fetched(
    history: GitHistory, remote: str, changed: Iterable[str], published: Records, with_kept: bool
) -> Outgoing:
    """Rewrite fetched refs with the erasures that were made here or that the remote lacks.

    An erasure that the remote has been seen without counts only if a `changed` ref has it again.
    """
    outgoing, notes = Outgoing(), history.erasures.notes
    records = in_force(history.erasures.own())
    _reopen(history, remote, records, changed, published)
    due = [
        each
        for each in records
        if remote not in notes.of(each.id).seen_on
        if each.id not in published
        or (notes.of(each.id).made_here and not published[each.id].restored_by)
    ]
    if not due:
        return outgoing
    for record in due:
        redact_again(history.within(None), record)
    fetched = FetchedRefs(history, mirrors(history, remote, with_kept), searches=True)
    holders = fetched.holders(due)
    for record in due:
        eraser = _Eraser(fetched, record, outgoing, is_published=record.id in published)
        if eraser.run(holders.get(record.id, set())):
            holders = fetched.holders(due)
        history.objects.discard()
    if outgoing.outdated:
        cleanup.remove_marked(history)
    return outgoing


def note_foreign_refs(history: GitHistory, refs: Mapping[str, Oid], outgoing: Outgoing) -> None:
    """Note the remote's tags and the like that keep old copies. No sync fetches or changes them.

    One whose commit is not here may be on just the history that was destroyed.
    """
    present = history.objects.on_disk(refs.values())
    tips = {ref: history.objects.peel(oid) for ref, oid in refs.items() if oid in present}
    for record in in_force(history.erasures.own()) if refs else ():
        if record.id in outgoing.remaining:  # It is due on this remote.
            copies = EntryVersions(history, [record])
            outgoing.remaining[record.id] |= refs.keys() - tips.keys() | {
                ref
                for ref, tip in tips.items()
                if tip and history.is_ours(tip) and copies.has_old_copies(tip, record)
            }


def _reopen(
    history: GitHistory,
    remote: str,
    records: list[ErasureRecord],
    changed: Iterable[str],
    published: Records,
) -> None:
    """Note the erasures whose entries are back on the remote, and those that lack a note."""
    notes, fields = history.erasures.notes, defaultdict[str, dict[str, object]](dict)
    for id in {each.id for each in records} - {*notes.all(), *published}:
        fields[id]["made_here"] = True  # Or else it was pushed to this store.
    for id in FetchedRefs(history, changed, searches=False).holders(records):
        fields[id]["seen_on"] = notes.of(id).seen_on - {remote}
        fields[id]["never_sent_to"] = notes.of(id).never_sent_to - {remote}
        if id in published:
            fields[id]["is_clean"] = False
    if fields:
        history.transact(lambda transaction: notes.stage(transaction, fields))


class _Eraser:
    """Applies one erasure to the fetched refs, and notes what is due in `outgoing`."""

    def __init__(
        self, fetched: FetchedRefs, record: ErasureRecord, outgoing: Outgoing, is_published: bool
    ) -> None:
        self._fetched, self._record, self._outgoing = fetched, record, outgoing
        self._history, self._is_published = fetched.history, is_published
        self._note = fetched.history.erasures.notes.of(record.id)

    def run(self, holders: set[str]) -> bool:
        """Rewrite the refs, given those with old copies. Return whether any has changed."""
        history, record, fetched = self._history, self._record, self._fetched
        work = self._purge if record.kind == "purge" else self._redact
        rewrite, targets, remaining = work(holders)
        unpreviewed = {
            name
            for name in branch_names(targets)
            if record.kind != "purge" and not self._is_approved(name)
        }
        self._outgoing.remaining[record.id] = remaining | unpreviewed
        if rewrite is None or not targets:
            return False
        for ref in targets:
            outdated = self._outgoing.outdated.setdefault(
                ref, PendingForcePush(fetched.tips.get(ref))
            )
            outdated.erasures.add(record.id)
            outdated.is_previewed &= unpreviewed.isdisjoint(branch_names([ref]))
        old = {ref: fetched.tips[ref] for ref in targets.keys() & fetched.tips}
        if may_destroy := self._note.made_here or self._note.is_clean:
            rewrite.run(old.values())

        def plan(transaction: Transaction) -> None:
            if may_destroy:
                history.repository.removals.add(rewrite.replaced_objects(), record.id)
                transaction.afterwards(partial(cleanup.follow_rewrite, history, rewrite))
            else:
                stage_hidden(history, transaction, record, old)
            transaction.update(targets)

        history.transact(plan)
        fetched.note_moved(targets)
        return True

    def _is_approved(self, branch: str) -> bool:
        return name_digest(self._record.id, branch) in self._note.approved

    def _redact(self, holders: set[str]) -> tuple[Rewrite | None, Targets, set[str]]:
        """Return the rewrite, its ref updates, and the branches that keep old copies."""
        history, record, fetched = self._history, self._record, self._fetched
        # A redaction within a namespace leaves the other branches as they are, here and there.
        old = {ref: fetched.tips[ref] for ref in holders if not self._is_unredacted_here(ref)}
        if not old:
            return None, {}, branch_names(holders)
        rewrite: Rewrite
        if self._note.made_here and (fingerprint := self._note.fingerprint):
            commits = {commit for ref in old for commit in fetched.new_commits(ref)}
            texts = {
                text for each in commits for text in texts_in_commit(history, each, fingerprint)
            }
            rewrite = TextRewrite(history, record.mark, texts, only=record)
        else:
            own = [tip for ref, tip in history.tips().items() if parse_ref(ref).remote is None]
            rewrite = Replacement(history, [record], own)
        targets = rewrite.ref_updates(old)
        return rewrite, targets, branch_names(holders - targets.keys())

    def _is_unredacted_here(self, ref: str) -> bool:
        ours = self._fetched.ours(ref)
        versions = EntryVersions(self._history, [self._record]).of(ours).values() if ours else ()
        return any(not any(each.values()) for each in versions)

    def _purge(self, holders: set[str]) -> tuple[Rewrite | None, Targets, set[str]]:
        """Return the rewrite, its ref updates, and the branches that have to be purged again."""
        history, fetched = self._history, self._fetched
        shares = self._shares(holders)
        if self._spare_what_is_in_use(shares):
            shares = self._shares(holders)
        going = {ref for ref, share in shares.items() if share is Share.WHOLE} & fetched.differing
        going |= set(filter(self._is_earlier_work, shares.keys() & fetched.differing))
        remaining = {ref for ref in shares.keys() - going if self._remains(ref, shares[ref])}
        kept_as_is = {ref for ref in remaining if shares[ref] is Share.MERGED}
        logs = {ref for ref in fetched.differing if parse_ref(ref).kind in LOGS}
        edited = (shares.keys() & holders | logs) - going - kept_as_is
        if not (going or edited):
            return None, {}, branch_names(remaining)
        tips = {ref: fetched.tips[ref] for ref in edited}
        alive = branch_names(set(fetched.contents.refs) - going)
        staying = tips | {history.ref_names.heads + name: root.COMMIT for name in alive}
        rewrite = PurgeRewrite(history, self._record, map(fetched.tips.__getitem__, going), staying)
        targets = rewrite.ref_updates(tips) | dict.fromkeys(going)
        targets |= {ref: None for ref in edited if targets.get(ref) == root.COMMIT}
        return rewrite, targets, branch_names(remaining)

    def _shares(self, holders: set[str]) -> dict[str, Share]:
        record, fetched = self._record, self._fetched

        def was_named(ref: str) -> bool:
            if not (self._note.made_here and ref in fetched.differing):
                return False
            if not parse_ref(ref).is_branch:
                return True
            is_emptied = self._is_published and fetched.tips[ref] == root.COMMIT
            return self._is_approved(at_tip(ref, fetched.tips[ref])) and not is_emptied

        among = fetched.contents.near(record, fetched.tips, holders) if fetched.tips else set()
        return (
            refs_taken(record, fetched.contents, among, [Share.WHOLE], was_named) if among else {}
        )

    def _is_earlier_work(self, ref: str) -> bool:
        """Whether a ref has work on no branch that a purged conversation had before the purge.

        Only a push of erasures fetches that, so the purge could not list its entries.
        """
        record, (kind, name, _) = self._record, parse_ref(ref)
        if not (self._note.made_here and name and kind in ("kept", "detached")) or record.is_expiry:
            return False
        entries = self._history.reader.load(self._fetched.tips[ref]).all_records()
        return record.covers(f"{name}/") and all(each.timestamp < record.time for each in entries)

    def _remains(self, ref: str, share: Share) -> bool:
        """Whether a branch keeps purged entries, or others from before the purge under its name."""
        record, parts = self._record, parse_ref(ref)
        if not parts.is_branch:
            return False
        if share is Share.MERGED:
            return not self._is_approved(parts.name)
        entries = self._history.reader.load(self._fetched.tips[ref]).all_records()
        older = {each.id for each in entries if each.timestamp < record.time} - record.entries
        if record.is_expiry or not older:
            return False
        contents = self._fetched.contents
        branches = (each for each in contents.refs if parse_ref(each).is_branch)
        others = (each for each in branches if not record.covers(contents.name(each)))
        return not contents.entries_of(others).issuperset(older)

    def _spare_what_is_in_use(self, shares: Mapping[str, Share]) -> bool:
        """Take out of an unpublished expiry each conversation that has gained entries there."""
        history, record, contents = self._history, self._record, self._fetched.contents
        used = [
            ref
            for ref, share in shares.items()
            if share in (Share.ADDED_TO, Share.UNLISTED) and parse_ref(ref).is_branch
            if ref in self._fetched.differing
        ]
        if not (used and record.is_expiry) or history.erasures.is_published(record.id):
            return False
        namespaces = {parse_ref(ref).namespace for ref in used}
        refs = [ref for ref in self._fetched.tips if parse_ref(ref).namespace in namespaces]
        names = digests(record, (f"{each}/" for each in namespaces))
        names |= {origin_digest(record.id, contents.origin(ref)) for ref in used}
        entries = record.entries - contents.entries_of(refs)
        self._record = record = replace(record, entries=entries, names=record.names - names)
        history.transact(lambda transaction: stage_record(history, transaction, record))
        self._outgoing.spared |= set(map(name_of, namespaces))
        return True
