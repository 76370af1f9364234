"""What an erasure does to one file or one commit message. Pure functions."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from apeira.errors import SessionError
from apeira.records import Record, checked
from apeira_gitstore.format import files
from apeira_gitstore.format.description import printable
from apeira_gitstore.format.strings import is_opaque

RECORD_TYPE = "apeira/erasure"
SHORTEST_TEXT = 4
_TOO_LONG_FOR_CHANCE = 16
MARKS = re.compile(r"(\[redacted [0-9a-f]{6}\])")
_MARKS_IN_BYTES = re.compile(MARKS.pattern.encode())


def new_mark() -> str:
    """Random, so that it says nothing of the text, and tells one erasure from another."""
    return f"[redacted {os.urandom(3).hex()}]"


def is_redacted(record: Record) -> bool:
    return any(map(_MARKS_IN_BYTES.search, (record.data, record.meta)))


def digest_of(entry_file: bytes) -> str:
    """The same for every version of an entry. One that does not parse stands for itself."""
    with suppress(ValueError, SessionError):
        return digest_of_id(files.decode(entry_file).id)
    return _digest(entry_file)


def digest_of_id(id: str) -> str:
    return _digest(id.encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


@dataclass(frozen=True)
class Erasure:
    """Replaces `texts` with `mark`, and drops the entries whose digests are in `dropped`.

    `length` is that of the text as the user gave it.
    """

    mark: str
    texts: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()
    length: int = 0

    def is_in(self, content: bytes) -> bool:
        return any(form in content for form in self._encoded)

    def would_change(self, content: bytes) -> bool:
        try:
            return self.file(content, is_entry=True) != content
        except SessionError:
            return True

    def file(self, content: bytes, is_entry: bool) -> bytes:
        # A file that was edited by hand can spell any character as an escape.
        if not self.texts or not (self.is_in(content) or b"\\u" in content or b"\\/" in content):
            return content
        try:
            entry = files.decode(content).to_entry() if is_entry else None
        except (ValueError, SessionError):
            entry = None
        if entry is None:
            return self.plain(content)
        spared: list[str] = []
        edited = replace(
            entry, data=self._value(entry.data, spared), meta=self._value(entry.meta, spared)
        )
        try:
            new = content if edited == entry else files.encode(checked(edited))
        except SessionError:
            new = content
        rest = new
        for each in spared:
            rest = rest.replace(each.encode(), b"")
        if self.is_in(_MARKS_IN_BYTES.sub(b"", rest)):
            raise SessionError(
                "invalid_entry",
                f"That text is part of the id, the time or the form of the entry {entry.id!r}, "
                "which must stay. Give more of it.",
            )
        return new

    def plain(self, content: bytes) -> bytes:
        if not self.is_in(content):
            return content
        return self._text(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def message(self, content: bytes, is_about_a_change: bool) -> bytes:
        """A message has its entry's text rewrapped, and cut short at an ellipsis."""
        if not self.texts:
            return f"{self.mark}\n".encode() if is_about_a_change else content
        text = self._outside_marks(self._rewrapped, content.decode(errors="surrogateescape"))
        if is_about_a_change:
            *cut, last = text.split("…")
            text = "…".join([*map(self._without_a_beginning, cut), last])
        return text.encode(errors="surrogateescape")

    def _value(self, value: Any, spared: list[str], key: str | None = None) -> Any:
        if isinstance(value, dict):
            return {self._text(k): self._value(item, spared, k) for k, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, spared) for item in value]
        if isinstance(value, str) and self.length < _TOO_LONG_FOR_CHANCE and is_opaque(value, key):
            spared.append(value)
            return value
        if type(value) in (int, float) and (edited := self._text(str(value))) != str(value):
            return edited
        return self._text(value) if isinstance(value, str) else value

    def _text(self, text: str) -> str:
        return self._outside_marks(self._exact, text)

    def _outside_marks(self, pattern: re.Pattern[str], text: str) -> str:
        parts = MARKS.split(text)
        parts[::2] = (pattern.sub(self.mark, part) for part in parts[::2])
        return "".join(parts)

    def _without_a_beginning(self, text: str) -> str:
        words = [(match.start(), match[0]) for match in re.finditer(r"\S", text)]
        packed = "".join(character for _, character in words)
        for form in ("".join(printable(each).split()) for each in self._forms):
            for length in range(min(len(form), len(packed)), 0, -1):
                if packed.endswith(form[:length]):
                    return text[: words[-length][0]] + self.mark
        return text

    @cached_property
    def _forms(self) -> list[str]:
        """As it is, with other line ends, and inside JSON that is inside JSON. Longest first."""
        forms = {end.join(re.split("\r?\n", text)) for text in self.texts for end in ("\n", "\r\n")}
        forms |= self.texts
        for _ in range(3):
            forms |= {each for form in forms for each in _in_json(form)}
        return sorted(forms, key=lambda form: (-len(form), form))

    @cached_property
    def _encoded(self) -> list[bytes]:
        return [form.encode() for form in self._forms]

    @cached_property
    def _exact(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self._forms)))

    @cached_property
    def _rewrapped(self) -> re.Pattern[str]:
        forms = (printable(form).split() for form in self._forms)
        return re.compile("|".join(r"\s+".join(map(re.escape, words)) for words in forms))


def _in_json(text: str) -> Iterator[str]:
    for ascii_only in (False, True):
        yield (escaped := json.dumps(text, ensure_ascii=ascii_only)[1:-1])
        if "\\" not in text:
            yield escaped.replace("/", "\\/")
