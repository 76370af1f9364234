import asyncio
import json
import shutil
import stat
import subprocess
import tomllib
from contextlib import aclosing
from pathlib import Path

import pytest

from apeira_gitstore.capture import watching
from apeira_gitstore.locator.settings import Settings
from support import code_repository, eventually, git, holders
from support.session_files import exchanges, header, turns, write_lines

TOKEN = "ghp_" + "Zk8Qm2Xv7Lp4Rt9Wb3Nc6Yd1Hf5Js0Ga8UeK"
THEIRS = {"env": {"A": "é"}, "hooks": {"Stop": [{"hooks": [{"type": "command", "command": "x"}]}]}}


def put(name, text):
    (path := Path.home() / name).parent.mkdir(exist_ok=True)
    path.write_bytes(text.encode())
    return path


def test_one_pass_honours_each_programs_folder_and_spares_the_project(
    here, titles, project, tmp_path, monkeypatch
):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path / "claude"))
    monkeypatch.setenv("CODEX_HOME", str(tmp_path / "codex"))
    file = write_lines(tmp_path / "claude/projects/p/s.jsonl", exchanges("a", cwd=str(project)))
    write_lines(tmp_path / "codex/archived_sessions/r.jsonl", [header("t", cwd="/"), *turns("b")])
    here("capture")
    file.unlink()
    here("capture")
    assert (titles("ls"), titles("ls", "--here")) == (["a", "b"], ["a"])
    assert git(project, "for-each-ref", "--format=%(refname)") == "refs/heads/trunk"


def test_a_project_is_known_at_another_path_by_its_repository(
    here, titles, claude_session, project, tmp_path
):
    git(project, "remote", "add", "origin", "https://user:token@Example.com/team/shed.git")
    claude_session("a")
    here("capture")
    for name, address, found in (
        ("same", "git@example.com:team/shed", ["a"]),
        ("template", "https://example.com/b", []),
        ("local", project, ["a"]),
    ):
        git(tmp_path, "clone", project, name)
        git(tmp_path / name, "remote", "set-url", "origin", address)
        assert titles("ls", "--here", cwd=tmp_path / name) == found
    assert "token" not in git(
        Settings.load().own_store.path, "log", "--all", "-p", "--", "entries"
    ).replace("_tokens", "")


def test_a_project_is_left_out_or_sent_to_its_own_store(here, titles, claude_session, tmp_path):
    (private := code_repository(tmp_path / "private")).joinpath("src").mkdir()
    git(private, "commit", "--amend", "-m", "Another root")
    claude_session("team")
    claude_session("secret", folder=private / "src")
    claude_session("gone", folder=private / "removed")
    claude_session("other", folder=tmp_path)
    here("capture", "exclude", private)
    here("capture", "include", "--to", tmp_path / "team")
    here("capture")
    assert titles("ls") == ["other"]
    assert titles("ls", "--here") == titles("-C", tmp_path / "team", "ls") == ["team"]
    here("capture", "include", private)
    here("capture")
    assert titles("ls") == ["gone", "other", "secret"]


def test_install_twice_and_uninstall_leave_the_users_settings(here, tmp_path):
    (dotfile := tmp_path / "dotfile").write_text(
        before := json.dumps(THEIRS, indent=2, ensure_ascii=False) + "\n"
    )
    dotfile.chmod(0o640)
    (link := put(".claude/settings.json", "")).unlink()
    link.symlink_to(dotfile)
    config = put(".codex/config.toml", toml := "\ufeff# Mine\r\nmodel = 'm'\r\n[a]\r\nb = 1\r\n")
    assert "settings.json: on Stop" in here("capture", "install", "--dry-run").stdout
    assert dotfile.read_text() == before
    here("capture", "install")
    assert "need no change" in here("capture", "install").stdout
    assert len(json.loads(link.read_text())["hooks"]["Stop"]) == 2
    assert tomllib.loads(config.read_text("utf-8-sig")).keys() == {
        "notify",
        "model",
        "a",
        "mcp_servers",
    }
    assert here("capture", "status").stdout.count(" hooked") == 2
    here("capture", "uninstall")
    assert (link.is_symlink(), stat.S_IMODE(dotfile.stat().st_mode)) == (True, 0o640)
    assert (dotfile.read_text(), config.read_bytes().decode()) == (before, toml)


