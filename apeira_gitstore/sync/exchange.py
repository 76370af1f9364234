"""One push, pull or sync: fetch, combine and send, retrying if another clone pushed first."""

import asyncio
import random
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import partial

from apeira.backend import disk
from apeira_gitstore.erasure.incoming import apply_erasures
from apeira_gitstore.erasure.listing import Erasure, list_erasures
from apeira_gitstore.erasure.outgoing import Outgoing
from apeira_gitstore.errors import without_credentials
from apeira_gitstore.history.conversation_names import name_of
from apeira_gitstore.history.erasure_records import in_force, read_records
from apeira_gitstore.history.git_history import GitHistory, RunBlocking
from apeira_gitstore.history.ref_names import INFO, RefNames, parse_ref
from apeira_gitstore.sync import kept, old_layout
from apeira_gitstore.sync.active_branch import exchange_active
from apeira_gitstore.sync.apply_fetched import receive
from apeira_gitstore.sync.branch_status import (
    Agreement,
    BranchTips,
    all_tips,
    entries_gained,
    is_rebased,
    note_agreements,
    state_of,
)
from apeira_gitstore.sync.fetching import Fetched, fetch
from apeira_gitstore.sync.info import differing_info, take_info
from apeira_gitstore.sync.preparing import prepare_branches
from apeira_gitstore.sync.remote import Remote
from apeira_gitstore.sync.report import BranchReport, Tallies, Tally
from apeira_gitstore.sync.sending import PUSH_REDACTED_FIRST, BranchPush, Sender

_ATTEMPTS = 12


@dataclass(frozen=True)
class SyncRequest:
    """The options of a push, pull or sync. `GitStore` describes them."""

    pull: bool = False
    push: bool = False
    kept: bool = False
    redacted: bool = False
    gone: bool = False
    is_fetched: bool = False  # Skip the fetch: `git clone` has just done it.


