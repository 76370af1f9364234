"""A repository's Git configuration, read afresh on every call."""

import os
import re

from dulwich.config import ConfigFile, StackedConfig
from dulwich.repo import Repo


class Settings:
    def __init__(self, repo: Repo) -> None:
        self._repo = repo

    def get(self, *key: str) -> str | None:
        """Return the value that Git would use, as in `get("remote", "origin", "url")`."""
        return next(reversed(self.get_all(*key)), None)

    def get_all(self, *key: str) -> list[str]:
        """List every value of a setting, from the system's to the repository's."""
        *section, name = map(os.fsencode, key)
        values = StackedConfig(self._files()[::-1]).get_multivar(tuple(section), name)
        return [value.decode(errors="replace") for value in values]

    def is_true(self, *key: str, default: bool = False) -> bool:
        value = self.get(*key)
        return default if value is None else value.lower() in ("true", "yes", "on", "1")

    def shared_permissions(self) -> int:
        """Return the mode bits that `core.sharedRepository` gives a new file."""
        value = (self.get("core", "sharedRepository") or "").lower()
        if re.fullmatch("0[0-7]{3}", value):
            return int(value, 8) & 0o666
        if value in ("all", "world", "everybody", "2"):
            return 0o664
        return 0o660 if value in ("group", "true", "yes", "on", "1") else 0

    def remote_names(self) -> list[str]:
        sections = self._repo.get_config().sections()
        return [os.fsdecode(each[1]) for each in sections if each[0] == b"remote" and len(each) > 1]

    def _files(self) -> list[ConfigFile]:
        """Read all config files with `includeIf`, which dulwich follows only in the local one."""
        conditions = self._repo._get_config_condition_matchers()
        paths = (each.path for each in self._repo.get_config_stack().backends if each.path)
        return [
            ConfigFile.from_path(path, condition_matchers=conditions)
            for path in filter(os.path.exists, paths)
        ]
