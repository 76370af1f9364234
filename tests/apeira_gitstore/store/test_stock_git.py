"""The trees decide: what a session reads after the `git` program has been at work."""

import pytest

from apeira import create_session
from apeira_gitstore import git_storage
from support import assert_healthy, file_of, git, raises, said, say


@pytest.fixture
async def forked(repo, on_git):
    """main: a, m1, m2. side: a, s1, s2. On main."""
    session = on_git(repo)
    entries = await say(session, "a")
    await session.fork("side")
    entries += await say(session, "s1", "s2")
    await session.checkout("main")
    entries += await say(session, "m1", "m2")
    return session, {each.data["content"]: each for each in entries}


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        (["merge side"], "a m1 m2 s1 s2"),
        (["rebase side"], "a s1 s2 m1 m2"),
        (["cherry-pick side"], "a m1 m2 s2"),
        (["merge --squash side", "commit"], "a m1 m2 s1 s2"),
        (["revert HEAD~1"], "a m2"),
        (["revert HEAD~1", "revert HEAD"], "a m1 m2"),
        (["merge side", "revert -m1 HEAD"], "a m1 m2"),
        (["reset --hard HEAD~1"], "a m1"),
        (["reset --soft HEAD~3", "commit -m squashed"], "a m1 m2"),
        (["commit --amend -m reworded"], "a m1 m2"),
        (["commit --allow-empty -m note"], "a m1 m2"),
        (["rm entries/000/00/000002-*", "commit -m removed"], "a m2"),
        (["pull --rebase . side"], "a s1 s2 m1 m2"),
        (["reset --hard HEAD~2", "pull --ff-only . side"], "a s1 s2"),
        (["pack-refs --all"], "a m1 m2"),
        (["gc --prune=now"], "a m1 m2"),
        (["update-index --index-version 4"], "a m1 m2"),
    ],
)
async def test_reading_and_appending_after(commands, expected, forked, repo, on_git):
    session, entries = forked
    for command in commands:
        git(repo, *command.split())
    words = expected.split()
    assert await said(session) == await said(on_git(repo)) == words
    await say(session, "next")
    assert await said(session) == await said(on_git(repo)) == [*words, "next"]
    for length, word in enumerate(words, 1):
        await session.checkout("main")
        await session.checkout(entries[word].id)
        assert await said(on_git(repo)) == words[:length]
        assert git(repo, "status", "--porcelain") == ""
    assert git(repo, "fsck", "--strict", "--no-dangling") == ""


async def test_a_hand_edit_counts_and_other_files_do_not(forked, repo):
    session, entries = forked
    file = file_of(repo, entries["m1"])
    file.write_bytes(
        b"\xef\xbb\xbf" + file.read_bytes().replace(b'"m1"', b'"edited"').replace(b"\n", b"\r\n")
    )
    (repo / "README.md").write_text("Hello")
    (repo / "entries" / "notes.json").write_text("not an entry")
    git(repo, "add", ".")
    git(repo, "commit", "-m", "Edit")
    assert await said(session) == ["a", "edited", "m2"]
    await session.checkout("side")
    assert not (repo / "README.md").exists()
    assert_healthy(repo)


async def test_an_entry_on_both_sides_of_a_merge_counts_once(forked, repo):
    session, _ = forked
    await session.merge("side")
    git(repo, "merge", "side")
    assert await said(session) == ["a", "m1", "m2", "s1", "s2"]


async def test_a_file_that_does_not_parse_is_named_until_it_is_mended(forked, repo):
    session, entries = forked
    file = file_of(repo, entries["m1"])
    file.write_text("{")
    git(repo, "commit", "-am", "Break")
    with raises("corrupt", f"{git(repo, 'rev-parse', 'HEAD')}.*{file.name}"):
        await said(session)
    git(repo, "revert", "HEAD")
    assert await said(session) == ["a", "m1", "m2"]


