"""The period of time to which a query is limited."""

from datetime import datetime


class Period:
    """The time from `since` up to `until`, where either may be left open.

    A timestamp of 0 means that the time is unknown. It is only in a period that is open both ways.
    """

    def __init__(self, since: datetime | None = None, until: datetime | None = None) -> None:
        self._since = since.timestamp() * 1000 if since else None
        self._until = until.timestamp() * 1000 if until else None

    def has(self, timestamp: int) -> bool:
        return self.overlaps(timestamp, timestamp)

    def overlaps(self, first: int, last: int) -> bool:
        if self._since is not None and last < self._since:
            return False
        return self._until is None or 0 < first < self._until