class Exchange:
    """Runs one push, pull or sync with a remote. A branch that fails does not stop the others."""

    def __init__(
        self, run: RunBlocking, names: RefNames, remote: Remote, request: SyncRequest
    ) -> None:
        self.tallies: Tallies = defaultdict(Tally)
        self._run, self._names, self._remote, self._request = run, names, remote, request
        self._fetched = Fetched({}, Outgoing())
        self._outbound: dict[str, BranchPush] = {}
        self._news: set[str] = set()  # Erasures that this exchange has sent, or found undone.

    async def fetch(self) -> None:
        with_kept = self._request.kept or self._request.redacted
        self._fetched = await fetch(
            self._run, self._remote, self._names, with_kept, self._request.is_fetched
        )

    async def perform(self) -> None:
        request = self._request
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(random.uniform(0, 0.05 * attempt))
            await self.fetch()
            await self._combine()
            if not request.push:
                break
            sender = Sender(self._run, self._remote, self._names, self._fetched, self.tallies)
            await sender.send(self._outbound, with_kept=request.kept, redacted=request.redacted)
            self._news |= sender.sent_erasures
            if not sender.has_lost_a_race:
                break
        await self._run(partial(note_agreements, remote=self._remote))
        if branch := await self._run(self._branch_without_upstream):
            await self._remote.set_upstream(branch)

    async def _combine(self) -> None:
        """Bring the branches up to date, and work out what the remote lacks."""
        for tally in self.tallies.values():
            tally.error = None
        await self._run(self._apply_erasures)
        await self._run(partial(old_layout.take_pushed_branches, remote=self._remote.name))
        self._outbound = await self._run(
            partial(prepare_branches, remote=self._remote, tallies=self.tallies)
        )
        await self._run(self._apply_all)
        pull = self._request.pull
        await self._run(
            partial(take_info, remote=self._remote.name, tallies=self.tallies, pull=pull)
        )
        if pull:
            await self._run(
                partial(exchange_active, remote=self._remote, tallies=self.tallies, pull=True)
            )
            if self._request.kept:
                await self._run(partial(kept.take, remote=self._remote.name))

    def _apply_erasures(self, history: GitHistory) -> None:
        in_force_here = {each.id for each in in_force(read_records(history))}
        published = self._fetched.published
        self._news |= {id for id in in_force_here & published.keys() if published[id].restored_by}
        for name in apply_erasures(history, self._remote.name, self._fetched.published):
            if name.startswith(self._names.folder):
                tally = self.tallies[name.removeprefix(self._names.folder)]
                tally.pulled, tally.change = True, "erased"

    def _apply_all(self, history: GitHistory) -> None:
        for name, tips in all_tips(history, self._remote).items():
            if tips.ours != tips.theirs and not (
                name in self._outbound or self.tallies[name].error
            ):
                history.reader.refresh()
                with self.tallies[name].catching(), disk.storage_errors(history.path):
                    self._apply(history, name, tips)

    def _apply(self, history: GitHistory, name: str, tips: BranchTips) -> None:
        pull, push, gone = self._request.pull, self._request.push, self._request.gone
        wanted = {"diverged": True, "behind": pull, "ahead": push, "gone": gone}
        if wanted.get(state_of(history, tips)):
            keep_order = is_rebased(history, tips)
            tip = receive(history, name, tips.theirs, self.tallies[name], keep_order=keep_order)
            if keep_order:
                Agreement(history, self._remote).update({name: tips.theirs})
            if tip != tips.theirs:
                self._outbound[name] = BranchPush(tip, tips.theirs)

    def _branch_without_upstream(self, history: GitHistory) -> str | None:
        # A namespace may live in someone's code repository, whose settings are theirs.
        if self._names.namespace or self._names.is_beside_code:
            return None
        view, tracking = history.view(), self._names.tracking(self._remote.name)
        head = view.head_name()
        upstream = head and history.settings.get("branch", head, "merge")
        if not head or not view.value(tracking + head):
            return None
        return None if upstream and view.value(tracking + parse_ref(upstream).name) else head

    def branch_reports(self, history: GitHistory) -> dict[str, BranchReport]:
        reports = branch_reports(history, self._remote, self.tallies)
        for ref, outdated in self._fetched.outgoing.outdated.items():
            name = parse_ref(ref).name.removeprefix(self._names.folder)
            if parse_ref(ref).is_branch and outdated.is_previewed:
                report = reports.get(name, BranchReport("none", "deleted"))
                reports[name] = replace(report, error=report.error or PUSH_REDACTED_FIRST)
        return reports

    def info_reports(self, history: GitHistory) -> dict[str, BranchReport]:
        """Report on each title and metadata that moved, or that differ from the remote's."""
        differing, reports = differing_info(history, self._remote.name), {}
        for ref in sorted({*differing, *(name for name in self.tallies if name.startswith(INFO))}):
            tally = self.tallies[ref]
            state = state_of(history, differing[ref]) if ref in differing else "in_step"
            name = name_of(f"{parse_ref(ref).name}/".removeprefix(self._names.folder)[:-1])
            error = without_credentials(str(tally.error)) if tally.error else None
            reports[name] = BranchReport(tally.action, state, error=error)
        return reports

    def erasures(self, history: GitHistory) -> tuple[Erasure, ...]:
        """List the erasures that this exchange sent or found undone, or that need attention."""
        outgoing = self._fetched.outgoing
        pending = {
            id for each in outgoing.outdated.values() if each.is_previewed for id in each.erasures
        }
        found = (
            replace(
                each,
                state="unpushed" if each.id in pending else each.state,
                remaining=tuple(sorted(outgoing.remaining.get(each.id, ()))),
            )
            for each in list_erasures(history, self._remote.name)
        )
        return tuple(
            each
            for each in found
            if each.remaining
            or each.branches
            or each.id in self._news
            or each.state not in ("done", "restored")
        )


def branch_reports(
    history: GitHistory, remote: Remote | None, tallies: Tallies
) -> dict[str, BranchReport]:
    """Report what happened to each branch, and its state now."""
    reports, branches = {}, all_tips(history, remote)
    touched = (name for name, each in tallies.items() if each.action != "none")
    for name in sorted({*branches, *(name for name in touched if not name.startswith(INFO))}):
        tally, tips = tallies.get(name, Tally()), branches.get(name)
        state = state_of(history, tips) if tips else "deleted"
        if tips and state == "diverged" and tips.theirs == tips.agreed and not tally.error:
            state = "ahead" if is_rebased(history, tips) else state
        ours, theirs, _ = tips or BranchTips(None, None)
        reports[name] = BranchReport(
            tally.action,
            state,
            tally.received,
            tally.sent,
            ahead=entries_gained(history, theirs, ours) if state in ("ahead", "diverged") else 0,
            behind=entries_gained(history, ours, theirs) if state in ("behind", "diverged") else 0,
            error=without_credentials(str(tally.error)) if tally.error else None,
            change=tally.change,
            new_name=tally.new_name,
        )
    return reports
