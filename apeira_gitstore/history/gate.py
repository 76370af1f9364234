"""The check of each new entry against the erasures, in the transaction that stores it."""

from collections.abc import Iterable, Mapping

from apeira import SessionError
from apeira.backend import Record, first_words
from apeira_gitstore.format.erasure_record import ErasureIndex, ErasureRecord
from apeira_gitstore.format.fingerprint import Fingerprint
from apeira_gitstore.format.redaction import Redaction, has_attachment, is_redacted, mark_of
from apeira_gitstore.format.strings import strings_in
from apeira_gitstore.history.erasure_notes import Note


class Gate:
    """Keeps erased entries and redacted text from being stored again.

    `texts` maps each redaction that was made in this clone to the fingerprint of its text.
    """

    def __init__(self, records: Iterable[ErasureRecord], notes: Mapping[str, Note]) -> None:
        self.index = ErasureIndex(records)
        known = {id: note.fingerprint for id, note in notes.items() if note.fingerprint}
        self.texts = {id: each for id, each in known.items() if notes[id].made_here}
        self._known_texts = known

    def cleared(self, record: Record) -> Record:
        """Return an entry as it may be stored. Raise for an old copy that cannot be redacted."""
        for erasure in self.index.naming(record.id):
            if fingerprint := self._known_texts.get(erasure.id):
                record = redacted(record, {erasure.id: fingerprint})
            # Any mark will do: of two redactions of one text, only the first leaves its own.
            is_clean = erasure.kind == "redaction" and is_redacted(record)
            if not (is_clean or erasure.id in self.texts):
                raise SessionError(
                    "conflict",
                    f"Nothing was stored: {first_words(erasure.author, 100)} has erased the entry "
                    f"{first_words(record.id, 40)} ({erasure.id}). Read the conversation again.",
                )
        return record


def redacted(record: Record, fingerprints: Mapping[str, Fingerprint]) -> Record:
    """Replace each fingerprinted text in an entry with the mark of its erasure."""
    for id, fingerprint in fingerprints.items():
        if texts := texts_in(fingerprint, record):
            record = Redaction(mark_of(id), texts).record(record)
    return record


def texts_in(fingerprint: Fingerprint, record: Record) -> set[str]:
    """Find the spellings of a fingerprinted text in an entry's JSON and decoded strings."""
    found = fingerprint.find(record.data + record.meta)
    if found or has_attachment(record.data):
        for _, text in strings_in(record.to_json()):
            found |= fingerprint.find(text.encode(errors="replace"))
    return found
