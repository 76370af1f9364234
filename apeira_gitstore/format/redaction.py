"""Replacing a text with a mark, in an entry, a file or a commit message. Pure functions."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from apeira import SessionError
from apeira.backend import Record, printable
from apeira_gitstore.format import files, native
from apeira_gitstore.format.imported import FRAMEWORK
from apeira_gitstore.format.strings import attached_text, is_opaque, with_attached_text

SHORTEST_TEXT = 4
MARK = re.compile(r"(\[redacted [0-9a-f]{6}\])")
MASK = re.compile(r"\[masked: [^\]]+\]")

_MARK_IN_BYTES = re.compile(rb"\[redacted ([0-9a-f]{6})\]")
_TOO_LONG_FOR_CHANCE = 16  # A shorter text can occur in base64 data by chance.


def mark_of(erasure_id: str) -> str:
    return f"[redacted {erasure_id}]"


def mask_of(kind: str) -> str:
    """Return the mark of a credential that was never stored."""
    return f"[masked: {kind}]"


def has_attachment(content: bytes) -> bool:
    """Whether an entry may hold a text file in base64, which a search of its bytes would miss."""
    return b'"file_data"' in content or b'"data:text/' in content or b'"data:app' in content


def marks_in(content: bytes) -> set[str]:
    """Return the ids of the redactions whose marks are in this content."""
    return set(map(bytes.decode, _MARK_IN_BYTES.findall(content)))


def is_redacted(record: Record) -> bool:
    return bool(marks_in(record.data + record.meta))


def spellings(texts: Iterable[str]) -> list[str]:
    """List each text as is, with other line ends, and in nested JSON escapes, longest first."""
    forms = set(texts)
    forms |= {end.join(re.split("\r?\n", text)) for text in forms for end in ("\n", "\r\n")}
    for _ in range(3):
        forms |= {each for form in forms for each in _in_json(form)}
    return sorted(forms, key=lambda form: (-len(form), form))


class Redaction:
    """Replaces every spelling of `texts` with `mark`."""

    def __init__(self, mark: str, texts: Iterable[str]) -> None:
        self._mark = mark
        self._spellings = spellings(texts)
        self._encoded = [each.encode() for each in self._spellings]

    def is_in(self, content: bytes) -> bool:
        return any(each in content for each in self._encoded)

    def record(self, record: Record, spared: list[str] | None = None) -> Record:
        """Redact an entry's data and meta. Skipped opaque strings are appended to `spared`."""
        if spared is None:
            spared = []
        entry = record.to_entry()
        is_native = FRAMEWORK in entry.meta
        data = self._value(entry.data, spared, is_native)
        meta = self._value(entry.meta, spared, is_native)
        return Record.of(replace(entry, data=data, meta=meta))._replace(author=record.author)

    def file(self, path: bytes, content: bytes) -> bytes:
        """Redact a file. Raise if the text is in a part of an entry that cannot change."""
        # A file that was edited by hand can spell any character as an escape.
        is_encoded = b"\\u" in content or b"\\/" in content or has_attachment(content)
        if not (self.is_in(content) or is_encoded):
            return content
        old = files.entry_in(path, content)
        if old is None:
            return self.plain(content)
        spared: list[str] = []
        try:
            new = self.record(old, spared)
        except SessionError:
            new = old
        result = content if new == old else files.encode(new.to_entry())
        rest = result
        for each in spared:
            rest = rest.replace(each.encode(), b"")
        if self.is_in(_MARK_IN_BYTES.sub(b"", rest)):
            raise SessionError(
                "invalid_entry",
                f"That text is part of the id, time or JSON structure of the entry {old.id!r}, "
                "which must stay. Redact a longer text that includes it.",
            )
        return result

    def plain(self, content: bytes) -> bytes:
        """Redact bytes that are not an entry."""
        if not self.is_in(content):
            return content
        return self._text(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def message(self, content: bytes, quotes_a_redacted_file: bool) -> bytes:
        """Redact a commit message, which has its entry's text rewrapped and perhaps cut short."""
        text = self._outside_marks(self._rewrapped, content.decode(errors="surrogateescape"))
        if quotes_a_redacted_file:
            *cut, last = text.split("…")
            text = "…".join([*map(self._redact_truncated, cut), last])
        return text.encode(errors="surrogateescape")

    def _value(self, value: Any, spared: list[str], is_native: bool, key: str | None = None) -> Any:
        """Redact a JSON value, which is found under `key`. `is_native` means a framework's data."""
        if isinstance(value, dict):
            return self._object(value, spared, is_native)
        if isinstance(value, list):
            return [self._value(item, spared, is_native) for item in value]
        if isinstance(value, str):
            return self._string(value, spared, key)
        if type(value) in (int, float):
            edited = self._text(str(value))
            if edited != str(value):
                return edited
        return value

    def _object(self, fields: dict[str, Any], spared: list[str], is_native: bool) -> dict[str, Any]:
        keeps_keys = is_native and native.has_fixed_keys(fields)
        redacted = {}
        for name, item in fields.items():
            new_name = name if keeps_keys else self._text(name)
            if is_native and native.is_structure(name, item):
                redacted[new_name] = item
            else:
                redacted[new_name] = self._value(item, spared, is_native, name)
        return redacted

    def _string(self, text: str, spared: list[str], key: str | None) -> str:
        attached = attached_text(text, key)
        if attached is not None:
            edited = self._text(attached)
            if edited != attached:
                text = with_attached_text(text, edited)
            spared.append(text)
            return text
        may_be_chance = len(self._spellings[-1]) < _TOO_LONG_FOR_CHANCE
        if may_be_chance and is_opaque(text, key):
            spared.append(text)
            return text
        return self._text(text)

    def _text(self, text: str) -> str:
        return self._outside_marks(self._exact, text)

    def _outside_marks(self, pattern: re.Pattern[str], text: str) -> str:
        """Replace each match of a pattern, except within the marks of earlier redactions."""
        parts = MARK.split(text)  # The marks are at the odd positions.
        parts[::2] = (pattern.sub(self._mark, part) for part in parts[::2])
        return "".join(parts)

    def _redact_truncated(self, text: str) -> str:
        """Redact the end of a truncated text, if it matches the start of the secret."""
        letters = [(match.start(), match[0]) for match in re.finditer(r"\S", text)]
        packed = "".join(character for _, character in letters)
        for form in ("".join(printable(each).split()) for each in self._spellings):
            for length in range(min(len(form), len(packed)), 0, -1):
                if packed.endswith(form[:length]):
                    return text[: letters[-length][0]] + self._mark
        return text

    @cached_property
    def _exact(self) -> re.Pattern[str]:
        return re.compile("|".join(map(re.escape, self._spellings)))

    @cached_property
    def _rewrapped(self) -> re.Pattern[str]:
        forms = (printable(form).split() for form in self._spellings)
        return re.compile("|".join(r"\s+".join(map(re.escape, words)) for words in forms))


def _in_json(text: str) -> Iterator[str]:
    """Yield the ways in which a JSON string can spell a text."""
    for ascii_only in (False, True):
        escaped = json.dumps(text, ensure_ascii=ascii_only)[1:-1]
        yield escaped
        if "\\" not in text:
            yield escaped.replace("/", "\\/")
