"""Finding what still holds erased content and must be cleaned up by the user."""

import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from apeira_gitstore.erasure.rewrite import Rewrite
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.repo.objects import Oid, blob_id


@dataclass(frozen=True, slots=True)
class Leftover:
    """Something that still holds what was erased, and the command that deals with it."""

    holder: str
    command: str

    def __str__(self) -> str:
        return f"{self.holder} may still hold what was erased. Run:\n  {self.command}"


def git_command(path: Path, *words: str) -> str:
    return shlex.join(["git", "-C", str(path), *words])


def unfinished_remotes(history: GitHistory, erasure_id: str) -> list[Leftover]:
    """List remotes that await `push --redacted`. Any may have gained old copies since a fetch."""
    namespace = history.ref_names.namespace
    words = ["apeira", "-C", str(history.path)]
    words += [*(["--namespace", namespace] if namespace else []), "push", "--redacted"]
    return [
        Leftover(f"The remote {remote}", shlex.join([*words, remote]))
        for remote in history.settings.remote_names()
        if remote not in history.erasure_log.note(erasure_id).finished_on
    ]


def find_leftovers(rewrite: Rewrite, dry_run: bool) -> Iterator[Leftover]:
    """Find erased content in tags, stashes, other namespaces, worktrees and uncommitted files."""
    history = rewrite.history
    repository, path = history.repository, history.path
    for ref in ("refs/" + name for name in repository.refs.names("refs/")):
        is_ours = parse_ref(ref).kind != "other" and history.ref_names.contains(ref)
        value = None if is_ours else repository.refs.read(ref)
        if isinstance(value, bytes) and _reaches_erased(rewrite, value):
            yield from _ref_leftovers(rewrite, ref)
    for worktree in repository.worktrees():
        head = worktree.head()
        is_ours = dry_run and worktree.root == path and not history.ref_names.namespace
        if isinstance(head, bytes) and not is_ours and _reaches_erased(rewrite, head):
            switch = ("switch", "--detach", rewrite.commits[head].decode())
            yield Leftover(f"The working tree {worktree.root}", git_command(worktree.root, *switch))
        elif not history.ref_names.is_beside_code:
            for file in _files_under(worktree.root):
                will_be_rewritten = (
                    blob_id(content := file.read_bytes()) in rewrite.files and dry_run
                )
                if not will_be_rewritten and rewrite.is_erased(content):
                    yield Leftover(f"The uncommitted file {file}", shlex.join(["rm", str(file)]))


def _reaches_erased(rewrite: Rewrite, value: Oid) -> bool:
    objects = rewrite.history.objects
    if not (tip := objects.peel(value)) or not rewrite.history.is_ours(tip):
        return False
    return rewrite.changes(tip) or rewrite.is_erased(objects.tag_text(value))


def _ref_leftovers(rewrite: Rewrite, ref: str) -> Iterator[Leftover]:
    history, path = rewrite.history, rewrite.history.path
    if (tag := ref.removeprefix("refs/tags/")) != ref:
        yield Leftover(f"The tag {tag}", git_command(path, "tag", "-d", tag))
        for remote in history.settings.remote_names():
            yield Leftover(
                f"The tag {tag} on {remote}", git_command(path, "push", remote, f":{ref}")
            )
    elif ref == "refs/stash":
        yield Leftover("The stash", git_command(path, "stash", "pop"))
    elif parse_ref(ref).kind == "other":
        yield Leftover(ref, git_command(path, "update-ref", "-d", ref))
    elif parse_ref(ref).kind != "erasures":
        again = shlex.join(["apeira", "-C", str(path), *rewrite.command])
        yield Leftover(f"{ref}, outside this namespace,", again)


def _files_under(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        folders[:] = set(folders) - {".git"}
        paths = (Path(folder, name) for name in files)
        yield from (
            path
            for path in paths
            if path.is_file() and not path.is_symlink() and os.access(path, os.R_OK)
        )
