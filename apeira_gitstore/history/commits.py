"""Walking commits, for work that must see all that a history ever held."""

from collections.abc import Container, Iterable, Iterator, Mapping
from typing import NamedTuple

from apeira.backend import control
from apeira_gitstore.format import files, order
from apeira_gitstore.history.commit_diff import is_file
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import LOGS, parse_ref
from apeira_gitstore.repo.objects import Oid
from apeira_gitstore.repo.trees import FileChange, changes


class Version(NamedTuple):
    """A file as one commit wrote it. `entry_id` is `None` unless it is an entry that parses."""

    path: bytes
    blob: Oid
    content: bytes
    entry_id: str | None


def oldest_first(history: GitHistory, tips: Iterable[Oid], skip: Container[Oid] = ()) -> list[Oid]:
    """List the commits reachable from the tips, parents first, stopping at those in `skip`."""

    def parents(commit: Oid) -> list[Oid]:
        return [each for each in history.ancestry.parents(commit) if each not in skip]

    return list(order.commits_in_order((tip for tip in tips if tip not in skip), parents))


def commits_beyond(history: GitHistory, tip: Oid, base: Oid | None) -> list[Oid]:
    """List the commits in `base..tip`, oldest first."""
    ancestry = history.ancestry
    if base is None:
        return oldest_first(history, [tip])
    only_in_tip, _ = ancestry.exclusive_commits(tip, base)
    return sorted(only_in_tip, key=ancestry.depth)


def changes_in(history: GitHistory, commit: Oid) -> Iterator[FileChange]:
    """Yield the files that a commit changes, against each parent in turn."""
    objects = history.objects
    tree = objects.commit(commit).tree
    parents = history.ancestry.parents(commit)
    if not parents:
        yield from changes(objects, None, tree)
    for parent in parents:
        yield from changes(objects, objects.commit(parent).tree, tree)


def versions_in(history: GitHistory, commits: Iterable[Oid]) -> Iterator[Version]:
    """Yield the files that these commits add or edit."""
    for commit in commits:
        for path, _, new in changes_in(history, commit):
            if new and is_file(new):
                content = history.objects.blob(new[1])
                record = files.entry_in(path, content)
                yield Version(path, new[1], content, record.id if record else None)


def entry_ids(history: GitHistory, tips: Iterable[Oid]) -> set[str]:
    """Collect the ids of all entries that these histories have ever had."""
    versions = versions_in(history, oldest_first(history, tips))
    return {each.entry_id for each in versions if each.entry_id}


def names_in_logs(history: GitHistory, tips: Mapping[str, Oid]) -> Iterator[tuple[str, str]]:
    """Yield each control entry's id, with the full name of the branch that it is about."""
    for ref, tip in tips.items():
        kind, namespace, _ = parse_ref(ref)
        if kind not in LOGS:
            continue
        for record in history.reader.load(tip).all_records():
            if not record.type.startswith(control.PREFIX):
                continue
            match record.value:
                case {"name": str(name)} | {"target": {"name": str(name)}}:
                    yield record.id, (f"{namespace}/{name}" if namespace else name)
