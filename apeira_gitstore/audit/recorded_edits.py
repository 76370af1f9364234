"""Reading the edits to some files of a project from the catalog. Blocking I/O."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from apeira_gitstore.audit.edit_places import Place, Places
from apeira_gitstore.catalog.catalog import Catalog
from apeira_gitstore.catalog.edits import EDITED_FILES, EDITS, edits_from
from apeira_gitstore.catalog.summaries import SUMMARIES
from apeira_gitstore.format.edits import Edit
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.locator.projects import Project

Choose = Callable[[Mapping[str, Mapping[str, Any]]], list[str]]
"""Names the conversations to look at, given each one's metadata by its namespace."""


@dataclass(frozen=True, slots=True)
class Origin:
    """The tool call that wrote some lines, and the prompt that led to it.

    `reasoning` is what the model last said or thought before the call. If the prompt only agrees,
    `plan` is what it agrees to, and `request` is the prompt that asked for that.
    """

    conversation: str
    title: str | None
    entry: str
    timestamp: int
    model: str | None
    prompt: str
    prompt_entry: str | None
    reasoning: str
    plan: str | None
    request: str | None


class RecordedEdit(NamedTuple):
    edit: Edit
    origin: Origin
    place: Place


def recorded_edits(
    history: GitHistory, project: Project, names: Mapping[str, str], choose: Choose = list
) -> Iterator[RecordedEdit]:
    """Yield the edits that may bear on some files. `names` maps each former name to the present."""
    catalog = Catalog(history)
    summaries = dict(catalog.read(SUMMARIES))
    metas = {namespace: each["meta"] for namespace, each in summaries.items()}
    places = Places(project.as_known_to(metas.values()), names)
    wanted = {
        namespace: found
        for namespace, paths in catalog.read(EDITED_FILES, choose(metas))
        if (found := places.of(paths, metas[namespace]))
    }
    for namespace, stored in catalog.read(EDITS, list(wanted)):
        name, title = history.ref_names.relative(namespace), summaries[namespace]["title"]
        for edit, cause in edits_from(stored):
            if place := wanted[namespace].get(edit.path):
                yield RecordedEdit(edit, Origin(name, title, **cause._asdict()), place)
    catalog.report_errors()
