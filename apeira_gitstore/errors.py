"""The error raised when `git` or a remote fails."""

import re
from typing import TYPE_CHECKING

from apeira import SessionError
from apeira.backend import SessionErrorCode, printable

if TYPE_CHECKING:
    from apeira_gitstore.reports import SyncReport


class SyncError(SessionError):
    """Raised when a sync, or another `git` command, fails.

    If only some branches failed, `report` has the outcome for each branch. Otherwise it is `None`.
    Logins and queries in the message's URLs are masked, since either can be a token.
    """

    def __init__(
        self, code: SessionErrorCode, message: str, report: "SyncReport | None" = None
    ) -> None:
        super().__init__(code, without_credentials(message))
        self.report = report


def without_credentials(text: str) -> str:
    """Mask the login and the query of each URL, since either can be a token."""
    text = re.sub(r"://\S*@", "://***@", text)
    return printable(re.sub(r"(://[^\s?]*\?)[^\s']+", r"\1***", text))
