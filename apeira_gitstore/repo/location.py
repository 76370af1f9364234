"""Finding a repository, and creating one so that a crash or a race never leaves half of it."""

import os
from pathlib import Path

from apeira import SessionError
from apeira.backend import disk
from apeira_gitstore.repo.hook import install_pre_push

_UNFINISHED_HEAD = ".apeira-new-head"
_CONFIG = """\
[core]
\trepositoryformatversion = 0
\tbare = {bare}
[receive]
\tdenyCurrentBranch = updateInstead
"""


def is_repository(folder: Path) -> bool:
    dot_git = folder / ".git"
    if dot_git.is_file():
        return True
    return any(
        (each / "HEAD").is_file() and (each / "objects").is_dir() for each in (dot_git, folder)
    )


def other_files(folder: Path) -> set[str]:
    """List what a folder holds besides a repository, even an unfinished one."""
    return set(os.listdir(folder)) - {".git", ".DS_Store", _UNFINISHED_HEAD}


def not_a_store_error(folder: Path) -> SessionError:
    """Build the error for a folder or repository that holds something besides conversations."""
    return SessionError(
        "conflict",
        f"{folder} holds work other than conversations. Use an empty folder, "
        "or a namespace to keep conversations beside that work.",
    )


def ensure_repository(folder: Path, *, bare: bool, may_share: bool) -> None:
    """Create a repository if there is none. `may_share` allows other files in the folder."""
    if is_repository(folder):
        return
    if folder.is_file():
        raise SessionError(
            "conflict", f"{folder} is a file. A store is a folder; name another path."
        )
    disk.make_folders(folder, 0o700)
    with disk.locked(folder, os.O_RDONLY):
        if is_repository(folder):
            return
        # This file marks the folder as ours. Renaming it to HEAD completes the repository.
        head = folder / _UNFINISHED_HEAD
        if not other_files(folder):
            folder.chmod(0o700)
        elif not head.exists() and (bare or not may_share):
            raise not_a_store_error(folder)
        disk.write_durably({head: b"ref: refs/heads/main\n"})
        git_dir = folder if bare else folder / ".git"
        disk.make_folders(git_dir, 0o700)
        for name in ("objects/pack", "objects/info", "refs/heads", "refs/tags"):
            disk.make_folders(git_dir / name)
        config = _CONFIG.format(bare=str(bare).lower())
        disk.write_durably({git_dir / "config": config.encode()})
        install_pre_push(git_dir)
        disk.sync_folder(git_dir)
        head.replace(git_dir / "HEAD")
        for each in {git_dir, folder}:
            disk.sync_folder(each)
