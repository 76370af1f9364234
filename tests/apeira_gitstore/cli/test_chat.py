import json
import signal
import socket
import subprocess
import sys

import pexpect
import pytest

from support import (
    APEIRA,
    MCP_SERVER,
    apeira,
    apeira_process,
    assert_healthy,
    git,
    holders,
    subjects,
)
from support.strict_server import STALL, Call, Refusal

KEY = "key-that-must-stay-secret"


@pytest.fixture(autouse=True)
def environment(isolated, monkeypatch, repo, server):
    monkeypatch.setenv("APEIRA_REPO", str(repo))
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def test_an_argument_or_piped_input_runs_one_turn(repo, server):
    server.replies = [["tab\there \x1b[31m"]]
    first = apeira_process("chat", "One")
    assert (first.stdout, first.stderr) == ("tab\there \\x1b[31m\n", f"Created a store at {repo}\n")
    assert (
        apeira_process("chat", "--api", "chat", "--model", "small", stdin="\ufeffTwo\r\n").stderr
        == ""
    )
    apeira_process("chat", "Three", stdin="piped")
    assert server.requests[1]["model"] == "small"
    prompts = [item["content"] for item in server.requests[2]["messages"][::2]]
    assert prompts == ["One", "Two", "Three\n\npiped"]
    assert "empty" in apeira_process("chat", check=False).stderr
    assert_healthy(repo)


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        ("no key", "Set OPENAI_API_KEY"),
        ("no server", "Check that the server is running"),
        (Refusal(401, f"Incorrect API key provided: {KEY}"), "Check the API key"),
        (Refusal(429, "Rate limit reached", (("retry-after-ms", "1"),)), "Wait and try again"),
    ],
)
def test_a_failure_is_one_message_and_keeps_the_prompt(repo, server, monkeypatch, failure, message):
    apeira_process("chat", "Before")
    server.replies = [failure] * 3
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = (
            f"http://127.0.0.1:{unused.getsockname()[1]}/v1"
            if failure == "no server"
            else server.url
        )
        if failure == "no key":
            monkeypatch.delenv("OPENAI_API_KEY")
            url = "https://api.openai.com/v1"
            # Should the check for a key ever break, the request still stays on this machine.
            monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        done = apeira_process("chat", "--base-url", url, "My prompt", check=False)
    *notes, error = done.stderr.splitlines()
    assert (done.returncode, done.stdout, message in error) == (1, "", True)
    assert all("goes on with" in each for each in notes)
    assert subjects(repo)[-2] == "user: My prompt"
    assert KEY not in done.stderr + git(repo, "log", "--all", "--patch")


def test_ctrl_c_ends_a_single_turn_and_keeps_its_text(repo, server):
    server.replies = [["Once", STALL]]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([APEIRA, "chat", "A story"], **pipes) as process:
        assert process.stdout.read(4) == b"Once"
        assert "A turn is running" in apeira_process("merge", "main", check=False).stderr
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
    assert subjects(repo)[1] == "assistant: Once"


