"""Git's settings hold for Apeira too, and so do the defaults that are planned for Git 3.0."""

import os
import stat

import pytest

from apeira import create_session
from apeira_gitstore import clone_store
from support import git, raises, said, say


async def test_a_conditional_include_gives_the_identity_and_the_signing(repo, on_git, tmp_path):
    work = tmp_path / "work.config"
    work.write_text("[user]\nemail = work@example.com\n")
    git(tmp_path, "config", "--global", f"includeIf.gitdir:{repo}/.path", work)
    await say(on_git(repo), "a")
    await say(on_git(tmp_path / "personal"), "a")
    assert git(repo, "log", "-1", "--format=%ae %ce") == "work@example.com work@example.com"
    assert git(tmp_path / "personal", "log", "-1", "--format=%ae") == "test@example.com"
    work.write_text("[apeira]\nsign = true\n[gpg]\nformat = ssh\n")
    with raises("storage", "Cannot sign"):
        await say(on_git(repo), "b")


async def test_a_shared_repository_stays_writable_for_its_group(tmp_path, on_git, request):
    umask = os.umask(0o077)
    request.addfinalizer(lambda: os.umask(umask))
    git(tmp_path, "init", "--bare", "--shared=group", store := tmp_path / "shared.git")
    session = on_git(store, namespace="team/chat")
    await say(session, "a")
    await session.fork("side")
    for path in store.rglob("*"):
        needed = stat.S_IRGRP | (stat.S_IWGRP | stat.S_IXGRP) * path.is_dir()
        assert path.stat().st_mode & needed == needed, path


@pytest.mark.parametrize("bare", [False, True])
async def test_the_defaults_of_git_3(pair, hub, tmp_path, bare):
    defaults = {"init.defaultRefFormat": "reftable", "init.defaultObjectFormat": "sha256"}
    for name, value in (defaults | {"safe.bareRepository": "explicit"}).items():
        git(tmp_path, "config", "--global", name, value)
    store = await clone_store(hub, tmp_path / "copy", bare=bare)
    await say(create_session(store), "secret")
    await store.redact("secret")
    await store.push(redacted=True)
    await store.gc()
    await pair[0].store.sync()
    assert len(await said(pair[0].session)) == 3


@pytest.mark.parametrize("is_empty", [True, False])
async def test_a_remote_of_another_hash_says_how_to_make_a_fitting_one(pair, tmp_path, is_empty):
    here, _ = pair
    git(tmp_path, "init", "--object-format=sha256", "-b", "other", other := tmp_path / "sha256")
    if not is_empty:
        git(other, "commit", "--allow-empty", "-m", "Start")
        with raises("storage", "--object-format=sha1"):
            await clone_store(other, tmp_path / "copy")
    here.git("remote", "set-url", "origin", other)
    with raises("storage", "--object-format=sha1"):
        await here.store.sync()
