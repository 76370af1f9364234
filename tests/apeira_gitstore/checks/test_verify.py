import shutil
import subprocess
import tempfile
import zlib

import pytest
import zstandard

from apeira import create_session
from apeira_gitstore import clone_store, git_storage
from apeira_gitstore.history import reader
from support import code_repository, file_of, git, raises, said, say


async def findings(repo, *args, **options):
    return [each.kind for each in (await git_storage(repo).verify(*args, **options)).findings]


async def test_a_history_that_only_grew_has_no_findings(trip, repo, cli):
    noted = git(repo, "rev-parse", "main~1")
    git(repo, "merge", "rainy")
    await trip.rebase("rainy", "main")
    assert (
        cli("verify", "--against", noted).stdout.splitlines()[0].endswith("intact on main, rainy.")
    )


async def test_each_edit_and_removal_is_listed_once_with_its_commit(repo, on_git, as_json):
    session = on_git(repo)
    edited, removed, _ = await say(session, "a", "b", "c")
    await session.fork("side")
    file = file_of(repo, edited)
    file.write_text(file.read_text().replace('"a"', '"z"'))
    git(repo, "commit", "-am", "Tidy")
    git(repo, "rm", file_of(repo, removed))
    git(repo, "commit", "-m", "Tidy")
    git(repo, "switch", "main")
    git(repo, "merge", "--no-ff", "side")
    found = [
        (e["kind"], e["entry_id"], e["commit"]) for e in as_json("verify", check=False)["findings"]
    ]
    commits = git(repo, "rev-parse", "side~1", "side").split()
    assert found == [("edited", edited.id, commits[0]), ("removed", removed.id, commits[1])]


async def test_a_merge_that_drops_a_side_is_found(trip, repo, cli):
    git(repo, "merge", "-s", "ours", "rainy")
    assert set(await findings(repo)) == {"removed"}
    assert cli("verify", check=False).returncode == 1


@pytest.mark.parametrize("pruned", [False, True])
async def test_a_rewrite_shows_only_against_a_noted_commit(repo, on_git, pruned):
    [_, last] = await say(on_git(repo), "a", "b")
    noted = git(repo, "rev-parse", "main")
    file = file_of(repo, last)
    file.write_text(file.read_text().replace('"b"', '"z"'))
    git(repo, "commit", "-a", "--amend", "--no-edit")
    if pruned:
        git(repo, "reflog", "expire", "--expire=now", "--all")
        git(repo, "gc", "--prune=now")
    assert await findings(repo) == []
    [finding] = (await git_storage(repo).verify(noted)).findings
    assert finding.kind == "rewritten"
    assert ("not in this repository" if pruned else last.id) in finding.message
    for no_commit in ("main", ""):
        with raises("invalid_ref"):
            await findings(repo, no_commit)


async def test_damage_is_found_behind_every_cache(repo, on_git):
    session = on_git(repo)
    await say(session, *map(str, range(70)))
    pack = max(repo.glob(".git/objects/pack/*.pack"), key=lambda each: each.stat().st_size)
    content = bytearray(pack.read_bytes())
    content[40] ^= 1
    pack.write_bytes(content)
    assert len(await said(session)) == 70
    assert {each.kind for each in (await session.session_storage.verify()).findings} == {"damaged"}


async def test_a_forged_cache_and_a_malformed_entry_are_found(repo, on_git, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "SEGMENT_COMMITS", 1)
    [first] = await say(on_git(repo), "paid 100")
    copy = shutil.copytree(repo, tmp_path / "copy")
    segment = copy / ".git/apeira/cache" / git(repo, "rev-parse", "main")
    forged = zstandard.compress(
        zstandard.decompress(segment.read_bytes()[:-4]).replace(b"d 100", b"d 900")
    )
    segment.write_bytes(forged + zlib.crc32(b"2" + segment.name.encode() + forged).to_bytes(4))
    assert await findings(copy) == ["cache"]
    file_of(repo, first).write_text("{")
    git(repo, "commit", "-am", "Break")
    assert await findings(repo) == ["malformed", "edited"]


