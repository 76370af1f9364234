"""The push step of a sync: checking updates, ordering them and recording the results."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from apeira_gitstore.checks.push_check import PushCheck
from apeira_gitstore.format.erasure_record import name_digest
from apeira_gitstore.format.redaction import marks_in
from apeira_gitstore.history.erasure_records import read_records
from apeira_gitstore.history.git_history import GitHistory, RunBlocking, Targets
from apeira_gitstore.history.ref_names import (
    ERASURES,
    INFO,
    OUTGOING,
    RefNames,
    parse_ref,
    remote_ref,
    tracking_ref,
)
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync import kept
from apeira_gitstore.sync.active_branch import exchange_active
from apeira_gitstore.sync.branch_status import Agreement, entries_gained
from apeira_gitstore.sync.deletions import Removal, trash_ref
from apeira_gitstore.sync.fetching import Fetched
from apeira_gitstore.sync.info import unsent_info
from apeira_gitstore.sync.remote import Remote, Update
from apeira_gitstore.sync.report import Tallies

PUSH_REDACTED_FIRST = "The remote still holds what was erased here. Run `apeira push --redacted`."
BULK_FROM = 100

_LOST_A_RACE = (
    "fetch first",
    "non-fast-forward",
    "cannot lock ref",
    "incorrect old value",
    "stale info",
)
_ADVICE = {
    "shallow": "Run `git fetch --unshallow` from a full clone",
    "current branch": "Make another branch the host's default, then push again",
    "denying non-fast-forward": "Allow forced pushes on the host, then push again",
}


@dataclass(frozen=True)
class BranchPush:
    """A branch's new tip for the remote. With a `removal`, its old tip goes to the trash."""

    new: Oid | None
    theirs: Oid | None
    removal: Removal | None = None


