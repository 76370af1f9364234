"""Working out what our erasures have yet to change on a remote.

A fetch brings back erased history that the remote still has. Erasures are applied to the fetched
refs at once, so the rest of a sync sees the remote as `push --redacted` will leave it.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.erase import ErasureOptions, ErasurePlan, erase
from apeira_gitstore.erasure.incoming import hide
from apeira_gitstore.erasure.purge_rewrite import PurgeRewrite, refs_named_after
from apeira_gitstore.erasure.redact import TextRewrite
from apeira_gitstore.erasure.replacement import EntryVersions, Replacement
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format import files, root
from apeira_gitstore.format.erasure_record import ErasureRecord, name_digest
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.history.commits import commits_beyond, entry_ids, oldest_first, versions_in
from apeira_gitstore.history.erasure_log import texts_in
from apeira_gitstore.history.erasure_records import Records, in_force
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import LOGS, branch_names, parse_ref, remote_ref
from apeira_gitstore.history.transaction import Targets, Transaction
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot


@dataclass
class Outdated:
    """A fetched ref that was rewritten here. `on_remote` is what the remote really has."""

    on_remote: Oid | None
    erasures: set[str] = field(default_factory=set)
    is_previewed: bool = True


@dataclass
class Outgoing:
    """Changes due on a remote. `remaining` lists, by erasure, branches that keep old copies."""

    outdated: dict[str, Outdated] = field(default_factory=dict)
    remaining: dict[str, set[str]] = field(default_factory=dict)


def apply_to_fetched(
    history: GitHistory, remote: str, fetched: Iterable[str], published: Records
) -> Outgoing:
    """Rewrite fetched refs with the erasures that were made here or that the remote lacks."""
    outgoing, refs, log = Outgoing(), set(fetched), history.erasure_log
    for record in in_force(history.erasures.own()):
        theirs = published.get(record.id)
        if theirs is None or (log.note(record.id).made_here and not theirs.restored_by):
            if log.note(record.id).made_here and remote not in log.note(record.id).finished_on:
                _redact_again(history.within(None), record)
            refs |= _FetchedRefsEraser(history.within(None), record, refs).run(outgoing)
            history.objects.discard()
    return outgoing


def _redact_again(history: GitHistory, record: ErasureRecord) -> None:
    """Redact the previewed branches again, if a plain `git pull` has brought the text back."""
    note, heads = history.erasure_log.note(record.id), history.ref_names.heads
    if not note.fingerprint:
        return
    branches = history.tips_under(heads).items()
    tips = {heads + n: t for n, t in branches if name_digest(record.id, n) in note.previewed}
    texts = {
        text
        for each in versions_in(
            history, oldest_first(history, filter(history.is_ours, tips.values()))
        )
        if record.names_entry(each.entry_id) and (entry := files.entry_in(each.path, each.content))
        for text in texts_in(note.fingerprint, entry)
    }
    if texts:

        def make_plan(now: RefSnapshot) -> ErasurePlan:
            current = {ref: tip for ref in tips if (tip := now.commit(ref))}
            rewrite = TextRewrite(history, record.mark, texts, only=record)
            return ErasurePlan(record.id, rewrite, current, lambda _: {})

        erase(history, make_plan, ErasureOptions())


class _FetchedRefsEraser:
    """Applies one erasure to the fetched refs that differ from ours."""

    def __init__(self, history: GitHistory, record: ErasureRecord, refs: set[str]) -> None:
        self._history, self._record = history, record
        self._note = history.erasure_log.note(record.id)
        self._refs = now = history.snapshot()
        self._copies = EntryVersions(history, [record])
        tips = {ref: tip for ref in sorted(refs) if (tip := now.commit(ref))}
        self._fetched = {ref: tip for ref, tip in tips.items() if tip != self._ours(ref)}

    def run(self, outgoing: Outgoing) -> set[str]:
        """Rewrite the refs, note them in `outgoing`, and return those that changed."""
        history, record = self._history, self._record
        rewrite, targets, remaining = self._purge() if record.kind == "purge" else self._redact()
        unpreviewed = {
            name
            for name in branch_names(targets)
            if name_digest(record.id, name) not in self._note.previewed and record.kind != "purge"
        }
        outgoing.remaining[record.id] = remaining | unpreviewed
        if rewrite is None or not targets:
            return set()
        for ref in targets:
            outdated = outgoing.outdated.setdefault(ref, Outdated(self._refs.commit(ref)))
            outdated.erasures.add(record.id)
            outdated.is_previewed &= unpreviewed.isdisjoint(branch_names([ref]))
        old = {ref: tip for ref, tip in self._fetched.items() if ref in targets}
        if may_destroy := self._note.is_accepted or self._note.made_here:
            rewrite.run(old.values())
        replaced = rewrite.replaced_objects() if may_destroy else set()

        def plan(transaction: Transaction) -> None:
            history.erasure_log.mark_for_removal(replaced)
            hidden = {} if may_destroy else hide(history, record, old)
            with history.erasure_log.changing(record.id) as note:
                note.previewed = self._note.previewed
                digests = (name_digest(record.id, name) for name in unpreviewed)
                note.unpreviewed = sorted({*note.unpreviewed, *digests})
            transaction.update(hidden | targets)
            if may_destroy:
                transaction.afterwards(partial(cleanup.rewrite_reflogs, history, rewrite))

        history.transact(plan)
        if may_destroy:
            cleanup.remove_marked(history)
        return set(targets)

    def _redact(self) -> tuple[Rewrite | None, Targets, set[str]]:
        """Return the rewrite, its ref updates, and the branches that keep old copies."""
        history, record = self._history, self._record
        # A redaction within a namespace leaves the other branches as they are, here and there.
        holders = {ref: tip for ref, tip in self._fetched.items() if self._erased_content_in(ref)}
        old = {r: t for r, t in holders.items() if not self._is_unredacted_here(r)}
        if not old:
            return None, {}, branch_names(holders)
        rewrite: Rewrite
        if self._note.made_here:
            texts = {text for ref in old for text in self._erased_content_in(ref)}
            rewrite = TextRewrite(history, record.mark, texts, only=record)
        else:
            own = [tip for ref, tip in history.tips().items() if parse_ref(ref).remote is None]
            rewrite = Replacement(history, [record], own)
        targets = rewrite.ref_updates(old)
        return rewrite, targets, branch_names(holders.keys() - targets.keys())

    def _erased_content_in(self, ref: str) -> set[str]:
        """Find redacted texts, or else ids of old copies, in the commits that only `ref` has."""
        history, fingerprint = self._history, self._note.fingerprint
        commits = commits_beyond(history, self._fetched[ref], self._ours(ref))
        if self._note.made_here and fingerprint:
            return {text for commit in commits for text in _texts_in(history, commit, fingerprint)}
        versions = versions_in(history, commits)
        return {
            str(v.entry_id) for v in versions if self._record.is_old_copy(v.entry_id, v.content)
        }

    def _is_unredacted_here(self, ref: str) -> bool:
        ours = self._ours(ref)
        versions = self._copies.of(ours).values() if ours else ()
        return any(not any(each.values()) for each in versions)

    def _purge(self) -> tuple[Rewrite | None, Targets, set[str]]:
        """Return the rewrite, its ref updates, and the branches that merged purged entries."""
        history, record, fetched = self._history, self._record, self._fetched
        holders = {ref for ref in fetched if self._erased_content_in(ref)}
        covered = {
            ref for ref in fetched if (i := parse_ref(ref)).is_branch and record.covers(i.name)
        }
        remote = next((parse_ref(ref).remote for ref in fetched), None)
        is_first = self._note.made_here and remote not in self._note.finished_on
        merged = {ref for ref in holders - covered if parse_ref(ref).is_branch}
        if not (is_first or holders - merged):
            return None, {}, branch_names(merged)

        tips = history.tips(self._refs)
        covered &= fetched.keys() if is_first else holders
        others = {ref: tip for ref, tip in tips.items() if parse_ref(ref).is_branch}
        elsewhere = entry_ids(
            self._history,
            (t for ref, t in others.items() if not record.covers(parse_ref(ref).name)),
        )

        def is_emptied(ref: str) -> bool:
            own = (
                ()
                if parse_ref(ref).kind in LOGS
                else entry_ids(self._history, [fetched[ref]]) - elsewhere
            )
            return all(map(record.names_entry, own))

        going = set(filter(is_emptied, covered))
        private = refs_named_after(record, fetched, branch_names(others.keys() - going))
        going |= set(filter(is_emptied, private | holders - merged))
        # Whoever changed it last, a title does not outlive its conversation.
        going |= {ref for ref in private if parse_ref(ref).kind == "info"}
        staying = {ref: tip for ref, tip in tips.items() if ref not in going}
        edited = {
            ref: fetched[ref]
            for ref in fetched.keys() - going - merged
            if ref in holders or parse_ref(ref).kind in LOGS
        }
        rewrite = PurgeRewrite(history, record, map(fetched.__getitem__, going), staying)
        targets = rewrite.ref_updates(edited) | dict.fromkeys(going)
        targets |= {r: None for r in edited if targets.get(r) == root.COMMIT}
        return rewrite, targets, branch_names(merged)

    def _ours(self, ref: str) -> Oid | None:
        """Return the tip of the local ref that corresponds to a fetched one."""
        info = parse_ref(ref)
        heads = self._history.ref_names.heads
        return self._refs.commit(heads + info.name if info.is_branch else remote_ref(ref))


def _texts_in(history: GitHistory, commit: Oid, fingerprint: Fingerprint) -> set[str]:
    found = fingerprint.find(history.objects.commit_text(commit).message)
    for path, _, content, _ in versions_in(history, [commit]):
        entry = files.entry_in(path, content)
        found |= texts_in(fingerprint, entry) if entry else fingerprint.find(content)
    return found
