"""Renaming branches, and conversations with all that they have. Blocking I/O."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from apeira import SessionError
from apeira.backend import DETACHED, check_name
from apeira_gitstore.format.info import is_named_by_import, origin_of
from apeira_gitstore.history.conversation import Conversation
from apeira_gitstore.history.conversation_names import SHORTENED, name_of, new_namespace
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.info_changes import stage_active_branch, stage_info
from apeira_gitstore.history.ref_names import branch_names, parse_ref
from apeira_gitstore.history.replay import rebase_onto
from apeira_gitstore.history.transaction import Targets, Transaction


def rename_conversation(history: GitHistory, name: str, new_name: str) -> None:
    """Rename a conversation and those nested in it. Names are relative to the history."""
    if not (name and new_name):
        raise SessionError("invalid_ref", "The store's own branches have no name to change.")
    if f"{new_name}/".startswith(f"{name}/"):
        raise SessionError("invalid_ref", f"{new_name!r} is inside {name!r}. Choose another name.")
    history.transact(lambda transaction: _stage_rename(history, transaction, name, new_name))


def stage_branch_rename(
    history: GitHistory, transaction: Transaction, name: str, new_name: str
) -> None:
    """Rename a branch.

    If a conversation's only branch moves to a new conversation, its info and log move with it.
    """
    conversation = history.conversation(transaction.before)
    old, branch = conversation.owner_of(name)
    new, new_branch = conversation.owner_of(new_name)
    prefix = history.ref_names.branches
    stage_ref_renames(history, transaction, {prefix + name: prefix + new_name})
    if not (old.namespace and new.namespace):
        return
    if old.namespace != new.namespace:
        if old.branch_names != [branch] or new.exists:
            return
        stage_moves(history, transaction, {old.namespace: new.namespace})
        stage_new_name(
            history.within(new.namespace), transaction, old.namespace, name_of(new.namespace)
        )
    if old.active_branch() == branch:
        stage_active_branch(history.within(new.namespace), transaction, new_branch)


def stage_ref_renames(
    history: GitHistory, transaction: Transaction, renames: Mapping[str, str]
) -> None:
    """Rename branches, given by their refs, all at once, so that two may swap names."""
    names = history.ref_names.within(None)
    before = transaction.before
    for old, new in renames.items():
        if overwritten := before.commit(new):  # A power cut between two refs must not lose it.
            replaced = names.within(parse_ref(new).namespace).replaced
            transaction.set(replaced + overwritten.decode(), overwritten)
        transaction.log_rename(old, new, history.writer.committer)
    transaction.update({new: before.commit(old) for old, new in renames.items()})
    head = before.value("HEAD")
    if isinstance(head, str) and head in renames:
        transaction.set("HEAD", renames[head])
    for old in renames:
        branch = parse_ref(old).name
        transaction.update({names.deleted(branch): None, names.incoming(branch): None})
    vacated = [old for old in renames if old not in renames.values()]
    transaction.update(dict.fromkeys(vacated))
    # The next sync sets the upstream under the new name.
    transaction.afterwards(partial(history.repository.forget_branches, branch_names(vacated)))


def stage_moves(history: GitHistory, transaction: Transaction, moves: Mapping[str, str]) -> None:
    """Move the info and private refs of some conversations to other namespaces, all at once."""
    before = transaction.before
    conversations = [history.conversation(before).at(namespace) for namespace in moves]
    leaving = {ref for each in conversations for ref in (each.ref_names.info, *each.private_refs())}
    arriving: Targets = {}
    for conversation in conversations:
        old = conversation.ref_names
        new = history.ref_names.within(moves[conversation.namespace])
        renamed = {
            ref: new.private + ref.removeprefix(old.private) for ref in conversation.private_refs()
        }
        renamed[old.info] = new.info
        for ref, new_ref in renamed.items():
            tip = before.commit(ref)
            if tip is None:
                continue
            existing = None if new_ref in leaving else before.commit(new_ref)
            if existing and ref == old.info:
                tip = rebase_onto(history, tip, existing)
            elif existing and ref == old.operations:
                arriving[new.shared_logs + existing.decode()] = existing
            arriving[new_ref] = tip
    transaction.update(arriving)
    transaction.update(dict.fromkeys(sorted(leaving - arriving.keys())))


def stage_new_name(history: GitHistory, transaction: Transaction, was: str, name: str) -> None:
    """Update the origin, name and parent in the info of a conversation that moved from `was`."""
    conversation = history.conversation(transaction.after)
    info = conversation.info
    namespace = conversation.namespace
    changes: dict[str, Any] = {"origin": info.origin or origin_of(was)}
    if SHORTENED in namespace:
        changes["name"] = name
    stage_info(history, transaction, changes)
    if "/" in was and "/" in namespace and info.meta.get("parent") == was.rpartition("/")[0]:
        parent = {"meta": {"parent": namespace.rpartition("/")[0]}}
        stage_info(history, transaction, parent, imported_at=0)  # It must not count as activity.


def _stage_rename(history: GitHistory, transaction: Transaction, name: str, new_name: str) -> None:
    scope = history.conversation(transaction.before)
    top = scope.at(history.find_namespace(name))
    existing = [each for each in top.with_nested() if each.exists]
    if not existing:
        raise SessionError("not_found", f"There is no conversation {name!r}.")
    # Nested conversations that were only fetched can stay: the next sync moves them.
    needed = [top] if top.exists else existing
    if fetched := next(filter(_is_only_fetched, needed), None):
        raise SessionError("conflict", f"Only a remote has {fetched.name!r}. Pull first.")
    moving = [each for each in existing if not _is_only_fetched(each)]
    names = {}
    moves = {}
    for each in moving:
        inner_name = each.name.split("/")[top.namespace.count("/") + 1 :]
        relative = "/".join([new_name, *inner_name])
        new_namespace(scope.namespace, relative)  # Raises if it is too long.
        names[each.namespace] = f"{scope.name}/{relative}" if scope.name else relative
        moves[each.namespace] = history.find_namespace(relative)

    renames = {}
    for each in moving:
        new = scope.at(moves[each.namespace])
        _check_may_move(history, each, new)
        for branch in filter(each.is_local, each.branch_names):  # A sync brings the others.
            renames[each.ref_names.branches + branch] = new.ref_names.branches + branch
    stage_ref_renames(history, transaction, renames)
    stage_moves(history, transaction, moves)
    for was, namespace in moves.items():
        stage_new_name(history.within(namespace), transaction, was, names[was])


def _is_only_fetched(conversation: Conversation) -> bool:
    return bool(conversation.branch_names) and not conversation.has_local_branch


def _check_may_move(history: GitHistory, old: Conversation, new: Conversation) -> None:
    if new.exists:
        raise SessionError("exists", f"The conversation {new.name!r} exists. Choose another name.")
    has_other_source = is_named_by_import(new.namespace) and not new.namespace.endswith(old.origin)
    if has_other_source and "source" in old.info.meta:
        raise SessionError(
            "invalid_ref", f"{new.name!r} is how an import names another. Choose another name."
        )
    for branch in old.branch_names:
        check_name(new.ref_names.folder + branch)
        history.within(new.namespace).check_branch_is_free(branch)
    for branch in (*old.branch_names, DETACHED):
        if history.within(old.namespace).has_running_turn(branch):
            raise SessionError("busy", f"A turn is running in {old.name!r}. Wait for it to end.")
