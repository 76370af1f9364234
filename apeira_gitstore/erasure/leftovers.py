"""Finding what still holds erased content and must be cleaned up by the user."""

import os
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.format.erasure_record import ErasureRecord
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.repo.objects import Oid, blob_id
from apeira_gitstore.repo.worktree import Worktree
from apeira_gitstore.reports import Leftover


def git_command(path: Path, *words: str) -> str:
    return shlex.join(["git", "-C", str(path), *words])


def apeira_command(history: GitHistory, *words: str) -> str:
    return shlex.join(["apeira", "-C", str(history.path), *words])


def unfinished_remotes(
    history: GitHistory,
    record: ErasureRecord,
    remotes: Iterable[str] | None = None,
    unsent: frozenset[str] | None = None,
) -> list[Leftover]:
    """List the remotes, by default all, that have yet to be seen without an erasure's entries.

    One that was never sent them needs no push. A purge also covers what others have stored under
    its names, so there a pull is still needed. In a dry run, which has stored no note, `unsent`
    gives the remotes that were never sent them.
    """
    namespace = history.ref_names.namespace
    note = history.erasures.notes.of(record.id)
    options = ["--namespace", namespace] if namespace else []
    found = []
    if remotes is None:
        remotes = history.conversation_remotes()
    if unsent is None:
        unsent = note.never_sent_to
    for remote in remotes:
        was_sent = remote not in unsent
        if remote not in note.seen_on and (was_sent or record.kind == "purge"):
            words = ["push", "--redacted"] if was_sent else ["pull"]
            command = apeira_command(history, *options, *words, remote)
            found.append(Leftover(f"The remote {remote}", command, "remote"))
    return found


def find_leftovers(rewrite: Rewrite, dry_run: bool) -> Iterator[Leftover]:
    """Find erased content in tags, stashes, other namespaces, worktrees and uncommitted files."""
    history = rewrite.history
    repository = history.repository
    now = history.snapshot()
    for ref in _refs_outside(history):
        value = now.value(ref)
        if not (isinstance(value, bytes) and _reaches_erased(rewrite, value)):
            continue
        if parse_ref(ref).kind == "other":
            yield from foreign_ref_leftovers(history, ref)
        else:
            again = apeira_command(history, *rewrite.command)
            yield Leftover(f"{ref}, outside this namespace,", again)
    for worktree in repository.worktrees():
        head = worktree.head()
        will_move = dry_run and worktree.root == history.path and not history.ref_names.namespace
        if isinstance(head, bytes) and not will_move and _reaches_erased(rewrite, head):
            switch = ("switch", "--detach", rewrite.commits[head].decode())
            yield Leftover(f"The working tree {worktree.root}", git_command(worktree.root, *switch))
            continue
        for file, content in working_files(history, [worktree]):
            will_be_rewritten = dry_run and blob_id(content) in rewrite.files
            if not will_be_rewritten and rewrite.is_erased(content):
                yield uncommitted_file(file)


def foreign_ref_leftovers(history: GitHistory, ref: str) -> Iterator[Leftover]:
    """Say how to get rid of a ref that is not Apeira's to change."""
    path = history.path
    if ref.startswith("refs/tags/"):
        tag = ref.removeprefix("refs/tags/")
        yield Leftover(f"The tag {tag}", git_command(path, "tag", "-d", tag))
        for remote in history.settings.remote_names():
            yield Leftover(
                f"The tag {tag} on {remote}", git_command(path, "push", remote, f":{ref}")
            )
    elif ref == "refs/stash":
        yield Leftover("The stash", git_command(path, "stash", "pop"))
    else:
        yield Leftover(ref, git_command(path, "update-ref", "-d", ref))


def uncommitted_file(file: Path) -> Leftover:
    return Leftover(f"The uncommitted file {file}", shlex.join(["rm", str(file)]))


def working_files(history: GitHistory, trees: Iterable[Worktree]) -> Iterator[tuple[Path, bytes]]:
    """Read the files of a store's working trees. Those of a repository of code are not Apeira's."""
    if history.ref_names.is_beside_code:
        return
    for tree in trees:
        for file in _files_under(tree.root):
            yield file, file.read_bytes()


def _refs_outside(history: GitHistory) -> list[str]:
    """List the refs that are not Apeira's, and those outside the namespace."""
    refs = history.repository.refs
    if history.ref_names.namespace:
        whole = history.within(None)
        others = (ref for ref in whole.refs()[1:] if not history.ref_names.contains(ref))
        return [*others, *_refs_outside(whole)]
    folders = sorted(refs.folders("refs/") - {"heads", "remotes", "apeira"})
    inside = (f"{folder}/{name}" for folder in folders for name in refs.names(f"refs/{folder}/"))
    return [f"refs/{name}" for name in (*inside, *refs.children("refs/"))]


def _reaches_erased(rewrite: Rewrite, value: Oid) -> bool:
    objects = rewrite.history.objects
    tip = objects.peel(value)
    if not tip or not rewrite.history.is_ours(tip):
        return False
    return rewrite.changes(tip) or rewrite.is_erased(objects.tag_text(value))


def _files_under(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        folders[:] = set(folders) - {".git"}
        for name in files:
            path = Path(folder, name)
            if path.is_file() and not path.is_symlink() and os.access(path, os.R_OK):
                yield path
