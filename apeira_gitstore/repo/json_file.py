"""A JSON object in a file local to this clone, parsed again only when the file changes."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from apeira import SessionError
from apeira.backend import disk


class JsonFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp: object = None
        self._content: dict[str, Any] = {}

    def read(self) -> Mapping[str, Any]:
        try:
            stamp = disk.stamp(os.stat(self.path))
            if stamp != self._stamp:
                self._content = json.loads(self.path.read_bytes())
                self._stamp = stamp
        except FileNotFoundError:
            return {}
        except ValueError:
            raise SessionError(
                "corrupt", f"{self.path} is damaged. Delete it: it holds no conversation."
            ) from None
        return self._content

    def update(self, values: Mapping[str, Any]) -> None:
        """Set these keys durably, and remove those that have `None`. Hold the write lock."""
        old = self.read()
        new = {**old, **values}
        for key, value in values.items():
            if value is None:
                del new[key]
        if new != old:
            disk.replace_durably(self.path, json.dumps(new).encode())
