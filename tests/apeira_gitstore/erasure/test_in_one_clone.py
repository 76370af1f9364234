"""`redact` and `purge` in the clone that runs them."""

import json
import subprocess

import pexpect
import pytest

from apeira import create_agent, entry, run, user
from apeira.testing import scripted
from apeira_gitstore import audit, git_storage
from apeira_gitstore.history import reader
from support import (
    APEIRA,
    apeira_process,
    assert_healthy,
    code_repository,
    git,
    holders,
    raises,
    said,
    say,
)

SECRET = 'Zq7"tänk/' + "Wv3kP9xL" * 9


@pytest.fixture(autouse=True)
def everything_is_cached(monkeypatch):
    monkeypatch.setattr(reader, "SEGMENT_COMMITS", 1)


def traces(path):
    return holders(path, "Zq7", "Wv3k")


async def test_the_text_is_gone_from_everywhere_and_all_else_stays(pair):
    here, _ = pair
    call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": json.dumps([SECRET])}
    await here.session.storage.append(
        entry("input", user(f"Use {SECRET} now")), entry("input", call)
    )
    await here.session.storage.append(entry("state", {SECRET: [SECRET]}, meta={"note": SECRET}))
    here.git("push", "--no-verify", "origin", "main")
    await here.session.fork("dropped")
    await here.say(f"kept:{SECRET}")
    await here.session.checkout("main")
    await here.session.delete("dropped")
    await here.say(f"reverted:{SECRET}")
    here.git("revert", "HEAD")
    (here.path / "notes.txt").write_text(SECRET)
    here.git("add", ".")
    here.git("commit", "-m", f"Note {SECRET}")
    await here.say(f"reset:{SECRET}")
    here.git("reset", "--hard", "HEAD~1")
    before, head = await here.session.path(), here.git("rev-parse", "main")

    preview = await here.store.redact(SECRET, dry_run=True)
    assert (len(preview.entries), preview.files, preview.branches) == (6, ["notes.txt"], ["main"])
    assert [each.holder for each in preview.leftovers] == ["The remote origin"]
    assert here.git("rev-parse", "main") == head
    erased = await here.store.redact(SECRET)
    assert traces(here.path) == []
    assert [each.holder for each in erased.leftovers] == ["The remote origin"]
    after = await here.session.path()
    assert [(e.id, e.timestamp) for e in after] == [(e.id, e.timestamp) for e in before]
    assert after[2].data["content"] == f"Use {erased.mark} now"
    assert json.loads(after[3].data["arguments"]) == [erased.mark]
    assert (await said(here.session, *await here.session.kept()))[-1] == f"kept:{erased.mark}"
    assert f"reset:{erased.mark}" in here.git("log", "--reflog", "--format=%s")
    assert_healthy(here.path)


@pytest.mark.parametrize("secret", [f"Zq7 Wv3k\n{'Wv3k' * 600}", "Zq7\r\n\x1bWv3k", "Zq7\\Wv3k"])
async def test_text_that_a_commit_message_wraps_cuts_or_escapes(repo, on_git, secret):
    session = on_git(repo)
    await say(session, f"{'long ' * 12}{secret}", f"{'x' * 1995}{secret}")
    await session.session_storage.redact(secret)
    assert traces(repo) == []


@pytest.mark.parametrize("text", ["", "abc", "user", "timestamp"])
async def test_a_text_that_cannot_be_erased_changes_nothing(pair, text):
    here, _ = pair
    with raises("invalid_entry"):
        await here.store.redact(text)
    assert await here.said() == "a b"


async def test_a_short_text_is_left_inside_images_and_encrypted_reasoning(repo, on_git):
    image = {"type": "input_image", "image_url": "data:image/png;base64,iVBORAnnaAAA="}
    reasoning = {"type": "reasoning", "summary": [], "encrypted_content": "gAnna" * 50}
    session = on_git(repo)
    await session.storage.append(
        entry("input", user([{"type": "input_text", "text": "I am Anna"}, image])),
        entry("input", reasoning),
    )
    erased = await session.session_storage.redact("Anna")
    prompt, thought = await session.path()
    assert prompt.data["content"] == [{"type": "input_text", "text": f"I am {erased.mark}"}, image]
    assert (thought.data, erased.leftovers) == (reasoning, [])


