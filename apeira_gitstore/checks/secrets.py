"""Finding credentials in commits that are about to be published. It blocks."""

import hmac
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from apeira import disk
from apeira.errors import SessionError
from apeira.values import parse_json
from apeira_gitstore.checks.credentials import credentials_in
from apeira_gitstore.format import files, root
from apeira_gitstore.format.description import first_words
from apeira_gitstore.format.strings import strings_in
from apeira_gitstore.history.commits import changes_in, oldest_first, refs_of
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.repo.objects import Oid

_File = tuple[str | None, str | None, Iterable[str]]  # An entry's id, a path, and the texts.


@dataclass(frozen=True, slots=True)
class Secret:
    """`finding` stands for the secret's text in this store, and tells nothing of it elsewhere."""

    finding: str
    kind: str
    commit: str
    entry_id: str | None
    path: str | None

    def __str__(self) -> str:
        place = f"the file {self.path!r}" if self.path else "the message"
        place = f"the entry {first_words(self.entry_id, 40)}" if self.entry_id else place
        return f"{self.kind} in {place} (commit {self.commit[:12]}, finding {self.finding})"


class Scanner:
    def __init__(self, history: GitHistory) -> None:
        self._history = history
        self._objects = history.repository.objects
        self._file = history.repository.own_folder / "allowed"
        self._found: dict[Oid, list[Secret]] = {}

    def in_history(self, tips: Iterable[Oid]) -> list[Secret]:
        return self._in(oldest_first(self._history.reader.ancestry, tips))

    def objection(self, new: Oid, replaces: Oid | None, tracking: str | None = None) -> str | None:
        """A message, if a commit or tag leads to a credential that the remote does not have.

        `tracking` is the folder of that remote's branches, if they have just been fetched.
        """
        ancestry, tip = self._history.reader.ancestry, self._objects.peel(new) or root.COMMIT
        commits = ancestry.split(tip, replaces)[0] if replaces else oldest_first(ancestry, [tip])
        found = self._in(sorted(commits, key=ancestry.depth))
        for theirs in self._history.tips_under(tracking).values() if found and tracking else ():
            found = [each for each in found if not ancestry.contains(theirs, each.commit.encode())]
        found += self._secrets(new, [], self._objects.tag_text(new))
        if not found:
            return None
        more = f", and {len(found) - 1} more that `apeira scan` lists" if found[1:] else ""
        return (
            f"Not pushed: it holds {found[0]}{more}. Remove it with `apeira redact`, "
            f"or if it may be published, run `apeira scan --allow {found[0].finding}`."
        )

    def allow(self, findings: Iterable[str]) -> None:
        with self._history.repository.writing():
            self._write([*self._allowed, *findings])

    def _in(self, commits: Iterable[Oid]) -> list[Secret]:
        found: dict[tuple[str, str | None], Secret] = {}
        for commit in commits:
            if commit not in self._found:
                message = self._objects.commit_text(commit).message
                self._found[commit] = list(self._secrets(commit, self._files_in(commit), message))
            for each in self._found[commit]:
                found.setdefault((each.finding, each.entry_id or each.path), each)
        return list(found.values())

    def _secrets(self, commit: Oid, its_files: Iterable[_File], text: bytes) -> Iterator[Secret]:
        message = text.decode(errors="replace")
        message = re.sub(r"(?<!\S)\S+…", "", message)  # What was cut short is whole in its entry.
        seen: list[str] = []
        for entry_id, path, texts in [*its_files, (None, None, [message])]:
            for kind, secret in (each for text in texts for each in credentials_in(text)):
                seen.append(bare := "".join(secret.split()))
                if path is None and any(each.startswith(bare) for each in seen[:-1]):
                    continue  # A message repeats its entry, perhaps indented.
                salt, *allowed = self._allowed
                finding = hmac.digest(
                    salt.encode(), secret.encode(errors="replace"), "sha256"
                ).hex()[:10]
                if finding not in allowed:
                    yield Secret(finding, kind, commit.decode(), entry_id, path)

    def _files_in(self, commit: Oid) -> Iterator[_File]:
        for path, _, new in changes_in(self._objects, self._history.reader.ancestry, commit):
            if new and (stat.S_ISREG(new[0]) or stat.S_ISLNK(new[0])):
                content = self._objects.blob(new[1])
                try:
                    record = files.decode(content)
                except (ValueError, SessionError):
                    yield None, os.fsdecode(path), [content.decode(errors="replace")]
                else:
                    yield record.id, os.fsdecode(path), strings_in(parse_json(content))

    @cached_property
    def _allowed(self) -> list[str]:
        """A random salt, then the findings that the user has allowed."""
        with suppress(FileNotFoundError):
            if lines := self._file.read_text().split():
                return lines
        self._write(lines := [os.urandom(16).hex()])
        return lines

    def _write(self, lines: list[str]) -> None:
        disk.replace_durably(self._file, "\n".join([*lines, ""]).encode())


def scan(history: GitHistory, allow: Iterable[str]) -> list[Secret]:
    if findings := list(allow):
        if not all(re.fullmatch("[0-9a-f]{10}", each) for each in findings):
            raise SessionError("not_found", "A finding is the 10 digits that the refusal gave.")
        Scanner(history).allow(findings)
    repository = history.repository
    refs = (ref for ref in refs_of(repository, history.ref_names) if "/remotes/" not in ref)
    tips = filter(None, map(repository.refs.resolve, refs))
    return Scanner(history).in_history(filter(history.reader.is_conversation, tips))
