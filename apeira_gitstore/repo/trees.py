"""Diffing and editing trees, at a cost that depends on the change and not on their size."""

import stat
from binascii import hexlify, unhexlify
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from apeira import SessionError
from apeira_gitstore.repo.objects import Leaf, Objects, Oid, RawTree, items_in

FILE_MODE = 0o100644

_EMPTY_TREE = b"4b825dc642cb6eb9a060e54bf8d69288fbee4904"
_MAX_DEPTH = 100
_MAX_REPEATS = 200_000
_ID = 20  # The size of the binary id that ends each item of a tree.


class FileChange(NamedTuple):
    path: bytes
    old: Leaf | None
    new: Leaf | None


def changes(objects: Objects, old: Oid | None, new: Oid | None) -> list[FileChange]:
    """List the files that differ between two trees, where `None` is the empty tree."""
    found = []
    folders = [(b"", old, new)]
    repeats = 0
    seen = set()
    while folders:
        folder, old, new = folders.pop()
        differing = _differing(objects, old, new)
        # A few trees that list each other many times over can stand for billions of files.
        if (old, new) in seen:
            repeats += len(differing)
        seen.add((old, new))
        if repeats > _MAX_REPEATS or folder.count(b"/") > _MAX_DEPTH:
            raise SessionError(
                "corrupt",
                f"A tree is over {_MAX_DEPTH} folders deep, or repeats {_MAX_REPEATS:,} names.",
            )
        for name, was, now in differing:
            old_tree, new_tree = subtree(was), subtree(now)
            if old_tree or new_tree:
                folders.append((folder + name + b"/", old_tree, new_tree))
                if old_tree:
                    was = None
                if new_tree:
                    now = None
            if was or now:
                found.append(FileChange(folder + name, was, now))
    return found


def _differing(
    objects: Objects, old: Oid | None, new: Oid | None
) -> list[tuple[bytes, Leaf | None, Leaf | None]]:
    """List each name directly in two trees whose leaves differ, with the old and the new leaf."""
    if old and new:
        # An append changes only the end of each tree, which needs no parsing to see.
        was, now = objects.tree_content(old), objects.tree_content(new)
        head = was[:-_ID]
        if len(was) == len(now) and was != now and now.startswith(head):  # Only the last id.
            last, mode = _last_item(head)
            if mode:
                return [(last, (mode, hexlify(was[-_ID:])), (mode, hexlify(now[-_ID:])))]
        elif now.startswith(was):  # Only new items at the end.
            added = items_in(now[len(was) :])
            if not any(b" %b\0" % name in was for name in added):
                return [(name, None, leaf) for name, leaf in added.items()]
    before, after = objects.tree(old), objects.tree(new)
    names = {name for name, _ in before.items() ^ after.items()}
    return [(name, before.get(name), after.get(name)) for name in names]


@lru_cache(maxsize=256)
def _last_item(head: bytes) -> tuple[bytes, int]:
    """Parse the name and mode of a tree's last item, from its content without that item's id.

    The mode is 0 if the name also occurs earlier in the tree.
    """
    name, (mode, oid) = items_in(head + bytes(_ID)).popitem()
    is_last = oid == b"0" * 40
    return name, (mode if is_last else 0)


def with_leaves(objects: Objects, tree: Oid | None, leaves: Mapping[bytes, Leaf | None]) -> Oid:
    """Add a copy of `tree` with these paths set, or removed where the leaf is `None`."""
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


def with_files(objects: Objects, tree: Oid | None, files: Mapping[bytes, bytes]) -> Oid:
    """Add a copy of `tree` with these files written into it."""
    leaves = {path: (FILE_MODE, objects.add_blob(content)) for path, content in files.items()}
    return with_leaves(objects, tree, leaves)


class TreeAppender:
    """Adds files to one tree after another, quickly if they sort last in their folder.

    Such files are appended to the folder's bytes, so no tree is parsed or sorted.
    """

    def __init__(self, objects: Objects) -> None:
        self._objects = objects
        self._tree: Oid | None = None  # The last tree that was made.
        self._last_path = b""
        self._trees: list[RawTree] = []  # From the root down to the folder of the last path.
        self._id_offsets: list[int] = []  # Where each of those has the id of the next.

    def with_files(self, tree: Oid, files: Mapping[bytes, bytes]) -> Oid:
        paths = sorted(files)
        folder = paths[0].rpartition(b"/")[0]
        is_one_folder = all(path.rpartition(b"/")[0] == folder for path in paths[1:])
        if not (is_one_folder and self._descend(tree, folder) and self._last_path < paths[0]):
            return with_files(self._objects, tree, files)
        objects = self._objects
        trees = self._trees
        self._tree = None  # If this fails partway, `_trees` must not be reused.
        items = b"".join(
            b"100644 %b\0%b" % (path[len(folder) + 1 :], unhexlify(objects.add_blob(files[path])))
            for path in paths
        )
        _, innermost = trees[-1]
        trees[-1] = objects.add_tree_like(trees[-1], len(innermost), items)
        for depth in reversed(range(len(trees) - 1)):
            at = self._id_offsets[depth]
            inner_id, _ = trees[depth + 1]
            _, outer = trees[depth]
            trees[depth] = objects.add_tree_like(trees[depth], at, inner_id + outer[at + _ID :])
        objects.cache_trees(trees)
        self._tree = hexlify(trees[0][0])
        self._last_path = paths[-1]
        return self._tree

    def _descend(self, tree: Oid, folder: bytes) -> bool:
        """Load the trees from the root down to a folder. Return false if it is absent or empty."""
        if tree == self._tree and self._last_path.rpartition(b"/")[0] == folder:
            return True
        self._tree = None
        self._id_offsets = []
        content = self._objects.tree_content(tree)
        self._trees = [(unhexlify(tree), content)]
        for name in folder.split(b"/"):
            at = _folder_id_offset(content, name)
            if at is None:
                return False
            inner_id = content[at : at + _ID]
            content = self._objects.tree_content(hexlify(inner_id))
            self._id_offsets.append(at)
            self._trees.append((inner_id, content))
        if not content:
            return False
        last_name, _ = _last_item(content[:-_ID])
        # If the last item is a folder, it sorts as if it ended in a slash.
        self._last_path = b"%b/%b/" % (folder, last_name)
        return True


def _folder_id_offset(content: bytes, name: bytes) -> int | None:
    """Find the byte offset of a subfolder's id in a tree's content."""
    label = b"40000 %b\0" % name
    end = content.rfind(label) + len(label)
    is_item = end >= len(label) and _last_item(content[:end]) == (name, stat.S_IFDIR)
    return end if is_item else None


def leaf_at(objects: Objects, tree: Oid | None, path: bytes) -> Leaf | None:
    *folders, name = path.split(b"/")
    for folder in folders:
        tree = subtree(objects.tree(tree).get(folder))
    return objects.tree(tree).get(name)


def subtree(leaf: Leaf | None) -> Oid | None:
    """Return the id of the tree that a leaf names, or `None` if it is no folder."""
    return leaf[1] if leaf and stat.S_ISDIR(leaf[0]) else None
