"""Writing a store, or a part of it, as one self-contained HTML file.

Each conversation is JSON of its own, after the script. So only a few are in memory at a time, and a
browser shows the first while it is still reading the others.
"""

import io
import os
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

from apeira import SessionError
from apeira.backend import disk
from apeira_gitstore.checks.secrets import Scanner
from apeira_gitstore.history.git_history import GitHistory
from apeira_gitstore.history.parallel import in_batches, map_over
from apeira_gitstore.progress import Progress
from apeira_gitstore.store.git_store import GitStore
from apeira_gitstore.viewer import listing
from apeira_gitstore.viewer.conversation_data import conversation_data
from apeira_gitstore.viewer.selection import Part, Selection
from apeira_gitstore.viewer.subagents import with_subagents
from apeira_gitstore.viewer.template import PAGE_END, as_json, json_element, page_start, title_of

_DEFAULT_NAME = "view.html"
_CONVERSATIONS_IN_A_TASK = 4


@dataclass
class Written:
    """What a file holds: its conversations by name, and the kinds of credential in them.

    `left_out` counts the conversations inside a part that none of its calls started, and
    `cut_short` the subagents that end before an instruction that none of them gave.
    """

    conversations: list[str]
    left_out: int = 0
    cut_short: int = 0
    credentials: set[str] = field(default_factory=set)


class _Rendered(NamedTuple):
    element: bytes
    credentials: list[str]
    errors: dict[str, SessionError]


@dataclass(frozen=True)
class _Renderer:
    """Renders conversations, in this process or a worker. Each is numbered as its row is."""

    command: Sequence[str]
    scans: bool
    namespaces: Sequence[str] | None = None

    def __call__(self, history: GitHistory, batch: Sequence[tuple[int, str]]) -> list[_Rendered]:
        rendered = [
            self.render(number, Selection(history, name, known=self.namespaces))
            for number, name in batch
        ]
        history.reader.forget()
        return rendered

    def render(self, number: int, selection: Selection) -> _Rendered:
        data = conversation_data(selection, self.command)
        credentials = []
        if self.scans:
            about = as_json(
                [data.get(key) for key in ("title", "project", "gitBranch", "branchNames")]
            )
            records = (record for node in selection.nodes for record in node.records)
            lines = [about, *(line for each in records for line in (each.data, each.meta))]
            credentials = Scanner(selection.history).in_document(b"\n".join(lines).decode())
        return _Rendered(json_element(f"c{number}", data), credentials, selection.errors)


@dataclass(frozen=True)
class _Page:
    title: str
    renderer: _Renderer
    part: Part | None
    progress: Progress | None

    def write(self, history: GitHistory, file: IO[bytes]) -> Written:
        """Write the page. Blocking I/O."""
        file.write(page_start(self.title, is_live=False, is_part=self.part is not None))
        if self.part:
            written = self._write_part(history, file, self.part)
        else:
            written = self._write_store(history, file)
        file.write(PAGE_END)
        return written

    def _write_part(self, history: GitHistory, file: IO[bytes], part: Part) -> Written:
        named = Selection(history, part.namespace, part)
        selections = list(with_subagents(named))
        rendered = (self.renderer.render(*each) for each in enumerate(selections))
        written = self._write_conversations(history, file, listing.rows_of(selections), rendered)
        written.left_out = sum(bool(each.tips) for each in named.nested) - len(selections[1:])
        written.cut_short = sum(bool(each.part and each.part.ends_before) for each in selections)
        return written

    def _write_store(self, history: GitHistory, file: IO[bytes]) -> Written:
        rows = listing.all_rows(history)
        numbered = [(number, row["id"]) for number, row in enumerate(rows)]
        renderer = replace(self.renderer, namespaces=history.conversation().nested_namespaces())
        batches = map_over(history, renderer, in_batches(numbered, _CONVERSATIONS_IN_A_TASK))
        written = self._write_conversations(history, file, rows, chain.from_iterable(batches))
        for name, read in listing.TABLES.items():
            file.write(json_element(f"table-{name}", read(history)))
        return written

    def _write_conversations(
        self,
        history: GitHistory,
        file: IO[bytes],
        rows: list[listing.Row],
        conversations: Iterable[_Rendered],
    ) -> Written:
        file.write(json_element("rows", rows))
        written = Written([row["name"] for row in rows])
        for done, each in enumerate(conversations, 1):
            _report(history, each.errors)
            file.write(each.element)
            written.credentials.update(each.credentials)
            if self.progress:
                self.progress(done, len(rows))
        return written


async def render_page(store: GitStore, progress: Progress | None = None) -> str:
    """Render every branch and all kept work as HTML, including any secrets in them."""
    page = _Page(title_of(store), _Renderer(command_for(store), scans=False), None, progress)
    file = io.BytesIO()
    await store.backend.run(partial(page.write, file=file))
    return file.getvalue().decode()


async def write_page(
    store: GitStore,
    path: Path | None,
    command: Sequence[str],
    part: Part | None = None,
    progress: Progress | None = None,
) -> tuple[Path, Written]:
    """Write the page. With no `path` it goes into the store's cache, where erasures remove it."""
    page = _Page("" if part else title_of(store), _Renderer(command, scans=True), part, progress)
    if path is None:
        return await store.backend.run(partial(_write_to_cache, page=page))
    return path, await store.backend.run(partial(_write_to, page=page, path=path))


def command_for(store: GitStore) -> list[str]:
    """Return `apeira` with the options that choose a store from any folder."""
    command = ["apeira", "-C", str(store.path)]
    if store.namespace:
        command += ["--namespace", store.namespace]
    return command


def _write_to(history: GitHistory, page: _Page, path: Path) -> Written:
    """Replace a file only once the new one is whole. Only its owner can read it."""
    disk.make_folders(path.parent)
    # It has no name while it is rendered, so that a kill leaves no part of the page behind.
    with tempfile.TemporaryFile(dir=path.parent) as unnamed:
        written = page.write(history, unnamed)
        unnamed.seek(0)
        descriptor, staged = tempfile.mkstemp(".new", f"{path.name}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                shutil.copyfileobj(unnamed, file)
                file.flush()
                os.fsync(descriptor)
            os.replace(staged, path)
        finally:
            Path(staged).unlink(missing_ok=True)
    return written


def _write_to_cache(history: GitHistory, page: _Page) -> tuple[Path, Written]:
    cache = history.cache_files()
    path = cache.folder / _DEFAULT_NAME
    # The file comes before anything is read, so an erasure that begins later deletes it.
    if cache.write(_DEFAULT_NAME, b"", 0o600):
        history.reader.refresh()
        with path.open("r+b") as file:
            written = page.write(history, file)
        if cache.epoch == history.repository.removals.epoch():
            return path, written
        path.unlink(missing_ok=True)
    raise SessionError("busy", "An erasure is under way. See `apeira erasures`, and try again.")


def _report(history: GitHistory, errors: dict[str, SessionError]) -> None:
    """Raise the first error, unless the store skips what is unreadable."""
    if history.unreadable is not None:
        history.unreadable.update(errors)
    elif errors:
        raise next(iter(errors.values()))
