"""When the remote cannot be had: one message, no hang and no credential."""

import asyncio
import socket

import pytest

from apeira_gitstore import clone_store, git_storage
from apeira_gitstore.repo import git_process
from support import apeira, eventually, git, hook, raises


@pytest.fixture
def silent_host():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/hub.git"


async def test_no_remote(repo):
    store = git_storage(repo)
    with raises("not_found", f"git -C {repo} remote add origin URL"):
        await store.sync()
    assert (await store.status()).remote is None


@pytest.mark.parametrize("name", ["--upload-pack=touch x", "https://me:hunter2@127.0.0.1/x"])
async def test_only_the_name_of_a_remote_reaches_git(machine, name):
    with raises("not_found", "Name one of origin") as caught:
        await (await machine("here")).store.pull(name)
    assert "hunter2" not in str(caught.value)


async def test_no_git(machine, monkeypatch):
    here = await machine("here")
    monkeypatch.setenv("PATH", "")
    with raises("storage", "needs the `git` program"):
        await here.store.push()
    await here.say("a")
    assert await here.said() == "a"


@pytest.mark.parametrize("login", ["", "hunter2@", "me:hunter2@", "me:hun/ter2@", "me:h@hunter2@"])
async def test_a_failed_login_neither_prompts_nor_shows_a_credential(
    machine, http_url, tmp_path, login
):
    here = await machine("here")
    git(tmp_path, "config", "--global", "--unset", "credential.helper")
    url = http_url.replace("://", f"://{login}")
    here.git("remote", "set-url", "origin", url)
    with raises("storage", "Cannot fetch from 'origin'.*your login") as caught:
        await here.store.sync()
    with raises("storage", "Cannot clone") as cloning:
        await clone_store(url, tmp_path / "copy")
    done = await asyncio.to_thread(apeira, "-C", here.path, "push", check=False)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "ter2" not in f"{caught.value!r} {cloning.value!r} {done.stderr}"
    assert not list(tmp_path.glob("*copy*")) + list(tmp_path.glob(".apeira-*"))


async def test_a_host_that_refuses(machine):
    here = await machine("here")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}/x.git?token=hunter2"
        here.git("remote", "set-url", "origin", url)
        with raises("storage", "Cannot fetch.*connect") as caught:
            await here.store.pull()
    assert "hunter2" not in str(caught.value)


async def test_a_host_that_never_answers(machine, silent_host, monkeypatch):
    here = await machine("here")
    here.git("remote", "set-url", "origin", silent_host)
    monkeypatch.setattr(git_process, "SILENCE_SECONDS", 1)
    with raises("storage", "silent"):
        await here.store.pull()


async def test_ssh_is_the_users_and_has_no_terminal_to_ask_on(machine, hub, tmp_path):
    here = await machine("here")
    ssh = hook(tmp_path, "ssh", 'true 2>/dev/null </dev/tty && exit 9; exec sh -c "$2"')
    here.git("config", "core.sshCommand", ssh)
    here.git("config", "ssh.variant", "simple")
    here.git("remote", "set-url", "origin", f"host.invalid:{hub}")
    await here.say("a")
    assert (await here.store.push()).branches["main"].sent == 1


async def test_cancelling_ends_git_and_what_it_started(machine, tmp_path):
    await (here := await machine("here")).say("a")
    script = f"trap 'touch {tmp_path}/ended; exit 1' TERM; touch {tmp_path}/began; sleep 60 & wait"
    hook(here.path / ".git", "pre-push", script)
    pushing = asyncio.create_task(here.store.push())
    await eventually((tmp_path / "began").exists)
    pushing.cancel()
    await asyncio.wait([pushing])
    await eventually((tmp_path / "ended").exists)


async def test_a_hooks_environment_does_not_redirect_git(pair, hub, monkeypatch):
    here, _ = pair
    await here.say("c")
    monkeypatch.setenv("GIT_DIR", str(hub))
    assert (await here.store.push()).branches["main"].sent == 1
