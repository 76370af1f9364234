"""Which store a session goes to, whatever becomes of its folder."""

import hashlib
import json
import random
import re
import shlex
import shutil
import time
from pathlib import Path

import pytest

from support import apeira, code_repository, git, holders
from support.session_files import exchanges, header, turns, write_lines


def repository(folder, name):
    code_repository(folder)
    git(folder, "commit", "--amend", "-m", name)
    git(folder, "remote", "add", "origin", f"git@example.invalid:acme/{name}.git")
    return folder


def codex_session(word, folder, name=None):
    about = {"git": {"repository_url": f"https://example.invalid/acme/{name}"}} if name else {}
    lines = [header(word, cwd=str(folder), **about), *turns(word)]
    return write_lines(Path.home() / f".codex/sessions/{word}.jsonl", lines)


def advice_in(output, start):
    return shlex.split(re.search(f"`apeira ([^`]*{start}[^`]*)`", output)[1])


def test_an_excluded_session_stays_out_once_its_worktree_is_gone(
    here, titles, claude_session, project, tmp_path
):
    here("capture", "exclude")
    for name in ("seen", "unseen"):
        git(project, "worktree", "add", tmp_path / name)
        claude_session(name, folder=tmp_path / name)
        if name == "seen":
            here("capture")
        git(project, "worktree", "remove", tmp_path / name)
    assert "1 session of no known project" in here("capture").stderr
    assert titles("ls") == []
    status = here("capture", "status").stdout
    assert status.count("cannot be told") == 1
    here(*advice_in(status, "--session"), cwd="/")
    assert titles("ls") == ["unseen"]
    assert "cannot be told" not in here("capture", "status").stdout


@pytest.mark.parametrize("was_captured", [True, False])
def test_a_reused_folder_sends_no_old_session_to_the_team(
    here, titles, claude_session, tmp_path, was_captured
):
    claude_session("diary", folder=(folder := repository(tmp_path / "work", "diary")))
    if was_captured:
        here("capture")
    shutil.rmtree(folder)
    time.sleep(0.02)  # File times move in steps.
    repository(folder, "shop")
    claude_session("cart", folder=folder)
    here("capture", "include", folder, "--to", tmp_path / "team")
    assert (titles("ls"), titles("-C", tmp_path / "team", "ls")) == (["diary"], ["cart"])


def test_a_files_own_word_counts_and_a_disagreement_is_a_doubt(here, titles, tmp_path):
    shop, secret = repository(tmp_path / "shop", "shop"), repository(tmp_path / "secret", "secret")
    codex_session("gone", tmp_path / "gone", "shop")
    codex_session("excluded", tmp_path / "gone", "secret")
    codex_session("doubtful", shop, "other")
    here("capture", "exclude", secret)
    here("capture", "include", shop, "--to", tmp_path / "team")
    assert (titles("ls"), titles("-C", tmp_path / "team", "ls")) == (["doubtful"], ["gone"])


def test_an_old_gemini_session_is_known_by_the_hash_of_its_folder(here, titles, project):
    digest = hashlib.sha256(str(project).encode()).hexdigest()
    said = [{"id": "1", "timestamp": "2030-01-01", "type": "user", "content": "plan"}]
    session = {"sessionId": "s", "projectHash": digest, "messages": said}
    write_lines(Path.home() / f".gemini/tmp/{digest}/chats/session-s.json", [session])
    here("capture", "exclude")
    here("capture")
    assert "cannot be told" not in here("capture", "status").stdout
    assert titles("ls") == []
    here("capture", "include")
    assert titles("ls", "--here") == ["plan"]


