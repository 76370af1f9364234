"""Work that is shared among processes gives what one process would."""

import json
import os
import subprocess

import pytest

from apeira_gitstore import workers
from apeira_gitstore.checks import secrets
from apeira_gitstore.transcripts import importing
from support import apeira, assert_healthy, git
from support.session_files import exchanges, header, turns, write_lines


@pytest.fixture
def eagerly(monkeypatch):
    """Send even the least work to two workers, and list the commands that start them."""
    started = []

    class NotedPopen(subprocess.Popen):
        def __init__(self, args, *rest, **options):
            if workers.__name__ in args:
                started.append(args)
            super().__init__(args, *rest, **options)

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(subprocess, "Popen", NotedPopen)
    monkeypatch.setattr(workers, "TRIAL_SECONDS", -1)
    monkeypatch.setattr(workers, "WORTH_SECONDS", -1)
    monkeypatch.setattr(importing, "PARALLEL_BYTES", 1)
    return started


@pytest.fixture
def sessions(tmp_path):
    folder = tmp_path / "sessions"
    for number in range(20):
        lines = list(exchanges(f"q{number}", f"r{number}", sessionId=f"s{number}"))
        write_lines(folder / f"s{number}.jsonl", lines)
    fork = exchanges("q0", "other", sessionId="fork", timestamp="2031-01-01T00:00:00Z")
    write_lines(folder / "z-fork.jsonl", fork)
    subagent = exchanges("task", sessionId="s1", isSidechain=True, agentId="x")
    write_lines(folder / "s1/subagents/agent-x.jsonl", subagent)
    write_lines(
        folder / "rollout.jsonl",
        [header("t") | {"timestamp": "2031-01-01T00:00:00Z"}, *turns("codex")],
    )
    return folder


def test_results_come_in_order_and_an_error_is_the_tasks_own(eagerly):
    assert list(workers.in_parallel(int, int, ["1", "2", "3"])) == [1, 2, 3]
    with pytest.raises(ValueError, match="'x'"):
        list(workers.in_parallel(int, int, ["1", "x", "3"]))
    assert list(workers.in_parallel(abs, os._exit, [1, 2, 3])) == [1, 2, 3]


def test_an_import_a_clone_and_a_verify_come_out_the_same(sessions, tmp_path, hub, request):
    def everything(store):
        report = json.loads(apeira("-C", store, "import", sessions, "--json").stdout)
        apeira("clone", store, clone := store.with_suffix(".clone"))
        assert_healthy(clone)
        stats, checked = (
            json.loads(apeira("-C", clone, e, "--json").stdout) for e in ("stats", "verify")
        )
        return len(report["changed"]), git(clone, "show-ref", "--heads"), stats, checked["findings"]

    alone = everything(tmp_path / "alone")
    started = request.getfixturevalue("eagerly")
    assert everything(tmp_path / "shared") == alone
    assert len(started) >= 8
    assert "22 already" in apeira("-C", tmp_path / "shared", "import", sessions).stdout


def test_a_push_scans_only_what_was_not_masked(sessions, repo, cli, hub, monkeypatch):
    cli("import", sessions)
    git(repo, "remote", "add", "origin", hub)
    scanned, scan = [], secrets.credentials_in
    monkeypatch.setattr(
        secrets, "credentials_in", lambda text, _: scanned.append(text) or scan(text, _)
    )
    cli("push")
    assert not any("r7!" in each for each in scanned)
    git(repo, "config", "apeira.secretPattern", "r7!")
    git(repo, "init", "--bare", other := hub.with_name("other.git"))
    git(repo, "remote", "add", "other", other)
    assert "secretPattern" in cli("push", "other", check=False).stdout


@pytest.mark.parametrize("has_catalog", [True, False])
def test_an_import_after_a_reset_does_not_depend_on_the_catalog(sessions, repo, cli, has_catalog):
    cli("import", sessions / "s3.jsonl")
    git(repo, "reset", "--hard", "HEAD~")
    if not has_catalog:
        (repo / ".git/apeira/catalog.sqlite").unlink()
    assert "1 new entry" in cli("import", sessions / "s3.jsonl").stdout
