"""This machine's capture settings: the store, whether to sync, and the rules for projects."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import platformdirs

from apeira import ApeiraError
from apeira.backend import disk
from apeira_gitstore.history.projects import Project
from apeira_gitstore.store.locating import default_store


class Destination(NamedTuple):
    path: Path
    namespace: str | None = None


@dataclass(frozen=True)
class Rule:
    """Sends a project's sessions to a store of its own, or with `None` leaves them out."""

    project: Project
    store: str | None

    def covers(self, other: Project) -> bool:
        """Whether the rule is for this project. A doubt never sends a session to a shared store."""
        ours = self.project
        is_inside = Path(other.folder).is_relative_to(ours.folder)
        if self.store is None:
            return is_inside or ours.owns(other.as_meta())
        if ours.repository or other.repository:
            return ours.repository == other.repository
        return (
            ours.root_commit == other.root_commit
            if ours.root_commit
            else is_inside and not other.root_commit
        )


@dataclass
class Settings:
    file: Path
    store: str | None = None
    namespace: str | None = None
    sync: bool = False
    rules: list[Rule] = field(default_factory=list)

    @classmethod
    def load(cls, file: Path | None = None) -> Self:
        file = file or platformdirs.user_config_path("apeira") / "capture.json"
        try:
            fields = json.loads(file.read_text("utf-8-sig"))
            rules = [
                Rule(Project(**each["project"]), each["store"]) for each in fields.pop("rules")
            ]
            return cls(file, **fields, rules=rules)
        except FileNotFoundError:
            return cls(file)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise ApeiraError(
                f"{file} is damaged. Mend it, or delete it and run `apeira capture install`."
            ) from None

    def save(self) -> None:
        fields = {key: value for key, value in asdict(self).items() if key != "file"}
        disk.replace_durably(self.file, f"{json.dumps(fields, indent=2)}\n".encode())

    @property
    def own_store(self) -> Destination:
        return Destination(Path(self.store) if self.store else default_store(), self.namespace)

    @property
    def stores(self) -> list[Destination]:
        shared = (Destination(Path(rule.store)) for rule in self.rules if rule.store)
        return list(dict.fromkeys([self.own_store, *shared]))

    def destination_of(self, project: Project) -> Destination | None:
        """Return the store for a project's sessions, or `None` if they are left out."""
        stores = [rule.store for rule in self.rules if rule.covers(project)]
        if None in stores:
            return None
        return Destination(Path(str(stores[-1]))) if stores else self.own_store

    def forget(self, project: Project) -> None:
        """Remove the rules that were made for this project itself."""
        self.rules = [
            rule
            for rule in self.rules
            if rule.project.folder != project.folder and not rule.project.owns(project.as_meta())
        ]
