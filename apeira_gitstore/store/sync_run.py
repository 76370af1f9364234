"""A push, pull, sync or status of a store, from the choice of the remote to the report."""

import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

from apeira import SessionError
from apeira_gitstore.erasure.accept import accept
from apeira_gitstore.erasure.erase import ErasureOptions
from apeira_gitstore.erasure.listing import find_record, open_erasures
from apeira_gitstore.errors import SyncError
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.reports import SyncReport
from apeira_gitstore.store.backend import GitBackend
from apeira_gitstore.sync.exchange import Exchange
from apeira_gitstore.sync.outcomes import branch_reports
from apeira_gitstore.sync.plan import SyncRequest
from apeira_gitstore.sync.remote import Remote
from apeira_gitstore.sync.snapshot import Snapshot

logger = logging.getLogger("apeira")


async def exchange(
    backend: GitBackend, name: str | None, interactive: bool, request: SyncRequest
) -> SyncReport:
    """Run a push, pull or sync. If a branch fails, raise `SyncError` with the full report."""
    remote = await backend.run(partial(Remote.find, name=name, interactive=interactive))
    if request.push:
        await backend.run(remote.check_chosen)
        await backend.finish_session_writes()
    detached = await backend.detached_work()
    if detached and request.pull and request.push:
        await backend.name_detached_work()
    names = (await backend.open()).ref_names
    exchange = Exchange(backend.run, names, remote, request)
    async with backend.exclusively():
        await exchange.perform()
        await backend.run(partial(_accept_if_opted_in, remote=remote.name))
        report = await backend.run(exchange.report)
    if detached or exchange.outcomes:
        report = replace(report, detached=await _detached(backend))
    errors = {each.ref: each.error for each in exchange.outcomes if each.error}
    if errors:
        ref, error = next(iter(errors.items()))
        more = f" {len(errors) - 1} more failed." if len(errors) > 1 else ""
        raise SyncError(error.code, f"{ref.removeprefix(names.branches)}: {error}{more}", report)
    if report.detached and request.push and not request.kept:
        logger.warning("Work on a detached head was not pushed. Fork a branch there to send it.")
    return report


async def status(
    backend: GitBackend, name: str | None, interactive: bool, fetch: bool
) -> SyncReport:
    """Compare this clone with a remote, or list the branches if there is no remote."""
    if name is None and not await backend.run(lambda history: history.settings.remote_names()):
        branches = await backend.run(
            lambda history: branch_reports(history, Snapshot(history, None), ())
        )
        return SyncReport(None, branches, await _detached(backend))
    remote = await backend.run(partial(Remote.find, name=name, interactive=interactive))
    names = (await backend.open()).ref_names
    exchange = Exchange(backend.run, names, remote, SyncRequest())
    if fetch:
        async with backend.exclusively():
            await exchange.fetch()
    report = await backend.run(exchange.report)
    return replace(report, detached=await _detached(backend))


def _accept_if_opted_in(history: GitHistory, remote: str) -> None:
    if not history.settings.is_true("apeira", "acceptErasures"):
        return
    for erasure in open_erasures(history, remote, (), search_all=True, save_notes=True):
        if erasure.state == "received":
            with suppress(SessionError):  # It stays in the report, and the next sync tries again.
                _accept_unless_more_would_go(history, find_record(history, erasure.id))


def _accept_unless_more_would_go(history: GitHistory, record: ErasureRecord) -> None:
    """Accept an erasure, unless that would destroy entries that its author never saw."""
    preview = accept(history, record, ErasureOptions(dry_run=True))
    if not preview.added_here:
        accept(history, record, ErasureOptions(previewed=preview))


async def _detached(backend: GitBackend) -> tuple[str, ...]:
    return tuple(str(work.tip.key) for work in await backend.detached_work())