async def test_beside_code_only_the_namespace_is_checked(repo, on_git):
    code_repository(repo)
    await say(session := on_git(repo, namespace="chat"), "a")
    result = await session.session_storage.verify()
    assert (result.findings, list(result.tips)) == ([], ["main"])


@pytest.fixture(params=["ssh", "gpg"])
def key(request, tmp_path, monkeypatch):
    def setting(*words):
        git(tmp_path, "config", "--global", *words)

    if not shutil.which({"ssh": "ssh-keygen", "gpg": "gpg"}[request.param]):
        pytest.skip(f"needs {request.param}")
    if request.param == "ssh":
        subprocess.run(
            ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True
        )
        (tmp_path / "signers").write_text(f"test@example.com {(tmp_path / 'key.pub').read_text()}")
        setting("gpg.format", "ssh")
        setting("user.signingKey", tmp_path / "key")
        setting("gpg.ssh.allowedSignersFile", tmp_path / "signers")
        yield lambda: (tmp_path / "signers").write_text("")
        return
    with tempfile.TemporaryDirectory() as home:  # A short path, for its socket.
        monkeypatch.setenv("GNUPGHOME", home)
        create = [
            "--batch",
            "--passphrase",
            "",
            "--quick-gen-key",
            "Test User <test@example.com>",
            "ed25519",
        ]
        subprocess.run(["gpg", *create], check=True, capture_output=True)
        yield lambda: monkeypatch.setenv("GNUPGHOME", str(tmp_path / "no keys"))
        subprocess.run(["gpgconf", "--homedir", home, "--kill", "gpg-agent"], check=True)


async def test_git_accepts_our_signatures_and_verify_checks_them(repo, on_git, key):
    session = on_git(repo, sign=True)
    await say(session, "a", "b")
    git(repo, "verify-commit", "main", "main~1", "refs/apeira/log")
    result = await session.session_storage.verify()
    assert (result.findings, result.signed) == ([], 3)

    forged = git(repo, "cat-file", "commit", "main").replace("user: b", "user: z") + "\n"
    git(
        repo,
        "update-ref",
        "refs/heads/forged",
        git(repo, "hash-object", "-wt", "commit", "--stdin", input=forged),
    )
    await say(create_session(git_storage(repo)), "unsigned")
    messages = sorted(each.message for each in (await git_storage(repo).verify()).findings)
    assert messages == ["It is not signed.", "Its signature is bad."]
    key()
    assert await findings(repo) == ["signature"] * 5


async def test_a_redaction_signs_only_what_was_validly_signed(repo, on_git, key):
    session = on_git(repo, sign=True)
    await say(session, "secret")
    await say(create_session(git_storage(repo)), "unsigned")
    await session.session_storage.redact("secret")
    assert git(repo, "log", "-2", "--format=%G?").split() == ["N", "G"]


async def test_without_a_key_nothing_is_written(repo, on_git, cli):
    await say(on_git(repo), "a")
    assert await findings(repo, signed=True) == ["signature"]
    git(repo, "config", "apeira.sign", "true")
    git(repo, "config", "gpg.format", "ssh")
    assert "Cannot sign, so nothing was written" in cli("fork", "side", check=False).stderr
    assert git(repo, "branch", "--list", "side") == ""


async def test_in_a_store_that_signs_only_a_signed_record_explains(machine, hub, tmp_path, key):
    here, other = await machine("here", sign=True), await machine("other")
    for name in ("one", "two"):
        await say(create_session(here.store.conversation(name), "main"), name)
    anchor = await here.store.anchor()
    lawful = await here.store.purge("one")
    await here.store.push(redacted=True)
    auditor = await clone_store(hub, tmp_path / "auditor")
    result = await auditor.verify(anchor, signed=True)
    assert (result.findings, [each.id for each in result.erasures]) == ([], [lawful.id])

    await other.store.pull()
    await other.store.purge("two")
    await other.store.push(redacted=True)
    await here.store.pull()
    for store in (here.store, await clone_store(hub, tmp_path / "late", bare=True)):
        result = await store.verify(anchor)
        assert [each.kind for each in result.findings] == ["signature", "removed"]
        assert [each.id for each in result.erasures] == [lawful.id]
