"""Carrying out the steps of a plan on the remote: checking, ordering and recording the pushes."""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from apeira import SessionError
from apeira_gitstore import migrations
from apeira_gitstore.checks.push_check import PushCheck
from apeira_gitstore.checks.scanned import scanned_ranges
from apeira_gitstore.erasure.pending import PendingErasures
from apeira_gitstore.format import root
from apeira_gitstore.history.git_history import GitHistory, RunBlocking
from apeira_gitstore.history.ref_names import (
    ERASURES,
    INFO,
    OUTGOING,
    RefNames,
    parse_ref,
    tracking_ref,
)
from apeira_gitstore.history.transaction import Targets, Transaction
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import MANY_REFS
from apeira_gitstore.sync import steps
from apeira_gitstore.sync.batches import Batches, Refused
from apeira_gitstore.sync.outcomes import Outcome, failure, moved
from apeira_gitstore.sync.receiving import tip_to_push
from apeira_gitstore.sync.remote import Remote, Update
from apeira_gitstore.sync.snapshot import Snapshot
from apeira_gitstore.sync.trash import trash_ref

_LOST_A_RACE = (
    "fetch first",
    "non-fast-forward",
    "cannot lock ref",
    "incorrect old value",
    "stale info",
)
_FORCE = "Allow forced pushes to this branch on the host"
_ADVICE = {
    "shallow": "Run `git fetch --unshallow` from a full clone",
    "current branch": "Make another branch the host's default, then push again",
    "default branch": "Make another branch the host's default, then push again",
    "denying non-fast-forward": "Set receive.denyNonFastForwards to false there, then push again",
    "deletion prohibited": "Set receive.denyDeletes to false there, then push again",
    # As Gitea, GitLab and GitHub word it.
    "protected from force push": f"{_FORCE}: Settings, Branches, Enable Force Push",
    "not allowed to force push": f"{_FORCE}: Settings, Repository, Allowed to force push",
    "annot force-push": f"{_FORCE}: Settings, Branches or Rules, Allow force pushes",
    "protected": "Lift the branch's protection in the host's settings, then push again",
}
_IS_DEFAULT = ("current branch", "default branch")


class _Push(NamedTuple):
    """A new value for the remote's copy of `ref`, in place of `theirs`."""

    ref: str
    new: Oid | None
    theirs: Oid | None
    is_synced: bool = True  # Whether our branch has it. If not, an erasure alone has changed it.


