"""Which entries go when a conversation is purged."""

from apeira_gitstore.checks.commits import changes_in, oldest_first, refs_of
from apeira_gitstore.deltas import is_file
from apeira_gitstore.erasure.edits import digest_of
from apeira_gitstore.format import files
from apeira_gitstore.history import GitHistory
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.refs import HEADS
from apeira_gitstore.scope import Scope


def digests_only_in(history: GitHistory, doomed: list[str]) -> frozenset[str]:
    """Those that no other branch has, here or on a remote, and kept work that belongs to them."""
    repository = history.repository
    names = {history.scope.branches.removeprefix(HEADS) + each for each in doomed}
    going: list[Oid] = []
    staying: dict[str, list[Oid]] = {}
    kept: dict[str, Oid] = {}
    for ref in refs_of(repository, Scope(None)):
        if not (tip := repository.refs.resolve(ref)) or not history.reader.is_conversation(tip):
            continue
        if ref.startswith((HEADS, "refs/remotes/")):
            name = ref.split("/", 2 if ref.startswith(HEADS) else 3)[-1]
            (going if name in names else staying.setdefault(name, [])).append(tip)
        elif "/kept/" in ref:
            kept[ref] = tip

    spared = _digests(history, [tip for tips in staying.values() for tip in tips])
    own = _digests(history, going) - spared
    # A namespace that loses its last branch loses its abandoned work too.
    emptied = {_namespace_of(name) for name in names} - {"", *map(_namespace_of, staying)}
    abandoned = tuple(Scope(namespace).kept for namespace in emptied)
    for ref, tip in kept.items():
        its = _digests(history, [tip]) - spared
        if ref.startswith(abandoned) or not own.isdisjoint(its):
            own |= its
    return frozenset(own)


def _digests(history: GitHistory, tips: list[Oid]) -> set[str]:
    objects, ancestry = history.repository.objects, history.reader.ancestry
    return {
        digest_of(objects.blob(change.new[1]))
        for commit in oldest_first(ancestry, tips)
        for change in changes_in(objects, ancestry, commit)
        if change.new and is_file(change.new) and files.position_in(change.path) is not None
    }


def _namespace_of(branch: str) -> str:
    return branch.rpartition("/")[0]
