"""`clone_store`: a store from an address."""

import asyncio
import logging
import os
import shutil
import tempfile
from pathlib import Path

from apeira import disk
from apeira.errors import SessionError
from apeira.session import rules
from apeira_gitstore.errors import SyncError
from apeira_gitstore.format.description import printable
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.git_process import DURABLY, Git
from apeira_gitstore.repo.hook import install_pre_push
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.store.git_store import GitStore, git_storage
from apeira_gitstore.sync.apply_fetched import land
from apeira_gitstore.sync.branch_status import pairs

logger = logging.getLogger("apeira")


async def clone_store(
    url: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    namespace: str | None = None,
    bare: bool = False,
    interactive: bool = False,
) -> GitStore:
    """Clone a repository into a new private folder, with every branch of the store or namespace."""
    store = git_storage(path, namespace=namespace)
    with disk.storage_errors(store.path):
        draft = await asyncio.to_thread(_draft_beside, store.path)
        try:
            done = await Git(None, interactive).run(
                *DURABLY,
                # A local clone would copy every object, those of deleted work too.
                *(
                    "clone",
                    "--progress",
                    "--no-local",
                    "--origin=origin",
                    *(["--bare"] if bare else []),
                ),
                *("--config", "receive.denyCurrentBranch=updateInstead"),
                *("--", os.fspath(url), str(draft)),
            )
            if not done.succeeded:
                raise SyncError(
                    "storage", f"Cannot clone: {done.reason}. Check the address and your login."
                )
            await asyncio.to_thread(_take_branches, draft, namespace, os.fspath(url))
            await asyncio.to_thread(_move, draft, store.path)
        finally:
            await asyncio.to_thread(shutil.rmtree, draft, ignore_errors=True)
    return store


def _draft_beside(destination: Path) -> Path:
    if destination.exists() and os.listdir(destination):
        raise SyncError("exists", f"{destination} is not empty. Clone into a new folder.")
    disk.make_folders(destination.parent)
    return Path(tempfile.mkdtemp(prefix=".apeira-clone-", dir=destination.parent))


def _take_branches(draft: Path, namespace: str | None, url: str) -> None:
    history = GitHistory(Repository(draft), namespace)
    found = pairs(history, "origin")
    if not namespace and history.holds_other_work():
        raise SyncError("conflict", f"{url} holds other work. Name a namespace in it.")
    if not history.holds_other_work():
        disk.make_folders(history.repository.own_folder)  # Marks a store, even an empty one.
        install_pre_push(history.repository.common_dir)
    for name, (ours, theirs) in found.items():
        try:
            if ours is None:
                land(history, name, theirs)
        except SessionError as error:
            logger.warning("%s", printable(f"The branch {name} is left as origin/{name}: {error}"))
    names = history.view().names()
    # A host's default branch is often one that nobody has pushed.
    if names and history.view().head() is None:
        first = "main" if "main" in names else names[0]
        history.update(lambda view: rules.checkout(view, view.root, first))


def _move(draft: Path, destination: Path) -> None:
    draft.rename(destination)
    disk.sync_folder(destination.parent)
