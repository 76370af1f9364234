"""The fetch step of a sync, with the bookkeeping that must precede combining branches."""

from binascii import unhexlify
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from apeira_gitstore.erasure.migration import migrate_erasures
from apeira_gitstore.erasure.outgoing import Outgoing, apply_to_fetched
from apeira_gitstore.history.erasure_records import Records, read_records, records_on_branches
from apeira_gitstore.history.git_history import GitHistory, RunBlocking, Targets
from apeira_gitstore.history.ref_names import (
    ACTIVE,
    ERASURES,
    INFO,
    RefNames,
    parse_ref,
    tracking_ref,
)
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS
from apeira_gitstore.sync import kept
from apeira_gitstore.sync.branch_status import (
    Agreement,
    all_tips,
    inherit_agreements,
    note_agreements,
)
from apeira_gitstore.sync.remote import Remote


class Fetched(NamedTuple):
    """The remote's erasure records, and what our erasures have yet to change there."""

    published: Records
    outgoing: Outgoing


async def fetch(
    run: RunBlocking, remote: Remote, names: RefNames, with_kept: bool, is_fetched: bool
) -> Fetched:
    """Fetch the remote's refs, unless `is_fetched`, and apply this clone's erasures to them."""
    folders = _folders(remote, names)

    def before(history: GitHistory) -> tuple[set[str], dict[str, Oid]]:
        migrate_erasures(history)
        note_agreements(history, remote)
        tracking = history.tips_under(names.tracking(remote.name))
        return history.objects.packs.git_packs(), tracking

    old_packs, old_tips = await run(before)
    refspecs = [f"+{theirs}*:{ours}*" for theirs, ours in folders.items()]
    refspecs += kept.refspecs(names, remote.name) if with_kept else ()
    if not is_fetched:
        await remote.fetch(refspecs)

    def after(history: GitHistory) -> tuple[Fetched, bool]:
        tips = history.tips_under(names.tracking(remote.name))
        packs = history.objects.packs
        if new_packs := packs.git_packs() - old_packs:
            with history.writing():
                packs.adopt(new_packs, map(unhexlify, tips.values()))
        published = _published(history, remote)
        mirrors = _mirrors(history, remote, with_kept) if read_records(history) else []
        outgoing = apply_to_fetched(history, remote.name, mirrors, published)
        _keep_dropped_branches(history, remote, old_tips)
        inherit_agreements(history, remote)
        return Fetched(published, outgoing), not tips and bool(_agreements(history, remote))

    fetched, has_lost_all = await run(after)
    if has_lost_all and await remote.is_wiped():
        await run(partial(_forget_agreements, remote=remote))
    return fetched


async def fetch_erasures(remote: Remote) -> None:
    await remote.fetch([f"+{ERASURES}*:{tracking_ref(ERASURES, remote.name)}*"])


def _folders(remote: Remote, names: RefNames) -> dict[str, str]:
    """Map each remote ref prefix that every sync fetches to its local prefix."""
    theirs = [ERASURES, names.trash, ACTIVE + names.folder, INFO + names.folder]
    if names.namespace and HEADS not in (remote.heads, names.heads):
        theirs.append(HEADS + names.folder)  # Where release 0.2 pushed them, even beside code.
    folders = {each: tracking_ref(each, remote.name) for each in theirs}
    return {remote.heads + names.folder: names.tracking(remote.name)} | folders


def _mirrors(history: GitHistory, remote: Remote, with_kept: bool) -> list[str]:
    """List the local refs that the fetch has just set."""
    found = {ref: parse_ref(ref) for ref in history.tips()}
    tracking = history.ref_names.tracking(remote.name)
    return [
        ref
        for ref, info in found.items()
        if info.remote == remote.name and (info.is_fetched or with_kept)
        if ref.startswith(tracking) or not info.is_branch
    ]


def _published(history: GitHistory, remote: Remote) -> Records:
    """Read the remote's erasure records, including those that release 0.2 wrote on branches."""
    records, folder = read_records(history, remote.name), history.ref_names.folder
    differing = [
        (folder + name, theirs, ours)
        for name, (ours, theirs, agreed) in all_tips(history, remote).items()
        if theirs and theirs not in (ours, agreed) and history.is_ours(theirs)
    ]
    for id, old_style in records_on_branches(history, differing).items():
        record = records.get(id, old_style)
        records[id] = replace(record, entries=record.entries | old_style.entries)
    return records


def _keep_dropped_branches(history: GitHistory, remote: Remote, before: dict[str, Oid]) -> None:
    """Save as kept work each remote-only branch that the fetch has pruned or reset."""
    names, view, reader = history.ref_names, history.view(), history.reader
    now = history.tips_under(names.tracking(remote.name))
    targets: Targets = {
        names.kept + tip.decode(): tip
        for name, tip in before.items()
        if name != "HEAD" and tip != now.get(name)
        if not (view.value(names.branches + name) or view.value(names.deleted(name)))
        if history.has_commit(tip) and history.is_ours(tip)
        if not (name in now and reader.ancestry.contains(now[name], tip))
    }
    history.set_refs(targets)


def _agreements(history: GitHistory, remote: Remote) -> list[str]:
    return [name for name, tips in all_tips(history, remote).items() if tips.agreed]


def _forget_agreements(history: GitHistory, remote: Remote) -> None:
    """Treat a wiped remote as a new one, in every namespace."""
    agreement = Agreement(history, remote)
    agreement.write(dict.fromkeys(agreement.file.read()))
