"""Working out what our erasures have yet to change on a remote.

A fetch brings back erased history that the remote still has. Erasures are applied to the fetched
refs at once, so the rest of a sync sees the remote as `push --redacted` will leave it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.fetched_refs import FetchedRefs, refs_from_fetch, texts_in_commit
from apeira_gitstore.erasure.incoming import stage_hidden
from apeira_gitstore.erasure.local_record import at_tip, digests, stage_record
from apeira_gitstore.erasure.purge_rewrite import PurgeRewrite
from apeira_gitstore.erasure.redact import TextRewrite, redact_again
from apeira_gitstore.erasure.replacement import EntryVersions, Replacement
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.erasure.selection import Coverage, refs_taken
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
    """What this clone's erasures have yet to change on a remote.

    `outdated` are the refs to replace. `remaining` has a key for each erasure that is due on the
    remote, and names for the user the branches and other work there that will keep old copies.
    `spared` are the conversations that were taken out of an expiry, being in use on the remote.
    """

    outdated: dict[str, PendingForcePush] = field(default_factory=dict)
    remaining: dict[str, set[str]] = field(default_factory=dict)
    spared: set[str] = field(default_factory=set)


def apply_to_fetched(
    history: GitHistory, remote: str, changed: Iterable[str], published: Records, with_kept: bool
) -> Outgoing:
    """Rewrite fetched refs with the erasures that were made here or that the remote lacks.

    An erasure that was finished on the remote counts only if a `changed` ref has old copies again.
    `with_kept` says that the fetch also brought the remote's work that is on no branch.
    """
    outgoing = Outgoing()
    notes = history.erasures.notes
    records = in_force(history.erasures.own())
    _reopen(history, remote, records, changed, published)

    def is_due(record: ErasureRecord) -> bool:
        note = notes.of(record.id)
        if remote in note.seen_on:
            return False
        if record.id not in published:
            return True
        return note.made_here and not published[record.id].restored_by

    due = [each for each in records if is_due(each)]
    if not due:
        return outgoing
    for record in due:
        redact_again(history.within(None), record)
    # Until a redaction is finished, its text counts in any entry, not only those that it names.
    fetched = FetchedRefs(history, refs_from_fetch(history, remote, with_kept), in_any_entry=True)
    holders = fetched.holders(due)
    for record in due:
        eraser = _Eraser(fetched, record, outgoing, is_published=record.id in published)
        if eraser.run(holders.get(record.id, set())):
            holders = fetched.holders(due)
        history.objects.discard()
    for record in due:
        if record.kind != "purge" and notes.of(record.id).made_here:
            outgoing.remaining[record.id] |= _work_on_no_branch(holders.get(record.id, set()))
    if outgoing.outdated:
        cleanup.remove_marked(history)
    return outgoing


def _work_on_no_branch(refs: Iterable[str]) -> set[str]:
    """Name the kept and detached work among some refs.

    Only a push of erasures fetches that, so a redaction's preview could not list its entries.
    """
    found = (each for each in map(parse_ref, refs) if each.kind in ("kept", "detached"))
    return {f"unbranched work of {name_of(each.name) or 'the store'}" for each in found}


def note_foreign_refs(history: GitHistory, refs: Mapping[str, Oid], outgoing: Outgoing) -> None:
    """Note the remote's tags and the like that keep old copies. No sync fetches or changes them.

    A ref whose commit is not here is noted too, since it may point into the destroyed history.
    """
    if not refs:
        return
    present = history.objects.on_disk(refs.values())
    tips = {ref: history.objects.peel(oid) for ref, oid in refs.items() if oid in present}
    absent = refs.keys() - tips.keys()
    for record in in_force(history.erasures.own()):
        if record.id in outgoing.remaining:  # It is due on this remote.
            copies = EntryVersions(history, [record])
            with_old_copies = {
                ref
                for ref, tip in tips.items()
                if tip and history.is_ours(tip) and copies.has_old_copies(tip, record)
            }
            outgoing.remaining[record.id] |= absent | with_old_copies


def _reopen(
    history: GitHistory,
    remote: str,
    records: list[ErasureRecord],
    changed: Iterable[str],
    published: Records,
) -> None:
    """Note the erasures whose entries are back on the remote, and those that lack a note."""
    notes = history.erasures.notes
    fields: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for id in {each.id for each in records} - {*notes.all(), *published}:
        # One that another clone has pushed into this store is treated as this store's own too.
        fields[id]["made_here"] = True
    for id in FetchedRefs(history, changed, in_any_entry=False).holders(records):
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
        self._fetched = fetched
        self._record = record
        self._outgoing = outgoing
        self._history = fetched.history
        self._is_published = is_published
        self._note = fetched.history.erasures.notes.of(record.id)

    def run(self, holders: set[str]) -> bool:
        """Rewrite the refs, given those with old copies. Return whether any has changed."""
        history = self._history
        record = self._record
        fetched = self._fetched
        work = self._purge if record.kind == "purge" else self._redact
        rewrite, targets, remaining = work(holders)
        unpreviewed = set()
        if record.kind != "purge":
            unpreviewed = {name for name in branch_names(targets) if not self._is_approved(name)}
        self._outgoing.remaining[record.id] = remaining | unpreviewed
        if rewrite is None or not targets:
            return False
        for ref in targets:
            if ref not in self._outgoing.outdated:
                self._outgoing.outdated[ref] = PendingForcePush(fetched.tips.get(ref))
            force_push = self._outgoing.outdated[ref]
            force_push.erasures.add(record.id)
            if not unpreviewed.isdisjoint(branch_names([ref])):
                force_push.is_previewed = False
        old = {ref: fetched.tips[ref] for ref in targets.keys() & fetched.tips}
        # Only a clone that has made the erasure, or has destroyed its own copies, destroys more.
        may_destroy = self._note.made_here or self._note.is_clean
        if may_destroy:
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
        history = self._history
        record = self._record
        fetched = self._fetched
        # A redaction within a namespace leaves the other branches as they are, here and there.
        old = {ref: fetched.tips[ref] for ref in holders if not self._is_unredacted_here(ref)}
        if not old:
            return None, {}, branch_names(holders)
        rewrite: Rewrite
        fingerprint = self._note.fingerprint
        if self._note.made_here and fingerprint:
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
        """Whether our side of a ref has one of the erasure's entries with no mark at all."""
        ours = self._fetched.ours(ref)
        if not ours:
            return False
        versions = EntryVersions(self._history, [self._record]).of(ours)
        return any(not any(marks_by_blob.values()) for marks_by_blob in versions.values())

    def _purge(self, holders: set[str]) -> tuple[Rewrite | None, Targets, set[str]]:
        """Return the rewrite, its ref updates, and the branches that have to be purged again.

        A ref that the purge covers whole is deleted. One that has gained entries keeps just those.
        One that has merged purged entries, which no preview listed, is only reported.
        """
        history = self._history
        fetched = self._fetched
        coverage_of = self._coverage_of_refs(holders)
        if self._spare_what_is_in_use(coverage_of):
            coverage_of = self._coverage_of_refs(holders)
        whole = {ref for ref, coverage in coverage_of.items() if coverage is Coverage.WHOLE}
        going = whole & fetched.differing
        going |= set(filter(self._is_earlier_work, coverage_of.keys() & fetched.differing))
        remaining = {
            ref for ref in coverage_of.keys() - going if self._remains(ref, coverage_of[ref])
        }
        kept_as_is = {ref for ref in remaining if coverage_of[ref] is Coverage.MERGED}
        logs = {ref for ref in fetched.differing if parse_ref(ref).kind in LOGS}
        edited = ((coverage_of.keys() & holders) | logs) - going - kept_as_is
        if not (going or edited):
            return None, {}, branch_names(remaining)
        tips = {ref: fetched.tips[ref] for ref in edited}
        alive = branch_names(set(fetched.contents.refs) - going)
        # The rewrite needs only the names of the other branches, so they stand as empty ones.
        staying = tips | {history.ref_names.heads + name: root.COMMIT for name in alive}
        going_tips = (fetched.tips[ref] for ref in going)
        rewrite = PurgeRewrite(history, self._record, going_tips, staying)
        targets = rewrite.ref_updates(tips) | dict.fromkeys(going)
        targets |= {ref: None for ref in edited if targets.get(ref) == root.COMMIT}
        return rewrite, targets, branch_names(remaining)

    def _coverage_of_refs(self, holders: set[str]) -> dict[str, Coverage]:
        record = self._record
        fetched = self._fetched

        def was_named(ref: str) -> bool:
            """Whether the purge meant an empty ref, and not a later one of its name."""
            if not (self._note.made_here and ref in fetched.differing):
                return False
            if not parse_ref(ref).is_branch:
                return True
            is_emptied = self._is_published and fetched.tips[ref] == root.COMMIT
            return self._is_approved(at_tip(ref, fetched.tips[ref])) and not is_emptied

        if not fetched.tips:
            return {}
        among = fetched.contents.near(record, fetched.tips, holders)
        if not among:
            return {}
        return refs_taken(
            record, fetched.contents, among, deleted_if=[Coverage.WHOLE], was_named=was_named
        )

    def _is_earlier_work(self, ref: str) -> bool:
        """Whether a ref has work on no branch that a purged conversation had before the purge.

        Only a push of erasures fetches that, so the purge could not list its entries.
        """
        record = self._record
        kind, name, _ = parse_ref(ref)
        if not (self._note.made_here and name and kind in ("kept", "detached")) or record.is_expiry:
            return False
        entries = self._history.reader.load(self._fetched.tips[ref]).all_records()
        return record.covers(f"{name}/") and all(each.timestamp < record.time for each in entries)

    def _remains(self, ref: str, coverage: Coverage) -> bool:
        """Whether a branch keeps purged entries, or others from before the purge under its name."""
        record = self._record
        parts = parse_ref(ref)
        if not parts.is_branch:
            return False
        if coverage is Coverage.MERGED:
            return not self._is_approved(parts.name)
        entries = self._history.reader.load(self._fetched.tips[ref]).all_records()
        older = {each.id for each in entries if each.timestamp < record.time} - record.entries
        if record.is_expiry or not older:
            return False
        contents = self._fetched.contents
        branches = (each for each in contents.refs if parse_ref(each).is_branch)
        others = (each for each in branches if not record.covers(contents.name(each)))
        return not contents.entries_of(others).issuperset(older)

    def _spare_what_is_in_use(self, coverage_of: Mapping[str, Coverage]) -> bool:
        """Take out of an unpublished expiry each conversation that has gained entries there."""
        history = self._history
        record = self._record
        contents = self._fetched.contents
        used = [
            ref
            for ref, coverage in coverage_of.items()
            if coverage in (Coverage.ADDED_TO, Coverage.UNLISTED) and parse_ref(ref).is_branch
            if ref in self._fetched.differing
        ]
        if not (used and record.is_expiry) or history.erasures.is_published(record.id):
            return False
        namespaces = {parse_ref(ref).namespace for ref in used}
        refs = [ref for ref in self._fetched.tips if parse_ref(ref).namespace in namespaces]
        names = digests(record, (f"{each}/" for each in namespaces))
        names |= {origin_digest(record.id, contents.origin(ref)) for ref in used}
        entries = record.entries - contents.entries_of(refs)
        record = replace(record, entries=entries, names=record.names - names)
        self._record = record
        history.transact(lambda transaction: stage_record(history, transaction, record))
        self._outgoing.spared |= set(map(name_of, namespaces))
        return True
