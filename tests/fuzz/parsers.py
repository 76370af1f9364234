"""Fuzz a parser with atheris: `parsers.py pack|pack_index|index|packed_refs [LIBFUZZER OPTIONS]`.

Whatever the bytes, a parser gives a result or one of its documented errors.
"""

import hashlib
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["apeira_gitstore.repo"]):
    from apeira import SessionError
    from apeira_gitstore.repo.index import Index
    from apeira_gitstore.repo.packed_refs import PackedRefs
    from apeira_gitstore.repo.packfile import DAMAGE, Pack

SAMPLES = """
git init -q . && for n in 1 2 3; do seq $((n * 40)) > "file-$n"; git add .
  git -c user.name=a -c user.email=a@example.com commit -qm "$n"; done
seq -f 'create refs/heads/a/%g HEAD' 90 | git update-ref --stdin && git gc -q
cp .git/index index-2 && git update-index --index-version 4 && cp .git/index index-4
cp .git/objects/pack/*.idx p.idx && cp .git/objects/pack/*.pack p.pack && chmod u+w p.*
"""


def signed(data):
    """With a true checksum, so that the parser goes on past it."""
    return data[:-20] + hashlib.sha1(data[:-20]).digest()


def read_pack():
    with suppress(*DAMAGE):
        pack = Pack(folder / "p.idx")
        for offset, _ in pack.offsets_and_names():
            with suppress(*DAMAGE):
                pack.read(offset)
        pack.movable_entries()


def pack(data):
    (folder / "p.pack").write_bytes(signed(data))
    read_pack()


def pack_index(data):
    (folder / "p.idx").write_bytes(signed(data))
    read_pack()


def index(data):
    (path := folder / "fuzzed").write_bytes(signed(data))
    with suppress(SessionError):
        (parsed := Index(path)).refresh()
        parsed.encode()


def packed_refs(data):
    refs = PackedRefs(data)
    for name in refs.names("refs/heads/")[:5]:
        refs.get(f"refs/heads/{name}")
        refs.without(f"refs/heads/{name}")
    refs.has_like("refs/heads/A")


SEEDS = {
    pack: ["p.pack"],
    pack_index: ["p.idx"],
    index: ["index-2", "index-4"],
    packed_refs: [".git/packed-refs"],
}

target = globals()[sys.argv.pop(1)]
folder = Path(tempfile.mkdtemp(prefix="apeira-fuzz-"))
subprocess.run(SAMPLES, shell=True, cwd=folder, check=True)
(corpus := folder / "corpus").mkdir()
for number, name in enumerate(SEEDS[target]):
    (corpus / str(number)).write_bytes((folder / name).read_bytes())
atheris.Setup([*sys.argv, str(corpus)], target)
atheris.Fuzz()
