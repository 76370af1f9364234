"""No cache, in memory or on disk, changes a result."""

import random
import shutil

import pytest

from apeira import create_session, entry, user
from apeira_gitstore import git_storage
from apeira_gitstore.format import order
from apeira_gitstore.history import cache, reader
from apeira_gitstore.history.commit_diff import CommitDiffs
from support import apeira, assert_healthy, code_repository, git, raises, said, say


@pytest.fixture(autouse=True)
def short_segments(monkeypatch):
    monkeypatch.setattr(reader, "SEGMENT_COMMITS", 2)


async def read_anew(repo, copy, *, with_cache):
    """A copy of the repository shares no memory with it."""
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(repo / ".git", copy / ".git")
    if not with_cache:
        shutil.rmtree(copy / ".git/apeira/cache")
    async with git_storage(copy) as store:
        tip = await store.backend.query(lambda view: view.branch(view.head()))
        return tip.entries(), tip.removed


async def last_page_anew(repo, copy, limit):
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(repo / ".git", copy / ".git")
    async with git_storage(copy) as store:
        return await create_session(store).path(limit=limit)


def by_the_rule(repo):
    """The ids that `docs/format.md` gives, worked out with the `git` program alone."""
    rows = [line.split() for line in git(repo, "rev-list", "--parents", "HEAD").split("\n")]
    parents = {commit: rest for commit, *rest in rows}
    log = git(repo, "log", "--diff-merges=1", "--no-renames", "--name-status", "--format=@%H")
    added = {}
    for commit, *lines in map(str.splitlines, log.split("@")[1:]):
        added[commit] = sorted(line[2:] for line in lines if line.startswith("A\tentries/"))
    paths = [
        path for each in order.commits_in_order(rows[0][:1], parents.get) for path in added[each]
    ]
    files = [repo / path for path in dict.fromkeys(paths) if (repo / path).exists()]
    return list(dict.fromkeys(file.read_text().split('"')[3] for file in files))


async def session_on(repo, branch):
    """Open a session on a branch, and leave Git's `HEAD` where it is."""
    head = git(repo, "symbolic-ref", "HEAD")
    git(repo, "symbolic-ref", "HEAD", f"refs/heads/{branch}")
    session = create_session(git_storage(repo))
    await session.head()  # From now on it stays on this branch.
    git(repo, "symbolic-ref", "HEAD", head)
    return session


async def test_a_page_has_what_was_appended_while_not_checked_out(repo, tmp_path, on_git):
    await say(on_git(repo), *"abcd")
    git(repo, "branch", "side")
    await say(await session_on(repo, "side"), "e")
    assert await said(on_git(repo)) == list("abcd")
    git(repo, "switch", "side")
    page = await last_page_anew(repo, tmp_path / "copy", 2)
    assert [each.data["content"] for each in page] == ["d", "e"]


COMMANDS = [
    "merge -Xfind-renames=100% {other}",
    "merge --no-ff -s ours {other}",
    "merge --squash {other}; commit -m squashed",
    "rebase -Xfind-renames=100% {other}",
    "pull --rebase . {other}",
    "cherry-pick {other}",
    "revert HEAD",
    "revert HEAD~2",
    "revert -m1 HEAD",
    "reset --hard HEAD~1",
    "reset --soft HEAD~2; commit -m squashed",
    "commit --amend -m reworded",
    "rm {file}; commit -m removed",
    "switch {other}",
    "switch {other}",
    "gc",
    "pack-refs --all",
]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
async def test_cached_and_uncached_reads_agree_after_every_git_command(
    repo, tmp_path, on_git, counts, seed
):
    choices = random.Random(seed)
    await say(on_git(repo), *"abcdefgh")
    git(repo, "branch", "side", "HEAD~1")
    for command in choices.sample(
        COMMANDS * counts(quick=2, full=8), len(COMMANDS) * counts(quick=2, full=8)
    ):
        current = git(repo, "branch", "--show-current")
        other = {"main": "side", "side": "main"}[current]
        for session in (await session_on(repo, other), on_git(repo)):
            await session.storage.append(entry("event", {}), entry("input", user("more")))
        file = choices.choice(git(repo, "ls-files", "entries").split())
        for part in command.format(other=other, file=file).split("; "):
            git(repo, *part.split(), check=False)
        for unfinished in ("merge", "rebase", "cherry-pick", "revert"):
            git(repo, unfinished, "--abort", check=False)
        git(repo, "reset", "--hard")

        entries = await session.path(git(repo, "branch", "--show-current"))
        assert [each.id for each in entries] == by_the_rule(repo), command
        cached = await read_anew(repo, tmp_path / "copy", with_cache=True)
        assert cached == await read_anew(repo, tmp_path / "copy", with_cache=False), command
        assert cached[0] == entries
        for limit in (1, 3, 1000):
            assert await last_page_anew(repo, tmp_path / "copy", limit) == entries[-limit:], command


@pytest.fixture
def commits_read(monkeypatch):
    seen, of = set(), CommitDiffs.of
    monkeypatch.setattr(
        CommitDiffs, "of", lambda self, commit: seen.add(commit) or of(self, commit)
    )
    return seen


@pytest.mark.parametrize("how", ["--ff-only", "--no-ff"])
async def test_only_new_commits_are_read(repo, tmp_path, on_git, commits_read, how):
    await say(on_git(repo), *map(str, range(40)))
    git(tmp_path, "clone", repo.as_uri(), "far")
    await say(on_git(tmp_path / "far"), "x", "y", "z")
    git(repo, "pull", "--no-rebase", how, tmp_path / "far", "main")
    commits_read.clear()
    entries, _ = await read_anew(repo, tmp_path / "copy", with_cache=True)
    assert len(entries) == 43
    assert len(commits_read) == (3 if how == "--ff-only" else 4)