class Sender:
    """Pushes erasure records, then branches, then deletions, so that a kill midway is harmless."""

    def __init__(
        self, run: RunBlocking, remote: Remote, names: RefNames, fetched: Fetched, tallies: Tallies
    ) -> None:
        self.has_lost_a_race = False
        self.sent_erasures: set[str] = set()
        self._run, self._remote, self._names, self._tallies = run, remote, names, tallies
        self._published, self._outdated = fetched.published, fetched.outgoing.outdated
        self._branches: dict[str, BranchPush] = {}
        self._before: dict[str, Oid | None] = {}  # The base of each update, to count entries sent.

    async def send(
        self, branches: dict[str, BranchPush], *, with_kept: bool, redacted: bool
    ) -> None:
        self._branches = branches
        plan = partial(self._plan, with_kept=with_kept, redacted=redacted)
        records, updates = await self._run(plan)
        if len(await self._push(records)) < len(records) and redacted:
            return
        removals = {self._branch_ref(name): name for name, it in branches.items() if it.removal}
        await self._push(each for each in updates if each.ref not in removals)
        await self._remove([each for each in updates if each.ref in removals])
        if redacted and not any(each.is_previewed for each in self._outdated.values()):
            await self._run(self._note_finished)
        await self._push(await self._run(partial(self._plan_info, redacted=redacted)))
        active = partial(exchange_active, remote=self._remote, tallies=self._tallies)
        if await self._push(await self._run(partial(active, push=True))):
            await self._run(active)

    def _plan(
        self, history: GitHistory, with_kept: bool, redacted: bool
    ) -> tuple[list[Update], list[Update]]:
        """Return the updates of erasure records, and those of other refs that pass the checks."""
        view, tracking = history.view(), self._names.tracking(self._remote.name)
        # The new tip and its base, by remote-tracking ref.
        wanted = {tracking + name: (e.new, e.theirs) for name, e in self._branches.items()}
        if with_kept:
            unsent = kept.unsent(history, self._remote.name).items()
            wanted |= {tracking_ref(ref, self._remote.name): (tip, None) for ref, tip in unsent}
        for ref, each in self._outdated.items():
            if each.is_previewed and (redacted or parse_ref(ref).is_branch):
                wanted.setdefault(ref, (view.commit(ref), view.commit(ref)))

        return self._records_to_send(history, redacted), self._checked(history, wanted, redacted)

    def _plan_info(self, history: GitHistory, redacted: bool) -> list[Update]:
        unsent = unsent_info(history, self._remote.name).items()
        wanted = {tracking_ref(ref, self._remote.name): (e.ours, e.theirs) for ref, e in unsent}
        return self._checked(history, wanted, redacted)

    def _checked(
        self, history: GitHistory, wanted: dict[str, tuple[Oid | None, Oid | None]], redacted: bool
    ) -> list[Update]:
        """Return the updates that hold no credential and nothing erased. Fail the others."""
        if not wanted:
            return []
        on_remote = history.tips_under(self._names.tracking(self._remote.name))
        check, updates = PushCheck(history, self._remote.name, on_remote.values()), []
        for ref, (new, theirs) in wanted.items():
            outdated = self._outdated.get(ref)
            update = Update(self._remote_ref(ref), new, outdated.on_remote if outdated else theirs)
            objection = self._erasure_objection(history, ref, new, redacted)
            if objection := objection or (check.objection(new, theirs) if new else None):
                self._fail(update.ref, objection)
            else:
                updates.append(update)
                self._before[update.ref] = theirs
        return updates

    def _erasure_objection(
        self, history: GitHistory, ref: str, new: Oid | None, redacted: bool
    ) -> str | None:
        """Return why an unpushed erasure blocks the push of a ref, or `None`."""
        if (outdated := self._outdated.get(ref)) and not outdated.is_previewed:
            return (
                "The remote's branch took in erased entries after the preview. Run "
                f"`apeira erasures accept {min(outdated.erasures)}`, then `apeira push --redacted`."
            )
        unpublished = self._pending() - self._published.keys()
        if redacted or not (outdated or (new and unpublished)):
            return None
        # A fork would carry the redacted version to other clones, ahead of its record.
        entries = history.reader.load(new).all_records() if new and not outdated else ()
        is_held = outdated or any(marks_in(e.data + e.meta) & unpublished for e in entries)
        return PUSH_REDACTED_FIRST if is_held else None

    def _records_to_send(self, history: GitHistory, redacted: bool) -> list[Update]:
        """Select records that the remote lacks: published ones, and with `redacted` ours too."""
        view, updates, pending = history.view(), [], self._pending()
        for id, record in read_records(history).items():
            note, theirs = history.erasure_log.note(id), self._published.get(id)
            is_news = theirs is None or (record.restored_by and not theirs.restored_by)
            is_asked = redacted and not record.restored_by and self._is_in_scope(history, id)
            if is_news and (is_asked or (note.is_published and id not in pending)):
                lease = view.commit(tracking_ref(ERASURES + id, self._remote.name))
                updates.append(Update(ERASURES + id, view.commit(ERASURES + id), lease))
        return updates

    async def _remove(self, updates: list[Update]) -> None:
        """Delete or replace each branch, once its tip is in the trash and any new name exists."""
        trash: dict[Update, Update] = {}
        for update in updates:
            outbound = self._branches[name := self._branch_of(update.ref)]
            new_name = outbound.removal.new_name if outbound.removal else None
            if new_name and self._tallies[new_name].error:
                self._fail(update.ref, f"It stays on the remote until {new_name} can be pushed.")
            elif outbound.theirs:
                ref = trash_ref(self._names, name, outbound.theirs, new_name)
                trash[update] = Update(ref, outbound.theirs)
        trashed = await self._push(trash.values())
        await self._push(update for update, first in trash.items() if first.ref in trashed)

    async def _push(self, updates: Iterable[Update]) -> set[str]:
        """Push updates, note the results, and return the refs that the remote accepted."""
        updates = list(updates)
        created = await self._create_in_bulk(updates)
        refused = await self._remote.push([each for each in updates if each.ref not in created])
        for ref, reason in refused.items():
            advice = next((a for sign, a in _ADVICE.items() if sign in reason), "Nothing is lost")
            self._fail(ref, f"{self._remote.name!r} refused it: {reason.rstrip('.')}. {advice}.")
            if "cannot create" not in reason and "denying" not in reason:
                self.has_lost_a_race |= any(sign in reason for sign in _LOST_A_RACE)
        if sent := [each for each in updates if each.ref not in refused]:
            await self._run(partial(self._note_sent, sent=sent))
        return {each.ref for each in sent}

    async def _create_in_bulk(self, updates: list[Update]) -> set[str]:
        """Push many new refs by a wildcard, as naming each is quadratic. Return those taken."""
        new = {ref: tip for ref, tip, lease in updates if tip and not lease}
        if len(new) <= BULK_FROM:
            return set()
        # The branches themselves may have gained entries that were not checked.
        staged = {OUTGOING + ref.removeprefix("refs/"): tip for ref, tip in new.items()}
        await self._run(partial(_stage, tips=staged))
        try:
            return new.keys() - await self._remote.push_all(OUTGOING)
        finally:
            await self._run(clear_outgoing)

    def _note_sent(self, history: GitHistory, sent: list[Update]) -> None:
        """Update the tracking refs, tallies, erasure notes and agreed tips after a push."""
        agreed = {}
        mirrors: Targets = {}
        for ref, new, _ in sent:
            local = tracking_ref(ref, self._remote.name)
            mirrors[local] = None  # Beside code, Git may have made one that `git branch` shows.
            if parse_ref(ref).is_branch:
                local = self._names.tracking(self._remote.name) + (name := self._branch_of(ref))
                self._tallies[name].pushed = True
                if name in self._branches or not new:  # Else only an erasure has changed it.
                    agreed[name] = new
                if self._outdated.get(local):
                    self._tallies[name].change = "erased"
                self._tallies[name].sent += entries_gained(history, self._before[ref], new)
            elif ref.startswith(INFO):
                self._tallies[ref].pushed = True
            elif ref.startswith(ERASURES):
                with (
                    history.writing(),
                    history.erasure_log.changing(ref.removeprefix(ERASURES)) as note,
                ):
                    note.is_published = True
                self.sent_erasures.add(ref.removeprefix(ERASURES))
            mirrors[local] = new
            if outdated := self._outdated.pop(local, None):
                self.sent_erasures |= outdated.erasures
        history.set_refs(mirrors)
        Agreement(history, self._remote).update(agreed)

    def _note_finished(self, history: GitHistory) -> None:
        for id in read_records(history):
            if (
                self._is_in_scope(history, id)
                and self._remote.name not in history.erasure_log.note(id).finished_on
            ):
                with history.writing(), history.erasure_log.changing(id) as note:
                    note.finished_on.append(self._remote.name)

    def _is_in_scope(self, history: GitHistory, erasure_id: str) -> bool:
        """Whether this sync covers the namespace that an erasure was made in."""
        folder = name_digest(erasure_id, self._names.folder)
        return not self._names.namespace or history.erasure_log.note(erasure_id).namespace == folder

    def _pending(self) -> set[str]:
        """Return the ids of the erasures that have yet to rewrite a ref on the remote."""
        return set[str]().union(*(each.erasures for each in self._outdated.values()))

    def _fail(self, ref: str, reason: str) -> None:
        info = parse_ref(ref)
        name = (
            info.name.removeprefix(self._names.folder) if info.kind in ("branch", "trash") else ref
        )
        self._tallies[name].fail(reason)

    def _branch_ref(self, name: str) -> str:
        return self._remote.heads + self._names.folder + name

    def _branch_of(self, ref: str) -> str:
        return parse_ref(ref).name.removeprefix(self._names.folder)

    def _remote_ref(self, ref: str) -> str:
        return (
            self._branch_ref(self._branch_of(ref)) if parse_ref(ref).is_branch else remote_ref(ref)
        )


def clear_outgoing(history: GitHistory) -> None:
    """Remove the refs that a bulk push has staged, even one that was killed."""
    if names := history.names_under(OUTGOING):
        _stage(history, {OUTGOING + name: None for name in names})


def _stage(history: GitHistory, tips: Mapping[str, Oid | None]) -> None:
    with history.writing():
        history.repository.refs.update_packed(tips)