class Sender:
    """Pushes erasure records, branches, infos and then removals, so that a kill does no harm.

    `earlier` are the outcomes of the local steps, and `deferred` the tips that wait for a turn.
    """

    def __init__(
        self,
        run: RunBlocking,
        remote: Remote,
        names: RefNames,
        snapshot: Snapshot,
        erasures: PendingErasures,
        earlier: Iterable[Outcome],
        deferred: Mapping[str, Oid],
    ) -> None:
        self.outcomes: list[Outcome] = []
        self.emptied: list[str] = []  # Purged branches that the host would not delete.
        self.has_lost_a_race = False
        self._run, self._remote, self._names = run, remote, names
        self._snapshot, self._erasures, self._deferred = snapshot, erasures, deferred
        self._failed = {each.ref for each in earlier if each.error}
        self._imported: Container[Oid | None] | None = None
        self._batches = Batches(self._send)
        self._pushes: dict[str, _Push] = {}  # By the ref's name on the remote.

    async def take(self, planned: Sequence[steps.RemoteStep]) -> None:
        sends = [each for each in planned if isinstance(each, steps.Send)]
        records = [each for each in sends if each.ref.startswith(ERASURES)]
        infos = [each for each in sends if each.ref.startswith(INFO)]
        others = [each for each in sends if not each.ref.startswith((ERASURES, INFO))]
        await self._push([_Push(each.ref, each.tip, each.theirs) for each in records])
        if self._erasures.is_pushing and any(each.ref in self._failed for each in records):
            return
        planned_refs = {each.ref for each in planned}
        erased = await self._run(partial(self._erased_only, skip=planned_refs))
        await self._push(await self._run(partial(self._checked, steps=others, also=erased)))
        await self._push(await self._run(partial(self._checked, steps=infos)))
        await self._retire([each for each in planned if isinstance(each, steps.Retire)])
        await self._delete_old_refs()

    def _erased_only(self, history: GitHistory, skip: set[str]) -> list[_Push]:
        """List the fetched refs that an erasure has rewritten, and that no step replaces."""
        now, pushes = history.snapshot(), []
        for ref in self._erasures.refs_to_push():
            if ref not in skip:
                tip = now.commit(tracking_ref(ref, self._remote.name))
                pushes.append(_Push(ref, tip, tip, is_synced=tip is None))
        return pushes

    def _checked(
        self, history: GitHistory, steps: Sequence[steps.RemoteStep], also: Sequence[_Push] = ()
    ) -> list[_Push]:
        """Find the tips to push. Fail those that hold a credential or something erased."""
        pushes, passed = list(also), []
        for step in (each for each in steps if each.ref not in self._failed):
            history.reader.refresh()
            try:
                pushes += self._pushes_for(history, step)
            except SessionError as error:
                self._fail(Outcome(step.ref, "failed", error=error))
        if not pushes:
            return []
        theirs = (tip for ref, tip in self._snapshot.theirs.items() if not ref.startswith(INFO))
        check = PushCheck(history, self._remote.name, theirs)
        for push in pushes:
            objection = self._erasures.objection(history, push.ref, push.new)
            if push.new and not objection:
                objection = check.objection(push.new, push.theirs)
            if objection:
                self._fail(failure(push.ref, objection))
            else:
                passed.append(push)
        return passed

    def _pushes_for(self, history: GitHistory, step: steps.RemoteStep) -> list[_Push]:
        ref, theirs = step.ref, step.theirs
        if isinstance(step, steps.Retire):
            return [_Push(ref, self._our_tip(history, ref), theirs)]
        tip = step.tip or self._our_tip(history, ref)
        is_news = tip is not None and tip != theirs
        if tip and is_news and theirs and not step.is_forced:
            is_news = history.reader.contains(tip, theirs)
        if is_news and ref.startswith(INFO):  # It waits until its conversation is there.
            names = self._names.within(parse_ref(ref).namespace)
            is_news = bool(history.repository.refs.children(names.tracking(self._remote.name)))
        if is_news:
            return [_Push(ref, tip, theirs)]
        is_erased = ref in self._erasures.refs_to_push()
        return [_Push(ref, theirs, theirs, is_synced=False)] if is_erased else []

    def _our_tip(self, history: GitHistory, ref: str) -> Oid | None:
        if ref in self._deferred:
            return self._deferred[ref]
        if self._imported is None:
            self._imported = scanned_ranges(history).keys()
        tip = history.snapshot().commit(ref)
        # What an import has written is readable, and is not in the middle of a turn.
        if parse_ref(ref).is_branch and tip not in self._imported:
            return tip_to_push(history, ref.removeprefix(self._names.branches))
        return tip

    async def _retire(self, retirements: list[steps.Retire]) -> None:
        """Delete or replace each ref, once any new name is there and a branch is in the trash."""
        for step in retirements:
            # Without its info, a conversation's new name would lack its title and its origin.
            info = self._names.within(parse_ref(step.new_ref or "").namespace).info
            is_moving = step.new_ref and parse_ref(step.ref).namespace != parse_ref(info).name
            is_waiting = step.new_ref in self._failed or (is_moving and info in self._failed)
            if is_waiting and step.ref not in self._failed:
                new_name = str(step.new_ref).removeprefix(self._names.branches)
                self._fail(failure(step.ref, f"It stays on the remote until {new_name} is there."))
        pushes = await self._run(partial(self._checked, steps=retirements))
        passed = {each.ref for each in pushes}
        trash = {
            step.ref: _Push(trash_ref(step.ref, step.theirs, step.new_ref), step.theirs, None)
            for step in retirements
            if step.ref in passed and parse_ref(step.ref).is_branch
        }
        await self._push(list(trash.values()))
        staying = {parse_ref(e.ref).namespace for e in retirements if e.ref in self._failed}
        infos = [e for e in pushes if e.ref not in trash and parse_ref(e.ref).name not in staying]
        branches = [each for each in pushes if each.ref in trash and each.ref not in self._failed]
        # An info goes first, while its branches still show that the conversation was renamed.
        await self._push(infos + branches)

    async def _delete_old_refs(self) -> None:
        """Delete the refs that a migration has replaced. A refusal does no harm."""
        old = await self._run(partial(migrations.replaced_refs, remote=self._remote.name))
        await self._batches.push(self._updates_for([_Push(r, None, tip) for r, tip in old.items()]))

    async def _push(self, pushes: list[_Push]) -> None:
        refused = await self._batches.push(self._updates_for(pushes))
        if default := await self._undeletable_default(refused):
            again = [self._pushes[name] for name in refused if name != default]
            again.append(self._pushes[default]._replace(new=root.COMMIT))
            self._batches = Batches(self._send)
            refused = await self._batches.push(self._updates_for(again))
            self.emptied += [default.removeprefix(self._remote.heads)] * (default not in refused)
        for name, reason in refused.items():
            advice = next((a for sign, a in _ADVICE.items() if sign in reason), "Nothing is lost")
            ref, parts = self._pushes[name].ref, parse_ref(name)
            if parts.kind == "trash":
                ref = self._names.heads + parts.name
            message = f"{self._remote.name!r} refused it: {reason.rstrip('.')}. {advice}."
            self._fail(failure(ref, message))
            if "cannot create" not in reason and "denying" not in reason:
                self.has_lost_a_race |= any(sign in reason for sign in _LOST_A_RACE)

    async def _undeletable_default(self, refused: Refused) -> str | None:
        """Find a purged branch that the host will not delete, since it is its default."""
        reasons = [why for why in refused.values() if any(sign in why for sign in _IS_DEFAULT)]
        erased = self._erasures.refs_to_push()
        purged = [n for n in refused if self._pushes[n].ref in erased and not self._pushes[n].new]
        if not (reasons and purged):
            return None
        if (default := await self._remote.default_branch()) in purged:
            return default
        words = {self._remote.heads + word for why in reasons for word in why.split()}
        return next((name for name in purged if name in words), None)

    def _updates_for(self, pushes: list[_Push]) -> list[Update]:
        updates = []
        for push in pushes:
            parts = parse_ref(push.ref)
            name = self._remote.heads + parts.name if parts.is_branch else push.ref
            self._pushes[name] = push
            updates.append(Update(name, push.new, self._erasures.on_remote(push.ref, push.theirs)))
        return updates

    async def _send(self, updates: Sequence[Update]) -> Refused:
        """Make one push, and record what the remote took, so that no later sync repeats it."""
        new = {ref: tip for ref, tip, lease in updates if tip and not lease}
        refused: Refused = {}
        named = updates
        if len(new) > MANY_REFS:  # Naming each ref is quadratic in Git, and a wildcard is not.
            # Not the branches themselves, which may have gained entries that were not checked.
            staged = {OUTGOING + ref.removeprefix("refs/"): tip for ref, tip in new.items()}
            await self._run(lambda history: history.transact(lambda t: t.update(staged)))
            try:
                refused = await self._remote.push_all(OUTGOING)
            finally:
                await self._run(clear_outgoing)
            named = [each for each in updates if each.ref not in new]
        refused |= await self._remote.push(named)
        if sent := [each.ref for each in updates if each.ref not in refused]:
            await self._run(partial(self._note_sent, names=sent))
        return refused

    def _note_sent(self, history: GitHistory, names: list[str]) -> None:
        """Update the tracking refs, outcomes, erasure notes and agreed tips after a push."""
        agreed: dict[str, Oid | None] = {}
        mirrors: Targets = {}
        for name in names:
            ref, new, theirs, is_synced = self._pushes[name]
            # Beside code, Git may have made a tracking ref that `git branch` shows.
            mirrors[tracking_ref(name, self._remote.name)] = None
            mirrors[tracking_ref(ref, self._remote.name)] = new
            kind = parse_ref(ref).kind
            if kind in ("branch", "info"):
                self.outcomes += moved(history, ref, "pushed", theirs, new)
            if kind == "branch" and is_synced:
                agreed[ref] = new
            if self._erasures.note_sent(ref) and kind == "branch":
                self.outcomes.append(Outcome(ref, change="erased"))
        history.set_refs(mirrors)
        self._snapshot.last_synced.update(agreed)

    def _fail(self, outcome: Outcome) -> None:
        self._failed.add(outcome.ref)
        self.outcomes.append(outcome)


def clear_outgoing(history: GitHistory) -> None:
    """Remove the refs that a bulk push has staged, even one that was killed."""
    if names := history.names_under(OUTGOING):
        staged = dict.fromkeys(OUTGOING + name for name in names)
        history.transact(partial(Transaction.update, targets=staged))
