"""Setting capture up with a remote, and hearing of its trouble."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from apeira_gitstore.locator.settings import Settings
from apeira_gitstore.sources.common.json_layout import with_value
from support import eventually, git


def fire(session, event="Stop"):
    settings = json.loads((Path.home() / ".claude/settings.json").read_text())
    command = settings["hooks"]["Stop"][0]["hooks"][0]["command"]
    sent = json.dumps({"session_id": session, "hook_event_name": event, "text": '"session_id":"x"'})
    done = subprocess.run(command, shell=True, input=sent, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout and json.loads(done.stdout)["systemMessage"]


def test_one_command_sets_up_the_first_machine_and_the_next(
    here, titles, claude_session, hub, tmp_path, monkeypatch
):
    claude_session("first")
    here("capture", "install", "--remote", hub)
    assert "Apeira store" in git(hub, "show", "HEAD:README.md")
    assert git(hub, "log", "--format=%s") == "Describe this store"
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    claude_session("second")
    for _ in range(2):
        here("capture", "install", "--remote", hub)
    assert titles("ls") == ["first", "second"]
    here("clone", hub, tmp_path / "ours")
    git(tmp_path, "clone", hub, "plain")
    for clone in ("ours", "plain"):
        assert titles("-C", tmp_path / clone, "ls") == ["first", "second"]
        here("-C", tmp_path / clone, "sync")
        here("-C", tmp_path / clone, "verify")
        here("-C", tmp_path / clone, "log")
        here("-C", tmp_path / clone, "checkout", "second")


def test_a_remote_that_is_wrong_changes_nothing(here, project, hub, tmp_path):
    for url, why in ((tmp_path / "none", "Check the address"), (project, "holds code")):
        assert why in here("capture", "install", "--remote", url, check=False).stderr
        assert why in here("capture", "include", "--to", f"file://{url}", check=False).stderr
    assert not (Path.home() / ".claude").exists()
    assert (Settings.load().rules, Settings.load().own_store.path.exists()) == ([], False)
    here("capture", "install", "--remote", hub)
    assert "would mix" in here("capture", "include", "--to", f"file://{hub}", check=False).stderr


def test_a_teams_url_is_synced_and_ones_own_store_is_not(
    here, titles, claude_session, hub, project, tmp_path
):
    git(tmp_path, "init", "--bare", own := tmp_path / "own.git")
    claude_session("mine", folder=tmp_path)
    here("capture")
    git(Settings.load().own_store.path, "remote", "add", "origin", own)
    claude_session("ours")
    here("capture", "include", "--to", f"file://{hub}")
    assert (titles("-C", hub, "ls"), git(own, "branch")) == (["ours"], "")
    assert git(project, "status", "--short") == ""
    assert json.loads(here("capture", "status", "--json").stdout)["hooks"][0]["is_installed"]


@pytest.mark.slow
async def test_trouble_is_shown_once_a_session(here, claude_session, hub):
    here("capture", "install", "--remote", hub)
    hub.rename(away := hub.with_name("away"))
    here("capture", "--sync", check=False)
    assert here("capture", "status", check=False).returncode == 1
    assert fire("one", "SessionEnd") == ""
    assert "apeira capture status" in fire("one")
    assert (fire("one"), bool(fire("two"))) == ("", True)
    away.rename(hub)
    here("capture", "--sync")
    await eventually(lambda: here("capture", "status", check=False).returncode == 0)
    assert fire("three") == ""


def test_a_program_that_has_moved_is_reported(here, tmp_path, monkeypatch):
    (python := tmp_path / "python").symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(python))
    here("capture", "install")
    python.unlink()
    assert ("has moved" in fire("one"), fire("one")) == (True, "")
    status = here("capture", "status", check=False)
    assert (status.returncode, "has moved" in status.stdout) == (1, True)


def test_settings_keep_their_layout(here):
    before = '\ufeff{\r\n\t"a": [1,2],  "hooks": {"Stop": [ {"hooks": [{"command": "x"}]} ]}\r\n}'
    (settings := Path.home() / ".claude/settings.json").parent.mkdir()
    settings.write_bytes(before.encode())
    here("capture", "install")
    assert '"a": [1,2],  "hooks"' in settings.read_text()
    config = Path.home() / ".codex/config.toml"
    config.write_text(config.read_text().replace(", ", ",\n  ") + "model = 'm'  # Mine\n")
    here("capture", "uninstall")
    assert (settings.read_bytes().decode(), config.read_text()) == (before, "model = 'm'  # Mine\n")


VALUES = st.recursive(
    st.none() | st.integers(2, 4) | st.text('a"é:,', max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text('ab:"', max_size=1), inner),
    max_leaves=8,
)


@given(VALUES, VALUES, st.sampled_from([None, 0, 2, "\t"]))
def test_a_changed_document_has_the_new_value(old, new, indent):
    document = json.dumps(old, indent=indent)
    assert json.loads(with_value(document, new)) == new
    assert with_value(document, old) == document
