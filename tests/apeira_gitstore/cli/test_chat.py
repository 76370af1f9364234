import signal
import socket
import subprocess

import pexpect
import pytest

from support import APEIRA, apeira_process, assert_healthy, git, subjects
from support.strict_server import STALL, Refusal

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
    prompts = [item["content"] for item in server.requests[2]["input"][::2]]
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
        (Refusal(400, "This model's maximum context length is 8 tokens"), "does not fit"),
    ],
)
def test_a_failure_is_one_message_and_keeps_the_prompt(repo, server, monkeypatch, failure, message):
    apeira_process("chat", "Before")
    server.replies = [failure] * 3
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        if failure == "no server":
            monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{unused.getsockname()[1]}/v1")
        if failure == "no key":
            monkeypatch.delenv("OPENAI_API_KEY")
            monkeypatch.delenv("OPENAI_BASE_URL")
            # Should the check for a key ever break, the request still stays on this machine.
            monkeypatch.setenv("https_proxy", f"http://127.0.0.1:{unused.getsockname()[1]}")
        done = apeira_process("chat", "My prompt", check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert message in done.stderr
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
    server.replies = [["A1"], ["Long", STALL], Refusal(400, "Broken"), ["A2"], ["A3"]]
    with pexpect.spawn(APEIRA, ["chat"], encoding="utf-8", timeout=30) as terminal:

        def enter(keys, shown):
            terminal.expect_exact("\x1b[?2004h")  # The line editor has taken the terminal.
            terminal.send(keys + "\r")
            terminal.expect_exact(shown)

        enter("ello\x01H", "A1")  # Ctrl-A goes to the start of the line.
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
        terminal.expect_exact("\x1b[?2004h")
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 0
    shared = ["user: Earlier", "assistant: ok", "user: Hello", "assistant: A1"]
    assert subjects(repo, "side")[:-1] == [*shared, "user: A story", "assistant: Long"]
    assert subjects(repo, "main")[-1] == "assistant: A2"
    assert subjects(repo, "retry-1") == [
        *shared,
        "user: Again",
        "event: turn.start",
        "assistant: A3",
    ]
