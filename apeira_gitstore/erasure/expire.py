"""`expire`: purging the conversations that nobody has added to for some time."""

from collections import defaultdict

from apeira.backend import DETACHED
from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.erase import Erased, ErasureOptions
from apeira_gitstore.erasure.purge import NothingToPurge, purge_selected
from apeira_gitstore.erasure.purge_rewrite import LOGS
from apeira_gitstore.erasure.purge_selection import Selection
from apeira_gitstore.history.conversation_names import parts_of
from apeira_gitstore.history.conversations import describe, times_in
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.history.view import GitView
from apeira_gitstore.repo.objects import Oid


def expire(history: GitHistory, cutoff: int, options: ErasureOptions) -> Erased:
    """Purge each conversation whose last entry is before `cutoff`, unless it is in use.

    The store's own branches, which are in no namespace, always count as in use.
    """
    expired: dict[str, str] = {}  # Names, by namespace.
    skipped: list[str] = []

    def select(view: GitView) -> Selection:
        expired.clear()
        skipped.clear()
        for namespace, tips in _tips_by_conversation(history, view).items():
            conversation = history.within(namespace or None)
            history.reader.refresh()
            if _last_activity(history, tips) >= cutoff or not (info := describe(conversation)):
                continue
            name = "/".join(parts_of(info.name)[history.ref_names.folder.count("/") :])
            if not namespace or _is_in_use(conversation, view, tips):
                skipped.append(name)
            elif not options.previewed or name in previewed:
                expired[namespace] = name
        return Selection(history.within(None), view, [f"{each}/" for each in expired])

    previewed = set(options.previewed.conversations if options.previewed else ())
    try:
        erased = purge_selected(history, select, options, skips_busy=True)
    except NothingToPurge:
        erased = Erased("", "")
        if not options.dry_run:  # This finishes what a killed run left.
            erased.leftovers += cleanup.remove_marked(history)
    erased.conversations, erased.skipped = sorted(expired.values()), sorted(skipped)
    return erased


def _tips_by_conversation(history: GitHistory, view: GitView) -> dict[str, dict[str, Oid]]:
    """Group the refs by namespace. Fetched ones count, as another machine may have carried on."""
    found = defaultdict[str, dict[str, Oid]](dict)
    for ref, tip in history.tips(view).items():
        kind, name, _ = parse_ref(ref)
        if kind in ("branch", "trash"):
            found[name.rpartition("/")[0]][ref] = tip
        elif kind != "erased" and name:
            found[name][ref] = tip
    return found


def _last_activity(history: GitHistory, tips: dict[str, Oid]) -> int:
    """Find the time of the last entry. Logs count only if there is none: a pull adds to them."""
    said = [history.reader.load(t) for ref, t in tips.items() if parse_ref(ref).kind not in LOGS]
    return max(
        times_in(history, said) or times_in(history, map(history.reader.load, tips.values())) or [0]
    )


def _is_in_use(conversation: GitHistory, view: GitView, tips: dict[str, Oid]) -> bool:
    """Whether a turn is running in a conversation, or a working tree has it checked out."""
    prefix = conversation.ref_names.branches
    branches = [ref.removeprefix(prefix) for ref in tips if ref.startswith(prefix)]
    heads = {view.value("HEAD"), *(each.head() for each in conversation.repository.worktrees())}
    is_checked_out = not heads.isdisjoint(tips)
    return is_checked_out or any(map(conversation.has_running_turn, [*branches, DETACHED]))
