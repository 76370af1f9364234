"""This machine's capture settings: the store, whether to sync, and the rules for projects."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

import platformdirs

from apeira import ApeiraError
from apeira.backend import disk
from apeira_gitstore.locator.projects import Project


class Destination(NamedTuple):
    """A store that sessions are captured into, and the namespace there."""

    path: Path
    namespace: str | None = None


@dataclass(frozen=True)
class Rule:
    """Sends a project's sessions to a team's store, or with `None` leaves them out.

    `sync` has that store synced even if the user's own is not.
    """

    project: Project
    store: str | None
    sync: bool = False

    def covers(self, other: Project) -> bool:
        """Whether the rule applies to a project. In doubt, only an exclusion does."""
        if self.project.is_surely(other):
            return True
        if self.store:
            return False
        return self.project.contains(other) or self.project.owns(other.as_meta())


@dataclass
class Settings:
    """The content of `capture.json`. Without a `store`, sessions go to the default one."""

    file: Path
    store: str | None = None
    namespace: str | None = None
    sync: bool = False
    rules: list[Rule] = field(default_factory=list)

    @classmethod
    def load(cls, file: Path | None = None) -> Self:
        file = file or settings_file()
        try:
            fields = json.loads(file.read_text("utf-8-sig"))
            rules = [
                Rule(**{**each, "project": Project.from_json(each["project"])})
                for each in fields.pop("rules")
            ]
            return cls(file, **fields, rules=rules)
        except (FileNotFoundError, NotADirectoryError):
            return cls(file)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ApeiraError(
                f"{file} is damaged. Mend it. If you delete it instead, first run `apeira capture "
                "exclude` again in each project to leave out, and then `apeira capture install`."
            ) from None

    def save(self) -> None:
        fields = {key: value for key, value in asdict(self).items() if key != "file"}
        disk.replace_durably(self.file, f"{json.dumps(fields, indent=2)}\n".encode())

    @property
    def own_store(self) -> Destination:
        default = data_folder() / "conversations"
        return Destination(Path(self.store) if self.store else default, self.namespace)

    @property
    def team_stores(self) -> list[Destination]:
        stores = dict.fromkeys(Destination(Path(rule.store)) for rule in self.rules if rule.store)
        return [each for each in stores if each.path.resolve() != self.own_store.path.resolve()]

    @property
    def stores(self) -> list[Destination]:
        return [self.own_store, *self.team_stores]

    @property
    def synced_stores(self) -> list[Destination]:
        chosen = {rule.store for rule in self.rules if rule.sync}
        return [each for each in self.stores if self.sync or str(each.path) in chosen]

    @property
    def excludes_any(self) -> bool:
        return any(rule.store is None for rule in self.rules)

    def is_teams(self, path: Path) -> bool:
        """Whether the store at this path belongs to a team."""
        return any(each.path.resolve() == path.resolve() for each in self.team_stores)

    def with_sync(self, sync: bool) -> Self:
        """Return these settings with the sync of every store switched on or off."""
        rules = self.rules if sync else [replace(each, sync=False) for each in self.rules]
        return replace(self, sync=sync, rules=rules)

    def forget(self, project: Project) -> None:
        """Remove the rules that were made for this project itself."""

        def is_its_own(ruled: Project) -> bool:
            if ruled.folder == project.folder:
                return True
            return bool(project.git_dir) and ruled.is_surely(project)

        self.rules = [rule for rule in self.rules if not is_its_own(rule.project)]


def settings_file() -> Path:
    return platformdirs.user_config_path("apeira") / "capture.json"


def data_folder() -> Path:
    return platformdirs.user_data_path("apeira")
