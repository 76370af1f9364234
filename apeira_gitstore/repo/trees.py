"""Diffing and editing trees, at a cost that depends on the change and not on their size."""

import stat
from binascii import hexlify, unhexlify
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from apeira import SessionError
from apeira_gitstore.repo.objects import Leaf, Objects, Oid, items_in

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
    repeats, seen = 0, set()
    while folders:
        folder, old, new = folders.pop()
        differing = _differing(objects, old, new)
        # A few trees that list each other many times over can stand for billions of files.
        repeats += len(differing) if (old, new) in seen else 0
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
                was, now = None if old_tree else was, None if new_tree else now
            if was or now:
                found.append(FileChange(folder + name, was, now))
    return found


def _differing(
    objects: Objects, old: Oid | None, new: Oid | None
) -> list[tuple[bytes, Leaf | None, Leaf | None]]:
    if old and new:
        # An append changes only the end of each tree, which needs no parsing to see.
        was, now = objects.tree_content(old), objects.tree_content(new)
        if len(was) == len(now) and was != now and now.startswith(head := was[:-_ID]):
            last, mode = _last_item(head)
            if mode:
                return [(last, (mode, hexlify(was[-_ID:])), (mode, hexlify(now[-_ID:])))]
        elif now.startswith(was):
            added = items_in(now[len(was) :])
            if not any(b" %b\0" % name in was for name in added):
                return [(name, None, leaf) for name, leaf in added.items()]
    before, after = objects.tree(old), objects.tree(new)
    names = {name for name, _ in before.items() ^ after.items()}
    return [(name, before.get(name), after.get(name)) for name in names]


@lru_cache(maxsize=256)
def _last_item(head: bytes) -> tuple[bytes, int]:
    """Parse the last name and mode of a tree cut before its last id. A duplicate gets mode 0."""
    name, (mode, oid) = items_in(head + bytes(_ID)).popitem()
    return name, mode if oid == b"0" * 40 else 0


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
    blobs = {path: objects.add_blob(content) for path, content in files.items()}
    appended = tree and _appended(objects, tree, blobs)
    return appended or with_leaves(objects, tree, {p: (FILE_MODE, b) for p, b in blobs.items()})


def _appended(objects: Objects, tree: Oid, blobs: Mapping[bytes, Oid]) -> Oid | None:
    """Splice in files that sort last in one existing folder, or return `None` if they do not."""
    paths = sorted(blobs)
    folder, _, first = paths[0].rpartition(b"/")
    steps = []
    for name in folder.split(b"/"):
        whole = objects.tree_content(tree)
        if (at := _folder_id_offset(whole, name)) is None:
            return None
        steps.append((tree, at, whole[at + _ID :]))
        tree = hexlify(whole[at : at + _ID])
    whole, items = objects.tree_content(tree), b""
    for path in paths:
        its_folder, _, name = path.rpartition(b"/")
        if its_folder != folder:
            return None
        items += b"%o %b\0%b" % (FILE_MODE, name, unhexlify(blobs[path]))
    if not whole or _last_item(whole[:-_ID])[0] + b"/" >= first:
        return None
    tree = objects.add_tree_like(tree, len(whole), items)
    for outer, at, after in reversed(steps):
        tree = objects.add_tree_like(outer, at, unhexlify(tree) + after)
    return tree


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
    return leaf[1] if leaf and stat.S_ISDIR(leaf[0]) else None