async def test_the_last_page_reads_no_more_than_it_needs(repo, tmp_path, on_git, monkeypatch):
    monkeypatch.setattr(reader, "SEGMENT_COMMITS", 8)
    session = on_git(repo)
    for number in range(43):
        await say(session, str(number))
    whole, read, segments = await session.path(), cache.Cache.read, []
    monkeypatch.setattr(
        cache.Cache, "read", lambda *args: segments.append(read(*args)) or segments[-1]
    )
    assert await last_page_anew(repo, tmp_path / "copy", 6) == whole[-6:]
    assert len(list(filter(None, segments))) == 1


async def test_a_page_puts_a_restored_entry_in_its_old_place(repo, tmp_path, on_git):
    session = on_git(repo)
    await say(session, *"abcd")
    git(repo, "revert", "--no-edit", "HEAD")
    removal = git(repo, "rev-parse", "HEAD")
    await say(session, "e")
    git(repo, "revert", "--no-edit", removal)
    [last] = await last_page_anew(repo, tmp_path / "copy", 1)
    assert last.data["content"] == "e"


async def test_a_damaged_cache_is_rebuilt(repo, tmp_path, on_git):
    entries = await say(on_git(repo), *"abcdefghij")
    choices = random.Random(0)
    whole = {file: file.read_bytes() for file in (repo / ".git/apeira/cache").iterdir()}
    for _ in range(20):
        for file, content in whole.items():
            at = choices.randrange(len(content))
            flipped = content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]
            file.write_bytes(choices.choice([content[:at], flipped, *whole.values()]))
        found, _ = await read_anew(repo, copy := tmp_path / "copy", with_cache=True)
        assert [(each.id, each.data) for each in found] == [(e.id, e.data) for e in entries]
    rebuilt = {file.read_bytes() for file in (copy / ".git/apeira/cache").iterdir()}
    assert len(rebuilt & {*whole.values()}) >= 5


def active_commit(history):
    return reader.oid_of(history.conversation().active_tip())


async def test_the_caches_are_bounded(repo, on_git, monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 3000)
    monkeypatch.setattr(cache, "BYTES_BETWEEN_PRUNINGS", 1)
    monkeypatch.setattr(reader, "MEMORY_BYTES", 10_000)
    sessions = [on_git(repo, namespace=f"n{number}") for number in range(10)]
    tips = []
    for session in sessions:
        await session.storage.clear()
        [first, *_] = await say(session, *"abcdef")
        tips.append(await session.session_storage.backend.run(active_commit))
    for session in sessions[::-1]:
        assert await said(session) == list("abcdef")
    in_memory = await session.session_storage.backend.run(
        lambda history: list(filter(history.reader.has_loaded, tips))
    )
    assert len(in_memory) < len(tips) / 2
    assert sum(each.stat().st_size for each in (repo / ".git/apeira/cache").iterdir()) <= 3000
    await sessions[-1].storage.append(first)
    assert await said(sessions[-1]) == list("abcdef")


async def test_repeated_reads_are_private_copies(session):
    nested = {"list": [{"deep": [1]}], "text": "a"}
    await session.storage.append(entry("custom", nested, meta={"tags": ["x"]}))
    for count in range(1, 5):
        await session.storage.append(entry("input", user([{"type": "input_text", "text": "hi"}])))
        first, *rest = await session.storage.read()
        inputs = await session.build_input()
        assert (first.data, first.meta, rest[0].parent_id) == (nested, {"tags": ["x"]}, first.id)
        assert [item["content"][0]["text"] for item in inputs] == ["hi"] * count
        first.data["list"][0]["deep"].append(2)
        first.meta["tags"].clear()
        inputs[0]["content"][0]["text"] = "changed"


async def test_gc_shrinks_a_store_and_forgets_nothing(repo, on_git):
    session = on_git(repo)
    await session.fork("draft")
    for number in range(60):
        await say(session, f"word {number}")
    await session.checkout("main")
    await session.delete("draft")
    before, after = await session.session_storage.gc()
    assert after < before * 0.8
    assert "now take" in apeira("-C", repo, "gc").stdout
    assert len(await said(session, *await session.kept())) == 60
    assert_healthy(repo)


async def test_maintenance_leaves_the_objects_of_a_code_repository_alone(repo, on_git):
    code_repository(repo)
    git(repo, "repack")
    theirs = {
        each: each.read_bytes() for each in (repo / ".git/objects").rglob("*") if each.is_file()
    }
    session = on_git(repo, namespace="chat")
    for number in range(40):
        await say(session, str(number))
    with raises("conflict", "git gc"):
        await session.session_storage.gc()
    assert {each: each.read_bytes() for each in theirs} == theirs


async def test_pulls_do_not_pile_up_packs(repo, tmp_path, on_git):
    far, near = on_git(tmp_path / "far"), on_git(repo)
    await near.head()
    git(repo, "remote", "add", "origin", tmp_path / "far")
    for number in range(20):
        await say(far, *(f"{number} {part}" for part in "abc"))
        await near.session_storage.pull()
    assert len(list(repo.glob(".git/objects/pack/*.pack"))) <= 17
    assert await said(near) == await said(far)
    assert_healthy(repo)


async def test_a_clone_that_borrows_its_objects(repo, tmp_path, on_git):
    await say(on_git(repo), "a")
    git(tmp_path, "clone", "--shared", repo, "copy")
    await say(copy := create_session(git_storage(tmp_path / "copy")), "b")
    assert await said(copy) == ["a", "b"]
