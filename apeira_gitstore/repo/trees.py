"""Comparing and extending trees, at a cost that follows the change and not their size."""

import stat
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from apeira.errors import SessionError
from apeira_gitstore.repo.objects import Leaf, Objects, Oid

FILE_MODE = 0o100644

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
    items = dict(objects.tree(tree))
    below: dict[bytes, dict[bytes, bytes]] = {}
    for path, content in files.items():
        name, _, rest = path.partition(b"/")
        if rest:
            below.setdefault(name, {})[rest] = content
        else:
            items[name] = (FILE_MODE, objects.add_blob(content))
    for name, inner in below.items():
        items[name] = (stat.S_IFDIR, with_files(objects, subtree(items.get(name)), inner))
    return objects.add_tree(items)


def subtree(leaf: Leaf | None) -> Oid | None:
    return leaf[1] if leaf and stat.S_ISDIR(leaf[0]) else None
