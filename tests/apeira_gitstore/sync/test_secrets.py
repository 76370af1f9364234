"""Credentials stay off the remote. Those here are random, and made at run time."""

import base64
import json
import random
import string
import uuid

import pytest

from apeira import create_agent, entry, run, user
from apeira.testing import scripted
from apeira_gitstore import auto_sync, clone_store
from apeira_gitstore.checks.credentials import credentials_in
from apeira_gitstore.format.strings import strings_in
from support import apeira, git, hook, raises, subjects

chance = random.Random(0)


def noise(length, alphabet=string.ascii_letters + string.digits):
    return "".join(chance.choices(alphabet, k=length))


PEM = "-----BEGIN {0}PRIVATE KEY-----\n{1}\n{1}\n-----END {0}PRIVATE KEY-----"
CREDENTIALS = [
    ("OpenAI", f"sk-proj-{noise(40)}_{noise(60)}"),
    ("OpenAI", f"sk-{noise(48)}"),
    ("Anthropic", f"sk-ant-api03-{noise(93)}AA"),
    ("GitHub", f"ghp_{noise(36)}"),
    ("GitHub", f"github_pat_{noise(22)}_{noise(59)}"),
    ("AWS key", f"AKIA{noise(16, string.ascii_uppercase)}"),
    ("AWS secret", f'aws_secret_access_key = "{noise(40)}"'),
    ("Slack", f"xoxb-{noise(12, string.digits)}-{noise(12, string.digits)}-{noise(24)}"),
    ("private key", PEM.format("OPENSSH ", noise(70))),
    ("private key", PEM.format("", noise(64))),
    ("password in a URL", f"postgres://app:{noise(9)}@db.invalid/prod"),
    ("password in a URL", f"redis://:{noise(9)}@cache.invalid"),
    ("password in a URL", f"smtp://app@mail.invalid:2024#{noise(9)}@mail.invalid"),
    ("AWS secret", f"AWS Secret Access Key [None]: {noise(40)}"),
]
KEY = CREDENTIALS[0][1]


def kinds_in(value):
    return {kind for text in strings_in(value) for kind, _ in credentials_in(text)}


@pytest.mark.parametrize(("kind", "text"), CREDENTIALS, ids=[kind for kind, _ in CREDENTIALS])
def test_a_credential_is_found_plain_or_inside_json(kind, text):
    for value in (f"Use {text}.", {"arguments": json.dumps({"env": f"first\n{text}"})}):
        [found] = kinds_in(value)
        assert kind in found


@pytest.mark.parametrize(
    "before", ["@@ -0,0 +1 @@\n+", "TOKEN\x1b[01;31m\x1b[K", "t%3d", "data:image/png;base64,AA\n"]
)
def test_a_token_is_found_in_a_diff_a_coloured_log_or_a_query(before):
    assert kinds_in(before + KEY) == kinds_in({"signature": KEY}) == {"an OpenAI key"}


def test_ids_hashes_images_encrypted_reasoning_and_placeholders_are_not():
    blob = base64.b64encode(chance.randbytes(3_000_000)).decode()
    harmless = [
        *(str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(100)),
        *(chance.randbytes(32).hex() for _ in range(100)),
        blob,
        {"type": "input_image", "image_url": f"data:image/png;base64,/{CREDENTIALS[5][1]}="},
        {"type": "reasoning", "encrypted_content": f"gAAAA-{KEY}-{noise(200)}"},
        "the task-management-and-risk-assessment-for-everyone-involved",
        "https://user:password@host.invalid https://u:${TOKEN}@h.invalid ssh://git@host.invalid:22/a@b",
        "http://localhost:8080?next=a@b.invalid",
        "A key file starts with -----BEGIN PRIVATE KEY----- and ends likewise.",
        f'key.startswith("-----BEGIN PRIVATE KEY-----")  # Since {chance.randbytes(20).hex()}',
        f"AKIAIOSFODNN7EXAMPLE ghp_{'x' * 36} sk-proj-your-api-key-goes-here",
        "postgres://$user:$password@host mysql://USER:YOUR-PASSWORD@host",
        "http://localhost:3000,admin@mail.invalid",
    ]
    assert kinds_in(harmless) == set()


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
    await here.say(CREDENTIALS[3][1])
    with raises("conflict", "GitHub"):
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
    here.git("commit", "-m", f"Use {CREDENTIALS[3][1]}")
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