def test_a_project_outlasts_a_new_origin_and_an_export(here, titles, claude_session, tmp_path):
    shop, team = repository(tmp_path / "shop", "shop"), tmp_path / "team"
    claude_session("before", folder=shop)
    here("capture", "include", shop, "--to", team)
    git(shop, "remote", "set-url", "origin", new := "git@example.invalid:acme/storefront.git")
    claude_session("after", folder=shop)
    here("capture")
    assert titles("ls", "--here", cwd=shop) == ["after", "before"]

    shutil.rmtree(Path.home() / ".config")  # As on another machine.
    git(tmp_path, "clone", shop, "fresh")
    git(fresh := tmp_path / "fresh", "remote", "set-url", "origin", new)
    assert titles("-C", team, "ls", "--here", cwd=fresh) == ["after", "before"]
    here("-C", team, "export", "after", "--format", "apeira", "-o", tmp_path / "log.jsonl")
    here("-C", tmp_path / "other", "import", tmp_path / "log.jsonl")
    assert titles("-C", tmp_path / "other", "ls", "--here", cwd=fresh) == ["after"]


def test_a_conversation_of_ones_own_is_not_resumed_into_a_team(
    here, titles, claude_session, tmp_path
):
    claude_session("diary", folder=tmp_path)
    here("capture", "include", "--to", tmp_path / "team")
    here("resume", "diary", "--print")
    here("capture")
    assert (titles("ls"), holders(tmp_path / "team", "diary")) == (["diary"], [])


@pytest.mark.parametrize("seed", range(4))
def test_no_history_of_folders_leaks_a_session(tmp_path, titles, seed):
    chance, team = random.Random(seed), tmp_path / "team"
    mains = {name: repository(tmp_path / name, name) for name in ("secret", "shop", "diary")}
    apeira("capture", "exclude", mains["secret"])
    apeira("capture", "include", mains["shop"], "--to", team)
    slot, name, sure = tmp_path / "slot", None, set()
    for step in range(14):
        shutil.rmtree(slot, ignore_errors=True)
        time.sleep(0.02)
        git(mains[name := chance.choice(list(mains))], "worktree", "prune")
        if chance.random() < 0.5:
            git(mains[name], "worktree", "add", "--detach", slot)
        else:
            git(tmp_path, "clone", mains[name], slot)
            git(
                slot, "remote", "set-url", "origin", git(mains[name], "remote", "get-url", "origin")
            )
        word = f"{name}{step}"
        if chance.random() < 0.3:
            codex_session(word, slot, name)
        else:
            lines = exchanges(word, sessionId=word, cwd=str(slot), gitBranch="trunk")
            write_lines(Path.home() / f".claude/projects/p/{word}.jsonl", lines)
        if chance.random() < 0.5:
            apeira("capture")
            sure.add(word)
    apeira("capture")
    own, shared = set(titles("ls")), set(titles("-C", team, "ls"))
    assert not any("secret" in each for each in own | shared)
    assert all("shop" in each for each in shared)
    assert {e for e in sure if "shop" in e} <= shared
    assert {e for e in sure if "diary" in e} <= own


def test_the_installed_store_is_the_users_own(here, titles, claude_session, tmp_path):
    claude_session("a")
    here("-C", tmp_path / "chosen", "capture", "install")
    assert titles("ls") == ["a"]
    assert str(tmp_path / "chosen") in here("status").stdout


def test_commands_say_which_store_they_use_and_erasures_cover_both(
    here, titles, claude_session, tmp_path
):
    claude_session("call 555-0199", "more")
    here("capture")
    here("capture", "include", "--to", team := tmp_path / "team")
    claude_session("teamwork")
    here("capture")
    assert titles(*advice_in(here("ls").stderr, "-C"), "ls") == ["call 555-0199", "teamwork"]
    assert "team's store" in here("ls", "--here").stderr
    assert "teamwork!" in here("log", "teamwork").stdout
    assert "That is in the team's store" in here("log", "call 555").stderr

    own = Path(json.loads(here("capture", "status", "--json").stdout)["store"])
    preview = here("redact", "--dry-run", stdin="555-0199").stdout
    assert (f"In {own}:" in preview, f"In {team}:" in preview) == (True, True)
    here("redact", "--yes", stdin="555-0199")
    assert holders(own, "555-0199") == holders(team, "555-0199") == []
    name = json.loads(here("ls", "--json").stdout)[0]["conversation"]
    assert len(json.loads(here("delete", "--purge", "--yes", "--json", name).stdout)) == 2
    assert (titles("ls"), titles("ls", "--here")) == ([], ["teamwork"])


