"""What a disk may hold if the power fails at any sync, rebuilt as files and opened."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from apeira import create_session
from apeira_gitstore import git_storage
from support import git, step, steps, together


class Disk:
    """A file's content is safe once the file is synced, and its name once its folder is."""

    def __init__(self, top):
        self.top = top
        self.contents = {}
        self.listings = {}
        self._open = []  # So that no inode number is used twice.

    def synced(self, descriptor):
        self._open.append(os.dup(descriptor))
        status = os.fstat(descriptor)
        if stat.S_ISDIR(status.st_mode):
            self.listings[status.st_ino] = self._listing(descriptor)
        else:
            self.contents[status.st_ino] = Path(f"/proc/self/fd/{descriptor}").read_bytes()

    def close(self):
        for descriptor in self._open:
            os.close(descriptor)

    def after_power_loss(self, hasty):
        """Changes of name that were not synced are lost, unless the disk was hasty with them."""
        return dict(self._walk(self.top.stat().st_ino, Path(), hasty))

    def _walk(self, inode, folder, hasty):
        listing = self.listings.get(inode, {})
        if (self.top / folder).is_dir():
            now = self._listing(self.top / folder)
            if hasty == "all" or (hasty == "refs" and "objects" not in folder.parts):
                listing = now
            elif hasty == "removals" and folder.name == "pack":
                listing = {name: listing[name] for name in listing.keys() & now.keys()}
        for name, (child, kind) in listing.items():
            if kind == "folder":
                yield folder / name, None
                yield from self._walk(child, folder / name, hasty)
            elif kind == "file" and not name.endswith(".lock"):  # Locks are `test_kills`' matter.
                yield folder / name, self.contents.get(child, b"")

    def _listing(self, folder):
        with os.scandir(folder) as found:
            return {
                each.name: (
                    each.inode(),
                    "link" if each.is_symlink() else "folder" if each.is_dir() else "file",
                )
                for each in found
            }


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="needs /proc")
@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.slow
async def test_no_ref_outruns_its_objects_and_nothing_is_acknowledged_before_its_ref(
    tmp_path, monkeypatch, counts, bare
):
    top = tmp_path / "disk"
    top.mkdir()
    disk, acknowledged, outcomes = Disk(top), [], {}
    fsync = os.fsync

    def note_outcomes():
        for hasty in (None, "refs", "removals", "all"):
            files = disk.after_power_loss(hasty)
            outcomes[frozenset(files.items())] = list(acknowledged)

    def noting_fsync(descriptor):
        note_outcomes()
        fsync(descriptor)
        disk.synced(descriptor)

    store = git_storage(top / "chats", bare=bare)
    session = create_session(store, "main")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", noting_fsync)
        for number in range(20):  # Enough for packs to be merged.
            if number == 2:
                await session.fork("deep/side")
            await step(session, f"s{number}")
            acknowledged.append(((await session.head()).ref, f"s{number}"))
            note_outcomes()
        members = {name: create_session(store.conversation(name), "main") for name in "abc"}

        async def acknowledge(name, label):
            await step(members[name], label)
            acknowledged.append((f"{name}/main", label))

        for number in range(3):  # The first round creates them, and the others are groups.
            writes = (acknowledge(name, f"g{number}") for name in members)
            assert await together(store, *writes) == [None] * 3
            note_outcomes()
        await store.aclose()
    disk.close()

    assert len(outcomes) > 100
    for files, expected in list(outcomes.items())[:: counts(quick=7, full=1)]:
        after = tmp_path / "after"
        shutil.rmtree(after, ignore_errors=True)
        after.mkdir()
        for name, content in sorted(files):
            (after / name).mkdir() if content is None else (after / name).write_bytes(content)
        async with git_storage(after / "chats", bare=bare) as reopened:
            survivor = create_session(reopened, "main")
            for branch, name in expected:
                assert name in await steps(survivor, branch)
            await step(survivor, "next")
        git(after / "chats", "rev-list", "--all", "--objects", "--quiet")
