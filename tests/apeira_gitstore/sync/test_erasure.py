"""`redact` and `purge`: here, on the remote, and in other clones."""

import json
import shlex
import subprocess

import pexpect
import pytest

from apeira import create_session, entry, user
from apeira_gitstore import audit, clone_store, git_storage
from apeira_gitstore.history import reader
from support import APEIRA, apeira, assert_healthy, code_repository, git, raises, said, say

SECRET = 'Zq7"tänk/' + "Wv3kP9xL" * 9
TRACES = [b"Zq7", b"Wv3k"]


@pytest.fixture(autouse=True)
def everything_is_cached(monkeypatch):
    monkeypatch.setattr(reader, "SEGMENT_COMMITS", 1)


def holders(path):
    """Where any part of the secret is, in objects or in files."""
    command = ["git", "-C", path, "cat-file", "--batch-all-objects", "--batch"]
    places = {"objects": subprocess.check_output(command)}
    files = (each for each in path.rglob("*") if each.is_file() and "objects" not in each.parts)
    places |= {
        str(each.relative_to(path)): each.read_bytes() for each in files if each.name != "index"
    }
    return [name for name, content in places.items() if any(trace in content for trace in TRACES)]


def records(entries):
    return [each.data["mark"] for each in entries if each.type == "apeira/erasure"]


async def test_the_text_is_gone_from_everywhere_and_all_else_stays(pair):
    here, _ = pair
    call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": json.dumps([SECRET])}
    await here.session.storage.append(
        entry("input", user(f"Use {SECRET} now")), entry("input", call)
    )
    await here.session.storage.append(entry("state", {SECRET: [SECRET]}, meta={"note": SECRET}))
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
    assert holders(here.path) == []
    assert [each.holder for each in erased.leftovers] == ["The remote origin"]
    *after, record = await here.session.path()
    assert [(e.id, e.timestamp) for e in after] == [(e.id, e.timestamp) for e in before]
    assert (after[2].data["content"], record.data) == (
        f"Use {erased.mark} now",
        {"mark": erased.mark, "length": len(SECRET)},
    )
    assert json.loads(after[3].data["arguments"]) == [erased.mark]
    assert (await said(here.session, *await here.session.kept()))[-1] == f"kept:{erased.mark}"
    assert f"reset:{erased.mark}" in here.git("log", "--reflog", "--format=%s")
    assert_healthy(here.path)


@pytest.mark.parametrize("secret", [f"Zq7 Wv3k\n{'Wv3k' * 600}", "Zq7\r\n\x1bWv3k", "Zq7\\Wv3k"])
async def test_text_that_a_commit_message_wraps_cuts_or_escapes(repo, on_git, secret):
    session = on_git(repo)
    await say(session, f"{'long ' * 12}{secret}", f"{'x' * 1995}{secret}")
    await session.session_storage.redact(secret)
    assert holders(repo) == []


@pytest.mark.parametrize("text", ["", "abc", "user", "timestamp"])
async def test_a_text_that_cannot_be_erased_changes_nothing(pair, text):
    here, _ = pair
    with raises("invalid_entry"):
        await here.store.redact(text)
    assert await here.said() == "a b"


@pytest.mark.both_transports
async def test_another_clone_takes_it_over_and_keeps_its_own_entries(pair, hub, machine):
    here, there = pair
    await here.say(f"key:{SECRET} c")
    await here.store.sync(kept=True)
    await there.store.sync()
    await there.session.fork("theirs")
    await there.store.sync()
    await there.session.fork("unpushed")
    await there.session.checkout("main")
    await there.say(f"t again:{SECRET}")

    erased = await here.store.redact(SECRET)
    await here.say("h")
    assert "--redacted" in (await here.store.status()).branches["main"].error
    with raises("conflict", "push --redacted"):
        await here.store.sync()
    assert holders(here.path) == []
    apeira(*shlex.split(erased.leftovers[0].command)[1:])
    for each in (there, here):
        await each.store.sync()

    mark = erased.mark
    for each in (here, there):
        texts = [text for text in await said(each.session) if text]
        assert texts == ["a", "b", f"key:{mark}", "c", "h", "t", f"again:{mark}"]
        assert await each.said("theirs") == await each.said("unpushed") == f"a b key:{mark} c"
        assert records(await each.session.path()) == [mark]
        assert holders(each.path) == []
        assert_healthy(each.path)
    git(hub, "gc", "--prune=now")
    assert holders(hub) == []


async def test_a_lease_of_gits_own_and_two_redactions_in_one_message(pair, hub):
    here, there = pair
    await here.session.storage.append(entry("input", user("Zq7-one and Wv3k-two, or Zq7-one")))
    await here.store.sync()
    await there.store.sync()
    await there.say("t")
    old = here.git("rev-parse", "main")
    one, two = [(await here.store.redact(text)).mark for text in ("Zq7-one", "Wv3k-two")]
    here.git("push", f"--force-with-lease=main:{old}")
    await there.store.sync()
    assert await there.said() == f"a b {one} and {two}, or {one} t"
    assert holders(there.path) == []


