"""What still holds an erased text, and is the user's to change."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from apeira_gitstore.erasure.edits import Erasure
from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.history.commits import refs_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.objects import BLOB, TREE, Oid, blob_id
from apeira_gitstore.repo.refs import HEADS


@dataclass(frozen=True, slots=True)
class Leftover:
    """Something that still holds what was erased, and the command that deals with it."""

    holder: str
    command: str

    def __str__(self) -> str:
        return f"{self.holder} may still hold what was erased. Run:\n  {self.command}"


def git_command(path: Path, *words: str) -> str:
    return shlex.join(["git", "-C", str(path), *words])


def remotes(history: GitHistory) -> Iterator[Leftover]:
    """All of them: one may have been pushed to since it was last fetched."""
    namespace = ["--namespace", history.ref_names.namespace] if history.ref_names.namespace else []
    words = ["apeira", "-C", str(history.repository.path), *namespace, "push", "--redacted"]
    for remote in history.repository.remote_names():
        yield Leftover(f"The remote {remote}", shlex.join([*words, remote]))


def other_holders(history: GitHistory, rewrite: Rewrite, dry_run: bool) -> Iterator[Leftover]:
    """Tags, stashes, other namespaces, other working trees and uncommitted files."""
    repository, erasure = history.repository, rewrite.erasure
    own = set(refs_of(repository, history.ref_names))
    for ref in ("refs/" + name for name in repository.refs.names("refs/")):
        value = None if ref in own else repository.refs.read(ref)
        if isinstance(value, bytes) and _leads_to_it(history, rewrite, value):
            yield from _ref_leftovers(history, ref)
    for worktree in repository.worktrees():
        head = worktree.head()
        is_ours = dry_run and worktree.root == repository.path and not history.ref_names.namespace
        if isinstance(head, bytes) and not is_ours and _leads_to_it(history, rewrite, head):
            switch = ("switch", "--detach", rewrite.commits[head].decode())
            yield Leftover(f"The working tree {worktree.root}", git_command(worktree.root, *switch))
        elif erasure.texts and not history.holds_other_work():
            for path in _files_under(worktree.root):
                content = path.read_bytes()
                is_due = dry_run and blob_id(content) in rewrite.files
                if not is_due and erasure.would_change(content):
                    yield Leftover(f"The uncommitted file {path}", shlex.join(["rm", str(path)]))


def names(history: GitHistory, rewrite: Rewrite) -> Iterator[Leftover]:
    path = history.repository.path
    for name in history.view().names():
        branch = (history.ref_names.branches + name).removeprefix(HEADS)
        if (without := rewrite.erasure.plain(os.fsencode(branch))) != os.fsencode(branch):
            new = os.fsdecode(without).replace(rewrite.erasure.mark, "redacted")
            yield Leftover("The name of a branch", git_command(path, "branch", "-m", branch, new))
    for file in sorted(rewrite.names):
        show = ("log", "--all", "--", os.fsdecode(file))
        yield Leftover("The name of a file, which stays in history,", git_command(path, *show))


def remaining_objects(history: GitHistory, rewrite: Rewrite) -> Iterator[Leftover]:
    """The proof: looks into every object that is left."""
    ended = {each.decode() for each in rewrite.files}
    for name, raw in history.repository.objects.every_copy():
        if name in ended or (raw and _is_in_object(rewrite.erasure, *raw)):
            find = ("log", "--all", "--reflog", f"--find-object={name}")
            holder = f"The object {name}, perhaps staged or in an older stash,"
            yield Leftover(holder, git_command(history.repository.path, *find))
            return


def _is_in_object(erasure: Erasure, kind: int, content: bytes) -> bool:
    if kind == BLOB:
        return erasure.would_change(content)
    message = b"" if kind == TREE else content.partition(b"\n\n")[2]
    return erasure.plain(message) != message


def _leads_to_it(history: GitHistory, rewrite: Rewrite, value: Oid) -> bool:
    objects = history.repository.objects
    if not (tip := objects.peel(value)) or not history.reader.is_conversation(tip):
        return False
    rewrite.run([tip])
    return rewrite.changes(tip) or rewrite.erasure.is_in(objects.tag_text(value))


def _ref_leftovers(history: GitHistory, ref: str) -> Iterator[Leftover]:
    path = history.repository.path
    if (tag := ref.removeprefix("refs/tags/")) != ref:
        yield Leftover(f"The tag {tag}", git_command(path, "tag", "-d", tag))
        for remote in history.repository.remote_names():
            yield Leftover(
                f"The tag {tag} on {remote}", git_command(path, "push", remote, f":{ref}")
            )
    elif ref == "refs/stash":
        yield Leftover("The stash", git_command(path, "stash", "clear"))
    elif ref.startswith(("refs/heads/", "refs/apeira/", "refs/remotes/")):
        again = shlex.join(["apeira", "-C", str(path), "redact"])
        yield Leftover(f"{ref}, outside this namespace,", again)
    else:
        yield Leftover(ref, git_command(path, "update-ref", "-d", ref))


def _files_under(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        folders[:] = set(folders) - {".git"}
        paths = (Path(folder, name) for name in files)
        yield from (path for path in paths if path.is_file() and not path.is_symlink())
