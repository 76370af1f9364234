"""An erasure is done only once its entries are gone, and they stay gone."""

import shlex
import shutil
from dataclasses import replace
from datetime import timedelta

import pytest

from apeira import create_session, entry, user
from apeira_gitstore import clone_store, git_storage
from apeira_gitstore.erasure import outgoing, remains
from apeira_gitstore.history.reader import Reader
from apeira_gitstore.repo import pruning
from apeira_gitstore.transcripts.importer import Importer
from support import (
    apeira,
    apeira_process,
    assert_healthy,
    git,
    holders,
    raises,
    said,
    say,
    sync,
)
from support.session_files import exchanges, line, write_lines

SECRET = "Zq7-hunter2"


def chat(machine, name):
    return create_session(machine.store.conversation(name), "main")


async def states(machine):
    return [each.state for each in await machine.store.erasures()]


async def erase(machine, kind, name="chat"):
    return await (machine.store.purge(name) if kind == "purge" else machine.store.redact(SECRET))


@pytest.fixture(params=["redaction", "purge"])
def kind(request):
    return request.param


@pytest.fixture
async def both(pair):
    """Both machines have the conversation `chat`, with SECRET."""
    await say(chat(pair[0], "chat"), SECRET)
    await sync(*pair)
    return pair


async def test_a_copy_that_was_only_fetched_counts(pair, machine, kind):
    here, _ = pair
    await sync(bare := await machine("bare", bare=True))
    await say(chat(here, "chat"), SECRET)
    await here.store.push()
    await bare.store.status()
    await erase(here, kind)
    await here.store.push(redacted=True)
    assert [each.state for each in (await bare.store.sync()).erasures] == ["received"]
    bare.cli("erasures", "accept", "--yes")
    assert (await states(bare), holders(bare.path, SECRET)) == (["done"], [])


async def test_one_command_finishes_the_work_in_a_store_that_is_the_remote(both, hub, kind):
    here, _ = both
    apeira("-C", hub, "view", "--no-open")
    await erase(here, kind)
    [notice] = (await here.store.push(redacted=True)).notices
    assert [each.state for each in await git_storage(hub).erasures()] == ["received"]
    apeira(*shlex.split(notice.split("`")[1])[1:], "--yes")
    assert [each.state for each in await git_storage(hub).erasures()] == ["done"]
    assert holders(hub, SECRET) == []
    assert (await here.store.push(redacted=True)).notices == ()


async def test_a_tag_keeps_it_unfinished_until_it_is_gone(both, kind):
    here, _ = both
    here.git("tag", "v1", "chat/main")
    words = ("delete", "--purge", "chat") if kind == "purge" else ("redact",)
    assert "Not finished." in here.cli(*words, "--yes", stdin=SECRET).stdout
    shown = here.cli("push", "--redacted").stdout
    assert ("The tag v1" in shown, "Nothing is left" in shown) == (True, False)
    here.git("tag", "-d", "v1")
    assert await states(here) == ["unfinished"]
    here.cli("erasures", "accept", "--yes")
    assert (await states(here), holders(here.path, SECRET)) == (["done"], [])


async def test_a_tag_that_only_the_remote_has_keeps_it_unfinished(both, hub, kind):
    here, _ = both
    git(hub, "tag", "-am", "Checkpoint", "v1", "chat/main")
    git(hub, "tag", "unrelated", "main")
    await erase(here, kind)
    assert (await here.store.push(redacted=True)).erasures[0].remaining == ("refs/tags/v1",)
    assert await states(here) == ["unpushed"]
    here.git("push", "origin", ":refs/tags/v1")
    await here.store.push(redacted=True)
    assert await states(here) == ["done"]


async def test_the_text_in_a_new_entry_on_the_remote_is_reported(both):
    here, there = both
    await say(chat(there, "quote"), f"It was {SECRET}")
    await sync(there)
    await here.store.redact(SECRET)
    assert (await here.store.push(redacted=True)).erasures[0].remaining == ("quote/main",)


