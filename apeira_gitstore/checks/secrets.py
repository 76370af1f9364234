"""Finding credentials and erased text in commits. Blocking I/O."""

import hmac
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import orjson

from apeira import SessionError
from apeira.backend import Record, disk, first_words, parse_json
from apeira_gitstore.checks.credentials import Credential, credentials_in
from apeira_gitstore.format import files
from apeira_gitstore.format.strings import readable_text
from apeira_gitstore.history.commits import changes_in, oldest_first
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.ref_names import parse_ref
from apeira_gitstore.repo.objects import Oid

_CUT_SHORT = re.compile(r"(?<!\S)\S+…")  # A word truncated in a commit message.
_OUR_TRAILERS = re.compile(r"^(?:Entry|Turn|Tokens): \S+(?: in, \d+ out)?$", re.MULTILINE)
_SHORTEST_ALONE = 8  # A shorter password is redacted only together with what led up to it.


@dataclass(frozen=True, slots=True)
class Secret:
    """A credential or erased text that a scan found, and where. It never holds the text.

    `finding` is a salted hash that identifies the text in this clone only.
    `conversation` is a branch that has it, or else another ref that does.
    """

    finding: str
    kind: str
    commit: str
    entry_id: str | None
    path: str | None
    conversation: str = ""

    def __str__(self) -> str:
        if self.entry_id:
            place = f"the entry {first_words(self.entry_id, 40)}"
        elif self.path:
            place = f"the file {self.path!r}"
        else:
            place = "a message"
        where = f"{place} of {self.conversation}" if self.conversation else place
        return f"{self.kind} in {where} (commit {self.commit[:12]}, finding {self.finding})"


