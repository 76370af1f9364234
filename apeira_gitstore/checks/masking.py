"""Replacing the credentials in a conversation with marks, before it is stored."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from apeira.backend import Record
from apeira_gitstore.checks.credentials import Credential, credentials_in
from apeira_gitstore.checks.secrets import credentials_in_entry
from apeira_gitstore.format.redaction import mask_of, spellings
from apeira_gitstore.format.strings import readable_text, with_strings_edited


class Mask:
    """The credentials of one conversation, which it replaces wherever they are repeated.

    One that could be an ordinary word is replaced only after the characters that led up to it.
    """

    def __init__(
        self, records: Iterable[Record], about: object, patterns: list[re.Pattern[str]]
    ) -> None:
        found = [each for record in records for each in credentials_in_entry(record, patterns)]
        found += credentials_in(readable_text(about), patterns)
        self.count = len({each.text for each in found})
        self._marks: dict[str, str] = {}  # By the spelling that each replaces.
        for each in dict.fromkeys(found):
            for spelling, mark in _replacements(each):
                self._marks.setdefault(spelling, mark)
        longest_first = sorted(self._marks, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)))

    def record(self, record: Record) -> Record:
        """Return an entry with the credentials masked."""
        entry = record.to_entry()
        data, meta = self.value([entry.data, entry.meta])
        if (data, meta) == (entry.data, entry.meta):
            return record
        return Record.of(replace(entry, data=data, meta=meta))

    def value(self, value: Any) -> Any:
        """Return a JSON value with the credentials masked."""
        return with_strings_edited(value, self._text) if self.count else value

    def _text(self, text: str) -> str:
        return self._pattern.sub(lambda match: self._marks[match[0]], text)


def _replacements(credential: Credential) -> Iterator[tuple[str, str]]:
    """Yield each spelling of a credential, with the text to put in its place."""
    mark = mask_of(credential.kind)
    if credential.is_distinctive:
        for spelling in spellings([credential.text]):
            yield spelling, mark
        return
    for spelling in spellings([credential.lead + credential.text]):
        if spelling.endswith(credential.text):
            yield spelling, spelling.removesuffix(credential.text) + mark
        else:
            yield spelling, mark