def test_a_users_own_notify_stays_and_the_hook_then_needs_trust(here):
    config = put(".codex/config.toml", 'notify = ["mine"]\n')
    assert "until you trust it" in here("capture", "install").stderr
    assert "until you trust it" in here("capture", "status").stdout
    here("capture", "uninstall")
    assert (config.read_text(), list(config.parent.iterdir())) == ('notify = ["mine"]\n', [config])
    assert list(Path.home().glob(".claude/*")) == []


@pytest.mark.parametrize("text", ["{", "[]", '{"hooks": {"Stop": 1}}'])
def test_damaged_settings_are_named_and_nothing_changes(here, text):
    put(".claude/settings.json", text)
    assert "settings.json first" in here("capture", "install", check=False).stderr
    assert not (Path.home() / ".codex").exists()


@pytest.mark.slow
async def test_a_hook_waits_for_a_late_reply_and_catches_up(here, titles, claude_session, tmp_path):
    here("-C", store := tmp_path / "store", "capture", "install")
    settings = json.loads((Path.home() / ".claude/settings.json").read_text())

    def fire():
        command = settings["hooks"]["Stop"][0]["hooks"][0]["command"]
        done = subprocess.run(command, shell=True, input=b" " * 10**6, capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")

    shutil.move(store, tmp_path / "away")
    claude_session("missed")
    fire()
    await eventually(lambda: "is gone" in here("capture", "status", check=False).stdout)
    shutil.move(tmp_path / "away", store)
    fire()
    await eventually(lambda: titles("ls", "--here") == ["missed"])
    claude_session("late")
    await eventually(lambda: titles("ls", "--here") == ["late", "missed"])
    await eventually(lambda: not list(Settings.load().file.parent.glob("capture-????????????????")))
    assert "Failed" not in here("capture", "status").stdout


async def test_watching_finds_a_folder_that_appears_and_syncs_at_a_limited_rate(
    here, claude_session, hub, monkeypatch
):
    here("capture", "install")
    git(Settings.load().own_store.path, "remote", "add", "origin", hub)
    claude_session("unasked")
    here("capture")
    assert git(hub, "branch") == ""
    here("capture", "install", "--sync")
    monkeypatch.setattr(watching, "SYNC_SECONDS", 3600)
    async with asyncio.timeout(30), aclosing(watching.watch(Settings.load)) as reports:
        await anext(reports)
        write_lines(Path.home() / ".codex/sessions/r.jsonl", [header("t"), *turns("b")])
        assert len((await anext(reports)).changed) == 1
        assert len(git(hub, "branch").split()) == 1
        monkeypatch.setattr(watching, "SYNC_SECONDS", 0)
        assert (await anext(reports)).problems == []
    assert len(git(hub, "branch").split()) == 2


def test_a_credential_is_not_pushed_and_status_says_so(here, claude_session, hub):
    here("capture", "install")
    git(Settings.load().own_store.path, "remote", "add", "origin", hub)
    git(Settings.load().own_store.path, "config", "apeira.maskCredentials", "false")
    lines = json.dumps(list(exchanges("a"))).replace('"content": "a"', f'"content": "{TOKEN}"')
    write_lines(claude_session("a"), json.loads(lines))
    assert here("capture", "install", "--sync", check=False).returncode == 1
    done = here("capture", "status", check=False)
    assert done.returncode == 1
    status = done.stdout
    assert (git(hub, "branch"), "was not synced" in status, TOKEN in status) == ("", True, False)


def test_what_was_erased_does_not_reach_a_teams_store(here, titles, claude_session, tmp_path):
    for words in (["first", "swordfish99"], ["private"], ["fine"]):
        claude_session(*words)
    here("capture")
    assert ".claude/projects" in here("redact", "--yes", stdin="swordfish99").stderr
    here("checkout", "fine")
    [name] = (row.split()[0] for row in here("ls").stdout.splitlines() if "private" in row)
    here("delete", "--purge", "--yes", name)
    here("capture", "include", "--to", tmp_path / "team")
    assert holders(tmp_path / "team", "swordfish99", "private") == []
    assert len(titles("ls", "--here")) == 2