async def test_sessions_go_on_and_a_live_turn_is_not_cut(repo, on_git):
    detached, session = on_git(repo), on_git(repo)
    [first, _] = await say(session, SECRET, "b")
    await detached.checkout(first.id)
    await session.checkout("main")
    async with session.storage.hold(lambda: False):
        with raises("busy", "A turn is running"):
            await git_storage(repo).redact(SECRET)
    mark = (await git_storage(repo).redact(SECRET)).mark
    await say(detached, "on")
    assert await said(detached) == [mark, "on"]
    assert traces(repo) == []
    assert_healthy(repo)


async def test_what_it_may_not_touch_is_named_with_a_command_that_works(repo, on_git):
    store = (session := on_git(repo)).session_storage
    await say(session, SECRET)
    git(repo, "tag", "-am", "Checkpoint", "v1")
    (repo / "scratch.txt").write_text(SECRET)
    leftovers = (await store.redact(SECRET)).leftovers
    assert [each.holder.split()[1] for each in leftovers] == ["tag", "uncommitted"]
    for each in leftovers:
        subprocess.run(each.command, shell=True, check=True)
    assert (await store.redact(SECRET)).leftovers == []
    assert traces(repo) == []


async def test_tags_names_and_other_working_trees_are_named_too(pair, hub, tmp_path):
    here, _ = pair
    here.git("tag", "-am", "For Zq7-Wv3k", "v1")
    here.git("push", "origin", "v1")
    await here.say("Zq7-Wv3k")
    here.git("branch", "for-Zq7-Wv3k")
    here.git("worktree", "add", "--detach", tmp_path / "tree")
    for each in (await here.store.redact("Zq7-Wv3k")).leftovers:
        subprocess.run(each.command, shell=True, check=True)
    await here.store.redact("Zq7-Wv3k")
    await here.store.push(redacted=True)
    assert (await here.store.redact("Zq7-Wv3k")).leftovers == []
    assert traces(here.path) == traces(tmp_path / "tree") == []
    assert git(hub, "tag") == ""


@pytest.mark.parametrize("kind", ["redact", "purge"])
@pytest.mark.parametrize("is_code", [False, True])
async def test_stashes_reflogs_and_unrelated_objects_survive(repo, on_git, kind, is_code):
    code_repository(repo) if is_code else await say(on_git(repo), "a")
    (repo / "notes.txt").write_text("stashed")
    git(repo, "stash", "--include-untracked")
    git(repo, "commit", "--allow-empty", "-m", "Reset away")
    git(repo, "reset", "--hard", "HEAD~1")
    dangling = git(repo, "hash-object", "-w", "--stdin", input="the user's own")
    await say(on_git(repo, namespace="chat"), SECRET)

    store = git_storage(repo, namespace="chat")
    erased = await (store.redact(SECRET) if kind == "redact" else store.purge("main"))
    assert erased.leftovers == traces(repo) == []
    assert git(repo, "cat-file", "-p", dangling) == "the user's own"
    assert git(repo, "log", "-1", "--format=%s", "HEAD@{1}") == "Reset away"
    git(repo, "stash", "pop")
    assert (repo / "notes.txt").read_text() == "stashed"


async def test_gc_destroys_nothing(repo, on_git, monkeypatch):
    await say(session := on_git(repo), "a")
    dangling = git(repo, "hash-object", "-w", "--stdin", input="the user's own")
    git(repo, "config", "gc.pruneExpire", "now")
    await session.session_storage.gc()
    assert git(repo, "cat-file", "-p", dangling) == "the user's own"


async def test_what_came_after_the_preview_is_not_erased_unseen(repo, on_git):
    await say(session := on_git(repo), SECRET)
    preview = await session.session_storage.redact(SECRET, dry_run=True)
    await say(session, f"again {SECRET}")
    with raises("conflict", "more to erase than the preview"):
        await session.session_storage.redact(SECRET, previewed=preview)
    assert await said(session) == [SECRET, f"again {SECRET}"]


async def test_the_record_names_entries_and_says_nothing_of_the_text(repo, on_git):
    [leak, _] = await say(session := on_git(repo), "my pin is 7319", "b")
    erased = await session.session_storage.redact("7319")
    [erasure] = await session.session_storage.erasures()
    assert (erasure.author, erasure.entries) == ("Test User <test@example.com>", [leak.id])
    [path] = git(
        repo, "ls-tree", "-r", "--name-only", ref := f"refs/apeira/erasures/{erased.id}", "entries"
    ).split()
    assert json.loads(git(repo, "show", f"{ref}:{path}"))["data"] == {
        "id": erased.id,
        "kind": "redaction",
        "author": erasure.author,
        "entries": [leak.id],
        "names": [],
        "restoredBy": None,
    }
    result = await session.session_storage.verify()
    assert (result.findings, [each.author for each in result.erasures]) == ([], [erasure.author])


