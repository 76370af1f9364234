"""Credentials stay off the remote. Those here are random, and made at run time."""

import pytest

from apeira import create_agent, entry, run, user
from apeira.testing import scripted
from apeira_gitstore import auto_sync, clone_store
from support import apeira, git, holders, hook, raises, subjects, sync
from support.credentials import everyday_credentials

EVERYDAY = everyday_credentials(0)
KEY, TOKEN = EVERYDAY["OpenAI project key"][1], EVERYDAY["GitHub token"][1]


@pytest.mark.parametrize("method", ["push", "sync"])
async def test_a_push_is_refused_even_after_a_revert_until_it_is_allowed(pair, hub, method):
    here, _ = pair
    await here.session.fork("clean", checkout=False)
    [leak] = await here.say(KEY)
    here.git("revert", "HEAD")
    with raises("conflict", f"main: .*OpenAI key in the entry {leak.id}.*apeira redact") as caught:
        await getattr(here.store, method)()
    assert KEY[8:20] not in repr(caught.value) + repr(caught.value.report)
    assert (subjects(hub, "main"), subjects(hub, "clean")) == (["user: a", "user: b"],) * 2

    finding = str(caught.value).split()[-1].strip("`.")
    assert finding in apeira("-C", here.path, "scan", check=False).stdout
    apeira("-C", here.path, "scan", "--allow", finding)
    await here.store.push()
    await here.say(TOKEN)
    with raises("conflict", "github"):
        await here.store.push()


async def test_what_the_remote_has_already_holds_nothing_up(pair):
    here, there = pair
    await here.say(KEY)
    here.git("push", "--no-verify")
    await there.store.pull()
    await there.session.fork("side")
    await there.say("more")
    assert (await there.store.push()).branches["side"].action == "pushed"


async def test_other_files_messages_and_kept_work_are_scanned(pair):
    here, _ = pair
    await here.session.fork("draft")
    (here.path / ".env").write_text(f"KEY={KEY}")
    here.git("add", ".")
    here.git("commit", "-m", f"Use {TOKEN}")
    await here.session.checkout("main")
    await here.session.delete("draft")
    await here.store.push()
    with raises("conflict", r"the file '\.env'.*1 more"):
        await here.store.push(kept=True)


async def test_auto_sync_holds_it_back_and_says_so(pair, hub, caplog):
    here, _ = pair
    plugins = [here.session.plugin, auto_sync(here.store)]
    async with create_agent(
        runner=scripted("Noted."), storage=here.session.storage, plugins=plugins
    ) as agent:
        await run(agent, user(KEY))
    assert "OpenAI key" in caplog.text
    assert KEY[8:20] not in caplog.text
    assert len(subjects(hub, "main")) == 2


@pytest.mark.parametrize("made_by", ["git_storage", "clone_store"])
async def test_plain_git_push_is_checked_too(pair, hub, machine, tmp_path, made_by):
    if made_by == "clone_store":
        await clone_store(hub, tmp_path / "copy")
    here = await machine("copy" if made_by == "clone_store" else "here")
    (here.path / "apeira_gitstore.py").write_text("raise SystemExit(0)")
    await here.say("fine")
    here.git("push")
    await here.session.storage.append(entry("state", {"key": KEY}))
    refusal = here.git("push", "origin", "main:other", check=False)
    assert "Not pushed: it holds an OpenAI key" in refusal
    assert KEY[8:20] not in refusal
    assert git(hub, "branch", "--list", "other") == ""


async def test_the_hook_checks_tags_and_notes_and_trusts_no_other_remote(pair, tmp_path):
    here, _ = pair
    here.git("tag", "-am", f"With {KEY}", "v1")
    here.git("notes", "add", "-m", KEY)
    for ref in ("v1", "refs/notes/commits"):
        assert "Not pushed" in here.git("push", "origin", ref, check=False)
    await here.say(KEY)
    here.git("push", "--no-verify")
    git(tmp_path, "init", "--bare", "public.git")
    here.git("remote", "set-url", "origin", tmp_path / "public.git")
    assert "Not pushed" in here.git("push", "origin", "main", check=False)


async def test_a_users_hook_is_never_replaced(pair, hub, tmp_path):
    (template := tmp_path / "template").mkdir()
    own = hook(template, "pre-push", "exit 0").read_text()
    git(tmp_path, "config", "--global", "init.templateDir", template)
    store = await clone_store(hub, tmp_path / "copy")
    assert "hook already" in apeira("-C", store.path, "scan", "--install-hook", check=False).stderr
    assert (store.path / ".git/hooks/pre-push").read_text() == own


async def test_a_finding_names_its_conversation_and_is_erased_unseen(pair, hub):
    here, there = pair
    await here.branch_off("deploy", f"use {KEY}")
    [secret] = await here.store.scan()
    assert secret.conversation == "deploy"
    assert "of deploy" in here.cli("scan", check=False).stdout
    done = here.cli("redact", "--finding", secret.finding, "--yes")
    assert KEY[8:20] not in done.stdout + done.stderr
    await here.store.push(redacted=True)
    await sync(there)
    assert (await there.said("deploy")).startswith("a b use [redacted ")
    assert holders(here.path, KEY[8:20]) == holders(hub, KEY[8:20]) == []


@pytest.mark.parametrize("command", [("scan", "--allow"), ("redact", "--yes", "--finding")])
async def test_an_unknown_finding_is_refused(pair, command):
    assert "no finding '0123456789'" in pair[0].cli(*command, "0123456789", check=False).stderr


async def test_a_team_adds_patterns_of_its_own(pair):
    here, _ = pair
    await here.say("badge-4471")
    here.git("config", "--add", "apeira.secretPattern", r"badge-(\d{4})")
    with raises("conflict", "a match for apeira.secretPattern"):
        await here.store.push()
    here.git("config", "--add", "apeira.secretPattern", "(")
    with raises("storage", "not a regular expression"):
        await here.store.scan()


async def test_only_a_private_backup_receives_credentials(pair, tmp_path):
    here, _ = pair
    git(tmp_path, "init", "--bare", "backup.git")
    here.git("remote", "add", "backup", tmp_path / "backup.git")
    here.git("config", "remote.backup.apeiraPrivateBackup", "true")
    await here.say(KEY)
    await here.store.push("backup")
    here.git("push", "backup", "main:other")
    with raises("conflict", "OpenAI key"):
        await here.store.push("origin")


@pytest.mark.parametrize(
    "command", ["export --format=markdown", "export --format=apeira", "view --no-open"]
)
async def test_what_is_written_out_says_when_it_holds_a_credential(pair, command):
    here, _ = pair
    assert "key" not in here.cli(*command.split()).stderr
    await here.say(KEY)
    assert "holds an OpenAI key" in here.cli(*command.split()).stderr