@pytest.mark.parametrize(
    "option", ["--no-local", "--bare", "--mirror", "--depth=1", "-ccore.autocrlf=true"]
)
async def test_a_clone_continues_the_conversation(forked, repo, tmp_path, on_git, option):
    git(tmp_path, "clone", option, repo.as_uri(), "copy")
    copy = on_git(tmp_path / "copy")
    await say(copy, "next")
    assert await said(copy) == ["a", "m1", "m2", "next"]
    await copy.checkout()
    assert_healthy(tmp_path / "copy")


async def test_a_branch_of_the_remote_can_be_checked_out(forked, repo, tmp_path, on_git):
    git(tmp_path, "clone", repo.as_uri(), "copy")
    copy = on_git(tmp_path / "copy")
    with raises("not_found", "remote"):
        await copy.delete("side")
    await copy.checkout("side")
    assert await said(copy) == await said(copy, "origin/side") == ["a", "s1", "s2"]
    assert list(await copy.refs()) == ["main", "side"]
    assert_healthy(tmp_path / "copy")


async def test_a_cloned_namespace_carries_on_from_its_default_branch(repo, tmp_path, on_git):
    await say(on_git(repo, namespace="ticket"), "a")
    git(tmp_path, "clone", repo.as_uri(), "copy")
    await say(on_git(tmp_path / "copy", namespace="ticket"), "b")
    assert await said(create_session(git_storage(tmp_path / "copy", namespace="ticket"))) == [
        "a",
        "b",
    ]


async def test_stores_created_apart_pull_from_each_other(repo, tmp_path, on_git):
    here, there = on_git(repo), on_git(tmp_path / "other")
    await say(here, "h1", "h2")
    await say(there, "t1", "t2")
    git(repo, "pull", "--no-rebase", tmp_path / "other", "main")
    git(tmp_path / "other", "pull", "--no-rebase", repo, "main")
    assert await said(here) == await said(there) == ["h1", "h2", "t1", "t2"]


async def test_a_shallow_clone_of_a_merge_asks_for_the_rest(forked, repo, tmp_path, on_git):
    git(repo, "merge", "side")
    git(tmp_path, "clone", "--depth=1", repo.as_uri(), "copy")
    copy = on_git(tmp_path / "copy")
    with raises("storage", "git fetch --unshallow"):
        await said(copy)
    git(tmp_path / "copy", "fetch", "--unshallow")
    assert await said(copy) == ["a", "m1", "m2", "s1", "s2"]


async def test_a_bundle_carries_every_branch(forked, repo, tmp_path, on_git):
    git(repo, "bundle", "create", tmp_path / "all.bundle", "HEAD", "--branches")
    git(tmp_path, "clone", "all.bundle", "copy")
    copy = on_git(tmp_path / "copy")
    await say(copy, "next")
    assert await said(copy) == ["a", "m1", "m2", "next"]
    assert await said(copy, "side") == ["a", "s1", "s2"]


async def test_a_push_into_a_store_reaches_its_sessions_and_files(forked, repo, tmp_path, on_git):
    git(tmp_path, "clone", repo.as_uri(), "copy")
    await say(on_git(tmp_path / "copy"), "pushed")
    git(tmp_path / "copy", "push")
    await say(forked[0], "next")
    assert await said(forked[0]) == ["a", "m1", "m2", "pushed", "next"]
    assert_healthy(repo)


async def test_git_switch_moves_new_sessions_only(forked, repo, on_git):
    git(repo, "switch", "side")
    await say(forked[0], "m3")
    await say(on_git(repo), "s3")
    assert await said(forked[0]) == ["a", "m1", "m2", "m3"]
    assert await said(on_git(repo)) == ["a", "s1", "s2", "s3"]
    assert_healthy(repo)


@pytest.mark.parametrize("prefix", ["", "ticket/"])
async def test_sessions_stay_with_a_branch_that_is_renamed(repo, on_git, prefix):
    session = on_git(repo, namespace=prefix[:-1] or None)
    await say(session, "a")
    git(repo, "branch", "-m", f"{prefix}main", f"{prefix}trunk")
    await say(session, "b")
    await say(on_git(repo, namespace=prefix[:-1] or None), "c")
    assert list(await session.refs()) == ["trunk"]
    assert await said(session) == ["a", "b", "c"]