def test_a_session_that_moves_into_an_excluded_project_stops_there(here, project, tmp_path):
    here("capture", "exclude", secret := repository(tmp_path / "secret", "secret"))
    lines = list(exchanges("open", cwd=str(project)))
    file = write_lines(Path.home() / ".claude/projects/p/s.jsonl", lines)
    here("capture")
    for word, parent, folder in (("hidden", "open!", secret), ("back", "hidden!", project)):
        write_lines(file, lines := [*lines, *exchanges(word, parent=parent, cwd=str(folder))])
        assert "went on in an excluded project" in here("capture").stdout
    assert here("grep", "hidden", check=False).stdout == ""


@pytest.mark.parametrize("is_the_same", [True, False])
def test_an_older_repository_in_its_folder_is_told_by_its_commits(
    here, titles, project, tmp_path, is_the_same
):
    commit = git(project, "rev-parse", "--short", "HEAD") if is_the_same else "1234abc"
    status = {"type": "session_context", "text": f"Recent commits:\n{commit} Add the app\n\nEnd"}
    lines = [*exchanges("a", cwd=str(project), gitBranch="trunk"), {"attachment": status}]
    (file := Path.home() / ".claude/projects/p/s.jsonl").parent.mkdir(parents=True)
    file.write_text("".join(json.dumps(each, separators=(",", ":")) + "\n" for each in lines))
    here("capture", "include", "--to", tmp_path / "team")
    assert titles("-C", tmp_path / "team", "ls") == (["a"] if is_the_same else [])


def test_a_fork_is_of_the_project_of_its_source(here, titles, tmp_path):
    shop, secret = repository(tmp_path / "shop", "shop"), repository(tmp_path / "secret", "secret")
    codex_session("z-source", secret, "secret")
    for name, source in (("fork", "z-source"), ("orphan", "deleted")):
        lines = [header(name, cwd=str(shop), forked_from_id=source), *turns(name)]
        write_lines(Path.home() / f".codex/sessions/{name}.jsonl", lines)
    here("capture", "exclude", secret)
    here("capture", "include", shop, "--to", tmp_path / "team")
    assert titles("-C", tmp_path / "team", "ls") == []
    assert "orphan.jsonl" in here("capture", "status").stdout


def test_a_teams_session_that_strays_goes_on_in_the_own_store(here, project, tmp_path):
    file = Path.home() / ".claude/projects/p/s.jsonl"
    lines = list(exchanges("cart", "diary", sessionId="s", cwd=str(project)))
    write_lines(file, lines[:2])
    here("capture", "include", "--to", tmp_path / "team")
    elsewhere = {"cwd": str(repository(tmp_path / "other", "other"))}
    write_lines(file, [*lines[:2], *(each | elsewhere for each in lines[2:])])
    here("capture")
    assert here("-C", tmp_path / "team", "grep", "diary", check=False).returncode == 1
    assert "diary" in here("grep", "diary").stdout


def test_an_import_of_a_folder_heeds_exclusions(here, titles, claude_session):
    here("capture", "exclude")
    file = claude_session("secret")
    assert "Left out 1 file of excluded" in here("import", file.parent).stderr
    assert titles("ls") == []
    here("import", file)
    assert titles("ls") == ["secret"]


def test_a_removed_hook_is_a_failure_until_uninstall(here):
    here("capture", "install")
    (Path.home() / ".claude/settings.json").write_text("{}")
    assert "A hook was removed" in here("capture", "status", check=False).stdout
    here("capture", "uninstall")
    assert "not hooked" in here("capture", "status").stdout
