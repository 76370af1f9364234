"""The fetch step of a sync, which ends with a snapshot of both sides."""

from binascii import unhexlify
from collections.abc import Mapping
from functools import partial

from apeira_gitstore import migrations
from apeira_gitstore.erasure.outgoing import Outgoing, apply_to_fetched, note_foreign_refs
from apeira_gitstore.erasure.pending import PendingErasures
from apeira_gitstore.history.git_history import GitHistory, RunBlocking
from apeira_gitstore.history.ref_names import ERASURES, INFO, RefNames, tracking_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.plan import SyncRequest
from apeira_gitstore.sync.remote import Remote
from apeira_gitstore.sync.shared_refs import kept_refspecs
from apeira_gitstore.sync.snapshot import Snapshot


async def fetch(
    run: RunBlocking, remote: Remote, names: RefNames, request: SyncRequest
) -> tuple[Snapshot, PendingErasures]:
    """Fetch the remote's refs, and apply this clone's erasures to them."""
    with_kept = request.kept or request.redacted
    trash = tracking_ref(names.trash, remote.name)

    def before(history: GitHistory) -> tuple[Snapshot, set[str], dict[str, Oid]]:
        snapshot = Snapshot(history, remote)
        snapshot.save_last_synced()  # They are inferred from tips that the fetch may replace.
        return snapshot, history.objects.packs.git_packs(), history.tips_under(trash)

    snapshot, old_packs, old_trash = await run(before)
    old_tips = snapshot.theirs
    has_changed = False
    if not request.is_fetched:
        has_changed = await remote.fetch(_refspecs(remote, names, with_kept))
    foreign = await remote.foreign_refs(names.is_beside_code) if request.redacted else {}

    def after(history: GitHistory) -> tuple[Snapshot, PendingErasures, bool]:
        current = snapshot
        outgoing = Outgoing()
        if has_changed:
            current.read_theirs()
            _adopt_packs(history, old_packs, current.theirs)
        published = migrations.with_old_records(history, remote.name, current.last_synced.file)
        if history.erasures.own():
            changed = [tracking_ref(ref, remote.name) for ref in current.unsettled]
            if has_changed:
                new_in_trash = history.tips_under(trash).keys() - old_trash.keys()
                changed += (trash + name for name in new_in_trash)
            outgoing = apply_to_fetched(history, remote.name, changed, published, with_kept)
            note_foreign_refs(history, foreign, outgoing)
        erasures = PendingErasures(names, remote.name, published, outgoing, request.redacted)
        if outgoing.outdated:
            current = Snapshot(history, remote, erasures.remnants(history))
        if current.theirs is not old_tips:
            _keep_dropped_branches(history, old_tips, current.theirs)
        has_branches = any(ref.startswith(names.branches) for ref in current.theirs)
        has_lost_all = not has_branches and _has_synced_before(current)
        return current, erasures, has_lost_all

    snapshot, erasures, has_lost_all = await run(after)
    if has_lost_all and await remote.is_wiped():
        await run(lambda _: snapshot.last_synced.forget_all())
        snapshot = await run(partial(Snapshot, remote=remote))
    return snapshot, erasures


async def fetch_erasures(remote: Remote) -> None:
    """Fetch only the records of erasures."""
    await remote.fetch([f"+{ERASURES}*:{tracking_ref(ERASURES, remote.name)}*"])


def _has_synced_before(snapshot: Snapshot) -> bool:
    return any(state.synced_tip for state in snapshot.unsettled.values())


def _refspecs(remote: Remote, names: RefNames, with_kept: bool) -> list[str]:
    refspecs = [f"+{remote.heads}{names.folder}*:{names.tracking(remote.name)}*"]
    for folder in (ERASURES, names.trash, INFO + names.folder, migrations.ACTIVE + names.folder):
        refspecs.append(f"+{folder}*:{tracking_ref(folder, remote.name)}*")
    if with_kept:
        refspecs += kept_refspecs(names, remote.name)
    return refspecs


def _adopt_packs(history: GitHistory, old_packs: set[str], tips: Mapping[str, Oid]) -> None:
    packs = history.objects.packs
    if new_packs := packs.git_packs() - old_packs:
        adopt = partial(packs.adopt, new_packs, map(unhexlify, tips.values()))
        history.transact(lambda transaction: transaction.afterwards(adopt))


def _keep_dropped_branches(
    history: GitHistory, before: Mapping[str, Oid], now: Mapping[str, Oid]
) -> None:
    """Save as kept work each remote-only branch that the fetch has pruned or reset."""
    names = history.ref_names
    refs = history.snapshot()
    kept = {}
    for ref, tip in before.items() - now.items():
        if not ref.startswith(names.branches):
            continue
        name = ref.removeprefix(names.branches)
        if refs.value(ref) or history.conversation(refs).departures(name):
            continue
        if not (history.has_commit(tip) and history.is_ours(tip)):
            continue
        is_still_there = ref in now and history.reader.contains(now[ref], tip)
        if not is_still_there:
            kept[names.kept + tip.decode()] = tip
    history.set_refs(kept)
