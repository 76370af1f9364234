"""Each step of an erasure can be killed at any point, and run again."""

import shutil
from itertools import count

import pytest

from apeira import create_session
from apeira_gitstore import git_storage
from support import assert_healthy, git, holders, said, sync
from support.killing import is_killed

SECRET = "Zq7-hunter2"


@pytest.mark.parametrize("kind", ["redact", "purge"])
@pytest.mark.parametrize("killed", range(4), ids=["erase", "push", "pull", "accept"])
@pytest.mark.slow
async def test_a_second_run_finishes_the_work(pair, tmp_path, counts, kind, killed):
    here, there = pair
    await here.branch_off("draft", SECRET)
    await sync(here, there)
    await there.say("t")

    for point in count(killed, counts(quick=16, full=1)):
        top = tmp_path / str(point)
        for name in ("here", "there", "hub.git"):
            shutil.copytree(tmp_path / name, top / name)
        for name in ("here", "there"):
            git(top / name, "remote", "set-url", "origin", top / "hub.git")
        steps = [
            ("here", kind, [SECRET if kind == "redact" else "draft"], {}),
            ("here", "push", [], {"redacted": True}),
            ("there", "pull", [], {}),
            ("there", "accept_erasure", [], {}),
        ]
        for number, (name, method, args, options) in enumerate(steps):
            async with git_storage(top / name) as store:
                if method == "accept_erasure":
                    [erasure] = await store.erasures()
                    options = {"id": erasure.id}
                if number == killed:
                    has_finished = not is_killed(point, top / name, method, *args, **options)
                await getattr(store, method)(*args, **options)

        git(top / "hub.git", "gc", "--prune=now")
        for name in ("here", "there", "hub.git"):
            assert holders(top / name, SECRET, *["draft"] * (kind == "purge")) == [], point
        async with git_storage(top / "there") as store:
            assert await said(create_session(store)) == ["a", "b", "t"]
        for name in ("here", "there"):
            assert_healthy(top / name, "--no-dangling")
        if has_finished:
            break
    assert point > killed
