"""Each reader and writer of our own agrees with the `git` program and with dulwich."""

import os
import random
import subprocess
from binascii import hexlify, unhexlify

import pytest
from dulwich.diff_tree import tree_changes
from dulwich.index import Index as DulwichIndex
from dulwich.index import commit_tree
from dulwich.objects import Blob
from dulwich.repo import Repo

from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.ancestry import Ancestry
from apeira_gitstore.repo.index import Index
from apeira_gitstore.repo.object_lookup import Share
from apeira_gitstore.repo.objects import Identity
from apeira_gitstore.repo.packed_refs import PackedRefs
from apeira_gitstore.repo.refs import RefUpdate
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.repo.trees import FILE_MODE, changes, with_files
from support import git

SOMEONE = Identity(b"Test User <test@example.com>", 1, 0)


def pytest_generate_tests(metafunc):
    metafunc.parametrize("seed", range(40 if metafunc.config.getoption("--full") else 2))


@pytest.fixture
def chance(seed):
    return random.Random(seed)


@pytest.fixture
def ours(repo):
    git(repo.parent, "init", repo)
    return Repository(repo)


@pytest.fixture
def dulwich(ours, repo):
    with Repo(repo) as opened:
        yield opened


def raw_git(repo, *args, input=b""):
    return subprocess.check_output(["git", "-C", repo, *args], input=input)


def random_files(chance, count):
    """Names that sort differently as files and as folders, and contents that make deltas."""
    base = chance.randbytes(chance.choice([0, 15, 16, 3000, 70_000]))

    def path():
        folders = chance.choices(["a", "a-", "a0", "é"], k=chance.randrange(3))
        return "/".join([*folders, f"{chance.choice('az')}.{chance.randrange(99)}"]).encode()

    return {path(): base + chance.randbytes(chance.randrange(200)) for _ in range(count)}


def write_history(ours, chance, length=30):
    """Commits with random parents, in several packs. Returns the files of each."""
    history = {}
    for number in range(length):
        parents = chance.sample(list(history), min(len(history), chance.choice([1, 1, 2])))
        new = random_files(chance, chance.choice([1, 1, 5]))
        if chance.random() < 0.5:
            new = {b"a/z.%03d" % number: b"appended"}
        base = ours.objects.commit(parents[0]).tree if parents else None
        tree = with_files(ours.objects, base, new)
        commit = ours.objects.add_commit(tree, parents, SOMEONE, SOMEONE, b"%d" % number)
        history[commit] = (history[parents[0]] if parents else {}) | new
        if chance.random() < 0.6 or number == length - 1:
            with Transaction(ours) as transaction:
                transaction.set(f"refs/heads/b{number}", commit)
                transaction.commit()
    return history


def test_what_we_write_is_what_they_would(ours, dulwich, repo, chance):
    history = write_history(ours, chance)
    assert git(repo, "fsck", "--strict", "--no-dangling").count("error") == 0
    git(repo, "verify-pack", *repo.glob(".git/objects/pack/*.idx"))
    for pack in dulwich.object_store.packs:
        pack.check()
    for commit, files in history.items():
        leaves = [(path, Blob.from_string(data).id, FILE_MODE) for path, data in files.items()]
        assert dulwich[commit].tree == commit_tree(dulwich.object_store, leaves)


@pytest.mark.parametrize("packer", ["offset deltas", "named deltas", "dulwich", "loose"])
def test_we_read_what_they_write(ours, dulwich, repo, chance, packer):
    blobs = [Blob.from_string(data) for data in random_files(chance, 80).values()]
    if packer == "dulwich":
        dulwich.object_store.add_objects([(blob, None) for blob in blobs])
    else:
        for blob in blobs:
            dulwich.object_store.add_object(blob)
    if "deltas" in packer:
        options = ["--delta-base-offset"] if "offset" in packer else []
        names = b"".join(blob.id + b"\n" for blob in blobs)
        raw_git(repo, "pack-objects", "-q", *options, ".git/objects/pack/pack", input=names)
        git(repo, "prune-packed")
    assert [ours.objects.blob(blob.id) for blob in blobs] == [blob.data for blob in blobs]
    thirds = [e._replace(part=n, parts=3) for e in ours.objects.shares()[1:] for n in range(3)]
    copies = [each for share in (Share(None), *thirds) for each in ours.objects.every_copy(share)]
    assert sorted(copies) == sorted({(blob.id.decode(), True) for blob in blobs})

    # Merged into a pack of ours, Git's deltas must still resolve.
    with ours.locked():
        ours.objects.packs.adopt(ours.objects.packs.git_packs(), [unhexlify(b.id) for b in blobs])
    assert raw_git(repo, "cat-file", "blob", blobs[-1].id) == blobs[-1].data
    assert "error" not in git(repo, "fsck", "--strict", "--no-dangling")


