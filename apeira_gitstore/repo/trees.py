"""Comparing and extending trees, at a cost that follows the change and not their size."""

import stat
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from apeira.errors import SessionError
from apeira_gitstore.repo.objects import Leaf, Objects, Oid

FILE_MODE = 0o100644

_EMPTY_TREE = b"4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_MAX_DEPTH = 100


class FileChange(NamedTuple):
    path: bytes
    old: Leaf | None
    new: Leaf | None


def changes(
    objects: Objects, old: Oid | None, new: Oid | None, folder: bytes = b""
) -> Iterator[FileChange]:
    """The files that differ between two trees, where `None` is the empty tree."""
    if folder.count(b"/") > _MAX_DEPTH:
        raise SessionError("corrupt", f"A tree is nested more than {_MAX_DEPTH} folders deep.")
    before, after = objects.tree(old), objects.tree(new)
    for name in {name for name, _ in before.items() ^ after.items()}:
        was, now = before.get(name), after.get(name)
        old_tree, new_tree = subtree(was), subtree(now)
        if old_tree or new_tree:
            yield from changes(objects, old_tree, new_tree, folder + name + b"/")
        change = FileChange(folder + name, None if old_tree else was, None if new_tree else now)
        if change.old or change.new:
            yield change


def with_files(objects: Objects, tree: Oid | None, files: Mapping[bytes, bytes]) -> Oid:
    """Add a tree that is `tree` with these paths and contents."""
    leaves = {path: (FILE_MODE, objects.add_blob(content)) for path, content in files.items()}
    return with_leaves(objects, tree, leaves)


def with_leaves(objects: Objects, tree: Oid | None, leaves: Mapping[bytes, Leaf | None]) -> Oid:
    """Add a tree that is `tree` with these leaves, and without the paths that have `None`."""
    items = dict(objects.tree(tree))
    below: dict[bytes, dict[bytes, Leaf | None]] = {}
    for path, leaf in leaves.items():
        name, _, rest = path.partition(b"/")
        if rest:
            below.setdefault(name, {})[rest] = leaf
        elif leaf:
            items[name] = leaf
        else:
            items.pop(name, None)
    for name, inner in below.items():
        folder = with_leaves(objects, subtree(items.get(name)), inner)
        if folder != _EMPTY_TREE:
            items[name] = (stat.S_IFDIR, folder)
        elif subtree(items.get(name)):
            del items[name]
    return objects.add_tree(items)


def leaf_at(objects: Objects, tree: Oid | None, path: bytes) -> Leaf | None:
    *folders, name = path.split(b"/")
    for folder in folders:
        tree = subtree(objects.tree(tree).get(folder))
    return objects.tree(tree).get(name)


def subtree(leaf: Leaf | None) -> Oid | None:
    return leaf[1] if leaf and stat.S_ISDIR(leaf[0]) else None
