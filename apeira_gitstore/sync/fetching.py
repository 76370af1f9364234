"""A fetch, and what must follow it before any branch is combined."""

from binascii import unhexlify

from apeira_gitstore.erasure import takeover
from apeira_gitstore.erasure.extent import record_of_purge
from apeira_gitstore.history import GitHistory, Run, Targets
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.scope import Scope
from apeira_gitstore.sync import kept
from apeira_gitstore.sync.remote import Remote
from apeira_gitstore.sync.standing import is_ours, tips_under

Unredacted = dict[str, tuple[Oid, Oid]]
"""The remote's refs that hold erased text, each with its commit and one that can replace it."""


async def fetch(
    run: Run, remote: Remote, scope: Scope, private: bool, take_new: bool
) -> Unredacted:
    copies = {
        scope.tracking(remote.name): scope.branches,
        scope.private_at(remote.name): scope.private,
    }
    tracking = scope.tracking(remote.name)
    old_packs = await run(lambda history: history.repository.objects.packs.theirs())
    old_tips = await run(lambda history: tips_under(history, tracking))
    refspecs = kept.refspecs(scope, remote.name) if private else []
    await remote.fetch(f"+{scope.branches}*:{tracking}*", *refspecs)

    def follow_up(history: GitHistory) -> Unredacted:
        tips, packs = tips_under(history, tracking), history.repository.objects.packs
        if new_packs := packs.theirs() - old_packs:
            with history.repository.writing():
                packs.adopt(new_packs, map(unhexlify, tips.values()))
        _keep_what_was_dropped(history, old_tips, tips)
        ours = tips_under(history, scope.branches)
        news = (
            tip for name, tip in tips.items() if tip != ours.get(name) and is_ours(history, tip)
        )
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
    scope, view, ancestry = history.scope, history.view(), history.reader.ancestry
    targets: Targets = {
        scope.kept + tip.decode(): tip
        for name, tip in before.items()
        if name != "HEAD" and tip != now.get(name) and is_ours(history, tip)
        if not (view.value(scope.branches + name) or view.value(scope.deleted(name)))
        if not (name in now and ancestry.contains(now[name], tip))
    }
    if targets:
        with history.repository.writing():
            history.publish(lambda _: (targets, None))
