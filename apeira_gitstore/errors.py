"""The error that `git` and a remote can cause."""

import re
from typing import TYPE_CHECKING

from apeira import SessionError
from apeira.backend import SessionErrorCode, printable

if TYPE_CHECKING:
    from apeira_gitstore.sync.report import SyncReport


class SyncError(SessionError):
    """Where only some branches failed, `report` says what happened to each."""

    def __init__(
        self, code: SessionErrorCode, message: str, report: "SyncReport | None" = None
    ) -> None:
        super().__init__(code, without_credentials(message))
        self.report = report


def without_credentials(text: str) -> str:
    """Mask the login and the query of each address, since either can be a token."""
    text = re.sub(r"://\S*@", "://***@", text)
    return printable(re.sub(r"(://[^\s?]*\?)[^\s']+", r"\1***", text))
