"""What this clone must remember about each erasure, in a private ref. Blocking I/O."""

import hashlib
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from apeira import SessionError
from apeira.backend import disk
from apeira_gitstore.format import message, root
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.history.ref_names import ERASURE_NOTES
from apeira_gitstore.history.transaction import Transaction
from apeira_gitstore.repo.objects import Identity, Oid
from apeira_gitstore.repo.ref_snapshot import RefSnapshot
from apeira_gitstore.repo.repository import Repository
from apeira_gitstore.repo.trees import changes, with_files


@dataclass(frozen=True)
class Note:
    """What this clone knows of one erasure. Namespaces and branches are stored as digests.

    `seen_on` and `is_clean` only save work. They record that a search for leftovers found none,
    on those remotes or in this clone.
    """

    made_here: bool = False
    fingerprint: Fingerprint | None = None  # Of the text, inferred if redacted elsewhere.
    scopes: frozenset[str] = frozenset()  # Pushing one of these namespaces sends all of it.
    approved: frozenset[str] = frozenset()  # The branches that a push may replace.
    seen_on: frozenset[str] = frozenset()  # Remotes.
    is_clean: bool = False
    never_sent_to: frozenset[str] = frozenset()  # Remotes, until a fetch shows otherwise.


class ErasureNotes:
    """Reads and changes the notes. The ref's tree has one JSON file for each erasure."""

    def __init__(self, repository: Repository) -> None:
        self._refs = repository.refs
        self._objects = repository.objects
        self._key_file = repository.own_folder / "notes-key"
        self._tip: Oid | None = None
        self._notes: dict[str, Note] = {}

    def all(self, refs: RefSnapshot | None = None) -> Mapping[str, Note]:
        """Read the notes by their erasures' ids, as they are now or as a snapshot has them."""
        tip = (refs or RefSnapshot(self._refs)).commit(ERASURE_NOTES)
        if tip != self._tip:
            try:
                self._notes = self._read(tip)
                self._tip = tip
            except (SessionError, ValueError, LookupError, TypeError) as error:
                raise SessionError(
                    "corrupt",
                    f"{ERASURE_NOTES} is damaged. It holds no conversation: delete it with "
                    "`git update-ref -d`, then see `apeira erasures`.",
                ) from error
        return self._notes

    def of(self, erasure_id: str, refs: RefSnapshot | None = None) -> Note:
        return self.all(refs).get(erasure_id, Note())

    def stage(
        self,
        transaction: Transaction,
        fields: Mapping[str, Mapping[str, Any]],
        *,
        always: bool = False,
    ) -> None:
        """Change some fields of some erasures' notes, adding those that are missing.

        With `always`, the ref moves even if no note changes. Pass it when an erasure's record
        changes, since other writers learn of that from this ref.
        """
        old = self.all(transaction.after)
        new = {id: replace(old.get(id, Note()), **changed) for id, changed in fields.items()}
        contents = {
            f"{id[:2]}/{id[2:]}".encode(): self._encode(id, note)
            for id, note in new.items()
            if always or note != old.get(id)
        }
        if not contents:
            return
        parent = transaction.after.commit(ERASURE_NOTES)
        tree = with_files(self._objects, self._tree(parent), contents)
        apeira = message.identity(message.Person(root.NAME, root.EMAIL))
        author = Identity(apeira, int(time.time()), 0)
        parents = (parent,) if parent else ()
        tip = self._objects.add_commit(tree, parents, author, author, b"Erasure notes\n")
        # Refs move in the order in which they were set, and this one must follow the records.
        transaction.targets.pop(ERASURE_NOTES, None)
        transaction.set(ERASURE_NOTES, tip)
        self._tip = tip
        self._notes = {**old, **new}

    def fingerprints(self) -> dict[str, Fingerprint]:
        return {id: note.fingerprint for id, note in self.all().items() if note.fingerprint}

    def _read(self, tip: Oid | None) -> dict[str, Note]:
        """Read the notes at a commit, building on the last ones that were read."""
        last = self._tip if self._tip and self._objects.on_disk([self._tip]) else None
        notes = dict(self._notes) if last else {}
        for path, _, new in changes(self._objects, self._tree(last), self._tree(tip)):
            id = path.replace(b"/", b"").decode()
            notes.pop(id, None)
            if new:
                notes[id] = self._decode(id, self._objects.blob(new[1]))
        return notes

    def _tree(self, commit: Oid | None) -> Oid | None:
        return self._objects.commit(commit).tree if commit else None

    def _encode(self, id: str, note: Note) -> bytes:
        fingerprint = None
        if note.fingerprint:
            if not self._key_file.exists():
                disk.replace_durably(self._key_file, os.urandom(32))
            fingerprint = self._masked(id, json.dumps(note.fingerprint).encode()).hex()
        return json.dumps(vars(note) | {"fingerprint": fingerprint}, default=sorted).encode()

    def _decode(self, id: str, content: bytes) -> Note:
        fields = json.loads(content)
        masked = fields["fingerprint"]
        fingerprint = None
        with suppress(OSError, ValueError):  # A mirror has the ref, and not the key.
            if masked:
                salt, spellings = json.loads(self._masked(id, bytes.fromhex(masked)))
                fingerprint = Fingerprint(salt, list(map(tuple, spellings)))
        sets = {key: frozenset(value) for key, value in fields.items() if isinstance(value, list)}
        return Note(**{**fields, **sets, "fingerprint": fingerprint})

    def _masked(self, id: str, content: bytes) -> bytes:
        """Mask or unmask a fingerprint, so that whoever fetches the ref cannot test guesses."""
        pad = hashlib.shake_256(self._key_file.read_bytes() + id.encode()).digest(len(content))
        return bytes(a ^ b for a, b in zip(content, pad, strict=True))
