"""One push, pull or sync: fetch, combine, send, and again if another machine was quicker."""

import asyncio
import random
from collections import defaultdict
from dataclasses import dataclass
from functools import partial

from apeira.errors import SessionError, SessionErrorCode
from apeira_gitstore.checks.secrets import Scanner
from apeira_gitstore.errors import without_credentials
from apeira_gitstore.history.git_history import GitHistory, Run, Targets
from apeira_gitstore.history.ref_names import RefNames
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync import kept as kept_refs
from apeira_gitstore.sync.apply_fetched import land
from apeira_gitstore.sync.branch_status import Pair, entries_gained, pairs, state_of
from apeira_gitstore.sync.fetching import Unredacted, fetch
from apeira_gitstore.sync.parting import part
from apeira_gitstore.sync.remote import Remote
from apeira_gitstore.sync.report import Action, BranchReport

_ATTEMPTS = 12
_STILL_THERE = "The remote still holds what was erased here. Run `apeira push --redacted`."
_LOST_A_RACE = (
    "fetch first",
    "non-fast-forward",
    "cannot lock ref",
    "incorrect old value",
    "stale info",
)


@dataclass
class _Tally:
    pulled: bool = False
    pushed: bool = False
    deferred: bool = False
    received: int = 0
    sent: int = 0
    error: SessionError | None = None

    @property
    def action(self) -> Action:
        if self.error or self.deferred:
            return "failed" if self.error else "deferred"
        if self.pulled:
            return "synced" if self.pushed else "pulled"
        return "pushed" if self.pushed else "none"


