"""Syncing each conversation's active branch. Blocking I/O.

The remote has one small commit for each conversation that has ever left `main`. If both sides have
switched branch since they last agreed, the one that syncs later wins.
"""

from collections.abc import Iterator
from contextlib import suppress

from apeira import SessionError, entry
from apeira.backend import Change, Node, Record, control, is_valid_name
from apeira_gitstore.format import root
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import DEFAULT_BRANCH, NAMESPACES, parse_ref, tracking_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.sync.branch_status import Agreement
from apeira_gitstore.sync.remote import Remote, Update
from apeira_gitstore.sync.report import Tallies


def active_on_remote(history: GitHistory, remote: str) -> str | None:
    """Return this conversation's active branch on the remote, as last fetched."""
    tip = history.view().commit(tracking_ref(history.ref_names.active, remote))
    with suppress(SessionError):
        match (
            tip and (checkout := history.reader.load(tip).last(control.CHECKOUT)) and checkout.value
        ):
            case {"target": {"name": str(name)}} if is_valid_name(name):
                return name
    return None


def exchange_active(
    history: GitHistory, remote: Remote, tallies: Tallies, *, pull: bool = False, push: bool = False
) -> list[Update]:
    """Follow other clones' branch switches, and return the updates that push ours."""
    agreement, updates, agreed = Agreement(history, remote), [], dict[str, object]()
    after_a_rename = any(each.new_name for each in tallies.values())

    def report(conversation: GitHistory, branch: str) -> None:
        name = (conversation.ref_names.folder + branch).removeprefix(history.ref_names.folder)
        if conversation.ref_names.namespace:
            tallies[name].change = tallies[name].change or "activated"

    for each in _conversations(history, remote):
        names, view = each.ref_names, each.view()
        on_remote = view.commit(tracking_ref(names.active, remote.name))
        marker = str((view.value(names.operations), view.value(names.head), on_remote))
        key, stamp = names.digest("HEAD"), names.digest(marker)
        base, seen = agreement.file.read().get(key, (names.digest(DEFAULT_BRANCH), None))
        if seen == stamp and not after_a_rename:
            continue
        ours, theirs = (
            view.head_name() or DEFAULT_BRANCH,
            active_on_remote(each, remote.name) or DEFAULT_BRANCH,
        )
        if ours == theirs or "/" in ours:
            agreed[key] = [names.digest(theirs), stamp]
        elif names.digest(ours) != base or on_remote is None:
            if push and view.value(names.tracking(remote.name) + ours):
                updates.append(Update(names.active, _write_pointer(each, ours), on_remote))
                report(each, ours)
        # Outside a namespace, the head is the user's checkout, which Git never moves on a pull.
        elif (
            pull and names.namespace and view.tip_key(theirs) and not isinstance(view.head(), Node)
        ):
            _move_head(each, theirs)
            report(each, theirs)
            agreed[key] = [names.digest(theirs), None]
    agreement.write(agreed)
    return updates


def _conversations(history: GitHistory, remote: Remote) -> Iterator[GitHistory]:
    """Yield a history for each namespace in scope that may have an active branch."""
    active = tracking_ref(history.ref_names.active, remote.name)
    own, folder = history.ref_names.private.removesuffix("/"), active.removesuffix("HEAD")
    found = [folder + name for name in history.names_under(folder)]
    found += (
        ref
        for name in history.names_under(NAMESPACES)
        if (ref := NAMESPACES + name).startswith(own)
    )
    inside = {parse_ref(ref).name for ref in found if history.ref_names.contains(ref)}
    for name in sorted(inside | {history.ref_names.namespace or ""}):
        if is_valid_name(name) or not (name or history.ref_names.is_beside_code):
            yield history.within(name or None)


def _move_head(history: GitHistory, branch: str) -> None:
    history.update(lambda _: Change("pull", new_head=branch))


def _write_pointer(history: GitHistory, branch: str) -> Oid:
    """Write the commit that names `branch` as the active one."""
    with history.writing():
        commit = history.writer.add(root.COMMIT, [Record.of(entry(*control.for_head(branch)))])
        with history.objects.flushed():
            return commit
