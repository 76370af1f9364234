"""What `verify` reports."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from apeira import SessionError
from apeira_gitstore.repo.objects import DamagedObjectError, Oid

FindingKind = Literal[
    "damaged", "malformed", "edited", "removed", "rewritten", "signature", "cache"
]

UNSIGNED = "It is not signed."


@dataclass(frozen=True, slots=True)
class Finding:
    """A fault, or a change to history, that `verify` found."""

    kind: FindingKind
    message: str
    commit: str | None = None
    entry_id: str | None = None


class Findings:
    """Collects findings in order, each once."""

    def __init__(self) -> None:
        self.found: dict[Finding, None] = {}

    def report(
        self,
        kind: FindingKind,
        message: str,
        commit: Oid | None = None,
        entry_id: str | None = None,
    ) -> None:
        self.found[Finding(kind, message, commit.decode() if commit else None, entry_id)] = None

    @contextmanager
    def reporting(self, commit: Oid) -> Iterator[None]:
        try:
            yield
        except SessionError as error:
            kind: FindingKind = "damaged" if isinstance(error, DamagedObjectError) else "malformed"
            self.report(kind, str(error), commit)