class Exchange:
    """A branch that fails does not stop the others."""

    def __init__(
        self, run: Run, ref_names: RefNames, *, kept: bool = False, redacted: bool = False
    ) -> None:
        self._run = run
        self._ref_names = ref_names
        self._kept = kept
        self._redacted = redacted
        self._unredacted: Unredacted = {}
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)

    async def fetch(self, remote: Remote, *, take_redactions: bool) -> None:
        private = self._kept or self._redacted
        self._unredacted = await fetch(self._run, remote, self._ref_names, private, take_redactions)

    async def perform(self, remote: Remote, *, pull: bool, push: bool) -> None:
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(random.uniform(0, 0.05 * attempt))
            await self.fetch(remote, take_redactions=True)
            outgoing = await self._land_all(remote.name, pull, push)
            if self._kept and pull:
                await self._run(partial(kept_refs.take, remote=remote.name))
            if not push or not await self._send(remote, outgoing):
                break
        await self._set_upstream(remote)

    async def reports(self, remote: str | None) -> dict[str, BranchReport]:
        standing = await self._run(partial(pairs, remote=remote))
        return {
            name: await self._run(partial(self._report, name=name, pair=pair))
            for name, pair in standing.items()
        }

    def failure(self) -> tuple[SessionErrorCode, str] | None:
        errors = [(name, tally.error) for name, tally in self._tallies.items() if tally.error]
        if not errors:
            return None
        name, error = errors[0]
        return error.code, f"{name}: {error}" + (
            f" {len(errors) - 1} more failed." * bool(errors[1:])
        )

    async def _land_all(self, remote: str, pull: bool, push: bool) -> dict[str, Pair]:
        """Returns what to push: for each branch, a tip and the remote's that it leads on from."""
        outgoing = {}
        for tally in self._tallies.values():
            tally.error = None
        for name, pair in (await self._run(partial(self._parted_pairs, remote=remote))).items():
            if pair.ours == pair.theirs or self._tallies[name].error:
                continue
            try:
                tip = await self._run(
                    partial(self._land, name=name, pair=pair, wanted=(pull, push))
                )
            except SessionError as error:
                self._tallies[name].error = error
            else:
                if tip not in (None, pair.theirs):
                    outgoing[name] = Pair(tip, pair.theirs)
        return outgoing

    def _parted_pairs(self, history: GitHistory, remote: str) -> dict[str, Pair]:
        standing, has_parted = pairs(history, remote), False
        for name, pair in standing.items():
            try:
                if pair.ours and pair.theirs and part(history, name, pair.ours, pair.theirs):
                    self._tallies[name].pulled = has_parted = True
            except SessionError as error:
                self._tallies[name].error = error
        return self._parted_pairs(history, remote) if has_parted else standing

    def _land(
        self, history: GitHistory, name: str, pair: Pair, wanted: tuple[bool, bool]
    ) -> Oid | None:
        pull, push = wanted
        state = state_of(history, name, pair)
        if not {"diverged": True, "behind": pull, "ahead": push}.get(state):
            return None
        before, after, deferred = land(history, name, pair.theirs)
        tally = self._tallies[name]
        tally.deferred = deferred
        if after != before:
            tally.pulled = True
            tally.received += entries_gained(history, before, after)
        return after

    async def _send(self, remote: Remote, outgoing: dict[str, Pair]) -> bool:
        """True if it is worth trying again."""
        prefix = self._ref_names.branches
        wanted = {ref: Pair(new, new) for ref, (_, new) in self._unredacted.items()}
        wanted |= {prefix + name: pair for name, pair in outgoing.items()}
        if self._kept:
            unsent = await self._run(partial(kept_refs.unsent, remote=remote.name))
            wanted |= {ref: Pair(tip, None) for ref, tip in unsent.items()}
        tips = await self._run(partial(self._fit_to_send, remote=remote.name, wanted=wanted))
        leases = {ref: old for ref, (old, _) in self._unredacted.items()}
        refused = await remote.push(tips, leases)
        for ref, reason in refused.items():
            hint = (
                "Run `git fetch --unshallow` from a full clone"
                if "shallow" in reason
                else "Nothing is lost"
            )
            self._fail(ref, f"{remote.name!r} refused it: {reason.rstrip('.')}. {hint}.")
        if sent := {ref: wanted[ref] for ref in tips if ref not in refused}:
            await self._run(partial(self._note_sent, remote=remote.name, sent=sent))
        races = (why for why in refused.values() if "cannot create" not in why)
        return any(sign in reason for reason in races for sign in _LOST_A_RACE)

    def _fit_to_send(
        self, history: GitHistory, remote: str, wanted: dict[str, Pair]
    ) -> dict[str, Oid]:
        scanner, tips = Scanner(history), {}
        tracking = self._ref_names.tracking(remote)
        for ref, (tip, theirs) in wanted.items():
            if ref in self._unredacted and not self._redacted:
                self._fail(ref, _STILL_THERE)
            elif tip and (refusal := scanner.objection(tip, theirs, tracking)):
                self._fail(ref, refusal)
            elif tip:
                tips[ref] = tip
        return tips

    def _fail(self, ref: str, reason: str) -> None:
        self._tallies[ref.removeprefix(self._ref_names.branches)].error = SessionError(
            "conflict", reason
        )

    def _note_sent(self, history: GitHistory, remote: str, sent: dict[str, Pair]) -> None:
        tracking: Targets = {}
        for ref, (tip, theirs) in sent.items():
            self._unredacted.pop(ref, None)
            if (name := ref.removeprefix(self._ref_names.branches)) != ref:
                self._tallies[name].pushed = True
                self._tallies[name].sent += entries_gained(history, theirs, tip)
                tracking[self._ref_names.tracking(remote) + name] = tip
        # Git does this itself, except in a bare, mirror or single-branch clone.
        with history.repository.writing():
            history.publish(lambda _: (tracking, None))

    async def _set_upstream(self, remote: Remote) -> None:
        def unlinked_branch(history: GitHistory) -> str | None:
            head = history.view().head()
            if not isinstance(head, str) or history.repository.setting("branch", head, "remote"):
                return None
            return (
                head if head in history.tips_under(self._ref_names.tracking(remote.name)) else None
            )

        # A namespace may live in someone's code repository, whose settings are theirs.
        if not self._ref_names.namespace and (branch := await self._run(unlinked_branch)):
            await remote.set_upstream(branch)

    def _report(self, history: GitHistory, name: str, pair: Pair) -> BranchReport:
        tally, state = self._tallies[name], state_of(history, name, pair)
        error = tally.error or (
            _STILL_THERE if self._ref_names.branches + name in self._unredacted else None
        )
        return BranchReport(
            tally.action,
            state,
            tally.received,
            tally.sent,
            ahead=entries_gained(history, pair.theirs, pair.ours) * (state != "behind"),
            behind=entries_gained(history, *pair) * (state in ("behind", "diverged")),
            error=without_credentials(str(error)) if error else None,
        )
