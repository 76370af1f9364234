"""A fetch, and what must follow it before any branch is combined."""

from binascii import unhexlify

from apeira_gitstore.erasure import takeover
from apeira_gitstore.erasure.purge_selection import record_of_purge
from apeira_gitstore.history.git_history import GitHistory, Run, Targets
from apeira_gitstore.history.ref_names import RefNames
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync import kept
from apeira_gitstore.sync.remote import Remote

Unredacted = dict[str, tuple[Oid, Oid]]
"""The remote's refs that hold erased text, each with its commit and one that can replace it."""


async def fetch(
    run: Run, remote: Remote, ref_names: RefNames, private: bool, take_new: bool
) -> Unredacted:
    copies = {
        ref_names.tracking(remote.name): ref_names.branches,
        ref_names.private_at(remote.name): ref_names.private,
    }
    tracking = ref_names.tracking(remote.name)
    old_packs = await run(lambda history: history.repository.objects.packs.theirs())
    old_tips = await run(lambda history: history.tips_under(tracking))
    refspecs = kept.refspecs(ref_names, remote.name) if private else []
    await remote.fetch(f"+{ref_names.branches}*:{tracking}*", *refspecs)

    def follow_up(history: GitHistory) -> Unredacted:
        tips, packs = history.tips_under(tracking), history.repository.objects.packs
        if new_packs := packs.theirs() - old_packs:
            with history.repository.writing():
                packs.adopt(new_packs, map(unhexlify, tips.values()))
        _keep_what_was_dropped(history, old_tips, tips)
        ours = history.tips_under(ref_names.branches)
        news = (tip for name, tip in tips.items() if tip != ours.get(name) and history.is_ours(tip))
        moved = takeover.settle(history, news, take_new)
        return {
            theirs + name: (old, (copy == tracking and record_of_purge(history, name)) or new)
            for ref, (old, new) in moved.items()
            for copy, theirs in copies.items()
            if (name := ref.removeprefix(copy)) != ref and (private or copy == tracking)
        }

    return await run(follow_up)


def _keep_what_was_dropped(
    history: GitHistory, before: dict[str, Oid], now: dict[str, Oid]
) -> None:
    """A branch that only the remote had could be read here, so a wiped remote must not end it."""
    ref_names, view, ancestry = history.ref_names, history.view(), history.reader.ancestry
    targets: Targets = {
        ref_names.kept + tip.decode(): tip
        for name, tip in before.items()
        if name != "HEAD" and tip != now.get(name) and history.is_ours(tip)
        if not (view.value(ref_names.branches + name) or view.value(ref_names.deleted(name)))
        if not (name in now and ancestry.contains(now[name], tip))
    }
    if targets:
        with history.repository.writing():
            history.publish(lambda _: (targets, None))
