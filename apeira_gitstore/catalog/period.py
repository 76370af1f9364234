"""The time that a question is about."""

from datetime import datetime


class Period:
    """From `since` up to `until`. A time of 0 is unknown, and so only in a period with no ends."""

    def __init__(self, since: datetime | None = None, until: datetime | None = None) -> None:
        self._since = since.timestamp() * 1000 if since else None
        self._until = until.timestamp() * 1000 if until else None

    def has(self, timestamp: int) -> bool:
        return self.overlaps(timestamp, timestamp)

    def overlaps(self, first: int, last: int) -> bool:
        is_too_early = self._since is not None and last < self._since
        return not is_too_early and (self._until is None or 0 < first < self._until)