def test_differences_and_ancestry(ours, dulwich, repo, chance):
    commits = list(write_history(ours, chance))
    ancestry = Ancestry(ours.objects, frozenset(), lambda _: None)
    pairs = [chance.sample(commits, 2) for _ in range(10)]
    for old, new in pairs + [(dulwich[each].parents[0], each) for each in commits[1:]]:
        trees = dulwich[old].tree, dulwich[new].tree
        paths = sorted(each.path for each in changes(ours.objects, *trees))
        theirs = tree_changes(dulwich.object_store, *trees)
        assert paths == sorted((each.new or each.old).path for each in theirs)
        listing = raw_git(repo, "diff-tree", "-r", "-z", "--name-only", *trees)
        assert paths == sorted(listing.split(b"\0")[:-1])
    for one, other in pairs:
        only_one = set(raw_git(repo, "rev-list", one, b"^" + other).split())
        assert ancestry.exclusive_commits(one, other)[0] == only_one
        assert ancestry.contains(other, one) == (not only_one)


@pytest.mark.parametrize("version", ["2", "3", "4", "dulwich"])
def test_the_index(ours, repo, chance, version):
    def entries(count):
        return {path: hexlify(chance.randbytes(20)) for path in random_files(chance, count)}

    expected, path = entries(40), repo / ".git/index"
    lines = b"".join(b"100644 %b\t%b\n" % (oid, name) for name, oid in expected.items())
    raw_git(repo, "update-index", "--index-info", input=lines)
    if version == "dulwich":
        DulwichIndex(path).write()
    else:
        git(repo, "update-index", "--index-version", version)
    index = Index(path)
    assert index.refresh()
    assert {name: index.oid(name) for name in expected} == expected

    for _ in range(3):
        index.remove(gone := chance.choice(sorted(expected)))
        del expected[gone]
        for name, oid in entries(5).items():
            index.put(name, (FILE_MODE, oid), chance.choice([None, os.stat(repo)]))
            expected[name] = oid
        path.write_bytes(b"".join(index.encode()))
        rows = raw_git(repo, "ls-files", "-sz").split(b"\0")[:-1]
        assert [(row[50:], row[7:47]) for row in rows] == sorted(expected.items())
        assert {name: entry.sha for name, entry in DulwichIndex(path).items()} == expected


@pytest.mark.parametrize("packer", ["git", "dulwich"])
def test_refs_loose_and_packed(ours, dulwich, repo, chance, packer):
    commits = list(write_history(ours, chance, 3))
    names = [f"refs/heads/{path.decode()}" for path in random_files(chance, 300)]
    lines = "".join(f"create {name} {chance.choice(commits).decode()}\n" for name in names)
    git(repo, "update-ref", "--stdin", input=lines)
    git(repo, "tag", "-am", "Peeled", "v1", commits[0].decode())
    git(repo, "pack-refs", "--all") if packer == "git" else dulwich.refs.pack_refs(all=True)

    expected = dict(line.split()[::-1] for line in git(repo, "show-ref").split("\n"))
    for name in [*chance.sample(names, 20), "refs/tags/v1"]:
        new = chance.choice([None, *commits])
        with ours.locked():
            ours.refs.update([RefUpdate(name, expected.pop(name).encode(), new)])
        expected |= {name: new.decode()} if new else {}

    assert dict(line.split()[::-1] for line in git(repo, "show-ref").split("\n")) == expected
    with Repo(repo) as reopened:
        found = reopened.refs.as_dict(b"refs/")
    assert {f"refs/{name.decode()}": oid.decode() for name, oid in found.items()} == expected
    for prefix in ("refs/", "refs/heads/a/", "refs/heads/é/a-/"):
        inside = {name: oid for name, oid in expected.items() if name.startswith(prefix)}
        listed = (prefix + name for name in ours.refs.names(prefix))
        assert {name: ours.refs.read(name).decode() for name in listed} == inside
        assert {prefix + n: tip.decode() for n, tip in ours.refs.tips(prefix).items()} == inside
        paths = (name.removeprefix(prefix) for name in inside)
        folders = {path.partition("/")[0] for path in paths if "/" in path}
        git(repo, "pack-refs", "--all")
        assert PackedRefs(b"").current(repo / ".git/packed-refs").folders(prefix) == folders
    assert [ours.refs.read(name) for name in names if name not in expected].count(None) > 0


@pytest.mark.parametrize("length", [0, 12])
def test_an_index_that_is_cut_short_counts_as_damaged_even_with_no_checksum(
    ours, repo, chance, length
):
    git(repo, "update-index", "--add", "--cacheinfo", f"100644,{chance.randbytes(20).hex()},file")
    path = repo / ".git/index"
    path.write_bytes(path.read_bytes()[:8] + b"\0\0\0\2" + chance.randbytes(length) + bytes(20))
    assert not Index(path).refresh()