def test_a_dialogue(repo, server, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("PROMPT_TOOLKIT_NO_CPR", "1")
    apeira_process("chat", "Earlier")
    server.replies = [["**A1**"], ["Long", STALL], Refusal(400, "Broken"), ["A2"], ["A3"]]
    with pexpect.spawn(APEIRA, ["chat"], encoding="utf-8", timeout=30, use_poll=True) as terminal:

        def enter(keys, shown):
            terminal.expect_exact("\x1b[?2004h")  # The line editor has taken the terminal.
            terminal.send(keys + "\r")
            terminal.expect_exact(shown)

        enter("ello\x01H", "\x1b[1mA1")  # Ctrl-A goes to the start of the line.
        enter("/fork side", "On the branch side.")
        enter("A story", "Long")
        terminal.sendintr()
        terminal.expect_exact("Interrupted.")
        enter("/checkout nowhere", "not a branch")
        enter("/checkout main", "On the branch main.")
        enter("/frok", "not a command")
        enter("Again", "Broken")
        enter("/retry", "A2")
        enter("/retry", "A3")
        enter("/log", "Earlier")
        enter("/model other", "other at 127.0.0.1")
        enter("/new", "Began the conversation")
        enter("Fresh", "ok")
        terminal.expect_exact("\x1b[?2004h")
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
    assert (server.requests[-1]["model"], len(server.requests[-1]["input"])) == ("other", 1)
    shared = ["user: Earlier", "assistant: ok", "user: Hello", "assistant: **A1**"]
    assert subjects(repo, "side")[:-1] == [*shared, "user: A story", "assistant: Long"]
    assert subjects(repo, "main")[-1] == "assistant: A2"
    assert subjects(repo, "retry-1") == [
        *shared,
        "user: Again",
        "event: turn.start",
        "assistant: A3",
    ]


def test_a_conversation_keeps_its_settings_and_a_new_one_its_server(server, monkeypatch, repo):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    server.replies = [Refusal(400, "Not yet")]
    apeira_process(
        "chat",
        "--base-url",
        server.url,
        "--api",
        "messages",
        "-m",
        "local",
        "-s",
        "In French.",
        "One",
        check=False,
    )
    apeira_process("chat", "Two")
    assert (server.requests[-1]["model"], server.requests[-1]["system"][0]["text"]) == (
        "local",
        "In French.",
    )
    monkeypatch.delenv("OPENAI_BASE_URL")
    apeira_process("chat", "--new", "Three")
    assert (server.requests[-1]["model"], "system" in server.requests[-1]) == ("local", False)
    assert "* chat-" in apeira("ls").stdout
    apeira_process("chat", "-c", "main", "-s", "", "Four")
    assert (len(server.requests[-1]["messages"]), "system" in server.requests[-1]) == (3, False)


def test_defaults_come_from_gits_settings(server, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    for key, value in {
        "baseUrl": server.url,
        "model": "mine",
        "instructions": "Brief.",
        "contextLength": "10",
    }.items():
        git(tmp_path, "config", "--global", f"apeira.{key}", value)
    server.replies = [["Long"], ["In short"]]
    apeira_process("chat", "One")
    assert (server.requests[0]["model"], server.requests[0]["instructions"]) == ("mine", "Brief.")
    apeira_process("chat", "Two")
    assert server.requests[2]["input"][0]["content"].endswith("In short")


def test_an_address_from_elsewhere_gets_nothing_until_it_is_named(
    server, repo, tmp_path, monkeypatch
):
    monkeypatch.delenv("OPENAI_BASE_URL")
    apeira_process("chat", "--base-url", f"{server.url}?key=hunter2", "One")
    assert (holders(repo, "hunter2"), apeira_process("chat", "Two", check=False).returncode) == (
        [],
        1,
    )
    apeira_process("chat", "--base-url", server.url, "Two")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another machine"))
    assert "has not been named" in apeira_process("chat", "Three", check=False).stderr
    assert len(server.requests) == 2
    apeira_process("chat", "--base-url", server.url, "Three")
    apeira_process("chat", "Four")


async def test_a_history_from_an_unknown_server_does_not_go_to_openai(trip, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.delenv("OPENAI_API_KEY")  # So that it could not, were the check to break.
    assert "Name one with --base-url" in apeira_process("chat", "More", check=False).stderr


def test_attachments_and_an_input_that_is_too_large(server, tmp_path, repo):
    (notes := tmp_path / "a.md").write_bytes(b"\xef\xbb\xbfOne\r\nTwo")
    (image := tmp_path / "b.png").write_bytes(b"\x89PNG")
    apeira_process("chat", "-a", notes, "-a", image, "See")
    _, text, picture = server.requests[0]["input"][0]["content"]
    assert (text["text"], picture["image_url"]) == (
        "\n\nAttached: a.md\nOne\nTwo",
        "data:image/png;base64,iVBORw==",
    )
    as_it_is = without_attachments = after_a_summary = Refusal(413, "Too large")
    server.replies = [as_it_is, without_attachments, ["So far"], after_a_summary]
    assert "does not fit" in apeira_process("chat", "Huge", check=False).stderr
    apeira_process("chat", "Small")
    assert ("Huge" in str(server.requests[-1]), "user: Huge" in subjects(repo)) == (False, True)


@pytest.mark.slow
def test_it_asks_before_an_mcp_tool_runs(server, tmp_path):
    config = {"mcpServers": {"shop": {"command": sys.executable, "args": [str(MCP_SERVER)]}}}
    (file := tmp_path / ".mcp.json").write_text(json.dumps(config))
    server.replies = [[Call("add", '{"a": 1, "b": 2}')]]
    assert "waits. To decide" in apeira_process("chat", "--mcp", file, "Add").stderr
    with pexpect.spawn(
        APEIRA, ["chat", "--mcp", str(file)], encoding="utf-8", timeout=30, use_poll=True
    ) as terminal:
        terminal.expect_exact("[y/N]")
        terminal.sendline("y")
        terminal.expect_exact("add → 3")


def test_main_is_a_conversation_beside_newer_ones(server, tmp_path):
    def cli(*words):
        return apeira_process("-C", tmp_path / "chats", *words).stdout

    cli("chat", "--base-url", server.url, "Lisbon trip")
    cli("chat", "--new", "My salary")
    cli("view", "main", "--no-open", "-o", tmp_path / "page.html")
    assert "salary" not in (tmp_path / "page.html").read_text()
    assert cli("ls").count("My salary") == 1
    assert "salary" not in cli("grep", ".", "main") + cli("log", "Lisbon")
    assert json.loads(cli("stats", "Lisbon", "--json"))["total"]["turns"] == 1
    cli("rename", "salary", "pay")
    assert "My salary" in cli("log", "pay/main")
