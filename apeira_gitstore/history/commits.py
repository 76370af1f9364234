"""Walking commits, for the checks that must see all that a history ever held."""

from collections.abc import Iterable, Iterator

from apeira_gitstore.history.ref_names import NAMESPACES, PRIVATE, RefNames
from apeira_gitstore.repo.ancestry import Ancestry
from apeira_gitstore.repo.objects import Objects, Oid
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.repo.trees import FileChange, changes


def oldest_first(ancestry: Ancestry, tips: Iterable[Oid]) -> list[Oid]:
    """Every commit up to the tips, once, after its parents."""
    done: dict[Oid, None] = {}
    stack = list(tips)
    while stack:
        if unseen := [each for each in ancestry.parents(stack[-1]) if each not in done]:
            stack += reversed(unseen)
        else:
            done[stack.pop()] = None
    return list(done)


def changes_in(objects: Objects, ancestry: Ancestry, commit: Oid) -> Iterator[FileChange]:
    """Against each parent in turn."""
    tree = objects.commit(commit).tree
    for parent in ancestry.parents(commit) or (None,):
        yield from changes(objects, parent and objects.commit(parent).tree, tree)


def refs_of(repository: Repository, ref_names: RefNames) -> list[str]:
    """The branches, the private refs and the remotes' copies of both, nested namespaces too."""
    refs = repository.refs
    folders = [ref_names.branches, *map(ref_names.tracking, refs.remotes())]
    found = [folder + name for folder in folders for name in refs.names(folder)]
    own = ref_names.private.removeprefix(PRIVATE)
    for name in refs.names(PRIVATE):
        inner = name.split("/", 2)[2] if name.startswith("remotes/") else name
        if inner.startswith(
            (own, own[:-1] + "%2F" if ref_names.private.startswith(NAMESPACES) else own)
        ):
            found.append(PRIVATE + name)
    return [name for name in found if isinstance(refs.read(name), bytes)]