@pytest.mark.parametrize("wrap", [str, lambda text: json.dumps({"out": text})])
@pytest.mark.parametrize(
    ("texts", "between"),
    [
        (("Zq7-one", "Wv3k-two"), ":"),
        (("Zq7-one", "Wv3k-two"), ""),
        (("Some and Zq7", 'Wv3k"'), " and "),
    ],
)
async def test_a_clone_works_out_neighbouring_texts_exactly(
    pair, hub, machine, texts, between, wrap
):
    here, _ = pair
    await here.session.storage.append(entry("input", user(wrap(between.join(texts)))))
    await here.session.storage.append(entry("input", user(" | ".join(texts))))
    await here.store.sync()
    await clone_store(hub, here.path.with_name("copy"))
    there = await machine("copy")
    await there.say("Some Zq")
    marks = [(await here.store.redact(text)).mark for text in texts]
    await here.store.push(redacted=True)
    await there.store.sync()
    assert await there.said() == f"a b {wrap(between.join(marks))} {' | '.join(marks)} Some Zq"
    assert holders(here.path) == holders(there.path) == []


async def test_a_short_text_is_left_inside_images_and_encrypted_reasoning(repo, on_git):
    image = {"type": "input_image", "image_url": "data:image/png;base64,iVBORAnnaAAA="}
    reasoning = {"type": "reasoning", "summary": [], "encrypted_content": "gAnna" * 50}
    session = on_git(repo)
    await session.storage.append(
        entry("input", user([{"type": "input_text", "text": "I am Anna"}, image])),
        entry("input", reasoning),
    )
    erased = await session.session_storage.redact("Anna")
    prompt, thought, _ = await session.path()
    assert prompt.data["content"] == [{"type": "input_text", "text": f"I am {erased.mark}"}, image]
    assert (thought.data, erased.leftovers) == (reasoning, [])


async def test_old_history_that_someone_pushes_back_does_not_come_in(pair):
    here, there = pair
    await here.say(SECRET)
    await here.store.sync()
    await there.store.sync()
    mark = (await here.store.redact(SECRET)).mark
    await here.store.push(redacted=True)
    there.git("push", "origin", "main:stale")
    await here.store.pull()
    assert await here.said("stale") == f"a b {mark}"
    assert holders(here.path) == []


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
    assert holders(repo) == []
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
    assert holders(repo) == []


async def test_tags_names_and_other_working_trees_are_named_too(pair, hub, tmp_path):
    here, _ = pair
    here.git("tag", "-am", "For Zq7-Wv3k", "v1")
    here.git("push", "origin", "v1")
    await here.say("Zq7-Wv3k")
    here.git("branch", "for-Zq7-Wv3k")
    here.git("worktree", "add", "--detach", tmp_path / "tree")
    for each in (await here.store.redact("Zq7-Wv3k")).leftovers[1:]:
        subprocess.run(each.command, shell=True, check=True)
    assert (await here.store.redact("Zq7-Wv3k")).leftovers == []
    assert holders(here.path) == holders(tmp_path / "tree") == []
    assert git(hub, "tag") == ""


async def test_beside_code_the_objects_are_left_for_the_user_to_prune(repo, on_git):
    code_repository(repo)
    dangling = git(repo, "hash-object", "-w", "--stdin", input="the user's own")
    await say(session := on_git(repo, namespace="chat"), SECRET)
    [leftover] = (await session.session_storage.redact(SECRET)).leftovers
    assert git(repo, "cat-file", "-p", dangling) == "the user's own"
    subprocess.run(leftover.command, shell=True, check=True)
    assert holders(repo) == []


async def test_purge_erases_a_conversation_here_and_in_other_clones(pair, hub):
    here, there = pair
    ticket = create_session(git_storage(here.path, namespace="ticket"), "main")
    await say(ticket, SECRET)
    await ticket.fork("more")
    await say(ticket, f"more {SECRET}")
    await ticket.storage.clear()
    await say(ticket, f"abandoned {SECRET}")
    await ticket.checkout("main")
    await here.session.fork("side")
    await here.say(f"side:{SECRET}")
    await here.store.sync(kept=True)
    await there.store.sync(kept=True)
    with raises("conflict", "checked out"):
        await here.store.purge("side")
    await here.session.checkout("main")

    assert (await here.store.purge("ticket")).branches == ["ticket/main", "ticket/more"]
    assert len((await here.store.purge("side")).entries) == 1
    await here.store.push(redacted=True)
    await there.store.sync()
    await here.store.sync()
    assert list(await here.session.refs()) == ["main"]
    git(hub, "gc", "--prune=now")
    assert holders(here.path) == holders(there.path) == holders(hub) == []
    assert await here.said() == await there.said() == await there.said("side") == "a b"
    assert await audit.search(here.store, "Zq7") == []
    assert_healthy(here.path)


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
    assert holders(here.path) == holders(hub) == []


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
    done = apeira(
        "-C", repo, "redact", stdin=f"\ufeff{SECRET}\r\n", check=False, start_new_session=True
    )
    assert f"Entries (1): {leak.id[:8]}" in done.stdout
    assert "Pass --yes" in done.stderr
    with pexpect.spawn(APEIRA, ["-C", str(repo), "redact"], timeout=60) as terminal:
        terminal.expect("The text to erase")
        terminal.waitnoecho()
        terminal.sendline(SECRET.encode())
        terminal.expect_exact("Go ahead? [y/N]")
        assert b"Wv3k" not in terminal.before
        assert holders(repo)
        terminal.sendline("y")
        terminal.expect("Done")
    assert holders(repo) == []
