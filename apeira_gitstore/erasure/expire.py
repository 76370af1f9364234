"""`expire`: purging the conversations that nobody has added to for some time."""

from collections import defaultdict
from collections.abc import Iterable

from apeira.backend import DETACHED
from apeira_gitstore.erasure import cleanup
from apeira_gitstore.erasure.erase import Erased, ErasureOptions
from apeira_gitstore.erasure.purge import NothingToPurge, purge_selected
from apeira_gitstore.erasure.purge_selection import Selection
from apeira_gitstore.history.commits import names_in_logs
from apeira_gitstore.history.conversation import times_in
from apeira_gitstore.history.conversation_names import relative_name
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import LOGS, TRASH, enclosing_namespaces, parse_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot


def expire(history: GitHistory, cutoff: int, options: ErasureOptions) -> Erased:
    """Purge each conversation whose last entry is before `cutoff`, unless it is in use.

    The store's own branches, which are in no namespace, never expire.
    """
    expired: list[str] = []
    skipped: list[str] = []

    def select(now: RefSnapshot) -> Selection:
        expired.clear()
        skipped.clear()
        folders: list[str] = []
        for namespace, tips in _tips_by_conversation(history, now).items():
            history.reader.refresh()
            if not namespace or _last_activity(history, tips) >= cutoff:
                continue
            conversation = history.within(namespace)
            name = relative_name(history.ref_names, conversation.conversation(now).name)
            if _is_in_use(conversation, now, tips):
                skipped.append(name)
            elif not options.previewed or name in previewed:
                expired.append(name)
                folders += {
                    f"{each}/" for each in (namespace, *(parse_ref(ref).namespace for ref in tips))
                }
        return Selection(history.within(None), now, folders)

    previewed = set(options.previewed.conversations if options.previewed else ())
    try:
        erased = purge_selected(history, select, options, skips_busy=True)
    except NothingToPurge:
        erased = Erased("", "")
        if not options.dry_run:  # This finishes what a killed run left.
            erased.leftovers += cleanup.remove_marked(history)
    erased.conversations, erased.skipped = sorted(expired), sorted(skipped)
    return erased


def _tips_by_conversation(history: GitHistory, now: RefSnapshot) -> dict[str, dict[str, Oid]]:
    """Group the refs by conversation. Fetched ones count: another machine may have carried on.

    A deleted branch counts under its old name.
    """
    whole = history.within(None)
    tips = history.tips(now)
    logs = tips | whole.tips(now, [whole.ref_names.operations])
    for name in {name for _, name in names_in_logs(history, logs)}:
        last = now.commit(whole.ref_names.deleted(name))
        if last and name.startswith(history.ref_names.folder):
            tips[f"{TRASH}{name}/{last.decode()}"] = last
    found = defaultdict[str, dict[str, Oid]](dict)
    for ref, tip in tips.items():
        if (info := parse_ref(ref)).kind != "erased" and info.name:
            found[info.namespace][ref] = tip
    for namespace in sorted(found, key=len, reverse=True):
        outer = reversed(enclosing_namespaces(namespace))
        owner = next((each for each in outer if each in found), namespace)
        if owner != namespace and _is_only_a_folder(found[namespace]):
            found[owner] |= found.pop(namespace)
    return found


def _is_only_a_folder(refs: Iterable[str]) -> bool:
    """Whether these are only branches with a slash in their names, such as `edit/1`."""
    infos = map(parse_ref, refs)
    return all(i.kind in ("branch", "trash") and not i.name.endswith("/main") for i in infos)


def _last_activity(history: GitHistory, tips: dict[str, Oid]) -> int:
    """Find the time of the last entry. Logs count only if there is none: a pull adds to them."""
    said = [history.reader.load(t) for ref, t in tips.items() if parse_ref(ref).kind not in LOGS]
    return max(
        times_in(history.reader, said)
        or times_in(history.reader, map(history.reader.load, tips.values()))
        or [0]
    )


def _is_in_use(conversation: GitHistory, now: RefSnapshot, tips: dict[str, Oid]) -> bool:
    """Whether a turn is running in a conversation, or a working tree has it checked out."""
    prefix = conversation.ref_names.branches
    branches = [ref.removeprefix(prefix) for ref in tips if ref.startswith(prefix)]
    heads = {now.value("HEAD"), *(each.head() for each in conversation.repository.worktrees())}
    is_checked_out = not heads.isdisjoint(tips)
    return is_checked_out or any(map(conversation.has_running_turn, [*branches, DETACHED]))