async def test_a_running_agent_does_not_store_the_text_again(repo, on_git):
    session = on_git(repo)
    async with create_agent(runner=scripted("ok"), storage=session.storage) as agent:
        agent.state.update({"key": SECRET})
        await run(agent, user("Hello."))
        mark = (await git_storage(repo).redact(SECRET)).mark
        agent.state.update({"turns": 1})
    assert [e.data for e in await session.path() if e.type == "state"][-1] == {
        "key": mark,
        "turns": 1,
    }
    assert traces(repo) == []


async def test_an_import_does_not_store_the_text_again(repo, tmp_path, cli):
    file = tmp_path / "chat.jsonl"
    for words in ("Hello.", "Hello again."):
        messages = [{"role": "user", "content": text} for text in (words, SECRET)]
        file.write_text(json.dumps({"messages": messages}))
        cli("import", file)
        if words == "Hello.":
            cli("redact", "--yes", stdin=SECRET)
    assert "Hello again." in cli("log", "--all").stdout
    assert traces(repo) == []


async def test_a_text_that_is_said_again_is_not_pushed(pair, hub):
    here, _ = pair
    await here.say(SECRET)
    id = (await here.store.redact(SECRET)).id
    await here.store.push(redacted=True)
    await here.say(SECRET)
    with raises("conflict", f"text that the erasure {id} removed"):
        await here.store.push()
    assert traces(hub) == []


async def test_a_second_purge_says_that_nothing_is_left(repo, on_git, cli):
    await say(on_git(repo, namespace="ticket"), SECRET)
    cli("delete", "--purge", "--yes", "ticket")
    assert "Nothing is left" in cli("delete", "--purge", "--yes", "ticket").stdout
    assert "no branch or conversation" in cli("delete", "--purge", "tciket", check=False).stderr


async def test_purging_a_branch_and_then_its_deleted_fork_leaves_nothing(pair, hub):
    here, _ = pair
    await here.session.fork("x")
    await here.say(f"{SECRET} reset:{SECRET}")
    here.git("reset", "--hard", "HEAD~1")
    await here.session.fork("y")
    await here.session.checkout("main")
    await here.store.push()
    await here.session.delete("y")
    assert (await here.store.purge("x")).sharing == ["main", "origin/y"]
    assert (await here.store.purge("y")).sharing == ["main"]
    await here.store.push(redacted=True)
    git(hub, "gc", "--prune=now")
    assert traces(here.path) == traces(hub) == []


async def test_a_purge_spares_an_earlier_branch_of_the_same_name(pair):
    here, _ = pair
    for text in ("earlier", SECRET):
        await here.session.fork("x")
        await here.say(text)
        await here.session.checkout("main")
        await (here.store.purge if text == SECRET else here.session.delete)("x")
    assert [hit.line for hit in await audit.search(here.store, "earlier|Zq7")] == ["earlier"]


async def test_the_command_shows_its_plan_and_asks(repo, on_git):
    [leak] = await say(on_git(repo), SECRET)
    done = apeira_process(
        "-C", repo, "redact", stdin=f"\ufeff{SECRET}\r\n", check=False, start_new_session=True
    )
    assert f"Entries (1): {leak.id[:8]}" in done.stdout
    assert "Pass --yes" in done.stderr
    with pexpect.spawn(APEIRA, ["-C", str(repo), "redact"], timeout=60, use_poll=True) as terminal:
        terminal.expect("The text to erase")
        terminal.waitnoecho()
        terminal.sendline(SECRET.encode())
        terminal.expect_exact("Go ahead? [y/N]")
        assert b"Wv3k" not in terminal.before
        assert traces(repo)
        terminal.sendline("y")
        terminal.expect("Done")
    assert traces(repo) == []


async def test_an_import_does_not_bring_back_a_purged_head(repo, on_git, cli, tmp_path):
    await say(session := on_git(repo), "a")
    await session.fork("draft")
    [leak] = await say(session, SECRET)
    await session.checkout(leak.id)
    cli("export", "--format=apeira", "-o", tmp_path / "backup.jsonl")
    await session.checkout("main")
    await session.session_storage.purge("draft")
    cli("import", tmp_path / "backup.jsonl")
    assert traces(repo) == []
