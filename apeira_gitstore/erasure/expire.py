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
    """Purge each conversation whose last entry is before `cutoff`, unless a turn is running.

    The store's own branches, which are in no namespace, never expire.
    """
    expired: list[str] = []
    skipped: list[str] = []
    whole = history.within(None)
    previewed = set(options.previewed.conversations if options.previewed else ())

    def select(now: RefSnapshot) -> Selection:
        expired.clear()
        skipped.clear()
        folders: list[str] = []
        for group in _expiring_together(_tips_by_conversation(history, now)):
            history.reader.refresh()
            tips = {ref: tip for own in group.values() for ref, tip in own.items()}
            if "" in group or _last_activity(history, tips) >= cutoff:
                continue
            conversations = map(history.conversation(now).at, group)
            names = [relative_name(history.ref_names, each.name) for each in conversations]
            if any(_has_running_turn(history.within(each), group[each]) for each in group):
                skipped.extend(names)
            elif not options.previewed or previewed.issuperset(names):
                expired.extend(names)
                folders += (f"{each}/" for each in group)
        return Selection(whole, now, folders, whole.ref_values())

    try:
        erased = purge_selected(history, select, options, is_expiry=True)
    except NothingToPurge:
        erased = Erased("", "")
        if not options.dry_run:  # This finishes what a killed run left.
            erased.leftovers += cleanup.remove_marked(history)
    erased.conversations = sorted(expired)
    erased.skipped = sorted(skipped)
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
    found: defaultdict[str, dict[str, Oid]] = defaultdict(dict)
    for ref, tip in tips.items():
        parts = parse_ref(ref)
        if parts.kind != "erased" and parts.name:
            found[parts.namespace][ref] = tip
    return found


def _expiring_together(tips: dict[str, dict[str, Oid]]) -> list[dict[str, dict[str, Oid]]]:
    """Group conversations, so that a mere fork such as `edit/1` expires with the one around it."""
    groups: dict[str, dict[str, dict[str, Oid]]] = {}
    leaders: dict[str, str] = {}
    for namespace in sorted(tips, key=len):
        leader = namespace
        if namespace and _is_only_a_fork(tips[namespace]):
            outer = reversed(enclosing_namespaces(namespace))
            leader = next((leaders[each] for each in outer if each in leaders), namespace)
        leaders[namespace] = leader
        groups.setdefault(leader, {})[namespace] = tips[namespace]
    return list(groups.values())


def _is_only_a_fork(refs: Iterable[str]) -> bool:
    """Whether a conversation has no `main`, info or log, as nothing has opened it as one."""
    parts = map(parse_ref, refs)
    return all(
        each.kind in ("branch", "trash") and not each.name.endswith("/main") for each in parts
    )


def _last_activity(history: GitHistory, tips: dict[str, Oid]) -> int:
    """Find the time of the last entry. Logs count only if there is none: a pull adds to them."""
    reader = history.reader
    nodes = [reader.load(tip) for ref, tip in tips.items() if parse_ref(ref).kind not in LOGS]
    times = times_in(reader, nodes)
    if not times:
        times = times_in(reader, map(reader.load, tips.values()))
    return max(times, default=0)


def _has_running_turn(conversation: GitHistory, refs: Iterable[str]) -> bool:
    prefix = conversation.ref_names.branches
    branches = [ref.removeprefix(prefix) for ref in refs if ref.startswith(prefix)]
    return any(map(conversation.has_running_turn, [*branches, DETACHED]))