async def test_tags_and_commits_are_targets(forked, repo):
    session, _ = forked
    git(repo, "tag", "-a", "-m", "Checkpoint", "v1", "side~1")
    commit = git(repo, "rev-parse", "side~1")
    for target in ("v1", commit, commit[:9]):
        assert await said(session, target) == ["a", "s1"]


async def test_an_id_on_several_histories_means_the_current_one_or_is_ambiguous(forked):
    session, entries = forked
    await session.merge("side")
    assert await said(session, entries["s1"].id) == ["a", "m1", "m2", "s1"]
    await session.checkout("side")
    assert await said(session, entries["s1"].id) == ["a", "s1"]
    await session.checkout()
    with raises("ambiguous", "main, side"):
        await session.checkout(entries["s1"].id)


@pytest.mark.parametrize("command", ["merge --no-commit side", "rebase --exec=false side"])
async def test_an_unfinished_merge_or_rebase_refuses_writes(forked, repo, command):
    session, _ = forked
    git(repo, *command.split(), check=False)
    with raises("conflict", f"git {command.split()[0]} --abort"):
        await say(session, "too soon")


async def test_a_linked_worktree_follows_its_branch(forked, repo, tmp_path, on_git):
    linked = tmp_path / "linked"
    git(repo, "worktree", "add", linked, "side")
    await say(on_git(linked), "s3")
    await forked[0].rebase("side", "main")
    with raises("conflict", "checked out"):
        await forked[0].delete("side")
    assert await said(on_git(linked)) == ["a", "m1", "m2", "s1", "s2", "s3"]
    assert_healthy(linked)
    assert_healthy(repo)


@pytest.mark.parametrize("kind", ["bare", "worktree", "namespace"])
async def test_nothing_is_forgotten_by_git_gc(reopen):
    session = reopen()
    path = session.session_storage.path
    entries = await say(session, "a")
    await session.fork("rebased")
    entries += await say(session, "r")
    await session.fork("deleted")
    entries += await say(session, "x")
    await session.checkout("main")
    entries += await say(session, "m")
    await session.rebase("rebased", "main")
    git(path, "pack-refs", "--all")
    await session.delete("deleted")
    await session.delete("rebased")
    await session.checkout(entries[0].id)
    entries += await say(session, "d1") + await say(session, "d2")
    await session.storage.clear()
    entries += await say(session, "c")
    await session.checkout("main")
    await session.session_storage.aclose()

    git(path, "reflog", "expire", "--expire=now", "--all")
    git(path, "gc", "--prune=now")
    for each in entries:
        session = reopen()
        await session.checkout(each.id)
        assert (await said(session))[-1] == each.data["content"]
    assert list(await session.refs()) == ["main"]
    assert git(path, "for-each-ref", "refs/apeira").count("/kept/") == 5
    assert_healthy(path)


@pytest.mark.parametrize("operation", ["rebase", "merge"])
async def test_a_reverted_entry_is_not_brought_back(forked, repo, operation):
    session, _ = forked
    git(repo, "revert", "main~2")
    await say(session, "m3")
    await (session.rebase("side", "main") if operation == "rebase" else session.merge("side"))
    result = await said(session, "side" if operation == "rebase" else "main")
    assert result == ["m1", "m2", "m3", "s1", "s2"]


async def test_an_entry_that_is_appended_again_goes_to_the_end(forked, repo, on_git):
    session, entries = forked
    git(repo, "revert", "HEAD", "HEAD~1")
    await say(session, "between")
    await session.storage.append(entries["m2"])
    assert await said(session) == await said(on_git(repo)) == ["a", "between", "m2"]


async def test_a_prefix_is_found_while_packs_are_merged(repo, on_git):
    session = on_git(repo)
    for number in range(40):
        [last] = await say(session, str(number))
        if number % 10 == 9:
            assert (await said(session, last.id[:8]))[-1] == str(number)


async def test_a_deleted_branch_leaves_no_reflog_in_gits_way(repo, on_git):
    await say(session := on_git(repo), "a")
    git(repo, "branch", "side")
    await session.delete("side")
    git(repo, "branch", "side/new")
    assert await said(session, "side/new") == ["a"]