class Scanner:
    """Finds credentials and erased text, or with `credentials=False` only erased text.

    It caches its results, so make a new one for each check.
    """

    def __init__(self, history: GitHistory, *, credentials: bool = True) -> None:
        self._texts: dict[str, str] = {}  # By finding id, allowed ones too.
        self._history = history
        self._objects = history.objects
        self._finds_credentials = credentials
        self._fingerprints = history.erasures.notes.fingerprints()
        self._file = history.own_folder / "allowed"
        self._found: dict[Oid, list[tuple[Secret, Oid]]] = {}

    def in_commits(self, commits: Iterable[Oid]) -> Iterator[tuple[Secret, Oid]]:
        """Yield each secret that is not allowed, with the blob or commit that holds it."""
        if not (self._finds_credentials or self._fingerprints):
            return
        for commit in commits:
            if commit not in self._found:
                self._found[commit] = list(self._in_commit(commit))
            yield from self._found[commit]

    def in_tag(self, tag: Oid) -> Iterator[Secret]:
        found = self.in_text(self._objects.tag_text(tag).decode(errors="replace"))
        return self._findings(found, tag, None, None)

    def in_text(self, text: str) -> list[Credential]:
        found = credentials_in(text, self._patterns) if text and self._finds_credentials else []
        for id, fingerprint in self._fingerprints.items():
            erased = fingerprint.find(text.encode(errors="replace"))
            found += (
                Credential(f"text that the erasure {id} removed", each) for each in sorted(erased)
            )
        return found

    def in_document(self, document: str) -> list[str]:
        """List the kinds of secret in an export (JSON Lines or any text), except allowed ones."""
        try:
            texts = [readable_text(parse_json(line)) for line in document.split("\n") if line]
        except ValueError:
            texts = [document]
        found = [each for text in texts for each in self.in_text(text)]
        return sorted({each.kind for each in self._findings(found, b"", None, None)})

    def in_store(self) -> list[Secret]:
        """Scan every branch, all kept work, and the tags and notes that the hook would check."""
        history = self._history
        folder = self._history.ref_names.folder
        tips = {
            ref: tip
            for ref, tip in history.tips().items()
            if parse_ref(ref).remote is None and parse_ref(ref).kind != "erased"
        }
        if not folder:
            for prefix in ("refs/tags/", "refs/notes/"):
                tips |= {prefix + name: tip for name, tip in history.tips_under(prefix).items()}
        found: dict[object, Secret] = {}
        seen: set[Oid] = set()
        for ref in sorted(tips, key=lambda ref: not parse_ref(ref).is_branch):
            commit = self._objects.peel(tips[ref])
            if commit and (history.is_ours(commit) or ref.startswith("refs/notes/")):
                commits = oldest_first(history, [commit], seen)
                seen.update(commits)
                name = parse_ref(ref).name.removeprefix(folder) if parse_ref(ref).is_branch else ref
                in_commits = [secret for secret, _ in self.in_commits(commits)]
                for each in (*in_commits, *self.in_tag(tips[ref])):
                    key = each.finding, each.entry_id or each.path
                    found.setdefault(key, replace(each, conversation=name))
        return list(found.values())

    def texts(self) -> tuple[dict[str, str], set[str]]:
        """Map each finding in the store to its text, and select those that are not allowed."""
        open_findings = {each.finding for each in self.in_store()}
        return self._texts, open_findings

    def texts_of(self, findings: Iterable[str]) -> list[str]:
        texts, _ = self.texts()
        return texts_of(findings, texts)

    def allow(self, findings: list[str]) -> None:
        """Let these findings be pushed from this clone."""
        self.texts_of(findings)  # Raises if one does not exist.

        def write() -> None:
            self._write([*self._read_allowed(), *findings])

        self._history.transact(lambda transaction: transaction.afterwards(write))

    def _in_commit(self, commit: Oid) -> Iterator[tuple[Secret, Oid]]:
        in_files: list[str] = []
        for path, _, new in changes_in(self._history, commit):
            if not new:
                continue
            mode, blob = new
            if not (stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
                continue
            content = self._objects.blob(blob)
            entry = files.entry_in(path, content)
            text = _text_of_entry(content) if entry else content.decode(errors="replace")
            found = self.in_text(text)
            in_files += (_without_whitespace(each.text) for each in found)
            entry_id = entry.id if entry else None
            for secret in self._findings(found, commit, entry_id, os.fsdecode(path)):
                yield secret, blob
        message = self._objects.commit_text(commit).message.decode(errors="replace")
        message = _OUR_TRAILERS.sub("", _CUT_SHORT.sub("…", message))
        found = [
            each
            for each in self.in_text(message)
            # A message repeats its entry, perhaps indented or escaped.
            if not any(_overlap(_without_whitespace(each.text), whole) for whole in in_files)
        ]
        for secret in self._findings(found, commit, None, None):
            yield secret, commit

    def _findings(
        self, found: list[Credential], commit: Oid, entry_id: str | None, path: str | None
    ) -> Iterator[Secret]:
        for kind, text, lead in found:
            if len(text) < _SHORTEST_ALONE:
                text = lead + text
            salt, *allowed = self._allowed
            finding = hmac.digest(salt.encode(), text.encode(errors="replace"), "sha256").hex()[:10]
            self._texts[finding] = text
            if finding not in allowed:
                yield Secret(finding, kind, commit.decode(), entry_id, path)

    @cached_property
    def _patterns(self) -> list[re.Pattern[str]]:
        return secret_patterns(self._history)

    @cached_property
    def _allowed(self) -> list[str]:
        return self._read_allowed()

    def _read_allowed(self) -> list[str]:
        """Read the salt, followed by the allowed findings. Create the file if it is missing."""
        disk.make_folders(self._file.parent)
        with disk.locked(self._file.parent, os.O_RDONLY):  # Two first scans must share one salt.
            lines = self._file.read_text().split() if self._file.exists() else []
            if not lines:
                lines = [os.urandom(16).hex()]
                self._write(lines)
        return lines

    def _write(self, lines: list[str]) -> None:
        disk.replace_durably(self._file, "\n".join([*lines, ""]).encode())


def texts_of(findings: Iterable[str], texts: Mapping[str, str]) -> list[str]:
    """Look up the texts behind some findings, or raise `not_found`."""
    try:
        return [texts[each] for each in findings]
    except KeyError as error:
        raise SessionError(
            "not_found", f"There is no finding {error.args[0]!r}. `apeira scan` lists them."
        ) from None


def secret_patterns(history: GitHistory) -> list[re.Pattern[str]]:
    """Compile the user's own patterns."""
    try:
        return list(map(re.compile, history.settings.get_all("apeira", "secretPattern")))
    except re.error as error:
        raise SessionError(
            "storage",
            f"The setting apeira.secretPattern has {error.pattern!r}, which is not a regular "
            f"expression: {error}. Fix it with `git config --edit`.",
        ) from None


def credentials_in_entry(record: Record, patterns: list[re.Pattern[str]]) -> list[Credential]:
    return credentials_in(readable_text([record.value, orjson.loads(record.meta)]), patterns)


def _text_of_entry(content: bytes) -> str:
    """Return the text to scan in an entry's file: all but its id, type and time."""
    fields = parse_json(content).items()
    return readable_text([value for key, value in fields if key not in ("id", "type")])


def _without_whitespace(text: str) -> str:
    return "".join(text.split())


def _overlap(one: str, other: str) -> bool:
    return one in other or other in one


def scan(history: GitHistory, allow: Iterable[str]) -> list[Secret]:
    """Allow the given findings, then list the secrets that remain in the store."""
    if findings := list(allow):
        Scanner(history).allow(findings)
    return Scanner(history).in_store()