async def test_a_remote_that_was_not_seen_since_is_to_be_synced_first(both, kind):
    here, there = both
    id = (await erase(here, kind)).id
    await here.store.push(redacted=True)
    await there.store.conversation("other").sync()
    [leftover] = (await there.store.accept_erasure(id)).leftovers
    assert (leftover.holder, leftover.place) == ("chat/main, as fetched from origin,", "other")
    apeira(*shlex.split(leftover.command)[1:])
    there.cli("erasures", "accept", "--yes")
    assert (await states(there), holders(there.path, SECRET)) == (["done"], [])


async def test_a_full_disk_fails_the_command_and_the_next_finishes(repo, on_git, cli, monkeypatch):
    await say(on_git(repo), SECRET)

    def full(_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(pruning.Pruning, "_replace_packs", full)
        failed = cli("redact", "--yes", stdin=SECRET, check=False)
    assert (failed.returncode, "still on the disk" in failed.stderr) == (1, True)
    assert [each.state for each in await git_storage(repo).erasures()] == ["unfinished"]
    cli("erasures", "accept", "--yes")
    assert holders(repo, SECRET) == []


async def test_a_sync_of_one_conversation_does_not_finish_it(both, hub):
    here, there = both
    await say(chat(here, "other"), SECRET)
    await sync(here)
    await here.store.redact(SECRET)
    await here.store.conversation("chat").push(redacted=True)
    assert await states(here) == ["unpushed"]
    await here.store.push(redacted=True)
    assert await states(here) == ["done"]
    there.git("config", "apeira.acceptErasures", "true")
    await there.store.conversation("chat").sync()
    assert await states(there) == ["unfinished"]
    await sync(there)
    assert (await states(there), holders(there.path, SECRET)) == (["done"], [])


async def test_without_its_notes_it_is_not_taken_for_done(both, hub, kind):
    here, _ = both
    await erase(here, kind)
    here.git("update-ref", "refs/apeira/erasure-notes", "main")
    with raises("corrupt", "delete it with `git update-ref -d`"):
        await here.store.erasures()
    here.git("update-ref", "-d", "refs/apeira/erasure-notes")
    [erasure] = await here.store.erasures()
    assert erasure.state == "unfinished"
    apeira(*shlex.split(erasure.leftovers[0].command)[1:], check=False)
    if kind == "redaction":  # What its preview listed is no longer known.
        assert await states(here) == ["unpushed"]
        assert (await here.store.accept_erasure(erasure.id)).branches == ["chat/main"]
        await here.store.push(redacted=True)
    assert SECRET not in git(hub, "log", "--all", "--patch")
    assert (set(await states(here)), holders(here.path, SECRET)) == ({"done"}, [])


async def test_whoever_fetches_the_notes_cannot_test_guesses(both, tmp_path):
    here, _ = both
    await here.store.redact(SECRET)
    git(tmp_path, "clone", "--mirror", "--no-local", here.path, "mirror")
    for path, found in ((here.path, 1), (tmp_path / "mirror", 0)):
        await say(create_session(git_storage(path).conversation("again"), "main"), SECRET)
        assert len(await git_storage(path).scan()) == found


async def test_an_older_chat_of_a_purged_user_on_the_remote_is_reported(pair):
    here, there = pair
    await say(chat(here, "users/42/one"), "one")
    await sync(here)
    await say(chat(there, "users/42/two"), SECRET)
    await sync(there)
    await here.store.purge("users/42")
    for _ in range(2):
        [erasure] = (await here.store.push(redacted=True)).erasures
        assert (erasure.state, erasure.remaining) == ("unpushed", ("users/42/two/main",))
        await here.store.pull()
    await here.store.purge("users/42")
    await here.store.push(redacted=True)
    assert await states(here) == ["done", "done"]


async def test_its_maker_can_take_purged_entries_out_of_a_branch_that_merged_them(both, hub):
    here, there = both
    id = (await here.store.purge("chat")).id
    await there.session.merge("chat/main")
    await sync(there)
    assert (await here.store.push(redacted=True)).erasures[0].remaining == ("main",)
    await sync(there)
    await there.store.accept_erasure(id)
    assert await states(there) == ["unfinished"]
    assert (await here.store.accept_erasure(id)).branches == ["main"]
    await here.store.push(redacted=True)
    await there.store.pull()
    await there.store.accept_erasure(id)
    for each in both:
        assert (await states(each), holders(each.path, SECRET)) == (["done"], [])
    assert SECRET not in git(hub, "log", "--all", "--patch")


async def test_a_finished_erasure_is_not_worked_on_again(both, kind, monkeypatch):
    here, there = both
    await erase(here, kind)
    await here.store.push(redacted=True)
    await sync(there)
    there.cli("erasures", "accept", "--yes")
    calls = []
    monkeypatch.setattr(remains._Finder, "__init__", lambda *_: calls.append("look"))
    monkeypatch.setattr(outgoing._Eraser, "run", lambda *_: calls.append("rewrite"))
    await there.say("more")
    for each in (there, here, here):
        assert (await each.store.sync()).erasures == ()
    assert (calls, await here.said()) == ([], "a b more")


async def test_an_old_copy_is_refused_or_redacted_when_it_lands(repo, on_git, kind):
    store, session = git_storage(repo), on_git(repo, namespace="chat")
    [leak] = await say(session, SECRET)
    erased = await (store.purge("chat") if kind == "purge" else store.redact(SECRET))
    other = on_git(repo, namespace="other")
    if kind == "purge":
        with raises("conflict", f"has erased the entry .*{erased.id}"):
            await other.storage.append(leak)
    else:
        await other.storage.append(leak)
        assert await said(other) == [erased.mark]
    assert holders(repo, SECRET) == []


async def test_an_import_that_is_under_way_brings_nothing_back(
    repo, tmp_path, cli, kind, monkeypatch
):
    file = write_lines(tmp_path / "files/s.jsonl", [line("q", None, "user", SECRET)])
    cli("import", file)
    write_lines(file, [line("q", None, "user", SECRET), line("r", "q", "user", "more")])
    [name] = await git_storage(repo).names()
    words = ("delete", "--purge", name) if kind == "purge" else ("redact",)
    store = Importer.store

    def after_an_erasure(self, conversation):
        apeira_process("-C", repo, *words, "--yes", stdin=SECRET)
        return store(self, conversation)

    monkeypatch.setattr(Importer, "store", after_an_erasure)
    cli("import", file)
    assert len(await git_storage(repo).erasures()) == 1
    assert holders(repo, SECRET) == []


@pytest.mark.parametrize("command", [("grep", "a"), ("view", "--no-open")])
async def test_a_reader_does_not_cache_what_was_erased_as_it_read(
    repo, on_git, cli, command, monkeypatch
):
    await say(on_git(repo), SECRET, *"a" * 70)
    await git_storage(repo).backend.forget_erased()
    shutil.rmtree(repo / ".git/apeira/cache")
    save, erasures = (
        Reader._save,
        [lambda: apeira_process("-C", repo, "redact", "--yes", stdin=SECRET)],
    )

    def after_an_erasure(*args):
        while erasures:
            erasures.pop()()
        save(*args)

    monkeypatch.setattr(Reader, "_save", after_an_erasure)
    cli(*command, check=False)
    assert (erasures, holders(repo, SECRET)) == ([], [])


async def test_several_findings_go_in_one_redaction(repo, on_git, cli):
    await say(on_git(repo), "DB_PASSWORD=Xy7kPq2mZt9wLm2v\nMQ_PASSWORD=Kt9wHm3vB4rTqq71")
    one, two = [each.finding for each in await git_storage(repo).scan()]
    cli("redact", "--yes", "--finding", one, "--finding", two)
    assert holders(repo, "Xy7kPq2m", "Kt9wHm3v") == []


@pytest.mark.parametrize("bare", [False, True])
@pytest.mark.parametrize("how", ["purge", "expire"])
async def test_the_conversation_that_is_checked_out_can_go(machine, hub, tmp_path, bare, how):
    await say(chat(here := await machine("here"), "users/42/chat"), SECRET)
    await sync(here)
    clone = await clone_store(hub, tmp_path / "clone", bare=bare)
    await (clone.purge("users/42") if how == "purge" else clone.expire(timedelta()))
    assert (await clone.names(), holders(clone.path, SECRET, "users")) == ([], [])
    assert_healthy(clone.path, "--no-dangling")


async def test_the_default_branch_of_the_host_is_emptied(both, hub, tmp_path):
    here, there = both
    git(hub, "symbolic-ref", "HEAD", "refs/heads/chat/main")
    await here.store.purge("chat")
    assert "default branch, so it was emptied" in here.cli("push", "--redacted").stdout
    assert SECRET not in git(hub, "log", "--all", "--patch")
    assert await states(here) == ["done"]
    await sync(there, here)
    for store in (here.store, there.store, await clone_store(hub, tmp_path / "late", bare=True)):
        assert await store.names() == [""]
    await say(chat(here, "chat"), "afresh")
    await sync(here, there)
    assert await said(chat(there, "chat")) == ["afresh"]


async def test_a_refusal_names_the_setting_of_the_host(both, hub, kind):
    here, _ = both
    setting = "receive.denyDeletes" if kind == "purge" else "receive.denyNonFastForwards"
    git(hub, "config", setting, "true")
    await erase(here, kind)
    with raises("conflict", f"Set {setting} to false"):
        await here.store.push(redacted=True)
    assert await states(here) == ["unpushed"]


async def test_after_a_refused_push_nobody_says_done(both, hub):
    here, there = both
    git(hub, "config", "receive.denyNonFastForwards", "true")
    await here.store.redact(SECRET)
    with raises("conflict"):
        await here.store.push(redacted=True)
    [on_hub] = await git_storage(hub).erasures()
    assert [each.holder for each in on_hub.leftovers] == ["The branch chat/main"]
    await sync(there)
    await there.store.redact(SECRET)
    assert await states(there) == ["unfinished", "unpushed"]


async def test_an_expiry_leaves_whole_what_the_remote_shows_in_use(pair, hub):
    here, there = pair
    for name in ("used", "idle"):
        await chat(here, name).storage.append(replace(entry("input", user(name)), timestamp=1))
    await sync(here, there)
    await say(chat(there, "used"), "today")
    await sync(there)
    assert (await here.store.expire(timedelta(days=90))).conversations == ["idle", "used"]
    report = await here.store.push(redacted=True)
    assert "used is in use on the remote, so it has not expired." in report.notices
    await sync(here, there)
    for each in pair:
        assert await each.store.names() == ["", "used"]
        assert await said(chat(each, "used")) == ["used", "today"]
    assert await states(here) == ["done"]


async def test_new_turns_of_an_expired_session_are_imported(repo, tmp_path, cli):
    old = [{"type": "summary", "summary": SECRET, "leafUuid": "old!"}]
    old += exchanges("old", timestamp="2020-01-01T00:00:00Z")
    cli("import", file := write_lines(tmp_path / "s.jsonl", old))
    cli("expire", "--older-than", "90d", "--yes")
    for words in ([], ["new"], ["new", "newer"]):
        cli("import", write_lines(file, [*old, *exchanges(*words, parent="old!")]))
    [name] = await git_storage(repo).names()
    session = create_session(git_storage(repo).conversation(name))
    assert (await said(session), len(await session.refs())) == (
        ["new", "new!", "newer", "newer!"],
        1,
    )
    assert holders(repo, SECRET, 'old!"') == []


async def test_a_new_conversation_under_a_purged_name_is_safe(both):
    here, there = both
    await here.store.purge("chat")
    await say(chat(there, "chat"), "late")
    await sync(there)
    await say(chat(here, "chat"), "NEW")
    with raises("conflict", "push --redacted"):
        await here.store.sync()
    await there.store.purge("chat")
    await there.store.push(redacted=True)
    await here.store.push(redacted=True)
    here.cli("erasures", "accept", "--yes")
    await sync(here, there)
    for each in both:
        assert await said(create_session(each.store.conversation("chat"))) == ["NEW"]


@pytest.mark.parametrize("is_reused", [False, True])
@pytest.mark.parametrize("purged", ["chat", "new"])
async def test_a_purge_tells_a_renamed_conversation_from_its_old_name(both, purged, is_reused):
    here, there = both
    await here.store.conversation("chat").update_info(title="Its title")
    await sync(here, there)
    await here.store.rename("chat", "new")
    if is_reused:
        await say(chat(here, "chat"), "another")
    await here.store.purge(purged, missing_ok=True)
    await here.store.push(redacted=True)
    await sync(here, there)
    there.cli("erasures", "accept", "--yes")
    left = {"new": "Its title"} if purged == "chat" else {"chat": "another"} if is_reused else {}
    for each in both:
        assert {e.name: e.title for e in await each.store.conversations() if e.name} == left
        assert bool(holders(each.path, SECRET, "Its title")) == (purged == "chat")


@pytest.mark.parametrize("is_rename_first", [False, True])
async def test_a_purge_follows_the_rename_of_another_clone(both, hub, is_rename_first):
    here, there = both
    await here.store.purge("chat")
    await there.store.rename("chat", "new")
    if is_rename_first:
        await sync(there)
    await here.store.push(redacted=True)
    await sync(there)
    there.cli("erasures", "accept", "--yes")
    await sync(there, here)
    for each in both:
        assert (await each.store.names(), await states(each)) == ([""], ["done"])
    assert SECRET not in git(hub, "log", "--all", "--patch")


async def test_a_conversation_that_is_renamed_to_a_purged_name_is_safe(both):
    here, there = both
    await say(chat(here, "spare"), "mine")
    await say(chat(there, "other"), "theirs")
    await sync(there)
    await here.store.pull()
    await here.store.purge("spare")
    await there.store.rename("other", "spare")
    await sync(there)
    await here.store.push(redacted=True)
    await sync(here, there)
    for each in both:
        assert await said(chat(each, "spare")) == ["theirs"]


@pytest.mark.slow
async def test_on_gitea(gitea, tmp_path):
    url = gitea.new_repository()
    repository = f"/repos/{url.split('/', 3)[3].removesuffix('.git')}"
    here = await clone_store(url, tmp_path / "here", bare=True)
    for name in ("first", "second", "third"):
        await say(create_session(here.conversation(name), "main"), f"{name} PRIVATE {SECRET}")
        await here.push()
    there = await clone_store(url, tmp_path / "there")
    gitea.api.patch(repository, json={"default_branch": "first/main"}).raise_for_status()
    rule = {"rule_name": "third/*", "enable_push": True}
    gitea.api.post(f"{repository}/branch_protections", json=rule).raise_for_status()

    await here.redact(SECRET)
    with raises("conflict", "Enable Force Push") as refused:
        await here.push(redacted=True)
    assert ["activity feed" in each for each in refused.value.report.notices] == [True]
    gitea.api.delete(f"{repository}/branch_protections/third%2F*").raise_for_status()
    assert (await here.push(redacted=True)).notices == ()
    await here.purge("first", "second")
    assert "first/main is the host's default" in (await here.push(redacted=True)).notices[-1]

    git(tmp_path, "clone", "--mirror", url, "mirror")
    await there.sync()
    apeira("-C", there.path, "erasures", "accept", "--yes")
    for path in (here.path, there.path, tmp_path / "mirror"):
        assert holders(path, SECRET, "first PRIVATE", "second PRIVATE") == []
    for store in (here, there):
        assert [each.state for each in await store.erasures()] == ["done", "done"]
        assert await store.names() == ["third"]
