import signal
import subprocess

import pexpect
import pytest

from support import APEIRA, apeira, apeira_process, git, subjects
from support.git_server import PASSWORD, USER


def run(machine, *args):
    return apeira("-C", machine.path, *args).stdout


@pytest.mark.both_transports
async def test_clone_status_and_sync(pair, url, tmp_path):
    here, there = pair
    (work := tmp_path / "work").mkdir()
    assert apeira("clone", url, cwd=work).stdout == f"Created {work / 'hub'} with 1 branch.\n"
    await here.say("h")
    await there.say("t1 t2")
    assert run(here, "push") == "main  sent 1 entry\n"
    assert run(there, "status").endswith("main  2 entries to push, 1 entry to pull\n")
    assert run(there, "pull") == "main  received 1 entry; 2 entries to push\n"
    assert run(there, "sync") == "main  sent 2 entries\n"
    assert run(there, "sync") == "Nothing to sync.\n"
    assert apeira("pull", cwd=work / "hub").stdout == "main  received 3 entries\n"


async def test_status_and_push_tell_of_detached_work_even_offline(pair, hub):
    here, _ = pair
    await here.session.storage.clear()
    await here.say("loose")
    assert "detached head was not pushed" in apeira_process("-C", here.path, "push").stderr
    hub.rename(hub.with_name("away"))
    done = apeira("-C", here.path, "status")
    assert "is on no branch" in done.stdout
    assert "as of the last fetch" in done.stderr


async def test_on_a_terminal_git_may_ask_for_the_password(pair, http_url, tmp_path):
    git(tmp_path, "config", "--global", "--unset", "credential.helper")
    with pexpect.spawn(
        APEIRA, ["clone", http_url, str(tmp_path / "copy")], timeout=60, use_poll=True
    ) as terminal:
        terminal.expect("Username for")
        terminal.sendline(USER)
        terminal.expect("Password for")
        terminal.sendline(PASSWORD)
        terminal.expect("1 branch")


async def test_chat_sync(pair, hub, server, tmp_path):
    here, there = pair
    await there.say("t")
    await there.store.push()
    apeira_process("-C", here.path, "chat", "--sync", "--base-url", server.url, "question")
    assert subjects(hub, "main")[2:4] == ["user: t", "user: question"]
    assert subjects(hub, "main") == subjects(here.path)
    done = apeira_process(
        "-C", tmp_path / "alone", "chat", "--sync", "--base-url", server.url, "hi", check=False
    )
    assert done.returncode == 1
    assert "remote add origin" in done.stderr


async def test_log_follow_tails_a_conversation(pair):
    here, there = pair
    command = [APEIRA, "-C", here.path, "log", "--follow"]
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as tail:
        words = (line.split()[-1] for line in tail.stdout if " user " in line)
        try:
            assert [next(words), next(words)] == ["a", "b"]
            await here.say("h")
            assert next(words) == "h"
            await there.say("t")
            await there.store.push()
            await here.store.pull()
            assert [next(words), next(words)] == ["t", "h"]
        finally:
            tail.send_signal(signal.SIGINT)
        errors = tail.communicate()[1]
    assert "The conversation has changed" in errors
    assert "Traceback" not in errors
